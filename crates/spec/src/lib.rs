//! Reads what users write, in our formats and other tools', into validated types. No consumer sees
//! a shorthand.
//!
//! [`load`] is the way in. It reports all problems at once, each with its file and line.

mod against;
mod check;
mod conversation;
mod discover;
mod environment;
mod eval;
mod filter;
mod harness;
pub mod hash;
mod import;
mod keys;
mod left_out;
mod lint;
mod load;
mod matcher;
mod mcp;
mod mock;
mod overrides;
mod plugin;
mod problem;
mod project;
mod prompt;
mod read;
mod rust_tests;
pub mod scaffold;
mod schema;
mod script;
pub mod subject;
mod suggest;
mod syntax;
mod tried;
mod units;
mod variant;

pub use check::{
    ChangedCheck, Check, CheckKind, DiffCheck, Exec, FileCheck, FrozenCheck, HttpCheck, JudgeCheck,
    McpCheck, RanCheck, RequestCheck, RewardCheck, RunCheck, Runner, ScorerCheck, TestSuite,
    TestsCheck, Times, ToolCall, ToolCheck, WithinCheck,
};
pub use conversation::{History, SimulatedUser};
pub use discover::{config_above, project_root, projects_below};
pub use environment::{
    AgentLimits, Artifact, CONTROL, Compose, Dockerfile, Environment, FILES_DIR, GitOrigin,
    ImageSource, Limits, Phase, Ready, Rule, RulePaths, Secret, SeparateVerifier, Service,
    SidecarValue, Skill,
};
pub use eval::{
    Case, DEFAULT_CASE, Eval, EvalFormat, Gate, Measure, Origin, Prelude, Solution, SolutionCall,
    Turn, WorkingChange,
};
pub use filter::Filter;
pub use harness::{HarnessChange, HarnessChoice};
pub use import::{STAYS_QUIET, TRIGGERS, WITH_SKILLS, is_skill_folder};
pub use left_out::LeftOut;
pub use lint::{Linted, draft_skill_evals, lint_skill};
pub use load::{Loaded, has_evals, load, load_project, load_to, parse_eval, parse_evals};
pub use matcher::{Globs, JsonPath, JsonSchema, Matcher, Pattern, Search};
pub use mcp::{McpServer, McpTransport, ToolEdits};
pub use mock::{
    Exchange, Expectation, HostAnswers, HostMock, McpMock, MockTool, Recording, RequestPattern,
    Route,
};
pub use plugin::{HookSign, InPlugin, PartKind, Plugin, PluginPart};
pub use problem::{Location, Problem, Problems};
pub use project::{
    AnalysisSettings, Budget, CONFIG_FILE, CommandHarness, DockerSettings, JudgeSettings,
    KubernetesSettings, Price, Profile, Project, ProviderSettings, RunSettings, SandboxKind,
};
pub use prompt::Prompt;
pub use read::Depth;
pub use read::outside::read_in_project;
pub use read::services::find_compose_file;
pub use rust_tests::split_rust_tests;
pub use schema::{config_schema, eval_schema};
pub use script::Script;
pub use suggest::{choices, nearest};
pub use syntax::dockerfile::Instruction;
pub use tried::imports_of;
pub use units::parse_duration;
pub use variant::{VariantSettings, fill_variant_prompt};
