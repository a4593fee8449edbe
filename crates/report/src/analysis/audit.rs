//! Checks a model's claims against the facts that they cite. Whatever cannot be borne out is
//! dropped.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use evalctl_base::error::{Code, Error};
use evalctl_base::text::shorten;
use evalctl_record::{Claim, ComparisonVerdict, Record};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::digest::{Digest, NumberedFact};
use super::numbers::check_numbers;
use crate::text::one_line;

/// Says what is wrong with the words of a suggested command, if anything.
pub type CommandCheck<'a> = &'a dyn Fn(&[String]) -> Result<(), String>;

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are valid")
}

static CITATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\s*[\[(]F\d+(?:,\s*F\d+)*[\])]"));
static QUOTED_COMMAND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"`(evalctl [^`]*)`|(evalctl \w+(?: \S+)*? --[\w-]+)"));

#[derive(Deserialize)]
struct Proposed {
    text: String,
    #[serde(default)]
    cites: Vec<String>,
    #[serde(default)]
    command: Option<String>,
}

/// The claims of `reply` that hold, and why each other was dropped.
pub fn audit(
    reply: &str,
    digest: &Digest,
    record: &Record,
    command_check: CommandCheck,
) -> Result<(Vec<Claim>, Vec<String>), Error> {
    let Some(proposed) = proposed_claims(reply) else {
        let error = Error::new(
            Code::Provider,
            format!(
                "the model's reply is no list of claims: {:?}",
                shorten(reply, 200)
            ),
        );
        return Err(error.hint("try again, or name another model with --model"));
    };
    let auditor = Auditor {
        digest,
        names: names(record),
        command_check,
    };
    let mut claims = Vec::new();
    let mut dropped = Vec::new();
    for (index, claim) in proposed.into_iter().enumerate() {
        let claim = serde_json::from_value(claim)
            .map_err(|_| "is not in the form that was asked for".to_owned());
        match claim.and_then(|claim| auditor.check(claim)) {
            Ok(claim) => claims.push(claim),
            Err(why) => dropped.push(one_line(&format!("claim {} {why}", index + 1))),
        }
    }
    Ok((claims, dropped))
}

fn proposed_claims(reply: &str) -> Option<Vec<Value>> {
    // Models that take no schema like to wrap their JSON in prose or a fence.
    let json = &reply[reply.find('{')?..];
    let mut document: Value = serde_json::Deserializer::from_str(json)
        .into_iter()
        .next()?
        .ok()?;
    match document.get_mut("claims")?.take() {
        Value::Array(claims) => Some(claims),
        _ => None,
    }
}

/// The run's evals, harnesses and environments, the longest first, since one may hold another.
fn names(record: &Record) -> Vec<String> {
    let mut all: Vec<_> = record
        .harnesses
        .iter()
        .map(|harness| harness.id.as_str())
        .collect();
    for eval in &record.evals {
        all.push(&eval.name);
        all.extend(
            eval.environments
                .iter()
                .map(|environment| environment.name.as_str()),
        );
    }
    let distinct: BTreeSet<_> = all
        .into_iter()
        .map(|name| one_line(name).to_lowercase())
        .collect();
    let mut names: Vec<_> = distinct
        .into_iter()
        .filter(|name| !name.is_empty())
        .collect();
    names.sort_by_key(|name| std::cmp::Reverse(name.len()));
    names
}

struct Auditor<'a> {
    digest: &'a Digest,
    names: Vec<String>,
    command_check: CommandCheck<'a>,
}

impl Auditor<'_> {
    fn check(&self, claim: Proposed) -> Result<Claim, String> {
        let text = one_line(&CITATION.replace_all(&claim.text, ""));
        if text.is_empty() {
            return Err("says nothing".into());
        }
        if claim.cites.is_empty() {
            return Err("cites no fact".into());
        }
        let find = |id: &String| {
            let fact = self
                .digest
                .facts
                .iter()
                .find(|fact| fact.id.eq_ignore_ascii_case(id.trim()));
            fact.ok_or_else(|| format!("cites {}, which is no fact", shorten(id, 20)))
        };
        let facts: Vec<&NumberedFact> = claim.cites.iter().map(find).collect::<Result<_, _>>()?;

        let command = claim
            .command
            .map(|command| command.trim().to_owned())
            .filter(|command| !command.is_empty());
        if let Some(command) = &command {
            self.check_command(command)?;
        }
        for found in QUOTED_COMMAND.captures_iter(&text) {
            if let Some(quoted) = found.get(1).or(found.get(2)) {
                self.check_command(quoted.as_str())?;
            }
        }

        // The numbers in a command are no claims about the run.
        let prose = QUOTED_COMMAND.replace_all(&text, "");
        let (claimed, named) = self.without_names(&prose);
        let fact_texts: Vec<_> = facts.iter().map(|fact| fact.text.clone()).collect();
        let (evidence, known) = self.without_names(&fact_texts.join("\n"));
        if let Some(name) = named.difference(&known).next() {
            return Err(format!("names {name}, which its facts do not"));
        }
        check_numbers(&claimed, &evidence)?;
        check_verdicts(&claimed, &facts)?;

        let evals: BTreeSet<_> = facts.iter().filter_map(|fact| fact.eval.as_ref()).collect();
        let attempts: BTreeSet<_> = facts
            .iter()
            .flat_map(|fact| fact.attempts.iter().copied())
            .collect();
        Ok(Claim {
            text,
            eval: if evals.len() == 1 {
                evals.first().map(|eval| (*eval).clone())
            } else {
                None
            },
            facts: fact_texts,
            attempts: attempts.into_iter().collect(),
            attempts_by_fact: facts.iter().map(|fact| fact.attempts.clone()).collect(),
            command,
        })
    }

    /// A reader will paste it into a shell, so it must be one evalctl command and nothing more.
    fn check_command(&self, line: &str) -> Result<(), String> {
        let is_plain = !line.contains(|c: char| c.is_control() || ";&|<>`$\\".contains(c));
        let words = shlex::split(line).unwrap_or_default();
        let checked = if is_plain && words.first().is_some_and(|word| word == "evalctl") {
            (self.command_check)(&words)
        } else {
            Err("it is not one evalctl command".to_owned())
        };
        checked.map_err(|why| format!("suggests a command that would not work: {why}"))
    }

    /// The text in lower case without the run's names, whose digits are no figures; and the names
    /// that it held.
    fn without_names(&self, text: &str) -> (String, BTreeSet<&str>) {
        let mut text = text.to_lowercase().replace('−', "-");
        let mut found = BTreeSet::new();
        let in_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
        for name in &self.names {
            let whole = |at: &usize| {
                !text[..*at].ends_with(in_word) && !text[at + name.len()..].starts_with(in_word)
            };
            let places: Vec<_> = text
                .match_indices(name.as_str())
                .map(|(at, _)| at)
                .filter(whole)
                .collect();
            for at in places.into_iter().rev() {
                text.replace_range(at..at + name.len(), "_");
                found.insert(name.as_str());
            }
        }
        (text, found)
    }
}

fn check_verdicts(claimed: &str, facts: &[&NumberedFact]) -> Result<(), String> {
    // "It is not clear whether it helped" asserts no verdict.
    static DOUBT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:whether|if)\b[^.;]*"));
    let asserted = DOUBT.replace_all(claimed, "");
    let verdicts = [
        (ComparisonVerdict::Helped, ["helped", "helps"]),
        (ComparisonVerdict::Hurt, ["hurt", "harmed"]),
        (ComparisonVerdict::NoEffect, ["no effect", "no difference"]),
    ];
    for (verdict, words) in verdicts {
        if words.iter().any(|word| asserted.contains(word))
            && !facts.iter().any(|fact| fact.verdict == Some(verdict))
        {
            return Err(format!(
                "says \"{verdict}\", which is not the verdict of its facts"
            ));
        }
    }
    Ok(())
}
