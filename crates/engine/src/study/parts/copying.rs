//! Finds an edit that copies from a case. Such an edit raises the score, and helps no other task.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use evalctl_base::text::decode;
use evalctl_spec::Case;
use serde_json::Value;

/// This many words in a row are no coincidence.
const RUN: usize = 7;
/// A prompt with fewer words than this could be part of any advice.
const SHORTEST_PROMPT: usize = 3;

#[derive(Default)]
pub struct CaseTexts {
    /// By the hash of some words in a row, what they are part of.
    forbidden: HashMap<u64, &'static str>,
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn hash(words: &[String]) -> u64 {
    let mut hasher = DefaultHasher::new();
    words.hash(&mut hasher);
    hasher.finish()
}

/// Its runs of words, or the whole of a shorter text of at least `fewest`.
fn runs(text: &str, fewest: usize) -> Vec<u64> {
    let words = words(text);
    // A short word with no digit, such as "yes", is an answer only by chance.
    let is_plain =
        |it: &String| it.len() < 2 || it.len() < 5 && it.chars().all(char::is_alphabetic);
    if words.len() < fewest || matches!(&words[..], [only] if is_plain(only)) {
        return Vec::new();
    }
    words.windows(RUN.min(words.len())).map(hash).collect()
}

/// Every run of words in `text`, however short.
fn all_runs(text: &str) -> HashSet<u64> {
    let words = words(text);
    (1..=RUN)
        .flat_map(|length| words.windows(length).map(hash))
        .collect()
}

fn strings_in(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|it| strings_in(it, found)),
        Value::Object(keys) => keys.values().for_each(|it| strings_in(it, found)),
        _ => {}
    }
}

/// What its checks look for, and what its solution writes and says.
fn answers_of(case: &Case) -> Vec<String> {
    let mut answers = Vec::from_iter(case.vars.values().cloned());
    for check in case.checks() {
        strings_in(&serde_json::json!(check.kind), &mut answers);
    }
    for solution in case.turns.iter().filter_map(|turn| turn.solution.as_ref()) {
        answers.extend(solution.reply.clone());
        answers.extend(
            solution
                .files
                .files()
                .map(|(_, it)| decode(it).into_owned()),
        );
        strings_in(&serde_json::json!(solution.run), &mut answers);
    }
    answers
}

impl CaseTexts {
    /// `file` is the text under study. What it has already may be moved and reworded.
    pub fn of<'a>(cases: impl Iterator<Item = &'a Case>, file: &str) -> Self {
        let mut forbidden = HashMap::new();
        let mut cases_with: HashMap<u64, usize> = HashMap::new();
        let mut tests = HashSet::new();
        for case in cases {
            for prompt in case.turns.iter().filter_map(|turn| turn.prompt.as_ref()) {
                let runs = runs(&prompt.to_string(), SHORTEST_PROMPT);
                forbidden.extend(runs.into_iter().map(|it| (it, "a case's prompt")));
            }
            let hidden = case.checks().filter_map(|check| check.kind.hidden_files());
            tests.extend(
                hidden
                    .flat_map(|tree| tree.files())
                    .map(|(_, content)| content),
            );
            let answers = answers_of(case);
            for run in HashSet::<u64>::from_iter(answers.iter().flat_map(|it| runs(it, 1))) {
                *cases_with.entry(run).or_default() += 1;
            }
        }
        for content in tests {
            let runs = runs(&decode(content), SHORTEST_PROMPT);
            forbidden.extend(runs.into_iter().map(|it| (it, "a hidden test")));
        }
        // What several cases want is a convention, which is just what a rule should teach.
        for (run, _) in cases_with.into_iter().filter(|(_, count)| *count == 1) {
            forbidden.entry(run).or_insert("a case's answer");
        }
        for run in all_runs(file) {
            forbidden.remove(&run);
        }
        Self { forbidden }
    }

    /// What `text` copies from, if anything.
    pub fn source_of(&self, text: &str) -> Option<&'static str> {
        let sources = all_runs(text)
            .into_iter()
            .filter_map(|run| self.forbidden.get(&run));
        sources.max().copied()
    }
}
