//! Gets edits from the proposer, and refuses those that must not be tried.

use anyhow::Result;
use evalctl_base::text::{plural, shorten};
use evalctl_record::{Edit, RefusedEdit, Usage};

use super::bench::EditBench;
use super::proposer::{Brief, Proposer};
use super::steps::Steps;
use crate::run::{Event, INTERRUPTED};

/// A longer edit has more than one idea, and nobody could tell which of them worked.
const MOST_BYTES: usize = 2000;

impl Steps<'_> {
    fn original(&self) -> &str {
        self.file_study
            .subject
            .document
            .as_ref()
            .map_or("", |it| &it.text)
    }

    /// `None` for edits that cannot all be made.
    pub fn edited(&self, edits: &[usize]) -> Option<String> {
        Edit::apply_all(
            edits.iter().map(|at| &self.study.edits[*at]),
            self.original(),
        )
    }

    fn objection_to(&self, edit: &Edit) -> Option<String> {
        let document = self.file_study.subject.document.as_ref()?;
        let edited = Edit::apply_all([edit].into_iter(), &document.text);
        let why = if !edit.find.is_empty() && document.text.matches(&edit.find).count() != 1 {
            "the file does not have its `find` exactly once"
        } else if edited
            .as_ref()
            .is_none_or(|it| it.trim() == document.text.trim())
        {
            "it changes nothing"
        } else if edit.replace.len() > MOST_BYTES + edit.find.len() {
            "it adds more than 2,000 bytes"
        } else if edited.is_some_and(|it| !document.keeps_front_matter(&it)) {
            "it breaks the front matter, or changes more of it than the description"
        } else {
            let source = self.file_study.case_texts().source_of(&edit.replace)?;
            return Some(format!("it copies {source}"));
        };
        Some(why.to_owned())
    }

    fn consider(&mut self, edit: Edit) {
        let refused = self.study.refused.iter().map(|it| &it.edit);
        let mut known = self.study.edits.iter().chain(refused);
        if known.any(|it| it.find == edit.find && it.replace.trim() == edit.replace.trim()) {
            return;
        }
        match self.objection_to(&edit) {
            None => self.study.edits.push(edit),
            Some(reason) => {
                let edit = Edit {
                    find: shorten(&edit.find, MOST_BYTES),
                    replace: shorten(&edit.replace, MOST_BYTES),
                    why: edit.why,
                };
                self.study.refused.push(RefusedEdit { edit, reason });
            }
        }
    }
}

impl EditBench for Steps<'_> {
    async fn propose(&mut self, failures: &[usize], want: usize) -> Result<()> {
        // The next stored step holds all that was proposed before it.
        if let Some(study) = self.stored.front().and_then(|it| it.record.study.as_ref()) {
            self.study.edits = study.edits.clone();
            self.study.refused = study.refused.clone();
            return Ok(());
        }
        let file_study = self.file_study;
        let Some(proposer) = &file_study.proposer else {
            return Ok(());
        };
        if matches!(proposer, Proposer::Model(_))
            && let Some(why) = self.runtime.spent_budget()
        {
            anyhow::bail!(why);
        }
        let brief = Brief {
            file: &self.study.path,
            text: self.original(),
            want,
            failures: failures
                .iter()
                .map(|at| self.failures[*at].clone())
                .collect(),
            tried: &self.study.edits,
        };
        let brief = serde_json::to_string(&brief)?;
        self.tell(Event::Step(&format!(
            "Asking for edits, from {}",
            plural(failures.len(), "failure")
        )));
        let asking = Box::pin(proposer.ask(brief, self.runtime.gateway()));
        let Some(answer) = self.runtime.interrupt().unless_interrupted(asking).await else {
            anyhow::bail!(INTERRUPTED);
        };
        let (edits, usage) = answer?;
        self.study.proposer_usage = Usage::total([self.study.proposer_usage, usage]);
        let edits = edits.unwrap_or_else(|why| {
            self.tell(Event::Warning(&format!(
                "the proposer gave no edits: {why}"
            )));
            Vec::new()
        });
        let redactor = &file_study.plan.grants()?.redactor;
        let clean = |text: &str| redactor.redact(&text.replace("\r\n", "\n")).into_owned();
        for edit in edits.into_iter().take(want) {
            self.consider(Edit {
                find: clean(&edit.find),
                replace: clean(&edit.replace),
                why: shorten(&clean(&edit.why), MOST_BYTES),
            });
        }
        Ok(())
    }

    fn growth(&self) -> Vec<i64> {
        let growth = |edit: &Edit| edit.replace.len() as i64 - edit.find.len() as i64;
        self.study.edits.iter().map(growth).collect()
    }

    fn can_combine(&self, edits: &[usize]) -> bool {
        let document = self.file_study.subject.document.as_ref();
        document
            .zip(self.edited(edits))
            .is_some_and(|(it, text)| it.keeps_front_matter(&text))
    }
}
