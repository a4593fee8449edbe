//! As little of a run as a year of them needs: names, hashes, and a count for each case.

use std::collections::HashMap;

use evalctl_base::tree::sha256;
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::stats::score_of;
use crate::{
    ArmId, Attempt, CONTROL, EnvironmentInfo, EvalInfo, GitState, HarnessId, LiftMeasure, Outcome,
    Record, Today, is_default,
};

const HASH_DIGITS: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub run_id: String,
    pub timestamp: Timestamp,
    pub git: Option<GitState>,
    pub evals: Vec<EvalDigest>,
    /// It is in `.history`.
    pub recorded: bool,
    /// The evals whose level its results are, from this run on.
    pub accepted: Vec<String>,
    /// A later run graded the same work again.
    #[serde(skip)]
    pub superseded: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EvalDigest {
    /// Its name today, once a [`Lineage`](super::Lineage) has been applied.
    pub name: String,
    pub stored_name: String,
    pub file: String,
    pub hash: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formerly: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tried: Option<String>,
    pub measure: LiftMeasure,
    /// How many harnesses it ran with, but for those of a variant's own.
    pub harnesses: usize,
    pub cases: Vec<CaseDigest>,
    /// One for each arm that was planned.
    pub cells: Vec<CellDigest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaseDigest {
    pub name: String,
    /// A hash of what the agent is asked and given. Format 1 has none.
    task: Option<String>,
    prompts: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    formerly: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CellDigest {
    pub harness: HarnessId,
    /// Its name today, once a [`Lineage`](super::Lineage) has been applied.
    pub environment: String,
    pub stored_environment: String,
    /// A hash of the environment, with its prompt and its own harness.
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formerly: Vec<String>,
    pub agent_version: Option<String>,
    pub served_models: Vec<String>,
    /// The traffic showed that the arm was not what it says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_spoilt: bool,
    /// For each of the eval's cases: the attempts that were scored, the passes, and the scores' sum.
    pub counts: Vec<(u32, u32, f64)>,
}

/// An eval that has results, as its newest run had it.
pub struct PastEval {
    pub name: String,
    /// From the project's root.
    pub file: String,
    pub harnesses: Vec<HarnessId>,
    /// What that run tried.
    pub tried: Option<String>,
}

impl Digest {
    pub fn of(record: &Record) -> Digest {
        let mut by_eval: HashMap<&str, Vec<&Attempt>> = HashMap::new();
        for attempt in &record.attempts {
            by_eval.entry(&attempt.eval).or_default().push(attempt);
        }
        let mut evals = Vec::new();
        for info in &record.evals {
            let mut eval = EvalDigest::of(info, &info.harnesses);
            eval.count(
                record,
                &by_eval.remove(info.name.as_str()).unwrap_or_default(),
            );
            evals.push(eval);
        }
        Digest {
            run_id: record.run_id.clone(),
            timestamp: record.timestamp,
            git: record.git.clone(),
            evals,
            ..Digest::default()
        }
    }

    /// Today's files, as a run that has scored nothing. An eval whose files name no harness has
    /// cells on one with no name.
    pub fn of_files(today: &[Today]) -> Digest {
        let unnamed = [HarnessId::default()];
        let describe = |today: &Today| match &today.eval.harnesses[..] {
            [] => EvalDigest::of(&today.eval, &unnamed),
            named => EvalDigest::of(&today.eval, named),
        };
        Digest {
            evals: today.iter().map(describe).collect(),
            ..Digest::default()
        }
    }

    pub fn eval(&self, name: &str) -> Option<&EvalDigest> {
        self.evals.iter().find(|eval| eval.name == name)
    }

    /// `digests` are oldest first.
    pub fn past_evals(digests: &[Digest]) -> Vec<PastEval> {
        let mut newest = IndexMap::new();
        for eval in digests.iter().rev().flat_map(|digest| &digest.evals) {
            newest.entry(&eval.stored_name).or_insert_with(|| PastEval {
                name: eval.stored_name.clone(),
                file: eval.file.clone(),
                harnesses: eval.cells.iter().map(|cell| cell.harness.clone()).collect(),
                tried: eval.tried.clone(),
            });
        }
        newest.into_values().collect()
    }
}

impl EvalDigest {
    fn of(info: &EvalInfo, harnesses: &[HarnessId]) -> EvalDigest {
        let mut cells = IndexMap::new();
        for harness in harnesses {
            for environment in &info.environments {
                // Under `--against`, the control is an older version of the variant.
                let is_borrowed = info.compares_versions && environment.name == CONTROL;
                if environment.diagnostic.is_none() && !is_borrowed {
                    let arm = environment.arm_for(harness);
                    cells.insert(
                        arm.clone(),
                        CellDigest::of(arm, environment, info.cases.len()),
                    );
                }
            }
        }
        let cases = info.cases.iter().map(|case| CaseDigest {
            name: case.name.clone(),
            task: case.task.as_deref().map(short_hash),
            prompts: short_hash(&case.prompts.join("\n")),
            formerly: case.formerly.clone(),
        });
        EvalDigest {
            name: info.name.clone(),
            stored_name: info.name.clone(),
            file: info.file.clone(),
            hash: short_hash(&info.hash),
            formerly: info.formerly.clone(),
            tried: info.tried.clone(),
            measure: info.measure,
            harnesses: harnesses.len(),
            cases: cases.collect(),
            cells: cells.into_values().collect(),
        }
    }

    fn count(&mut self, record: &Record, attempts: &[&Attempt]) {
        let names = self.cases.iter().map(|case| case.name.as_str());
        let positions: HashMap<_, _> = names.zip(0..).collect();
        for cell in &mut self.cells {
            let harness = record.harnesses.iter().find(|it| it.id == cell.harness);
            cell.agent_version = harness.and_then(|harness| harness.version.clone());
            let mut served = IndexSet::new();
            for attempt in attempts {
                let is_own =
                    attempt.harness == cell.harness && attempt.environment == cell.environment;
                let Some(&position) = positions.get(attempt.case.as_str()).filter(|_| is_own)
                else {
                    continue;
                };
                served.extend(&attempt.served_models);
                if attempt.outcome.is_scored() {
                    let passed = u32::from(attempt.outcome == Outcome::Pass);
                    let count: &mut (u32, u32, f64) = &mut cell.counts[position];
                    count.0 += 1;
                    count.1 += passed;
                    count.2 += score_of(attempt).unwrap_or(passed.into());
                    cell.is_spoilt |= attempt
                        .mismatches
                        .iter()
                        .any(|it| it.with_variant.is_none());
                }
            }
            served.sort();
            cell.served_models = served.into_iter().cloned().collect();
        }
    }

    /// For each of its cases, the position of the same one in an `earlier` run: by content, by a
    /// former name, or by name. Content comes first, since numbered cases move when one is added.
    pub fn cases_in(&self, earlier: &EvalDigest) -> Vec<Option<usize>> {
        if self.cases == earlier.cases {
            return (0..self.cases.len()).map(Some).collect();
        }
        let has_tasks = self
            .cases
            .iter()
            .chain(&earlier.cases)
            .all(|it| it.task.is_some());
        let by_content = |cases: &'_ [CaseDigest]| {
            let mut found = HashMap::new();
            for (position, case) in cases.iter().enumerate() {
                let content = case
                    .task
                    .clone()
                    .filter(|_| has_tasks)
                    .unwrap_or(case.prompts.clone());
                found
                    .entry(content)
                    .and_modify(|it| *it = None)
                    .or_insert(Some(position));
            }
            found
        };
        let mut found = vec![None; self.cases.len()];
        let then = by_content(&earlier.cases);
        for (content, position) in by_content(&self.cases) {
            if let Some(position) = position {
                found[position] = then.get(&content).copied().flatten();
            }
        }
        let mut unclaimed: HashMap<_, _> =
            earlier.cases.iter().map(|it| &it.name).zip(0..).collect();
        for position in found.iter().flatten() {
            unclaimed.remove(&earlier.cases[*position].name);
        }
        for (case, found) in self
            .cases
            .iter()
            .zip(&mut found)
            .filter(|it| it.1.is_none())
        {
            let mut names = std::iter::once(&case.name).chain(&case.formerly);
            *found = names.find_map(|name| unclaimed.remove(name));
        }
        found
    }
}

impl CellDigest {
    fn of(arm: ArmId, environment: &EnvironmentInfo, cases: usize) -> CellDigest {
        let content =
            serde_json::json!([environment.hash, environment.prompt, environment.runs_on]);
        CellDigest {
            harness: arm.harness,
            stored_environment: arm.environment.clone(),
            environment: arm.environment,
            content: short_hash(&content.to_string()),
            formerly: environment.formerly.clone(),
            counts: vec![Default::default(); cases],
            ..CellDigest::default()
        }
    }

    pub fn scored(&self) -> u32 {
        self.counts.iter().map(|count| count.0).sum()
    }

    /// Whether it says anything of the arm.
    pub fn is_measured(&self) -> bool {
        self.scored() > 0 && !self.is_spoilt
    }
}

fn short_hash(text: &str) -> String {
    sha256(text)[..HASH_DIGITS].to_owned()
}
