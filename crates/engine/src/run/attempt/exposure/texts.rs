//! Whether an attempt's model was sent its own arm's text whole, and none of another arm's.

use anyhow::Result;
use bytes::Bytes;
use evalctl_base::tree::Tree;
use evalctl_gateway::Marker;
use evalctl_gateway::exposure::{Envelope, Leak, Watcher};
use evalctl_record::store::StoredRun;
use evalctl_record::transcript::EventKind;
use evalctl_record::{Attempt, ExposureKind, Mismatch};
use evalctl_spec::{Environment, Skill};
use serde_json::json;

use super::prompts;
use crate::plan::PlannedAttempt;
use crate::plan::extras::{Extras, files_of, is_document, text_of};

/// Two workspaces may differ in all their files. Agents load those near the top.
const MOST_DOCUMENTS: usize = 50;

/// What the gateway looks out for: the arm's own skills, rules and servers, and what only the arms
/// beside it have.
pub fn markers(planned: PlannedAttempt) -> Vec<Marker> {
    let (harness, own) = (planned.harness(), planned.environment());
    let mut markers = harness.markers(own);
    let mut own_files = Vec::new();
    for extras in Extras::beside(planned.arm, planned.eval_plan) {
        let only_theirs = Environment {
            rules: extras.rules.iter().copied().cloned().collect(),
            skills: extras.skills.iter().copied().cloned().collect(),
            mcp: extras.servers.iter().copied().cloned().collect(),
            ..Environment::default()
        };
        let mut theirs = harness.markers(&only_theirs);
        let documents = differing_documents(&extras, extras.other);
        let documents = documents.into_iter().take(MOST_DOCUMENTS);
        theirs.extend(documents.filter_map(|(path, content)| file_marker(&path, content)));
        markers.extend(theirs.into_iter().map(|it| it.only_for(&extras.other.name)));

        for document in differing_documents(&extras, own) {
            // A rule file has its marker already, and a second would make its text a sign of nothing.
            let mut placed = own
                .rules
                .iter()
                .filter_map(|rule| rule.in_workspace.as_ref());
            let is_a_rule = placed.any(|it| it.paths.contains(&document.0));
            if !is_a_rule && !own_files.contains(&document) {
                own_files.push(document);
            }
        }
    }
    markers.extend(
        own_files
            .iter()
            .filter_map(|(path, content)| file_marker(path, content)),
    );
    markers
}

/// Those nearest to the top come first.
fn differing_documents<'a>(extras: &Extras, of: &'a Environment) -> Vec<(String, &'a Bytes)> {
    let mut documents: Vec<_> = files_of(of)
        .filter(|(path, _)| is_document(path) && extras.differ_at(path))
        .map(|(path, content)| (path.into_owned(), content))
        .collect();
    documents.sort_by_key(|(path, _)| path.matches('/').count());
    documents
}

fn file_marker(path: &str, content: &Bytes) -> Option<Marker> {
    Some(Marker::file(path, &text_of(content)?))
}

pub fn mismatches(planned: PlannedAttempt, watcher: &Watcher, attempt: &Attempt) -> Vec<Mismatch> {
    let own = planned.environment();
    let of_skills = own.skills.iter().map(|skill| &skill.files);
    let more_files = of_skills.chain([&planned.case.files]).flat_map(Tree::files);
    let contents = files_of(own).map(|(_, content)| content);
    let texts = contents
        .chain(more_files.map(|(_, content)| content))
        .filter_map(text_of);

    let leaks = watcher.leaks(texts);
    let mut mismatches = Vec::from_iter(leaks.into_iter().map(|leak| leaked(planned, leak)));
    mismatches.extend(lost_descriptions(planned, attempt));
    mismatches
}

/// For an attempt of an earlier run, whose requests were not searched for today's variants. Its
/// transcript still has all that its tools returned.
pub fn mismatches_of_stored(
    planned: PlannedAttempt,
    run: &StoredRun,
    attempt: &Attempt,
) -> Result<Vec<Mismatch>> {
    let mut messages = Vec::new();
    let mut tools = Vec::new();
    if attempt.transcript.is_some() && planned.calls_model() {
        for event in run.events(attempt)? {
            match event?.kind {
                EventKind::Message { text } => {
                    messages.push(json!({ "role": "assistant", "content": text }));
                }
                EventKind::ToolCall(call) => {
                    messages.push(json!({ "role": "assistant", "content": call.input }));
                    tools.push(json!({ "name": call.name }));
                }
                EventKind::ToolResult(result) => {
                    messages.push(json!({ "role": "tool", "content": result.output }));
                }
                _ => {}
            }
        }
    }
    let watcher = Watcher::new(markers(planned), &prompts(planned));
    let request = json!({ "tools": tools, "messages": messages });
    watcher.observe(Some((&request, Envelope::default())));
    Ok(mismatches(planned, &watcher, attempt))
}

fn leaked(planned: PlannedAttempt, leak: Leak) -> Mismatch {
    let own = planned.arm.name();
    let route = match leak.unasked {
        true => "its agent loaded a copy",
        false => "a tool returned a copy",
    };
    Mismatch {
        cause: format!(
            "`{own}` was sent the {} `{}`, which only `{}` should have: {route}",
            leak.kind.map_or("file", ExposureKind::in_words),
            leak.name,
            leak.owner
        ),
        fix: format!(
            "take the copy out of what `{own}` gets, with the workspace's `exclude`, in `setup` or in the image"
        ),
        with_variant: Some(leak.owner),
    }
}

/// Two versions of a skill that differ only in their descriptions are the same to a model that is
/// sent only names.
fn lost_descriptions(planned: PlannedAttempt, attempt: &Attempt) -> Vec<Mismatch> {
    let is_name_only = |skill: &&Skill| {
        let mut exposure = attempt.exposure.iter();
        exposure
            .any(|it| it.kind == ExposureKind::Skill && it.name == skill.name && it.is_name_only())
    };
    let mut mismatches = Vec::new();
    for extras in Extras::beside(planned.arm, planned.eval_plan) {
        for skill in extras.own.skills.iter().filter(is_name_only) {
            if extras
                .skills
                .iter()
                .any(|other| differ_only_in_description(skill, other))
            {
                mismatches.push(Mismatch {
                    cause: format!(
                        "`{}` differs from `{}` in the description of skill `{}`, which the model was not sent",
                        extras.own.name, extras.other.name, skill.name
                    ),
                    fix: "install fewer skills, or use an agent that sends descriptions".into(),
                    with_variant: Some(extras.other.name.clone()),
                });
            }
        }
    }
    mismatches
}

fn differ_only_in_description(one: &Skill, other: &Skill) -> bool {
    let other_files = |skill: &Skill| {
        let mut files = skill.files.clone();
        files.retain(|path, _| path != "SKILL.md");
        files
    };
    one.name == other.name
        && one.description != other.description
        && one.body == other.body
        && other_files(one) == other_files(other)
}
