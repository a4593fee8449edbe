//! Hosts and ports, and the rules that name them in `allow` and in a secret's `hosts`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::sync::mpsc;
use std::time::Duration;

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

    /// The one host that it names. A wildcard names none.
    pub fn host(&self) -> Option<&str> {
        match &self.hosts {
            Hosts::One(host) => Some(host),
            Hosts::EndingIn(_) => None,
        }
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

/// Whether `address` is not this machine's, a private network's, link-local or multicast.
pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            // These are "this network", multicast and above, carrier-grade NAT, and the block for
            // protocol assignments.
            let reserved = matches!(
                address.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _]
            );
            !(reserved || address.is_loopback() || address.is_private() || address.is_link_local())
        }
        IpAddr::V6(address) => match address.segments() {
            // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)).into())
            }
            // Only 2000::/3 is routed on the internet.
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// Whether `host`, as a [`Target`] holds it, says by itself that it is not public.
pub fn is_private_as_written(host: &str) -> bool {
    match host.parse() {
        Ok(address) => !is_public(address),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// Whether `host` has an address that is not public. It blocks, for two seconds at most, since
/// behind a proxy a name may never resolve.
pub fn is_private(host: &str) -> bool {
    if is_private_as_written(host) {
        return true;
    }
    let (sender, answer) = mpsc::channel();
    let host = host.to_owned();
    std::thread::spawn(move || {
        let mut addresses = (host, 0).to_socket_addrs().into_iter().flatten();
        sender.send(addresses.any(|address| !is_public(address.ip())))
    });
    answer.recv_timeout(Duration::from_secs(2)).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_addresses_are_not_public() {
        let inner = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 \
                     224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 \
                     ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for address in inner.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["192.0.2.1", "172.32.0.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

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
