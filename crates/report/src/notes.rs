//! The sentences of a result block: why attempts failed, how far a variant got, what it cost.

use evalctl_base::text::{plural, shorten, some_of};
use evalctl_record::stats::{describe_effort, labelled_checks};
use evalctl_record::{
    Attempt, Cell, CheckResult, Comparison, ComparisonVerdict, EffortChange, Exposure,
    ExposureKind, Fact, Finding, Measure, Outcome, Standing, Stop, ToolUse,
};
use indexmap::{IndexMap, IndexSet};

use super::block::Scope;
use super::page::Tone;
use super::text::{json_name, one_line, percent, points, size};

#[derive(Clone, Debug, Default)]
pub struct Note {
    /// The arm, case or question that it is about; may be empty.
    pub subject: String,
    pub text: String,
    pub tone: Tone,
    /// Lines that belong under it.
    pub details: Vec<String>,
    /// The attempts that show it.
    pub attempts: Vec<u32>,
    /// Set when the text starts with a comparison's verdict.
    pub verdict: Option<ComparisonVerdict>,
}

impl Note {
    pub fn new(subject: impl Into<String>, text: impl Into<String>, tone: impl Into<Tone>) -> Self {
        Self {
            subject: subject.into(),
            text: text.into(),
            tone: tone.into(),
            ..Self::default()
        }
    }

    fn shown_by<'a>(self, attempts: impl IntoIterator<Item = &'a Attempt>) -> Self {
        Self {
            attempts: attempts.into_iter().map(|attempt| attempt.id).collect(),
            ..self
        }
    }

    /// The subject, punctuated to lead into the text. A verdict reads on from its subject.
    pub fn lead(&self) -> String {
        let is_verb = matches!(
            self.verdict,
            Some(ComparisonVerdict::Helped | ComparisonVerdict::Hurt)
        );
        let reads_on = self.subject.is_empty() || self.text.is_empty() || is_verb;
        if reads_on {
            self.subject.clone()
        } else {
            format!("{}:", self.subject)
        }
    }

    pub fn sentence(&self) -> String {
        format!("{} {}", self.lead(), self.text).trim().to_owned()
    }

    /// `attempt 3`, or `attempts 1, 3, 5 and 2 more`.
    pub fn attempt_list(&self) -> Option<String> {
        if self.attempts.is_empty() {
            return None;
        }
        let ids: Vec<_> = self.attempts.iter().map(u32::to_string).collect();
        let noun = if ids.len() == 1 {
            "attempt"
        } else {
            "attempts"
        };
        let shown = if ids.len() > 5 { 3 } else { 5 };
        Some(format!("{noun} {}", some_of(&ids, shown)))
    }
}

pub const FAILURES: &str = "Why attempts failed";
pub const ERRORS: &str = "Errors, which are not scored";

pub struct Section {
    pub title: &'static str,
    pub notes: Vec<Note>,
}

/// The sections that have something to say.
pub fn sections(scope: &Scope) -> Vec<Section> {
    let by_cell = |notes: fn(&Scope, &Cell) -> Vec<Note>| {
        scope
            .cells
            .iter()
            .flat_map(|cell| notes(scope, cell))
            .collect()
    };
    let sections = [
        (FAILURES, by_cell(failures)),
        (ERRORS, by_cell(errors)),
        ("What reached the model", by_cell(exposure)),
        ("Refused hosts", refused_hosts(scope)),
        ("Diagnostics", diagnostics(scope)),
        (
            "Lift by case",
            scope
                .comparisons
                .iter()
                .flat_map(|comparison| case_lifts(scope, comparison))
                .collect(),
        ),
        (
            "Effort for each attempt",
            scope
                .comparisons
                .iter()
                .filter_map(|c| effort(scope, c))
                .collect(),
        ),
        ("Over several tries", by_cell(tries)),
        ("Questions", questions(scope)),
        ("Also worth knowing", by_cell(remarks)),
    ];
    sections
        .into_iter()
        .map(|(title, notes)| Section { title, notes })
        .filter(|s| !s.notes.is_empty())
        .collect()
}

pub fn verdict(scope: &Scope, comparison: &Comparison) -> Note {
    let arm = scope.arm(&comparison.harness, &comparison.variant);
    let mut note = Note::new(
        arm,
        evalctl_record::stats::describe(comparison),
        comparison.verdict,
    );
    note.verdict = Some(comparison.verdict);
    note.details.extend(comparison.warnings.iter().cloned());
    note
}

fn failures(scope: &Scope, cell: &Cell) -> Vec<Note> {
    let mut by_check: IndexMap<String, Vec<(&Attempt, Option<&CheckResult>)>> = IndexMap::new();
    for attempt in scope
        .attempts_in(cell)
        .filter(|attempt| attempt.outcome == Outcome::Fail)
    {
        let mut failed = labelled_checks(attempt)
            .filter(|(_, check)| fails_its_attempt(check))
            .peekable();
        if failed.peek().is_none() {
            by_check
                .entry(attempt.reason.clone())
                .or_default()
                .push((attempt, None));
        }
        for (label, check) in failed {
            by_check
                .entry(label.into_owned())
                .or_default()
                .push((attempt, Some(check)));
        }
    }
    by_check.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
    let describe = |(name, group): (String, Vec<(&Attempt, Option<&CheckResult>)>)| {
        let checks = || group.iter().filter_map(|(_, check)| *check);
        let messages = commonest(checks().map(|check| brief(&check.message)));
        let text = match messages.first() {
            None => brief(&name),
            Some(message) if messages.len() == 1 => format!("{name}: {message}"),
            Some(message) => format!(
                "{name}: {message} (and {})",
                plural(messages.len() - 1, "other message")
            ),
        };
        let mut note = Note::new(
            scope.arm(&cell.harness, &cell.environment),
            text,
            Tone::Plain,
        );
        let tests = checks()
            .flat_map(|check| &check.failed_tests)
            .filter(|test| !note.text.contains(&test.name));
        let tests = commonest(tests.map(|test| test.name.clone()));
        if !tests.is_empty() {
            note.details
                .push(format!("failing: {}", some_of(&tests, 3)));
        }
        note.shown_by(group.iter().map(|(attempt, _)| *attempt))
    };
    by_check.into_iter().map(describe).collect()
}

/// The failed checks that decided an attempt.
pub fn failed_checks(attempt: &Attempt) -> impl Iterator<Item = &CheckResult> {
    attempt
        .checks
        .iter()
        .filter(|check| fails_its_attempt(check))
}

fn fails_its_attempt(check: &CheckResult) -> bool {
    check.outcome == Outcome::Fail && !check.advisory
}

fn brief(message: &str) -> String {
    shorten(&one_line(message), 240)
}

/// Each distinct text, the most frequent first.
fn commonest(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts: IndexMap<String, usize> = IndexMap::new();
    texts.for_each(|text| *counts.entry(text).or_default() += 1);
    counts
        .sorted_by(|_, a, _, b| b.cmp(a))
        .map(|(text, _)| text)
        .collect()
}

fn errors(scope: &Scope, cell: &Cell) -> Vec<Note> {
    let mut by_reason: IndexMap<String, Vec<&Attempt>> = IndexMap::new();
    for attempt in scope
        .attempts_in(cell)
        .filter(|attempt| attempt.outcome == Outcome::Error)
    {
        by_reason
            .entry(shorten(&one_line(&attempt.reason), 600))
            .or_default()
            .push(attempt);
    }
    let arm = scope.arm(&cell.harness, &cell.environment);
    by_reason
        .into_iter()
        .map(|(reason, attempts)| Note::new(&arm, reason, Tone::Unsure).shown_by(attempts))
        .collect()
}

fn exposure(scope: &Scope, cell: &Cell) -> Vec<Note> {
    let mut by_item: IndexMap<(String, &str), Vec<(&Attempt, &Exposure)>> = IndexMap::new();
    // An attempt that broke before the model saw anything says nothing about what the model is offered.
    let telling =
        |a: &&Attempt| a.outcome.is_scored() || a.cause == Some(evalctl_record::Cause::NotOffered);
    for attempt in scope.attempts_in(cell).filter(telling) {
        for item in &attempt.exposure {
            by_item
                .entry((exposure_kind(item.kind).to_owned(), &item.name))
                .or_default()
                .push((attempt, item));
        }
    }
    let describe = |((kind, name), seen): ((String, &str), Vec<(&Attempt, &Exposure)>)| {
        let all =
            |fact: fn(&Exposure) -> Fact, value| seen.iter().all(|(_, item)| fact(item) == value);
        let share = |word: &str, fact: fn(&Exposure) -> Fact| {
            let count = |value| seen.iter().filter(|(_, item)| fact(item) == value).count();
            match count(Fact::Unknown) {
                unknown if unknown == seen.len() => format!("{word} unknown"),
                0 => format!("{word} {} of {}", count(Fact::Yes), seen.len()),
                unknown => format!(
                    "{word} {} of {} ({unknown} unknown)",
                    count(Fact::Yes),
                    seen.len()
                ),
            }
        };
        let item_kind = seen[0].1.kind;
        let mut parts = Vec::new();
        if !all(|item| item.installed, Fact::Yes) {
            parts.push(share("installed", |item| item.installed));
        }
        parts.push(share("offered", |item| item.offered));
        if item_kind != ExposureKind::Rule {
            parts.push(share("used", |item| item.used));
            let used: Vec<_> = seen
                .iter()
                .filter(|(a, item)| item.used == Fact::Yes && a.outcome.is_scored())
                .collect();
            let passed = used
                .iter()
                .filter(|(attempt, _)| attempt.outcome == Outcome::Pass)
                .count();
            if !used.is_empty() {
                parts.push(format!("passed {passed} of those {}", used.len()));
            }
        }
        let unseen = if !all(|item| item.offered, Fact::Unknown) {
            ""
        } else if seen
            .iter()
            .all(|(attempt, _)| attempt.traffic.calls.is_empty())
        {
            " (no model request was seen)"
        } else {
            " (this harness's requests do not show it)"
        };
        let text = format!("{kind} {name}: {}{unseen}", parts.join(", "));
        let mut note = Note::new(
            scope.arm(&cell.harness, &cell.environment),
            text,
            Tone::Plain,
        );
        if item_kind != ExposureKind::Rule
            && all(|item| item.used, Fact::No)
            && !all(|item| item.offered, Fact::No)
        {
            note.tone = Tone::Unsure;
            note.details.push(match item_kind {
                ExposureKind::Skill => {
                    "never used: agents choose a skill by the `description` in its SKILL.md".into()
                }
                _ => "never used: agents choose a tool by its name and description".into(),
            });
        }
        if item_kind == ExposureKind::Mcp {
            note.details
                .extend(server_tools(name, seen.iter().map(|(attempt, _)| *attempt)));
        }
        note
    };
    by_item.into_iter().map(describe).collect()
}

pub fn exposure_kind(kind: ExposureKind) -> &'static str {
    match kind {
        ExposureKind::Skill => "skill",
        ExposureKind::Rule => "rule",
        ExposureKind::Mcp => "MCP server",
    }
}

fn server_tools<'a>(server: &str, attempts: impl Iterator<Item = &'a Attempt>) -> Vec<String> {
    let mut tools: IndexMap<&str, ToolUse> = IndexMap::new();
    for tool in attempts
        .flat_map(|a| a.tools.iter().flatten())
        .filter(|tool| tool.server.as_deref() == Some(server))
    {
        let sum = tools.entry(&tool.name).or_default();
        sum.calls += tool.calls;
        sum.errors += tool.errors;
        sum.result_bytes += tool.result_bytes;
    }
    tools.sort_by(|_, a, _, b| b.calls.cmp(&a.calls));
    let describe = |(name, tool): (&&str, &ToolUse)| {
        let calls = plural(tool.calls as usize, "call");
        let errors = plural(tool.errors as usize, "error");
        format!(
            "{name}: {calls}, {errors}, {} of results",
            size(tool.result_bytes)
        )
    };
    let mut lines: Vec<_> = tools
        .iter()
        .filter(|(_, tool)| tool.calls > 0)
        .map(describe)
        .collect();
    let idle: Vec<_> = tools
        .iter()
        .filter(|(_, tool)| tool.calls == 0)
        .map(|(name, _)| *name)
        .collect();
    if !idle.is_empty() {
        lines.push(format!("never called: {}", some_of(&idle, 12)));
    }
    lines
}

fn refused_hosts(scope: &Scope) -> Vec<Note> {
    let mut notes: IndexMap<(&str, u16), Note> = IndexMap::new();
    for attempt in &scope.attempts {
        for contact in attempt
            .traffic
            .hosts
            .iter()
            .filter(|contact| !contact.allowed)
        {
            let note = notes
                .entry((&contact.host, contact.port))
                .or_insert_with(|| {
                    let lifted = contact
                        .fix
                        .as_ref()
                        .map(|fix| format!("to let it through: {fix}"));
                    let text = lifted
                        .or_else(|| contact.reason.clone())
                        .unwrap_or_else(|| "not allowed".into());
                    Note::new(
                        format!("{}:{}", contact.host, contact.port),
                        text,
                        Tone::Plain,
                    )
                });
            if note.attempts.last() != Some(&attempt.id) {
                note.attempts.push(attempt.id);
            }
        }
    }
    notes.into_values().collect()
}

fn diagnostics(scope: &Scope) -> Vec<Note> {
    let own = scope
        .record
        .diagnoses
        .iter()
        .filter(|reading| reading.eval == scope.eval.name && !scope.record.rehearsal);
    let readings = own.map(|reading| {
        let tone = if reading.finding == Finding::Works {
            Tone::Good
        } else {
            Tone::Unsure
        };
        Note::new(
            scope.arm(&reading.harness, &reading.variant),
            &reading.message,
            tone,
        )
    });
    let arms = scope
        .comparisons
        .iter()
        .filter(|comparison| comparison.diagnostic.is_some());
    readings
        .chain(arms.map(|comparison| Note {
            tone: Tone::Plain,
            ..verdict(scope, comparison)
        }))
        .collect()
}

/// The worst cases come first, so that none hides behind the rest.
fn case_lifts(scope: &Scope, comparison: &Comparison) -> Option<Note> {
    let mut cases: Vec<_> = comparison
        .cases
        .iter()
        .filter_map(|case| Some((case.lift?, &case.case)))
        .collect();
    cases.sort_by(|a, b| a.0.total_cmp(&b.0));
    let lifts: Vec<_> = cases
        .iter()
        .map(|(lift, name)| format!("{name} {}", points(*lift)))
        .collect();
    let arm = scope.arm(&comparison.harness, &comparison.variant);
    if lifts.len() <= 1 || comparison.diagnostic.is_some() {
        return None;
    }
    Some(Note::new(arm, some_of(&lifts, 12), Tone::Plain))
}

fn effort(scope: &Scope, comparison: &Comparison) -> Option<Note> {
    let measured = comparison
        .effort
        .iter()
        .filter(|change| change.control + change.variant > 0.0);
    let changes: Vec<_> = measured
        .filter(|change| !is_start_up_noise(change))
        .collect();
    if changes.is_empty() || comparison.diagnostic.is_some() {
        return None;
    }
    let clear: Vec<_> = changes
        .iter()
        .filter(|change| change.clear)
        .map(|change| change.measure.to_string())
        .collect();
    let arm = scope.arm(&comparison.harness, &comparison.variant);
    if clear.is_empty() {
        let brief = |change: &&EffortChange| {
            Some(format!("{} {}%", change.measure, points(change.relative?)))
        };
        let figures: Vec<_> = changes.iter().filter_map(brief).collect();
        let figures = if figures.is_empty() {
            String::new()
        } else {
            format!(" ({})", figures.join(", "))
        };
        return Some(Note::new(
            arm,
            format!("no clear change{figures}"),
            Tone::Plain,
        ));
    }
    let note = Note::new(
        arm,
        format!("a clear change in {}", clear.join(", ")),
        Tone::Accent,
    );
    Some(Note {
        details: changes.into_iter().map(describe_effort).collect(),
        ..note
    })
}

/// Under a second, the times of two arms differ by how their commands start, not by their work.
pub fn is_start_up_noise(change: &EffortChange) -> bool {
    change.measure == Measure::AgentSeconds && change.control.max(change.variant) < 1.0
}

/// A cell that always or never passes needs no more figures than its pass count.
fn tries(scope: &Scope, cell: &Cell) -> Vec<Note> {
    let mut parts = Vec::new();
    if cell.passed > 0 && cell.failed > 0 {
        let several = || cell.tries.iter().filter(|tries| tries.k > 1);
        let shown = several()
            .rfind(|tries| tries.k <= 3)
            .or_else(|| several().next());
        parts.extend(shown.map(|tries| {
            let any = percent(tries.pass_at_k);
            let all = percent(tries.pass_all_k);
            format!("pass@{k} {any}, pass^{k} {all}", k = tries.k)
        }));
        if cell.checks.len() > 1
            && let Some(share) = cell.checks_passed
        {
            parts.push(format!("{} of checks passed", percent(share)));
        }
    }
    let arm = scope.arm(&cell.harness, &cell.environment);
    if parts.is_empty() {
        Vec::new()
    } else {
        vec![Note::new(arm, parts.join(", "), Tone::Plain)]
    }
}

fn questions(scope: &Scope) -> Vec<Note> {
    let standing = |standing: &Standing| {
        let Standing {
            name,
            wins,
            losses,
            ties,
            errors,
        } = standing;
        let unanswered = if *errors > 0 {
            format!(", {errors} without a valid answer")
        } else {
            String::new()
        };
        format!("{name}: won {wins}, lost {losses}, tied {ties}{unanswered}")
    };
    let asked = scope
        .record
        .questions
        .iter()
        .filter(|question| question.eval == scope.eval.name);
    asked
        .map(|question| {
            let details: Vec<_> = question
                .by_environment
                .iter()
                .chain(&question.by_harness)
                .map(standing)
                .collect();
            let text = if details.is_empty() {
                "no pair was judged"
            } else {
                ""
            };
            Note {
                details,
                ..Note::new(&question.question, text, Tone::Plain)
            }
        })
        .collect()
}

/// Facts that change no outcome, but change what it means.
fn remarks(scope: &Scope, cell: &Cell) -> Vec<Note> {
    let mut by_fact: IndexMap<String, Vec<&Attempt>> = IndexMap::new();
    for attempt in scope
        .attempts_in(cell)
        .filter(|attempt| attempt.outcome.is_scored())
    {
        let mut facts = IndexSet::new();
        facts.extend(attempt.stop.and_then(stop_note));
        if attempt.idle {
            facts.insert("the agent replied, but called no tool and changed nothing".to_owned());
        }
        if attempt.turns.iter().any(|turn| turn.cut.is_some()) {
            facts.insert("a limit cut the captured changes".to_owned());
        }
        facts.extend(
            attempt
                .checks
                .iter()
                .filter(|c| c.not_redone)
                .map(|c| format!("{} was not graded again", c.name)),
        );
        for fact in facts {
            by_fact.entry(fact).or_default().push(attempt);
        }
    }
    let arm = scope.arm(&cell.harness, &cell.environment);
    by_fact
        .into_iter()
        .map(|(fact, attempts)| Note::new(&arm, fact, Tone::Plain).shown_by(attempts))
        .collect()
}

/// How the agent stopped, unless it simply finished.
pub fn stop_note(stop: Stop) -> Option<String> {
    let how = match stop {
        Stop::Finished => return None,
        Stop::Failed => "ended with an error".into(),
        Stop::Timeout => "timed out".into(),
        Stop::OutOfMemory => "ran out of memory".into(),
        Stop::Budget => "spent the attempt's budget".into(),
        other => format!("was {}", json_name(&other)),
    };
    Some(format!("the agent {how}"))
}
