//! Chooses evals by name and tag.

use globset::GlobBuilder;

use crate::Eval;

/// An eval is chosen when it matches one of the names, if any are given, and one of the tags, if
/// any are given.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Texts that a name or path must hold, in any case. `*` stands for any text.
    pub names: Vec<String>,
    pub tags: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.tags.is_empty()
    }

    pub fn matches(&self, name: &str, path: &str, tags: &[String]) -> bool {
        let named = self
            .names
            .iter()
            .any(|pattern| holds(name, pattern) || holds(path, pattern));
        let tagged = self.tags.iter().any(|wanted| {
            tags.iter()
                .any(|tag| tag.eq_ignore_ascii_case(wanted.trim()))
        });
        (named || self.names.is_empty()) && (tagged || self.tags.is_empty())
    }

    pub(crate) fn chooses(&self, eval: &Eval) -> bool {
        self.matches(&eval.name, &eval.path, &eval.tags)
    }

    /// This filter, with names or tags that it leaves unset taken from `fallback`.
    pub fn or(&self, fallback: &Self) -> Self {
        let mut filter = self.clone();
        if filter.names.is_empty() {
            filter.names = fallback.names.clone();
        }
        if filter.tags.is_empty() {
            filter.tags = fallback.tags.clone();
        }
        filter
    }
}

/// Only `*` is special in a pattern, since names are full of brackets and question marks.
fn holds(text: &str, pattern: &str) -> bool {
    // The glob's own way to ignore case knows only ASCII.
    let pattern = pattern.to_lowercase();
    let mut glob = String::from("*");
    for literal in pattern.split('*').filter(|literal| !literal.is_empty()) {
        glob += &globset::escape(literal);
        glob.push('*');
    }
    let glob = GlobBuilder::new(&glob).backslash_escape(false).build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(text.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_tags_must_both_match() {
        let filter = Filter {
            names: vec!["FIX*median".into(), "api/".into()],
            tags: vec!["fast".into()],
        };
        let fast = ["fast".to_owned()];
        assert!(filter.matches("fixes the median", "a.eval.toml", &fast));
        assert!(filter.matches("users", "api/users.eval.toml", &fast));
        assert!(!filter.matches("median fix", "a.eval.toml", &fast));
        assert!(!filter.matches("fixes the median", "a.eval.toml", &[]));
    }

    #[test]
    fn only_a_star_is_special() {
        let name = r"pytest / Été [slow] {a,b} why? c:\d!";
        for pattern in [
            "",
            "*",
            "t / é",
            "[slow]",
            "[",
            "]",
            "{a,b}",
            "why?",
            r"c:\d!",
            "py**ÉTÉ",
            "/*]",
        ] {
            assert!(holds(name, pattern), "{pattern}");
        }
        for pattern in ["[ps]", "{slow,fast}", "wh??"] {
            assert!(!holds(name, pattern), "{pattern}");
        }
    }
}
