//! Each format's usage, as counts that do not overlap.

use evalctl_record::Usage;
use serde_json::Value;

use crate::model::Wire;

/// One call's tokens. The four main counts do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour, and costs more.
    pub cache_write_1h: u64,
    pub output: u64,
}

impl Tokens {
    pub fn prompt(&self) -> u64 {
        self.input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
    }

    pub fn with_cost(&self, usd: Option<f64>) -> Usage {
        let Tokens {
            input,
            cache_read,
            cache_write,
            output,
            ..
        } = *self;
        Usage {
            input,
            cache_read,
            cache_write,
            output,
            usd: usd.map(|usd| (usd * 1e9).round() / 1e9),
        }
    }

    /// The usage in a reply, or in one of its events. `before` is what earlier events said.
    pub(super) fn read(wire: Option<Wire>, body: &Value, before: Tokens) -> Option<Tokens> {
        let usage = &body["usage"];
        let tokens = match wire {
            Some(Wire::Anthropic) => anthropic(usage, before),
            Some(Wire::Responses) => openai(usage, "input_tokens", "output_tokens")?,
            Some(Wire::Chat) => openai(usage, "prompt_tokens", "completion_tokens")?,
            Some(Wire::Gemini) => gemini(&body["usageMetadata"])?,
            None => ai_sdk(usage)?,
        };
        // No call takes no tokens. Zeros come from a server that does not count.
        (tokens != Tokens::default()).then_some(tokens)
    }

    /// From a provider that counts cached tokens inside the prompt's total.
    fn inclusive(prompt: u64, cache_read: u64, cache_write: u64, output: u64) -> Tokens {
        let input = prompt
            .saturating_sub(cache_read)
            .saturating_sub(cache_write);
        Tokens {
            input,
            cache_read,
            cache_write,
            cache_write_1h: 0,
            output,
        }
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// For a count that servers give under different names.
fn count_of_any<const N: usize>(values: [&Value; N]) -> u64 {
    values.into_iter().map(count).max().unwrap_or(0)
}

pub(super) fn anthropic(usage: &Value, before: Tokens) -> Tokens {
    // The closing event may leave out, or zero, what the opening one said.
    let newer = |value: &Value, old| value.as_u64().filter(|new| *new > 0).unwrap_or(old);
    Tokens {
        input: newer(&usage["input_tokens"], before.input),
        cache_read: newer(&usage["cache_read_input_tokens"], before.cache_read),
        cache_write: newer(&usage["cache_creation_input_tokens"], before.cache_write),
        cache_write_1h: newer(
            &usage["cache_creation"]["ephemeral_1h_input_tokens"],
            before.cache_write_1h,
        ),
        output: newer(&usage["output_tokens"], before.output),
    }
}

fn openai(usage: &Value, prompt_field: &str, output_field: &str) -> Option<Tokens> {
    let prompt = usage[prompt_field].as_u64()?;
    let details = &usage[format!("{prompt_field}_details")];
    // Some compatible servers leave reasoning out of the output, and show it only in the total.
    let output = count(&usage[output_field]);
    let reasoning = usage[format!("{output_field}_details")]["reasoning_tokens"].as_u64();
    let beside = count(&usage["total_tokens"])
        .saturating_sub(prompt)
        .saturating_sub(output)
        .min(reasoning.unwrap_or(u64::MAX));
    let cache_read = count_of_any([
        &details["cached_tokens"],
        &usage["cached_tokens"],
        &usage["num_cached_tokens"],
        &usage["prompt_cache_hit_tokens"],
    ]);
    let cache_write = count_of_any([
        &details["cache_write_tokens"],
        &details["cache_creation_tokens"],
        &usage["cache_creation_input_tokens"],
    ]);
    Some(Tokens::inclusive(
        prompt,
        cache_read,
        cache_write,
        output.saturating_add(beside),
    ))
}

fn gemini(usage: &Value) -> Option<Tokens> {
    let prompt = usage["promptTokenCount"]
        .as_u64()?
        .saturating_add(count(&usage["toolUsePromptTokenCount"]));
    let output =
        count(&usage["candidatesTokenCount"]).saturating_add(count(&usage["thoughtsTokenCount"]));
    Some(Tokens::inclusive(
        prompt,
        count(&usage["cachedContentTokenCount"]),
        0,
        output,
    ))
}

/// The AI SDK's own format, which Vercel's gateway speaks.
fn ai_sdk(usage: &Value) -> Option<Tokens> {
    let input = &usage["inputTokens"];
    let output = count(&usage["outputTokens"]["total"]);
    Some(Tokens::inclusive(
        input["total"].as_u64()?,
        count(&input["cacheRead"]),
        count(&input["cacheWrite"]),
        output,
    ))
}
