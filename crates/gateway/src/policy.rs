//! Which hosts a sandbox may reach. These are plain functions; `network` applies them to addresses
//! as it dials.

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
}
