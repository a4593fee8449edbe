//! Whether the named model did an attempt's work, at the named effort.

use evalctl_gateway::exposure::{Asked, SentEffort};
use evalctl_gateway::model::Prices;
use evalctl_record::{CallEnd, Mismatch, ModelCall};

use super::model_name::{differs, is_alias_of};

const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// What an arm's harness names.
pub struct Named<'a> {
    pub agent: &'a str,
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    /// The efforts that the agent can be given; none if it takes any.
    pub efforts: &'a [String],
    pub prices: &'a Prices,
}

impl Named<'_> {
    pub fn mismatches(&self, asked: &[Asked], calls: &[ModelCall]) -> Vec<Mismatch> {
        let work = self.main_conversation(asked);
        // An alias stands for the model that the agent first made of it.
        let first = work.first().and_then(|request| request.model.as_deref());
        let expected = match (self.model, first) {
            (Some(named), Some(first)) if is_alias_of(named, first) => Some(first),
            _ => self.model,
        };

        let mut found = Vec::new();
        for request in work {
            // A request that got no reply did no work.
            let replies = calls.iter().filter(|call| {
                call.requested_model == request.model && call.end == CallEnd::Complete
            });
            for reply in replies {
                let mismatch = self
                    .other_model(expected, reply)
                    .or_else(|| self.other_effort(&request.effort, reply));
                found.extend(mismatch.filter(|it| !found.contains(it)));
            }
        }
        if found.is_empty() {
            found.extend(self.other_served_effort(first, calls));
        }
        found
    }

    /// Titles, summaries and subagents may use any model. The work is what carries the user's
    /// prompt, with the agent's full set of tools.
    fn main_conversation<'a>(&self, asked: &'a [Asked]) -> Vec<&'a Asked> {
        let own = || asked.iter().filter(|it| !it.is_from_subagent);
        let mut starts = Vec::from_iter(own().filter(|it| !it.is_continuation));
        if starts.iter().any(|it| it.holds_a_prompt) {
            starts.retain(|it| it.holds_a_prompt);
        }
        let most_tools = starts.iter().map(|it| it.tools).max().unwrap_or(0);
        if let Some(first) = starts.iter().find(|it| 2 * it.tools > most_tools).copied() {
            starts.retain(|it| it.tools >= first.tools);
        } else if let Some(best) = starts.iter().max_by_key(|it| self.fit(it)).copied() {
            // With no tools to go by, the agent gets the benefit of the doubt.
            starts.retain(|it| it.opening == best.opening);
        }

        // A continuation does not show whose it is, unless no side call asked for the same.
        let is_side = |it: &&Asked| !it.is_continuation && !starts.contains(it);
        let side = Vec::from_iter(asked.iter().filter(is_side));
        let is_work = |it: &&Asked| match it.is_continuation {
            true => side.iter().all(|other| other.model != it.model),
            false => starts.contains(it),
        };
        own().filter(is_work).collect()
    }

    fn fit(&self, request: &Asked) -> (bool, bool) {
        let models = self.model.zip(request.model.as_deref());
        (
            !models.is_some_and(|(named, sent)| differs(named, sent, self.prices)),
            self.wrong_effort(&request.effort).is_none(),
        )
    }

    fn other_model(&self, expected: Option<&str>, reply: &ModelCall) -> Option<Mismatch> {
        let (sent, served) = (
            reply.requested_model.as_deref(),
            reply.served_model.as_deref(),
        );
        if let Some((named, sent)) = expected.zip(sent)
            && differs(named, sent, self.prices)
        {
            return Some(Mismatch {
                cause: format!("{} gave the work to {sent}, and not to {named}", self.agent),
                fix: format!("name {sent} if you mean it, or stop the agent from switching models"),
                with_variant: None,
            });
        }
        let served = served?;
        let mut meant = [sent, expected].into_iter().flatten();
        let meant = meant.find(|meant| differs(meant, served, self.prices))?;
        Some(Mismatch {
            cause: format!(
                "provider {} served {served} in place of {meant}",
                reply.provider
            ),
            fix: format!(
                "name {served} if you mean it, or turn off the provider's fallback or routing"
            ),
            with_variant: None,
        })
    }

    fn other_effort(&self, sent: &SentEffort, reply: &ModelCall) -> Option<Mismatch> {
        let (named, sent) = self.effort.zip(self.wrong_effort(sent))?;
        let model = reply.requested_model.as_deref().unwrap_or("its model");
        Some(Mismatch {
            cause: format!("{} sent {model} {sent}, and not effort {named}", self.agent),
            fix: "name an effort that this agent passes on to this model, or none".into(),
            with_variant: None,
        })
    }

    /// Side calls to the same model may have another effort, so one right reply is enough.
    fn other_served_effort(&self, model: Option<&str>, calls: &[ModelCall]) -> Option<Mismatch> {
        let of_model = calls
            .iter()
            .filter(|call| call.requested_model.as_deref() == model);
        let stated: Vec<_> = of_model
            .filter_map(|call| Some((&call.provider, call.served_effort.as_ref()?)))
            .collect();
        let is_wrong = |effort: &String| {
            let effort = SentEffort::Level(effort.to_lowercase());
            self.wrong_effort(&effort).is_some()
        };
        let (provider, served) = stated.first()?;
        let named = self.effort?;
        stated
            .iter()
            .all(|(_, effort)| is_wrong(effort))
            .then(|| Mismatch {
                cause: format!("provider {provider} served effort {served} in place of {named}"),
                fix: "name an effort that this provider has for this model".into(),
                with_variant: None,
            })
    }

    /// What was sent, in words, if it is known not to be the named effort.
    fn wrong_effort(&self, sent: &SentEffort) -> Option<String> {
        let named = level(self.effort?)?;
        match sent {
            SentEffort::Unknown => None,
            SentEffort::Absent => (named != "none").then(|| "no effort".to_owned()),
            SentEffort::Level(word) => {
                let sent = level(word)?;
                // An agent with fewer levels than the provider has may send its highest as either.
                let can_be_named = self.efforts.is_empty()
                    || self
                        .efforts
                        .iter()
                        .any(|effort| level(effort) == Some(sent));
                let is_translated =
                    !can_be_named && matches!((named, sent), ("max", "xhigh") | ("xhigh", "max"));
                (sent != named && !is_translated).then(|| format!("effort {word}"))
            }
            // Each agent has its own number for a level, so only one far out of range is wrong.
            SentEffort::Budget(tokens) => {
                let fits = match named {
                    "none" => *tokens <= 1_024,
                    "minimal" | "low" => *tokens <= 16_384,
                    "medium" => (1_025..=24_576).contains(tokens),
                    _ => *tokens >= 4_096,
                };
                (!fits).then(|| format!("a thinking budget of {tokens} tokens"))
            }
        }
    }
}

/// `None` for a word that only its agent knows the meaning of.
fn level(word: &str) -> Option<&'static str> {
    match word {
        "off" => Some("none"),
        "extra_high" => Some("xhigh"),
        _ => LEVELS.into_iter().find(|level| *level == word),
    }
}
