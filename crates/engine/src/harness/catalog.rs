//! Every agent that a project can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use evalctl_gateway::model::Providers;
use evalctl_spec::{HarnessChoice, Problems, Project, nearest};

use super::agent::{Agent, Kind};
use super::chosen::Harness;
use super::load;

#[derive(Clone)]
pub struct Catalog(BTreeMap<String, Arc<Agent>>);

impl Catalog {
    pub fn builtin() -> Catalog {
        let plain = [
            Agent::plain(
                "none",
                Kind::None,
                "Does nothing, so the eval is a plain test run",
            ),
            Agent::plain(
                "solution",
                Kind::Solution,
                "Applies the eval's own solution",
            ),
        ];
        let agents = load::builtin_agents().into_iter().chain(plain);
        Catalog(
            agents
                .map(|agent| (agent.name().to_owned(), Arc::new(agent)))
                .collect(),
        )
    }

    /// The built-in agents, with the project's harness files and commands, which may replace them.
    pub fn load(project: &Project) -> Result<Catalog> {
        let mut problems = Vec::new();
        let mut own = load::project_agents(&project.root, &mut problems)?;
        for (name, command) in &project.harnesses {
            if load::is_reserved(name) || own.iter().any(|agent| agent.name() == name) {
                problems.push(
                    command
                        .at
                        .problem(format!("there already is a harness `{name}`"))
                        .hint("rename this one"),
                );
            }
            own.push(Agent::from_command(name, command));
        }
        if !problems.is_empty() {
            return Err(Problems(problems).into_error().into());
        }
        let mut catalog = Catalog::builtin();
        catalog.0.extend(
            own.into_iter()
                .map(|agent| (agent.name().to_owned(), Arc::new(agent))),
        );
        Ok(catalog)
    }

    /// In order of name.
    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.0.values().map(Arc::as_ref)
    }

    pub fn get(&self, name: &str) -> Option<&Agent> {
        self.0.get(name).map(Arc::as_ref)
    }

    /// Checks a user's choice against what its agent takes.
    pub fn resolve(&self, choice: &HarnessChoice, providers: &Providers) -> Result<Harness> {
        let resolved = match self.0.get(&choice.agent) {
            Some(agent) => Harness::new(Arc::clone(agent), choice, providers),
            None => {
                let names: Vec<_> = self.0.keys().map(String::as_str).collect();
                let hint = match nearest(&choice.agent, names.iter().copied()) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => format!(
                        "use one of {}, or add harnesses/{}.toml",
                        names.join(", "),
                        choice.agent
                    ),
                };
                Err(choice
                    .at
                    .problem(format!("there is no harness `{}`", choice.agent))
                    .hint(hint))
            }
        };
        resolved.map_err(|problem| Problems(vec![problem]).into_error().into())
    }
}
