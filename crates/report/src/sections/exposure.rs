//! How far each skill, rule and MCP server got: installed, offered to the model, and used.

use evalctl_base::text::{plural, some_of};
use evalctl_record::{Attempt, Cause, Cell, Exposure, ExposureKind, Fact, Outcome};
use indexmap::{IndexMap, IndexSet};

use super::server;
use crate::eval_results::EvalResults;
use crate::note::Note;
use crate::page::Tone;

/// One skill, rule or server in one attempt.
pub struct Sighting<'a> {
    pub attempt: &'a Attempt,
    pub item: &'a Exposure,
}

/// An attempt that broke before the model saw anything says nothing of what the model is offered.
pub fn shows_exposure(attempt: &Attempt) -> bool {
    attempt.outcome.is_scored() || attempt.cause == Some(Cause::NotOffered)
}

pub fn notes(results: &EvalResults, cell: &Cell) -> Vec<Note> {
    let mut by_item: IndexMap<(&str, &str), Vec<Sighting>> = IndexMap::new();
    for attempt in results
        .attempts_in(cell)
        .filter(|attempt| shows_exposure(attempt))
    {
        for item in &attempt.exposure {
            let key = (item.kind.in_words(), item.name.as_str());
            by_item
                .entry(key)
                .or_default()
                .push(Sighting { attempt, item });
        }
    }
    // Users have dozens of skills installed, and those matter only where they took its place.
    let under_test = skills_under_test(results);
    let is_neighbour = |seen: &[Sighting]| {
        let item = seen[0].item;
        item.kind == ExposureKind::Skill
            && !under_test.is_empty()
            && !under_test.contains(item.name.as_str())
            && seen.iter().all(|it| it.item.offered != Fact::No)
    };
    let (neighbours, mut own): (Vec<_>, Vec<_>) =
        by_item.values().partition(|seen| is_neighbour(seen));
    // A plugin may have more skills than a report shows, and those must not hide its other parts.
    own.sort_by_key(|seen| seen[0].item.kind == ExposureKind::Skill);
    let arm = || results.name_of(cell);
    let mut notes: Vec<_> = own
        .into_iter()
        .map(|seen| note(arm(), seen, results.record.rehearsal))
        .collect();
    notes.extend(neighbours_note(arm(), &neighbours, &under_test));
    notes
}

/// The skills that some arm has and another lacks, or has in another version.
fn skills_under_test<'a>(results: &EvalResults<'a>) -> IndexSet<&'a str> {
    let mut arms = Vec::from_iter(&results.eval.environments);
    arms.retain(|arm| arm.diagnostic.is_none());
    let skills = arms.iter().flat_map(|arm| &arm.skills);
    let differing = skills.filter(|skill| arms.iter().any(|arm| !arm.skills.contains(skill)));
    differing.map(|skill| skill.name.as_str()).collect()
}

/// Which of the other skills were loaded in the attempts that loaded none under test.
fn neighbours_note(
    arm: String,
    neighbours: &[&Vec<Sighting>],
    under_test: &IndexSet<&str>,
) -> Option<Note> {
    let went_without = |attempt: &Attempt| {
        !attempt.exposure.iter().any(|it| {
            it.kind == ExposureKind::Skill
                && it.used == Fact::Yes
                && under_test.contains(it.name.as_str())
        })
    };
    let without = neighbours
        .first()?
        .iter()
        .filter(|it| went_without(it.attempt))
        .count();
    let tested = some_of(&Vec::from_iter(under_test), 3);
    let mut note = Note::new(arm, plural(neighbours.len(), "other skill"), Tone::Plain);
    for seen in neighbours {
        let loads = seen.iter().filter(|it| it.item.used == Fact::Yes);
        let (in_place, beside): (Vec<_>, Vec<_>) = loads.partition(|it| went_without(it.attempt));
        let name = &seen[0].item.name;
        if !in_place.is_empty() {
            let count = in_place.len();
            note.details.push(format!(
                "{name} was loaded in place of {tested} in {count} of {without}"
            ));
        }
        if !beside.is_empty() {
            note.details.push(format!(
                "{name} was loaded beside {tested} in {}",
                beside.len()
            ));
        }
    }
    let is_known = neighbours
        .iter()
        .copied()
        .flatten()
        .all(|it| it.item.used == Fact::No);
    if is_known {
        note.text += ", of which none was loaded";
    } else if note.details.is_empty() {
        note.text += ", whose use is unknown";
    }
    Some(note)
}

fn note(arm: String, seen: &[Sighting], is_rehearsal: bool) -> Note {
    let Exposure { kind, name, .. } = seen[0].item;
    let always = |fact: fn(&Exposure) -> Fact, value| seen.iter().all(|it| fact(it.item) == value);
    // A rule is always in the prompt, so there is no use of it to count.
    let can_be_used = *kind != ExposureKind::Rule;

    if *kind == ExposureKind::Hook {
        let text = format!("hook {name}: {}", share(seen, "ran in", |item| item.used));
        return Note::new(arm, text, Tone::Plain);
    }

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
    let mut text = format!("{} {name}: {}", kind.in_words(), parts.join(", "));
    if always(|item| item.offered, Fact::Unknown) {
        if seen.iter().all(|it| it.attempt.traffic.calls.is_empty()) {
            text += " (no model request was seen)";
        } else {
            text += " (this harness's requests do not show it)";
        }
    }

    let mut note = Note::new(arm, text, Tone::Plain);
    let never_used =
        can_be_used && always(|item| item.used, Fact::No) && !always(|item| item.offered, Fact::No);
    let advice = match kind {
        ExposureKind::Mcp if !never_used => None,
        ExposureKind::Mcp => Some(why_server_was_idle(seen, is_rehearsal)),
        _ if name_only > 0 => Some(
            "the agent left its description out, or cut it: install fewer skills, or make its name say when to use it",
        ),
        _ if !never_used => None,
        ExposureKind::Skill => {
            Some("never used: agents choose a skill by the `description` in its SKILL.md")
        }
        _ => Some("never used: agents choose it by its `description`"),
    };
    if let Some(advice) = advice {
        note.tone = Tone::Unsure;
        note.details.push(advice.into());
    }
    if *kind == ExposureKind::Mcp {
        let attempts = Vec::from_iter(seen.iter().map(|it| it.attempt));
        note.details.extend(server::lines(name, &attempts));
        let mut servers = attempts.iter().filter_map(|attempt| attempt.server(name));
        if servers.any(|server| !server.exits.is_empty()) {
            note.tone = Tone::Bad;
        }
    }
    note
}

/// A description is blamed only where the model is known to have read it.
fn why_server_was_idle(seen: &[Sighting], is_rehearsal: bool) -> &'static str {
    let described = Vec::from_iter(seen.iter().map(|it| it.item.described));
    if is_rehearsal {
        "never used: a rehearsal calls only the tools under `calls` in the `solution`"
    } else if described.contains(&Fact::Yes) {
        "never used, though the model read its definitions: make their descriptions say when to call them"
    } else if described.contains(&Fact::No) {
        "never used, and the model saw only names: this agent loads a definition when the model asks \
         for it, so make the names of the server and its tools say what they are for"
    } else {
        "never used"
    }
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
