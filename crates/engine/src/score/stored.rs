//! Reads an attempt's work back from its record.

use std::time::Duration;

use anyhow::Result;
use evalctl_gateway::model::Redactor;
use evalctl_record::store::StoredRun;
use evalctl_record::transcript::{Event, EventKind};
use evalctl_record::{self as record, Attempt, FileState, PhaseName};
use evalctl_sandbox::{Change, Changes, Content, ContentKind};
use evalctl_spec::Case;

use super::{ServerWork, TurnWork};

/// The work of each turn that ran. Content that was cut, redacted or lost has no bytes.
pub fn turns(attempt: &Attempt, run: &StoredRun) -> Result<Vec<TurnWork>> {
    let events: Vec<Event> = run.events(attempt)?.collect::<Result<_>>()?;
    let server_calls = attempt
        .servers
        .iter()
        .map(|server| run.calls(&server.calls));
    let server_calls = server_calls.collect::<Result<Vec<_>>>()?;
    let requests = attempt.mocks.iter().map(|mock| run.calls(&mock.calls));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let times = working_times(attempt);
    let has_one_turn = attempt.turns.len() == 1;
    let mut turns = Vec::new();
    for (index, turn) in attempt.turns.iter().enumerate() {
        let events = events_of_turn(&events, index as u32 + 1);
        let (reply, reply_cut) = reply(&turn.reply, &events);
        // The last turn's changes are stored as those of the attempt.
        let is_last = index + 1 == attempt.turns.len();
        let files = if is_last {
            &attempt.changes
        } else {
            &turn.changes
        };
        let paths_cut = turn.cut.as_deref().is_some_and(hides_paths);
        let mut work = TurnWork {
            changes: changes(files, paths_cut, run, false),
            delivered: changes(&turn.delivered, false, run, true).files,
            reply,
            reply_cut,
            unfinished: turn.stop != record::Stop::Finished,
            usage: turn.usage,
            time: times.get(index).copied().unwrap_or_default(),
            ..TurnWork::default()
        };
        for (server, calls) in attempt.servers.iter().zip(&server_calls) {
            work.servers
                .push(ServerWork::of(server, calls, index as u32 + 1));
        }
        for (mock, calls) in attempt.mocks.iter().zip(&requests) {
            let (host, gap) = (mock.host.clone(), mock.gap.clone());
            work.mocks
                .push(ServerWork::of_host(host, gap, calls, index as u32 + 1));
        }
        work.changes.write_order = turn.write_order.clone();
        if files.iter().any(is_redacted) {
            work.redacted_changes = Some(changes(files, paths_cut, run, true));
        }

        // The record has its count of calls and its exposure only for the attempt as a whole.
        let calls = events.iter().filter_map(Event::tool_call);
        let mut calls = calls.filter(|call| !call.finds_tools).count() as u64;
        if has_one_turn {
            calls = calls.max(attempt.tool_calls().map_or(0, u64::from));
            work.exposure = attempt.exposure.clone();
        }
        if attempt.tools.is_some() {
            work.tool_calls = Some(calls);
        }
        work.events = events;
        turns.push(work);
    }
    Ok(turns)
}

/// How long the agent worked on each turn. The record does not say in which turn it waited on rate
/// limits, so the waiting is spread over all.
fn working_times(attempt: &Attempt) -> Vec<Duration> {
    let phases = || {
        attempt
            .phases
            .iter()
            .filter(|phase| phase.name == PhaseName::Agent)
    };
    let total_seconds: f64 = phases().map(|phase| phase.seconds).sum();
    let working_share = attempt.agent_seconds().unwrap_or_default() / total_seconds;
    phases()
        .map(|phase| Duration::try_from_secs_f64(phase.seconds * working_share).unwrap_or_default())
        .collect()
}

fn events_of_turn(all: &[Event], turn: u32) -> Vec<Event> {
    let mut events: Vec<_> = all
        .iter()
        .filter(|event| event.turn == turn)
        .cloned()
        .collect();
    let has_redacted_call = events
        .iter()
        .filter_map(Event::tool_call)
        .any(|call| call.input.to_string().contains(Redactor::MARK));
    // What was redacted may be what a check looks for, so the transcript counts as cut.
    if has_redacted_call {
        events.push(Event {
            turn,
            at_ms: 0,
            kind: EventKind::Cut { events: 0 },
        });
    }
    events
}

/// Whether a turn's note on what was cut tells of missing paths, and not only of missing content.
fn hides_paths(cut: &str) -> bool {
    cut.split("; ")
        .any(|part| !part.starts_with("the content of"))
}

fn is_redacted(change: &record::Change) -> bool {
    let is_redacted = |side: &Option<FileState>| side.as_ref().is_some_and(|side| side.redacted);
    is_redacted(&change.before) || is_redacted(&change.after)
}

/// Whether something other than the agent changed the workspace after `setup`, which no record
/// holds.
pub fn has_prelude(case: &Case) -> bool {
    case.turns
        .iter()
        .any(|turn| !turn.prelude.files.is_empty() || !turn.prelude.commands.is_empty())
}

fn changes(files: &[record::Change], cut: bool, run: &StoredRun, take_redacted: bool) -> Changes {
    let content = |state: &FileState| {
        let mode = u32::from_str_radix(&state.mode, 8).unwrap_or(0o100644);
        // The mode is written as git writes it, with the kind of file above the permissions.
        let kind = match mode >> 12 {
            0o10 => ContentKind::File,
            0o12 => ContentKind::Link,
            _ => ContentKind::Special,
        };
        let bytes = match &state.content {
            Some(blob) if take_redacted || !state.redacted => run.bytes(blob).ok(),
            _ => None,
        };
        Content {
            kind,
            mode: mode & 0o7777,
            size: state.bytes,
            sha256: state.sha256.clone(),
            bytes: bytes.map(Into::into),
        }
    };
    let change = |change: &record::Change| Change {
        path: change.path.clone(),
        old: change.before.as_ref().map(content),
        new: change.after.as_ref().map(content),
    };
    Changes {
        files: files.iter().map(change).collect(),
        listing_cut: cut,
        ..Changes::default()
    }
}

/// The final message, and whether part of it is lost. A turn keeps only its start, and the
/// transcript all of it.
fn reply(start: &str, events: &[Event]) -> (Option<String>, bool) {
    if start.is_empty() {
        return (None, false);
    }
    let opening = start.trim_end_matches('…').trim();
    let whole = events.iter().rev().find_map(|event| match &event.kind {
        EventKind::Message { text } if text.trim_start().starts_with(opening) => {
            Some(text.as_str())
        }
        _ => None,
    });
    let was_shortened = start.ends_with('…');
    let text = match whole {
        Some(whole) if was_shortened => whole,
        _ => start,
    };
    let is_cut = (was_shortened && whole.is_none())
        || text.contains(Redactor::MARK)
        || text.contains(" bytes left out");
    (Some(text.to_owned()), is_cut)
}
