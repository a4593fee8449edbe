//! Compiled patterns: text matchers, JSON Schemas, JSON paths and globs. Each remembers how it was
//! written.

mod javascript;
mod json_schema;
mod pattern;

use std::sync::{Arc, OnceLock};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
pub use json_schema::JsonSchema;
pub use pattern::{Pattern, Search};
use serde::{Serialize, Serializer};

/// Conditions on a text. All that are given apply, and with none any text matches.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Matcher {
    pub contains: Vec<String>,
    pub matches: Vec<Pattern>,
    pub equals: Option<String>,
    pub json_schema: Option<JsonSchema>,
    pub json_path: Option<JsonPath>,
}

impl Matcher {
    pub fn is_empty(&self) -> bool {
        self.contains.is_empty()
            && self.matches.is_empty()
            && self.equals.is_none()
            && self.json_schema.is_none()
            && self.json_path.is_none()
    }
}

/// An RFC 9535 query that must select something, with bounds on what it selects.
#[derive(Clone, Debug, Serialize)]
pub struct JsonPath {
    pub source: String,
    #[serde(skip)]
    pub query: serde_json_path::JsonPath,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

/// Globs over paths from the workspace's top. `*` stays within one folder and `**` crosses folders.
/// A glob that matches a folder matches all that it holds.
#[derive(Clone, Debug, Default)]
pub struct Globs {
    patterns: Vec<String>,
    /// Like a [`Pattern`], it is compiled again when it is first used.
    set: Arc<OnceLock<GlobSet>>,
}

impl Globs {
    pub fn new<S: AsRef<str>>(
        patterns: impl IntoIterator<Item = S>,
    ) -> Result<Self, globset::Error> {
        let patterns: Vec<String> = patterns
            .into_iter()
            .map(|pattern| pattern.as_ref().to_owned())
            .collect();
        Self::compile(&patterns)?;
        Ok(Self {
            patterns,
            set: Arc::default(),
        })
    }

    /// Two globs for each pattern: itself, and what is below it.
    fn compile(patterns: &[String]) -> Result<GlobSet, globset::Error> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let bare = pattern.trim_start_matches("./").trim_matches('/');
            let bare = if bare == "." || bare.is_empty() {
                "**"
            } else {
                bare
            };
            for glob in [bare, &format!("{bare}/**")] {
                let mut builder = GlobBuilder::new(glob);
                builder.literal_separator(true).backslash_escape(true);
                set.add(builder.build()?);
            }
        }
        set.build()
    }

    fn compiled(&self) -> &GlobSet {
        self.set
            .get_or_init(|| Self::compile(&self.patterns).expect("they have been compiled before"))
    }

    pub fn set(&self) -> GlobSet {
        self.compiled().clone()
    }

    /// As they were written.
    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn is_match(&self, path: &str) -> bool {
        self.compiled().is_match(path) || self.patterns.iter().any(|pattern| pattern == path)
    }

    /// Whether the pattern at `index` matches. A path such as `app/[id]/page.ts` also matches
    /// itself.
    pub fn pattern_matches(&self, index: usize, path: &str) -> bool {
        // The set holds two globs for each pattern.
        let by_glob = self
            .compiled()
            .matches(path)
            .iter()
            .any(|glob| glob / 2 == index);
        by_glob || self.patterns.get(index).is_some_and(|own| own == path)
    }
}

impl Serialize for Globs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.patterns.serialize(serializer)
    }
}
