//! Each eval's results over time: which are flaky, and which no longer speak for today's files.

mod flaky;
mod render;
mod runs;
mod stale;

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use evalctl_record::HarnessId;
use evalctl_record::index::Index;
use evalctl_record::store::{Store, Warn};
use evalctl_record::{
    ArmId, Cell, Comparison, ComparisonVerdict, EvalInfo, GitState, Record, Today, Verdict,
};
use flaky::FlakyCase;
use indexmap::IndexMap;
use jiff::Timestamp;
pub use runs::RunList;
use serde::Serialize;
use stale::{StaleCell, StoredInputs};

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
    pub note: Option<String>,
    pub verdict: Verdict,
    pub cells: Vec<CellRun>,
    /// A later run graded the same work again.
    #[serde(skip)]
    superseded: bool,
    /// Without its attempts.
    #[serde(skip)]
    record: Rc<Record>,
}

#[derive(Debug, Serialize)]
pub struct CellRun {
    pub harness: HarnessId,
    pub environment: String,
    pub passed: u32,
    pub failed: u32,
    pub errors: u32,
    pub score: Option<f64>,
    /// Those of the first of `comparisons`.
    pub lift: Option<f64>,
    pub verdict: Option<ComparisonVerdict>,
    /// One for each of its baselines.
    pub comparisons: Vec<CellComparison>,
}

/// What a comparison says, without the evidence.
#[derive(Debug, Serialize)]
pub struct CellComparison {
    pub baseline: String,
    pub baseline_harness: HarnessId,
    pub lift: Option<f64>,
    pub verdict: ComparisonVerdict,
    pub withheld: Option<String>,
    pub provisional: bool,
    pub likely_chance: bool,
    pub in_suite: bool,
}

impl History {
    /// Reads the results, and marks those that are stale. `today` describes the evals as their
    /// files stand now, and sees the results first, since they name evals and harnesses that the
    /// project's settings may not.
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
        let sql = "SELECT eval, file, run_id, superseded FROM evals JOIN runs USING (run_id)
                   WHERE recorded OR NOT ? ORDER BY runs.timestamp DESC, run_id DESC";
        let mut statement = index.connection().prepare(sql)?;
        let mut rows = statement.query([window.recorded])?;
        let mut evals: IndexMap<String, EvalHistory> = IndexMap::new();
        // A run has many evals, and its summary is parsed once for all of them.
        let mut summaries: HashMap<String, Rc<Record>> = HashMap::new();
        while let Some(row) = rows.next()? {
            let (eval, file, run_id, superseded): (String, String, String, bool) =
                row.try_into()?;
            let history = evals
                .entry(eval.clone())
                .or_insert_with(|| EvalHistory::new(eval, file));
            history.run_count += 1;
            if history.runs.len() >= window.limit {
                continue;
            }
            if !summaries.contains_key(&run_id) {
                let summary = index
                    .summary(&run_id)?
                    .context("the cache lacks a run's summary")?;
                summaries.insert(run_id.clone(), Rc::new(summary));
            }
            history
                .runs
                .extend(EvalRun::of(&summaries[&run_id], &history.eval, superseded));
        }
        evals.sort_keys();
        for history in evals.values_mut() {
            history.flaky_cases = flaky::cases(index, history)?;
            history.flaky = !history.flaky_cases.is_empty();
        }
        Ok(Self {
            evals: evals.into_values().collect(),
        })
    }

    /// Says of each eval in `today` whether its results are stale, and adds those that have none.
    fn set_against(&mut self, today: &[Today], index: &Index, window: Window) -> Result<()> {
        let stored = StoredInputs::read(index, window)?;
        for today in today {
            let EvalInfo { name, file, .. } = &today.eval;
            let history = match self.evals.iter().position(|history| history.eval == *name) {
                Some(position) => &mut self.evals[position],
                None => self
                    .evals
                    .push_mut(EvalHistory::new(name.clone(), file.clone())),
            };
            stored.mark(history, today)?;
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

impl EvalHistory {
    fn new(eval: String, file: String) -> Self {
        Self {
            eval,
            file,
            ..Self::default()
        }
    }

    /// What its newest run named with `--try`.
    pub fn last_tried(&self) -> Option<String> {
        self.runs.first()?.record.eval(&self.eval)?.tried.clone()
    }

    /// The harnesses of its newest run, with those that only a variant ran on.
    pub fn last_harnesses(&self) -> impl Iterator<Item = &HarnessId> {
        let cells = self.runs.first().map_or(&[][..], |newest| &newest.cells);
        cells.iter().map(|cell| &cell.harness)
    }
}

impl EvalRun {
    fn of(record: &Rc<Record>, eval: &str, superseded: bool) -> Option<Self> {
        let eval = record.eval(eval)?;
        let mut cells = Vec::new();
        for cell in record.cells.iter().filter(|cell| cell.eval == eval.name) {
            let environment = eval.environment(&cell.environment);
            if environment.is_none_or(|environment| environment.diagnostic.is_none()) {
                cells.push(CellRun::of(record, cell));
            }
        }
        Some(Self {
            run_id: record.run_id.clone(),
            timestamp: record.timestamp,
            git: record.git.clone(),
            note: record.note.clone(),
            verdict: eval.verdict,
            cells,
            superseded,
            record: Rc::clone(record),
        })
    }
}

impl CellRun {
    fn of(record: &Record, cell: &Cell) -> Self {
        let arm = ArmId::new(&cell.harness, &cell.environment);
        let comparisons: Vec<_> = comparisons_of(record, &cell.eval, &arm)
            .map(CellComparison::of)
            .collect();
        Self {
            harness: arm.harness,
            environment: arm.environment,
            passed: cell.passed,
            failed: cell.failed,
            errors: cell.errors,
            score: cell.score,
            lift: comparisons.first().and_then(|first| first.lift),
            verdict: comparisons.first().map(|first| first.verdict),
            comparisons,
        }
    }

    fn arm(&self) -> ArmId {
        ArmId::new(&self.harness, &self.environment)
    }
}

impl CellComparison {
    fn of(comparison: &Comparison) -> Self {
        Self {
            baseline: comparison.baseline.clone(),
            baseline_harness: comparison.baseline_cell().harness,
            lift: comparison.lift,
            verdict: comparison.verdict,
            withheld: comparison.withheld.clone(),
            provisional: comparison.provisional.is_some(),
            likely_chance: comparison.likely_chance,
            in_suite: comparison.in_suite,
        }
    }
}

/// The comparisons in which an arm is the variant.
fn comparisons_of<'a>(
    record: &'a Record,
    eval: &str,
    arm: &ArmId,
) -> impl Iterator<Item = &'a Comparison> {
    let comparisons = record.comparisons.iter();
    comparisons
        .filter(move |comparison| comparison.eval == eval && comparison.variant_cell() == *arm)
}
