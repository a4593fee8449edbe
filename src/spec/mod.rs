//! Reads what users write, in our formats and other tools', into validated types. No consumer sees a shorthand.
//!
//! [`load`] is the way in. It reports all problems at once, each with its file and line.

mod check;
mod environment;
mod eval;
mod filter;
mod hash;
mod keys;
mod matcher;
mod problem;
mod project;
mod schema;
mod suggest;
mod syntax;
mod units;

pub use check::*;
pub use environment::*;
pub use eval::*;
pub use filter::Filter;
pub use matcher::*;
pub use problem::{Location, Problem, Problems};
pub use project::*;
pub use schema::{config_schema, eval_schema};
pub use suggest::{choices, nearest};
pub use units::parse_duration;

// Coming with the loader (these signatures are fixed):
//
// pub struct Loaded { pub project: Project, pub evals: Vec<Eval>, pub warnings: Vec<Problem> }
// /// `paths` empty = the project's `include`. Blocking (it may run git). Errors if no eval is found or `filter` matches none.
// pub fn load(paths: &[PathBuf], config: Option<&Path>, filter: &Filter) -> anyhow::Result<Loaded>
// /// Only the settings, found by walking up from paths[0] (or the current folder).
// pub fn load_project(paths: &[PathBuf], config: Option<&Path>) -> anyhow::Result<Project>
// /// Only the root; never fails on a broken evalctl.toml. For commands that only read records.
// pub fn project_root(start: &Path) -> PathBuf
// /// For tests: one eval from TOML text, with paths relative to `dir`.
// pub fn parse_eval(toml: &str, dir: &Path) -> anyhow::Result<Eval>
// #[derive(clap::Args, Default)] pub struct Filter { pub names: Vec<String> /* --filter */, pub tags: Vec<String> /* --tag */ }
// pub fn parse_duration(text: &str) -> Result<Duration, String>      // a clap value_parser
// impl Project { pub fn profile(&self, name: Option<&str>, ci: bool) -> anyhow::Result<Option<(&str, &Profile)>> }
//
// Location: Clone + Default + Display ("evals/a.eval.toml:12"); always equal to any other, so that it never affects ==.
//   at.problem("message").hint("fix") -> Problem;  Problem::render() -> String with the snippet;  Problem: Serialize.
//   Problems(Vec<Problem>).into_error() -> crate::error::Error (code "invalid_input"), with all of them rendered.
