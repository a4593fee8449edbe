//! Any two arms of a finished run, chosen after the fact.

use evalctl_base::error::{Code, Error};
use evalctl_record::{Comparison, ComparisonVerdict, Record, RunState, Verdict, stats};
use serde::Serialize;

use super::RunName;
use crate::page::{Page, Tone, View, span};
use crate::terminal::write_note;
use crate::wording;

pub const AFTER_THE_FACT: &str = "These arms were chosen after the fact. The 5% chance of a false \
    verdict holds only if their results played no part in the choice.";

#[derive(Debug, Serialize)]
pub struct ArmComparison<'a> {
    pub run: RunName,
    /// The two names as the user gave them.
    pub baseline: &'a str,
    pub candidate: &'a str,
    /// Each eval's own, and then those over all evals.
    pub comparisons: Vec<Comparison>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    record: &'a Record,
}

impl<'a> ArmComparison<'a> {
    pub fn new(record: &'a Record, baseline: &'a str, candidate: &'a str) -> Result<Self, Error> {
        let run = &record.run_id;
        if record.rehearsal {
            let message = format!("run {run} is a rehearsal, which is no result");
            return Err(
                Error::new(Code::Usage, message).hint("`evalctl history --runs` lists the results")
            );
        }
        // A verdict that is watched as it forms does not hold its error rate.
        if record.state == RunState::Running {
            let message = format!("run {run} is still in progress");
            return Err(
                Error::new(Code::Usage, message).hint("wait for it to end, or name another run")
            );
        }
        let mut warnings = Vec::new();
        if record.state != RunState::Finished {
            warnings.push(format!("run {run} did not finish"));
        }
        Ok(Self {
            run: RunName::of(record),
            baseline,
            candidate,
            comparisons: stats::compare_arms(record, baseline, candidate)?,
            warnings,
            record,
        })
    }

    /// What a gate makes of it. Arms that have nothing to compare must not pass.
    pub fn verdict(&self) -> Verdict {
        let deciding = self.deciding();
        let is_withheld = deciding
            .iter()
            .any(|comparison| comparison.withheld.is_some());
        if is_withheld || deciding.iter().all(|comparison| comparison.lift.is_none()) {
            Verdict::Error
        } else if deciding
            .iter()
            .any(|comparison| comparison.verdict == ComparisonVerdict::Hurt)
        {
            Verdict::Fail
        } else {
            Verdict::Pass
        }
    }

    /// Among many evals, one says "hurt" by chance. So a comparison over all of them decides in
    /// place of each one's own.
    fn deciding(&self) -> Vec<&Comparison> {
        let is_covered = |own: &Comparison| {
            self.comparisons.iter().any(|other| {
                self.is_overall(other)
                    && other.variant_cell() == own.variant_cell()
                    && other.baseline_cell() == own.baseline_cell()
            })
        };
        self.comparisons
            .iter()
            .filter(|it| self.is_overall(it) || !is_covered(it))
            .collect()
    }

    fn is_overall(&self, comparison: &Comparison) -> bool {
        self.record.eval(&comparison.eval).is_none()
    }

    pub fn render(&self, view: View) -> String {
        let mut page = Page::new(view);
        match wording::headline_of(self.record, &self.deciding()) {
            Some(headline) => write_note(&mut page, 0, &headline),
            None => {
                page.say(
                    0,
                    &[span(
                        "Nothing to compare: no case was scored in both arms",
                        Tone::Unsure,
                    )],
                );
            }
        }
        page.say(2, &[span(AFTER_THE_FACT, Tone::Unsure)]);
        page.say(
            2,
            &[span(format!("Run {}", self.run.describe()), Tone::Faint)],
        );
        for warning in &self.warnings {
            page.say(2, &[span(warning, Tone::Unsure)]);
        }

        let mut groups: Vec<_> = self.comparisons.chunk_by(|a, b| a.eval == b.eval).collect();
        groups.sort_by_key(|group| !self.is_overall(&group[0]));
        for group in groups {
            let title = if self.is_overall(&group[0]) {
                "All evals"
            } else {
                &group[0].eval
            };
            page.gap();
            page.say(0, &[span(title, Tone::Strong)]);
            for comparison in group {
                let mut note = wording::comparison_note(self.record, comparison);
                note.details.extend(wording::effort_claims(comparison));
                write_note(&mut page, 2, &note);
            }
        }
        page.finish()
    }
}
