//! `ran`, `tool`, `skill`, `mcp` and `within`, which read what the agent did and spent.

use std::collections::BTreeSet;
use std::time::Duration;

use evalctl_base::text::plural;
use evalctl_record::transcript::{Event, EventKind, ToolCall};
use evalctl_record::{ExposureKind, Fact, Usage};
use evalctl_spec::{
    self as spec, Check, CheckKind, Matcher, McpCheck, RanCheck, Times, ToolCheck, WithinCheck,
};

use crate::score::finding::{Answer, CheckFinding};
use crate::score::matching::{CheckedText, describe};
use crate::score::text::list;
use crate::score::{EvidenceStore, TurnWork};

const UNREPORTED: &str = "the harness does not report tool calls";

/// Why `check` cannot grade a harness, if it cannot.
pub fn unreportable(check: &Check, reports_tool_calls: bool) -> Option<String> {
    let key = match &check.kind {
        CheckKind::Ran(_) | CheckKind::Tool(_) | CheckKind::Skill(_) | CheckKind::Mcp(_) => {
            check.kind.key()
        }
        CheckKind::Within(WithinCheck {
            tool_calls: Some(_),
            ..
        }) => "within.tool_calls",
        _ => return None,
    };
    if reports_tool_calls {
        return None;
    }
    Some(format!(
        "`{key}` reads the agent's tool calls, which this harness does not report"
    ))
}

/// Why `check` cannot tell what a harness spends, if it cannot.
pub fn unmeasurable(check: &Check, has_provider: bool, has_price: bool) -> Option<String> {
    match check.kind {
        CheckKind::Within(within)
            if !has_provider && (within.tokens.is_some() || within.usd.is_some()) =>
        {
            Some(
                "`within` reads what the gateway meters, and this harness names no provider".into(),
            )
        }
        CheckKind::Within(WithinCheck { usd: Some(_), .. }) if !has_price => {
            Some("`within.usd` needs the model's price; add it to [prices] in evalctl.toml".into())
        }
        _ => None,
    }
}

/// Only a real agent's turn or a model could answer `check`.
pub fn needs_agent(check: &Check) -> bool {
    matches!(check.kind, CheckKind::Judge(_) | CheckKind::Within(_))
        || unreportable(check, false).is_some()
}

fn calls<'a>(turns: &[&'a TurnWork]) -> Vec<&'a ToolCall> {
    turns
        .iter()
        .flat_map(|work| &work.events)
        .filter_map(Event::tool_call)
        .collect()
}

fn is_cut(turns: &[&TurnWork]) -> bool {
    turns
        .iter()
        .flat_map(|work| &work.events)
        .any(|event| matches!(event.kind, EventKind::Cut { .. }))
}

fn input_matches(call: &ToolCall, matcher: &Matcher) -> bool {
    matcher.is_empty() || CheckedText::new("", &call.input.to_string()).is_match(matcher)
}

/// `what` names one match, and `seen` is what the agent did of that sort.
fn counted(
    turns: &[&TurnWork],
    found: usize,
    times: Times,
    what: &str,
    seen: BTreeSet<&str>,
) -> CheckFinding {
    if turns.iter().any(|work| work.tool_calls.is_none()) {
        return CheckFinding::error(UNREPORTED);
    }
    let too_many = times.max.is_some_and(|max| found as u64 > max);
    // The part that was cut can only add calls, so it matters unless more calls would change
    // nothing.
    if is_cut(turns) && !too_many && (times.max.is_some() || !times.allows(found as u64)) {
        return CheckFinding::new(
            Answer::Cut,
            format!("the transcript was cut, so there is no full count of {what}"),
        );
    }
    if times.allows(found as u64) {
        return CheckFinding::yes(format!(
            "the transcript has {what} {}",
            plural(found, "time")
        ));
    }
    let bound = match times.max {
        Some(max) if too_many => format!("at most {}", plural(max as usize, "time")),
        _ => format!("at least {}", plural(times.min as usize, "time")),
    };
    let among = if seen.is_empty() {
        String::new()
    } else {
        format!(" among {}", list(&Vec::from_iter(seen)))
    };
    CheckFinding::no(format!("expected {what} {bound}, found {found}{among}"))
}

pub fn ran(
    check: &RanCheck,
    turns: &[&TurnWork],
    evidence_store: &dyn EvidenceStore,
) -> CheckFinding {
    let commands: Vec<_> = calls(turns)
        .into_iter()
        .filter_map(|call| call.command.as_deref())
        .collect();
    let found = commands
        .iter()
        .filter(|command| CheckedText::new("", command).is_match(&check.matcher))
        .count();
    let what = format!("a command that {}", describe(&check.matcher));
    let shown: Vec<_> = commands
        .into_iter()
        .map(|command| evidence_store.redact(command))
        .collect();
    counted(
        turns,
        found,
        check.times,
        &what,
        shown.iter().map(String::as_str).collect(),
    )
}

fn call_of(name: &str, matcher: &Matcher) -> String {
    let input = if matcher.is_empty() {
        String::new()
    } else {
        format!(" whose input {}", describe(matcher))
    };
    format!("a call of {name}{input}")
}

pub fn tool(check: &ToolCheck, turns: &[&TurnWork]) -> CheckFinding {
    let calls = calls(turns);
    let is = |call: &ToolCall, wanted: &spec::ToolCall| {
        let named = |name: &str| name.eq_ignore_ascii_case(&wanted.name);
        (named(&call.name) || call.mcp.as_ref().is_some_and(|mcp| named(&mcp.tool)))
            && input_matches(call, &wanted.matcher)
    };
    let what = call_of(&check.call.name, &check.call.matcher);
    let found = calls.iter().filter(|call| is(call, &check.call)).count();
    let finding = counted(
        turns,
        found,
        check.times,
        &what,
        calls.iter().map(|call| call.name.as_str()).collect(),
    );
    let (Some(later), Answer::Yes) = (&check.before, finding.answer) else {
        return finding;
    };
    let first = |wanted| calls.iter().position(|call| is(call, wanted));
    let order = format!("{what} before {}", call_of(&later.name, &later.matcher));
    match (first(&check.call), first(later)) {
        (Some(one), Some(other)) if one < other => {
            CheckFinding::yes(format!("the transcript has {order}"))
        }
        (_, Some(_)) => {
            CheckFinding::no(format!("expected {order}, but {} came first", later.name))
        }
        (_, None) if is_cut(turns) => CheckFinding::new(
            Answer::Cut,
            format!("the transcript was cut, and does not show {order}"),
        ),
        (_, None) => CheckFinding::no(format!(
            "expected {order}, found no such call of {}",
            later.name
        )),
    }
}

pub fn mcp(check: &McpCheck, turns: &[&TurnWork]) -> CheckFinding {
    let calls = calls(turns);
    let is_wanted = |call: &&&ToolCall| {
        call.mcp.as_ref().is_some_and(|mcp| {
            mcp.server == check.server && check.tool.as_ref().is_none_or(|tool| *tool == mcp.tool)
        }) && input_matches(call, &check.matcher)
    };
    let name = match &check.tool {
        Some(tool) => format!("{}/{tool}", check.server),
        None => check.server.clone(),
    };
    let seen = calls.iter().map(|call| call.name.as_str()).collect();
    counted(
        turns,
        calls.iter().filter(is_wanted).count(),
        check.times,
        &call_of(&name, &check.matcher),
        seen,
    )
}

/// `before` is the turn that came before `turns`.
pub fn skill(name: &str, turns: &[&TurnWork], before: Option<&TurnWork>) -> CheckFinding {
    let reached_model = |work: &TurnWork| {
        work.exposure.iter().any(|item| {
            item.kind == ExposureKind::Skill && item.name == name && item.used == Fact::Yes
        })
    };
    let loaded: BTreeSet<_> = turns.iter().flat_map(|work| loaded_skills(work)).collect();
    // The gateway's notes add up over the turns, so a use counts only if it is new since `before`.
    let witnessed =
        turns.last().is_some_and(|work| reached_model(work)) && !before.is_some_and(reached_model);
    // A skill from a plugin is called `plugin:name`.
    if witnessed
        || loaded
            .iter()
            .any(|skill| *skill == name || skill.rsplit(':').next() == Some(name))
    {
        return CheckFinding::yes(format!("the skill {name} was loaded"));
    }
    counted(
        turns,
        0,
        Times::default(),
        &format!("a load of the skill {name}"),
        loaded,
    )
}

fn loaded_skills(work: &TurnWork) -> impl Iterator<Item = &str> {
    let mut failed_calls = BTreeSet::new();
    for event in &work.events {
        if let EventKind::ToolResult(result) = &event.kind
            && result.is_error
        {
            failed_calls.insert(&result.id);
        }
    }
    work.events
        .iter()
        .filter_map(Event::tool_call)
        .filter(move |call| !failed_calls.contains(&call.id))
        .filter_map(|call| call.skill.as_deref())
}

pub fn within(check: &WithinCheck, turns: &[&TurnWork]) -> CheckFinding {
    let usage = turns
        .iter()
        .try_fold(Usage::ZERO, |sum, work| Some(sum + work.usage?));
    let tool_calls: Option<u64> = turns.iter().map(|work| work.tool_calls).sum();
    let time: Duration = turns.iter().map(|work| work.time).sum();
    let measures = [
        (
            "tokens",
            check.tokens.map(|max| max as f64),
            usage.map(|usage| usage.tokens() as f64),
        ),
        ("USD", check.usd, usage.and_then(|usage| usage.usd)),
        (
            "tool calls",
            check.tool_calls.map(|max| max as f64),
            tool_calls.map(|calls| calls as f64),
        ),
        (
            "seconds",
            check.time.map(|max| max.as_secs_f64()),
            Some(time.as_millis() as f64 / 1000.0),
        ),
    ];
    let mut over = Vec::new();
    let mut unknown = Vec::new();
    let mut fine = Vec::new();
    for (unit, max, used) in measures {
        match (max, used) {
            (Some(max), Some(used)) if used > max => {
                over.push(format!("expected at most {max} {unit}, found {used}"))
            }
            (Some(max), Some(used)) => fine.push(format!("{used} of {max} {unit}")),
            (Some(_), None) => unknown.push(unit),
            (None, _) => {}
        }
    }
    if !over.is_empty() {
        CheckFinding::no(over.join("; "))
    } else if !unknown.is_empty() {
        CheckFinding::error(format!(
            "how many {} the agent used is unknown",
            unknown.join(" and ")
        ))
    } else {
        CheckFinding::yes(format!("it used {}", fine.join(", ")))
    }
}
