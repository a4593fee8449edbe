//! A harness: an agent with its model, provider and effort settled.

use std::sync::Arc;

use anyhow::Result;
use evalctl_base::template::render;
use evalctl_base::tree::{PartsHasher, Tree};
use evalctl_gateway::Marker;
use evalctl_gateway::model::scripted::{Script, Step};
use evalctl_gateway::model::{Provider, Providers};
use evalctl_record::ExposureKind;
use evalctl_record::HarnessId;
use evalctl_spec::{
    Case, Check, CheckKind, Environment, HarnessChoice, Location, PartKind, Problem, Problems,
};

use super::agent::{Agent, Kind};
use super::file::Transport;
use super::{home, model, solution, version};

#[derive(Clone)]
pub struct Harness {
    pub(super) agent: Arc<Agent>,
    choice: HarnessChoice,
    model: Option<String>,
    /// The first serves its model.
    pub(super) providers: Vec<Provider>,
    provider_names: Vec<String>,
}

impl Harness {
    pub(super) fn new(
        mut agent: Arc<Agent>,
        choice: &HarnessChoice,
        known: &Providers,
    ) -> Result<Harness, Problem> {
        model::check_settings(&agent, choice)?;
        let pinned = agent.version().map(str::to_owned);
        if let Some(chosen) = &choice.version {
            version::check(&agent, chosen, choice)?;
            agent = Arc::new(agent.in_version(chosen));
        }
        let (name, model) = model::provider_and_model(&agent, choice, known)?;
        let (provider_names, at) = match &agent.command {
            Some(command) => (command.providers.clone(), &command.at),
            None => (Vec::from_iter(name), &choice.at),
        };
        let look_up = |name: &String| {
            known.get(name).cloned().map_err(|error| {
                at.problem(error.message)
                    .hint(error.hint.unwrap_or_default())
            })
        };
        let mut providers: Vec<_> = provider_names
            .iter()
            .map(look_up)
            .collect::<Result<_, _>>()?;
        for provider in &mut providers {
            provider.wire = model::shared_wire(&agent, provider).or(provider.wire);
        }
        let harness = Harness {
            agent,
            choice: choice.clone(),
            model,
            providers,
            provider_names,
        };
        // What the file says of its own version may not hold for another. The traffic will tell.
        if harness.agent.version() == pinned.as_deref() {
            model::check_sent_as_named(&harness)?;
        }
        Ok(harness)
    }

    /// As plans and records name it: `agent@version:model@effort+web_search`.
    pub fn id(&self) -> HarnessId {
        HarnessId::from(self.choice.to_string().as_str())
    }

    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// What the user wrote, from which a variant derives its own harness.
    pub fn choice(&self) -> &HarnessChoice {
        &self.choice
    }

    pub fn kind(&self) -> Kind {
        self.agent.kind()
    }

    /// The model as its provider names it. `None` leaves the choice to the agent.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    pub fn effort(&self) -> Option<&str> {
        self.choice.effort.as_deref()
    }

    /// The efforts that its agent can be given. A command takes any, and lists none.
    pub fn efforts(&self) -> &[String] {
        &self.agent.file.model.efforts
    }

    /// Whether the provider's own search tools stay on.
    pub fn web_search(&self) -> bool {
        self.choice.web_search
    }

    /// The providers whose keys and hosts it gets.
    pub fn providers(&self) -> &[String] {
        &self.provider_names
    }

    /// Whether a subscription token can stand in for its provider's key.
    pub fn takes_token(&self) -> bool {
        self.agent.file.model.subscription || self.kind() == Kind::Command
    }

    /// Changes with anything about the harness that can change an outcome.
    pub fn hash(&self) -> String {
        let without_search = HarnessChoice {
            web_search: false,
            ..self.choice.clone()
        };
        let settings = format!("{without_search} {}", self.web_search());
        PartsHasher::default()
            .with(&self.agent.hash)
            .with(settings)
            .finish()
    }

    /// The project's files that go into the sandbox with it.
    pub fn uploads(&self) -> &Tree {
        &self.agent.files
    }

    /// Refuses an environment that the agent would silently get only a part of.
    pub fn check_environment(&self, environment: &Environment) -> Result<()> {
        let home = &self.agent.file.home;
        let name = self.agent.name();
        let mut problems = Vec::new();
        let mut refuse = |at: &Location, what: String| {
            let message = format!(
                "`{name}` cannot be given {what}, as environment `{}` asks",
                environment.name
            );
            problems.push(
                at.problem(message)
                    .hint("run this eval with another harness"),
            );
        };
        for plugin in &environment.plugins {
            if self.takes_none_of(plugin, environment) {
                refuse(
                    &plugin.at,
                    format!("any part of the plugin `{}`", plugin.name),
                );
            }
        }
        if environment
            .rules
            .iter()
            .any(|rule| rule.in_workspace.is_none())
            && home.rules.is_none()
        {
            refuse(&environment.at, "rules".into());
        }
        if home.skills.is_none()
            && let Some(skill) = environment.skills.first()
        {
            refuse(&skill.at, "skills".into());
        }
        for server in &environment.mcp {
            let transport = Transport::of(&server.transport);
            if !home.mcp.contains(&transport) {
                refuse(
                    &server.at,
                    format!("an MCP server over {}", transport.name()),
                );
            }
        }
        problems.extend(self.unread_rules(environment));
        problems.extend(home::clashes(self, environment));
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Problems(problems).into_error().into())
        }
    }

    /// How the gateway recognises each skill, rule and MCP server in this agent's requests.
    pub fn markers(&self, environment: &Environment) -> Vec<Marker> {
        let exposure = &self.agent.file.exposure;
        let tools = &environment.agent_limits.allowed_tools;
        let lacks_skill_tool = self.agent.file.run.limits
            && !tools.is_empty()
            && !tools.iter().any(|tool| tool.starts_with("Skill"));
        let skills = environment.skills.iter().map(|skill| {
            // Without a description to look for, the gateway never concludes that a skill was not
            // offered.
            let is_listed = !skill.manual_only && !exposure.skills_on_demand && !lacks_skill_tool;
            Marker::skill(
                &skill.name,
                if is_listed { &skill.description } else { "" },
                &skill.body,
            )
            .also_named(skill.in_plugin.as_ref().map(|_| self.name_of_skill(skill)))
        });
        let parts = self
            .taken_parts(environment)
            .into_iter()
            .filter_map(|part| {
                let kind = match part.kind {
                    PartKind::Command => ExposureKind::Command,
                    PartKind::Subagent => ExposureKind::Subagent,
                    PartKind::Hook(_) | PartKind::Other => return None,
                };
                let marker = Marker::part(kind, &part.name, &part.description, &part.body);
                Some(marker.also_named(self.name_of_command(part)))
            });
        let rules = environment
            .rules
            .iter()
            .map(|rule| Marker::rule(&rule.name, &rule.text));
        let servers = environment.mcp.iter().map(|server| {
            let values = serde_json::json!({ "name": self.name_of_server(server) });
            Marker::mcp(
                &server.name,
                exposure
                    .mcp
                    .iter()
                    .filter_map(|sign| render(sign, &values).ok())
                    .collect(),
            )
        });
        skills.chain(rules).chain(servers).chain(parts).collect()
    }

    /// What the scripted model does in a rehearsal: it loads each skill but those that the case
    /// forbids, and applies each turn's solution.
    pub fn rehearsal(&self, case: &Case, environment: &Environment) -> Script {
        let mut script = Script::new(Vec::from_iter(self.agent.dialect()));
        for skill in &environment.skills {
            let forbids = |check: &Check| {
                check.not && matches!(&check.kind, CheckKind::Skill(name) if *name == skill.name)
            };
            if !case.checks().any(forbids) {
                script = script.skill(self.name_of_skill(skill));
            }
        }
        // A turn may open a new conversation, in which the model counts its turns anew. So what
        // differs is staged in the sandbox, and calls go by their turn's prompt.
        let mut position = 0;
        let mut by_position = vec![Vec::new(); case.turns.len()];
        for turn in &case.turns {
            if turn.new_conversation {
                position = 0;
            }
            let mut calls = Vec::new();
            for call in turn.solution.iter().flat_map(|solution| &solution.calls) {
                let mut servers = environment.mcp.iter();
                calls.extend(
                    servers
                        .find(|it| it.name == call.server)
                        .map(|server| Step::Mcp {
                            server: self.name_of_server(server),
                            tool: call.tool.clone(),
                            arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
                        }),
                );
            }
            let prompt = turn
                .prompt
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default();
            let has_several = case.turns.iter().skip(1).any(|turn| turn.new_conversation);
            let opening = prompt.trim().lines().next().filter(|_| has_several);
            by_position[position].push(Step::If {
                request_has: opening.unwrap_or_default().to_owned(),
                then: calls,
                otherwise: Vec::new(),
            });
            position += 1;
        }
        for mut steps in by_position {
            if case.has_solution() {
                steps.extend([Step::shell(solution::REHEARSAL_COMMAND), Step::SayOutput]);
            }
            script = script.turn(steps);
        }
        // A simulated user may ask for more, and the checks then read the last of these replies.
        let solution = case.turns.last().and_then(|turn| turn.solution.as_ref());
        let reply = solution.and_then(|solution| solution.reply.as_ref());
        for _ in 0..case
            .simulated_user
            .as_ref()
            .map_or(0, |user| user.max_turns)
        {
            script = script.turn(reply.map(Step::say));
        }
        script
    }
}
