//! Checks a model's claims against the facts that they cite. Whatever cannot be borne out is dropped.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use evalctl_base::error::{Code, Error};
use evalctl_base::text::shorten;
use evalctl_record::{Claim, ComparisonVerdict, Record};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::digest::{Digest, Fact};
use crate::text::one_line;

/// Says what is wrong with the words of a suggested command, if anything.
pub type CommandCheck<'a> = &'a dyn Fn(&[String]) -> Result<(), String>;

const NUMBER_WORDS: [&str; 13] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
    "eleven", "twelve",
];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are valid")
}

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"((?:^|[\s(\[])[-+])?(\$)?(\d+(?:,\d{3})*(?:\.\d+)?)(%| percent\b|[km]\b)?")
});
static COUNT_OF: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(\d+)(?:/| of (?:those |the |its )?| out of )(\d+)"));
static NUMBER_WORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"\b({})\b( of \w+| out of)?",
        NUMBER_WORDS.join("|")
    ))
});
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
    // Models that take no schema like to wrap their JSON in prose or a fence.
    let json = reply.find('{').and_then(|start| {
        serde_json::Deserializer::from_str(&reply[start..])
            .into_iter::<Value>()
            .next()
    });
    let Some(Value::Array(proposed)) = json
        .and_then(Result::ok)
        .and_then(|mut json| json.get_mut("claims").map(Value::take))
    else {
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

/// The run's evals, harnesses and environments, the longest first, since one may hold another.
fn names(record: &Record) -> Vec<String> {
    let environments = record
        .evals
        .iter()
        .flat_map(|eval| &eval.environments)
        .map(|environment| &environment.name);
    let all = record
        .evals
        .iter()
        .map(|eval| &eval.name)
        .chain(record.harnesses.iter().map(|harness| &harness.id));
    let distinct: BTreeSet<_> = all
        .chain(environments)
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
        let facts: Vec<&Fact> = claim.cites.iter().map(find).collect::<Result<_, _>>()?;

        let command = claim
            .command
            .map(|command| command.trim().to_owned())
            .filter(|command| !command.is_empty());
        let quoted = QUOTED_COMMAND
            .captures_iter(&text)
            .filter_map(|found| found.get(1).or(found.get(2)));
        command
            .as_deref()
            .into_iter()
            .chain(quoted.map(|found| found.as_str()))
            .try_for_each(|line| self.check_command(line))?;

        let prose = QUOTED_COMMAND.replace_all(&text, "");
        let (claimed, named) = self.without_names(&prose);
        let (evidence, known) = self.without_names(
            &facts
                .iter()
                .map(|fact| fact.text.as_str())
                .collect::<Vec<_>>()
                .join("\n"),
        );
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
            facts: facts.iter().map(|fact| fact.text.clone()).collect(),
            attempts: attempts.into_iter().collect(),
            command,
        })
    }

    /// A reader will paste it into a shell, so it must be one evalctl command and nothing more.
    fn check_command(&self, line: &str) -> Result<(), String> {
        let is_plain = !line.contains(|c: char| c.is_control() || ";&|<>`$\\".contains(c));
        let words = shlex::split(line)
            .filter(|words| is_plain && words.first().is_some_and(|word| word == "evalctl"));
        let checked = words
            .ok_or("it is not one evalctl command".to_owned())
            .and_then(|words| (self.command_check)(&words));
        checked.map_err(|why| format!("suggests a command that would not work: {why}"))
    }

    /// The text in lower case without the run's names, whose digits are no figures; and the names that it held.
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

#[derive(PartialEq)]
struct Figure {
    value: f64,
    unit: char,
    negative: bool,
}

/// Each figure with its words, and whether it was written with a sign.
fn figures(text: &str) -> Vec<(Figure, String, bool)> {
    let figure = |found: regex::Captures| {
        let suffix = found.get(4).map(|unit| {
            if unit.as_str() == " percent" {
                '%'
            } else {
                unit.as_str().chars().next().unwrap_or(' ')
            }
        });
        let figure = Figure {
            value: found[3].replace(',', "").parse().ok()?,
            unit: found.get(2).map(|_| '$').or(suffix).unwrap_or(' '),
            negative: found
                .get(1)
                .is_some_and(|sign| sign.as_str().ends_with('-')),
        };
        Some((
            figure,
            found[0].trim_start_matches([' ', '(', '[']).to_owned(),
            found.get(1).is_some(),
        ))
    };
    NUMBER.captures_iter(text).filter_map(figure).collect()
}

/// Number words become digits. "one" is more often a pronoun, and counts only in "one of three".
fn with_digits(text: &str) -> String {
    let digits = |word: &str| {
        NUMBER_WORDS
            .iter()
            .position(|known| *known == word)
            .map(|number| number.to_string())
    };
    let replace = |found: &regex::Captures| {
        let tail = found.get(2).map_or("", |tail| tail.as_str());
        let whole = tail.strip_prefix(" of ");
        let counts = tail == " out of"
            || whole.is_some_and(|whole| whole.parse::<u64>().is_ok() || digits(whole).is_some());
        let tail = whole
            .and_then(digits)
            .map_or(tail.to_owned(), |whole| format!(" of {whole}"));
        if &found[1] == "one" && !counts {
            found[0].to_owned()
        } else {
            digits(&found[1]).unwrap_or_default() + &tail
        }
    };
    NUMBER_WORD.replace_all(text, replace).into_owned()
}

fn check_numbers(claimed: &str, evidence: &str) -> Result<(), String> {
    let claimed = with_digits(claimed);
    let known = figures(evidence);
    for (figure, words, signed) in figures(&claimed) {
        let matches = |fact: &Figure| {
            if signed {
                *fact == figure
            } else {
                (fact.value, fact.unit) == (figure.value, figure.unit)
            }
        };
        if !known.iter().any(|(fact, ..)| matches(fact)) {
            return Err(format!("gives the number {words}, which its facts do not"));
        }
    }
    let pairs = |text| {
        COUNT_OF
            .captures_iter(text)
            .map(|pair| format!("{} of {}", &pair[1], &pair[2]))
            .collect::<BTreeSet<_>>()
    };
    let mut known = pairs(evidence);
    // "failed 1 of 10" says the same as "passed 9 of 10".
    if claimed.contains("fail") {
        let rest = |pair: regex::Captures| {
            Some(format!(
                "{} of {}",
                pair[2]
                    .parse::<u64>()
                    .ok()?
                    .checked_sub(pair[1].parse().ok()?)?,
                &pair[2]
            ))
        };
        known.extend(COUNT_OF.captures_iter(evidence).filter_map(rest));
    }
    let claimed_pairs = pairs(&claimed);
    if let Some(pair) = claimed_pairs.difference(&known).next() {
        return Err(format!("gives the count {pair}, which its facts do not"));
    }
    Ok(())
}

fn check_verdicts(claimed: &str, facts: &[&Fact]) -> Result<(), String> {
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
