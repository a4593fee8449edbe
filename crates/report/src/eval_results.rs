//! One eval's part of a record.

use evalctl_record::stats::labelled_checks;
use evalctl_record::{
    ArmId, Attempt, Cell, Comparison, EvalInfo, LiftMeasure, QuestionResult, Record,
};

use crate::wording::{self, ArmNames};

pub struct EvalResults<'a> {
    pub record: &'a Record,
    pub eval: &'a EvalInfo,
    pub attempts: Vec<&'a Attempt>,
    pub cells: Vec<&'a Cell>,
    pub comparisons: Vec<&'a Comparison>,
    pub names: ArmNames,
    pub shows_scores: bool,
}

impl<'a> EvalResults<'a> {
    pub fn new(record: &'a Record, eval: &'a EvalInfo) -> Self {
        let mut comparisons = Vec::new();
        // A scripted model does the same in every arm, so a rehearsal's lifts say nothing.
        if !record.rehearsal {
            comparisons.extend(record.comparisons.iter().filter(|it| it.eval == eval.name));
        }
        Self {
            record,
            eval,
            attempts: record
                .attempts
                .iter()
                .filter(|it| it.eval == eval.name)
                .collect(),
            cells: record
                .cells
                .iter()
                .filter(|it| it.eval == eval.name)
                .collect(),
            comparisons,
            names: ArmNames::among(&eval.arms()),
            shows_scores: wording::shows_scores(record, eval),
        }
    }

    pub fn name_of(&self, cell: &Cell) -> String {
        self.names.arm(&cell.harness, &cell.environment)
    }

    pub fn attempts_in(&self, cell: &Cell) -> impl Iterator<Item = &'a Attempt> {
        let arm = ArmId::new(&cell.harness, &cell.environment);
        self.attempts
            .iter()
            .copied()
            .filter(move |attempt| arm.holds(attempt))
    }

    fn cell(&self, arm: &ArmId) -> Option<&'a Cell> {
        let mut cells = self.cells.iter().copied();
        cells.find(|cell| cell.harness == arm.harness && cell.environment == arm.environment)
    }

    /// The cell of each environment for one of the eval's harnesses, whatever it ran on instead.
    pub fn cells_for(&self, harness: &str) -> Vec<&'a Cell> {
        let environments = self.eval.environments.iter();
        environments
            .filter_map(|environment| self.cell(&environment.arm_for(harness)))
            .collect()
    }

    /// A cell's pass rate or its mean score, whichever the eval is compared by.
    pub fn deciding_figure(&self, cell: &Cell) -> Option<f64> {
        match self.eval.measure {
            LiftMeasure::Pass => cell.pass_rate,
            LiftMeasure::Score => cell.score,
        }
    }

    /// The comparisons but for those of diagnostic arms.
    pub fn variant_comparisons(&self) -> impl Iterator<Item = &'a Comparison> {
        self.comparisons
            .iter()
            .copied()
            .filter(|comparison| comparison.diagnostic.is_none())
    }

    pub fn questions(&self) -> impl Iterator<Item = &'a QuestionResult> {
        self.record
            .questions
            .iter()
            .filter(|question| question.eval == self.eval.name)
    }

    /// How a check counts, where that is not the usual way. `label` is its name in the cells.
    pub fn check_remarks(&self, label: &str) -> Vec<String> {
        let mut checks = self
            .attempts
            .iter()
            .flat_map(|attempt| labelled_checks(attempt));
        match checks.find(|(other, _)| other == label) {
            Some((_, check)) if check.advisory => vec!["advisory".to_owned()],
            Some((_, check)) if self.shows_scores => wording::check_scoring(check),
            _ => Vec::new(),
        }
    }

    /// Whether the check tells a variant from its baseline, on one of the eval's harnesses or,
    /// with `None`, on any.
    pub fn separates_arms(&self, label: &str, harness: Option<&str>) -> bool {
        self.variant_comparisons()
            .filter(|comparison| harness.is_none_or(|harness| comparison.harness == harness))
            .flat_map(|comparison| &comparison.checks)
            .any(|check| check.separates && check.name == label)
    }
}
