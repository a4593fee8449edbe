//! What an attempt asked of a mocked host.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Blob, Counted};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MockUse {
    pub host: String,
    /// How many requests it got while the agent worked.
    pub requests: u32,
    /// The commonest requests that nothing matched, as a method and a path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched: Vec<Counted>,
    /// Why `calls` may lack some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
    /// The requests, in the form of an MCP server's calls. A `name` is a method and a path, and
    /// `arguments` are the body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Blob>,
}
