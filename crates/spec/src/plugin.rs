//! A plugin, as an agent's own mechanism gets it. Its skills and MCP servers are in the
//! environment's lists, so that agents with no such mechanism get those too.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use evalctl_base::tree::Tree;
use serde::Serialize;

use crate::{GitOrigin, Location, hash};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plugin {
    /// Unique in its environment, and safe as a folder's name.
    pub name: String,
    /// Its folder in Claude's layout, without its evals, its skills and its lists of MCP servers.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// All that it has besides skills and MCP servers.
    #[serde(skip)]
    pub parts: Vec<PluginPart>,
    /// For each agent's own manifest that says which hooks apply, by its path, their names.
    #[serde(skip)]
    pub hooks_by_manifest: BTreeMap<String, Vec<String>>,
    /// Its folder on this host, when it is not from git.
    #[serde(skip)]
    pub source_dir: Option<PathBuf>,
    #[serde(skip)]
    pub origin: Option<GitOrigin>,
    #[serde(skip)]
    pub at: Location,
}

impl Plugin {
    /// The folder that holds each plugin's, from the agent's home.
    pub const FOLDER: &str = ".evalctl/plugins";
    /// Each hook that has run adds a line here, with its name and its exit code.
    pub const HOOK_LOG: &str = ".evalctl/hooks.log";

    pub fn hash(&self) -> String {
        hash::of(self)
    }
}

/// Where in a plugin a skill belongs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct InPlugin {
    pub plugin: String,
    pub folder: String,
}

/// A command, a subagent, or all the hooks of one event.
#[derive(Clone, Debug)]
pub struct PluginPart {
    pub kind: PartKind,
    /// As `plugin:part`.
    pub name: String,
    pub description: String,
    pub body: String,
    /// A command's or a subagent's file in the plugin.
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    Command,
    Subagent,
    Hook(HookSign),
    /// Such as a language server or an output style.
    Other,
}

/// What the log of hooks can show of one event's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookSign {
    /// None of them is a shell command, so none writes to the log.
    Silent,
    WhenItRuns,
    /// One runs as every conversation starts, so an empty log means that the plugin was not loaded.
    Always,
}

impl PluginPart {
    pub(crate) fn named(kind: PartKind, name: String) -> Self {
        Self {
            kind,
            name,
            description: String::new(),
            body: String::new(),
            path: None,
        }
    }
}

impl fmt::Display for PluginPart {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            PartKind::Command => "command",
            PartKind::Subagent => "subagent",
            PartKind::Hook(_) => "hook",
            PartKind::Other => "part",
        };
        write!(formatter, "the {kind} `{}`", self.name)
    }
}
