//! `reply`, `ran`, `tool`, `skill`, `mcp` and `within`, which read what the agent said, did and spent.

mod mcp;
mod ran;
mod tally;

use std::collections::BTreeSet;
use std::time::Duration;

use evalctl_base::text::cut_markers;
use evalctl_record::transcript::{EventKind, ToolCall};
use evalctl_record::{ExposureKind, Fact, Usage};
use evalctl_spec::{self as spec, Check, CheckKind, Eval, Matcher, Times, ToolCheck, WithinCheck};
pub use mcp::{mcp, mock_calls, request};
pub use ran::ran;
use serde_json::Value;
use tally::{Fit, Tally, calls};

use crate::score::finding::{Answer, CheckFinding};
use crate::score::matching::{CheckedText, describe};
use crate::score::{EvidenceStore, TurnWork};

/// Why `check` cannot grade a harness, if it cannot. The eval's MCP servers tell of their own calls.
pub fn unreportable(check: &Check, eval: &Eval, reports_tool_calls: bool) -> Option<String> {
    let mut servers = eval.environments().flat_map(|environment| &environment.mcp);
    let key = match &check.kind {
        _ if reports_tool_calls => return None,
        CheckKind::Mcp(mcp) if servers.any(|server| server.name == mcp.server) => return None,
        CheckKind::Within(within) if within.tool_calls.is_some() => "within.tool_calls",
        CheckKind::Within(within) if within.tool_errors.is_some() && servers.next().is_none() => {
            "within.tool_errors"
        }
        _ if reads_calls(check) => check.kind.key(),
        _ => return None,
    };
    Some(format!(
        "`{key}` reads the agent's tool calls, which this harness does not report"
    ))
}

fn reads_calls(check: &Check) -> bool {
    matches!(
        check.kind,
        CheckKind::Ran(_) | CheckKind::Tool(_) | CheckKind::Skill(_) | CheckKind::Mcp(_)
    )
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
    matches!(
        check.kind,
        CheckKind::Judge(_) | CheckKind::Within(_) | CheckKind::MockCalls(_)
    ) || reads_calls(check)
}

pub fn reply(
    matcher: &Matcher,
    work: &TurnWork,
    evidence_store: &dyn EvidenceStore,
) -> CheckFinding {
    let text = work.reply.as_deref().unwrap_or_default();
    let finding = CheckedText::new("the final message", text)
        .cut(work.reply_cut || !cut_markers(text).is_empty())
        .against(matcher, evidence_store);
    // A later message may have been lost, or may never have come.
    let newest_first = work.events.iter().rev();
    let mut since_reply =
        newest_first.take_while(|event| !matches!(event.kind, EventKind::Message { .. }));
    match since_reply.find_map(|event| event.gap()) {
        Some(gap) => finding.doubting_absence(gap),
        None if work.unfinished => finding.doubting_absence(tally::UNFINISHED),
        None => finding,
    }
}

/// Whether a call's input matches.
fn input_fit(call: &ToolCall, matcher: &Matcher) -> Fit {
    arguments_fit(&call.input, is_partial(call), matcher)
}

fn arguments_fit(arguments: &Value, is_cut: bool, matcher: &Matcher) -> Fit {
    if matcher.is_empty() {
        return Fit::ONCE;
    }
    let json = arguments.to_string();
    let mut decoded = vec![without_control_escapes(&json)];
    let mut waiting = vec![arguments];
    while let Some(value) = waiting.pop() {
        match value {
            Value::String(text) => decoded.push(text.clone()),
            Value::Array(items) => waiting.extend(items),
            Value::Object(fields) => waiting.extend(fields.values()),
            _ => {}
        }
    }
    let input = CheckedText::new("", &json).decoded(&decoded).cut(is_cut);
    match input.answer(matcher) {
        Answer::Yes => Fit::ONCE,
        Answer::No => Fit::NEVER,
        Answer::Cut => Fit::CUT,
        Answer::Short | Answer::Broken | Answer::Undecided | Answer::Error => {
            Fit::unclear("a call's input could not be matched")
        }
    }
}

/// Otherwise a line that starts with `pm` would read as `npm`.
fn without_control_escapes(json: &str) -> String {
    let blanked = |part: &str| {
        part.replace(r"\n", " ")
            .replace(r"\r", " ")
            .replace(r"\t", " ")
    };
    json.split(r"\\")
        .map(blanked)
        .collect::<Vec<_>>()
        .join(r"\")
}

/// Older records show a cut only by its marker.
fn is_partial(call: &ToolCall) -> bool {
    let texts = [call.command.as_deref(), call.input.as_str()];
    call.partial
        || texts
            .into_iter()
            .flatten()
            .any(|text| !cut_markers(text).is_empty())
}

fn names<'a>(turns: &[&'a TurnWork]) -> BTreeSet<&'a str> {
    calls(turns).map(|call| call.name.as_str()).collect()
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
    let tally = |wanted: &spec::ToolCall| {
        Tally::of(turns, |call| {
            let named = |name: &str| name.eq_ignore_ascii_case(&wanted.name);
            if named(&call.name) || call.mcp.as_ref().is_some_and(|mcp| named(&mcp.tool)) {
                input_fit(call, &wanted.matcher)
            } else {
                Fit::NEVER
            }
        })
    };
    let what = call_of(&check.call.name, &check.call.matcher);
    let earlier = tally(&check.call);
    let finding = earlier.against(check.times, &what, names(turns));
    let (Some(later), Answer::Yes) = (&check.before, finding.answer) else {
        return finding;
    };
    let order = format!("{what} before {}", call_of(&later.name, &later.matcher));
    earlier.before(&tally(later), &order, &later.name)
}

/// `before` is the turn that came before `turns`.
pub fn skill(name: &str, turns: &[&TurnWork], before: Option<&TurnWork>) -> CheckFinding {
    let reached_model = |work: &TurnWork| {
        let mut skills = work
            .exposure
            .iter()
            .filter(|item| item.kind == ExposureKind::Skill);
        skills
            .find(|item| item.name == name)
            .map_or(Fact::Unknown, |item| item.used)
    };
    let witnessed = turns
        .last()
        .map_or(Fact::Unknown, |work| reached_model(work));
    // A call that only names the skill's file is not believed against the traffic.
    let is_believed =
        |call: &&ToolCall| witnessed != Fact::No || !call.input.to_string().contains("SKILL.md");
    let loads = turns
        .iter()
        .flat_map(|work| successful_calls(work))
        .filter(is_believed);
    let loaded: BTreeSet<_> = loads.filter_map(|call| call.skill.as_deref()).collect();
    // The gateway's notes add up over the turns, so a use counts only if it is new since `before`.
    let is_new = before.is_none_or(|work| reached_model(work) != Fact::Yes);
    // A skill from a plugin is called `plugin:name`.
    let is_named = |skill: &&str| *skill == name || skill.rsplit(':').next() == Some(name);
    if (witnessed == Fact::Yes && is_new) || loaded.iter().any(is_named) {
        return CheckFinding::yes(format!("the skill {name} was loaded"));
    }
    let mut tally = Tally::of(turns, |_| Fit::NEVER);
    // The gateway saw every request, whatever the transcript lacks.
    if witnessed == Fact::No {
        tally.forget_gaps();
    }
    tally.against(
        Times::default(),
        &format!("a load of the skill {name}"),
        loaded,
    )
}

fn successful_calls(work: &TurnWork) -> impl Iterator<Item = &ToolCall> {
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
        .filter_map(|event| event.tool_call())
        .filter(move |call| !failed_calls.contains(&call.id))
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
            "failed tool calls",
            check.tool_errors.map(|max| max as f64),
            Some(mcp::failed_calls(turns) as f64),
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
    let gap = match (check.tool_errors, check.tool_calls) {
        (Some(_), _) => mcp::any_gap(turns),
        (None, Some(_)) => uncounted_calls(turns),
        (None, None) => None,
    };
    if !over.is_empty() {
        CheckFinding::no(over.join("; "))
    } else if let Some(gap) = gap {
        CheckFinding::new(
            Answer::Cut,
            format!("{gap}, so there is no full count of tool calls"),
        )
    } else if !unknown.is_empty() {
        CheckFinding::error(format!(
            "how many {} the agent used is unknown",
            unknown.join(" and ")
        ))
    } else {
        CheckFinding::yes(format!("it used {}", fine.join(", ")))
    }
}

/// Why calls may be missing from the count. Those that were only cut for size are counted.
fn uncounted_calls<'a>(turns: &[&'a TurnWork]) -> Option<&'a str> {
    let events = turns.iter().flat_map(|work| &work.events);
    events
        .filter(|event| !matches!(event.kind, EventKind::Cut { .. }))
        .find_map(|event| event.gap())
}
