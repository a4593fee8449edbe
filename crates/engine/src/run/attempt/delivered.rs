//! Finds the deliverables that the captured changes lack: those outside the workspace, or below
//! `ignore`. A file counts if the task, a question or the agent's last message names it or its
//! folder, and it was written during the attempt.

use std::time::Duration;

use anyhow::Result;
use evalctl_sandbox::{Change, Command, Content, ContentKind, Found, Role, Sandbox};
use evalctl_spec::CheckKind;
use indexmap::IndexSet;

use crate::plan::PlannedAttempt;
use crate::score::paths_in;

const MOST_PLACES: usize = 40;
const MOST_FILES: usize = 30;
const MOST_BYTES: u64 = 32 << 20;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);
const SYSTEM_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

pub async fn find(
    planned: PlannedAttempt<'_>,
    reply: &str,
    sandbox: &Sandbox,
) -> Result<Vec<Change>> {
    let places = places(planned, reply, sandbox);
    if places.is_empty() {
        return Ok(Vec::new());
    }
    let paths = sandbox.paths();
    // The sandbox's CA bundle was written just before the agent began. Hidden folders hold the
    // agent's own settings and logs.
    let since = format!("{}/ca.pem", paths.scratch);
    let tests = [
        "-name", ".?*", "-prune", "-o", "-type", "f", "-newer", &since, "-print0",
    ];
    let words = ["find"]
        .into_iter()
        .chain(places.iter().map(String::as_str))
        .chain(tests);
    let listed = sandbox.exec(Command::new(Role::Agent, words).timeout(SEARCH_TIMEOUT));
    let listed = listed.await?.stdout.text();

    let is_captured = |path: &&str| path.starts_with(&format!("{}/", paths.workspace));
    let found = listed
        .split('\0')
        .filter(|path| !path.is_empty() && !is_captured(path));
    let mut room = MOST_BYTES;
    let mut files = Vec::new();
    for path in IndexSet::<_>::from_iter(found).into_iter().take(MOST_FILES) {
        let Found::File { bytes, size, mode } = sandbox.read(path, room).await? else {
            continue;
        };
        let mut content = Content::new(ContentKind::File, mode, bytes.into());
        if size > room {
            (content.bytes, content.sha256, content.size) = (None, None, size);
        } else {
            room -= size;
        }
        let path = match path.strip_prefix(&paths.home) {
            Some(below) => format!("~{below}"),
            None => path.trim_start_matches("./").to_owned(),
        };
        files.push(Change {
            path,
            old: None,
            new: Some(content),
        });
    }
    Ok(files)
}

/// None for a case that is not judged.
fn places(planned: PlannedAttempt, reply: &str, sandbox: &Sandbox) -> Vec<String> {
    let mut texts = Vec::from_iter(planned.case.checks().filter_map(|check| match &check.kind {
        CheckKind::Judge(judged) => Some(judged.question.clone()),
        _ => None,
    }));
    texts.extend(planned.eval().questions.iter().cloned());
    if texts.is_empty() {
        return Vec::new();
    }
    let prompts = planned.case.turns.iter().flat_map(|turn| &turn.prompt);
    texts.extend(prompts.map(ToString::to_string));
    texts.push(reply.to_owned());

    let paths = sandbox.paths();
    let place = |named: &str| {
        let named = named
            .strip_prefix(&format!("{}/", paths.workspace))
            .unwrap_or(named);
        let is_hidden = named.split('/').any(|part| part.starts_with('.'));
        let is_system = SYSTEM_FOLDERS
            .iter()
            .any(|folder| named.starts_with(folder));
        match named.strip_prefix("~/") {
            _ if is_hidden || is_system => None,
            Some(below) => Some(format!("{}/{below}", paths.home)),
            // A folder at the top, such as /tmp, holds much that nobody means.
            None if named.starts_with('/') => named[1..].contains('/').then(|| named.to_owned()),
            None => planned
                .eval()
                .ignore
                .is_match(named)
                .then(|| format!("./{named}")),
        }
    };
    let named = texts.iter().flat_map(|text| paths_in(text));
    let places = IndexSet::<_>::from_iter(named.filter_map(place));
    places.into_iter().take(MOST_PLACES).collect()
}
