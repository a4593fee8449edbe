//! Each eval's results over time: which are flaky, and which no longer speak for today's files.

mod render;
mod runs;

use std::collections::HashMap;

use anyhow::Result;
use evalctl_record::index::Index;
use evalctl_record::store::{Store, Warn};
use evalctl_record::{ArmId, EvalInfo, Fingerprints, GitState, Today, Verdict, eval_differences};
use indexmap::IndexMap;
use jiff::Timestamp;
pub use runs::RunList;
use rusqlite::{Row, params};
use serde::Serialize;

/// Which results to look at.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// How many of each eval's newest runs to show, and to look for flakiness in.
    pub limit: usize,
    /// Only runs in `.history`.
    pub recorded: bool,
}

#[derive(Debug, Serialize)]
pub struct History {
    pub evals: Vec<EvalHistory>,
}

#[derive(Debug, Default, Serialize)]
pub struct EvalHistory {
    pub eval: String,
    pub file: String,
    /// Null when today's files could not be read, or no longer have this eval.
    pub stale: Option<bool>,
    pub flaky: bool,
    /// How many runs have it, shown or not.
    pub run_count: usize,
    /// Newest first.
    pub runs: Vec<EvalRun>,
    pub stale_cells: Vec<StaleCell>,
    pub flaky_cases: Vec<FlakyCase>,
    /// Today's cells that no run has scored, as `environment on harness`.
    pub never_run: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct EvalRun {
    pub run_id: String,
    pub timestamp: Timestamp,
    pub git: Option<GitState>,
    pub verdict: String,
    pub cells: Vec<CellRun>,
    #[serde(skip)]
    superseded: bool,
}

#[derive(Debug, Serialize)]
pub struct CellRun {
    pub harness: String,
    pub environment: String,
    pub passed: u32,
    pub failed: u32,
    pub errors: u32,
    pub lift: Option<f64>,
    pub verdict: Option<String>,
    /// The hashes of the eval, harness and environment, together.
    #[serde(skip)]
    inputs: String,
}

/// A cell with results, none of them for today's inputs.
#[derive(Debug, Serialize)]
pub struct StaleCell {
    pub harness: String,
    pub environment: String,
    /// Its newest result.
    pub run_id: String,
    /// What has changed since.
    pub changed: Vec<String>,
}

/// A case that both passed and failed with the same inputs.
#[derive(Debug, Serialize)]
pub struct FlakyCase {
    pub harness: String,
    pub environment: String,
    pub case: String,
    pub passed: u32,
    pub failed: u32,
}

impl History {
    /// Reads the results, and marks those that are stale. `today` describes the evals as their files stand now, and
    /// sees the results first, since they name evals and harnesses that the project's settings may not.
    pub fn load(
        store: &Store,
        window: Window,
        warn: Warn,
        today: impl Fn(&Self) -> Result<Vec<Today>>,
    ) -> Result<Self> {
        Index::read(store, warn, |index| {
            let mut history = Self::read(index, window)?;
            let today = today(&history)?;
            history.set_against(&today, index, window)?;
            Ok(history)
        })
    }

    /// What a gate makes of it: a stale result fails.
    pub fn verdict(&self) -> Verdict {
        if self.stale_count() > 0 {
            Verdict::Fail
        } else {
            Verdict::Pass
        }
    }

    fn read(index: &Index, window: Window) -> Result<Self> {
        let sql = "SELECT eval, file, e.verdict, run_id FROM eval_rows e JOIN run_rows USING (key)
                   WHERE recorded OR NOT ? ORDER BY timestamp DESC, run_id DESC";
        let mut statement = index.connection().prepare(sql)?;
        let mut rows = statement.query([window.recorded])?;
        let mut evals: IndexMap<String, EvalHistory> = IndexMap::new();
        while let Some(row) = rows.next()? {
            let history = evals.entry(row.get(0)?).or_default();
            if history.run_count == 0 {
                history.eval = row.get(0)?;
                history.file = row.get(1)?;
            }
            history.run_count += 1;
            if history.runs.len() < window.limit {
                history
                    .runs
                    .push(eval_run(index, &history.eval, row.get(3)?, row.get(2)?)?);
            }
        }
        evals.sort_keys();
        for history in evals.values_mut() {
            history.flaky_cases = flaky_cases(index, history)?;
            history.flaky = !history.flaky_cases.is_empty();
        }
        Ok(Self {
            evals: evals.into_values().collect(),
        })
    }

    /// Says of each eval in `today` whether its results are stale, and adds those that have none.
    fn set_against(&mut self, today: &[Today], index: &Index, window: Window) -> Result<()> {
        let sql =
            "SELECT eval, harness, environment, eval_hash, harness_hash, environment_hash, run_id,
                       fingerprints, max(timestamp) AS newest
                   FROM cell_rows c JOIN run_rows USING (key)
                   WHERE c.passed + c.failed > 0 AND diagnostic IS NULL AND (recorded OR NOT ?)
                   GROUP BY 1, 2, 3, 4, 5, 6, 8 ORDER BY newest DESC";
        let mut results: HashMap<[String; 3], Vec<Measured>> = HashMap::new();
        let mut statement = index.connection().prepare(sql)?;
        let mut rows = statement.query([window.recorded])?;
        while let Some(row) = rows.next()? {
            let fingerprints: Option<String> = row.get(7)?;
            let measured = Measured {
                eval_hash: row.get(3)?,
                harness_hash: row.get(4)?,
                environment_hash: row.get(5)?,
                run_id: row.get(6)?,
                fingerprints: fingerprints
                    .as_deref()
                    .map(serde_json::from_str)
                    .transpose()?,
            };
            results
                .entry([row.get(0)?, row.get(1)?, row.get(2)?])
                .or_default()
                .push(measured);
        }
        for today in today {
            let position = self
                .evals
                .iter()
                .position(|history| history.eval == today.eval.name);
            let unrun = || EvalHistory {
                eval: today.eval.name.clone(),
                file: today.eval.file.clone(),
                ..EvalHistory::default()
            };
            let history = match position {
                Some(position) => &mut self.evals[position],
                None => self.evals.push_mut(unrun()),
            };
            history.set_against(today, &results, index)?;
        }
        Ok(())
    }

    fn stale_count(&self) -> usize {
        self.evals
            .iter()
            .filter(|eval| eval.stale == Some(true))
            .count()
    }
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

impl Measured {
    fn stale_parts(&self, today: &EvalInfo, arm: &ArmId) -> Vec<String> {
        match (&self.fingerprints, &today.fingerprints) {
            (Some(then), Some(now)) => then.stale_parts(now, arm),
            _ => Vec::new(),
        }
    }
}

impl EvalHistory {
    /// The harnesses of its newest run.
    pub fn last_harnesses(&self) -> impl Iterator<Item = &String> {
        self.runs
            .iter()
            .take(1)
            .flat_map(|run| &run.cells)
            .map(|cell| &cell.harness)
    }

    /// A harness that is neither in the files nor in the newest run has been retired, and its results cannot go stale.
    fn set_against(
        &mut self,
        today: &Today,
        results: &HashMap<[String; 3], Vec<Measured>>,
        index: &Index,
    ) -> Result<()> {
        let harnesses: indexmap::IndexSet<String> = today
            .eval
            .harnesses
            .iter()
            .chain(self.last_harnesses())
            .cloned()
            .collect();
        for (harness, environment) in harnesses
            .iter()
            .flat_map(|h| today.eval.environments.iter().map(move |e| (h, e)))
        {
            let Some(measured) =
                results.get(&[self.eval.clone(), harness.clone(), environment.name.clone()])
            else {
                if today.eval.harnesses.contains(harness) {
                    self.never_run
                        .push(format!("{} on {harness}", environment.name));
                }
                continue;
            };
            let same_harness = |m: &Measured| {
                today
                    .harness_hashes
                    .get(harness)
                    .is_none_or(|hash| m.harness_hash.as_ref() == Some(hash))
            };
            let same_files = |m: &Measured| {
                m.eval_hash.as_ref() == Some(&today.eval.hash)
                    && m.environment_hash.as_ref() == Some(&environment.hash)
            };
            let arm = ArmId::new(harness, &environment.name);
            if measured.iter().any(|m| {
                same_harness(m) && same_files(m) && m.stale_parts(&today.eval, &arm).is_empty()
            }) {
                continue;
            }
            let newest = &measured[0];
            let then = index.summary(&newest.run_id)?;
            let differences = then.iter().filter_map(|then| then.eval(&self.eval));
            let differences =
                differences.flat_map(|then| eval_differences(then, &today.eval, &environment.name));
            let mut changed: Vec<_> = differences.map(|difference| difference.what).collect();
            if !same_harness(newest) {
                changed.push("the harness's definition".to_owned());
            }
            if changed.is_empty() {
                changed = newest.stale_parts(&today.eval, &arm);
            }
            self.stale_cells.push(StaleCell {
                harness: harness.clone(),
                environment: environment.name.clone(),
                run_id: newest.run_id.clone(),
                changed,
            });
        }
        self.stale = Some(!self.stale_cells.is_empty());
        Ok(())
    }
}

fn eval_run(index: &Index, eval: &str, run_id: String, verdict: String) -> Result<EvalRun> {
    let sql = "SELECT harness, environment, passed, failed, errors,
                   concat_ws(' ', eval_hash, harness_hash, environment_hash), lift, verdict
               FROM cells LEFT JOIN (
                   SELECT harness, variant AS environment, lift, verdict FROM comparisons WHERE run_id = ?1 AND eval = ?2
               ) USING (harness, environment)
               WHERE run_id = ?1 AND eval = ?2 AND diagnostic IS NULL";
    let cell = |row: &Row| {
        Ok(CellRun {
            harness: row.get(0)?,
            environment: row.get(1)?,
            passed: row.get(2)?,
            failed: row.get(3)?,
            errors: row.get(4)?,
            inputs: row.get(5)?,
            lift: row.get(6)?,
            verdict: row.get(7)?,
        })
    };
    let cells = index
        .connection()
        .prepare_cached(sql)?
        .query_map([&run_id, eval], cell)?
        .collect::<Result<_, _>>()?;

    let sql = "SELECT timestamp, git_commit, git_branch, coalesce(git_dirty, 0), superseded FROM runs WHERE run_id = ?";
    let (timestamp, commit, branch, dirty, superseded): (String, Option<String>, _, _, _) = index
        .connection()
        .prepare_cached(sql)?
        .query_row([&run_id], |row| row.try_into())?;
    let git = commit.map(|commit| GitState {
        commit,
        branch,
        dirty,
    });
    Ok(EvalRun {
        run_id,
        timestamp: timestamp.parse()?,
        git,
        verdict,
        cells,
        superseded,
    })
}

/// Only runs with a cell's newest inputs count, so that a fix or a regression is not called flaky.
fn flaky_cases(index: &Index, history: &EvalHistory) -> Result<Vec<FlakyCase>> {
    let sql = "SELECT harness, environment, case_name, sum(outcome = 'pass'), sum(outcome = 'fail')
               FROM attempts WHERE run_id = ? AND eval = ? GROUP BY 1, 2, 3";
    let mut statement = index.connection().prepare_cached(sql)?;
    let mut newest_inputs: HashMap<(&str, &str), &str> = HashMap::new();
    let mut counts: IndexMap<[String; 3], (u32, u32)> = IndexMap::new();
    for run in history.runs.iter().filter(|run| !run.superseded) {
        let mut rows = statement.query(params![run.run_id, history.eval])?;
        while let Some(row) = rows.next()? {
            let (harness, environment, case, passed, failed): (String, String, String, u32, u32) =
                row.try_into()?;
            let cell = run
                .cells
                .iter()
                .find(|cell| cell.harness == harness && cell.environment == environment);
            let Some(cell) = cell else { continue };
            // The runs come newest first, so the first inputs seen for a cell are its newest.
            let newest = *newest_inputs
                .entry((&cell.harness, &cell.environment))
                .or_insert(&cell.inputs);
            if newest == cell.inputs {
                let count = counts.entry([harness, environment, case]).or_default();
                *count = (count.0 + passed, count.1 + failed);
            }
        }
    }
    let mixed = counts
        .into_iter()
        .filter(|(_, (passed, failed))| *passed > 0 && *failed > 0);
    Ok(mixed
        .map(
            |([harness, environment, case], (passed, failed))| FlakyCase {
                harness,
                environment,
                case,
                passed,
                failed,
            },
        )
        .collect())
}
