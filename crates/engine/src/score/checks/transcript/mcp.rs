//! `mcp`, `request`, and the count of failed calls. They go by what the servers saw. Only for a server that
//! the agent found by itself, or in an older record, do they go by the transcript.

use std::collections::BTreeSet;

use evalctl_base::text::cut_markers;
use evalctl_gateway::model::Redactor;
use evalctl_record::transcript::{EventKind, ToolCall, ToolResult};
use evalctl_record::{CallKind, ServerCall};
use evalctl_spec::{Eval, Matcher, McpCheck, RequestCheck};

use super::tally::{Fit, Tally};
use super::{arguments_fit, call_of, input_fit, names};
use crate::score::finding::{Answer, CheckFinding};
use crate::score::matching::{CheckedText, describe};
use crate::score::{EvidenceStore, ServerWork, TurnWork};

pub fn mcp(check: &McpCheck, turns: &[&TurnWork], eval: &Eval) -> CheckFinding {
    let servers = turns.iter().flat_map(|work| &work.servers);
    let seen = Vec::from_iter(servers.filter(|server| server.name == check.server));
    let what = in_words(check);
    let Some(last) = seen.last() else {
        let tally = Tally::of(turns, |call| reported_fit(check, call, turns));
        return tally.against(check.times, &what, names(turns));
    };
    if let Some(tool) = check
        .tool
        .as_ref()
        .filter(|tool| no_arm_lists(tool, last, eval))
    {
        return CheckFinding::error(format!(
            "the MCP server `{}` lists no tool `{tool}`",
            last.name
        ));
    }
    count_calls(check, &seen, turns, &what, |call| seen_fit(check, call))
}

pub fn request(check: &RequestCheck, turns: &[&TurnWork]) -> CheckFinding {
    let RequestCheck {
        request,
        call: wanted,
    } = check;
    let hosts = turns.iter().flat_map(|work| &work.mocks);
    let seen = Vec::from_iter(hosts.filter(|host| host.name == wanted.server));
    if seen.is_empty() {
        let message = format!("{} was not mocked when the agent worked", wanted.server);
        return CheckFinding::new(Answer::Cut, message);
    }
    let method = request
        .method
        .as_ref()
        .map(|it| format!("{it} "))
        .unwrap_or_default();
    let what = in_words(&McpCheck {
        server: format!(
            "{method}{}{}",
            wanted.server,
            request.path.trim_start_matches('*')
        ),
        ..wanted.clone()
    });
    count_calls(wanted, &seen, turns, &what, |call| {
        match call.name.split_once(' ') {
            Some((method, target)) if request.matches(method, target) => seen_fit(wanted, call),
            _ => Fit::NEVER,
        }
    })
}

/// Matches the calls of all mocked servers, written as `claude plugin eval` writes them.
pub fn mock_calls(
    matcher: &Matcher,
    turns: &[&TurnWork],
    environment: &evalctl_spec::Environment,
    evidence_store: &dyn EvidenceStore,
) -> CheckFinding {
    let mut lines = String::new();
    let mut has_gap = false;
    for seen in turns.iter().flat_map(|work| &work.servers) {
        let mut mocked = environment.mcp.iter().filter(|it| it.mock.is_some());
        let Some(server) = mocked.find(|it| it.name == seen.name) else {
            continue;
        };
        let plugin = server
            .plugin
            .as_ref()
            .map(|it| format!("plugin_{it}_"))
            .unwrap_or_default();
        has_gap |= seen.gap.is_some();
        for call in &seen.calls {
            let verdict = match &call.error {
                Some(error) if error.starts_with(crate::mcp::VIOLATION) => "abort",
                Some(_) => "tool_error",
                None => "ok",
            };
            let tool = format!("mcp__{plugin}{}__{}", server.name, call.name);
            let line = serde_json::json!({
                "tool": tool, "input": call.arguments, "output": call.result, "verdict": verdict,
            });
            lines += &format!("{line}\n");
        }
    }
    let text = CheckedText::new("the mocks' calls", &lines);
    text.cut(has_gap || is_incomplete(&lines))
        .against(matcher, evidence_store)
}

fn count_calls(
    check: &McpCheck,
    seen: &[&ServerWork],
    turns: &[&TurnWork],
    what: &str,
    fit: impl Fn(&ServerCall) -> Fit,
) -> CheckFinding {
    let calls = || seen.iter().flat_map(|server| &server.calls);
    let tally = Tally::at_server(
        calls().map(fit),
        seen.last().and_then(|last| last.gap.as_deref()),
        turns.iter().any(|work| work.unfinished),
    );
    let others = BTreeSet::from_iter(calls().map(|call| match call.error {
        Some(_) => format!("{} (failed)", call.name),
        None => call.name.clone(),
    }));
    tally.against(
        check.times,
        what,
        others.iter().map(String::as_str).collect(),
    )
}

/// A run finds this out before it starts. Stored work may meet a check that was written since.
fn no_arm_lists(tool: &String, seen: &ServerWork, eval: &Eval) -> bool {
    let servers = eval.environments().flat_map(|environment| &environment.mcp);
    let versions = servers.filter(|it| it.name == seen.name);
    let mut hashes = BTreeSet::new();
    for server in versions {
        if server.edits.hide.contains(tool) {
            return false;
        }
        hashes.insert(server.hash());
    }
    hashes.len() == 1 && !seen.tools.contains(tool)
}

fn in_words(check: &McpCheck) -> String {
    let name = match &check.tool {
        Some(tool) => format!("{}/{tool}", check.server),
        None => check.server.clone(),
    };
    let mut words = call_of(&name, &check.matcher);
    match check.ok {
        Some(true) => words += " that succeeded",
        Some(false) => words += " that failed",
        None => {}
    }
    if let Some(result) = &check.result {
        words += &format!(" whose result {}", describe(result));
    }
    words
}

fn seen_fit(check: &McpCheck, call: &ServerCall) -> Fit {
    let is_named = |tool: &String| call.kind == CallKind::Tool && call.name == *tool;
    if !check.tool.as_ref().is_none_or(is_named) {
        return Fit::NEVER;
    }
    let arguments = match call.kind {
        CallKind::Resource => &serde_json::json!({ "uri": call.name }),
        CallKind::Tool | CallKind::Prompt => &call.arguments,
    };
    let text = arguments
        .as_str()
        .map_or(arguments.to_string(), str::to_owned);
    arguments_fit(arguments, is_incomplete(&text), &check.matcher).and(outcome_fit(
        check,
        call.error.is_none(),
        &call.result,
    ))
}

fn reported_fit(check: &McpCheck, call: &ToolCall, turns: &[&TurnWork]) -> Fit {
    let is_named = call.mcp.as_ref().is_some_and(|mcp| {
        mcp.server == check.server && check.tool.as_ref().is_none_or(|tool| *tool == mcp.tool)
    });
    if !is_named {
        return Fit::NEVER;
    }
    let is_its_turn = |work: &&&TurnWork| {
        let mut calls = work.events.iter().filter_map(|event| event.tool_call());
        calls.any(|own| std::ptr::eq(own, call))
    };
    let work = turns.iter().find(is_its_turn);
    let outcome = match work.and_then(|work| results(work).find(|it| it.id == call.id)) {
        Some(result) => outcome_fit(check, !result.is_error, &result.output),
        None if check.ok.is_none() && check.result.is_none() => Fit::ONCE,
        None => Fit::unclear("a call's result was not reported"),
    };
    input_fit(call, &check.matcher).and(outcome)
}

fn outcome_fit(check: &McpCheck, succeeded: bool, result: &str) -> Fit {
    if check.ok.is_some_and(|wanted| wanted != succeeded) {
        return Fit::NEVER;
    }
    let Some(matcher) = &check.result else {
        return Fit::ONCE;
    };
    match CheckedText::new("", result)
        .cut(is_incomplete(result))
        .answer(matcher)
    {
        Answer::Yes => Fit::ONCE,
        Answer::No => Fit::NEVER,
        Answer::Cut => Fit {
            times: 0,
            doubt: Some((Answer::Cut, "a call's result was cut")),
        },
        Answer::Short | Answer::Broken | Answer::Undecided | Answer::Error => {
            Fit::unclear("a call's result could not be matched")
        }
    }
}

fn is_incomplete(stored: &str) -> bool {
    !cut_markers(stored).is_empty() || stored.contains(Redactor::MARK)
}

fn results(work: &TurnWork) -> impl Iterator<Item = &ToolResult> {
    work.events.iter().filter_map(|event| match &event.kind {
        EventKind::ToolResult(result) => Some(result),
        _ => None,
    })
}

/// Those that a server saw fail, and those of the agent's other tools that it says failed.
pub fn failed_calls(turns: &[&TurnWork]) -> usize {
    let mut failed = 0;
    for work in turns {
        let failed_ids =
            BTreeSet::from_iter(results(work).filter(|it| it.is_error).map(|it| &it.id));
        let calls = work.events.iter().filter_map(|event| event.tool_call());
        let mut reported =
            Vec::from_iter(calls.filter(|it| !it.finds_tools && failed_ids.contains(&it.id)));
        for server in &work.servers {
            // An agent may call a result that it refused an error, though the server answered well.
            reported.retain(|call| {
                call.mcp
                    .as_ref()
                    .is_none_or(|mcp| mcp.server != server.name)
            });
            let calls = server.calls.iter();
            failed += calls
                .filter(|it| it.kind == CallKind::Tool && it.error.is_some())
                .count();
        }
        failed += reported.len();
    }
    failed
}

/// Why a failed call may be missing from the count.
pub fn any_gap<'a>(turns: &[&'a TurnWork]) -> Option<&'a str> {
    let of_servers = turns.iter().flat_map(|work| &work.servers);
    let events = turns.iter().flat_map(|work| &work.events);
    of_servers
        .filter_map(|server| server.gap.as_deref())
        .chain(events.filter_map(|event| event.gap()))
        .next()
}
