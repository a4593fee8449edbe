//! One thing that a report says, before it is laid out.

use evalctl_base::text::some_of;
use evalctl_record::{Attempt, ComparisonVerdict};

use crate::page::Tone;

#[derive(Clone, Debug, Default)]
pub struct Note {
    /// The arm, case or question that it is about; may be empty.
    pub subject: String,
    pub text: String,
    pub tone: Tone,
    /// Lines that belong under it.
    pub details: Vec<String>,
    /// The attempts that show it.
    pub attempts: Vec<u32>,
    /// Set when the text starts with a comparison's verdict.
    pub verdict: Option<ComparisonVerdict>,
}

impl Note {
    pub fn new(subject: impl Into<String>, text: impl Into<String>, tone: impl Into<Tone>) -> Self {
        Self {
            subject: subject.into(),
            text: text.into(),
            tone: tone.into(),
            ..Self::default()
        }
    }

    pub fn shown_by<'a>(self, attempts: impl IntoIterator<Item = &'a Attempt>) -> Self {
        Self {
            attempts: attempts.into_iter().map(|attempt| attempt.id).collect(),
            ..self
        }
    }

    /// The subject, punctuated to lead into the text. A verdict reads on from its subject.
    pub fn lead(&self) -> String {
        let is_verb = matches!(
            self.verdict,
            Some(ComparisonVerdict::Helped | ComparisonVerdict::Hurt)
        );
        let reads_on = self.subject.is_empty() || self.text.is_empty() || is_verb;
        if reads_on {
            self.subject.clone()
        } else {
            format!("{}:", self.subject)
        }
    }

    pub fn sentence(&self) -> String {
        format!("{} {}", self.lead(), self.text).trim().to_owned()
    }

    /// The sentence and then each detail, for a format that cannot nest them.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.sentence()];
        lines.extend(self.details.iter().cloned());
        lines
    }

    pub fn in_one_line(&self) -> String {
        // Whole sentences follow each other as they are, and clauses need a mark between them.
        let separator = if self.text.ends_with('.') { " " } else { "; " };
        self.lines().join(separator)
    }

    /// `attempt 3`, or `attempts 1, 3, 5 and 2 more`.
    pub fn attempt_list(&self) -> Option<String> {
        if self.attempts.is_empty() {
            return None;
        }
        let ids: Vec<_> = self.attempts.iter().map(u32::to_string).collect();
        let noun = if ids.len() == 1 {
            "attempt"
        } else {
            "attempts"
        };
        let shown = if ids.len() > 5 { 3 } else { 5 };
        Some(format!("{noun} {}", some_of(&ids, shown)))
    }
}
