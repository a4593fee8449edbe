//! Builds one turn's transcript from the lines that an agent prints.

use std::time::Instant;

use evalctl_base::text::cut_middle;
use evalctl_record::Usage;
use evalctl_record::transcript::{Event, EventKind, ToolCall, ToolResult};
use indexmap::IndexMap;
use serde_json::Value;

use super::event_log::EventLog;
use super::filter::{Filter, Signal};
use super::lines::Line;
use super::tools::{CallFacts, GivenTools};

pub(super) const LONGEST_MESSAGE: usize = 2 << 20;
const LONGEST_INPUT: usize = 256 << 10;
const LONGEST_OUTPUT: usize = 64 << 10;
const LONGEST_NAME: usize = 512;
/// Calls past this many in one turn are counted, but not by tool.
const MOST_CALLS: usize = 20_000;

pub(super) struct Collector<'a> {
    turn: u32,
    began: Instant,
    given: &'a GivenTools,
    log: EventLog,
    /// The calls by id.
    pub calls: IndexMap<String, CallFacts>,
    pub call_count: u64,
    pub session: Option<String>,
    /// The agent has said that the turn is over, and has done nothing since.
    pub done: bool,
    /// The failure that the agent reported last, and has not recovered from.
    pub failure: Option<String>,
    pub mcp_failure: Option<String>,
    pub usage: Option<Usage>,
}

impl<'a> Collector<'a> {
    pub fn new(turn: u32, prompt: Option<&str>, given: &'a GivenTools) -> Self {
        let mut collector = Collector {
            turn,
            began: Instant::now(),
            given,
            log: EventLog::default(),
            calls: IndexMap::new(),
            call_count: 0,
            session: None,
            done: false,
            failure: None,
            mcp_failure: None,
            usage: None,
        };
        if let Some(prompt) = prompt {
            collector.push(EventKind::Prompt {
                text: cut_middle(prompt, LONGEST_MESSAGE),
            });
        }
        collector
    }

    pub fn read(&mut self, line: Line, filter: &Filter) {
        match line {
            Line::Text(text) => self.apply(Signal::Raw { text }),
            Line::Json(value) => match filter.run(&value) {
                Ok(signals) => {
                    for signal in signals {
                        self.apply(signal);
                    }
                }
                Err(why) => {
                    let text =
                        format!("{value}\n[the harness's filter failed on this line: {why}]");
                    self.apply(Signal::Raw { text });
                }
            },
        }
    }

    pub fn apply(&mut self, signal: Signal) {
        if matches!(
            signal,
            Signal::Message { .. } | Signal::Thinking { .. } | Signal::ToolCall { .. }
        ) {
            // The agent is at work again, so it is not done, and has got over any failure.
            self.done = false;
            self.failure = None;
        }
        match signal {
            Signal::Message { text, delta } => self.add_text(text, delta, false),
            Signal::Thinking { text, delta } => self.add_text(text, delta, true),
            Signal::ToolCall {
                id,
                name,
                input,
                command,
                skill,
                mcp,
            } => {
                self.add_call(ToolCall {
                    id,
                    name: name.unwrap_or_default(),
                    input,
                    command,
                    skill,
                    mcp,
                    partial: false,
                });
            }
            Signal::ToolResult {
                id,
                output,
                is_error,
                exit_code,
            } => {
                let is_error = is_error == Some(true) || exit_code.is_some_and(|code| code != 0);
                self.add_result(id, output.unwrap_or_default(), is_error, exit_code);
            }
            Signal::Error { text, fatal } => {
                let text = cut_middle(&text, LONGEST_OUTPUT);
                if fatal {
                    self.failure = Some(text.clone());
                }
                self.push(EventKind::Error { text });
            }
            Signal::Raw { text } => self.push(EventKind::Raw {
                text: cut_middle(&text, LONGEST_OUTPUT),
            }),
            Signal::Session { id } => self.session = Some(id),
            Signal::McpFailed { server, text } => {
                let detail = text.map(|text| format!(": {text}")).unwrap_or_default();
                self.mcp_failure = Some(format!(
                    "the agent could not use MCP server `{server}`{detail}"
                ));
            }
            Signal::Usage {
                input,
                cache_read,
                cache_write,
                output,
            } => {
                let more = Usage {
                    input: input.unwrap_or_default(),
                    cache_read: cache_read.unwrap_or_default(),
                    cache_write: cache_write.unwrap_or_default(),
                    output: output.unwrap_or_default(),
                    usd: None,
                };
                self.usage = Usage::total([self.usage, Some(more)]);
            }
            Signal::Done { text } => {
                // Many agents repeat their last message when they finish.
                if let Some(text) = text
                    && self.reply().as_ref() != Some(&text)
                {
                    self.add_text(text, false, false);
                }
                self.done = true;
            }
        }
    }

    /// The last message.
    pub fn reply(&mut self) -> Option<String> {
        self.log.newest_first().find_map(|kind| match kind {
            EventKind::Message { text } => Some(text.clone()),
            _ => None,
        })
    }

    pub fn into_events(self) -> Vec<Event> {
        self.log.into_events()
    }

    fn push(&mut self, kind: EventKind) {
        let at_ms = u64::try_from(self.began.elapsed().as_millis()).unwrap_or(u64::MAX);
        self.log.push(Event {
            turn: self.turn,
            at_ms,
            kind,
        });
    }

    /// Adds a message or a thought. With `delta`, it continues the last one of its kind.
    fn add_text(&mut self, more: String, delta: bool, thinking: bool) {
        let more = cut_middle(&more, LONGEST_MESSAGE);
        let before = match self
            .log
            .newest_first()
            .find(|kind| !matches!(kind, EventKind::Raw { .. }))
        {
            Some(EventKind::Message { text }) if delta && !thinking => Some(text),
            Some(EventKind::Thinking { text }) if delta && thinking => Some(text),
            _ => None,
        };
        match before.filter(|text| text.len() < LONGEST_MESSAGE) {
            Some(text) => {
                text.push_str(&more);
                self.log.grew(more.len());
            }
            None if more.trim().is_empty() => {}
            None if thinking => self.push(EventKind::Thinking { text: more }),
            None => self.push(EventKind::Message { text: more }),
        }
    }

    /// Adds a call, or fills in the earlier one with the same id.
    fn add_call(&mut self, mut update: ToolCall) {
        let input = update.input.to_string();
        let command_bytes = update.command.as_ref().map_or(0, String::len);
        let bytes = input.len().min(LONGEST_INPUT) + command_bytes.min(LONGEST_INPUT);
        if input.len() > LONGEST_INPUT {
            update.input = Value::String(cut_middle(&input, LONGEST_INPUT));
        }
        update.command = update
            .command
            .map(|command| cut_middle(&command, LONGEST_INPUT));
        update.id = cut_middle(&update.id, LONGEST_NAME);
        update.name = cut_middle(&update.name, LONGEST_NAME);
        let id = update.id.clone();
        if !self.calls.contains_key(&id) {
            self.call_count += 1;
            self.push(EventKind::ToolCall(ToolCall {
                id: id.clone(),
                name: "unknown".into(),
                ..ToolCall::default()
            }));
        }
        let known = self.log.newest_first().find_map(|kind| match kind {
            EventKind::ToolCall(call) if call.id == id => Some(call),
            _ => None,
        });
        // In a flood of events, the log may have dropped the call by now.
        let Some(call) = known else { return };
        let has_new_input = !update.input.is_null() && update.input != call.input;
        merge(call, update);
        self.given.recognise(call);
        if self.calls.len() < MOST_CALLS {
            let facts = self.calls.entry(id).or_default();
            facts.name = call.name.clone();
            facts.mcp = call.mcp.clone();
        }
        if has_new_input {
            self.log.grew(bytes);
        }
    }

    fn add_result(&mut self, id: String, output: String, is_error: bool, exit_code: Option<i32>) {
        let id = cut_middle(&id, LONGEST_NAME);
        let bytes = output.len() as u64;
        if let Some(facts) = self.calls.get_mut(&id) {
            facts.failed = is_error;
            facts.result_bytes = bytes;
        }
        let output = cut_middle(&output, LONGEST_OUTPUT);
        self.push(EventKind::ToolResult(ToolResult {
            id,
            output,
            bytes,
            is_error,
            exit_code,
        }));
    }
}

fn merge(call: &mut ToolCall, update: ToolCall) {
    if !update.name.is_empty() {
        call.name = update.name;
    }
    if !update.input.is_null() {
        call.input = update.input;
    }
    call.command = update.command.or(call.command.take());
    call.skill = update.skill.or(call.skill.take());
    call.mcp = update.mcp.or(call.mcp.take());
}
