//! The format of a harness file. Its doc comments are the descriptions in the JSON Schema.

use evalctl_gateway::model::Wire;
use evalctl_gateway::model::scripted::ToolCalls;
use evalctl_spec::McpTransport;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// How evalctl installs, runs and reads one agent. The file's name, without `.toml`, is the agent's
/// name.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "evalctl harness file")]
pub(super) struct HarnessFile {
    /// One line for `evalctl list`.
    pub description: Option<String>,
    /// The pinned version, unless a harness chooses another. The record holds it, and the install
    /// script gets it as `$version`.
    pub version: Option<String>,
    #[serde(default)]
    pub model: Model,
    #[serde(default)]
    pub install: Install,
    pub run: Run,
    #[serde(default)]
    pub home: Home,
    #[serde(default)]
    pub workspace: Workspace,
    pub plugins: Option<Plugins>,
    #[serde(default)]
    pub transcript: Transcript,
    #[serde(default)]
    pub exposure: Exposure,
    pub rehearsal: Option<ToolCalls>,
}

/// Which provider the agent calls, and which settings it takes.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Model {
    /// The provider, where nothing below names another.
    pub provider: Option<String>,
    /// Providers by the start of a model's name, such as `{ "claude-" = "anthropic" }`.
    pub provider_by_prefix: IndexMap<String, String>,
    /// The wire formats that it can speak to any provider, which a model then names as
    /// `PROVIDER/MODEL`.
    pub wires: Vec<Wire>,
    /// The model when the user names none.
    pub default: Option<String>,
    /// The efforts that it takes. With none, it has no such setting.
    pub efforts: Vec<String>,
    /// Whether it can use its provider's subscription token instead of a key.
    pub subscription: bool,
    /// Regular expressions for the whole names of the models that the agent treats apart from
    /// others. Templates get `known_model`.
    pub known: Vec<String>,
    /// A template that says why the pinned version would not send the model or the effort as they
    /// were named, and what to do. Unless it comes out blank, the harness is refused.
    pub refusal: Option<String>,
}

/// How the agent gets into a sandbox. The result is cached.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Install {
    /// A shell script, run once as root in the agent's folder on the stock image. All that the
    /// agent needs must end up in that folder, which is moved to other images.
    pub script: Option<String>,
    /// Files and folders beside the harness file, copied into the agent's folder before the script
    /// runs.
    pub files: Vec<String>,
    /// A cheap command that exits 0 where the installed agent can run. Each word is a template.
    pub probe: Vec<String>,
}

/// How one turn is run.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Run {
    /// The program and its arguments, run in the workspace. Each is a template, and is dropped if
    /// it comes out empty.
    pub command: Vec<String>,
    #[serde(default)]
    pub protocol: Protocol,
    /// Whether a later turn continues the conversation. Without that, evals of several turns are
    /// refused.
    #[serde(default = "yes")]
    pub turns: bool,
    /// Whether its command keeps to `max_turns` and `allowed_tools`, which a plugin's case sets.
    #[serde(default)]
    pub limits: bool,
    /// Whether its command resumes the Claude Code session at `history`. Any other agent is told
    /// that conversation ahead of its prompt.
    #[serde(default)]
    pub history: bool,
    /// Variables. Each value is a template, and is dropped if it comes out empty.
    #[serde(default)]
    pub env: IndexMap<String, String>,
}

fn yes() -> bool {
    true
}

/// How evalctl talks to the agent's process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Protocol {
    /// One process for each turn, with the prompt on standard input.
    #[default]
    Stdin,
    /// One process for the conversation, which speaks the Agent Client Protocol.
    Acp,
}

/// What goes in the agent's home. Paths start from there.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Home {
    /// The file that gets the rules. Without it, environments with rules are refused.
    pub rules: Option<String>,
    /// The folder that gets a folder for each skill. Without it, environments with skills are
    /// refused.
    pub skills: Option<String>,
    /// The MCP transports that the agent can be given, through `files` or over ACP.
    pub mcp: Vec<Transport>,
    /// Settings files. Each is a template, and is dropped if it comes out blank. It is merged with
    /// a file that the environment has at its path.
    pub files: IndexMap<String, String>,
}

/// The rule files that the agent loads from its workspace. With none listed, that is unknown.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Workspace {
    /// Globs, from the workspace's top. In a deeper folder, the agent may load the same on demand.
    pub rules: Vec<String>,
    /// The same, for files that it loads only where none of `rules` is.
    pub fallback_rules: Vec<String>,
    /// Whether it loads the files that those import with `@`.
    pub imports: bool,
}

/// The agent's own mechanism for plugins. Without one, it gets a plugin's skills and MCP servers.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Plugins {
    /// The kinds of part that it takes besides those two.
    pub takes: Vec<Part>,
    /// The path of a plugin's manifest for this agent, which wins over Claude's.
    pub manifest: Option<String>,
    /// A template over `plugin` and `name`: what it calls a plugin's MCP server.
    pub server: Option<String>,
    /// The same for a plugin's command, where that is not `plugin:name`.
    pub command: Option<String>,
    /// A shell script that runs as the agent, once the home is furnished. It is a template.
    pub install: Option<String>,
}

/// A kind of a plugin's part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Part {
    Command,
    /// A command of at most 4 kB with a description, and with no argument, file or shell to fill in.
    PlainCommand,
    Subagent,
    Hook,
    /// Language servers, output styles and the like.
    Other,
}

/// A way to reach an MCP server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Transport {
    Stdio,
    /// Streamable HTTP.
    Http,
    /// The older transport over server-sent events.
    Sse,
}

impl Transport {
    pub fn of(transport: &McpTransport) -> Transport {
        match transport {
            McpTransport::Stdio { .. } => Transport::Stdio,
            McpTransport::Http { sse: false, .. } => Transport::Http,
            McpTransport::Http { sse: true, .. } => Transport::Sse,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Transport::Stdio => "stdio",
            Transport::Http => "http",
            Transport::Sse => "sse",
        }
    }
}

/// How the agent's output is read.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Transcript {
    /// A jq filter from one JSON line of output to any number of events. Without it, all output is
    /// the final message, unless the protocol is ACP, whose filter is built in.
    pub filter: Option<String>,
    /// A shell script that prints more lines for the filter, from the agent's own log. It is a
    /// template, and runs in the home after a turn that has gaps with ids, which are its arguments.
    /// If it succeeds, they count as filled.
    pub log: Option<String>,
}

/// What the agent's model requests can show.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Exposure {
    /// The agent lists skills only when the model asks, so a skill that no request names was not
    /// thereby withheld.
    pub skills_on_demand: bool,
    /// Templates over `name`: a request that offers that MCP server holds one of them. With none,
    /// it is unknown.
    pub mcp: Vec<String>,
}

/// The JSON Schema of a harness file.
pub fn json_schema() -> serde_json::Value {
    schemars::schema_for!(HarnessFile).into()
}
