//! Which hosts a sandbox may reach. These are plain functions; `network` applies them to addresses as it dials.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use url::Host;

use crate::error::{Code, Error};

/// A host and port. The host is in lower case, and an address is in its one usual form, without brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub host: String,
    pub port: u16,
}

impl Target {
    /// Reads `host` or `host:port`.
    pub fn parse(authority: &str, default_port: u16) -> Option<Target> {
        let (host, port) = split_port(authority)?;
        Some(Target { host: normal_host(host)?, port: port.unwrap_or(default_port) })
    }

    /// As a URL holds it: without the port, when that is `default_port`.
    pub fn authority(&self, default_port: u16) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if self.port == default_port { host } else { format!("{host}:{}", self.port) }
    }

    /// The line of an eval that opens it.
    pub fn allow_line(&self) -> String {
        format!("allow = [\"{}\"]", self.authority(if self.port == 80 { 80 } else { 443 }))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.authority(0))
    }
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => Some((host, Some(port.parse().ok().filter(|port| *port != 0)?))),
        None => Some((text, None)),
    }
}

fn normal_host(text: &str) -> Option<String> {
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) => {
            let is_label = |label: &str| {
                !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            };
            (name.len() <= 253 && name.split('.').all(is_label)).then_some(name)
        }
        Host::Ipv4(address) => Some(address.to_string()),
        Host::Ipv6(address) => Some(address.to_string()),
    }
}

/// Which addresses a host may turn out to have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reach {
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
            Error::new(Code::InvalidInput, format!("`{text}` is not a host"))
                .hint("write \"example.com\", \"example.com:8443\", \"*.example.com\" or \"*\", with no scheme or path")
        })
    }

    fn reach(&self, target: &Target) -> Option<Reach> {
        if self.port.is_some_and(|port| port != target.port) {
            return None;
        }
        match &self.hosts {
            Hosts::One(host) => (*host == target.host).then_some(Reach::Any),
            Hosts::EndingIn(ending) => target.host.ends_with(ending).then_some(Reach::Public),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Policy(Vec<HostRule>);

impl Policy {
    pub fn new(rules: &[String]) -> Result<Policy, Error> {
        rules.iter().map(|rule| HostRule::parse(rule)).collect::<Result<_, _>>().map(Policy)
    }

    /// How far the rules open `target`.
    pub fn reach(&self, target: &Target) -> Option<Reach> {
        self.0.iter().filter_map(|rule| rule.reach(target)).max()
    }
}

/// Whether a wildcard may open `address`: it is not this machine's, a private network's, link-local or multicast.
pub(super) fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let reserved = matches!(address.octets(), [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _]);
            !(reserved || address.is_loopback() || address.is_private() || address.is_link_local())
        }
        IpAddr::V6(address) => match address.segments() {
            // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(rule: &str, authority: &str) -> Option<Reach> {
        Policy::new(&[rule.into()]).unwrap().reach(&Target::parse(authority, 443).unwrap())
    }

    #[test]
    fn rules_open_what_they_name_and_no_lookalike() {
        assert_eq!(reach("Example.com", "EXAMPLE.com.:8443"), Some(Reach::Any));
        assert_eq!(reach("[::1]:80", "[0::1]:80"), Some(Reach::Any));
        assert_eq!(reach("*.example.com", "a.b.example.com"), Some(Reach::Public));
        assert_eq!(reach("*", "localhost"), Some(Reach::Public));
        assert_eq!(reach("example.com:80", "example.com:81"), None);
        for lookalike in ["example.com", "badexample.com", "a.example.com.test"] {
            assert_eq!(reach("*.example.com", lookalike), None, "{lookalike}");
        }
    }

    #[test]
    fn malformed_rules_are_refused() {
        for rule in ["", "https://example.com", "example.com/a", "*example.com", "a.*.com", "a:0", "a:b", "u@a", "a\"b"]
        {
            assert!(HostRule::parse(rule).is_err(), "{rule}");
        }
    }

    #[test]
    fn other_spellings_of_an_address_are_that_address() {
        for spelling in ["2130706433", "0x7f.1", "127.1"] {
            assert_eq!(Target::parse(spelling, 80).unwrap().host, "127.0.0.1");
        }
    }

    #[test]
    fn inner_addresses_are_not_public() {
        let inner = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 \
                     :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for address in inner.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["192.0.2.1", "172.32.0.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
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
