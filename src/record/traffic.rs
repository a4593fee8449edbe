//! What the gateway saw.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {}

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
}

/// How far one skill, rule or MCP server got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exposure {
    pub kind: ExposureKind,
    pub name: String,
    /// It was put where the agent looks.
    pub installed: Fact,
    /// It was seen in a request to the model.
    pub offered: Fact,
    /// A skill's body reached the model, or a server's tool was called.
    pub used: Fact,
}
