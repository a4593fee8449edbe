//! Two runs side by side: regressions, fixes, and all that differed between them.

use std::borrow::Cow;

use evalctl_base::text::{plural, some_of};
use evalctl_record::{
    Arm, Attempt, Comparison, ComparisonVerdict, Difference, GitState, Record, RunState, Verdict,
    differences,
};
use indexmap::IndexSet;
use jiff::Timestamp;
use serde::Serialize;

use super::notes::{Note, is_start_up_noise};
use super::page::{Column, Page, Table, Tone, View, plain, span};
use super::terminal::{provenance, write_note};
use super::text::points;

#[derive(Debug, Serialize)]
pub struct RunComparison {
    pub before: RunName,
    pub after: RunName,
    /// How `before` was chosen, when the user did not name it.
    pub baseline: Option<String>,
    pub regressions: usize,
    pub fixes: usize,
    /// One for each cell that both runs have. `control_arm` is before and `variant_arm` after, so `hurt` is a regression.
    pub comparisons: Vec<Comparison>,
    /// The cells that were scored in one run only.
    pub not_compared: Vec<String>,
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RunName {
    pub run_id: String,
    pub timestamp: Timestamp,
    pub git: Option<GitState>,
}

impl RunComparison {
    pub fn new(before: &Record, after: &Record, margin: f64) -> Self {
        let name = |record: &Record| RunName {
            run_id: record.run_id.clone(),
            timestamp: record.timestamp,
            git: record.git.clone(),
        };
        let earlier = aligned(before, after);
        let comparisons = evalctl_record::stats::compare_runs(&earlier, &after.attempts, margin);
        let count = |verdict| {
            comparisons
                .iter()
                .filter(|comparison| comparison.verdict == verdict)
                .count()
        };

        let was = scored_cells(&earlier);
        let is = scored_cells(&after.attempts);
        let only = |which: &'static str| {
            move |cell: &[&str; 3]| format!("{} (only {which})", cell.join(" / "))
        };
        let not_compared = was
            .difference(&is)
            .map(only("before"))
            .chain(is.difference(&was).map(only("after")))
            .collect();
        let unfinished = [before, after]
            .into_iter()
            .filter(|record| record.state != RunState::Finished);
        Self {
            before: name(before),
            after: name(after),
            baseline: None,
            regressions: count(ComparisonVerdict::Hurt),
            fixes: count(ComparisonVerdict::Helped),
            not_compared,
            differences: differences(before, after),
            warnings: unfinished
                .map(|record| format!("run {} did not finish", record.run_id))
                .collect(),
            comparisons,
        }
    }

    /// What a gate makes of it. Runs that have nothing to compare must not pass.
    pub fn verdict(&self) -> Verdict {
        if !self.is_measured() {
            Verdict::Error
        } else if self.regressions > 0 {
            Verdict::Fail
        } else {
            Verdict::Pass
        }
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
            page.say(
                2,
                &[
                    span(label, Tone::Faint),
                    plain(provenance(&run.run_id, run.timestamp, run.git.as_ref())),
                ],
            );
        }
        for remark in self.baseline.iter().chain(&self.warnings) {
            page.say(2, &[span(remark, Tone::Faint)]);
        }
        let evals: IndexSet<_> = self
            .comparisons
            .iter()
            .map(|comparison| &comparison.eval)
            .collect();
        for eval in evals {
            write_eval(
                &mut page,
                eval,
                &self
                    .comparisons
                    .iter()
                    .filter(|c| c.eval == *eval)
                    .collect::<Vec<_>>(),
            );
        }
        let differences: Vec<_> = self.differences.iter().map(Difference::to_string).collect();
        let differences = if differences.is_empty() {
            vec!["nothing that a record holds".into()]
        } else {
            differences
        };
        for (title, lines) in [
            ("Not compared", &self.not_compared),
            ("What differed", &differences),
        ] {
            if !lines.is_empty() {
                page.gap();
                page.say(0, &[span(title, Tone::Strong)]);
                lines.iter().for_each(|line| page.say(2, &[plain(line)]));
            }
        }
        page.finish()
    }

    fn headline(&self) -> super::page::Span {
        let open = self
            .comparisons
            .iter()
            .filter(|c| c.verdict == ComparisonVerdict::CantTell)
            .count();
        let open = if open == 0 {
            String::new()
        } else {
            format!(
                "; can't tell yet in {} of {}",
                open,
                plural(self.comparisons.len(), "cell")
            )
        };
        let fixes = format!(
            "{} {}",
            self.fixes,
            if self.fixes == 1 { "fix" } else { "fixes" }
        );
        match (self.regressions, self.fixes) {
            _ if !self.is_measured() => span(
                "Nothing to compare: no case was scored in both runs",
                Tone::Unsure,
            ),
            (0, 0) => span(format!("No clear regression or fix{open}"), Tone::Strong),
            (0, _) => span(format!("{fixes}, no clear regression{open}"), Tone::Good),
            (regressions, _) => span(
                format!("{}, {fixes}{open}", plural(regressions, "regression")),
                Tone::Bad,
            ),
        }
    }
}

/// Where an eval ran with one harness each time, as across a change of model, the two are set against each other.
fn aligned<'a>(before: &'a Record, after: &Record) -> Cow<'a, [Attempt]> {
    let mut attempts = Cow::Borrowed(&before.attempts[..]);
    for eval in &before.evals {
        if let ([old], Some([new])) = (
            &eval.harnesses[..],
            after.eval(&eval.name).map(|eval| &eval.harnesses[..]),
        ) && old != new
        {
            attempts
                .to_mut()
                .iter_mut()
                .filter(|a| a.eval == eval.name)
                .for_each(|a| a.harness.clone_from(new));
        }
    }
    attempts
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
                    .map(|[low, high]| format!("{} to {}", points(low), points(high)))
                    .unwrap_or_default(),
            ),
            span(word, comparison.verdict),
        ]);
    }
    page.gap();
    page.say(0, &[span(eval, Tone::Strong)]);
    page.table(2, &table);
    for comparison in comparisons {
        leads(comparison)
            .into_iter()
            .for_each(|lead| write_note(page, 2, &Note::new(arm(comparison), lead, Tone::Plain)));
    }
}

fn passes(arm: Arm) -> String {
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
    leads.extend(
        comparison
            .effort
            .iter()
            .filter(|change| change.clear && !is_start_up_noise(change))
            .map(evalctl_record::stats::describe_effort),
    );
    leads.extend(comparison.warnings.iter().cloned());
    leads
}
