//! Each eval's results over time: which are flaky, and which no longer speak for today's files.

mod flaky;
mod marks;
mod page;
mod render;
mod runs;
mod stale;
mod templates;

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use evalctl_record::HarnessId;
use evalctl_record::index::Index;
use evalctl_record::store::{Period, Store, Warn};
use evalctl_record::trend::{Decline, Digest, Lineage, PastEval, replaced};
use evalctl_record::{
    ArmId, Cell, Comparison, ComparisonVerdict, EvalInfo, GitState, Record, Today, Verdict,
};
use flaky::FlakyCase;
use indexmap::IndexMap;
use jiff::Timestamp;
pub use runs::RunList;
use serde::Serialize;
use stale::{StaleCell, StoredInputs};
pub use templates::HistoryTemplate;

/// Which results to look at.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// How many of each eval's newest runs to show, and to look for flakiness in.
    pub limit: usize,
    /// Only runs in `.history`.
    pub recorded: bool,
    pub period: Period,
}

#[derive(Debug, Serialize)]
pub struct History {
    pub period: Period,
    pub evals: Vec<EvalHistory>,
    /// The evals that have results and are no longer in the files.
    #[serde(serialize_with = "names")]
    pub removed: Vec<EvalHistory>,
}

fn names<S: serde::Serializer>(evals: &[EvalHistory], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(evals.iter().map(|eval| &eval.eval))
}

#[derive(Debug, Default, Serialize)]
pub struct EvalHistory {
    pub eval: String,
    pub file: String,
    /// Null when today's files could not be read, or no longer have this eval.
    pub stale: Option<bool>,
    pub flaky: bool,
    /// How many runs of the period have it, shown or not.
    pub run_count: usize,
    /// Newest first.
    pub runs: Vec<EvalRun>,
    pub stale_cells: Vec<StaleCell>,
    pub flaky_cases: Vec<FlakyCase>,
    /// Today's cells that no run has scored, as `environment on harness`.
    pub never_run: Vec<String>,
    /// Its newest run of all, in or out of the period.
    #[serde(skip)]
    newest: Option<Rc<Record>>,
    #[serde(skip)]
    has_results: bool,
}

#[derive(Debug, Serialize)]
pub struct EvalRun {
    pub run_id: String,
    pub timestamp: Timestamp,
    pub git: Option<GitState>,
    pub note: Option<String>,
    pub verdict: Verdict,
    pub cells: Vec<CellRun>,
    /// What differs from the run before: the agent's version, the served model or the inputs.
    pub changes: Vec<String>,
    /// Its results were accepted as the eval's level.
    pub accepted: bool,
    /// What the run calls the eval.
    #[serde(skip)]
    stored_name: String,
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
    /// What a scored attempt cost, on average.
    pub usd: Option<f64>,
    /// Set when, with the runs before it, it lies clearly below its level.
    pub decline: Option<Decline>,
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
        today: impl Fn(&[PastEval]) -> Result<Vec<Today>>,
    ) -> Result<Self> {
        Index::read(store, warn, |index| {
            let mut digests = index.digests()?;
            digests.retain(|digest| digest.recorded || !window.recorded);
            let today = today(&Digest::past_evals(&digests))?;
            let files = Digest::of_files(&today);
            let mut summaries = Summaries {
                index,
                lineage: Lineage::apply(&mut digests, Some(&files)),
                read: HashMap::new(),
            };
            let newest_first = Vec::from_iter(digests.iter().rev());
            let mut history = Self::read(&newest_first, &mut summaries, window)?;
            history.set_against(&today, &mut summaries, window)?;
            history.mark_replaced(&newest_first, &files);
            Ok(history)
        })
    }

    /// What a gate makes of it: a stale result fails, and no result at all must not pass.
    pub fn verdict(&self) -> Verdict {
        let is_checked = |eval: &EvalHistory| eval.stale.is_some() && eval.has_results;
        if self.stale_count() > 0 {
            Verdict::Fail
        } else if self.evals.iter().any(is_checked) {
            Verdict::Pass
        } else {
            Verdict::Error
        }
    }

    /// Leaves only the evals that `is_wanted` chooses by name and file, removed ones included.
    pub fn choose(&mut self, is_wanted: impl Fn(&str, &str) -> bool) {
        self.evals.append(&mut self.removed);
        self.evals.retain(|eval| is_wanted(&eval.eval, &eval.file));
    }

    fn read(newest_first: &[&Digest], summaries: &mut Summaries, window: Window) -> Result<Self> {
        let mut evals: IndexMap<String, EvalHistory> = IndexMap::new();
        for digest in newest_first {
            for eval in &digest.evals {
                let history = evals
                    .entry(eval.name.clone())
                    .or_insert_with(|| EvalHistory::new(eval.name.clone(), eval.file.clone()));
                history.has_results |= eval.cells.iter().any(|cell| cell.scored() > 0);
                if history.newest.is_none() {
                    history.newest = Some(summaries.of(&digest.run_id)?);
                }
                if !window.period.holds(digest.timestamp) {
                    continue;
                }
                history.run_count += 1;
                if history.runs.len() < window.limit {
                    let record = summaries.of(&digest.run_id)?;
                    history
                        .runs
                        .extend(EvalRun::of(&record, digest, &eval.name));
                }
            }
        }
        evals.sort_keys();
        for history in evals.values_mut() {
            history.flaky_cases = flaky::cases(summaries, history)?;
            history.flaky = !history.flaky_cases.is_empty();
            marks::add(history, newest_first, summaries)?;
        }
        Ok(Self {
            period: window.period,
            evals: evals.into_values().collect(),
            removed: Vec::new(),
        })
    }

    /// Says of each eval in `today` whether its results are stale, and adds those that have none.
    /// Names that the files no longer have leave the view.
    fn set_against(
        &mut self,
        today: &[Today],
        summaries: &mut Summaries,
        window: Window,
    ) -> Result<()> {
        let mut stored = StoredInputs::read(summaries, window)?;
        for today in today {
            let EvalInfo { name, file, .. } = &today.eval;
            let history = match self.evals.iter().position(|history| history.eval == *name) {
                Some(position) => &mut self.evals[position],
                None => self
                    .evals
                    .push_mut(EvalHistory::new(name.clone(), file.clone())),
            };
            history.file = file.clone();
            stored.mark(history, today)?;
            let newest = history.newest.as_ref().and_then(|record| record.eval(name));
            // `--against` makes a variant that no file has.
            let own = newest.filter(|eval| eval.compares_versions);
            let is_current = |name: &str| {
                today
                    .eval
                    .environment(name)
                    .or(own.and_then(|it| it.environment(name)))
                    .is_some()
            };
            for run in &mut history.runs {
                run.cells.retain(|cell| is_current(&cell.environment));
            }
            history
                .flaky_cases
                .retain(|case| is_current(&case.environment));
            history.flaky = !history.flaky_cases.is_empty();
        }
        if !today.is_empty() {
            self.removed = self
                .evals
                .extract_if(.., |eval| eval.stale.is_none())
                .collect();
        }
        Ok(())
    }

    /// A name that took another's place may be the same thing, whose results no longer hold.
    fn mark_replaced(&mut self, newest_first: &[&Digest], files: &Digest) {
        for replaced in replaced(newest_first, files) {
            let Some(history) = self.evals.iter_mut().find(|it| it.eval == replaced.eval) else {
                continue;
            };
            history.stale = Some(true);
            history.stale_cells.push(StaleCell {
                harness: replaced.gone.cell.harness.clone(),
                environment: replaced.gone.cell.environment.clone(),
                run_id: replaced.gone.run.run_id.clone(),
                changed: vec![replaced.advice],
            });
        }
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

    /// The cells whose newest result that is shown lies below their level.
    fn declines(&self) -> Vec<(&CellRun, &Decline)> {
        let mut newest = IndexMap::new();
        for cell in self.runs.iter().flat_map(|run| &run.cells) {
            if cell.passed + cell.failed > 0 {
                newest.entry(cell.arm()).or_insert(cell);
            }
        }
        let cells = newest.into_values();
        cells
            .filter_map(|cell| Some((cell, cell.decline.as_ref()?)))
            .collect()
    }
}

/// The runs' records without their attempts, under today's names. A run has many evals, and is
/// parsed once for all of them.
struct Summaries<'a> {
    index: &'a Index,
    lineage: Lineage,
    read: HashMap<String, Rc<Record>>,
}

impl Summaries<'_> {
    fn of(&mut self, run_id: &str) -> Result<Rc<Record>> {
        if !self.read.contains_key(run_id) {
            let summary = self.index.summary(run_id)?;
            let mut summary = summary.context("the cache lacks a run's summary")?;
            self.lineage.rename(&mut summary);
            self.read.insert(run_id.to_owned(), Rc::new(summary));
        }
        Ok(self.read[run_id].clone())
    }
}

impl EvalRun {
    /// What a reader should know of it, besides its figures.
    fn events(&self) -> Vec<String> {
        let mut events = self.changes.clone();
        if self.accepted {
            events.push("accepted as the new level".into());
        }
        events
    }

    fn of(record: &Rc<Record>, digest: &Digest, eval: &str) -> Option<Self> {
        let stored_name = digest.eval(eval)?.stored_name.clone();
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
            changes: Vec::new(),
            accepted: digest.accepted.contains(&eval.name),
            stored_name,
            superseded: digest.superseded,
            record: Rc::clone(record),
        })
    }
}

impl CellRun {
    /// Its pass rate, or its score where that decides.
    fn figure(&self, run: &EvalRun, eval: &str) -> Option<f64> {
        let scored = self.passed + self.failed;
        match run.record.eval(eval)?.measure {
            evalctl_record::LiftMeasure::Score => self.score,
            evalctl_record::LiftMeasure::Pass => {
                (scored > 0).then(|| f64::from(self.passed) / f64::from(scored))
            }
        }
    }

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
            usd: cell.mean.usd,
            decline: None,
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
