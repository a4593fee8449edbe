//! What the traffic showed of whether an attempt got what its arm says, and nothing else.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A fact that not every harness lets us observe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    Yes,
    No,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExposureKind {
    Skill,
    Rule,
    Mcp,
    /// A plugin's command.
    Command,
    /// A plugin's subagent.
    Subagent,
    /// A plugin's hooks for one event. It was used if one of them ran.
    Hook,
}

impl ExposureKind {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Skill => "skill",
            Self::Rule => "rule",
            Self::Mcp => "MCP server",
            Self::Command => "command",
            Self::Subagent => "subagent",
            Self::Hook => "hook",
        }
    }
}

/// How far one skill, rule, MCP server or part of a plugin got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exposure {
    pub kind: ExposureKind,
    pub name: String,
    /// It was put where the agent looks.
    pub installed: Fact,
    /// It was seen in a request to the model.
    pub offered: Fact,
    /// The model was sent the whole description of a skill, or of some tool of a server. With `no`,
    /// it had little more than names to choose by.
    #[serde(default)]
    pub described: Fact,
    /// A skill's body reached the model, or a server was asked for a tool, a resource or a prompt.
    pub used: Fact,
}

impl Exposure {
    /// Nothing is known of it yet.
    pub fn new(kind: ExposureKind, name: &str) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            installed: Fact::Unknown,
            offered: Fact::Unknown,
            described: Fact::Unknown,
            used: Fact::Unknown,
        }
    }

    /// Whether a skill was listed without its description, or with only the start of it.
    pub fn is_name_only(&self) -> bool {
        self.offered == Fact::Yes && self.described == Fact::No
    }
}

/// The traffic showed that an attempt was not what its arm says. No verdict rests on such an arm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    /// What was seen, in one sentence.
    pub cause: String,
    /// What the user can do about it.
    pub fix: String,
    /// Set when it spoils only the comparison with this variant, as when a baseline was sent that
    /// variant's rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub with_variant: Option<String>,
}
