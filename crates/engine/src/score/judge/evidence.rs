//! What the judge is shown: quoted, bounded, with every cut stated, and with nothing that names the
//! arm.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use bytes::Bytes;
use evalctl_base::text::{cut_middle, decode, plural};
use evalctl_base::tree::PartsHasher;
use evalctl_gateway::model::Image;
use evalctl_record::transcript::EventKind;
use evalctl_sandbox::Change;
use evalctl_spec::{Case, Check, JudgeCheck};
use regex::Regex;

use crate::score::checks::CheckInput;
use crate::score::checks::file::PathState;
use crate::score::finding::{Answer, CheckFinding};
use crate::score::patch::lacks_content;
use crate::score::text::list;
use crate::score::{EvidenceStore, Patch, TurnWork};

const MESSAGE_BYTES: usize = 30_000;
const DIFF_BYTES: usize = 120_000;
const TRANSCRIPT_BYTES: usize = 80_000;
const STEP_BYTES: usize = 2_000;
const FILES_BYTES: usize = 120_000;
/// The least that one file gets of the diff's or the named files' bytes.
const SHARE_BYTES: usize = 2_000;
const MAX_FILES: usize = 60;
const MAX_IMAGES: usize = 8;
/// With base64's growth, this stays within the 5 MB that providers take.
const IMAGE_BYTES: usize = 3_700_000;

static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
    let folders = r"(^|/)(node_modules|site-packages|\.?venv|\.next|dist|target|vendor)/";
    let files = r"(\.lock|-lock\.(json|yaml)|go\.sum|\.min\.(js|css)|\.(js|css)\.map)$";
    Regex::new(&format!("{folders}|{files}")).expect("the pattern is valid")
});

/// One judge check's input, ready to send.
pub struct JudgeInput {
    pub check: JudgeCheck,
    pub text: String,
    pub images: Vec<Image>,
    pub cuts: Vec<String>,
    /// Some of the agent's work is not in it, so what the judge does not find may still be there.
    lacks_work: bool,
}

/// Evidence as it is put together.
struct Evidence<'a> {
    evidence_store: &'a dyn EvidenceStore,
    exhibits: Vec<Exhibit>,
    images: Vec<Image>,
    cuts: Vec<String>,
    lacks_work: bool,
}

/// One titled part of the evidence.
#[derive(Clone)]
struct Exhibit {
    title: String,
    text: String,
}

impl JudgeInput {
    /// The inner `Err` says why stored work cannot be judged.
    pub async fn gather(
        judged: &JudgeCheck,
        check: &Check,
        input: &CheckInput<'_>,
    ) -> Result<Result<Self, CheckFinding>> {
        let mut evidence = Evidence::new(input.task.evidence_store);
        evidence.add_task(input.task.case, input.earlier.len() + 1);
        if let Some(reference) = &judged.reference {
            evidence.add(
                "what a good answer looks like, by the task's author",
                reference,
                MESSAGE_BYTES,
            );
        }
        // The task and the reference are not the agent's work, so their cuts hide none of it.
        evidence.lacks_work = input.work.unfinished;
        evidence.add_work("the agent's", input.work, DIFF_BYTES);
        if judged.transcript {
            evidence.add_transcript(&input.turns(check));
        }
        if let Err(finding) = evidence.add_files(judged, input).await? {
            return Ok(Err(finding));
        }
        let text = evidence.render(&judged.question);
        Ok(Ok(Self {
            check: judged.clone(),
            text,
            images: evidence.images,
            cuts: evidence.cuts,
            lacks_work: evidence.lacks_work,
        }))
    }

    /// A score below the threshold shows the claim false only if most votes say no, and the judge
    /// saw all of the work.
    pub fn qualify(&self, finding: CheckFinding) -> CheckFinding {
        let votes = finding
            .result
            .judge
            .iter()
            .flat_map(|judgement| &judgement.votes);
        let scores: Vec<_> = votes.filter_map(|vote| vote.score).collect();
        let noes = scores.iter().filter(|score| **score < 0.5).count();
        if 2 * noes <= scores.len() {
            finding.doubting_absence("the judge did not say no")
        } else if self.lacks_work {
            finding.doubting_absence("the judge did not see all of the work")
        } else {
            finding
        }
    }
}

/// Two attempts at one case, as A and B.
pub fn pair(
    question: &str,
    case: &Case,
    a: &TurnWork,
    b: &TurnWork,
    evidence_store: &dyn EvidenceStore,
) -> String {
    let mut evidence = Evidence::new(evidence_store);
    evidence.add_task(case, case.turns.len());
    evidence.add_work("A's", a, DIFF_BYTES / 2);
    evidence.add_work("B's", b, DIFF_BYTES / 2);
    evidence.render(question)
}

impl<'a> Evidence<'a> {
    fn new(evidence_store: &'a dyn EvidenceStore) -> Self {
        Self {
            evidence_store,
            exhibits: Vec::new(),
            images: Vec::new(),
            cuts: Vec::new(),
            lacks_work: false,
        }
    }

    /// States a cut that may hide what the question is about.
    fn note(&mut self, left_out: String) {
        self.lacks_work = true;
        self.note_routine(left_out);
    }

    /// States a cut that almost every attempt has, and that hides nothing which the agent wrote.
    fn note_routine(&mut self, left_out: String) {
        self.cuts.push(self.evidence_store.redact(&left_out));
    }

    /// Redacts first, since a cut could leave half a secret.
    fn fit(&mut self, title: &str, text: &str, limit: usize) -> String {
        let text = self.evidence_store.redact(text);
        if text.len() > limit {
            self.note(format!(
                "the middle of {title} ({} of {} bytes)",
                text.len() - limit,
                text.len()
            ));
        }
        cut_middle(&text, limit)
    }

    fn add(&mut self, title: &str, text: &str, limit: usize) {
        let text = self.fit(title, text, limit);
        self.exhibits.push(Exhibit {
            title: self.evidence_store.redact(title),
            text,
        });
    }

    fn add_task(&mut self, case: &Case, turns: usize) {
        for (turn, number) in case.turns.iter().take(turns).zip(1..) {
            let title = if turns == 1 {
                "the task".to_owned()
            } else {
                format!("the task, part {number}")
            };
            if let Some(prompt) = &turn.prompt {
                self.add(&title, &prompt.to_string(), MESSAGE_BYTES);
            }
        }
    }

    fn add_work(&mut self, whose: &str, work: &TurnWork, diff_bytes: usize) {
        let reply = work.reply.as_deref().unwrap_or_default();
        self.add(&format!("{whose} final message"), reply, MESSAGE_BYTES);
        let title = format!("{whose} changes");
        let changes = work.redacted_changes.as_ref().unwrap_or(&work.changes);

        let (generated, written): (Vec<_>, Vec<_>) = changes
            .all()
            .partition(|change| GENERATED.is_match(&change.path));
        let (too_large, shown): (Vec<_>, Vec<_>) = written
            .into_iter()
            .partition(|change| lacks_content(change));
        let (shown, too_many) = shown.split_at(shown.len().min(MAX_FILES));
        let left_out = |changes: &[&Change], why: &str| {
            let paths: Vec<_> = changes.iter().map(|change| &change.path).collect();
            format!(
                "{} of {title}, {why}: {}",
                plural(paths.len(), "file"),
                list(&paths)
            )
        };
        if !generated.is_empty() {
            self.note_routine(left_out(&generated, "generated"));
        }
        for (changes, why) in [
            (&too_large[..], "too large"),
            (too_many, "past the limit on files"),
        ] {
            if !changes.is_empty() {
                self.note(left_out(changes, why));
            }
        }
        if changes.listing_cut {
            self.note(format!(
                "any of {title} that lie past the limit on a workspace's files"
            ));
        }
        let patches: Vec<_> = shown
            .iter()
            .map(|change| Patch::of_file(change).text)
            .collect();
        let file_bytes = fair_share(patches.iter().map(String::len).collect(), diff_bytes);
        let mut diff = String::new();
        for (change, patch) in shown.iter().zip(&patches) {
            diff += &self.fit(&format!("{title} to {:?}", change.path), patch, file_bytes);
        }
        self.exhibits.push(Exhibit {
            title: format!("{title}, as a diff"),
            text: diff,
        });
    }

    /// Loading a skill would give the arm away, so that is left out, and the judge is told so in
    /// every arm.
    fn add_transcript(&mut self, turns: &[&TurnWork]) {
        let mut text = String::new();
        let mut shortened = 0;
        for work in turns {
            let calls = work.events.iter().filter_map(|event| event.tool_call());
            let loads: BTreeSet<_> = calls
                .filter(|call| call.skill.is_some())
                .map(|call| &call.id)
                .collect();
            for event in &work.events {
                self.lacks_work |= event.tool_call().is_some_and(|call| call.partial);
                let step = match &event.kind {
                    EventKind::Prompt { .. } => format!("--- turn {} ---", event.turn),
                    EventKind::Message { text } => format!("agent: {text}"),
                    EventKind::ToolCall(call) if !loads.contains(&call.id) => {
                        format!("call of {}: {}", call.name, call.input)
                    }
                    EventKind::ToolResult(result) if !loads.contains(&result.id) => {
                        format!(
                            "{}: {}",
                            if result.is_error { "failure" } else { "result" },
                            result.output
                        )
                    }
                    EventKind::Cut {
                        events: events @ 1..,
                    } => {
                        self.note(format!(
                            "{events} steps of the transcript, which were not recorded"
                        ));
                        continue;
                    }
                    // One with no count stands for a redaction, which the judge sees in its place.
                    EventKind::Cut { .. } => continue,
                    _ => {
                        if let Some(gap) = event.gap() {
                            self.note(format!("steps of the transcript: {gap}"));
                        }
                        continue;
                    }
                };
                let step = self.evidence_store.redact(&step);
                if step.len() > STEP_BYTES {
                    shortened += 1;
                    // What a tool answered is not what the agent did.
                    self.lacks_work |= !matches!(event.kind, EventKind::ToolResult(_));
                }
                text.extend([cut_middle(&step, STEP_BYTES).as_str(), "\n"]);
            }
        }
        if shortened > 0 {
            self.note_routine(format!(
                "the middle of {} of the transcript",
                plural(shortened, "long step")
            ));
        }
        self.add(
            "the transcript, without any reasoning or loading of instructions",
            &text,
            TRANSCRIPT_BYTES,
        );
    }

    async fn add_files(
        &mut self,
        judged: &JudgeCheck,
        input: &CheckInput<'_>,
    ) -> Result<Result<(), CheckFinding>> {
        if judged.files.is_empty() {
            return Ok(Ok(()));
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
                self.lacks_work = true;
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
                    if let Some(text) = self.take_file(&path, bytes) {
                        texts.push((path, text));
                    }
                }
                PathState::File { .. } => {
                    self.note(format!("the file {path:?}, which is too large"))
                }
                _ => self.note(format!("{path:?}, which is missing or no plain file")),
            }
        }
        let sizes = texts.iter().map(|(_, text)| text.len()).collect();
        let file_bytes = fair_share(sizes, FILES_BYTES);
        for (path, text) in &texts {
            self.add(&format!("the file {path:?}"), text, file_bytes);
        }
        Ok(Ok(()))
    }

    /// The text that stands for a file in the evidence. An image is attached, and its text says so.
    fn take_file(&mut self, path: &str, bytes: Bytes) -> Option<String> {
        match Image::new(self.evidence_store.redact(path), bytes.clone()) {
            Some(image) if bytes.len() <= IMAGE_BYTES && self.images.len() < MAX_IMAGES => {
                self.images.push(image);
                return Some(format!("It is attached as image {}.", self.images.len()));
            }
            Some(_) => self.note(format!("the image {path:?}, past the limit on images")),
            None => match decode(&bytes) {
                text if text.contains('\0') => self.note(format!(
                    "the file {path:?}, which is neither text nor an image"
                )),
                text => return Some(text.into_owned()),
            },
        }
        None
    }

    fn render(&self, question: &str) -> String {
        let mut exhibits = self.exhibits.clone();
        if !self.cuts.is_empty() {
            exhibits.push(Exhibit {
                title: "what was left out of this evidence".to_owned(),
                text: self.cuts.join("\n"),
            });
        }
        // No text can hold its own hash, so none can close its quotation early.
        let mut hasher = PartsHasher::default();
        for exhibit in &exhibits {
            hasher = hasher.with(&exhibit.title).with(&exhibit.text);
        }
        let tag = format!("evidence-{}", &hasher.finish()[..16]);

        let mut rendered = format!("The evidence stands between <{tag}> tags.\n\n");
        for Exhibit { title, text } in &exhibits {
            let text = text.trim_end_matches('\n');
            rendered += &format!("<{tag}>\n[{title}]\n{text}\n</{tag}>\n\n");
        }
        format!("{rendered}The question: {question}")
    }
}

/// The most that any one text may keep, so that all fit in `total` and only the longest are cut.
fn fair_share(mut sizes: Vec<usize>, mut total: usize) -> usize {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let even = total / (sizes.len() - index);
        if *size > even {
            return even.max(SHARE_BYTES);
        }
        total -= size;
    }
    usize::MAX
}
