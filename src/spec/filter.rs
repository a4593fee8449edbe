//! Chooses evals by name and tag.

/// An eval is chosen when it matches one of the names, if any are given, and one of the tags, if any are given.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Filter {
    /// Only evals whose name or path holds this text, in any case; `*` stands for any text. May be repeated
    #[arg(long = "filter", short = 'f', value_name = "TEXT")]
    pub names: Vec<String>,
    /// Only evals with this tag. May be repeated
    #[arg(long = "tag", short = 't', value_name = "TAG", value_delimiter = ',')]
    pub tags: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.tags.is_empty()
    }

    pub fn matches(&self, name: &str, path: &str, tags: &[String]) -> bool {
        let named = self.names.iter().any(|pattern| holds(name, pattern) || holds(path, pattern));
        let tagged = self.tags.iter().any(|wanted| tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted.trim())));
        (named || self.names.is_empty()) && (tagged || self.tags.is_empty())
    }

    /// This filter, with names or tags that it leaves unset taken from `fallback`.
    pub fn or(&self, fallback: &Self) -> Self {
        let pick = |own: &Vec<String>, other: &Vec<String>| if own.is_empty() { other } else { own }.clone();
        Self { names: pick(&self.names, &fallback.names), tags: pick(&self.tags, &fallback.tags) }
    }
}

fn holds(text: &str, pattern: &str) -> bool {
    let text = text.to_lowercase();
    let pattern = pattern.to_lowercase();
    pattern.split('*').try_fold(text.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_tags_must_both_match() {
        let filter = Filter { names: vec!["FIX*median".into(), "api/".into()], tags: vec!["fast".into()] };
        let fast = ["fast".to_owned()];
        assert!(filter.matches("fixes the median", "a.eval.toml", &fast));
        assert!(filter.matches("users", "api/users.eval.toml", &fast));
        assert!(!filter.matches("median fix", "a.eval.toml", &fast));
        assert!(!filter.matches("fixes the median", "a.eval.toml", &[]));
    }
}
