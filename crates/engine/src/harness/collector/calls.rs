//! Puts tool calls and their results together from an agent's reports of them.

use evalctl_base::text::cut_middle;
use evalctl_record::transcript::{EventKind, ToolCall, ToolResult};
use serde_json::{Value, json};

use super::{Collector, LONGEST_NAME, LONGEST_OUTPUT};
use crate::harness::event_log::EventLog;
use crate::harness::filter::{CallReport, CommandLine, ResultReport};

const LONGEST_INPUT: usize = 256 << 10;
/// Calls past this many in one turn are counted, but not by tool.
const MOST_CALLS: usize = 20_000;
/// Of further calls that run at once, only the last report is kept.
const MOST_RUNNING: usize = 64;

impl Collector<'_> {
    /// Adds a call, or fills in an earlier one.
    pub(super) fn add_call(&mut self, report: CallReport) {
        let id = self.id_of(&report);
        if !self.calls.contains_key(&id) {
            self.call_count += u64::from(!report.finds_tools);
            self.last_message.end();
            self.push(EventKind::ToolCall(ToolCall {
                id: id.clone(),
                name: "unknown".into(),
                partial: true,
                ..ToolCall::default()
            }));
        }
        // In a flood of events, the log may have dropped the call by now.
        let Some(call) = find_call(&mut self.log, &id) else {
            return;
        };
        let bytes = merge(call, report);
        self.given.recognise_mcp(call);
        if self.calls.len() < MOST_CALLS {
            let facts = self.calls.entry(id).or_default();
            facts.name = call.name.clone();
            facts.mcp = call.mcp.clone();
            facts.finds_tools = call.finds_tools;
        }
        self.log.grew(bytes);
    }

    fn id_of(&mut self, report: &CallReport) -> String {
        if let Some(id) = &report.id {
            return cut_middle(id, LONGEST_NAME);
        }
        let waiting = self.log.iter_mut().find_map(|kind| match kind {
            EventKind::ToolCall(call)
                if call.partial && report.name.as_ref() == Some(&call.name) =>
            {
                Some(call.id.clone())
            }
            _ => None,
        });
        waiting.unwrap_or_else(|| {
            format!(
                "call-{}",
                self.calls.len().max(self.call_count as usize) + 1
            )
        })
    }

    pub(super) fn add_result(&mut self, report: ResultReport) {
        let id = cut_middle(&report.id, LONGEST_NAME);
        if report.running {
            if let Some(output) = report.output
                && (self.running.len() < MOST_RUNNING || self.running.contains_key(&id))
            {
                self.running.insert(id, cut_middle(&output, LONGEST_OUTPUT));
            }
            return;
        }
        let so_far = self.running.remove(&id);
        let output = report.output.or(so_far).unwrap_or_default();
        let exit_code = report.exit_code;
        let is_error = report.is_error == Some(true) || exit_code.is_some_and(|code| code != 0);
        let bytes = output.len() as u64;
        if let Some(facts) = self.calls.get_mut(&id) {
            facts.failed = is_error;
            facts.result_bytes = bytes;
        }
        if let Some(call) = find_call(&mut self.log, &id) {
            self.given.recognise_skill(call, &output);
        }
        self.push(EventKind::ToolResult(ToolResult {
            id,
            output: cut_middle(&output, LONGEST_OUTPUT),
            bytes,
            is_error,
            exit_code,
        }));
    }
}

fn find_call<'a>(log: &'a mut EventLog, id: &str) -> Option<&'a mut ToolCall> {
    log.newest_first().find_map(|kind| match kind {
        EventKind::ToolCall(call) if call.id == id => Some(call),
        _ => None,
    })
}

/// Returns about how many bytes the call has grown by.
fn merge(call: &mut ToolCall, report: CallReport) -> usize {
    if let Some(name) = report.name.filter(|name| !name.is_empty()) {
        call.name = cut_middle(&name, LONGEST_NAME);
    }
    call.skill = report.skill.or(call.skill.take());
    call.mcp = report.mcp.or(call.mcp.take());
    call.finds_tools |= report.finds_tools;
    let command = report.command.map(source);
    let mut input = decoded(report.input);
    if input.is_null()
        && call.input.is_null()
        && let Some(command) = &command
    {
        input = json!({ "command": command });
    }
    let mut bytes = 0;
    if !input.is_null() {
        let text = input.to_string();
        let is_cut = text.len() > LONGEST_INPUT;
        if is_cut {
            input = Value::String(cut_middle(&text, LONGEST_INPUT));
        }
        if input != call.input {
            bytes += text.len().min(LONGEST_INPUT);
        }
        // A command that only stood in for these arguments is no better known now.
        let keeps_stand_in = call.partial && call.command.is_some() && command.is_none();
        call.partial = report.partial || is_cut || keeps_stand_in;
        call.input = input;
    }
    if let Some(command) = command {
        call.partial |= command.len() > LONGEST_INPUT;
        let command = Some(cut_middle(&command, LONGEST_INPUT));
        if command != call.command {
            bytes += command.as_ref().map_or(0, String::len);
        }
        call.command = command;
    } else if report.shell && call.command.is_none() {
        call.command = Some(String::new());
        call.partial = true;
    }
    bytes
}

/// Some agents pass a call's arguments on as the JSON text that the model wrote.
fn decoded(input: Value) -> Value {
    match input.as_str().map(serde_json::from_str) {
        Some(Ok(arguments @ Value::Object(_))) => arguments,
        _ => input,
    }
}

/// The command as shell source, without a shell that only runs it.
fn source(command: CommandLine) -> String {
    let words = match command {
        CommandLine::Source(source) => return source,
        CommandLine::Words(words) => words,
    };
    if let [shell, flag, script] = &words[..]
        && matches!(
            shell.rsplit('/').next(),
            Some("sh" | "bash" | "dash" | "zsh")
        )
        && matches!(flag.as_str(), "-c" | "-lc")
    {
        return script.clone();
    }
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}
