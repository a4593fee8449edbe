//! What passed between an agent and an MCP server, as it was seen at the server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Blob, Fact, is_default};

/// One server in one attempt. What it logged is among the attempt's `logs`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerUse {
    /// Its name in the eval.
    pub name: String,
    /// The version that it gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The revision of the protocol in which it spoke to the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    /// Each tool that the agent was offered or that it called.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ServerTool>,
    /// How often a resource was read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reads: u32,
    /// How often a prompt was fetched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompts: u32,
    /// Each time that it ended though nobody had asked it to: how, and its last words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exits: Vec<String>,
    /// Why `calls` may lack some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
    /// Its `instructions` and `tools` as the agent was given them, in JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definitions: Option<Blob>,
    /// Its calls, one in JSON on each line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Blob>,
}

impl ServerUse {
    pub fn was_used(&self) -> bool {
        self.reads > 0 || self.prompts > 0 || self.tools.iter().any(|tool| tool.calls > 0)
    }

    pub fn tool(&self, name: &str) -> Option<&ServerTool> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}

/// One tool of a server in one attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerTool {
    pub name: String,
    /// A hash of its definition; absent for a tool that was called and is not listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// The eval gave it another description than the server's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reworded: bool,
    /// About how many tokens its name, description and input schema take: one for four bytes.
    #[serde(default)]
    pub tokens: u64,
    /// The model was sent its whole description. With `no`, it had little more than the name.
    #[serde(default)]
    pub described: Fact,
    pub calls: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub errors: u32,
    /// The size of all its results, as the server gave them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result_bytes: u64,
    /// The time of all its calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seconds: f64,
    /// The results that the agent cut or refused, so that the model did not get them whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_results: u32,
    /// Its commonest errors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub error_messages: Vec<Counted>,
    /// The commonest ways in which arguments broke its schema.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_arguments: Vec<Counted>,
}

/// A message, and how often it came.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counted {
    pub text: String,
    pub count: u32,
}

impl Counted {
    /// Adds up those with the same text, and keeps the `most` commonest, in that order.
    pub fn commonest(all: impl IntoIterator<Item = Counted>, most: usize) -> Vec<Counted> {
        let mut counts = indexmap::IndexMap::<String, u32>::new();
        for Counted { text, count } in all {
            *counts.entry(text).or_default() += count;
        }
        counts.sort_by(|_, one, _, other| other.cmp(one));
        let commonest = counts.into_iter().take(most);
        commonest
            .map(|(text, count)| Counted { text, count })
            .collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CallKind {
    #[default]
    Tool,
    Resource,
    Prompt,
}

/// A call of a tool, a read of a resource or a fetch of a prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerCall {
    /// The turn in which it was made, from 1.
    pub turn: u32,
    pub kind: CallKind,
    /// The tool's or the prompt's name, or the resource's URI.
    pub name: String,
    /// Long ones are stored as a text, with its middle cut out.
    #[serde(default)]
    pub arguments: Value,
    /// What the server answered, as text. A long one keeps its head and tail.
    #[serde(default)]
    pub result: String,
    /// Why it failed: the server's own words, or that it gave no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The size of the whole result.
    #[serde(default)]
    pub bytes: u64,
    /// From the request to its answer.
    #[serde(default)]
    pub seconds: f64,
    /// How the arguments break the tool's schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_arguments: Option<String>,
    /// The agent cut or refused the result, so the model did not get it whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_by_agent: bool,
}
