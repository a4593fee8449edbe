//! Takes up a run that stopped, provided that today's files would give the same one.

use std::io::Write;

use anyhow::Result;

use crate::error::{Code, Error};
use crate::record::store::{RunWriter, StoredRun};
use crate::record::{EnvironmentInfo, EvalInfo, Record, RunState};

/// It holds paths of this machine, so it stays out of the record.
const REQUEST_FILE: &str = "request.json";

pub fn save_request(writer: &RunWriter, request: &str) -> Result<()> {
    // The file is replaced in one step, so that a full disk cannot leave a run with half of it.
    let mut file = tempfile::NamedTempFile::new_in(writer.folder())?;
    file.write_all(request.as_bytes())?;
    file.persist(writer.folder().join(REQUEST_FILE))?;
    Ok(())
}

pub fn read_request(run: &StoredRun) -> Option<Vec<u8>> {
    run.folders().find_map(|folder| std::fs::read(folder.join(REQUEST_FILE)).ok())
}

/// `planned` as the continuation of `earlier`: the same run, with its scored attempts kept.
pub fn continued(earlier: &Record, planned: Record) -> Result<Record, Error> {
    refuse_changes(earlier, &planned)?;
    let (scored, unscored): (Vec<_>, Vec<_>) =
        earlier.attempts.iter().cloned().partition(|attempt| attempt.outcome.is_scored());
    let tried = unscored.into_iter().filter(|attempt| attempt.started.is_some());
    let mut retried: Vec<_> = earlier.retried.iter().cloned().chain(tried).collect();
    retried.sort_by_key(|attempt| (attempt.id, attempt.retries));
    let mut record = Record {
        run_id: earlier.run_id.clone(),
        timestamp: earlier.timestamp,
        git: earlier.git.clone(),
        duration_seconds: earlier.duration_seconds,
        state: RunState::Running,
        // Images are known only once they are prepared again; until then the earlier ones stand.
        evals: earlier.evals.clone(),
        attempts: scored,
        retried,
        ..planned
    };
    record.tally();
    Ok(record)
}

fn refuse_changes(earlier: &Record, planned: &Record) -> Result<(), Error> {
    let mut changed = Vec::new();
    let names = |record: &Record| record.evals.iter().map(|eval| eval.name.clone()).collect::<Vec<_>>();
    if names(earlier) == names(planned) {
        changed.extend(earlier.evals.iter().zip(&planned.evals).flat_map(|(old, new)| eval_changes(old, new)));
    } else {
        changed.push("the list of evals".to_owned());
    }
    let old_harnesses = earlier.harnesses.iter().filter(|harness| !planned.harnesses.contains(harness));
    changed.extend(old_harnesses.map(|harness| format!("harness {}", harness.id)));
    if earlier.settings.judge != planned.settings.judge {
        changed.push("the judge".into());
    }
    if earlier.settings.until_clear != planned.settings.until_clear {
        changed.push("whether to stop early".into());
    }
    if earlier.sandbox.kind != planned.sandbox.kind {
        changed.push("the sandbox".into());
    }
    if changed.is_empty() { Ok(()) } else { Err(changed_since(&changed.join("; "))) }
}

pub fn changed_since(what: &str) -> Error {
    Error::new(Code::Record, format!("the run cannot be resumed, because this has changed since it began: {what}"))
        .hint("undo the change, or start a new run")
}

fn eval_changes(old: &EvalInfo, new: &EvalInfo) -> Vec<String> {
    let names = |eval: &EvalInfo| eval.environments.iter().map(|found| found.name.clone()).collect::<Vec<_>>();
    let parts = [
        (old.hash != new.hash, "prompts, cases or checks"),
        (old.runs != new.runs, "runs"),
        (old.timeout_seconds != new.timeout_seconds || old.budget != new.budget, "timeout or attempt budget"),
        (old.margin != new.margin || old.gate != new.gate, "gate"),
        (old.harnesses != new.harnesses, "harnesses"),
        (names(old) != names(new), "variants"),
    ];
    let mut changes: Vec<_> =
        parts.iter().filter(|(differs, _)| *differs).map(|(_, part)| format!("the {part} of `{}`", old.name)).collect();
    for (before, after) in
        old.environments.iter().zip(&new.environments).filter(|(a, b)| a.name == b.name && a.hash != b.hash)
    {
        changes.push(format!(
            "the {} of environment `{}` in `{}`",
            differing_part(before, after),
            before.name,
            old.name
        ));
    }
    changes
}

fn differing_part(old: &EnvironmentInfo, new: &EnvironmentInfo) -> &'static str {
    let parts = [
        (old.workspace != new.workspace, "workspace"),
        (old.skills != new.skills, "skills"),
        (old.rules != new.rules, "rules"),
        (old.mcp != new.mcp, "MCP servers"),
    ];
    parts.iter().find(|(differs, _)| *differs).map_or("settings", |(_, part)| part)
}
