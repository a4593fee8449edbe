//! Turns what a search found into the study's finding, and stores that with its last run.

use anyhow::{Context, Result};
use evalctl_record::{
    Ablation, ComparisonVerdict, Improvement, Section, StudyFinding, StudyResult, TriedEdit,
    Trimmed, Usage,
};

use super::ablate::Ablated;
use super::improve::Improved;
use super::steps::Steps;
use crate::run::FinishedRun;

/// The folder, in the last run's, that holds the file which a study offers.
const FOLDER: &str = "out";

impl Steps<'_> {
    /// A record holds no key, even if the user's file does.
    fn as_stored(&self, text: &str) -> Result<String> {
        Ok(self
            .file_study
            .plan
            .grants()?
            .redactor
            .redact(text)
            .into_owned())
    }

    /// It gives the file's path from the run's folder.
    fn offer(&self, text: Option<&String>) -> Result<Option<String>> {
        let document = self.file_study.subject.document.as_ref();
        let folder = self
            .done
            .last()
            .and_then(|step| step.stored.folders().next());
        let (Some(document), Some(folder), Some(text)) = (document, folder, text) else {
            return Ok(None);
        };
        let path = format!("{FOLDER}/{}", document.file);
        std::fs::create_dir_all(folder.join(FOLDER))
            .and_then(|()| std::fs::write(folder.join(&path), text))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Some(path))
    }

    pub fn ablation(&self, ablated: Ablated) -> Result<StudyResult> {
        let subject = &self.file_study.subject;
        let mut sections = Vec::new();
        for (part, found) in subject.parts.iter().zip(ablated.effects) {
            let others = found
                .stands_in_for
                .iter()
                .map(|at| self.as_stored(&subject.parts[*at].title));
            sections.push(Section {
                title: self.as_stored(&part.title)?,
                text: self.as_stored(&part.text)?,
                tokens: part.text.len().div_ceil(4) as u64,
                effect: found.effect,
                interval: found.interval,
                verdict: found.verdict,
                stands_in_for: others.collect::<Result<_>>()?,
            });
        }
        let mut trimmed = None;
        if let Some((kept, comparison)) = ablated.trimmed {
            let dropped = sections
                .iter()
                .enumerate()
                .filter(|(at, _)| !kept.contains(at));
            let holds_up =
                comparison.lift.is_some() && comparison.verdict != ComparisonVerdict::Hurt;
            trimmed = Some(Trimmed {
                tokens_saved: dropped.map(|(_, section)| section.tokens).sum(),
                out: self.offer(subject.text_with(&kept).filter(|_| holds_up).as_ref())?,
                kept,
                comparison,
            });
        }
        Ok(StudyResult::Ablation(Box::new(Ablation {
            sections,
            trimmed,
        })))
    }

    pub fn improvement(&self, improved: Improved) -> Result<StudyResult> {
        let scored = Vec::from_iter(improved.trials.iter().filter(|it| it.value.is_some()));
        let tried = |(at, edit): (usize, &evalctl_record::Edit)| {
            let with = scored.iter().filter(|trial| trial.draw.has(at)).count();
            TriedEdit {
                edit: edit.clone(),
                kept: improved.kept.contains(&at),
                effect: (improved.effects[at] * 1e3).round() / 1e3,
                with: with as u32,
                without: (scored.len() - with) as u32,
            }
        };
        let after = improved.claim.as_ref().and(self.edited(&improved.kept));
        let claim = improved.claim.clone().unwrap_or_default();
        Ok(StudyResult::Improvement(Box::new(Improvement {
            verdict: improved.verdict(),
            lift: claim.lift,
            interval: claim.interval,
            withheld: claim.withheld,
            sealed: self.file_study.sealed_names(),
            out: self.offer(after.as_ref())?,
            before: self.as_stored(&self.edited(&[]).unwrap_or_default())?,
            after: after.map(|text| self.as_stored(&text)).transpose()?,
            edits: self.study.edits.iter().enumerate().map(tried).collect(),
        })))
    }

    pub fn conclude(&mut self, result: StudyResult) -> Result<FinishedRun> {
        let attempts = || self.done.iter().flat_map(|step| &step.record.attempts);
        let spent = self.done.iter().map(|step| step.record.usage);
        let finding = StudyFinding {
            measure: self.file_study.measure(),
            attempts: attempts().count() as u32,
            lost: attempts().filter(|it| !it.outcome.is_scored()).count() as u32,
            reused: attempts().filter(|it| it.reused_from.is_some()).count() as u32,
            usage: Usage::total(spent.chain([self.study.proposer_usage])),
            result,
        };
        let stored = self.done.pop().context("the study ran nothing")?.stored;
        let (writer, mut record) = self.store.reopen(&stored)?;
        if let Some(study) = &mut record.study {
            study.refused = self.study.refused.clone();
            study.proposer_usage = self.study.proposer_usage;
            study.finding = Some(finding);
        }
        writer.finish(&record, &(self.runtime.options().summarize)(&record))?;
        Ok(FinishedRun { record, stored })
    }
}
