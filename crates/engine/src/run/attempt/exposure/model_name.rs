//! Tells whether two names stand for one model. Agents expand aliases, providers answer with dated
//! snapshots, and routers put names in forms of their own.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use evalctl_gateway::model::Prices;
use regex::Regex;

/// Words that say how settled a model is, and not which it is.
const STAGES: [&str; 4] = ["latest", "preview", "exp", "beta"];
/// A name with one of these added is another model. Other added words may be a deployment's or a
/// file's.
const TIERS: [&str; 9] = [
    "nano", "micro", "mini", "lite", "small", "flash", "pro", "max", "codex",
];

struct Name {
    words: BTreeSet<String>,
    version: Vec<String>,
    /// The digits of a snapshot's date.
    date: String,
}

impl Name {
    fn read(name: &str) -> Name {
        // A context size, a router's option or Bedrock's revision.
        static ENDING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\[\w+\]$|:[a-z]+$|-v\d+:\d+$").expect("the pattern is valid")
        });
        static JOINED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"([a-z]{3})(\d)").expect("the pattern is valid"));
        let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
        let name = ENDING.replace(&name, "");
        let name = JOINED.replace_all(&name, "$1-$2");

        let mut read = Name {
            words: BTreeSet::new(),
            version: Vec::new(),
            date: String::new(),
        };
        let mut is_past_version = false;
        for part in name.split(|c: char| !c.is_alphanumeric()) {
            if part.is_empty() {
                continue;
            } else if STAGES.contains(&part) {
                is_past_version = !read.version.is_empty();
            } else if !part.bytes().all(|byte| byte.is_ascii_digit()) {
                read.words.insert(part.to_owned());
            } else if is_past_version
                || part.len() > 2
                || (part.len() == 2 && part.starts_with('0'))
            {
                is_past_version = true;
                read.date += part;
            } else if part != "0" {
                read.version.push(part.to_owned());
            }
        }
        read
    }

    /// An alias such as `sonnet` or `auto` has no number in it.
    fn is_alias(&self) -> bool {
        let has_digit = |word: &String| word.contains(|c: char| c.is_ascii_digit());
        self.version.is_empty() && !self.words.iter().any(has_digit)
    }
}

/// Whether `alias` has no version, and `model` is of the line that it names.
pub fn is_alias_of(alias: &str, model: &str) -> bool {
    let (alias, model) = (Name::read(alias), Name::read(model));
    alias.is_alias() && !model.is_alias() && alias.words.is_subset(&model.words)
}

/// Whether `seen` is known to be another model than `named`. Where a name may be an alias, a router
/// or a deployment, it is not.
pub fn differs(named: &str, seen: &str, prices: &Prices) -> bool {
    static LISTED: LazyLock<Prices> = LazyLock::new(Prices::builtin);
    let (one, other) = (Name::read(named), Name::read(seen));
    let are_related = !one.words.is_disjoint(&other.words);
    let added = Vec::from_iter(one.words.symmetric_difference(&other.words));
    let is_nested = one.words.is_subset(&other.words) || other.words.is_subset(&one.words);
    let have_own_prices = prices.get(named).is_some() && prices.get(seen).is_some();

    if one.is_alias() || other.is_alias() {
        let are_both_bare = one.is_alias() && other.is_alias();
        return are_both_bare && are_related && !is_nested && have_own_prices;
    }
    if !are_related {
        return LISTED.get(named).is_some();
    }
    let are_other_snapshots = one.date.len() == other.date.len() && one.date != other.date;
    one.version != other.version
        || are_other_snapshots
        || !is_nested
        || added.iter().any(|word| TIERS.contains(&word.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_spelling_of_one_model_is_no_difference() {
        for (named, seen) in [
            ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929"),
            ("claude-sonnet-4-0", "claude-sonnet-4-20250514"),
            ("claude-sonnet-5[1m]", "claude-sonnet-5"),
            (
                "anthropic/claude-sonnet-4.6",
                "anthropic/claude-4.6-sonnet-20260217",
            ),
            (
                "us.anthropic.claude-haiku-4-5-20251001-v1:0",
                "claude-haiku-4-5-20251001",
            ),
            ("claude-haiku-4-5@20251001", "claude-haiku-4-5"),
            ("gpt-5", "gpt-5-2025-08-07"),
            ("gpt-5.6", "gpt-5.6-sol"),
            ("gpt-4o-prod", "gpt-4o-2024-11-20"),
            ("gemini-2.5-pro", "models/gemini-2.5-pro-preview-05-06"),
            (
                "gemini-3.1-pro-preview",
                "gemini-3.1-pro-preview-customtools",
            ),
            ("grok-4", "grok-4-0709"),
            ("minimax/minimax-m2:nitro", "minimax/minimax-m2:free"),
            ("qwen3:8b", "Qwen3-8B-Q4_K_M.gguf"),
            ("sonnet", "claude-sonnet-5"),
            ("gemini-flash-latest", "gemini-3.8-flash"),
            ("openrouter/auto", "openai/gpt-5.5"),
            ("team-2", "gpt-5.5"),
            ("claude-sonnet-5", "default"),
        ] {
            assert!(!differs(named, seen, &Prices::builtin()), "{named} {seen}");
        }
    }

    #[test]
    fn another_version_line_size_or_snapshot_is_one() {
        for (named, seen) in [
            ("gemini-3.5-flash", "gemini-3.8-flash"),
            ("gemini-3.5-flash", "gemini-3.5-flash-lite"),
            ("claude-opus-5", "claude-opus-5-5"),
            ("claude-fable-5-2", "claude-opus-4-8"),
            ("claude-sonnet-5", "claude-opus-5-20260101"),
            ("claude-sonnet-5", "gpt-5"),
            ("gpt-5", "gpt-5-mini-2025-08-07"),
            ("gpt-6-sol", "openai/gpt-6-luna"),
            ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06"),
            ("qwen3:32b", "qwen3:8b"),
            ("deepseek-v3", "deepseek-v4"),
        ] {
            assert!(differs(named, seen, &Prices::builtin()), "{named} {seen}");
        }
    }
}
