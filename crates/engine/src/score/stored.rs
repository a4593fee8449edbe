//! Reads an attempt's work back from its record.

use std::time::Duration;

use anyhow::Result;
use evalctl_gateway::model::Redactor;
use evalctl_record::store::StoredRun;
use evalctl_record::transcript::{Event, EventKind};
use evalctl_record::{self as record, Attempt, FileState, PhaseName};
use evalctl_sandbox::{Change, Changes, Content, ContentKind};
use evalctl_spec::Case;

use super::Work;

/// The work of each turn that ran. Content that was cut, redacted or lost has no bytes.
pub fn turns(attempt: &Attempt, run: &StoredRun) -> Result<Vec<Work>> {
    let events: Vec<Event> = run.events(attempt)?.collect::<Result<_>>()?;
    let times: Vec<_> = attempt
        .phases
        .iter()
        .filter(|phase| phase.name == PhaseName::Agent)
        .map(|phase| phase.seconds)
        .collect();
    // The record does not say in which turn the waiting fell.
    let working = attempt.agent_seconds().unwrap_or_default() / times.iter().sum::<f64>();
    let work = |(index, turn): (usize, &record::Turn)| {
        let is_last = index + 1 == attempt.turns.len();
        let mut events: Vec<_> = events
            .iter()
            .filter(|event| event.turn as usize == index + 1)
            .cloned()
            .collect();
        if events
            .iter()
            .filter_map(Event::tool_call)
            .any(|call| call.input.to_string().contains(Redactor::MARK))
        {
            events.push(Event {
                turn: index as u32 + 1,
                at_ms: 0,
                kind: EventKind::Cut { events: 0 },
            });
        }
        let (reply, reply_cut) = reply(&turn.reply, &events);
        // Large files are known by their missing content. Any other cut hides paths.
        let paths_cut = turn
            .cut
            .iter()
            .flat_map(|cut| cut.split("; "))
            .any(|part| !part.starts_with("the content of"));
        let files = if is_last {
            &attempt.changes
        } else {
            &turn.changes
        };
        let is_redacted = files
            .iter()
            .flat_map(|file| file.before.iter().chain(&file.after))
            .any(|side| side.redacted);
        let calls = events.iter().filter_map(Event::tool_call).count() as u64;
        let uncounted = attempt
            .tool_calls()
            .filter(|_| attempt.turns.len() == 1)
            .map_or(0, u64::from);
        Work {
            changes: changes(files, paths_cut, run, false),
            redacted_changes: is_redacted.then(|| changes(files, paths_cut, run, true)),
            reply,
            reply_cut,
            tool_calls: attempt.tools.as_ref().map(|_| calls.max(uncounted)),
            usage: turn.usage,
            time: Duration::try_from_secs_f64(
                times.get(index).map_or(0.0, |seconds| seconds * working),
            )
            .unwrap_or_default(),
            exposure: if attempt.turns.len() == 1 {
                attempt.exposure.clone()
            } else {
                Vec::new()
            },
            events,
        }
    };
    Ok(attempt.turns.iter().enumerate().map(work).collect())
}

/// Whether something other than the agent changed the workspace after `setup`, which no record holds.
pub fn has_prelude(case: &Case) -> bool {
    case.turns
        .iter()
        .any(|turn| !turn.prelude.files.is_empty() || !turn.prelude.commands.is_empty())
}

fn changes(files: &[record::Change], cut: bool, run: &StoredRun, take_redacted: bool) -> Changes {
    let content = |state: &FileState| {
        let mode = u32::from_str_radix(&state.mode, 8).unwrap_or(0o100644);
        let kind = match mode >> 12 {
            0o10 => ContentKind::File,
            0o12 => ContentKind::Link,
            _ => ContentKind::Special,
        };
        let bytes = state
            .content
            .as_ref()
            .filter(|_| take_redacted || !state.redacted)
            .and_then(|blob| run.bytes(blob).ok());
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
        bulk: Vec::new(),
        listing_cut: cut,
    }
}

/// The final message, and whether part of it is lost. A turn keeps only its start, and the transcript all of it.
fn reply(start: &str, events: &[Event]) -> (Option<String>, bool) {
    let opening = start.trim_end_matches('…').trim();
    let whole = events.iter().rev().find_map(|event| match &event.kind {
        EventKind::Message { text } if text.trim_start().starts_with(opening) => {
            Some(text.as_str())
        }
        _ => None,
    });
    let text = whole.filter(|_| start.ends_with('…')).unwrap_or(start);
    let is_cut = (whole.is_none() && start.ends_with('…'))
        || text.contains(Redactor::MARK)
        || text.contains(" bytes left out");
    ((!start.is_empty()).then(|| text.to_owned()), is_cut)
}
