//! An eval's secrets, which the sandbox holds only as placeholders when they have hosts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evalctl_base::error::{Code, Error};
use evalctl_base::host::{Reach, Target};
use evalctl_record::NetworkPhase as Phase;
use evalctl_spec::{self as spec, Secret};
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use super::policy::Policy;
use super::token::token;

pub(super) struct BrokeredSecret {
    name: String,
    value: SecretString,
    hosts: Policy,
    phases: Vec<Phase>,
    /// None for a secret without hosts, which the sandbox gets as it is.
    placeholder: Option<String>,
}

impl BrokeredSecret {
    pub fn new((secret, value): (Secret, SecretString)) -> Result<BrokeredSecret, Error> {
        let placeholder = (!secret.hosts.is_empty()).then(|| token("secret"));
        if placeholder.is_some() && HeaderValue::from_str(value.expose_secret()).is_err() {
            let message = format!(
                "{} holds a line break or a control character, which no header can carry",
                secret.from_env
            );
            return Err(Error::new(Code::InvalidInput, message)
                .hint("a secret with `hosts` must be one line of text"));
        }
        let phases = secret.phases.iter().map(|phase| match phase {
            spec::Phase::Setup => Phase::Setup,
            spec::Phase::Agent => Phase::Agent,
            spec::Phase::Checks => Phase::Checks,
        });
        Ok(BrokeredSecret {
            hosts: Policy::new(&secret.hosts)?,
            phases: phases.collect(),
            name: secret.name,
            value,
            placeholder,
        })
    }

    pub fn is_set_in(&self, phase: Phase) -> bool {
        self.phases.contains(&phase)
    }

    /// Its name and value in the sandbox.
    pub fn variable(&self) -> (String, String) {
        (
            self.name.clone(),
            self.placeholder
                .as_deref()
                .unwrap_or(self.value())
                .to_owned(),
        )
    }

    pub fn value(&self) -> &str {
        self.value.expose_secret()
    }

    /// How far it opens `target`, if that is one of its hosts.
    pub fn reach(&self, phase: Phase, target: &Target) -> Option<Reach> {
        self.hosts.reach(target).filter(|_| self.is_set_in(phase))
    }

    /// Puts the value where the placeholder is, also inside a Basic login. Returns whether it was anywhere.
    pub fn swap(&self, headers: &mut HeaderMap) -> bool {
        let Some(placeholder) = &self.placeholder else {
            return false;
        };
        let replace = |text: &str| {
            text.contains(placeholder)
                .then(|| text.replace(placeholder, self.value()))
        };
        let in_login = |text: &str| {
            let (_, login) = text
                .split_once(' ')
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let login = String::from_utf8(STANDARD.decode(login.trim()).ok()?).ok()?;
            Some(format!("Basic {}", STANDARD.encode(replace(&login)?)))
        };
        let mut swapped = false;
        for (_, value) in headers
            .iter_mut()
            .filter(|(name, _)| may_authenticate(name))
        {
            let text = value
                .to_str()
                .ok()
                .and_then(|text| replace(text).or_else(|| in_login(text)));
            if let Some(real) = text.and_then(|text| HeaderValue::try_from(text).ok()) {
                *value = real;
                value.set_sensitive(true);
                swapped = true;
            }
        }
        swapped
    }
}

/// Services name their auth header as they like. These others get stored and shown, where a secret would leak.
fn may_authenticate(name: &HeaderName) -> bool {
    let shown = [
        "host",
        "user-agent",
        "referer",
        "origin",
        "from",
        "content-",
        "accept",
        "x-amz-meta-",
        "x-goog-meta-",
    ];
    !shown.iter().any(|start| name.as_str().starts_with(start))
}
