//! Finds the cells whose results no longer speak for today's files.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use evalctl_record::HarnessId;
use evalctl_record::{ArmId, EnvironmentInfo, EvalInfo, Fingerprints, Today, eval_differences};
use indexmap::IndexSet;
use serde::Serialize;

use super::{EvalHistory, Summaries, Window};

/// A cell with results, none of them for today's inputs.
#[derive(Debug, Serialize)]
pub struct StaleCell {
    pub harness: HarnessId,
    pub environment: String,
    /// Its newest result.
    pub run_id: String,
    /// What has changed since.
    pub changed: Vec<String>,
}

/// The inputs under which each arm of each eval was ever scored.
pub struct StoredInputs<'a, 'b> {
    summaries: &'a mut Summaries<'b>,
    /// Newest first.
    by_arm: HashMap<(String, ArmId), Vec<Measured>>,
}

/// One set of inputs under which a cell was scored.
struct Measured {
    eval_hash: Option<String>,
    harness_hash: Option<String>,
    environment_hash: Option<String>,
    /// The newest run that had them.
    run_id: String,
    /// The records of the first release have only the hashes.
    fingerprints: Option<Fingerprints>,
}

impl<'a, 'b> StoredInputs<'a, 'b> {
    pub fn read(summaries: &'a mut Summaries<'b>, window: Window) -> Result<Self> {
        // SQLite takes the bare `run_id` from the row that has the `max`.
        let sql = "SELECT eval, harness, environment, eval_hash, harness_hash, environment_hash,
                       run_id, fingerprints, max(timestamp) AS newest
                   FROM cell_rows c JOIN run_rows USING (key)
                   WHERE c.passed + c.failed > 0 AND diagnostic IS NULL AND (recorded OR NOT ?)
                   GROUP BY 1, 2, 3, 4, 5, 6, 8 ORDER BY newest DESC";
        let mut by_arm: HashMap<_, Vec<Measured>> = HashMap::new();
        let (index, lineage) = (summaries.index, &summaries.lineage);
        let mut statement = index.connection().prepare(sql)?;
        let mut rows = statement.query([window.recorded])?;
        while let Some(row) = rows.next()? {
            let (eval, environment): (String, String) = (row.get("eval")?, row.get("environment")?);
            let arm = ArmId {
                harness: row.get("harness")?,
                environment: lineage.environment(&eval, &environment).to_owned(),
            };
            let fingerprints: Option<String> = row.get("fingerprints")?;
            let mut measured = Measured {
                eval_hash: row.get("eval_hash")?,
                harness_hash: row.get("harness_hash")?,
                environment_hash: row.get("environment_hash")?,
                run_id: row.get("run_id")?,
                fingerprints: fingerprints
                    .as_deref()
                    .map(serde_json::from_str)
                    .transpose()?,
            };
            for work in measured.fingerprints.iter_mut().flat_map(|it| &mut it.work) {
                work.environment = arm.environment.clone();
            }
            by_arm
                .entry((lineage.eval(&eval).to_owned(), arm))
                .or_default()
                .push(measured);
        }
        Ok(Self { summaries, by_arm })
    }

    fn of(&self, eval: &str, arm: &ArmId) -> Option<&Vec<Measured>> {
        self.by_arm.get(&(eval.to_owned(), arm.clone()))
    }

    /// Fills in which of an eval's cells are stale, and which never ran.
    pub fn mark(&mut self, history: &mut EvalHistory, today: &Today) -> Result<()> {
        let eval = &today.eval;
        let newest = history.newest.clone();
        let newest = newest.as_ref().and_then(|record| record.eval(&eval.name));
        // A harness that is neither in the files nor in the newest run has been retired, and its
        // results cannot go stale.
        let mut harnesses: IndexSet<_> = eval.harnesses.iter().collect();
        if let Some(newest) = newest {
            harnesses.extend(&newest.harnesses);
        }

        // A variant with a harness of its own has the same arm for several of the eval's.
        let mut seen = HashSet::new();
        for harness in harnesses {
            for environment in &eval.environments {
                let last_arm = newest.and_then(|newest| arm_in(newest, harness, &environment.name));
                let is_in_files = eval.harnesses.contains(harness);
                let arm = match &last_arm {
                    // The files say nothing of a harness that only a flag named.
                    Some(last) if !is_in_files && !environment.runs_on.contains_key(harness) => {
                        last.clone()
                    }
                    _ => environment.arm_for(harness),
                };
                if !seen.insert(arm.clone()) {
                    continue;
                }
                if self.of(&eval.name, &arm).is_some() {
                    history
                        .stale_cells
                        .extend(self.if_stale(today, &arm, environment)?);
                } else if let Some(moved) = last_arm.and_then(|last| self.moved(eval, last, &arm)) {
                    history.stale_cells.push(moved);
                } else if is_in_files {
                    history
                        .never_run
                        .push(format!("{} on {}", arm.environment, arm.harness));
                }
            }
        }
        history.stale = Some(!history.stale_cells.is_empty());
        Ok(())
    }

    /// A variant whose results are all from another harness than the one that it names today.
    fn moved(&self, eval: &EvalInfo, last: ArmId, today: &ArmId) -> Option<StaleCell> {
        let newest = self.of(&eval.name, &last)?.first()?;
        Some(StaleCell {
            harness: last.harness,
            environment: last.environment,
            run_id: newest.run_id.clone(),
            changed: vec![format!(
                "the harness that it runs on, which is now {}",
                today.harness
            )],
        })
    }

    fn if_stale(
        &mut self,
        today: &Today,
        arm: &ArmId,
        environment: &EnvironmentInfo,
    ) -> Result<Option<StaleCell>> {
        let measured = &self.by_arm[&(today.eval.name.clone(), arm.clone())];
        let is_current = |inputs: &Measured| {
            inputs.has_harness_of(today, arm)
                && inputs.has_files_of(&today.eval, environment)
                && inputs.stale_parts(&today.eval, arm).is_empty()
        };
        if measured.iter().any(is_current) {
            return Ok(None);
        }

        let newest = &measured[0];
        let mut changed = Vec::new();
        if let Some(then) = self.summaries.of(&newest.run_id)?.eval(&today.eval.name) {
            let differences = eval_differences(then, &today.eval, &environment.name);
            changed.extend(differences.into_iter().map(|difference| difference.what));
        }
        if !newest.has_harness_of(today, arm) {
            changed.push("the harness's definition".to_owned());
        }
        // The fingerprints cover more than the hashes do, but name it less closely.
        if changed.is_empty() {
            changed = newest.stale_parts(&today.eval, arm);
        }
        Ok(Some(StaleCell {
            harness: arm.harness.clone(),
            environment: arm.environment.clone(),
            run_id: newest.run_id.clone(),
            changed,
        }))
    }
}

/// The arm in which an environment ran for one of a past eval's harnesses, if both were in it.
fn arm_in(eval: &EvalInfo, harness: &HarnessId, environment: &str) -> Option<ArmId> {
    if !eval.harnesses.contains(harness) {
        return None;
    }
    Some(eval.environment(environment)?.arm_for(harness))
}

impl Measured {
    fn has_harness_of(&self, today: &Today, arm: &ArmId) -> bool {
        let hash = today.harness_hashes.get(&arm.harness);
        hash.is_none() || hash == self.harness_hash.as_ref()
    }

    fn has_files_of(&self, eval: &EvalInfo, environment: &EnvironmentInfo) -> bool {
        self.eval_hash.as_ref() == Some(&eval.hash)
            && self.environment_hash.as_ref() == Some(&environment.hash)
    }

    fn stale_parts(&self, today: &EvalInfo, arm: &ArmId) -> Vec<String> {
        match (&self.fingerprints, &today.fingerprints) {
            (Some(then), Some(now)) => then.stale_parts(now, arm),
            _ => Vec::new(),
        }
    }
}
