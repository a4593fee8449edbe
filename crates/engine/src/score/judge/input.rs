//! Gathers the evidence for a judge check, or for a question about two attempts.

use std::sync::Arc;

use anyhow::Result;
use evalctl_base::text::plural;
use evalctl_spec::{Case, Check, CheckKind, Eval, JudgeCheck};

use super::blind::Blindfold;
use super::documents;
use super::evidence::{Evidence, MAX_FILES, MESSAGE_BYTES, Shown, fair_share};
use super::naming::Naming;
use super::work::{Files, WORK_BYTES};
use crate::score::checks::CheckInput;
use crate::score::checks::file::PathState;
use crate::score::finding::{Answer, CheckFinding};
use crate::score::text::list;
use crate::score::{EvidenceStore, TurnWork};

const NAMED_FILES_BYTES: usize = 120_000;

/// One judge check's input, ready to send.
pub struct JudgeInput {
    pub check: JudgeCheck,
    pub shown: Arc<Shown>,
    /// All that the evidence depends on.
    key: serde_json::Value,
}

impl JudgeInput {
    /// The inner `Err` says why stored work cannot be judged.
    pub async fn gather(
        judged: &JudgeCheck,
        check: &Check,
        input: &CheckInput<'_>,
    ) -> Result<Result<Self, CheckFinding>> {
        let (task, work) = (input.task, input.work);
        let mut evidence = Evidence::new(task.evidence_store);
        evidence.add_task(
            task.case,
            input.earlier.len() + 1,
            judged.reference.as_deref(),
        );
        evidence.shown.falls_short = work.unfinished;
        let blindfold = match check.needs_skill {
            Some(_) => Blindfold::default(),
            None => Blindfold::new(task.eval, work),
        };
        // The files that any of the case's questions names come first, so that all can share a call.
        let questions = Naming::new(
            task.case
                .checks()
                .filter_map(|it| Some(&judge_of(it)?.question)),
        );

        let turns = input.turns(check);
        evidence.add_dialogue(&turns, &blindfold);
        evidence.add_reply("the agent's", work, &blindfold);
        let mut files = Files::of(work, &questions, &prompts_of(task.case));
        match evidence.add_named_files(judged, input).await? {
            Ok(named) => files.without_documents(&named),
            Err(finding) => return Ok(Err(finding)),
        }
        files.fill_in(input).await?;
        evidence.add_files("the agent's", &files, work, WORK_BYTES);
        if judged.transcript {
            evidence.add_transcript(&turns, &blindfold, &questions);
        }
        Ok(Ok(Self {
            check: judged.clone(),
            shown: Arc::new(evidence.finish()),
            key: key(judged, check, input),
        }))
    }

    /// The input of `check`, if its evidence would be the same as this one's.
    pub fn shared_with(&self, check: &Check, input: &CheckInput) -> Option<Self> {
        let judged = judge_of(check)?;
        (key(judged, check, input) == self.key).then(|| Self {
            check: judged.clone(),
            shown: self.shown.clone(),
            key: self.key.clone(),
        })
    }

    /// Says what a score below the threshold shows. `omissions_matter` is the judge's own word on
    /// whether what it was not shown could change its answer.
    pub fn qualify(
        &self,
        mut finding: CheckFinding,
        most_say_no: bool,
        omissions_matter: Option<bool>,
    ) -> CheckFinding {
        if finding.answer != Answer::No {
            return finding;
        }
        let question = Naming::new([&self.check.question]);
        let is_asked_about =
            |path: &&String| question.names_file(path) || self.check.files.is_match(path);
        let doubt = match self.shown.cut_files.iter().find(is_asked_about) {
            Some(path) => Some(format!("all of {path}")),
            None if omissions_matter.unwrap_or(self.shown.lacks_work) => {
                self.shown.cuts.last().cloned()
            }
            None => None,
        };
        if let Some(unseen) = doubt {
            finding.answer = Answer::Undecided;
            finding.result.message = format!(
                "undecided, since the judge could not be shown {unseen}; it said: {}",
                finding.result.message
            );
            finding
        } else if !most_say_no {
            finding.doubting_absence("the judge did not say no")
        } else if self.shown.falls_short {
            finding.doubting_absence("the judge did not see all of the work")
        } else {
            finding
        }
    }
}

fn judge_of(check: &Check) -> Option<&JudgeCheck> {
    match &check.kind {
        CheckKind::Judge(judged) => Some(judged),
        _ => None,
    }
}

fn key(judged: &JudgeCheck, check: &Check, input: &CheckInput) -> serde_json::Value {
    let turns = [input.earlier.len(), input.turns(check).len()];
    let is_blind = check.needs_skill.is_none();
    serde_json::json!([
        judged.transcript,
        judged.files,
        judged.reference,
        turns,
        is_blind
    ])
}

fn prompts_of(case: &Case) -> Naming {
    let prompts = case.turns.iter().flat_map(|turn| &turn.prompt);
    Naming::new(prompts.map(ToString::to_string))
}

/// Two attempts at one case, as A and B.
pub fn pair(
    question: &str,
    eval: &Eval,
    case: &Case,
    [a, b]: [&TurnWork; 2],
    evidence_store: &dyn EvidenceStore,
) -> Shown {
    let mut evidence = Evidence::new(evidence_store);
    evidence.add_task(case, case.turns.len(), None);
    for (whose, work) in [("A's", a), ("B's", b)] {
        evidence.add_reply(whose, work, &Blindfold::new(eval, work));
        let files = Files::of(work, &Naming::new([question]), &prompts_of(case));
        evidence.add_files(whose, &files, work, WORK_BYTES / 2);
    }
    evidence.finish()
}

impl Evidence<'_> {
    fn add_reply(&mut self, whose: &str, work: &TurnWork, blindfold: &Blindfold) {
        let reply = blindfold.without_paths(work.reply.as_deref().unwrap_or_default());
        self.add(&format!("{whose} final message"), &reply, MESSAGE_BYTES);
    }

    /// Adds the check's `files`, and gives their paths.
    async fn add_named_files(
        &mut self,
        judged: &JudgeCheck,
        input: &CheckInput<'_>,
    ) -> Result<Result<Vec<String>, CheckFinding>> {
        if judged.files.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let mut paths = input.paths().await?;
        paths.retain(|path| judged.files.is_match(path));
        for (index, pattern) in judged.files.patterns().iter().enumerate() {
            // An absolute path lies outside the workspace, so the listing cannot hold it.
            if pattern.starts_with('/') {
                paths.push(pattern.clone());
            } else if !paths
                .iter()
                .any(|path| judged.files.pattern_matches(index, path))
            {
                if matches!(input.read(pattern).await?, PathState::Unknown) {
                    return Ok(Err(CheckFinding::needs_sandbox()));
                }
                self.shown.falls_short = true;
                self.add(
                    &format!("the files that match {pattern:?}"),
                    "There are none.",
                    MESSAGE_BYTES,
                );
            }
        }
        if paths.len() > MAX_FILES {
            let rest = paths.split_off(MAX_FILES);
            self.note(format!(
                "{}, past the limit on files: {}",
                plural(rest.len(), "named file"),
                list(&rest)
            ));
            self.shown.cut_files.extend(rest);
        }
        let mut texts = Vec::new();
        for path in paths {
            match input.read(&path).await? {
                PathState::Unknown => return Ok(Err(CheckFinding::needs_sandbox())),
                PathState::File { cut: true, .. } if input.live.is_none() => {
                    return Ok(Err(CheckFinding::new(
                        Answer::Cut,
                        format!("the content of {path} was not kept"),
                    )));
                }
                PathState::File {
                    bytes, cut: false, ..
                } => {
                    if let Some(text) = self.take(&path, documents::open(&bytes)) {
                        texts.push((path, text));
                    }
                }
                PathState::File { .. } => {
                    self.note_file(&path, "which is too large");
                }
                _ => {
                    self.shown.falls_short = true;
                    texts.push((path, "It is missing, or no plain file.".to_owned()));
                }
            }
        }
        let sizes = texts.iter().map(|(_, text)| text.len()).collect();
        let file_bytes = fair_share(sizes, NAMED_FILES_BYTES);
        for (path, text) in &texts {
            if text.len() > file_bytes {
                self.shown.cut_files.push(path.clone());
            }
            self.add(&format!("the file {path:?}"), text, file_bytes);
        }
        Ok(Ok(texts.into_iter().map(|(path, _)| path).collect()))
    }
}
