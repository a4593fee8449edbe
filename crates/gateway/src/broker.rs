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
    /// A sidecar runs through every phase.
    is_for_sidecars: bool,
    /// None for a secret without hosts, which the sandbox gets as it is.
    placeholder: Option<String>,
}

impl BrokeredSecret {
    pub fn new((secret, value): (Secret, SecretString)) -> Result<BrokeredSecret, Error> {
        let placeholder = if secret.hosts.is_empty() {
            None
        } else {
            Some(token("secret"))
        };
        if placeholder.is_some() && HeaderValue::from_str(value.expose_secret()).is_err() {
            let message = format!(
                "{} holds a line break or a control character, which no header can carry",
                secret.from_env
            );
            return Err(Error::new(Code::InvalidInput, message)
                .hint("a secret with `hosts` must be one line of text"));
        }
        let phases = secret.phases.iter().filter_map(|phase| match phase {
            spec::Phase::Setup => Some(Phase::Setup),
            spec::Phase::Agent => Some(Phase::Agent),
            spec::Phase::Checks => Some(Phase::Checks),
            spec::Phase::Sidecars => None,
        });
        Ok(BrokeredSecret {
            hosts: Policy::new(&secret.hosts)?,
            phases: phases.collect(),
            is_for_sidecars: secret.phases.contains(&spec::Phase::Sidecars),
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
        let value = self.placeholder.as_deref().unwrap_or(self.value());
        (self.name.clone(), value.to_owned())
    }

    pub fn value(&self) -> &str {
        self.value.expose_secret()
    }

    /// How far it opens `target`, if that is one of its hosts.
    pub fn reach(&self, phase: Phase, target: &Target) -> Option<Reach> {
        if !self.is_set_in(phase) && !self.is_for_sidecars {
            return None;
        }
        self.hosts.reach(target)
    }

    /// Puts the value where the placeholder is, also inside a Basic login. Returns whether it was
    /// anywhere.
    pub fn swap(&self, headers: &mut HeaderMap) -> bool {
        let Some(placeholder) = &self.placeholder else {
            return false;
        };
        let mut swapped = false;
        for (name, value) in headers.iter_mut() {
            if may_authenticate(name)
                && let Ok(text) = value.to_str()
                && let Some(text) = substitute(text, placeholder, self.value())
                && let Ok(real) = HeaderValue::try_from(text)
            {
                *value = real;
                value.set_sensitive(true);
                swapped = true;
            }
        }
        swapped
    }
}

/// Services name their auth header as they like, so any header may be one. The exceptions are those
/// that servers store and show, where a secret would leak.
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

/// The header's value with `secret` in place of `placeholder`, or `None` if it does not hold that.
fn substitute(header: &str, placeholder: &str, secret: &str) -> Option<String> {
    if header.contains(placeholder) {
        return Some(header.replace(placeholder, secret));
    }
    // In a Basic login, base64 hides the placeholder.
    let (scheme, encoded) = header.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let login = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    if !login.contains(placeholder) {
        return None;
    }
    let login = login.replace(placeholder, secret);
    Some(format!("Basic {}", STANDARD.encode(login)))
}
