//! What an agent takes of a plugin, how it is installed, and whether its hooks ran.

use std::time::Duration;

use anyhow::{Result, ensure};
use evalctl_base::template::render;
use evalctl_base::text::{decode, last_lines};
use evalctl_record::{Exposure, ExposureKind, Fact};
use evalctl_sandbox::{Command, Found, Role, Sandbox};
use evalctl_spec::{Environment, HookSign, McpServer, PartKind, Plugin, PluginPart, Skill};
use serde_json::json;

use super::agent::Kind;
use super::chosen::Harness;
use super::context::TemplateContext;
use super::file::Part;

const LONGEST_LOG: u64 = 4 << 20;
/// What a shell exits with when it cannot find or start a command.
const COULD_NOT_START: [&str; 2] = ["126", "127"];

impl Harness {
    pub(super) fn takes(&self, plugin: &Plugin, part: &PluginPart) -> bool {
        let Some(own) = &self.agent.file.plugins else {
            return false;
        };
        let kind = match part.kind {
            PartKind::Command if own.takes.contains(&Part::PlainCommand) && is_plain(part) => {
                Part::PlainCommand
            }
            PartKind::Command => Part::Command,
            PartKind::Subagent => Part::Subagent,
            PartKind::Hook(_) => Part::Hook,
            PartKind::Other => Part::Other,
        };
        // A plugin's author may have turned a hook off for this agent.
        let for_agent = own
            .manifest
            .as_ref()
            .and_then(|it| plugin.hooks_by_manifest.get(it));
        let is_off = kind == Part::Hook && for_agent.is_some_and(|on| !on.contains(&part.name));
        own.takes.contains(&kind) && !is_off
    }

    pub(crate) fn taken_parts<'a>(&self, environment: &'a Environment) -> Vec<&'a PluginPart> {
        let mut taken = Vec::new();
        for plugin in &environment.plugins {
            taken.extend(plugin.parts.iter().filter(|part| self.takes(plugin, part)));
        }
        taken
    }

    /// In words, each thing of this environment that the agent will run without.
    pub fn not_taken(&self, environment: &Environment) -> Vec<String> {
        let mut names = Vec::new();
        if matches!(self.kind(), Kind::None | Kind::Solution) {
            return names;
        }
        for plugin in &environment.plugins {
            let left = plugin.parts.iter().filter(|part| !self.takes(plugin, part));
            names.extend(left.map(ToString::to_string));
        }
        let limits = &environment.agent_limits;
        if !self.agent.file.run.limits {
            names.extend(limits.max_turns.map(|_| "`max_turns`".to_owned()));
            names.extend(
                limits
                    .allowed_tools
                    .first()
                    .map(|_| "`allowed_tools`".to_owned()),
            );
        }
        names
    }

    /// Whether nothing at all of the plugin would reach the agent.
    pub(crate) fn takes_none_of(&self, plugin: &Plugin, environment: &Environment) -> bool {
        let mut of_skills = environment
            .skills
            .iter()
            .filter_map(|it| it.in_plugin.as_ref());
        let mut of_servers = environment.mcp.iter().filter_map(|it| it.plugin.as_ref());
        !matches!(self.kind(), Kind::None | Kind::Solution)
            && !plugin.parts.iter().any(|part| self.takes(plugin, part))
            && !of_skills.any(|it| it.plugin == plugin.name)
            && !of_servers.any(|name| *name == plugin.name)
    }

    /// What the agent calls this skill.
    pub(super) fn name_of_skill(&self, skill: &Skill) -> String {
        match (&skill.in_plugin, &self.agent.file.plugins) {
            (Some(place), Some(_)) => format!("{}:{}", place.plugin, skill.name),
            _ => skill.name.clone(),
        }
    }

    /// What the agent calls this command, if it has a name of its own for it.
    pub(super) fn name_of_command(&self, part: &PluginPart) -> Option<String> {
        let template = self.agent.file.plugins.as_ref()?.command.as_ref()?;
        let (plugin, name) = part.name.split_once(':')?;
        render(template, &json!({ "plugin": plugin, "name": name })).ok()
    }

    /// What the agent calls this server. A plugin's hooks and skills name its tools by that.
    pub(super) fn name_of_server(&self, server: &McpServer) -> String {
        let template = self
            .agent
            .file
            .plugins
            .as_ref()
            .and_then(|it| it.server.as_ref());
        let own = template
            .zip(server.plugin.as_ref())
            .and_then(|(template, plugin)| {
                render(template, &json!({ "plugin": plugin, "name": server.name })).ok()
            });
        own.unwrap_or_else(|| server.name.clone())
    }

    pub(super) async fn install_plugins(
        &self,
        sandbox: &Sandbox,
        context: &TemplateContext,
    ) -> Result<()> {
        let template = self
            .agent
            .file
            .plugins
            .as_ref()
            .and_then(|it| it.install.as_ref());
        let Some(template) = template.filter(|_| !context.plugins.is_empty()) else {
            return Ok(());
        };
        let command = Command::shell(Role::Agent, render(template, &context.values())?)
            .envs(context.env.clone())
            .timeout(Duration::from_secs(120));
        let output = sandbox.exec(command).await?;
        ensure!(
            output.success(),
            "installing the plugins {}: {}",
            output.ending,
            last_lines(&output.text(), 5)
        );
        Ok(())
    }

    /// What the log shows so far of each hook that the agent takes.
    pub async fn hook_exposure(
        &self,
        sandbox: &Sandbox,
        environment: &Environment,
    ) -> Vec<Exposure> {
        let mut hooks = Vec::new();
        for part in self.taken_parts(environment) {
            if let PartKind::Hook(sign) = part.kind {
                hooks.push((&part.name, sign));
            }
        }
        if hooks.is_empty() {
            return Vec::new();
        }
        let path = format!("{}/{}", sandbox.paths().home, Plugin::HOOK_LOG);
        let log = match sandbox.read(&path, LONGEST_LOG).await {
            Ok(Found::File { bytes, .. }) => Some(decode(&bytes).into_owned()),
            Ok(Found::Missing) => Some(String::new()),
            _ => None,
        };
        let exposure = |(name, sign): (&String, HookSign)| {
            let mut exposure = Exposure::new(ExposureKind::Hook, name);
            exposure.installed = Fact::Yes;
            if let Some(log) = log.as_ref().filter(|_| sign != HookSign::Silent) {
                (exposure.offered, exposure.used) = facts_of_hook(log, name, sign);
            }
            exposure
        };
        hooks.into_iter().map(exposure).collect()
    }
}

/// Whether a command can be made a skill, as Codex does with those that it takes.
fn is_plain(command: &PluginPart) -> bool {
    // Its limit is 4,000 bytes for the skill that it makes, which has a heading too.
    const LONGEST: usize = 3800;
    let body = &command.body;
    let mut after_dollars = body.split('$').skip(1);
    let has_argument = after_dollars.any(|rest| {
        rest.starts_with("ARGUMENTS") || rest.starts_with(|c: char| c.is_ascii_digit())
    });
    let has_file = body
        .split_whitespace()
        .any(|word| word.len() > 1 && word.starts_with('@'));
    let has_other =
        body.contains("!`") || body.contains("! `") || (body.contains("{{") && body.contains("}}"));
    !command.description.is_empty()
        && body.len() + command.description.len() <= LONGEST
        && !(has_argument || has_file || has_other)
}

/// Whether the hook was in working order, and whether it ran.
fn facts_of_hook(log: &str, name: &str, sign: HookSign) -> (Fact, Fact) {
    let lines = log.lines().filter_map(|line| line.rsplit_once(' '));
    let codes: Vec<_> = lines
        .filter(|(own, _)| *own == name)
        .map(|(_, code)| code)
        .collect();
    if codes.iter().any(|code| !COULD_NOT_START.contains(code)) {
        (Fact::Yes, Fact::Yes)
    } else if !codes.is_empty() || sign == HookSign::Always {
        (Fact::No, Fact::No)
    } else {
        (Fact::Unknown, Fact::No)
    }
}
