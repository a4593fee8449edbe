//! Two runs side by side: regressions, fixes, and all that differed between them.

use evalctl_base::text::{plural, some_of};
use evalctl_record::store::short_id;
use evalctl_record::trend::{Baselines, CellBaseline, LostCell};
use evalctl_record::{
    ArmTally, Attempt, Comparison, ComparisonVerdict, Difference, Outcome, Record, RunState,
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
    /// The nearest of the runs that some cell is compared with.
    pub before: RunName,
    pub after: RunName,
    /// How `before` was chosen, when the user did not name it.
    pub baseline: Option<String>,
    pub regressions: usize,
    pub fixes: usize,
    /// How many cells are no regression against their baseline, and yet below their level.
    pub declines: usize,
    /// Each cell that `after` scored, with its own baseline.
    pub cells: Vec<CellBaseline>,
    /// The cells that had results, and are now compared with nothing.
    pub lost: Vec<LostCell>,
    /// The evals whose results in `after` were accepted as their level, and so fail nothing.
    pub accepted: Vec<String>,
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
    pub fn between(before: &Record, after: &Record, margin: f64) -> Self {
        Self::new(Baselines::between(before, after, margin), margin)
    }

    pub fn new(baselines: Baselines, margin: f64) -> Self {
        let earlier = baselines.earlier_attempts();
        let Baselines {
            after,
            before,
            why,
            cells,
            lost,
            accepted,
        } = baselines;
        let mut comparisons = stats::compare_runs(&earlier, &after.attempts, margin);
        for comparison in &mut comparisons {
            let is_usual = cell_of(&cells, comparison)
                .is_some_and(|cell| cell.is_usual && cell.decline.is_none());
            comparison.likely_chance = comparison.verdict == ComparisonVerdict::Hurt && is_usual;
        }

        let mut not_compared = Vec::new();
        for cell in &lost {
            let is_its = |it: &&Attempt| {
                it.eval == cell.eval
                    && it.harness == cell.harness
                    && it.environment == cell.environment
            };
            let errors = after
                .attempts
                .iter()
                .filter(is_its)
                .filter(|it| it.outcome == Outcome::Error);
            let why = match errors.count() {
                0 => "only before".to_owned(),
                count => format!("{} after", plural(count, "error")),
            };
            not_compared.push(format!(
                "{} / {} / {} ({why})",
                cell.eval, cell.harness, cell.environment
            ));
        }
        for cell in cells.iter().filter(|cell| cell.baseline.is_none()) {
            not_compared.push(format!(
                "{} / {} / {} (only after)",
                cell.eval, cell.harness, cell.environment
            ));
        }

        let mut warnings = Vec::new();
        for record in before.iter().chain([&after]) {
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
        // A run that was filtered would otherwise seem to differ by every eval that it left out.
        let mut compared = after.clone();
        let elsewhere = |name: &String| {
            let mut own = cells
                .iter()
                .filter(|cell| cell.eval == *name)
                .filter_map(|it| it.baseline.as_ref());
            own.next().is_some_and(|it| it.run_id != before[0].run_id)
        };
        compared.evals.retain(|eval| !elsewhere(&eval.name));
        let mut all_differences = differences(&before[0], &compared);
        for farther in &before[1..] {
            let is_its = |it: &Difference| {
                let mut names = after
                    .evals
                    .iter()
                    .map(|eval| &eval.name)
                    .filter(|name| elsewhere(name));
                names.any(|name| it.what.starts_with(&format!("eval {name} / ")))
            };
            let more = Vec::from_iter(
                differences(farther, &after)
                    .into_iter()
                    .filter(|it| is_its(it) && !all_differences.contains(it)),
            );
            all_differences.extend(more);
        }
        let mut result = Self {
            before: RunName::of(&before[0]),
            after: RunName::of(&after),
            baseline: why,
            regressions: 0,
            fixes: comparisons
                .iter()
                .filter(|it| it.verdict == ComparisonVerdict::Helped)
                .count(),
            declines: 0,
            not_compared,
            differences: all_differences,
            definitions: Vec::new(),
            warnings,
            comparisons,
            cells,
            lost,
            accepted,
        };
        result.regressions = result.regressed().count();
        result.declines = result.declined().count();
        result
    }

    fn regressed(&self) -> impl Iterator<Item = &Comparison> {
        let is_regression =
            |it: &&Comparison| it.verdict == ComparisonVerdict::Hurt && !it.likely_chance;
        self.comparisons.iter().filter(is_regression)
    }

    fn declined(&self) -> impl Iterator<Item = &CellBaseline> {
        let is_regression = |cell: &CellBaseline| self.regressed().any(|it| is_of(cell, it));
        self.cells
            .iter()
            .filter(move |cell| cell.decline.is_some() && !is_regression(cell))
    }

    /// The evals that fail the gate.
    pub fn failing_evals(&self) -> Vec<String> {
        let mut names = IndexSet::<_>::from_iter(self.regressed().map(|it| &it.eval));
        names.extend(self.declined().map(|cell| &cell.eval));
        names.extend(self.lost.iter().map(|cell| &cell.eval));
        names.retain(|name| !self.accepted.contains(name));
        names.into_iter().cloned().collect()
    }

    /// What a gate makes of it. Runs that have nothing to compare must not pass.
    pub fn verdict(&self) -> Verdict {
        if !self.is_measured() || self.withheld().is_some() {
            Verdict::Error
        } else if self.failing_evals().is_empty() {
            Verdict::Pass
        } else {
            Verdict::Fail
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
            self.write_eval(&mut page, eval, &own);
        }

        let mut differences: Vec<_> = self.differences.iter().map(Difference::to_string).collect();
        if differences.is_empty() {
            differences.push("nothing that a record holds".to_owned());
        }
        let lost = self.lost.iter().map(|cell| {
            let LostCell {
                eval,
                harness,
                environment,
                run_id,
                why,
            } = cell;
            format!(
                "{eval}: {environment} on {harness}, last measured in run {}: {why}",
                short_id(run_id)
            )
        });
        write_list(
            &mut page,
            "Had results, and is now compared with nothing",
            &Vec::from_iter(lost),
        );
        write_list(
            &mut page,
            "Not compared",
            &self.not_compared[self.lost.len()..],
        );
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
        if self.regressions + self.declines > 0 && !self.failing_evals().is_empty() {
            page.gap();
            let accept = format!("evalctl record {} --accept", short_id(&self.after.run_id));
            page.command(&accept, "if this is to be the new level");
        }
        page.finish()
    }

    fn write_eval(&self, page: &mut Page, eval: &str, comparisons: &[&Comparison]) {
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
            ("baseline", Text),
        ]);
        for comparison in comparisons {
            let cell = cell_of(&self.cells, comparison);
            let is_in_decline = cell.is_some_and(|cell| cell.decline.is_some());
            let word = match comparison.verdict {
                _ if comparison.withheld.is_some() => wording::WITHHELD,
                ComparisonVerdict::Hurt if comparison.likely_chance => "likely chance",
                ComparisonVerdict::Hurt => "regression",
                _ if is_in_decline => "slow decline",
                ComparisonVerdict::Helped => "fix",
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
                span(
                    word,
                    if is_in_decline {
                        Tone::Bad
                    } else {
                        comparison.verdict.into()
                    },
                ),
                span(
                    cell.and_then(baseline_name).unwrap_or_default(),
                    Tone::Faint,
                ),
            ]);
        }
        page.gap();
        page.say(0, &[span(eval, Tone::Strong)]);
        page.table(2, &table);
        for comparison in comparisons {
            let decline = cell_of(&self.cells, comparison).and_then(|cell| cell.decline.as_ref());
            for lead in decline
                .map(wording::decline)
                .into_iter()
                .chain(leads(comparison))
            {
                write_note(page, 2, &Note::new(arm(comparison), lead, Tone::Plain));
            }
        }
    }

    fn measured_cells(&self) -> usize {
        self.comparisons
            .iter()
            .filter(|it| it.lift.is_some())
            .count()
    }

    pub(crate) fn headline(&self) -> Span {
        if let Some(cause) = self.withheld() {
            return span(format!("No verdict: {cause}"), Tone::Unsure);
        }
        if !self.is_measured() {
            return span(
                "Nothing to compare: no case was scored in both runs",
                Tone::Unsure,
            );
        }
        let mut findings = Vec::new();
        if self.regressions > 0 {
            findings.push(plural(self.regressions, "regression"));
        }
        if self.declines > 0 {
            findings.push(plural(self.declines, "slow decline"));
        }
        if !self.lost.is_empty() {
            findings.push(format!(
                "{} no longer compared",
                plural(self.lost.len(), "cell")
            ));
        }
        let fixes = format!(
            "{} {}",
            self.fixes,
            if self.fixes == 1 { "fix" } else { "fixes" }
        );
        let findings = findings.join(", ");
        let mut headline = match (findings.is_empty(), self.fixes) {
            (true, 0) => span("No clear regression or fix", Tone::Strong),
            (true, _) => span(format!("{fixes}, no clear regression"), Tone::Good),
            _ if self.failing_evals().is_empty() => span(
                format!("{findings}, accepted as the new level; {fixes}"),
                Tone::Strong,
            ),
            _ => span(format!("{findings}, {fixes}"), Tone::Bad),
        };
        let measured = self.comparisons.iter().filter(|it| it.lift.is_some());
        let verdicts = measured.map(|comparison| comparison.verdict);
        let unclear = verdicts
            .filter(|verdict| *verdict == ComparisonVerdict::CantTell)
            .count();
        if unclear > 0 {
            let cells = plural(self.measured_cells(), "cell");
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

fn is_of(cell: &CellBaseline, comparison: &Comparison) -> bool {
    (&cell.eval, &cell.harness, &cell.environment)
        == (&comparison.eval, &comparison.harness, &comparison.variant)
}

fn cell_of<'a>(cells: &'a [CellBaseline], comparison: &Comparison) -> Option<&'a CellBaseline> {
    cells.iter().find(|cell| is_of(cell, comparison))
}

/// `3fa85f64`, or `3fa85f64, as wave / with-skill` where it had other names then.
fn baseline_name(cell: &CellBaseline) -> Option<String> {
    let then = cell.baseline.as_ref()?;
    let names = [
        (then.eval.as_str(), cell.eval.as_str()),
        (&then.harness, &cell.harness),
        (&then.environment, &cell.environment),
    ];
    let former = Vec::from_iter(
        names
            .into_iter()
            .filter(|(then, now)| then != now)
            .map(|it| it.0),
    );
    let run = short_id(&then.run_id);
    Some(if former.is_empty() {
        run.to_owned()
    } else {
        format!("{run}, as {}", former.join(" / "))
    })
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
    if comparison.likely_chance {
        leads.push(
            "both runs are within what the runs before them make usual, so this fails nothing"
                .into(),
        );
    }
    leads.extend(wording::effort_claims(comparison));
    leads.extend(comparison.withheld.clone());
    leads.extend(comparison.warnings.iter().cloned());
    leads
}
