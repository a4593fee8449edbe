//! What an agent said and did, in one format for every harness.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One step of a conversation. A transcript is a list of these, in the order they happened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// The turn it belongs to, from 1.
    pub turn: u32,
    /// Milliseconds since that turn began.
    pub at_ms: u64,
    #[serde(flatten)]
    pub kind: EventKind,
}

/// What happened. Long text keeps its head and tail, with a marker between them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventKind {
    /// What the agent was asked.
    Prompt {
        text: String,
        /// A simulated user wrote it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        simulated: bool,
    },
    /// What the agent said.
    Message { text: String },
    /// What a subagent said. It is never the final message.
    Subagent { text: String },
    /// Reasoning that the agent showed.
    Thinking { text: String },
    /// The agent called a tool.
    ToolCall(ToolCall),
    /// A tool answered.
    ToolResult(ToolResult),
    /// A problem that the agent reported. It may have recovered.
    Error { text: String },
    /// A line of output that the harness does not understand, as it was printed.
    Raw { text: String },
    /// Stands for the events left out of a turn that passed the size limit.
    Cut { events: u64 },
    /// Calls or messages may be missing here, for this reason.
    Gap { text: String },
}

/// A call of a tool.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// Pairs the call with its result, within one turn.
    pub id: String,
    /// The agent's own name for the tool.
    pub name: String,
    /// The arguments, decoded.
    #[serde(default)]
    pub input: Value,
    /// The shell source that the call runs, as the model wrote it. A list of words is quoted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The skill that the call loads, by a tool made for that or by reading its `SKILL.md`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// The MCP tool that the call reaches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp: Option<McpTool>,
    /// The call only looks up tools that the agent has deferred. It is no tool call of the task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finds_tools: bool,
    /// `input` or `command` was cut, or the agent did not report it. What they lack is unknown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// A tool of an MCP server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct McpTool {
    /// The server's name in the eval.
    pub server: String,
    /// The server's name for the tool.
    pub tool: String,
}

/// The answer to a call. A call that was still running when the turn ended has none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolResult {
    /// The call's `id`.
    pub id: String,
    /// The answer, as text.
    #[serde(default)]
    pub output: String,
    /// The size of the answer before any cut.
    #[serde(default)]
    pub bytes: u64,
    /// Whether the tool reported a failure.
    #[serde(default)]
    pub is_error: bool,
    /// A shell command's exit code, where the agent reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

impl ToolCall {
    /// Whether it may have run a command that `command` does not show.
    pub fn hides_command(&self) -> bool {
        self.partial && (self.command.is_some() || self.input.is_null())
    }
}

impl Event {
    /// The call, if this event is one.
    pub fn tool_call(&self) -> Option<&ToolCall> {
        match &self.kind {
            EventKind::ToolCall(call) => Some(call),
            _ => None,
        }
    }

    /// Why the transcript may lack calls or messages at this point, if it may.
    pub fn gap(&self) -> Option<&str> {
        match &self.kind {
            EventKind::Cut { .. } => Some("the transcript was cut"),
            EventKind::Gap { text } => Some(text),
            _ => None,
        }
    }
}
