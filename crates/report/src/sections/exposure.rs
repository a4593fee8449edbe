//! How far each skill, rule and MCP server got: installed, offered to the model, and used.

use evalctl_base::text::{plural, some_of};
use evalctl_record::{Attempt, Cause, Cell, Exposure, ExposureKind, Fact, Outcome, ToolUse};
use indexmap::IndexMap;

use crate::eval_results::EvalResults;
use crate::note::Note;
use crate::page::Tone;
use crate::text::size;

const MOST_IDLE_TOOLS: usize = 12;

/// One skill, rule or server in one attempt.
pub struct Sighting<'a> {
    pub attempt: &'a Attempt,
    pub item: &'a Exposure,
}

/// An attempt that broke before the model saw anything says nothing of what the model is offered.
pub fn shows_exposure(attempt: &Attempt) -> bool {
    attempt.outcome.is_scored() || attempt.cause == Some(Cause::NotOffered)
}

pub fn exposure_kind(kind: ExposureKind) -> &'static str {
    match kind {
        ExposureKind::Skill => "skill",
        ExposureKind::Rule => "rule",
        ExposureKind::Mcp => "MCP server",
    }
}

pub fn notes(results: &EvalResults, cell: &Cell) -> Vec<Note> {
    let mut by_item: IndexMap<(&str, &str), Vec<Sighting>> = IndexMap::new();
    for attempt in results
        .attempts_in(cell)
        .filter(|attempt| shows_exposure(attempt))
    {
        for item in &attempt.exposure {
            let key = (exposure_kind(item.kind), item.name.as_str());
            by_item
                .entry(key)
                .or_default()
                .push(Sighting { attempt, item });
        }
    }
    by_item
        .values()
        .map(|seen| note(results.name_of(cell), seen))
        .collect()
}

fn note(arm: String, seen: &[Sighting]) -> Note {
    let Exposure { kind, name, .. } = seen[0].item;
    let always = |fact: fn(&Exposure) -> Fact, value| seen.iter().all(|it| fact(it.item) == value);
    // A rule is always in the prompt, so there is no use of it to count.
    let can_be_used = *kind != ExposureKind::Rule;

    let mut parts = Vec::new();
    if !always(|item| item.installed, Fact::Yes) {
        parts.push(share(seen, "installed", |item| item.installed));
    }
    parts.push(share(seen, "offered", |item| item.offered));
    let name_only = seen.iter().filter(|it| it.item.is_name_only()).count();
    if name_only > 0 {
        parts.push(format!("by name only in {name_only}"));
    }
    if can_be_used {
        parts.push(share(seen, "used", |item| item.used));
        parts.extend(passes_when_used(seen));
    }
    let mut text = format!("{} {name}: {}", exposure_kind(*kind), parts.join(", "));
    if always(|item| item.offered, Fact::Unknown) {
        if seen.iter().all(|it| it.attempt.traffic.calls.is_empty()) {
            text += " (no model request was seen)";
        } else {
            text += " (this harness's requests do not show it)";
        }
    }

    let mut note = Note::new(arm, text, Tone::Plain);
    if name_only > 0 {
        note.tone = Tone::Unsure;
        note.details.push(
            "the agent left its description out, or cut it: install fewer skills, or make its name say when to use it"
                .into(),
        );
    } else if can_be_used
        && always(|item| item.used, Fact::No)
        && !always(|item| item.offered, Fact::No)
    {
        let choice = match kind {
            ExposureKind::Skill => "a skill by the `description` in its SKILL.md",
            _ => "a tool by its name and description",
        };
        note.tone = Tone::Unsure;
        note.details
            .push(format!("never used: agents choose {choice}"));
    }
    if *kind == ExposureKind::Mcp {
        note.details.extend(server_tools(name, seen));
    }
    note
}

/// `used 9 of 10`.
fn share(seen: &[Sighting], word: &str, fact: fn(&Exposure) -> Fact) -> String {
    let count = |value| seen.iter().filter(|it| fact(it.item) == value).count();
    let known = format!("{word} {} of {}", count(Fact::Yes), seen.len());
    match count(Fact::Unknown) {
        0 => known,
        unknown if unknown == seen.len() => format!("{word} unknown"),
        unknown => format!("{known} ({unknown} unknown)"),
    }
}

fn passes_when_used(seen: &[Sighting]) -> Option<String> {
    let used: Vec<_> = seen
        .iter()
        .filter(|it| it.item.used == Fact::Yes && it.attempt.outcome.is_scored())
        .collect();
    if used.is_empty() {
        return None;
    }
    let passed = used
        .iter()
        .filter(|it| it.attempt.outcome == Outcome::Pass)
        .count();
    Some(format!("passed {passed} of those {}", used.len()))
}

/// A line for each of a server's tools that was called, and one for all the others.
fn server_tools(server: &str, seen: &[Sighting]) -> Vec<String> {
    let mut totals: IndexMap<&str, ToolUse> = IndexMap::new();
    for sighting in seen {
        for tool in sighting.attempt.tools.as_deref().unwrap_or_default() {
            if tool.server.as_deref() == Some(server) {
                let total = totals.entry(&tool.name).or_default();
                total.calls += tool.calls;
                total.errors += tool.errors;
                total.result_bytes += tool.result_bytes;
            }
        }
    }
    totals.sort_by(|_, a, _, b| b.calls.cmp(&a.calls));

    let mut lines = Vec::new();
    let mut idle = Vec::new();
    for (name, total) in totals {
        if total.calls == 0 {
            idle.push(name);
            continue;
        }
        let calls = plural(total.calls as usize, "call");
        let errors = plural(total.errors as usize, "error");
        lines.push(format!(
            "{name}: {calls}, {errors}, {} of results",
            size(total.result_bytes)
        ));
    }
    if !idle.is_empty() {
        lines.push(format!("never called: {}", some_of(&idle, MOST_IDLE_TOOLS)));
    }
    lines
}
