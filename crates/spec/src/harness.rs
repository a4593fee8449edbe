//! Harnesses as users name them, and how a variant changes one.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::{Location, hash};

pub(crate) const VERSION_RULE: &str =
    "a version starts with a digit, and holds only letters, digits, `.`, `+` and `-`";

/// Ends the name of a harness that has web search.
const WITH_SEARCH: &str = "+web_search";

/// An agent with a model, as a user names it. Whether the agent exists is for the catalog to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HarnessChoice {
    pub agent: String,
    /// The agent's version, in place of the one that its harness file pins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// Leave the provider's own web search and fetch tools on.
    pub web_search: bool,
    #[serde(skip)]
    pub at: Location,
}

/// A version reaches an install script, so it may hold nothing that a shell would act on.
pub(crate) fn is_version(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".+-".contains(c);
    text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(is_allowed)
}

/// Reads `agent@version:model@effort+web_search`, where all but the agent may be left out. The model may hold
/// colons, slashes, and an `@` that is followed by more than letters, as dated model names are.
impl FromStr for HarnessChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let mut choice = Self::default();
        let mut agent = text;
        if let Some(before) = agent.strip_suffix(WITH_SEARCH) {
            choice.web_search = true;
            agent = before;
        }
        if let Some((before, effort)) = agent.rsplit_once('@')
            && !effort.is_empty()
            && effort.chars().all(|c| c.is_ascii_lowercase())
        {
            choice.effort = Some(effort.to_owned());
            agent = before;
        }
        if let Some((before, model)) = agent.split_once(':') {
            choice.model = Some(model.trim().to_owned());
            agent = before;
        }
        if let Some((before, version)) = agent.split_once('@') {
            choice.version = Some(version.trim().to_owned());
            agent = before;
        }
        choice.agent = agent.trim().to_owned();

        let is_one_word = |part: &str| !part.is_empty() && !part.contains([' ', ',']);
        if !is_one_word(&choice.agent) || !choice.model.as_deref().is_none_or(is_one_word) {
            return Err(format!(
                "`{text}` is not a harness: write `agent` or `agent:model`"
            ));
        }
        if !choice.version.as_deref().is_none_or(is_version) {
            return Err(format!("`{text}` is not a harness: {VERSION_RULE}"));
        }
        Ok(choice)
    }
}

/// The harness's name in plans and records: `agent@version:model@effort+web_search`.
impl fmt::Display for HarnessChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.agent)?;
        if let Some(version) = &self.version {
            write!(formatter, "@{version}")?;
        }
        if let Some(model) = &self.model {
            write!(formatter, ":{model}")?;
        }
        if let Some(effort) = &self.effort {
            write!(formatter, "@{effort}")?;
        }
        if self.web_search {
            formatter.write_str(WITH_SEARCH)?;
        }
        Ok(())
    }
}

/// What a variant changes in each of the eval's harnesses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HarnessChange {
    /// With an agent, the change names a whole harness, and keeps nothing of the eval's.
    pub agent: Option<String>,
    pub version: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    #[serde(serialize_with = "hash::switch")]
    pub web_search: Option<bool>,
    #[serde(skip)]
    pub at: Location,
}

impl HarnessChange {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The harness that the variant runs where the control runs `base`.
    pub fn apply(&self, base: &HarnessChoice) -> HarnessChoice {
        if self.is_empty() {
            return base.clone();
        }
        let kept = match &self.agent {
            Some(agent) => HarnessChoice {
                agent: agent.clone(),
                ..HarnessChoice::default()
            },
            None => base.clone(),
        };
        HarnessChoice {
            agent: kept.agent,
            version: self.version.clone().or(kept.version),
            model: self.model.clone().or(kept.model),
            effort: self.effort.clone().or(kept.effort),
            web_search: self.web_search.unwrap_or(kept.web_search),
            at: self.at.clone(),
        }
    }

    /// The one change that does what `earlier` and then this one do.
    pub(crate) fn after(self, earlier: Self) -> Self {
        if self.agent.is_some() {
            return self;
        }
        Self {
            agent: earlier.agent,
            version: self.version.or(earlier.version),
            model: self.model.or(earlier.model),
            effort: self.effort.or(earlier.effort),
            web_search: self.web_search.or(earlier.web_search),
            at: self.at,
        }
    }
}
