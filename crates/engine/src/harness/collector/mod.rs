//! Builds one turn's transcript from the lines that an agent prints.

mod calls;
mod gaps;
mod messages;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Instant;

use evalctl_base::text::cut_middle;
use evalctl_record::Usage;
use evalctl_record::transcript::{Event, EventKind};
use indexmap::IndexMap;

use super::event_log::{EventLog, Place};
use super::filter::{Filter, Signal};
use super::lines::Line;
use super::tools::{CallFacts, GivenTools};
use gaps::Gaps;
use messages::LastMessage;

pub(super) const LONGEST_MESSAGE: usize = 2 << 20;
const LONGEST_OUTPUT: usize = 64 << 10;
const LONGEST_NAME: usize = 512;

pub(super) struct Collector<'a> {
    turn: u32,
    began: Instant,
    serial: u64,
    given: &'a GivenTools,
    log: EventLog,
    last_message: LastMessage,
    /// The output so far of the calls that are still running, by id.
    running: HashMap<String, String>,
    pub gaps: Gaps,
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
            serial: 0,
            given,
            log: EventLog::default(),
            last_message: LastMessage::default(),
            running: HashMap::new(),
            gaps: Gaps::default(),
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
                simulated: false,
                text: cut_middle(prompt, LONGEST_MESSAGE),
            });
        }
        collector
    }

    pub fn read(&mut self, line: Line, filter: &Filter) {
        match line {
            Line::Text(text) => self.apply(Signal::Raw { text }),
            Line::Damaged(text) => {
                if !self.done {
                    self.last_message.may_lack(text.len());
                }
                self.keep_unread(text);
            }
            Line::Json(value) => match filter.run(&value) {
                Ok(signals) => {
                    for signal in signals {
                        self.apply(signal);
                    }
                }
                Err(why) => self.keep_unread(format!(
                    "{value}\n[the harness's filter failed on this line: {why}]"
                )),
            },
        }
    }

    fn keep_unread(&mut self, text: String) {
        self.apply(Signal::Raw { text });
        self.apply(Signal::Gap {
            id: None,
            text: "a line of the agent's output could not be read".into(),
        });
    }

    pub fn apply(&mut self, signal: Signal) {
        let is_work = match &signal {
            Signal::Message { text, .. } => !text.is_empty(),
            Signal::Thinking { .. } | Signal::ToolCall(_) => true,
            _ => false,
        };
        if is_work {
            // The agent is at work again, so it is not done, and has got over any failure.
            self.done = false;
            self.failure = None;
        }
        match signal {
            Signal::Message { id, text, delta } => self.add_message(id, &text, delta),
            Signal::Continue => self.last_message.goes_on(),
            Signal::Thinking { text, delta } => self.add_thought(&text, delta),
            Signal::Subagent { text } if text.trim().is_empty() => {}
            Signal::Subagent { text } => self.push(EventKind::Subagent {
                text: cut_middle(&text, LONGEST_MESSAGE),
            }),
            Signal::ToolCall(report) => self.add_call(report),
            Signal::ToolResult(report) => self.add_result(report),
            Signal::Gap { id, text } => {
                let place = self.place();
                self.gaps.open(id, &text, place);
            }
            Signal::Filled { id } => self.gaps.fill(&id),
            Signal::Place { gap, at } => self.gaps.move_to(gap.as_deref(), at),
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
                if let Some(text) = text {
                    self.add_final_message(&text);
                }
                self.done = true;
            }
        }
    }

    pub fn into_events(self) -> Vec<Event> {
        self.log.into_events(self.turn, self.gaps.into_events())
    }

    /// Where the next event belongs.
    fn place(&mut self) -> Place {
        self.serial += 1;
        self.gaps.place().unwrap_or(Place {
            at_ms: u64::try_from(self.began.elapsed().as_millis()).unwrap_or(u64::MAX),
            serial: self.serial,
        })
    }

    fn push(&mut self, kind: EventKind) {
        let place = self.place();
        self.log.push(place, kind);
    }
}
