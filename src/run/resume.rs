//! Keeps a run's flags with it, so that `--resume` can make the same plan again.
//!
//! They are stored under the flags' own names, which every release keeps. So a later release can
//! resume the run.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_engine::run::Runtime;
use evalctl_record::Record;
use evalctl_record::store::{StoredRun, short_id};
use serde_json::Value;

use super::flags::{RunFlags, SharedFlags};

/// Paths are made absolute, since a resume may be typed in another folder.
pub fn to_request(flags: &RunFlags) -> Result<String> {
    let paths = flags
        .paths
        .iter()
        .map(std::path::absolute)
        .collect::<Result<_, _>>()?;
    Ok(serde_json::to_string_pretty(&RunFlags {
        paths,
        tried: flags.tried.as_ref().map(std::path::absolute).transpose()?,
        ..flags.clone()
    })?)
}

/// Fails unless `command` is the one that started the run.
pub fn refuse_other_command(record: &Record, command: &str) -> Result<(), Error> {
    let own = record.study.as_ref().map_or("run", |it| it.kind.command());
    if own == command {
        return Ok(());
    }
    let id = short_id(&record.run_id);
    let error = Error::new(
        Code::Usage,
        format!("run {id} was started by `evalctl {own}`"),
    );
    Err(error.hint(format!("use `evalctl {own} --resume {id}`")))
}

/// The flags that started `stored`, with the pace and budget of those that are `given` now.
pub fn flags_of(stored: &StoredRun, given: &RunFlags) -> Result<RunFlags, Error> {
    let request = Runtime::stored_request(stored).unwrap_or_default();
    let Ok(first) = serde_json::from_slice::<RunFlags>(&request) else {
        let message = format!(
            "run {} was not started by `evalctl run` in this folder",
            stored.id
        );
        return Err(
            Error::new(Code::Record, message).hint("resume it where it ran, or start a new run")
        );
    };
    let given = RunFlags {
        tried: given
            .tried
            .as_ref()
            .and_then(|path| std::path::absolute(path).ok()),
        ..given.clone()
    };
    merge(first, &given)
}

fn merge(first: RunFlags, given: &RunFlags) -> Result<RunFlags, Error> {
    let shared = merge_pace(first.shared.clone(), &given.shared);
    let merged = RunFlags { shared, ..first };

    // Repeating the first command with --resume added is the natural thing to type, so a flag may
    // be given again with the value that it had. Going by name covers every flag, those added later
    // too.
    let unset = by_name(&RunFlags::default());
    let kept = by_name(&merged);
    for (name, value) in by_name(given) {
        if value != unset[&name] && value != kept[&name] {
            let error = Error::new(
                Code::Usage,
                "a resumed run keeps its evals, harnesses, environments and runs",
            );
            return Err(
                error.hint("with --resume, give only --jobs, --retries, --allow-partial and the --budget flags")
            );
        }
    }
    Ok(merged)
}

fn merge_pace(first: SharedFlags, given: &SharedFlags) -> SharedFlags {
    SharedFlags {
        jobs: given.jobs.or(first.jobs),
        retries: given.retries.or(first.retries),
        budget_usd: given.budget_usd.or(first.budget_usd),
        budget_tokens: given.budget_tokens.or(first.budget_tokens),
        budget_attempts: given.budget_attempts.or(first.budget_attempts),
        budget_time: given.budget_time.or(first.budget_time),
        allow_partial: given.allow_partial || first.allow_partial,
        ..first
    }
}

/// Paths are left out, since with `--resume` they only find the project.
fn by_name(flags: &RunFlags) -> serde_json::Map<String, Value> {
    match serde_json::to_value(RunFlags {
        paths: Vec::new(),
        ..flags.clone()
    }) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("flags without paths are plain data"),
    }
}
