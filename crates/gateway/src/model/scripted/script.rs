//! What the scripted model does, and how it finds its place in a conversation.

use std::time::Duration;

use serde_json::Value;

use super::dialect::{Dialect, ToolCall};
use super::reply::EarlyStop;
use super::request::Conversation;
use super::tokens::Tokens;

const DEFAULT_REPLY: &str = "Done.";

/// Each agent wraps a command's output in words of its own, so a command fences what the model is
/// to repeat.
pub const OUTPUT_FENCE: [&str; 2] = [
    "--- output of the solution ---",
    "--- end of the solution ---",
];

/// One thing that the model does in a turn.
#[derive(Debug, Clone)]
pub enum Step {
    /// Runs a command through the agent's shell tool.
    Shell(String),
    /// Calls a tool of an MCP server, in the way that the agent offers it.
    Mcp {
        server: String,
        tool: String,
        arguments: Value,
    },
    /// Calls one of the agent's own tools, whose name may be `NAMESPACE.TOOL`.
    Call { tool: String, input: Value },
    /// Says this much and reaches the output limit, in Anthropic's format. The next turn goes on.
    BreakOff(String),
    /// Refuses as a safety classifier does, in Anthropic's format.
    Refuse,
    /// Ends the turn with this message. Without one, the turn ends with "Done."
    Say(String),
    /// Ends the turn with what the last command printed between the lines of [`OUTPUT_FENCE`].
    SayOutput,
    /// Takes `then` if the request holds the text, else `otherwise`.
    If {
        request_has: String,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// Runs the command again and again, and never ends the turn.
    Forever(String),
    /// Breaks at this point of the conversation, every time it is reached.
    Fail(Fault),
}

impl Step {
    pub fn shell(command: impl Into<String>) -> Step {
        Step::Shell(command.into())
    }

    /// A string is the input of a tool that takes free text.
    pub fn call(tool: &str, input: Value) -> Step {
        let tool = tool.to_owned();
        Step::Call { tool, input }
    }

    pub fn say(text: impl Into<String>) -> Step {
        Step::Say(text.into())
    }
}

/// A way for a provider to break.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Answers with this status, and an error in the provider's format.
    Status(u16),
    /// Answers 429 with a `retry-after` header.
    RateLimit { retry_after: Duration },
    /// Sends the first half of the reply, then drops the connection.
    CutStream,
    /// Sends the first half of the reply, then nothing more.
    Stall,
}

/// Everything that the model will do.
#[derive(Debug, Clone)]
pub struct Script {
    dialects: Vec<Dialect>,
    skills: Vec<String>,
    turns: Vec<Vec<Step>>,
    pub(super) tokens: Tokens,
    pub(super) fault: Option<(Fault, usize)>,
    pub(super) keeps_requests: bool,
}

/// The model's next move.
#[derive(Debug, PartialEq)]
pub(super) enum Move {
    Say(String),
    /// Says the text, and stops for the reason.
    Stop(String, EarlyStop),
    Call(ToolCall),
    Fail(Fault),
}

impl Move {
    /// Ends a turn for which the script has no words.
    fn done() -> Move {
        Move::Say(DEFAULT_REPLY.to_owned())
    }
}

impl Script {
    /// A script for agents with these dialects. Each request is answered in the one that fits the
    /// tools it offers.
    pub fn new(dialects: Vec<Dialect>) -> Script {
        Script {
            dialects,
            skills: Vec::new(),
            turns: Vec::new(),
            tokens: Tokens::EACH_REPLY,
            fault: None,
            keeps_requests: false,
        }
    }

    /// Loads this skill at the start of the first turn, if the request offers it.
    pub fn skill(mut self, name: impl Into<String>) -> Script {
        self.skills.push(name.into());
        self
    }

    /// Adds a turn. Turns past the last one only say "Done."
    pub fn turn(mut self, steps: impl IntoIterator<Item = Step>) -> Script {
        self.turns.push(steps.into_iter().collect());
        self
    }

    /// Sets the counts that each reply reports.
    pub fn tokens(self, tokens: Tokens) -> Script {
        Script { tokens, ..self }
    }

    /// Breaks every model request.
    pub fn failing(self, fault: Fault) -> Script {
        self.failing_first(usize::MAX, fault)
    }

    /// Breaks the first `count` model requests, and then recovers.
    pub fn failing_first(self, count: usize, fault: Fault) -> Script {
        Script {
            fault: Some((fault, count)),
            ..self
        }
    }

    /// Keeps every request, for `ScriptedModel::requests`.
    pub fn keeping_requests(self) -> Script {
        Script {
            keeps_requests: true,
            ..self
        }
    }

    pub(super) fn next_move(&self, request: &Conversation) -> Move {
        let mut steps = Vec::new();
        if let Some(turn) = self.turns.get(request.turns_ended) {
            flatten(turn, &request.text, &mut steps);
        }
        let Some(dialect) = Dialect::best(&self.dialects, &request.tools) else {
            // A side request, such as for a title, or an agent that offers no tools.
            return steps
                .iter()
                .find_map(|step| ending(step, request))
                .unwrap_or_else(Move::done);
        };
        match self.walk(dialect, &steps, request) {
            Ok(next) => next,
            Err(problem) => Move::Say(format!(
                "The scripted model cannot make its next call: {problem:#}"
            )),
        }
    }

    /// Passes over the calls that this turn has already made, and returns what follows them.
    fn walk(
        &self,
        dialect: &Dialect,
        steps: &[&Step],
        request: &Conversation,
    ) -> anyhow::Result<Move> {
        let mut calls = Vec::new();
        if request.turns_ended == 0 {
            for skill in self
                .skills
                .iter()
                .filter(|skill| request.offers_skill(skill))
            {
                calls.push(dialect.load_skill(skill, &request.tools)?);
            }
        }
        for step in steps {
            if calls.len() > request.calls_made {
                break;
            }
            match step {
                Step::Shell(command) => calls.push(dialect.shell(command, &request.tools)?),
                Step::Mcp {
                    server,
                    tool,
                    arguments,
                } => calls.push(dialect.mcp(server, tool, arguments)?),
                Step::Call { tool, input } => calls.push(ToolCall {
                    tool: tool.clone(),
                    input: input.as_str().map_or(input.to_string(), str::to_owned),
                    freeform: input.is_string(),
                }),
                Step::Forever(command) => {
                    return Ok(Move::Call(dialect.shell(command, &request.tools)?));
                }
                _ => {
                    return Ok(ending(step, request).unwrap_or_else(Move::done));
                }
            }
        }
        Ok(calls
            .into_iter()
            .nth(request.calls_made)
            .map_or_else(Move::done, Move::Call))
    }
}

/// The move with which `step` ends a turn, if it does.
fn ending(step: &Step, request: &Conversation) -> Option<Move> {
    match step {
        Step::Say(text) => Some(Move::Say(text.clone())),
        Step::BreakOff(text) => Some(Move::Stop(text.clone(), EarlyStop::OutputLimit)),
        Step::Refuse => Some(Move::Stop(String::new(), EarlyStop::Refusal)),
        Step::SayOutput => {
            let (_, rest) = request.text.rsplit_once(OUTPUT_FENCE[0])?;
            let (output, _) = rest.split_once(OUTPUT_FENCE[1])?;
            let output = output.trim();
            if output.is_empty() {
                return None;
            }
            Some(Move::Say(output.replace("\r\n", "\n")))
        }
        Step::Fail(fault) => Some(Move::Fail(*fault)),
        _ => None,
    }
}

/// Adds `steps` to `flat`, each `If` as the branch that `text` selects.
fn flatten<'a>(steps: &'a [Step], text: &str, flat: &mut Vec<&'a Step>) {
    for step in steps {
        match step {
            Step::If {
                request_has, then, ..
            } if text.contains(request_has) => flatten(then, text, flat),
            Step::If { otherwise, .. } => flatten(otherwise, text, flat),
            _ => flat.push(step),
        }
    }
}
