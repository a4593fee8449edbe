//! Two runs side by side: regressions, fixes, and all that differed between them.

use std::borrow::Cow;

use evalctl_base::text::{plural, some_of};
use evalctl_record::{
    ArmTally, Attempt, Comparison, ComparisonVerdict, Difference, HarnessId, Record, RunState,
    Verdict, differences, stats,
};
use indexmap::IndexSet;
use serde::Serialize;

use super::RunName;
use crate::definitions::DefinitionChange;
use crate::note::Note;
use crate::page::{Column, Page, Span, Table, Tone, View, plain, span};
use crate::terminal::write_note;
use crate::text::points;
use crate::wording;

#[derive(Debug, Serialize)]
pub struct RunComparison {
    pub before: RunName,
    pub after: RunName,
    /// How `before` was chosen, when the user did not name it.
    pub baseline: Option<String>,
    pub regressions: usize,
    pub fixes: usize,
    /// One for each cell that both runs have. `control_arm` is before and `variant_arm` after, so
    /// `hurt` is a regression.
    pub comparisons: Vec<Comparison>,
    /// The cells that were scored in one run only.
    pub not_compared: Vec<String>,
    pub differences: Vec<Difference>,
    /// How the definitions of MCP servers differed.
    pub definitions: Vec<DefinitionChange>,
    pub warnings: Vec<String>,
}

impl RunComparison {
    pub fn new(before: &Record, after: &Record, margin: f64) -> Self {
        let earlier = aligned(before, after);
        let comparisons = stats::compare_runs(&earlier, &after.attempts, margin);
        let count = |verdict| {
            comparisons
                .iter()
                .filter(|it| it.verdict == verdict)
                .count()
        };

        let cells_before = scored_cells(&earlier);
        let cells_after = scored_cells(&after.attempts);
        let mut not_compared = Vec::new();
        for cell in cells_before.difference(&cells_after) {
            not_compared.push(format!("{} (only before)", cell.join(" / ")));
        }
        for cell in cells_after.difference(&cells_before) {
            not_compared.push(format!("{} (only after)", cell.join(" / ")));
        }

        let mut warnings = Vec::new();
        for record in [before, after] {
            let run = &record.run_id;
            if let Some(share) = record.share_that_ran() {
                warnings.push(format!("in run {run}, only {share}"));
            }
            if record.state != RunState::Finished {
                warnings.push(format!("run {run} did not finish"));
            }
            if record
                .attempts
                .iter()
                .any(|attempt| attempt.reused_from.is_some())
            {
                warnings.push(format!(
                    "run {run} reused attempts, so the same work may stand on both sides"
                ));
            }
        }
        Self {
            before: RunName::of(before),
            after: RunName::of(after),
            baseline: None,
            regressions: count(ComparisonVerdict::Hurt),
            fixes: count(ComparisonVerdict::Helped),
            not_compared,
            differences: differences(before, after),
            definitions: Vec::new(),
            warnings,
            comparisons,
        }
    }

    /// What a gate makes of it. Runs that have nothing to compare must not pass.
    pub fn verdict(&self) -> Verdict {
        if !self.is_measured() || self.withheld().is_some() {
            Verdict::Error
        } else if self.regressions > 0 {
            Verdict::Fail
        } else {
            Verdict::Pass
        }
    }

    fn withheld(&self) -> Option<&String> {
        self.comparisons.iter().find_map(|it| it.withheld.as_ref())
    }

    /// Whether any case was scored in both runs.
    pub fn is_measured(&self) -> bool {
        self.comparisons
            .iter()
            .any(|comparison| comparison.lift.is_some())
    }

    pub fn render(&self, view: View) -> String {
        let mut page = Page::new(view);
        page.say(0, &[self.headline()]);
        page.gap();
        for (label, run) in [("before:", &self.before), ("after:", &self.after)] {
            page.say(2, &[span(label, Tone::Faint), plain(run.describe())]);
        }
        if let Some(how_chosen) = &self.baseline {
            page.say(2, &[span(how_chosen, Tone::Faint)]);
        }
        for warning in &self.warnings {
            page.say(2, &[span(warning, Tone::Faint)]);
        }
        let evals: IndexSet<_> = self.comparisons.iter().map(|it| &it.eval).collect();
        for eval in evals {
            let own: Vec<_> = self
                .comparisons
                .iter()
                .filter(|it| it.eval == *eval)
                .collect();
            write_eval(&mut page, eval, &own);
        }

        let mut differences: Vec<_> = self.differences.iter().map(Difference::to_string).collect();
        if differences.is_empty() {
            differences.push("nothing that a record holds".to_owned());
        }
        write_list(&mut page, "Not compared", &self.not_compared);
        write_list(&mut page, "What differed", &differences);
        for change in &self.definitions {
            let title = format!("Definitions of MCP server {}", change.server);
            page.gap();
            page.say(
                0,
                &[
                    span(title, Tone::Strong),
                    span(some_of(&change.places, 3), Tone::Faint),
                ],
            );
            for line in change.diff.lines().filter(|line| !line.starts_with("@@")) {
                let tone = match line.chars().next() {
                    Some('+') => Tone::Good,
                    Some('-') => Tone::Bad,
                    _ => Tone::Faint,
                };
                page.verbatim(2, line, tone);
            }
        }
        page.finish()
    }

    fn headline(&self) -> Span {
        if let Some(cause) = self.withheld() {
            return span(format!("No verdict: {cause}"), Tone::Unsure);
        }
        if !self.is_measured() {
            return span(
                "Nothing to compare: no case was scored in both runs",
                Tone::Unsure,
            );
        }
        let fixes = format!(
            "{} {}",
            self.fixes,
            if self.fixes == 1 { "fix" } else { "fixes" }
        );
        let mut headline = match (self.regressions, self.fixes) {
            (0, 0) => span("No clear regression or fix", Tone::Strong),
            (0, _) => span(format!("{fixes}, no clear regression"), Tone::Good),
            (count, _) => span(
                format!("{}, {fixes}", plural(count, "regression")),
                Tone::Bad,
            ),
        };
        let verdicts = self.comparisons.iter().map(|comparison| comparison.verdict);
        let unclear = verdicts
            .filter(|verdict| *verdict == ComparisonVerdict::CantTell)
            .count();
        if unclear > 0 {
            let cells = plural(self.comparisons.len(), "cell");
            headline.text += &format!("; can't tell yet in {unclear} of {cells}");
        }
        headline
    }
}

fn write_list(page: &mut Page, title: &str, lines: &[String]) {
    if lines.is_empty() {
        return;
    }
    page.gap();
    page.say(0, &[span(title, Tone::Strong)]);
    for line in lines {
        page.say(2, &[plain(line)]);
    }
}

/// The earlier run's attempts, under the later run's harnesses. Where an eval ran with one harness
/// each time, as across a change of model, the two are then set against each other.
fn aligned<'a>(before: &'a Record, after: &Record) -> Cow<'a, [Attempt]> {
    let mut attempts = Cow::Borrowed(&before.attempts[..]);
    for (position, attempt) in before.attempts.iter().enumerate() {
        if let Some(harness) = later_harness(attempt, before, after)
            && harness != attempt.harness
        {
            attempts.to_mut()[position].harness = harness;
        }
    }
    attempts
}

fn later_harness(attempt: &Attempt, before: &Record, after: &Record) -> Option<HarnessId> {
    let earlier = before.eval(&attempt.eval)?;
    let later = after.eval(&attempt.eval)?;
    let ([_], [harness]) = (&earlier.harnesses[..], &later.harnesses[..]) else {
        return None;
    };
    // A variant may run on a harness of its own.
    Some(
        later
            .environment(&attempt.environment)?
            .arm_for(harness)
            .harness,
    )
}

fn scored_cells(attempts: &[Attempt]) -> IndexSet<[&str; 3]> {
    attempts
        .iter()
        .filter(|a| a.outcome.is_scored())
        .map(|a| [a.eval.as_str(), &a.harness, &a.environment])
        .collect()
}

fn write_eval(page: &mut Page, eval: &str, comparisons: &[&Comparison]) {
    use Column::{Number, Text};
    let several = comparisons
        .iter()
        .any(|comparison| comparison.harness != comparisons[0].harness);
    let arm = |c: &Comparison| {
        if several {
            format!("{} on {}", c.variant, c.harness)
        } else {
            c.variant.clone()
        }
    };
    let title = if several { "" } else { &comparisons[0].harness };
    let mut table = Table::new(&[
        (title, Text),
        ("before", Number),
        ("after", Number),
        ("points", Number),
        ("95% interval", Text),
        ("", Text),
    ]);
    for comparison in comparisons {
        let word = match comparison.verdict {
            _ if comparison.withheld.is_some() => wording::WITHHELD,
            ComparisonVerdict::Helped => "fix",
            ComparisonVerdict::Hurt => "regression",
            ComparisonVerdict::NoEffect => "no change",
            ComparisonVerdict::CantTell => "can't tell yet",
        };
        table.rows.push(vec![
            plain(arm(comparison)),
            plain(passes(comparison.control_arm)),
            plain(passes(comparison.variant_arm)),
            plain(comparison.lift.map_or("-".into(), points)),
            plain(
                comparison
                    .interval
                    .map(wording::interval_range)
                    .unwrap_or_default(),
            ),
            span(word, comparison.verdict),
        ]);
    }
    page.gap();
    page.say(0, &[span(eval, Tone::Strong)]);
    page.table(2, &table);
    for comparison in comparisons {
        for lead in leads(comparison) {
            write_note(page, 2, &Note::new(arm(comparison), lead, Tone::Plain));
        }
    }
}

fn passes(arm: ArmTally) -> String {
    format!("{}/{}", arm.passed, arm.scored)
}

/// Where to look: the checks, cases and costs that moved.
fn leads(comparison: &Comparison) -> Vec<String> {
    let moved =
        |name: &str, before, after| format!("{name} {} → {}", passes(before), passes(after));
    let checks = comparison.checks.iter().filter(|check| check.separates);
    let mut leads: Vec<_> = checks
        .map(|c| format!("check {}", moved(&c.name, c.control_arm, c.variant_arm)))
        .collect();
    for (lift, label) in [
        (-1.0, "cases that always passed and now always fail"),
        (1.0, "cases that always failed and now always pass"),
    ] {
        let flipped = comparison
            .cases
            .iter()
            .filter(|case| case.lift == Some(lift));
        let flipped: Vec<_> = flipped
            .map(|case| moved(&case.case, case.control_arm, case.variant_arm))
            .collect();
        if !flipped.is_empty() {
            leads.push(format!("{label}: {}", some_of(&flipped, 5)));
        }
    }
    leads.extend(wording::effort_claims(comparison));
    leads.extend(comparison.withheld.clone());
    leads.extend(comparison.warnings.iter().cloned());
    leads
}
