//! A call of an MCP server, in words.

use evalctl_record::{CallKind, EvalInfo, ServerCall};
use indexmap::IndexSet;

use crate::text::{duration, size};

pub fn call_title(call: &ServerCall) -> String {
    let verb = match call.kind {
        CallKind::Tool => "call",
        CallKind::Resource => "read",
        CallKind::Prompt => "prompt",
    };
    let outcome = if call.error.is_some() { " failed" } else { "" };
    format!("{verb} {}{outcome}", call.name)
}

pub fn call_facts(call: &ServerCall) -> String {
    format!(
        "turn {}, {}, {}",
        call.turn,
        size(call.bytes),
        duration(call.seconds)
    )
}

pub fn call_remarks(call: &ServerCall) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(how) = &call.bad_arguments {
        remarks.push(format!(
            "the arguments break the schema: {}",
            how.trim_start_matches("- ")
        ));
    }
    if call.cut_by_agent {
        remarks.push("the agent cut or refused this result".to_owned());
    }
    remarks
}

/// A verdict on a plugin is no verdict on the servers that were left out of it.
pub fn servers_left_out(evals: &[EvalInfo]) -> Option<String> {
    let environments = evals.iter().flat_map(|eval| &eval.environments);
    let left_out = IndexSet::<_>::from_iter(environments.flat_map(|it| &it.servers_left_out));
    let mut by_reason = indexmap::IndexMap::<&str, Vec<&str>>::new();
    for (name, why) in left_out {
        by_reason.entry(why).or_default().push(name);
    }
    let groups = by_reason
        .iter()
        .map(|(why, names)| format!("{} ({why})", names.join(", ")));
    let groups = Vec::from_iter(groups).join("; ");
    (!groups.is_empty()).then(|| format!("These MCP servers were left out: {groups}."))
}
