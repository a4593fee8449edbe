//! What the agent finds: image, workspace, rules, skills, MCP servers, network and limits.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use evalctl_base::tree::Tree;
use serde::Serialize;

use super::{InPlugin, Location, McpServer, Plugin, hash};
use crate::tried::Tried;

/// The name of an eval's own environment.
pub const CONTROL: &str = "control";

/// Stands, in the settings of an MCP server or a command harness, for the folder that holds its own
/// files.
pub const FILES_DIR: &str = "${EVALCTL_FILES}";

/// Stands for the workspace in the settings of an MCP server: [`McpServer::WORKSPACE_VARIABLE`].
pub(crate) const WORKSPACE_DIR: &str = "${EVALCTL_WORKSPACE}";

/// A whole environment. A variant's lists start with the control's items, in the same order.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Environment {
    /// [`CONTROL`], or the variant's name.
    #[serde(skip)]
    pub name: String,
    /// The names under which earlier runs may have this variant.
    #[serde(skip)]
    pub formerly: Vec<String>,
    pub image: ImageSource,
    /// The `workspace` folder or git checkout, without `files`.
    #[serde(serialize_with = "hash::tree")]
    pub workspace: Tree,
    /// Under `--base`, the workspace with the change under test. `setup` runs on this one, since
    /// the change may add a dependency.
    #[serde(serialize_with = "hash::tree")]
    pub changed_workspace: Tree,
    /// The checkout of `setup_ref`. `setup` runs on it, and it is then turned into the workspace.
    #[serde(serialize_with = "hash::tree")]
    pub setup_workspace: Tree,
    /// The workspace's folder on this host, when it is one.
    #[serde(skip)]
    pub workspace_dir: Option<PathBuf>,
    /// Where the workspace came from, when that was git.
    #[serde(skip)]
    pub workspace_origin: Option<GitOrigin>,
    /// `files` with relative paths: put over the workspace before `setup`.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// `files` with absolute paths, here without the leading slash: put at `/` before `setup`.
    #[serde(serialize_with = "hash::tree")]
    pub system_files: Tree,
    /// The absolute path of the workspace in the sandbox, when the eval chooses it.
    pub workdir: Option<String>,
    /// Who the agent runs as, when the eval chooses: a name, `uid` or `uid:gid`.
    pub user: Option<String>,
    /// Where `workdir` or `user` is unset, the image's own WORKDIR or USER holds (else root), as
    /// Harbor tasks expect.
    pub as_image_says: bool,
    /// Shell commands, run as root in the workspace.
    pub setup: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub secrets: Vec<Secret>,
    pub rules: Vec<Rule>,
    pub skills: Vec<Skill>,
    pub mcp: Vec<McpServer>,
    /// The servers of a plugin or a file that cannot run in a sandbox, each with the reason.
    #[serde(skip)]
    pub servers_left_out: BTreeMap<String, String>,
    pub plugins: Vec<Plugin>,
    pub mocks: Vec<crate::HostMock>,
    /// The secrets that only mocks would get. `env` has a made-up value for each.
    #[serde(skip)]
    pub mocked_secrets: Vec<Secret>,
    /// What `try` names, until the eval's other environments have been cleared of it.
    #[serde(skip)]
    pub tried: Vec<Tried>,
    pub agent_limits: AgentLimits,
    /// `host`, `host:port`, `*.suffix` or `*`.
    pub allow: Vec<String>,
    /// What the checks may reach, where that is not `allow`.
    pub checks_allow: Option<Vec<String>>,
    pub limits: Limits,
    pub compose: Option<Compose>,
    pub services: Vec<Service>,
    /// Where a Harbor task's verifier runs, if that is not the agent's sandbox.
    pub verifier: Option<Box<SeparateVerifier>>,
    #[serde(skip)]
    pub at: Location,
}

/// What a plugin's case lets the agent do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AgentLimits {
    /// How often the model may answer one prompt.
    pub max_turns: Option<u32>,
    /// As Claude Code's permission rules, such as `Read` or `Bash(git *)`. All, when empty.
    pub allowed_tools: Vec<String>,
}

/// A sandbox that gets nothing of the agent's work but its artifacts.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SeparateVerifier {
    pub environment: Environment,
    /// Shell commands that run in the agent's sandbox before the artifacts are gathered.
    pub collect: Vec<String>,
    pub artifacts: Vec<Artifact>,
}

/// A file or folder that is put at the same path for the verifier.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Artifact {
    pub path: String,
    /// Names, or paths below it, to leave out.
    pub exclude: crate::Globs,
}

impl Environment {
    pub fn is_control(&self) -> bool {
        self.name == CONTROL
    }

    /// Covers all that the agent finds, and not the environment's name.
    pub fn hash(&self) -> String {
        hash::of(self)
    }
}

/// The image that the agent is added to.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageSource {
    #[default]
    Stock,
    Named(String),
    Dockerfile(Dockerfile),
}

impl ImageSource {
    pub fn hash(&self) -> String {
        hash::of(self)
    }
}

/// An image to build.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Dockerfile {
    /// The build context, with `.dockerignore` already applied. It holds the Dockerfile.
    #[serde(serialize_with = "hash::tree")]
    pub context: Tree,
    /// The Dockerfile's path in the context.
    pub file: String,
    pub args: BTreeMap<String, String>,
}

/// The commit that a workspace or a skill was taken from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct GitOrigin {
    /// As written, without credentials. For a repository on this host, only its folder's name.
    pub url: String,
    /// The ref as written.
    pub reference: String,
    /// The full hash that it resolved to.
    pub commit: String,
    pub path: Option<String>,
}

/// A host variable that the sandbox may use.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Secret {
    /// The variable's name in the sandbox.
    pub name: String,
    /// The variable's name on the host.
    pub from_env: String,
    /// With hosts, the sandbox gets a placeholder that the gateway swaps on the way to them. With
    /// none, it gets the value.
    pub hosts: Vec<String>,
    /// When it is set. Never empty.
    pub phases: Vec<Phase>,
    #[serde(skip)]
    pub at: Location,
}

/// A part of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Setup,
    Agent,
    Checks,
    /// It is set in the Compose services of a Harbor task that name it, and not in the sandbox.
    Sidecars,
}

/// Text that the agent always has in view.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Rule {
    /// The file's name, or the first words of the text. Unique in its environment.
    #[serde(skip)]
    pub name: String,
    pub text: String,
    /// Set for a rule file that the environment's `files` put in the workspace. Any other rule goes
    /// in the agent's home.
    pub in_workspace: Option<RulePaths>,
    /// Its file on this host, if it has one.
    #[serde(skip)]
    pub source: Option<PathBuf>,
}

/// Where a rule file is in the workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RulePaths {
    /// Its own path, and then those of its copies under other agents' names.
    pub paths: Vec<String>,
    /// The files that were put there because it imports them.
    pub imports: Vec<String>,
}

impl Rule {
    pub fn hash(&self) -> String {
        hash::of(self)
    }
}

/// A folder with a `SKILL.md`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Skill {
    /// Unique in its environment, and safe as a folder's name.
    pub name: String,
    #[serde(skip)]
    pub description: String,
    /// `SKILL.md` after its front matter.
    #[serde(skip)]
    pub body: String,
    /// The whole folder but `evals/`, with `SKILL.md` at the top.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// Its front matter says that the model may not load it by itself, so agents do not offer it.
    #[serde(skip)]
    pub manual_only: bool,
    pub in_plugin: Option<InPlugin>,
    /// Its folder on this host, when it is not from git.
    #[serde(skip)]
    pub source_dir: Option<PathBuf>,
    #[serde(skip)]
    pub origin: Option<GitOrigin>,
    #[serde(skip)]
    pub at: Location,
}

impl Skill {
    pub fn hash(&self) -> String {
        hash::of(self)
    }
}

/// What one sandbox may use. The sandbox has a default for each that is unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Limits {
    pub cpus: Option<f64>,
    /// In bytes.
    pub memory: Option<u64>,
    pub pids: Option<u32>,
    /// How many bytes an attempt may add to the disk.
    pub disk: Option<u64>,
}

/// A Compose project that is brought up for each attempt.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Compose {
    /// The Compose file on this host.
    #[serde(skip)]
    pub file: PathBuf,
    /// The hash of that file's content.
    pub file_hash: String,
    /// The workspace's folder on this host, if it is one: mounts of it become the attempt's own
    /// copy.
    #[serde(skip)]
    pub source_dir: Option<PathBuf>,
    /// The project's root. A service may use files from there, or from beside the Compose file.
    #[serde(skip)]
    pub root: Option<PathBuf>,
    /// The paths on this host that give away the eval's answers, which no service may get.
    #[serde(skip)]
    pub hidden: Vec<PathBuf>,
    /// The services to start; all when empty.
    pub services: Vec<String>,
    /// A service of the file that stands for the sandbox itself, as Harbor's `main` does. It may
    /// have no image, and is dropped, with every `depends_on` that names it.
    pub sandbox_service: Option<String>,
    /// By service, the variables whose values Compose cannot know.
    pub variables: BTreeMap<String, BTreeMap<String, SidecarValue>>,
    /// The eval's own health check, besides those of the Compose file.
    pub ready: Option<Ready>,
    /// How long the services may take to become healthy.
    pub timeout: Option<Duration>,
    /// Use services that are already running, and never stop them.
    pub attach: bool,
    #[serde(skip)]
    pub at: Location,
}

/// The value of a variable of a Harbor task's sidecar.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SidecarValue {
    Text(String),
    /// The name of one of the environment's secrets.
    Secret(String),
}

/// A command that runs in the sandbox for the whole attempt.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Service {
    pub name: String,
    /// A shell command, run in the workspace.
    pub run: String,
    pub env: BTreeMap<String, String>,
    pub ready: Option<Ready>,
    /// How long it may take to become ready.
    pub timeout: Option<Duration>,
    #[serde(skip)]
    pub at: Location,
}

/// How to tell that a service is up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ready {
    /// It answers with a status below 400.
    Url(String),
    /// It accepts a connection. `host` is a Compose service; without one, the sandbox itself.
    Port { host: Option<String>, port: u16 },
    /// A shell command exits 0, in a Compose service or else in the sandbox.
    Run {
        command: String,
        service: Option<String>,
    },
}
