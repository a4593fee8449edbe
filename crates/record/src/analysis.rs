//! A model's reading of a run, after its claims were checked. It is stored beside the record.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Usage;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    /// The version of the record format.
    pub format: u32,
    pub run_id: String,
    #[schemars(with = "String")]
    pub timestamp: Timestamp,
    /// The model that wrote it, as `provider/model`.
    pub model: String,
    /// The claims whose citations, numbers and command held up.
    pub claims: Vec<Claim>,
    /// Why each of the other claims was dropped.
    pub dropped: Vec<String>,
    /// What the call used; null when that is unknown.
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    /// A sentence or two.
    pub text: String,
    /// The eval that all its facts concern, if one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eval: Option<String>,
    /// The facts that it cites, as the digest words them.
    pub facts: Vec<String>,
    /// The `id` of each attempt that those facts name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<u32>,
    /// An evalctl command to try next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}
