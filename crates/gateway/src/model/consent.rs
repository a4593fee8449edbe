//! The rule that a project's files alone cannot send a host variable to a new place.

use std::fmt;
use std::path::Path;

use evalctl_base::error::{Code, Error};
use evalctl_base::settings::UserSettings;
use evalctl_spec::Secret;
use serde::Serialize;

use super::{Credential, Provider, Providers, is_loopback_host};

/// The destination of a value that is handed over as it is.
const SANDBOX: &str = "sandbox";

/// A host variable and the place that its value goes to. It reads `VARIABLE=destination`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Pairing {
    pub variable: String,
    /// A host, with or without a port, or `sandbox`.
    pub destination: String,
}

impl Pairing {
    pub fn of_provider(provider: &Provider, credential: &Credential) -> Pairing {
        Pairing {
            variable: credential.variable.clone(),
            destination: provider.destination(),
        }
    }

    /// One pairing for each of the secret's hosts. Without hosts, its value goes to the sandbox.
    pub fn of_secret(secret: &Secret) -> Vec<Pairing> {
        let to = |destination: &str| Pairing {
            variable: secret.from_env.clone(),
            destination: destination.to_owned(),
        };
        if secret.hosts.is_empty() {
            vec![to(SANDBOX)]
        } else {
            secret.hosts.iter().map(|host| to(host)).collect()
        }
    }

    /// Whether the value is handed to the sandbox as it is.
    pub(crate) fn enters_sandbox(&self) -> bool {
        self.destination == SANDBOX
    }

    fn is_loopback(&self) -> bool {
        let without_port = self
            .destination
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok());
        is_loopback_host(&self.destination)
            || without_port.is_some_and(|(host, _)| is_loopback_host(host))
    }

    fn is_granted_by(&self, grant: &str) -> bool {
        grant
            .split_once('=')
            .is_some_and(|(variable, destination)| {
                variable.trim() == self.variable
                    && destination.trim().eq_ignore_ascii_case(&self.destination)
            })
    }
}

impl fmt::Display for Pairing {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.variable, self.destination)
    }
}

/// Fails unless each pairing is built in, on loopback, among the `--consent` flags or in the user's
/// own settings.
pub fn require_consent(pairings: &[Pairing], flags: &[String]) -> Result<(), Error> {
    check(
        pairings,
        flags,
        evalctl_base::folders::settings_file().as_deref(),
    )
}

fn check(pairings: &[Pairing], flags: &[String], settings: Option<&Path>) -> Result<(), Error> {
    if let Some(flag) = flags.iter().find(|flag| !flag.contains('=')) {
        return Err(Error::new(
            Code::Usage,
            format!("--consent {flag} names no destination"),
        )
        .hint("write it as --consent VARIABLE=HOST"));
    }
    let builtin = Providers::builtin();
    let owner = |pairing: &Pairing| {
        let mut providers = builtin.iter();
        providers.find(|provider| {
            provider
                .credential_variables()
                .any(|name| *name == pairing.variable)
        })
    };
    if let Some(pairing) = pairings
        .iter()
        .find(|pairing| pairing.enters_sandbox() && owner(pairing).is_some())
    {
        let message = format!(
            "{} is a provider's key, and never enters a sandbox",
            pairing.variable
        );
        return Err(Error::new(Code::SecretExposed, message)
            .hint("give the secret `hosts`, so that the gateway holds it"));
    }
    let is_builtin = |pairing: &Pairing| {
        owner(pairing).is_some_and(|owner| owner.hosts.contains(&pairing.destination))
    };
    let mut ungranted: Vec<_> = pairings
        .iter()
        .filter(|pairing| !is_builtin(pairing) && !pairing.is_loopback())
        .collect();
    if ungranted.is_empty() {
        return Ok(());
    }
    // The settings are read only now, so that a fault in them stops no run that needs no consent.
    let granted = match settings {
        Some(path) => UserSettings::read(path)?.consent,
        None => Vec::new(),
    };
    ungranted.retain(|pairing| {
        !flags
            .iter()
            .chain(&granted)
            .any(|grant| pairing.is_granted_by(grant))
    });
    ungranted.sort();
    ungranted.dedup();
    if ungranted.is_empty() {
        Ok(())
    } else {
        Err(refusal(&ungranted, settings))
    }
}

fn refusal(ungranted: &[&Pairing], settings: Option<&Path>) -> Error {
    let mut sends = Vec::new();
    let mut flags = Vec::new();
    let mut entries = Vec::new();
    for pairing in ungranted {
        let article = if pairing.enters_sandbox() { "the " } else { "" };
        sends.push(format!(
            "{} to {article}{}",
            pairing.variable, pairing.destination
        ));
        let grant = pairing.to_string();
        // The user will paste the flag into a shell, and the project wrote its text.
        flags.push(format!("--consent '{}'", grant.replace('\'', r"'\''")));
        entries.push(format!("{grant:?}"));
    }
    let mut hint = format!(
        "if you trust this project with that, pass {}",
        flags.join(" ")
    );
    if let Some(path) = settings {
        hint += &format!(
            ", or put consent = [{}] in {}",
            entries.join(", "),
            path.display()
        );
    }
    let message = format!("this project would send {}", sends.join(", "));
    Error::new(Code::NeedsConsent, message).hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(pairing: &str, flags: &[&str], settings: Option<&Path>) -> Option<Code> {
        let (variable, destination) = pairing.split_once('=').unwrap();
        let pairing = Pairing {
            variable: variable.into(),
            destination: destination.into(),
        };
        let flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        check(&[pairing], &flags, settings)
            .err()
            .map(|error| error.code)
    }

    #[test]
    fn only_built_in_and_loopback_pairings_need_no_consent() {
        for free in [
            "OPENAI_API_KEY=api.openai.com",
            "ANY=127.0.0.1:9000",
            "ANY=localhost",
            "ANY=[::1]:80",
        ] {
            assert_eq!(code(free, &[], None), None, "{free}");
        }
        for new in [
            "OPENAI_API_KEY=api.x.ai",
            "OTHER=api.openai.com",
            "ANY=localhost.example.com",
            "ANY=*",
            "ANY=sandbox",
        ] {
            assert_eq!(code(new, &[], None), Some(Code::NeedsConsent), "{new}");
            assert_eq!(code(new, &[new], None), None, "{new}");
        }
        assert_eq!(
            code("A=a.test", &["A=b.test", "B=a.test"], None),
            Some(Code::NeedsConsent)
        );
    }

    #[test]
    fn the_users_settings_give_consent() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("settings.toml");
        assert_eq!(code("A=a.test", &[], Some(&path)), Some(Code::NeedsConsent));
        std::fs::write(&path, "\u{feff}consent = [\"A=a.test\"]\r\n").unwrap();
        assert_eq!(code("A=a.test", &[], Some(&path)), None);
    }

    #[test]
    fn settings_in_a_code_page_are_refused_with_their_line() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("settings.toml");
        std::fs::write(&path, b"consent = []\n# caf\xe9\n").unwrap();
        let error = UserSettings::read(&path).unwrap_err();
        assert!(
            error
                .to_string()
                .contains("settings.toml:2: this line is not UTF-8"),
            "{error}"
        );
    }

    #[test]
    fn no_consent_puts_a_providers_key_in_a_sandbox() {
        assert_eq!(
            code("XAI_API_KEY=sandbox", &["XAI_API_KEY=sandbox"], None),
            Some(Code::SecretExposed)
        );
    }
}
