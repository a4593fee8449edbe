//! How one agent wants its tools called. It comes from the `[rehearsal]` table of a harness file.

use anyhow::{Context, Result};
use evalctl_base::template::render;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

/// The tool calls that a rehearsal makes.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolCalls {
    /// The model that `evalctl doctor --harness` names, for an agent that needs one named.
    pub model: Option<String>,
    /// Ways to run `command` in a shell. The first whose tool the request offers is taken.
    pub shell: Vec<CallTemplate>,
    /// Loads the skill `name`. Without it, the shell reads the skill's `SKILL.md`.
    pub skill: Option<CallTemplate>,
    /// Calls `tool` of the MCP server `server` with `arguments`.
    pub mcp: Option<CallTemplate>,
}

/// One tool call, as templates.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallTemplate {
    /// The tool's name.
    pub tool: String,
    /// Its arguments, as JSON text.
    pub input: String,
    /// Whether `input` is free text and no JSON, as for a custom tool of the Responses API.
    #[serde(default)]
    pub freeform: bool,
}

/// An agent's tool calls, with what is needed to find its skills.
#[derive(Debug, Clone)]
pub struct Dialect {
    pub calls: ToolCalls,
    /// The folder of skills, from the agent's home.
    pub skills_folder: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct ToolCall {
    pub tool: String,
    pub input: String,
    pub freeform: bool,
}

impl CallTemplate {
    fn render(&self, variables: &Value) -> Result<ToolCall> {
        let tool = render(&self.tool, variables)?;
        let input = render(&self.input, variables)?;
        if !self.freeform {
            serde_json::from_str::<Value>(&input)
                .with_context(|| format!("the input of `{tool}` is not JSON"))?;
        }
        Ok(ToolCall {
            tool,
            input,
            freeform: self.freeform,
        })
    }
}

impl Dialect {
    /// Agents share tool names, so among those whose shell is on offer, the skill tool decides.
    pub(super) fn best<'a>(dialects: &'a [Dialect], offered: &[String]) -> Option<&'a Dialect> {
        let fitting = dialects
            .iter()
            .filter(|dialect| dialect.offered_shell(offered).is_some());
        fitting.min_by_key(|dialect| match &dialect.calls.skill {
            Some(skill) if offered.contains(&skill.tool) => 0,
            None => 1,
            Some(_) => 2,
        })
    }

    fn offered_shell(&self, offered: &[String]) -> Option<&CallTemplate> {
        self.calls
            .shell
            .iter()
            .find(|call| offered.contains(&call.tool))
    }

    pub(super) fn shell(&self, command: &str, offered: &[String]) -> Result<ToolCall> {
        self.offered_shell(offered)
            .context("no shell tool is on offer")?
            .render(&json!({ "command": command }))
    }

    pub(super) fn load_skill(&self, name: &str, offered: &[String]) -> Result<ToolCall> {
        if let Some(call) = &self.calls.skill
            && offered.contains(&call.tool)
        {
            return call.render(&json!({ "name": name }));
        }
        let folder = self
            .skills_folder
            .as_deref()
            .context("the harness has no folder for skills")?;
        let path = match name.split_once(':') {
            Some((plugin, skill)) => format!(
                "{}/{plugin}/skills/{skill}/SKILL.md",
                evalctl_spec::Plugin::FOLDER
            ),
            None => format!("{folder}/{name}/SKILL.md"),
        };
        self.shell(&format!("cat ~/{}", shlex::try_quote(&path)?), offered)
    }

    pub(super) fn mcp(&self, server: &str, tool: &str, arguments: &Value) -> Result<ToolCall> {
        let call = self
            .calls
            .mcp
            .as_ref()
            .context("the harness file has no `rehearsal.mcp`")?;
        call.render(&json!({ "server": server, "tool": tool, "arguments": arguments }))
    }
}
