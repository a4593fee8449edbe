//! A regular expression, in the dialect that it was written in.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex::Regex;
use serde::{Serialize, Serializer};

use super::javascript::JavaScript;

/// Eval files use Rust's dialect. Other tools' formats may use JavaScript's, in which the same text
/// can mean something else.
#[derive(Clone, Debug)]
pub struct Pattern {
    dialect: Dialect,
    /// What messages show and hashes cover.
    label: String,
}

#[derive(Clone, Debug)]
enum Dialect {
    /// The label is its source. It is compiled again when it is first used, since a compiled one
    /// takes tens of kilobytes, and each of many cases may have its own.
    Rust(Arc<OnceLock<Regex>>),
    JavaScript(JavaScript),
}

/// What a search for a pattern came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Search {
    /// The first match, in bytes. A pattern with a count spans the whole text.
    Found(Range<usize>),
    Absent,
    /// It took too many steps or too much memory. Only JavaScript's patterns can.
    GaveUp,
}

impl Pattern {
    /// As `new RegExp(source, flags)` reads it. The error says why that would throw.
    pub fn javascript(source: &str, flags: &str) -> Result<Self, String> {
        // Stored hashes cover these flags, and no others.
        let shown: String = flags.chars().filter(|flag| "ims".contains(*flag)).collect();
        let label = if shown.is_empty() {
            source.to_owned()
        } else {
            format!("(?{shown}){source}")
        };
        Ok(Self {
            dialect: Dialect::JavaScript(JavaScript::new(source, flags)?),
            label,
        })
    }

    /// Like [`Self::javascript`], but it matches only a text that holds exactly `count` matches.
    pub fn javascript_counted(source: &str, flags: &str, count: u32) -> Result<Self, String> {
        let label = Self::javascript(source, flags)?.label;
        Ok(Self {
            dialect: Dialect::JavaScript(JavaScript::new(source, flags)?.exactly(count)),
            label: format!("{label} (count: {count})"),
        })
    }

    pub fn as_str(&self) -> &str {
        &self.label
    }

    pub fn is_javascript(&self) -> bool {
        matches!(self.dialect, Dialect::JavaScript(_))
    }

    /// Whether a match may depend on what the rest of the text lacks.
    pub fn has_negative_look_around(&self) -> bool {
        self.is_javascript() && (self.label.contains("(?!") || self.label.contains("(?<!"))
    }

    pub fn find(&self, text: &str) -> Search {
        match &self.dialect {
            Dialect::Rust(compiled) => compiled
                .get_or_init(|| Regex::new(&self.label).expect("it has been compiled before"))
                .find(text)
                .map_or(Search::Absent, |found| Search::Found(found.range())),
            Dialect::JavaScript(pattern) => pattern.find(text),
        }
    }

    /// `None` when the search gave up.
    pub fn is_match(&self, text: &str) -> Option<bool> {
        match self.find(text) {
            Search::Found(_) => Some(true),
            Search::Absent => Some(false),
            Search::GaveUp => None,
        }
    }
}

impl From<Regex> for Pattern {
    fn from(regex: Regex) -> Self {
        Self {
            label: regex.as_str().to_owned(),
            dialect: Dialect::Rust(Arc::default()),
        }
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.label)
    }
}
