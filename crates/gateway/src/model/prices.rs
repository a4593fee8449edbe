//! What models cost. A model that is not listed has no price, which is never taken for zero.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use evalctl_spec::{self as spec, Project};
use regex::Regex;
use serde::Deserialize;

use super::meter::Tokens;

/// A model's price, in US dollars for a million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// Input that is neither read from the cache nor written to it.
    pub input: f64,
    /// Output, reasoning included.
    pub output: f64,
    /// Input read from the cache. Defaults to `input`.
    pub cache_read: Option<f64>,
    /// Input written to the cache. Defaults to `input`.
    pub cache_write: Option<f64>,
    /// Input written to a cache that lasts an hour. Defaults to `cache_write`.
    pub cache_write_1h: Option<f64>,
    /// Higher rates for calls with a long prompt.
    pub long_prompt: Option<LongPrompt>,
}

/// Rates that apply to the whole of a call whose prompt is long.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LongPrompt {
    /// The number of prompt tokens above which they apply.
    pub above: u64,
    /// The factor on all input rates.
    pub input_factor: f64,
    /// The factor on the output rate.
    pub output_factor: f64,
}

impl Price {
    /// The cost of one call, in US dollars.
    pub fn usd(&self, tokens: &Tokens) -> f64 {
        let cache_write = self.cache_write.unwrap_or(self.input);
        let for_an_hour = tokens.cache_write_1h.min(tokens.cache_write);
        let input = tokens.input as f64 * self.input
            + tokens.cache_read as f64 * self.cache_read.unwrap_or(self.input)
            + (tokens.cache_write - for_an_hour) as f64 * cache_write
            + for_an_hour as f64 * self.cache_write_1h.unwrap_or(cache_write);
        let output = tokens.output as f64 * self.output;
        match self.long_prompt.filter(|long| tokens.prompt() > long.above) {
            Some(long) => (input * long.input_factor + output * long.output_factor) / 1e6,
            None => (input + output) / 1e6,
        }
    }
}

/// The built-in price table with a project's `[prices]` over it.
#[derive(Debug, Clone, Deserialize)]
pub struct Prices {
    /// The day on which the built-in table was checked.
    pub as_of: String,
    models: BTreeMap<String, Price>,
    /// Names that an agent turns into a listed model before it calls.
    aliases: Vec<String>,
    #[serde(skip)]
    overrides: BTreeMap<String, Price>,
}

impl Prices {
    pub fn builtin() -> Prices {
        toml::from_str(include_str!("prices.toml")).expect("the built-in price table is valid")
    }

    pub fn of(project: &Project) -> Prices {
        let mut prices = Prices::builtin();
        for (model, given) in &project.prices {
            let spec::Price {
                input,
                output,
                cache_read,
                cache_write,
            } = *given;
            let price = Price {
                input,
                output,
                cache_read,
                cache_write,
                ..Price::default()
            };
            prices.overrides.insert(model.clone(), price);
        }
        prices
    }

    /// The price of `model`, which may carry a provider in front or a date behind.
    pub fn get(&self, model: &str) -> Option<&Price> {
        static SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(-\d{8}|-\d{4}-\d\d-\d\d|\[1m\])$").expect("the pattern is valid")
        });
        let bare = model.rsplit('/').next().unwrap_or(model);
        let undated = SUFFIX.replace(bare, "");
        let names = [model, bare, &undated];
        [&self.overrides, &self.models]
            .into_iter()
            .find_map(|table| names.iter().find_map(|name| table.get(*name)))
    }

    /// Whether an agent that is given this model will call one that has a price. For an alias, the
    /// gateway checks the model that is really asked for.
    pub fn covers(&self, model: &str) -> bool {
        let name = model.trim_end_matches("[1m]");
        self.get(model).is_some() || self.aliases.iter().any(|alias| alias == name)
    }

    /// The cost of a call at the served model's price, or else the requested one's.
    pub fn usd(
        &self,
        served: Option<&str>,
        requested: Option<&str>,
        tokens: &Tokens,
    ) -> Option<f64> {
        let price_of = |model: Option<&str>| self.get(model?);
        let price = price_of(served).or_else(|| price_of(requested))?;
        Some(price.usd(tokens))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKENS: Tokens = Tokens {
        input: 100,
        cache_read: 40,
        cache_write: 30,
        cache_write_1h: 10,
        output: 20,
    };

    #[test]
    fn each_bucket_has_its_own_rate() {
        let usd = Prices::builtin()
            .usd(Some("claude-sonnet-5-20260630"), None, &TOKENS)
            .unwrap();
        assert!(
            (usd * 1e6 - (200.0 + 8.0 + 50.0 + 40.0 + 200.0)).abs() < 1e-6,
            "{usd}"
        );
    }

    #[test]
    fn a_long_prompt_raises_the_whole_call() {
        let tokens = Tokens {
            input: 300_000,
            output: 1_000,
            ..Default::default()
        };
        let usd = Prices::builtin()
            .usd(None, Some("openai/gpt-6.3-astra"), &tokens)
            .unwrap();
        assert!((usd - (0.3 * 16.0 + 0.001 * 60.0)).abs() < 1e-9, "{usd}");
    }

    #[test]
    fn a_model_never_borrows_a_neighbours_price() {
        assert_eq!(
            Prices::builtin().usd(Some("claude-sonnet-5-9"), Some("claude"), &TOKENS),
            None
        );
    }

    #[test]
    fn the_project_overrides_the_table() {
        let mut project = Project::default();
        project.prices.insert(
            "claude-sonnet-5".into(),
            spec::Price {
                input: 1e6,
                ..Default::default()
            },
        );
        assert_eq!(
            Prices::of(&project).usd(Some("claude-sonnet-5-20260630"), None, &TOKENS),
            Some(170.0)
        );
    }
}
