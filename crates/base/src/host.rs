//! Hosts and ports, and the rules that name them in `allow` and in a secret's `hosts`.

use std::fmt;
use std::num::NonZeroU16;

use url::Host;

use crate::error::{Code, Error};

/// The most bytes that DNS allows in a name.
const LONGEST_DOMAIN: usize = 253;

/// A host and port. The host is in lower case, and an address is in its one usual form, without
/// brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: String,
    pub port: u16,
}

impl Target {
    /// Reads `host` or `host:port`.
    pub fn parse(authority: &str, default_port: u16) -> Option<Target> {
        let (host, port) = split_port(authority)?;
        Some(Target {
            host: normal_host(host)?,
            port: port.unwrap_or(default_port),
        })
    }

    /// As a URL holds it: without the port, when that is `default_port`.
    pub fn authority(&self, default_port: u16) -> String {
        let host = if self.host.contains(':') {
            format!("[{}]", self.host)
        } else {
            self.host.clone()
        };
        if self.port == default_port {
            host
        } else {
            format!("{host}:{}", self.port)
        }
    }

    /// The line of an eval that opens it.
    pub fn allow_line(&self) -> String {
        let usual_port = if self.port == 80 { 80 } else { 443 };
        format!("allow = [\"{}\"]", self.authority(usual_port))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // No target has port 0, so the port is always shown.
        out.write_str(&self.authority(0))
    }
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    // The colons inside the brackets of an IPv6 address do not start a port.
    if text.ends_with(']') {
        return Some((text, None));
    }
    let Some((host, port)) = text.rsplit_once(':') else {
        return Some((text, None));
    };
    let port: NonZeroU16 = port.parse().ok()?;
    Some((host, Some(port.get())))
}

fn normal_host(text: &str) -> Option<String> {
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) => {
            let is_label = |label: &str| {
                !label.is_empty()
                    && label
                        .bytes()
                        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            };
            if name.len() > LONGEST_DOMAIN || !name.split('.').all(is_label) {
                return None;
            }
            Some(name)
        }
        Host::Ipv4(address) => Some(address.to_string()),
        Host::Ipv6(address) => Some(address.to_string()),
    }
}

/// Which addresses a host may turn out to have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    Public,
    Any,
}

/// One entry of `allow`, or of a secret's `hosts`. Without a port, it opens all ports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostRule {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    One(String),
    /// All names with this ending, which is empty or starts with a dot.
    EndingIn(String),
}

impl HostRule {
    pub fn parse(text: &str) -> Result<HostRule, Error> {
        let rule = split_port(text.trim()).and_then(|(host, port)| {
            let hosts = match host.strip_prefix("*.") {
                Some(domain) => Hosts::EndingIn(format!(".{}", normal_host(domain)?)),
                None if host == "*" => Hosts::EndingIn(String::new()),
                None => Hosts::One(normal_host(host)?),
            };
            Some(HostRule { hosts, port })
        });
        rule.ok_or_else(|| {
            Error::new(Code::InvalidInput, format!("`{text}` is not a host")).hint(
                "write \"example.com\", \"example.com:8443\", \
                 \"*.example.com\" or \"*\", with no scheme or path",
            )
        })
    }

    /// How far this rule opens `target`, if it does.
    pub fn reach(&self, target: &Target) -> Option<Reach> {
        if self.port.is_some_and(|port| port != target.port) {
            return None;
        }
        match &self.hosts {
            Hosts::One(host) if *host == target.host => Some(Reach::Any),
            // A wildcard covers names that anyone can point at a private address.
            Hosts::EndingIn(ending) if target.host.ends_with(ending) => Some(Reach::Public),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_rules_are_refused() {
        for rule in [
            "",
            "https://example.com",
            "example.com/a",
            "*example.com",
            "a.*.com",
            "a:0",
            "a:b",
            "u@a",
            "a\"b",
        ] {
            assert!(HostRule::parse(rule).is_err(), "{rule}");
        }
    }

    #[test]
    fn other_spellings_of_an_address_are_that_address() {
        for spelling in ["2130706433", "0x7f.1", "127.1"] {
            assert_eq!(Target::parse(spelling, 80).unwrap().host, "127.0.0.1");
        }
    }

    proptest::proptest! {
        #[test]
        fn the_suggested_line_lifts_the_refusal(authority in "[a-zA-Z0-9.:\\[\\]_-]{1,12}") {
            if let Some(target) = Target::parse(&authority, 443) {
                let line: toml::Table = toml::from_str(&target.allow_line()).unwrap();
                let rule = HostRule::parse(line["allow"][0].as_str().unwrap()).unwrap();
                proptest::prop_assert_eq!(rule.reach(&target), Some(Reach::Any));
            }
        }
    }
}
