//! A plan in words: in full for `--dry-run`, and in brief as a run starts.

use console::style;
use evalctl_base::text::{duration, plural, some_of};
use evalctl_engine::plan::{Estimate, Route};
use evalctl_record::{BudgetInfo, Provisional};
use evalctl_report::text::{one_line, quantity, usd};
use evalctl_sandbox::Backend;
use evalctl_spec::SandboxKind;

use super::preview::{EvalPreview, Preview, ReusePreview};

/// The lines after the first are indented under it.
const INDENT: &str = "\n  ";
const MOST_IGNORED_SHOWN: usize = 8;

pub fn in_brief(preview: &Preview, backend: &Backend) -> String {
    let place = if backend.isolated() {
        backend.describe()
    } else {
        format!("the {} sandbox, which isolates nothing", backend.kind())
    };
    let mut lines = vec![headline(preview, &place)];
    lines.extend(preview.keys.iter().map(describe_route));
    if let [only] = preview.evals.as_slice() {
        lines.extend(reach_of_eval(preview, only));
    }
    lines.extend(outlook(preview));
    lines.join(INDENT)
}

pub fn in_full(preview: &Preview) -> String {
    let place = match preview.sandbox {
        SandboxKind::Docker => "Docker",
        SandboxKind::Kubernetes => "Kubernetes",
        SandboxKind::Local => "the local sandbox, which isolates nothing",
        SandboxKind::Auto => "Docker, or else the local sandbox, which isolates nothing",
    };
    let mut lines = vec![headline(preview, place)];
    lines.extend(preview.keys.iter().map(describe_route));
    if preview.keys.is_empty() {
        lines.push("No key leaves this machine.".to_owned());
    }
    for ask in &preview.asks {
        lines.push(format!("Beyond its sandbox, the project wants to {ask}."));
    }
    lines.extend(outlook(preview));

    let evals: String = preview
        .evals
        .iter()
        .map(|eval| describe_eval(preview, eval) + "\n\n")
        .collect();
    evals + &lines.join(INDENT)
}

fn describe_eval(preview: &Preview, eval: &EvalPreview) -> String {
    let mut lines = vec![
        format!(
            "{} ({})",
            style(one_line(&eval.name)).bold(),
            one_line(&eval.file)
        ),
        format!(
            "{} × {} in each cell, with {} for the agent",
            plural(eval.cases, "case"),
            plural(eval.runs as usize, "run"),
            duration(eval.timeout_seconds)
        ),
    ];
    let cells: Vec<_> = preview
        .cells
        .iter()
        .filter(|cell| cell.eval == eval.name)
        .collect();
    let harness_width = widest(cells.iter().map(|cell| cell.harness.as_str()));
    let environment_width = widest(cells.iter().map(|cell| cell.environment.as_str()));
    for cell in cells {
        let mut line = format!(
            "  {:harness_width$}  {:environment_width$}  {}",
            one_line(&cell.harness),
            one_line(&cell.environment),
            plural(cell.attempts, "attempt")
        );
        if let Some(reused @ 1..) = cell.reused {
            line += &format!(", {reused} reused");
        }
        lines.push(line);
    }
    lines.extend(reach_of_eval(preview, eval));
    lines.join(INDENT)
}

fn widest<'a>(texts: impl Iterator<Item = &'a str>) -> usize {
    texts.map(|text| text.chars().count()).max().unwrap_or(0)
}

fn headline(preview: &Preview, place: &str) -> String {
    let mut title = String::from(if preview.rehearsal {
        "Rehearsal"
    } else {
        "Plan"
    });
    if let Some(profile) = &preview.profile {
        title += &format!(" (profile {})", one_line(profile));
    }
    let has_gate = preview.evals.iter().any(|eval| eval.regression_gate);
    let up_to = if preview.until_clear || has_gate {
        "up to "
    } else {
        ""
    };
    format!(
        "{title}: {up_to}{} in {}, {} at a time, in {place}",
        plural(preview.total, "attempt"),
        plural(preview.cells.len(), "cell"),
        preview.jobs.min(preview.total)
    )
}

/// In a suite, what one eval can tell by itself is beside the point.
fn reach_of_eval(preview: &Preview, eval: &EvalPreview) -> Option<String> {
    if !eval.compared || preview.rehearsal || preview.suite.is_some() {
        return None;
    }
    if eval.regression_gate {
        return Some(
            "Each case runs twice in each arm, and on only while the new version does worse."
                .into(),
        );
    }
    Some(reach("this", eval.detectable_lift))
}

/// What this many runs can tell.
pub fn reach(subject: &str, detectable_lift: Option<f64>) -> String {
    match detectable_lift {
        Some(lift) => format!(
            "The smallest lift that {subject} can detect is about {:.0} points.",
            lift * 100.0
        ),
        None => "These runs are too few to detect any lift; raise --runs.".to_owned(),
    }
}

/// What the run as a whole can tell, may spend, and is likely to take.
fn outlook(preview: &Preview) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(suite) = &preview.suite
        && !preview.rehearsal
    {
        lines.push(reach("the suite", suite.detectable_lift));
    }
    lines.extend(preview.reuse.as_ref().map(describe_reuse));
    if !preview.ignored.is_empty() {
        let paths = one_line(&some_of(&preview.ignored, MOST_IGNORED_SHOWN));
        lines.push(format!("Left out, since git ignores them: {paths}."));
    }
    lines.extend(describe_budget(preview.budget, preview.budget_is_default));
    if let Some(estimate) = &preview.estimate {
        let reused = preview.reuse.as_ref().map_or(0, |reuse| reuse.attempts);
        lines.push(describe_estimate(estimate, preview.total - reused));
    }
    lines
}

fn describe_reuse(reuse: &ReusePreview) -> String {
    let Some(oldest) = reuse.oldest else {
        let days = Provisional::LIFETIME.as_hours() / 24;
        return format!(
            "Nothing is reused: no attempt of the last {days} days had the same inputs."
        );
    };
    let money = reuse.usd.map_or("an unknown cost".to_owned(), usd);
    format!(
        "Reusing {}, the oldest from {}, saves {money} and {} of agents' time.",
        plural(reuse.attempts, "stored attempt"),
        oldest.strftime("%Y-%m-%d"),
        duration(reuse.seconds)
    )
}

pub fn describe_budget(budget: BudgetInfo, is_default: bool) -> Option<String> {
    let limits = [
        budget.attempts.map(|most| plural(most as usize, "attempt")),
        budget
            .tokens
            .map(|most| format!("{} tokens", quantity(most as f64))),
        budget.usd.map(usd),
        budget.seconds.map(duration),
    ];
    let limits: Vec<_> = limits.into_iter().flatten().collect();
    if limits.is_empty() {
        return None;
    }
    let source = if is_default {
        " (the default; --budget-usd sets another, also with --resume)"
    } else {
        ""
    };
    Some(format!("Budget: {}{source}.", limits.join(", ")))
}

fn describe_estimate(estimate: &Estimate, fresh_attempts: usize) -> String {
    let cost = estimate.usd.map_or("an unknown cost".to_owned(), usd);
    let mut text = format!(
        "From earlier runs: about {} and {cost}",
        duration(estimate.seconds)
    );
    if estimate.attempts < fresh_attempts {
        text += &format!(", for the {} that have run before", estimate.attempts);
    }
    text + "."
}

pub fn describe_route(route: &Route) -> String {
    let unset = if route.is_set { "" } else { " (not set)" };
    one_line(&format!(
        "{}{unset} goes to {}, for {}",
        route.variable, route.destination, route.used_by
    ))
}
