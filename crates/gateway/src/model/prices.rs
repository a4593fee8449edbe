//! What models cost. A model that is not listed has no price, which is never taken for zero.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use evalctl_record::Usage;
use evalctl_spec::{self as spec, Project};
use regex::Regex;
use serde::Deserialize;

use super::meter::{Reading, Tokens};

/// Anthropic alone keeps a cache for an hour, at this multiple of the input price.
const HOUR_CACHE_FACTOR: f64 = 2.0;

/// A model's price, in US dollars for a million tokens.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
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
    /// The factor on all rates for each other way of serving a call, such as `fast`.
    #[serde(default)]
    pub tiers: BTreeMap<String, f64>,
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
    /// A project's own price. The rates that it leaves out keep the proportions of `like`.
    fn given(given: &spec::Price, like: Option<&Price>) -> Price {
        let in_proportion = |rate: fn(&Price) -> Option<f64>| {
            let like = like?;
            Some(rate(like)? / like.input * given.input)
        };
        let cache_write = given.cache_write.or(in_proportion(|it| it.cache_write));
        let for_an_hour = (given.input * HOUR_CACHE_FACTOR).max(cache_write.unwrap_or(0.0));
        Price {
            input: given.input,
            output: given.output,
            cache_read: given.cache_read.or(in_proportion(|it| it.cache_read)),
            cache_write,
            cache_write_1h: given.cache_write_1h.or(Some(for_an_hour)),
            long_prompt: None,
            tiers: like.map(|like| like.tiers.clone()).unwrap_or_default(),
        }
    }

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
    /// The fee for one search that a provider runs, in US dollars.
    web_search: f64,
    models: BTreeMap<String, Price>,
    /// Names that an agent turns into a listed model before it calls.
    aliases: Vec<String>,
    stated_by: Vec<String>,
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
            let price = Price::given(given, prices.nearest_listed(model));
            prices.overrides.insert(model.clone(), price);
        }
        prices
    }

    /// The price of `model`, which may carry a provider in front or a date behind.
    pub fn get(&self, model: &str) -> Option<&Price> {
        find(&self.overrides, model).or_else(|| find(&self.models, model))
    }

    /// The listed model itself, or else the one of its family whose name is most like it.
    fn nearest_listed(&self, model: &str) -> Option<&Price> {
        let bare = without_provider(model);
        let family = &bare[..=bare.find('-')?];
        let shared_start = |name: &str| {
            let pairs = name.bytes().zip(bare.bytes());
            pairs.take_while(|(a, b)| a == b).count()
        };
        let relatives = self.models.iter().filter(|it| it.0.starts_with(family));
        let nearest = relatives.max_by_key(|(name, _)| shared_start(name));
        find(&self.models, model).or(nearest.map(|(_, price)| price))
    }

    /// Whether an agent that is given this model will call one that has a price. For an alias, the
    /// gateway checks the model that is really asked for.
    pub fn covers(&self, model: &str) -> bool {
        let name = model.trim_end_matches("[1m]");
        self.get(model).is_some() || self.aliases.iter().any(|alias| alias == name)
    }

    /// Whether this provider says what each call cost, so that its models need no price.
    pub fn is_stated_by(&self, provider: &str) -> bool {
        self.stated_by.iter().any(|name| name == provider)
    }

    /// The cost of a call at the served model's price, or else the requested one's.
    pub fn usd(
        &self,
        served: Option<&str>,
        requested: Option<&str>,
        tokens: &Tokens,
    ) -> Option<f64> {
        Some(self.of_call(served, requested)?.usd(tokens))
    }

    fn of_call(&self, served: Option<&str>, requested: Option<&str>) -> Option<&Price> {
        let price_of = |model: Option<&str>| self.get(model?);
        price_of(served).or_else(|| price_of(requested))
    }

    /// All that a reply has used. What the provider says that it charged beats any list price.
    pub fn usage(&self, reading: &Reading, requested: Option<&str>) -> Option<Usage> {
        let tokens = reading.tokens?;
        let main = self.of_call(reading.model.as_deref(), requested);
        let priced = |price: Option<&Price>, tokens: &Tokens| {
            tokens.with_cost(price.map(|price| {
                let factors = reading.tiers.iter().filter_map(|it| price.tiers.get(*it));
                price.usd(tokens) * factors.product::<f64>()
            }))
        };
        let mut usage = priced(main, &tokens);
        for pass in &reading.side_passes {
            let price = pass.model.as_ref().map_or(main, |model| self.get(model));
            usage = usage + priced(price, &pass.tokens);
        }
        let fees = reading.web_searches as f64 * self.web_search;
        usage = usage + Tokens::default().with_cost(Some(fees));
        Some(Usage {
            usd: reading.usd.or(usage.usd),
            ..usage
        })
    }

    /// The cost of a sum over calls, which does not show whether any one prompt was long.
    pub(crate) fn usd_of_many_calls(&self, model: &str, usage: &Usage) -> Option<f64> {
        let price = Price {
            long_prompt: None,
            ..self.get(model)?.clone()
        };
        let tokens = Tokens {
            input: usage.input,
            cache_read: usage.cache_read,
            cache_write: usage.cache_write,
            cache_write_1h: 0,
            output: usage.output,
        };
        tokens.with_cost(Some(price.usd(&tokens))).usd
    }
}

fn without_provider(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

fn find<'a>(table: &'a BTreeMap<String, Price>, model: &str) -> Option<&'a Price> {
    static SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(-\d{8}|-\d{4}-\d\d-\d\d|\[1m\])$").expect("the pattern is valid")
    });
    let bare = without_provider(model);
    table.get(model).or_else(|| table.get(bare)).or_else(|| {
        let undated = SUFFIX.replace(bare, "");
        // Routers write Anthropic's `4-6` as `4.6`.
        let dashed = || table.get(&undated.replace('.', "-"));
        table.get(undated.as_ref()).or_else(dashed)
    })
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

    fn with_own(model: &str, price: spec::Price) -> Price {
        let mut project = Project::default();
        project.prices.insert(model.into(), price);
        let dated = format!("{model}-20260630");
        Prices::of(&project).get(&dated).unwrap().clone()
    }

    #[test]
    fn rates_that_a_project_leaves_out_follow_the_nearest_listed_model() {
        let given = spec::Price {
            input: 20.0,
            output: 1.0,
            ..Default::default()
        };
        for (model, cache_read, cache_write) in [
            ("claude-sonnet-5", Some(2.0), Some(25.0)),
            ("claude-opus-5-9", Some(1.0), Some(25.0)),
            ("gpt-4o", Some(10.0), None),
            ("home-made", None, None),
        ] {
            let price = with_own(model, given);
            assert_eq!(
                (price.input, price.cache_read, price.cache_write),
                (20.0, cache_read, cache_write),
                "{model}"
            );
            assert_eq!(price.cache_write_1h, Some(40.0));
        }

        let stated = spec::Price {
            cache_read: Some(3.0),
            cache_write_1h: Some(7.0),
            ..given
        };
        let price = with_own("claude-sonnet-5", stated);
        assert_eq!(
            (price.cache_read, price.cache_write_1h),
            (Some(3.0), Some(7.0))
        );
    }

    #[test]
    fn a_routers_spelling_has_a_price_and_an_alias_is_only_covered() {
        let prices = Prices::builtin();
        assert_eq!(
            prices.get("anthropic/claude-sonnet-4.6").unwrap(),
            prices.get("claude-sonnet-4-6").unwrap()
        );
        assert!(prices.covers("sonnet[1m]") && prices.get("sonnet").is_none());
        assert!(!prices.covers("sonet"));
    }
}
