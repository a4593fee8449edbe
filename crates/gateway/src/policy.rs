//! Which hosts a sandbox may reach. These are plain functions; `network` applies them to addresses
//! as it dials.

use std::net::{IpAddr, Ipv4Addr};

use evalctl_base::error::Error;
use evalctl_base::host::{HostRule, Reach, Target};

#[derive(Debug, Clone)]
pub(super) struct Policy(Vec<HostRule>);

impl Policy {
    pub fn new(rules: &[String]) -> Result<Policy, Error> {
        let rules = rules.iter().map(|rule| HostRule::parse(rule));
        Ok(Policy(rules.collect::<Result<_, _>>()?))
    }

    /// How far the rules open `target`.
    pub fn reach(&self, target: &Target) -> Option<Reach> {
        self.0.iter().filter_map(|rule| rule.reach(target)).max()
    }
}

/// Whether a wildcard may open `address`: it is not this machine's, a private network's, link-local
/// or multicast.
pub(super) fn is_public(address: IpAddr) -> bool {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(rule: &str, authority: &str) -> Option<Reach> {
        Policy::new(&[rule.into()])
            .unwrap()
            .reach(&Target::parse(authority, 443).unwrap())
    }

    #[test]
    fn rules_open_what_they_name_and_no_lookalike() {
        assert_eq!(reach("Example.com", "EXAMPLE.com.:8443"), Some(Reach::Any));
        assert_eq!(reach("[::1]:80", "[0::1]:80"), Some(Reach::Any));
        assert_eq!(
            reach("*.example.com", "a.b.example.com"),
            Some(Reach::Public)
        );
        assert_eq!(reach("*", "localhost"), Some(Reach::Public));
        assert_eq!(reach("example.com:80", "example.com:81"), None);
        for lookalike in ["example.com", "badexample.com", "a.example.com.test"] {
            assert_eq!(reach("*.example.com", lookalike), None, "{lookalike}");
        }
    }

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
}
