//! Finds the cases that both passed and failed with the same inputs.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use evalctl_record::{ArmId, HarnessId, Record};
use indexmap::IndexMap;
use serde::Serialize;

use super::{EvalHistory, Summaries};

/// Over a longer time, nearly every case has both passed and failed.
const MOST_RUNS: usize = 30;

#[derive(Debug, Serialize)]
pub struct FlakyCase {
    pub harness: HarnessId,
    pub environment: String,
    pub case: String,
    pub passed: u32,
    pub failed: u32,
}

/// What a cell's results depend on.
#[derive(Clone, Copy, PartialEq)]
struct Inputs<'a> {
    eval_hash: &'a str,
    harness_hash: Option<&'a str>,
    environment_hash: &'a str,
    prompt: Option<&'a str>,
}

impl<'a> Inputs<'a> {
    /// `None` for a diagnostic arm, which history leaves out.
    fn of(record: &'a Record, eval: &str, arm: &ArmId) -> Option<Self> {
        let eval = record.eval(eval)?;
        let environment = eval.environment(&arm.environment)?;
        if environment.diagnostic.is_some() {
            return None;
        }
        let harness = record
            .harnesses
            .iter()
            .find(|harness| harness.id == arm.harness);
        Some(Self {
            eval_hash: &eval.hash,
            harness_hash: harness.map(|harness| harness.hash.as_str()),
            environment_hash: &environment.hash,
            prompt: environment.prompt.as_deref(),
        })
    }
}

/// Only runs with a cell's newest inputs count, so that a fix or a regression is not called flaky.
pub fn cases(summaries: &Summaries, history: &EvalHistory) -> Result<Vec<FlakyCase>> {
    // The last column names the attempt in which the agent did the work.
    let sql = "SELECT harness, environment, case_name, outcome,
                   coalesce(reused_from, ?3, run_id) || ' ' || coalesce(reused_attempt, attempt)
               FROM attempts WHERE run_id = ?1 AND eval = ?2 ORDER BY 1, 2, 3";
    let mut statement = summaries.index.connection().prepare_cached(sql)?;
    let mut newest_inputs: HashMap<ArmId, Inputs> = HashMap::new();
    let mut counted_work = HashSet::new();
    let mut cases: IndexMap<(ArmId, String), FlakyCase> = IndexMap::new();
    for run in history
        .runs
        .iter()
        .filter(|run| !run.superseded)
        .take(MOST_RUNS)
    {
        let mut rows =
            statement.query((&run.run_id, &run.stored_name, &run.record.rescored_from))?;
        while let Some(row) = rows.next()? {
            let (harness, environment, case, outcome, work): (
                HarnessId,
                String,
                String,
                String,
                String,
            ) = row.try_into()?;
            let environment = summaries
                .lineage
                .environment(&run.stored_name, &environment)
                .to_owned();
            let arm = ArmId::new(&harness, &environment);
            let Some(inputs) = Inputs::of(&run.record, &history.eval, &arm) else {
                continue;
            };
            // The runs come newest first, so the first inputs seen for a cell are its newest.
            if *newest_inputs.entry(arm.clone()).or_insert(inputs) != inputs {
                continue;
            }
            // Work that several runs reused is one piece of evidence, with its newest grade.
            let is_scored = outcome == "pass" || outcome == "fail";
            if !is_scored || !counted_work.insert(work) {
                continue;
            }
            let tally = cases.entry((arm, case.clone())).or_insert(FlakyCase {
                harness,
                environment,
                case,
                passed: 0,
                failed: 0,
            });
            if outcome == "pass" {
                tally.passed += 1;
            } else {
                tally.failed += 1;
            }
        }
    }
    Ok(cases
        .into_values()
        .filter(|case| case.passed > 0 && case.failed > 0)
        .collect())
}
