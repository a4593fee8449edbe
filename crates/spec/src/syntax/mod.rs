//! Turns TOML, YAML, JSON and CSV into one tree whose nodes know where they were written.

pub mod csv;
pub mod dockerfile;
mod json;
mod toml;
mod yaml;

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use json::count_values as count_json_values;

use super::problem::{Location, Problem, Source};

/// The largest file of settings, evals or cases.
pub const MAX_FILE_BYTES: u64 = 32 << 20;
/// How deep lists and tables may nest.
pub const MAX_DEPTH: usize = 64;
/// The longest list, which is that of an eval's cases.
pub const MAX_ITEMS: usize = 100_000;
/// How many keys and values a file may hold. Each takes far more memory than its text does.
pub const MAX_VALUES: usize = 2_000_000;

/// A value and its place.
#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub at: Location,
}

/// Scalars keep their spelling, so `3.10` and `no` are never altered where text is wanted.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// Written in quotes.
    Text(String),
    /// A number, a boolean, a date or a bare word: the key that holds it decides which.
    Bare(String),
    List(Vec<Node>),
    /// In the order written.
    Table(Vec<Entry>),
}

/// A key of a table, and its value.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub at: Location,
    pub node: Node,
}

impl Node {
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Bare(text) => Some(text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Table(entries) => entries
                .iter()
                .find(|entry| entry.key == key)
                .map(|entry| &entry.node),
            _ => None,
        }
    }

    /// As JSON, where a bare scalar is a number or a boolean if it reads as one.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::Bare(text) => serde_json::from_str::<serde_json::Value>(text)
                .ok()
                .filter(|value| value.is_number() || value.is_boolean())
                .unwrap_or_else(|| text.as_str().into()),
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Table(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.node.to_json()))
                .collect(),
        }
    }
}

/// A file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Toml,
    Yaml,
    Json,
    /// As editors read their settings: with comments, and a comma after the last item.
    JsonWithComments,
}

impl Syntax {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "toml" => Some(Self::Toml),
            "yaml" | "yml" => Some(Self::Yaml),
            "json" => Some(Self::Json),
            _ => None,
        }
    }

    /// Reads a stretch of `source`. There is no node when the text is too broken to say more about.
    pub fn parse(
        self,
        source: &Arc<Source>,
        range: Range<usize>,
        problems: &mut Vec<Problem>,
    ) -> Option<Node> {
        let earlier = problems.len();
        let node = match self {
            Self::Toml => toml::parse(source, range, problems),
            Self::Yaml => yaml::parse(source, range, problems),
            Self::Json => json::parse(source, range, problems),
            Self::JsonWithComments => json::parse(&json::without_comments(source), range, problems),
        };
        if node.is_none() {
            // A character that only looks right is a likelier cause than the parser's own guess.
            for problem in &mut problems[earlier..] {
                if let Some(hint) = look_alike(&source.text, problem.at.line().unwrap_or(1)) {
                    problem.hint = Some(hint);
                }
            }
        }
        node
    }
}

/// Names a character that word processors and web pages put in, on this line or the one above it.
fn look_alike(text: &str, line: usize) -> Option<String> {
    let characters = [
        (['\u{a0}', '\u{202f}'], "a no-break space", "a plain space"),
        (
            ['\u{200b}', '\u{feff}'],
            "an invisible character",
            "nothing",
        ),
        (['“', '”'], "curly quotes", "straight ones"),
    ];
    for (text, number) in text
        .lines()
        .zip(1..)
        .take(line)
        .skip(line.saturating_sub(2))
    {
        for (found, name, fix) in characters {
            if text.contains(found) {
                return Some(format!("line {number} holds {name}; put {fix} there"));
            }
        }
    }
    None
}

/// `text` without the Markdown fence that it was pasted in, if it was. Its lines keep their
/// numbers.
pub fn unfenced(text: &str) -> Option<String> {
    let (opening, inside) = text.trim().strip_suffix("\n```")?.split_once('\n')?;
    let above = text.len() - text.trim_start().len();
    if !opening.starts_with("```") {
        return None;
    }
    Some(format!("{}\n{inside}\n", &text[..above]))
}

/// Reads a regular file of at most [`MAX_FILE_BYTES`].
pub fn read_bounded(path: &Path) -> Result<Vec<u8>, String> {
    let metadata = path.metadata().map_err(|error| error.to_string())?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(format!(
            "it is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        ));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    Ok(bytes)
}

/// `text` with `\n` line ends. A lone `\r` ends lines only in a file that has no other line end.
pub fn with_unix_line_ends(text: &str) -> String {
    if text.contains('\n') {
        text.replace("\r\n", "\n")
    } else {
        text.replace('\r', "\n")
    }
}

fn too_deep(at: &Location) -> Problem {
    at.problem(format!(
        "lists and tables are nested more than {MAX_DEPTH} deep"
    ))
    .hint("flatten the file")
}

pub fn too_many_items(at: &Location) -> Problem {
    at.problem(format!(
        "there are too many cases or items here: the limit is {MAX_ITEMS}"
    ))
    .hint("take a sample")
}

pub fn too_many_values(at: &Location) -> Problem {
    at.problem(format!(
        "the file has too many keys and values: the limit is {MAX_VALUES}"
    ))
    .hint("take a sample, or leave out what no eval uses")
}

/// Drops and reports each entry whose key came before.
fn without_duplicates(entries: Vec<Entry>, problems: &mut Vec<Problem>) -> Vec<Entry> {
    let mut kept = indexmap::IndexMap::<String, Entry>::new();
    for entry in entries {
        if !kept.contains_key(&entry.key) {
            kept.insert(entry.key.clone(), entry);
        } else {
            problems.push(
                entry
                    .at
                    .problem(format!("duplicate key `{}`", entry.key))
                    .hint(DUPLICATE_HINT),
            );
        }
    }
    kept.into_values().collect()
}

const DUPLICATE_HINT: &str = "it is already set above; keep one of the two";
