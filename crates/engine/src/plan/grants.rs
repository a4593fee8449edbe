//! Which host variables a plan needs, where each goes, and whether it may.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::Tree;
use evalctl_base::trust::Ask;
use evalctl_gateway::model::{
    Keys, Pairing, Provider, Redactor, is_loopback_host, require_consent,
};
use evalctl_spec::{Environment, EvalFormat, ImageSource, McpServer, McpTransport, Phase, Secret};
use indexmap::IndexSet;
use serde::Serialize;

use super::{Mode, Plan};

/// The host's keys and secrets, as far as a plan uses them.
pub struct Grants {
    pub keys: Keys,
    pub redactor: Redactor,
    pub routes: Vec<Route>,
    /// The same routes, in the form that consent is given for.
    pairings: Vec<Pairing>,
    /// The pairings that need no consent, since the value can go no further than the sandbox.
    contained: Vec<String>,
    /// One error for each variable that is needed and not set.
    missing: Vec<Error>,
}

/// One variable's way out of this machine.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Route {
    pub variable: String,
    /// A host, or `sandbox` for a secret that is handed over as it is.
    pub destination: String,
    pub used_by: String,
    pub is_set: bool,
}

impl Grants {
    /// Works out the routes. It fails for a key that would be uploaded; [`Self::require`] asks for
    /// the rest.
    pub(super) fn of(plan: &Plan) -> Result<Self> {
        let keys = Keys::load(&plan.project.root)?;
        let redactor = keys.redactor(
            &plan.providers,
            plan.environments().flat_map(|found| &found.secrets),
        );
        let mut grants = Self {
            keys,
            redactor,
            routes: Vec::new(),
            pairings: Vec::new(),
            contained: contained(plan),
            missing: Vec::new(),
        };

        if plan.mode == Mode::Live {
            for harness in plan.harnesses() {
                for name in harness.providers() {
                    grants.route_key(
                        plan.providers.get(name)?,
                        harness.takes_token(),
                        &harness.id(),
                    );
                }
            }
        }
        let judges = plan.judge_models().into_iter().map(|it| (it, "the judge"));
        let stand_ins = plan.stand_in_models().into_iter();
        for (model, part) in judges.chain(stand_ins.map(|it| (it, "the simulated user or tool"))) {
            let name = model
                .split_once('/')
                .map_or(model.as_str(), |(provider, _)| provider);
            grants.route_key(plan.providers.get(name)?, false, part);
        }
        for secret in plan
            .environments()
            .flat_map(|environment| &environment.secrets)
        {
            let missing = grants.keys.secret(secret).err();
            for pairing in Pairing::of_secret(secret) {
                grants.add(
                    pairing,
                    &format!("secret {}", secret.name),
                    missing.is_none(),
                );
            }
            grants.missing.extend(missing);
        }
        grants.refuse_uploaded_keys(plan)?;
        Ok(grants)
    }

    fn route_key(&mut self, provider: &Provider, takes_token: bool, used_by: &str) {
        match self.keys.credential(provider, takes_token) {
            Ok(Some(credential)) => {
                self.add(Pairing::of_provider(provider, &credential), used_by, true)
            }
            Ok(None) => {}
            Err(missing) => {
                let variable = provider.key_env.first().cloned().unwrap_or_default();
                self.add(
                    Pairing {
                        variable,
                        destination: provider.destination(),
                    },
                    used_by,
                    false,
                );
                self.missing.push(missing);
            }
        }
    }

    fn add(&mut self, pairing: Pairing, used_by: &str, is_set: bool) {
        let route = Route {
            variable: pairing.variable.clone(),
            destination: pairing.destination.clone(),
            used_by: used_by.to_owned(),
            is_set,
        };
        if !self.routes.contains(&route) {
            self.routes.push(route);
            self.pairings.push(pairing);
        }
    }

    /// Fails unless every variable is set, and may go where the plan sends it.
    pub fn require(&self, consent: &[String]) -> Result<(), Error> {
        if !self.missing.is_empty() {
            let messages = distinct_lines(self.missing.iter().map(|error| &error.message));
            let hints = distinct_lines(self.missing.iter().flat_map(|error| &error.hint));
            return Err(Error::new(Code::MissingKey, messages).hint(hints));
        }
        require_consent(&self.pairings, &[consent, &self.contained].concat())
    }

    /// A variable that stays in its sandbox needs no consent, but the model and the record can still
    /// come to hold it. So it needs the user's trust, unless they gave consent all the same.
    pub(super) fn asks(&self, consent: &[String]) -> Vec<Ask> {
        let is_contained = |pairing: &&Pairing| self.contained.contains(&pairing.to_string());
        let lacks_consent =
            |pairing: &&Pairing| require_consent(std::slice::from_ref(pairing), consent).is_err();
        let pairings: BTreeSet<_> = self
            .pairings
            .iter()
            .filter(is_contained)
            .filter(lacks_consent)
            .collect();
        let ask = |pairing: &Pairing| {
            Ask::new(format!(
                "give the sandbox your variable {}",
                pairing.variable
            ))
        };
        pairings.into_iter().map(ask).collect()
    }

    fn refuse_uploaded_keys(&self, plan: &Plan) -> Result<(), Error> {
        for harness in plan.harnesses() {
            self.scan_files(harness.uploads(), &format!("harness {}", harness.id()))?;
        }
        for (name, command) in &plan.project.harnesses {
            self.scan_settings(command, &format!("[harnesses.{name}]"))?;
        }
        for eval in &plan.evals {
            let place = format!("`{}`", eval.eval.name);
            for arm in eval.distinct_arms() {
                self.scan_environment(&arm.environment, &place)?;
            }
            for case in &eval.eval.cases {
                self.scan_settings(case, &format!("a prompt or check of {place}"))?;
                for solution in case.turns.iter().flat_map(|turn| &turn.solution) {
                    self.scan_settings(solution, &format!("the solution of {place}"))?;
                }
                for tree in case.trees() {
                    self.scan_files(tree, &place)?;
                }
            }
        }
        Ok(())
    }

    fn scan_environment(&self, environment: &Environment, eval: &str) -> Result<(), Error> {
        let place = format!("environment `{}` of {eval}", environment.name);
        let mut trees = vec![
            &environment.workspace,
            &environment.changed_workspace,
            &environment.files,
            &environment.system_files,
        ];
        trees.extend(environment.plugins.iter().map(|plugin| &plugin.files));
        trees.extend(environment.skills.iter().map(|skill| &skill.files));
        trees.extend(environment.mcp.iter().map(|server| &server.files));
        if let ImageSource::Dockerfile(dockerfile) = &environment.image {
            trees.push(&dockerfile.context);
        }
        for tree in trees {
            self.scan_files(tree, &place)?;
        }
        self.scan_settings(environment, &place)
    }

    fn scan_files(&self, tree: &Tree, place: &str) -> Result<(), Error> {
        match tree
            .files()
            .find(|(_, content)| self.redactor.holds_secret(content))
        {
            Some((path, _)) => Err(exposed(&format!("{path}, in {place},"))),
            None => Ok(()),
        }
    }

    fn scan_settings(&self, settings: &impl Serialize, place: &str) -> Result<(), Error> {
        let text = serde_json::to_vec(settings).unwrap_or_default();
        if self.redactor.holds_secret(&text) {
            Err(exposed(place))
        } else {
            Ok(())
        }
    }
}

fn distinct_lines<'a>(lines: impl Iterator<Item = &'a String>) -> String {
    let distinct: IndexSet<&str> = lines.map(String::as_str).collect();
    Vec::from_iter(distinct).join("\n")
}

/// The secrets without `hosts` that no sandbox which holds them could pass on. Another tool's task
/// always needs consent.
fn contained(plan: &Plan) -> Vec<String> {
    // A provider of the project's own is a host of its choosing, and may need no key.
    if plan
        .project
        .providers
        .values()
        .any(|provider| provider.base_url.as_deref().is_some_and(is_elsewhere))
    {
        return Vec::new();
    }
    let mut is_contained = BTreeMap::new();
    for eval in &plan.evals {
        for environment in eval.arms.iter().map(|arm| &arm.environment) {
            for secret in environment
                .secrets
                .iter()
                .filter(|secret| secret.hosts.is_empty())
            {
                let stays =
                    eval.eval.format == EvalFormat::Evalctl && !has_way_out(environment, secret);
                for pairing in Pairing::of_secret(secret) {
                    *is_contained.entry(pairing.to_string()).or_insert(true) &= stays;
                }
            }
        }
    }
    is_contained.retain(|_, stays| *stays);
    is_contained.into_keys().collect()
}

fn is_elsewhere(base_url: &str) -> bool {
    !url::Url::parse(base_url).is_ok_and(|url| url.host_str().is_some_and(is_loopback_host))
}

fn has_way_out(environment: &Environment, secret: &Secret) -> bool {
    let is_remote = |server: &McpServer| matches!(server.transport, McpTransport::Http { .. });
    let has_setup =
        !environment.setup.is_empty() || environment.mcp.iter().any(crate::mcp::fetch::is_prepared);
    !environment.allow.is_empty()
        || environment
            .checks_allow
            .as_ref()
            .is_some_and(|allow| !allow.is_empty())
        || (has_setup && secret.phases.contains(&Phase::Setup))
        || environment
            .secrets
            .iter()
            .any(|other| !other.hosts.is_empty())
        || environment.mcp.iter().any(is_remote)
        || environment.compose.is_some()
}

fn exposed(place: &str) -> Error {
    Error::new(
        Code::SecretExposed,
        format!("{place} holds the value of a key or secret, which would enter the sandbox"),
    )
    .hint("take the value out; an eval passes a secret with `secrets`, and agents get a placeholder for their key")
}
