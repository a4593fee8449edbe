//! Tells which calls reach a skill or an MCP server, and counts each tool's use over a
//! conversation.

use std::collections::BTreeMap;

use evalctl_record::ToolUse;
use evalctl_record::transcript::{McpTool, ToolCall};

/// What the agent was given.
#[derive(Debug, Clone, Default)]
pub(super) struct GivenTools {
    pub skills: Vec<String>,
    pub mcp_tools: Vec<McpTool>,
}

impl GivenTools {
    /// Fills in what the harness's filter left open.
    pub fn recognise(&self, call: &mut ToolCall) {
        let (name, is_known) = match &call.mcp {
            Some(mcp) => (
                format!("{}{}", mcp.server, mcp.tool),
                self.mcp_tools.contains(mcp),
            ),
            None => (call.name.clone(), false),
        };
        if !is_known && let Some(tool) = self.mcp_tool(&name) {
            call.mcp = Some(tool.clone());
        }
        if call.skill.is_none() && !self.skills.is_empty() {
            call.skill = self.skill_read_by(&call.input.to_string()).cloned();
        }
    }

    /// Each agent joins a server's name to a tool's in its own way, and many replace characters in
    /// both.
    fn mcp_tool(&self, name: &str) -> Option<&McpTool> {
        let letters = |text: &str| {
            text.chars()
                .filter(char::is_ascii_alphanumeric)
                .collect::<String>()
        };
        let wanted = letters(name);
        let fitting = self.mcp_tools.iter().filter(|known| {
            let joined = letters(&known.server) + &letters(&known.tool);
            wanted == joined || wanted.strip_prefix("mcp") == Some(joined.as_str())
        });
        // Where several fit, one whose own name is spelled out exactly wins.
        fitting.min_by_key(|known| !name.ends_with(&known.tool))
    }

    /// An agent without a tool for skills loads one by reading its `SKILL.md`.
    fn skill_read_by(&self, input: &str) -> Option<&String> {
        let continues_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
        let names_folder = |skill: &&String| {
            input
                .split(&format!("skills/{skill}"))
                .skip(1)
                .any(|rest| !rest.starts_with(continues_name))
        };
        if !input.contains("SKILL.md") {
            return None;
        }
        self.skills.iter().find(names_folder)
    }
}

/// One call, as far as it is counted.
#[derive(Debug, Default)]
pub(super) struct CallFacts {
    pub name: String,
    pub mcp: Option<McpTool>,
    pub failed: bool,
    pub result_bytes: u64,
}

/// The use of each tool, by server and name.
#[derive(Debug, Default)]
pub(super) struct ToolTally(BTreeMap<(Option<String>, String), ToolUse>);

impl ToolTally {
    /// Starts with every tool of every server, so that those never called are named.
    pub fn new(given: &GivenTools) -> ToolTally {
        let mut tally = ToolTally::default();
        for known in &given.mcp_tools {
            tally.entry(Some(known.server.clone()), known.tool.clone());
        }
        tally
    }

    fn entry(&mut self, server: Option<String>, name: String) -> &mut ToolUse {
        self.0
            .entry((server.clone(), name.clone()))
            .or_insert(ToolUse {
                name,
                server,
                ..ToolUse::default()
            })
    }

    pub fn add(&mut self, call: CallFacts) {
        let tool = match call.mcp {
            Some(mcp) => self.entry(Some(mcp.server), mcp.tool),
            None => self.entry(None, call.name),
        };
        tool.calls += 1;
        tool.errors += u32::from(call.failed);
        tool.result_bytes += call.result_bytes;
    }

    pub fn tools(&self) -> Vec<ToolUse> {
        self.0.values().cloned().collect()
    }
}
