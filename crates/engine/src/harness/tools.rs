//! Tells which calls reach a skill or an MCP server, and counts each tool's use over a
//! conversation.

use std::collections::BTreeMap;

use evalctl_record::ToolUse;
use evalctl_record::transcript::{McpTool, ToolCall};
use evalctl_spec::Skill;

/// A shorter line of a skill could be in any text.
const TELLING_LETTERS: usize = 20;

/// What the agent was given.
#[derive(Debug, Clone, Default)]
pub(super) struct GivenTools {
    pub skills: Vec<GivenSkill>,
    pub mcp_tools: Vec<McpTool>,
    /// What the agent calls each server, and that server's own name.
    pub server_names: Vec<(String, String)>,
}

#[derive(Debug, Clone)]
pub(super) struct GivenSkill {
    name: String,
    /// The letters of each line of its body that tells it from other text.
    lines: Vec<String>,
}

impl From<&Skill> for GivenSkill {
    fn from(skill: &Skill) -> GivenSkill {
        let mut lines: Vec<_> = skill.body.lines().map(letters).collect();
        let longest = lines.iter().map(String::len).max().unwrap_or_default();
        lines.retain(|line| line.len() >= longest.clamp(1, TELLING_LETTERS));
        GivenSkill {
            name: skill.name.clone(),
            lines,
        }
    }
}

/// Agents number, indent and escape what they read, and respell names.
fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

impl GivenTools {
    /// Fills in the MCP tool, where the harness's filter left it open.
    pub fn recognise_mcp(&self, call: &mut ToolCall) {
        let (mut name, is_known) = match &call.mcp {
            Some(mcp) => (
                format!("{}{}", mcp.server, mcp.tool),
                self.mcp_tools.contains(mcp),
            ),
            None => (call.name.clone(), false),
        };
        for (of_agent, own) in &self.server_names {
            name = name.replacen(&format!("mcp__{of_agent}__"), &format!("mcp__{own}__"), 1);
        }
        if !is_known && let Some(tool) = self.mcp_tool(&name) {
            call.mcp = Some(tool.clone());
        }
    }

    /// Each agent joins a server's name to a tool's in its own way, and many replace characters in
    /// both.
    fn mcp_tool(&self, name: &str) -> Option<&McpTool> {
        let wanted = letters(name);
        let fitting = self.mcp_tools.iter().filter(|known| {
            let joined = letters(&known.server) + &letters(&known.tool);
            wanted == joined || wanted.strip_prefix("mcp") == Some(joined.as_str())
        });
        // Where several fit, one whose own name is spelled out exactly wins.
        fitting.min_by_key(|known| !name.ends_with(&known.tool))
    }

    /// An agent without a tool for skills loads one by reading its `SKILL.md`. To name the file is
    /// not to read it, so the call's `output` must hold its text.
    pub fn recognise_skill(&self, call: &mut ToolCall, output: &str) {
        if call.skill.is_some() || self.skills.is_empty() {
            return;
        }
        let input = call.input.to_string();
        if !input.contains("SKILL.md") {
            return;
        }
        let output = letters(output);
        let continues_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
        let is_read = |skill: &&GivenSkill| {
            let names_folder = input
                .split(&format!("skills/{}", skill.name))
                .skip(1)
                .any(|rest| !rest.starts_with(continues_name));
            names_folder && skill.lines.iter().any(|line| output.contains(line))
        };
        call.skill = self
            .skills
            .iter()
            .find(is_read)
            .map(|skill| skill.name.clone());
    }
}

/// One call, as far as it is counted.
#[derive(Debug, Default)]
pub(super) struct CallFacts {
    pub name: String,
    pub mcp: Option<McpTool>,
    pub finds_tools: bool,
    pub failed: bool,
    pub result_bytes: u64,
}

/// The use of each tool, by server and name.
#[derive(Debug, Default)]
pub(super) struct ToolTally(BTreeMap<(Option<String>, String), ToolUse>);

impl ToolTally {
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
        if call.finds_tools {
            return;
        }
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
