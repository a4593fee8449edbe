//! A study of one file: `ablate` or `improve`. Each of its steps is a run, which holds what that step
//! tried. The last one holds the finding too.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Comparison, ComparisonVerdict, LiftMeasure, Usage, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StudyKind {
    #[default]
    Ablate,
    Improve,
}

impl StudyKind {
    pub fn command(self) -> &'static str {
        match self {
            Self::Ablate => "ablate",
            Self::Improve => "improve",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Study {
    /// The same in all its runs.
    pub id: String,
    pub kind: StudyKind,
    /// What it is about, from the project's root.
    pub path: String,
    /// A hash of that, and of the cases.
    pub hash: String,
    /// How many attempts it may take in all.
    pub most_attempts: u32,
    /// The runs of its earlier steps, in order.
    pub earlier_runs: Vec<String>,
    /// What each attempt of this step was given. Empty in the comparison that closes a study.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub draws: Vec<Draw>,
    /// The edits that were proposed so far.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    /// Those that were never tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<RefusedEdit>,
    /// A hash of each sealed case's prompts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sealed_tasks: Vec<String>,
    /// How many earlier studies of this file made a claim on some of the same sealed cases.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_claims: u32,
    /// What the proposer's model has used so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposer_usage: Option<Usage>,
    /// Set in the last run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<StudyFinding>,
}

impl Study {
    /// Whether this step's attempts choose something, and so can never prove it.
    pub fn is_search(&self) -> bool {
        !self.draws.is_empty()
    }

    /// Into how many ways its claim splits the 5%. "Improved" uses one end of an interval, so the
    /// claims' shares are 1/2, 1/6, 1/12 and so on, which add up to one however many there are.
    pub fn claim_family(&self) -> u32 {
        let nth = self.earlier_claims.saturating_add(1);
        nth.saturating_mul(nth.saturating_add(1)) / 2
    }
}

/// One attempt of a search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Draw {
    /// The position of its case among all the study's.
    pub case: usize,
    /// The positions of the sections that it had, or of the edits.
    pub kept: Vec<usize>,
}

impl Draw {
    pub fn has(&self, part: usize) -> bool {
        self.kept.contains(&part)
    }

    /// The name of the environment of the draw at `position`.
    pub fn environment(position: usize) -> String {
        format!("draw-{}", position + 1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    /// Text that the file has once. If it is empty, `replace` is added at the end.
    #[serde(default)]
    pub find: String,
    pub replace: String,
    #[serde(default)]
    pub why: String,
}

impl Edit {
    /// Where in `text` it applies.
    pub fn place_in(&self, text: &str) -> Option<Range<usize>> {
        if self.find.is_empty() {
            return Some(text.len()..text.len());
        }
        let start = text.find(&self.find)?;
        Some(start..start + self.find.len())
    }

    /// `None` if one has no place in `text`, or two change the same words.
    pub fn apply_all<'a>(edits: impl Iterator<Item = &'a Edit>, text: &str) -> Option<String> {
        let placed = edits.map(|edit| Some((edit.place_in(text)?, edit)));
        let mut placed: Vec<_> = placed.collect::<Option<_>>()?;
        placed.sort_by_key(|(place, _)| place.start);
        let mut edited = String::new();
        let mut done = 0;
        for (place, edit) in placed {
            edited += text.get(done..place.start)?;
            done = place.end;
            let is_appended = edit.find.is_empty();
            if is_appended && !edited.ends_with('\n') && !edit.replace.starts_with('\n') {
                edited.push('\n');
            }
            edited += &edit.replace;
            if is_appended && !edited.ends_with('\n') {
                edited.push('\n');
            }
        }
        Some(edited + &text[done..])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedEdit {
    #[serde(flatten)]
    pub edit: Edit,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StudyFinding {
    /// The figure that effects and lifts are about.
    pub measure: LiftMeasure,
    /// How many attempts all the steps had.
    pub attempts: u32,
    /// How many of them gave no result.
    pub lost: u32,
    /// How many were taken from earlier runs. An ablation's table is then provisional.
    pub reused: u32,
    /// All that the steps and the proposer are known to have spent.
    pub usage: Option<Usage>,
    #[serde(flatten)]
    pub result: StudyResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum StudyResult {
    Ablation(Box<Ablation>),
    Improvement(Box<Improvement>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ablation {
    pub sections: Vec<Section>,
    /// Null when there was nothing to trim, or no attempts were left to compare it.
    pub trimmed: Option<Trimmed>,
}

/// A section of a file, a skill of a folder, a part of a plugin or a tool of a server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Section {
    pub title: String,
    pub text: String,
    /// One for every four bytes.
    pub tokens: u64,
    /// What it adds, on average over files that have half of the other sections.
    pub effect: f64,
    /// All the sections' intervals hold together with 95% confidence.
    pub interval: [f64; 2],
    pub verdict: ComparisonVerdict,
    /// The titles of the sections with which it adds less than it does alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stands_in_for: Vec<String>,
}

/// The file without the sections that showed no use, against the whole one on fresh attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trimmed {
    /// The positions of the sections that stay.
    pub kept: Vec<usize>,
    pub tokens_saved: u64,
    #[serde(flatten)]
    pub comparison: Comparison,
    /// The trimmed file, from the run's folder. Null if it did worse, or is no single file.
    pub out: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ImprovementVerdict {
    Improved,
    NotProven,
    #[default]
    NothingFound,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Improvement {
    pub verdict: ImprovementVerdict,
    /// The new file against the old one, on the sealed cases.
    pub lift: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// Why the attempts support no lift, and the fix.
    pub withheld: Option<String>,
    /// The cases that the proposer and the search never saw.
    pub sealed: Vec<String>,
    /// The new file, from the run's folder.
    pub out: Option<String>,
    /// The file as it was.
    pub before: String,
    /// The file with the edits that were kept.
    pub after: Option<String>,
    pub edits: Vec<TriedEdit>,
}

/// What the search saw of one edit. It chose by these figures, so they prove nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TriedEdit {
    #[serde(flatten)]
    pub edit: Edit,
    pub kept: bool,
    /// Its likeliest effect, allowing for the cases and the other edits.
    pub effect: f64,
    /// How many scored attempts had it.
    pub with: u32,
    /// How many did not.
    pub without: u32,
}
