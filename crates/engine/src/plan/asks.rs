//! All that a plan's project wants beyond its sandbox, for the user to agree to.

use std::collections::BTreeSet;

use evalctl_base::host::{self, HostRule, Target};
use evalctl_base::trust::{Ask, Trust};
use evalctl_gateway::model::Provider;
use evalctl_sandbox::{Kind, Settings};
use evalctl_spec::{Project, SandboxKind};

use super::{Mode, Plan};

impl Plan {
    /// With `auto`, the run on this machine is asked for only once no engine has answered.
    pub(super) fn find_asks(&self, trust: &Trust) -> Vec<Ask> {
        let mut asks = Vec::new();
        if !self.user_chose_sandbox {
            match self.sandbox {
                SandboxKind::Local => asks.push(Ask::to_run_on_host()),
                SandboxKind::Kubernetes => {
                    asks.push(Ask::new("start pods in your Kubernetes cluster"))
                }
                SandboxKind::Docker | SandboxKind::Auto => {}
            }
        }
        asks.extend(Settings::asks(&self.project, self.back_end()));
        let mut composes = self
            .environments()
            .filter_map(|environment| environment.compose.as_ref());
        if !self.user_chose_attach && (self.attach || composes.any(|compose| compose.attach)) {
            asks.push(Ask::new("run commands in your own running containers"));
        }
        asks.extend(self.project.asks.iter().cloned());
        asks.extend(to_reach(self.named_hosts(), trust));
        asks
    }

    /// The back end that is tried first.
    pub fn back_end(&self) -> Kind {
        back_end_of(self.sandbox)
    }

    fn named_hosts(&self) -> BTreeSet<String> {
        let mut rules = Vec::new();
        for environment in self.environments() {
            rules.extend(&environment.allow);
            rules.extend(environment.checks_allow.iter().flatten());
            rules.extend(environment.secrets.iter().flat_map(|secret| &secret.hosts));
        }
        let rules = rules
            .into_iter()
            .filter_map(|rule| HostRule::parse(rule).ok());
        let mut hosts: BTreeSet<_> = rules
            .filter_map(|rule| rule.host().map(str::to_owned))
            .collect();

        let mut providers = Vec::new();
        if self.mode == Mode::Live {
            providers.extend(
                self.harnesses()
                    .into_iter()
                    .flat_map(|harness| harness.providers().to_vec()),
            );
        }
        let analyst = self
            .project
            .analysis
            .model
            .iter()
            .filter(|_| self.mode == Mode::Live);
        for model in self.host_models().iter().chain(analyst) {
            providers.extend(
                model
                    .split_once('/')
                    .map(|(provider, _)| provider.to_owned()),
            );
        }
        let providers = providers
            .iter()
            .filter_map(|name| self.providers.get(name).ok());
        hosts.extend(providers.filter_map(|provider| host_set_by(&self.project, provider)));
        hosts
    }
}

pub fn back_end_of(sandbox: SandboxKind) -> Kind {
    match sandbox {
        SandboxKind::Docker | SandboxKind::Auto => Kind::Docker,
        SandboxKind::Local => Kind::Local,
        SandboxKind::Kubernetes => Kind::Kubernetes,
    }
}

/// What it takes for the host itself to call `provider`.
pub fn asks_to_call(project: &Project, provider: &Provider, trust: &Trust) -> Vec<Ask> {
    to_reach(host_set_by(project, provider), trust)
}

/// The provider's host, if the project chose it.
fn host_set_by(project: &Project, provider: &Provider) -> Option<String> {
    let url = url::Url::parse(project.providers.get(&provider.name)?.base_url.as_ref()?).ok()?;
    Some(Target::parse(url.host_str()?, 1)?.host)
}

/// An ask for each of `hosts` that is not public.
fn to_reach(hosts: impl IntoIterator<Item = String>, trust: &Trust) -> Vec<Ask> {
    const LOOKUPS_AT_ONCE: usize = 32;
    // Where all is allowed anyway, no name is worth a lookup.
    let is_private = if trust.is_given() {
        host::is_private_as_written
    } else {
        host::is_private
    };
    let mut asks = Vec::new();
    for hosts in Vec::from_iter(hosts).chunks(LOOKUPS_AT_ONCE) {
        std::thread::scope(|scope| {
            let lookups: Vec<_> = hosts
                .iter()
                .map(|host| scope.spawn(move || is_private(host)))
                .collect();
            for (host, lookup) in hosts.iter().zip(lookups) {
                if lookup.join().unwrap_or(true) {
                    asks.push(Ask::to_reach(host));
                }
            }
        });
    }
    asks
}
