//! Checks that each number and count in a claim is among those of its facts.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::audit::pattern;

const NUMBER_WORDS: [&str; 13] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
    "eleven", "twelve",
];

/// The groups are the sign, a dollar sign, the digits and the unit.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"((?:^|[\s(\[])[-+])?(\$)?(\d+(?:,\d{3})*(?:\.\d+)?)(%| percent\b|[km]\b)?")
});
/// `9 of 10` or `9/10`.
static COUNT_OF: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(\d+)(?:/| of (?:those |the |its )?| out of )(\d+)"));
static NUMBER_WORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"\b({})\b( of \w+| out of)?",
        NUMBER_WORDS.join("|")
    ))
});

pub fn check_numbers(claimed: &str, evidence: &str) -> Result<(), String> {
    let claimed = with_digits(claimed);
    let known = figures(evidence);
    for figure in figures(&claimed) {
        if !known.iter().any(|fact| figure.is_borne_out_by(fact)) {
            return Err(format!(
                "gives the number {}, which its facts do not",
                figure.written
            ));
        }
    }

    let mut known_counts = counts(evidence);
    // "failed 1 of 10" says the same as "passed 9 of 10".
    if claimed.contains("fail") {
        known_counts.extend(
            COUNT_OF
                .captures_iter(evidence)
                .filter_map(|found| remainder(&found)),
        );
    }
    match counts(&claimed).difference(&known_counts).next() {
        Some(count) => Err(format!("gives the count {count}, which its facts do not")),
        None => Ok(()),
    }
}

struct Figure {
    value: f64,
    /// `$`, `%`, `k` or `m`.
    unit: Option<char>,
    sign: Option<char>,
    written: String,
}

impl Figure {
    fn parse(found: &Captures) -> Option<Self> {
        let unit = match found.get(4).map(|unit| unit.as_str()) {
            _ if found.get(2).is_some() => Some('$'),
            Some(" percent") => Some('%'),
            Some(unit) => unit.chars().next(),
            None => None,
        };
        Some(Self {
            value: found[3].replace(',', "").parse().ok()?,
            unit,
            sign: found.get(1).and_then(|sign| sign.as_str().chars().last()),
            written: found[0].trim_start_matches([' ', '(', '[']).to_owned(),
        })
    }

    fn is_negative(&self) -> bool {
        self.sign == Some('-')
    }

    /// A claim may leave the sign to its words, as in "fell by 20 points".
    fn is_borne_out_by(&self, fact: &Self) -> bool {
        let signs_agree = self.sign.is_none() || self.is_negative() == fact.is_negative();
        self.value == fact.value && self.unit == fact.unit && signs_agree
    }
}

fn figures(text: &str) -> Vec<Figure> {
    NUMBER
        .captures_iter(text)
        .filter_map(|found| Figure::parse(&found))
        .collect()
}

/// Each count, written as `9 of 10`.
fn counts(text: &str) -> BTreeSet<String> {
    COUNT_OF
        .captures_iter(text)
        .map(|found| format!("{} of {}", &found[1], &found[2]))
        .collect()
}

/// `1 of 10` for `9 of 10`.
fn remainder(count: &Captures) -> Option<String> {
    let part: u64 = count[1].parse().ok()?;
    let whole: u64 = count[2].parse().ok()?;
    Some(format!("{} of {}", whole.checked_sub(part)?, &count[2]))
}

/// Number words become digits.
fn with_digits(text: &str) -> String {
    NUMBER_WORD.replace_all(text, in_digits).into_owned()
}

fn in_digits(found: &Captures) -> String {
    let mut tail = found.get(2).map_or("", |tail| tail.as_str()).to_owned();
    let mut is_count = tail == " out of";
    if let Some(whole) = tail.strip_prefix(" of ") {
        if let Some(number) = value_of(whole) {
            tail = format!(" of {number}");
            is_count = true;
        } else {
            is_count = whole.parse::<u64>().is_ok();
        }
    }
    match value_of(&found[1]) {
        // "one" is more often a pronoun, and is a number only in a count such as "one of three".
        Some(number) if number != 1 || is_count => format!("{number}{tail}"),
        _ => found[0].to_owned(),
    }
}

fn value_of(word: &str) -> Option<usize> {
    NUMBER_WORDS.iter().position(|known| *known == word)
}
