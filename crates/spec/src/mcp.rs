//! An MCP server of an environment.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use evalctl_base::tree::Tree;
use serde::Serialize;

use crate::read::mcp::NamedPath;
use crate::{FILES_DIR, GitOrigin, Location, hash};

/// An MCP server that the agent is given.
#[derive(Clone, Debug, Serialize)]
pub struct McpServer {
    /// Letters, digits, `-` and `_`. Unique in its environment.
    pub name: String,
    /// May hold [`FILES_DIR`], the workspace, and `${NAME}` for a secret of the environment; see
    /// [`McpServer::resolved`].
    pub transport: McpTransport,
    /// The server's own files from the project. They go in a folder outside the workspace.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// How long the server may take to start.
    pub startup_timeout: Option<Duration>,
    /// The name of the plugin that brings it.
    pub plugin: Option<String>,
    /// `files` are its `source`, and it runs in their folder.
    pub has_source: bool,
    /// Shell commands that run once, as root, in the folder of `files`.
    pub build: Vec<String>,
    pub edits: ToolEdits,
    pub mock: Option<crate::McpMock>,
    /// The server that its `mock` is recorded from.
    #[serde(skip)]
    pub(crate) real: Option<Box<McpServer>>,
    /// The commit that its `source` was taken from.
    #[serde(skip)]
    pub origin: Option<GitOrigin>,
    /// The `.mcp.json` on this host that lists it.
    #[serde(skip)]
    pub listed_in: Option<PathBuf>,
    /// Each file or folder of this host that is in `files`, by its path there.
    #[serde(skip)]
    pub(crate) copied: Vec<(String, PathBuf)>,
    /// Why it cannot run in a sandbox. A finished environment has no such server.
    #[serde(skip)]
    pub(crate) unusable: Option<String>,
    /// The paths of the project that `transport` names, until the workspace is known.
    #[serde(skip)]
    pub(crate) paths: Vec<NamedPath>,
    #[serde(skip)]
    pub at: Location,
}

/// How the agent's view of a server's tools differs from what the server lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ToolEdits {
    /// By tool, what stands in place of its description.
    pub descriptions: BTreeMap<String, String>,
    /// The tools that are neither listed nor can be called.
    pub hide: Vec<String>,
}

impl ToolEdits {
    /// Every tool that is reworded or hidden.
    pub fn tools(&self) -> impl Iterator<Item = &String> {
        self.descriptions.keys().chain(&self.hide)
    }
}

/// How the agent reaches an MCP server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum McpTransport {
    Stdio {
        command: String,
        args: Vec<String>,
        env: BTreeMap<String, String>,
    },
    /// Streamable HTTP, or with `sse` the older transport.
    Http {
        url: String,
        headers: BTreeMap<String, String>,
        sse: bool,
    },
}

impl McpTransport {
    /// That of a server which is only a mock.
    pub(crate) fn none() -> Self {
        Self::Stdio {
            command: String::new(),
            args: Vec::new(),
            env: BTreeMap::new(),
        }
    }
}

impl McpServer {
    /// The variable of [`McpServer::resolved`] that gives the workspace's path.
    pub const WORKSPACE_VARIABLE: &str = "EVALCTL_WORKSPACE";

    /// Stands for the agent's home.
    pub const HOME: &str = "${EVALCTL_HOME}";

    /// A server with no files of its own.
    pub(crate) fn new(name: String, transport: McpTransport, at: Location) -> Self {
        Self {
            name,
            transport,
            files: Tree::new(),
            startup_timeout: None,
            plugin: None,
            has_source: false,
            build: Vec::new(),
            edits: ToolEdits::default(),
            mock: None,
            real: None,
            origin: None,
            listed_in: None,
            copied: Vec::new(),
            unusable: None,
            paths: Vec::new(),
            at,
        }
    }

    pub fn hash(&self) -> String {
        hash::of(self)
    }

    /// Where its `files` go, for an agent with this home.
    pub fn folder(&self, home: &str) -> String {
        format!("{home}/.evalctl/mcp/{}", self.name)
    }

    /// The transport once the agent's home and its variables (the secrets' placeholders) are known.
    pub fn resolved(&self, home: &str, variables: &BTreeMap<String, String>) -> McpTransport {
        let fill = |text: &mut String| {
            *text = text.replace(FILES_DIR, &self.folder(home));
            *text = text.replace(Self::HOME, home);
            for (name, value) in variables {
                *text = text.replace(&format!("${{{name}}}"), value);
            }
        };
        let mut transport = self.transport.clone();
        match &mut transport {
            McpTransport::Stdio { command, args, env } => {
                fill(command);
                args.iter_mut().for_each(fill);
                env.values_mut().for_each(fill);
            }
            McpTransport::Http { url, headers, .. } => {
                fill(url);
                headers.values_mut().for_each(fill);
            }
        }
        transport
    }
}
