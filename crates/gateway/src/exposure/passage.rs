//! Cuts a text into passages that can be found again after an agent has reflowed it, numbered its
//! lines, or nested it in JSON or XML.

use std::collections::HashMap;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;

const PASSAGE_CHARACTERS: usize = 48;
/// A shorter line is in every request.
const SHORTEST_LINE: usize = 4;

/// A piece of one line. It never spans two, since a line number may come between them.
#[derive(Clone, Copy)]
pub(super) struct Passage {
    /// Equal passages of different texts share it.
    pub id: usize,
    pub length: usize,
    /// Its line holds what agents take for an import or a variable.
    pub may_be_rewritten: bool,
}

/// Gathers the passages of several texts, to be searched for together.
#[derive(Default)]
pub(super) struct Passages(HashMap<String, usize>);

impl Passages {
    pub fn add(&mut self, text: &str) -> Vec<Passage> {
        let mut passages = Vec::new();
        for line in without_asides(text).lines() {
            let characters: Vec<char> = essence(without_bullet(line)).chars().collect();
            if characters.len() < SHORTEST_LINE || !characters.iter().any(|c| c.is_alphanumeric()) {
                continue;
            }
            let may_be_rewritten = line.contains(['@', '$']) || line.contains("{{");
            let length = PASSAGE_CHARACTERS.min(characters.len());
            for start in (0..characters.len()).step_by(length) {
                // The last passage overlaps the one before, so that it is as long as the others.
                let start = start.min(characters.len() - length);
                let next_id = self.0.len();
                let passage = String::from_iter(&characters[start..start + length]);
                passages.push(Passage {
                    id: *self.0.entry(passage).or_insert(next_id),
                    length,
                    may_be_rewritten,
                });
            }
        }
        passages
    }

    pub fn into_finder(self) -> Finder {
        let mut by_id = Vec::from_iter(self.0);
        by_id.sort_by_key(|(_, id)| *id);
        Finder {
            count: by_id.len(),
            automaton: AhoCorasick::new(by_id.iter().map(|(passage, _)| passage)).ok(),
        }
    }
}

pub(super) struct Finder {
    /// How many different passages there are.
    pub count: usize,
    automaton: Option<AhoCorasick>,
}

impl Finder {
    /// The ids of the passages that `text` holds.
    pub fn find_in(&self, text: &str) -> Vec<usize> {
        match &self.automaton {
            Some(automaton) if self.count > 0 => automaton
                .find_overlapping_iter(&essence(text))
                .map(|hit| hit.pattern().as_usize())
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// A whole text, to be looked for in files.
pub struct WholeText {
    essence: String,
    longest_word: String,
    longest_line: String,
}

impl WholeText {
    /// `None` for a text so short that any file might hold it.
    pub fn of(text: &str) -> Option<WholeText> {
        let text = without_asides(text);
        let words = || text.split(|c: char| !c.is_alphanumeric());
        let longest_word = words().max_by_key(|word| word.len())?;
        let longest_line = text.lines().map(without_bullet).max_by_key(|it| it.len())?;
        // Some scripts put no space between words.
        if words().filter(|word| !word.is_empty()).count() < 2 && longest_word.len() < 24 {
            return None;
        }
        Some(WholeText {
            essence: lines_of(&text).collect(),
            longest_word: longest_word.to_owned(),
            longest_line: longest_line.trim_end().to_owned(),
        })
    }

    /// What to give a search that goes line by line.
    pub fn longest_line(&self) -> &str {
        &self.longest_line
    }

    /// Whether all of it is in `file`, on lines of its own, however they are wrapped.
    pub fn stands_in(&self, file: &str) -> bool {
        if file.len() < self.essence.len() || !file.contains(&self.longest_word) {
            return false;
        }
        let mut joined = String::new();
        let mut breaks = vec![0];
        for line in lines_of(&without_asides(file)) {
            joined += &line;
            breaks.push(joined.len());
        }
        breaks.iter().any(|&start| {
            joined[start..].starts_with(&self.essence)
                && breaks.binary_search(&(start + self.essence.len())).is_ok()
        })
    }
}

fn lines_of(text: &str) -> impl Iterator<Item = String> {
    text.lines().map(|line| essence(without_bullet(line)))
}

fn without_bullet(line: &str) -> &str {
    line.trim_start_matches(|c: char| c.is_whitespace() || "-*+#>".contains(c))
}

/// Agents keep front matter and HTML comments from the model.
fn without_asides(text: &str) -> String {
    static ASIDE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)\A\u{feff}?---\r?\n.*?\n---\r?\n|<!--.*?-->")
            .expect("the pattern is valid")
    });
    ASIDE.replace_all(text, "\n").into_owned()
}

/// `text` without spaces and quotes, and with XML entities and backslash escapes of any depth
/// resolved. Digits and signs stay, since an edit may change nothing else.
pub(super) fn essence(text: &str) -> String {
    let counts =
        |c: &char| c.is_alphanumeric() || (c.is_ascii_punctuation() && !"\\&\"'".contains(*c));
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = memchr::memchr2(b'\\', b'&', rest.as_bytes()) {
        kept.extend(rest[..at].chars().filter(counts));
        let after = &rest[at + 1..];
        let (meant, length) = if rest[at..].starts_with('&') {
            entity(after)
        } else {
            escape(after)
        };
        kept.extend(meant.filter(counts));
        rest = &after[length..];
    }
    kept.extend(rest.chars().filter(counts));
    kept
}

/// The meaning and length of the XML entity with which the text after an `&` may start.
fn entity(text: &str) -> (Option<char>, usize) {
    let entities = [
        ("amp;", '&'),
        ("lt;", '<'),
        ("gt;", '>'),
        ("quot;", '"'),
        ("#34;", '"'),
        ("apos;", '\''),
        ("#39;", '\''),
        ("#x27;", '\''),
    ];
    match entities.iter().find(|(name, _)| text.starts_with(name)) {
        Some((name, meant)) => (Some(*meant), name.len()),
        None => (None, 0),
    }
}

/// The meaning and length of the `n` or `u00e9` with which the text after a backslash may start.
fn escape(text: &str) -> (Option<char>, usize) {
    let digits = text.strip_prefix('u').and_then(|rest| rest.get(..4));
    match digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
        Some(unit) => (char::from_u32(unit), "u0000".len()),
        None => (None, usize::from(text.starts_with(['n', 'r', 't']))),
    }
}
