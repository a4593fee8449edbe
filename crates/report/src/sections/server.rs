//! What an MCP server's author can mend: each tool's cost, use and errors, over a cell's attempts.

use evalctl_base::text::{plural, some_of};
use evalctl_record::{Attempt, Counted, Fact, ServerTool, ServerUse, ToolUse};
use indexmap::IndexMap;

use crate::text::{duration, quantity, size};

const MOST_IDLE_TOOLS: usize = 12;
const MOST_MESSAGES: usize = 3;

/// The lines that go under the server's name.
pub fn lines(name: &str, attempts: &[&Attempt]) -> Vec<String> {
    let uses = Vec::from_iter(attempts.iter().map(|attempt| use_of(name, attempt)));
    let mut by_tool: IndexMap<&str, Vec<&ServerTool>> = IndexMap::new();
    for tool in uses.iter().flat_map(|server| &server.tools) {
        by_tool.entry(&tool.name).or_default().push(tool);
    }
    by_tool.sort_by(|_, one, _, other| sum(other, |it| it.calls).cmp(&sum(one, |it| it.calls)));

    let mut lines = Vec::from_iter(uses.first().and_then(overview));
    let exits = uses.iter().flat_map(|server| &server.exits);
    let exits = exits.map(|text| Counted {
        text: text.clone(),
        count: 1,
    });
    for exit in Counted::commonest(exits, MOST_MESSAGES) {
        lines.push(format!("{} it {}", times(exit.count), exit.text));
    }
    let mut idle = Vec::new();
    for (name, seen) in by_tool {
        if sum(&seen, |it| it.calls) > 0 {
            lines.extend(of_called_tool(name, &seen));
        } else if let Some(definition) = definition(&seen) {
            idle.push(format!("{name} ({definition})"));
        } else {
            idle.push(name.to_owned());
        }
    }
    let reads = uses.iter().map(|server| server.reads).sum();
    let prompts = uses.iter().map(|server| server.prompts).sum();
    for (count, what) in [
        (reads, "a resource was read"),
        (prompts, "a prompt was fetched"),
    ] {
        if count > 0 {
            lines.push(format!("{} {what}", times(count)));
        }
    }
    if !idle.is_empty() {
        lines.push(format!("never called: {}", some_of(&idle, MOST_IDLE_TOOLS)));
    }
    lines.extend(uses.iter().find_map(|server| server.gap.clone()));
    lines
}

/// A record of format 1 knows a server only by what the agent said of it.
fn use_of(name: &str, attempt: &Attempt) -> ServerUse {
    if let Some(server) = attempt.server(name) {
        return server.clone();
    }
    let reported = attempt.tools.iter().flatten();
    let as_servers = |tool: &ToolUse| ServerTool {
        name: tool.name.clone(),
        calls: tool.calls,
        errors: tool.errors,
        result_bytes: tool.result_bytes,
        ..ServerTool::default()
    };
    ServerUse {
        tools: reported
            .filter(|it| it.server.as_deref() == Some(name))
            .map(as_servers)
            .collect(),
        ..ServerUse::default()
    }
}

/// `version 1.2, 4 tools whose definitions take about 300 tokens`.
pub fn overview(server: &ServerUse) -> Option<String> {
    let listed = Vec::from_iter(server.tools.iter().filter(|it| it.definition.is_some()));
    let mut parts = Vec::from_iter(server.version.as_ref().map(|it| format!("version {it}")));
    if !listed.is_empty() {
        let tokens = quantity(listed.iter().map(|tool| tool.tokens as f64).sum());
        parts.push(format!(
            "{}, defined in about {tokens} tokens",
            plural(listed.len(), "tool")
        ));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn of_called_tool(name: &str, seen: &[&ServerTool]) -> Vec<String> {
    let calls = sum(seen, |it| it.calls);
    let mut line = format!(
        "{name}: {}, {}, {} of results",
        plural(calls as usize, "call"),
        plural(sum(seen, |it| it.errors) as usize, "error"),
        size(seen.iter().map(|it| it.result_bytes).sum())
    );
    let seconds = seen.iter().map(|it| it.seconds).sum::<f64>() / f64::from(calls);
    if seconds >= 1.0 {
        line += &format!(", {} a call", duration(seconds));
    }
    if let Some(definition) = definition(seen) {
        line += &format!(" ({definition})");
    }

    let mut lines = vec![line];
    let commonest = |messages: fn(&ServerTool) -> &Vec<Counted>| {
        Counted::commonest(
            seen.iter().flat_map(|it| messages(it).clone()),
            MOST_MESSAGES,
        )
    };
    for Counted { text, count } in commonest(|it| &it.error_messages) {
        lines.push(format!("{name} failed {}: {text}", times(count)));
    }
    for Counted { text, count } in commonest(|it| &it.bad_arguments) {
        lines.push(format!(
            "{name} got arguments that break its schema {}: {text}",
            times(count)
        ));
    }
    match sum(seen, |it| it.cut_results) {
        0 => {}
        cut => lines.push(format!(
            "{name}: the agent cut or refused {}, so return less, or in pages",
            plural(cut as usize, "result")
        )),
    }
    lines
}

/// What its definition costs, and in how many attempts the model got to read it.
fn definition(seen: &[&ServerTool]) -> Option<String> {
    let tokens = seen.iter().find(|it| it.definition.is_some())?.tokens;
    let count = |fact| seen.iter().filter(|it| it.described == fact).count();
    let sent = match (count(Fact::Yes), count(Fact::No)) {
        (0, 0) => String::new(),
        (0, _) => ", seen by name only".to_owned(),
        (_, 0) => ", definition sent".to_owned(),
        (sent, _) => format!(", definition sent in {sent} of {}", seen.len()),
    };
    Some(format!("{} tokens{sent}", quantity(tokens as f64)))
}

fn sum(seen: &[&ServerTool], figure: fn(&ServerTool) -> u32) -> u32 {
    seen.iter().map(|tool| figure(tool)).sum()
}

fn times(count: u32) -> String {
    match count {
        1 => "once".to_owned(),
        count => format!("{count} times"),
    }
}
