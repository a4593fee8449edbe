//! A model's reading of a run, after its claims were checked. It is stored beside the record.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Record, Usage};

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
    /// A hash of the results that it read. Absent in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results: Option<String>,
}

impl Analysis {
    pub fn hash_of_results(record: &Record) -> String {
        let attempts = record
            .attempts
            .iter()
            .map(|it| (it.id, it.retries, it.outcome, it.score));
        let results =
            serde_json::json!([record.verdict, Vec::from_iter(attempts), record.agreement]);
        evalctl_base::tree::sha256(results.to_string())[..16].to_owned()
    }

    /// Whether the run has been resumed or labelled since, so that its claims may no longer hold.
    pub fn is_outdated(&self, record: &Record) -> bool {
        match &self.results {
            Some(hash) => *hash != Self::hash_of_results(record),
            None => record
                .attempts
                .iter()
                .any(|it| it.started > Some(self.timestamp)),
        }
    }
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
    /// The same for each fact by itself. Absent in format 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts_by_fact: Vec<Vec<u32>>,
    /// An evalctl command to try next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}
