//! Hashes of all that shaped a run's attempts and their grades. Resuming, staleness and reuse go by
//! them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HarnessId;
use super::{ArmId, EvalInfo};

/// A hash for each part of some inputs, by the part's name, so that a change can be named. An unset
/// part is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fingerprint(pub BTreeMap<String, String>);

impl Fingerprint {
    /// The names of the parts that are not the same in both.
    pub fn differing_parts(&self, other: &Self) -> Vec<String> {
        let names: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        names
            .into_iter()
            .filter(|name| self.0.get(*name) != other.0.get(*name))
            .cloned()
            .collect()
    }
}

/// The fingerprints of one eval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fingerprints {
    /// For each arm: all that shaped what its agent did.
    pub work: Vec<ArmFingerprint>,
    /// All that decided the grades once the agent had stopped.
    pub grading: Fingerprint,
    /// The parts that a flag or a profile set for this run. The files do not say them, so they
    /// cannot go stale.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overridden: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ArmFingerprint {
    pub harness: HarnessId,
    pub environment: String,
    pub parts: Fingerprint,
}

impl ArmFingerprint {
    pub fn arm(&self) -> ArmId {
        ArmId::new(&self.harness, &self.environment)
    }
}

impl Fingerprints {
    pub fn work_of(&self, arm: &ArmId) -> Option<&Fingerprint> {
        self.work
            .iter()
            .find(|work| work.arm() == *arm)
            .map(|work| &work.parts)
    }

    /// The same, without the work of any other arm.
    pub fn only(&self, arm: &ArmId) -> Self {
        Self {
            work: self
                .work
                .iter()
                .filter(|work| work.arm() == *arm)
                .cloned()
                .collect(),
            grading: self.grading.clone(),
            overridden: self.overridden.clone(),
        }
    }

    /// The parts in which the files of `today` would no longer give an arm's results.
    pub fn stale_parts(&self, today: &Self, arm: &ArmId) -> Vec<String> {
        let mut parts = self.grading.differing_parts(&today.grading);
        if let (Some(then), Some(now)) = (self.work_of(arm), today.work_of(arm)) {
            parts.extend(then.differing_parts(now));
        }
        parts.retain(|part| !self.overridden.contains(part));
        parts
    }
}

/// An eval as its files stand now.
pub struct Today {
    /// Its `harnesses` are those that the files name.
    pub eval: EvalInfo,
    /// The hash of each of those, and of any other harness that its newest run used.
    pub harness_hashes: HashMap<HarnessId, String>,
}
