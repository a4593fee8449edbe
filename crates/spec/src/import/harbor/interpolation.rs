//! Fills `$NAME` and `${NAME}` as Compose does, without ever reading a value of the host's into the
//! task.

use std::collections::BTreeMap;

use crate::Secret;

#[derive(Debug, PartialEq, Eq)]
pub enum Filled {
    Text(String),
    /// It is the value of this variable of the host, which needs the user's consent.
    FromHost(String),
}

/// What a name may stand for. The task's own come first, then the host's, then the defaults.
pub struct Variables {
    pub of_task: BTreeMap<String, String>,
    /// The task's own that it takes from the host.
    pub secrets: Vec<Secret>,
    pub defaults: BTreeMap<String, String>,
}

impl Variables {
    pub fn is_set_by_task(&self, name: &str) -> bool {
        self.of_task.contains_key(name) || self.secrets.iter().any(|secret| secret.name == name)
    }

    /// The error names what cannot be honoured.
    pub fn fill(&self, template: &str) -> Result<Filled, String> {
        let mut text = String::new();
        let mut from_host = Vec::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('$') {
            text += before;
            let (filled, length) = self.substitution(after)?;
            match filled {
                Filled::Text(more) => text += &more,
                Filled::FromHost(variable) => from_host.push(variable),
            }
            rest = &after[length..];
        }
        text += rest;
        match &from_host[..] {
            [] => Ok(Filled::Text(text)),
            [variable] if text.is_empty() => Ok(Filled::FromHost(variable.clone())),
            [variable, ..] => Err(format!(
                "the host's `{variable}` as a part of a longer value"
            )),
        }
    }

    /// What the text after a `$` gives, and how much of it that takes.
    fn substitution(&self, text: &str) -> Result<(Filled, usize), String> {
        let Some(inner) = text.strip_prefix('{') else {
            return Ok(match name_at(text) {
                "" => (Filled::Text("$".into()), usize::from(text.starts_with('$'))),
                name => (self.required(name), name.len()),
            });
        };
        let invalid = || "a `${` that Compose would refuse too".to_owned();
        let inner = &inner[..closing_brace(inner).ok_or_else(invalid)?];
        let name = name_at(inner);
        let rule = &inner[name.len()..];
        // With a colon, an empty value counts as none.
        let (rule, allows_empty) = rule
            .strip_prefix(':')
            .map_or((rule, true), |rule| (rule, false));
        let value = self.value(name, allows_empty);
        let filled = match (rule.split_at_checked(1), value) {
            _ if name.is_empty() => return Err(invalid()),
            (None, _) if rule.is_empty() && allows_empty => self.required(name),
            (Some(("-" | "?", _)), Some(value)) => value,
            (Some(("?", _)), None) => Filled::FromHost(name.to_owned()),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => self.fill(other)?,
            (Some(("+", _)), None) => Filled::Text(String::new()),
            _ => return Err(invalid()),
        };
        Ok((filled, inner.len() + 2))
    }

    /// What nothing sets is asked of the host, so that its absence is reported before the run.
    fn required(&self, name: &str) -> Filled {
        self.value(name, true)
            .unwrap_or_else(|| Filled::FromHost(name.to_owned()))
    }

    fn value(&self, name: &str, allows_empty: bool) -> Option<Filled> {
        let known =
            |text: &String| (allows_empty || !text.is_empty()).then(|| Filled::Text(text.clone()));
        if let Some(text) = self.of_task.get(name) {
            return known(text);
        }
        if let Some(secret) = self.secrets.iter().find(|secret| secret.name == name) {
            return Some(Filled::FromHost(secret.from_env.clone()));
        }
        match std::env::var_os(name) {
            Some(value) if value.is_empty() => known(&String::new()),
            Some(_) => Some(Filled::FromHost(name.to_owned())),
            None => known(self.defaults.get(name)?),
        }
    }
}

fn name_at(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return "";
    }
    &text[..end.unwrap_or(text.len())]
}

/// Where the `}` is that closes the brace before `text`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (offset, c) in text.char_indices() {
        match c {
            '{' => depth += 1,
            '}' if depth == 0 => return Some(offset),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}
