//! Finds out from requests whether a skill, rule or MCP server reached the model.
//!
//! Agents reflow text, number its lines and nest it in JSON or XML, so passages are compared by their letters alone.

use std::sync::Mutex;

use aho_corasick::AhoCorasick;
use evalctl_record::{Exposure, ExposureKind, Fact};
use serde_json::Value;

use super::lock::lock;

const PASSAGE_LETTERS: usize = 48;
/// Fewer letters than this could occur anywhere.
const FEWEST_LETTERS: usize = 10;
const PASSAGES_FOR_A_TEXT: usize = 8;

/// How to recognise one skill, rule or MCP server in a request.
#[derive(Debug, Clone)]
pub struct Marker {
    kind: ExposureKind,
    name: String,
    /// Exact texts that show it was offered.
    signs: Vec<String>,
    /// The letters of the text that shows it was offered.
    summary: String,
    /// The letters of the text that shows it was used.
    body: String,
}

impl Marker {
    /// `body` is `SKILL.md` without its front matter. A skill is offered when its description, its path or a list
    /// entry with its name is seen.
    pub fn skill(name: &str, description: &str, body: &str) -> Marker {
        let mut signs = vec![
            format!("/{name}/SKILL.md"),
            format!("<name>{name}</name>"),
            format!("\n- {name}\n"),
        ];
        // An agent with many skills cuts their descriptions short.
        signs.extend(
            description
                .split_whitespace()
                .next()
                .map(|word| format!("\n- {name}: {word}")),
        );
        Marker {
            kind: ExposureKind::Skill,
            name: name.into(),
            signs,
            summary: letters(description),
            body: letters(body),
        }
    }

    /// A rule is offered, and used, when its text is seen.
    pub fn rule(name: &str, text: &str) -> Marker {
        Marker {
            kind: ExposureKind::Rule,
            name: name.into(),
            signs: Vec::new(),
            summary: String::new(),
            body: letters(text),
        }
    }

    /// `signs` are how this agent names the server or its tools to the model, such as `mcp__docs`. Each must start
    /// a word. With none, it stays unknown whether the server was offered.
    pub fn mcp(name: &str, signs: Vec<String>) -> Marker {
        Marker {
            kind: ExposureKind::Mcp,
            name: name.into(),
            signs,
            summary: String::new(),
            body: String::new(),
        }
    }
}

/// What is searched for on behalf of one marker.
struct Target {
    marker: Marker,
    /// Seeing none of its signs and passages shows that it was not offered.
    can_miss_offer: bool,
    can_miss_use: bool,
}

#[derive(Default)]
struct Seen {
    /// For each target, whether it was offered and whether it was used.
    targets: Vec<(bool, bool)>,
    read_any: bool,
    missed_any: bool,
}

pub(super) struct Watcher {
    targets: Vec<Target>,
    passages: Option<AhoCorasick>,
    /// For each passage, its target and whether it is from the body.
    owners: Vec<(usize, bool)>,
    seen: Mutex<Seen>,
}

impl Watcher {
    pub fn new(markers: Vec<Marker>, prompts: &[String]) -> Watcher {
        let prompt_letters: Vec<String> = prompts.iter().map(|prompt| letters(prompt)).collect();
        let (mut targets, mut passages, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (index, marker) in markers.iter().enumerate() {
            let others = markers
                .iter()
                .enumerate()
                .filter(|(other, _)| *other != index)
                .map(|(_, other)| other);
            let mut elsewhere: Vec<&String> = others
                .flat_map(|other| [&other.summary, &other.body])
                .collect();
            elsewhere.extend(&prompt_letters);
            let summary = distinctive_passages(&marker.summary, &elsewhere);
            elsewhere.push(&marker.summary);
            let body = distinctive_passages(&marker.body, &elsewhere);

            let mut kept = marker.clone();
            kept.signs.retain(|sign| {
                !prompts
                    .iter()
                    .any(|prompt| shows(&format!("\n{prompt}\n"), sign))
            });
            let all_signs = !kept.signs.is_empty() && kept.signs.len() == marker.signs.len();
            let can_miss_offer = match marker.kind {
                ExposureKind::Skill => all_signs && !summary.is_empty(),
                ExposureKind::Rule => !body.is_empty(),
                ExposureKind::Mcp => all_signs,
            };
            targets.push(Target {
                marker: kept,
                can_miss_offer,
                can_miss_use: !body.is_empty(),
            });
            owners.extend(
                summary
                    .iter()
                    .map(|_| (index, false))
                    .chain(body.iter().map(|_| (index, true))),
            );
            passages.extend(summary.into_iter().chain(body));
        }
        let seen = Seen {
            targets: vec![(false, false); targets.len()],
            ..Seen::default()
        };
        let passages = if passages.is_empty() {
            None
        } else {
            AhoCorasick::new(passages).ok()
        };
        Watcher {
            targets,
            passages,
            owners,
            seen: Mutex::new(seen),
        }
    }

    /// Takes note of a request that went to a model, or of one that could not be read.
    pub fn observe(&self, request: Option<&Value>) {
        let Some(request) = request else {
            lock(&self.seen).missed_any = true;
            return;
        };
        let mut found = lock(&self.seen).targets.clone();
        let is_open = |(target, &(offered, used)): (&Target, &(bool, bool))| {
            !offered || (target.can_miss_use && !used)
        };
        if self.targets.iter().zip(&found).any(is_open) {
            let mut text = String::from("\n");
            collect_strings(request, &mut text);
            for (target, (offered, _)) in self.targets.iter().zip(&mut found) {
                *offered = *offered || target.marker.signs.iter().any(|sign| shows(&text, sign));
            }
            let letters = letters(&text);
            for hit in self
                .passages
                .iter()
                .flat_map(|passages| passages.find_overlapping_iter(&letters))
            {
                let (target, from_body) = self.owners[hit.pattern().as_usize()];
                found[target] = (true, found[target].1 || from_body);
            }
        }
        let mut seen = lock(&self.seen);
        seen.read_any = true;
        for (known, new) in seen.targets.iter_mut().zip(found) {
            *known = (known.0 || new.0, known.1 || new.1);
        }
    }

    pub fn report(&self) -> Vec<Exposure> {
        let seen = lock(&self.seen);
        let fact = |found, can_miss| match found {
            true => Fact::Yes,
            false if can_miss && seen.read_any && !seen.missed_any => Fact::No,
            false => Fact::Unknown,
        };
        let exposure = |(target, &(offered, used)): (&Target, &(bool, bool))| Exposure {
            kind: target.marker.kind,
            name: target.marker.name.clone(),
            installed: Fact::Unknown,
            offered: fact(offered, target.can_miss_offer),
            used: fact(used, target.can_miss_use),
        };
        self.targets
            .iter()
            .zip(&seen.targets)
            .map(exposure)
            .collect()
    }
}

fn collect_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, text)),
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_strings(field, text)),
        _ => {}
    }
}

/// Whether `sign` occurs in `text`, and not as part of a longer name.
fn shows(text: &str, sign: &str) -> bool {
    let continues = |c: char| c.is_alphanumeric() || c == '-';
    memchr::memmem::find_iter(text.as_bytes(), sign).any(|at| {
        let joined_before = sign.starts_with(char::is_alphanumeric)
            && text[..at].ends_with(|c| continues(c) || c == '_');
        let joined_after =
            sign.ends_with(char::is_alphanumeric) && text[at + sign.len()..].starts_with(continues);
        !joined_before && !joined_after
    })
}

/// Passages from all over `text`, its start first, that occur in none of the other texts.
fn distinctive_passages(text: &str, elsewhere: &[&String]) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    if chars.len() < FEWEST_LETTERS {
        return Vec::new();
    }
    let length = PASSAGE_LETTERS.min(chars.len());
    let passages = chars
        .chunks_exact(length)
        .chain([&chars[chars.len() - length..]])
        .map(String::from_iter);
    let passages: Vec<String> = passages
        .filter(|passage| !elsewhere.iter().any(|other| other.contains(passage)))
        .collect();
    passages
        .iter()
        .step_by(passages.len().div_ceil(PASSAGES_FOR_A_TEXT).max(1))
        .cloned()
        .collect()
}

/// The letters of `text`, with backslash escapes of any depth and XML entities resolved.
fn letters(text: &str) -> String {
    let (mut letters, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = memchr::memchr2(b'\\', b'&', rest.as_bytes()) {
        letters.extend(rest[..at].chars().filter(|c| c.is_alphabetic()));
        let after = &rest[at + 1..];
        let skip = if rest[at..].starts_with('&') {
            let entities = ["amp;", "lt;", "gt;", "quot;", "apos;", "#x27;"];
            entities
                .iter()
                .find(|entity| after.starts_with(**entity))
                .map_or(0, |entity| entity.len())
        } else if let Some(unit) = after
            .strip_prefix('u')
            .and_then(|hex| u32::from_str_radix(hex.get(..4)?, 16).ok())
        {
            letters.extend(char::from_u32(unit).filter(|c| c.is_alphabetic()));
            5
        } else {
            usize::from(after.starts_with(['n', 'r', 't']))
        };
        rest = &after[skip..];
    }
    letters.extend(rest.chars().filter(|c| c.is_alphabetic()));
    letters
}

#[cfg(test)]
mod tests {
    use Fact::{No, Unknown, Yes};
    use serde_json::json;

    use super::*;

    const DESCRIPTION: &str = "Use when asked to write the house's \"greeting\" & nothing else";
    const BODY: &str = "# Greeting\n\n1. Start with \"Ahoy\".\n2. End with a caf\u{e9} <tip>,\n\tand never say hello.\n";

    fn facts(marker: Marker, prompt: &str, requests: &[Option<Value>]) -> (Fact, Fact) {
        let watcher = Watcher::new(vec![marker], &[prompt.to_owned()]);
        requests
            .iter()
            .for_each(|request| watcher.observe(request.as_ref()));
        let report = watcher.report();
        (report[0].offered, report[0].used)
    }

    fn skill_facts(prompt: &str, sent: &str) -> (Fact, Fact) {
        facts(
            Marker::skill("greet", DESCRIPTION, BODY),
            prompt,
            &[Some(json!({ "messages": [prompt, sent] }))],
        )
    }

    #[test]
    fn a_listed_skill_is_offered_and_not_used() {
        let xml = "<description>Use when asked to write the house&apos;s &quot;greeting&quot; &amp; nothing else";
        for listing in [
            &format!("- greet: {DESCRIPTION}"),
            "(file: r0/greet/SKILL.md)",
            "- other\n- greet",
            xml,
        ] {
            assert_eq!(skill_facts("Say hello", listing), (Yes, No), "{listing}");
        }
    }

    #[test]
    fn a_body_is_found_numbered_indented_or_escaped() {
        let numbered: String = BODY
            .lines()
            .enumerate()
            .map(|(n, line)| format!("  {n}\u{2192}{line}\r\n"))
            .collect();
        let nested = json!(json!({ "output": BODY }).to_string())
            .to_string()
            .replace('\u{e9}', "\\\\u00e9");
        for sent in [BODY, &numbered, &nested] {
            assert_eq!(skill_facts("Say hello", sent), (Yes, Yes), "{sent}");
        }
    }

    #[test]
    fn the_prompt_is_no_evidence() {
        assert_eq!(
            skill_facts(
                "Use the greet skill to greet",
                "- greeter\n/re-greet/SKILL.md"
            ),
            (No, No)
        );
        assert_eq!(skill_facts("Read skills/greet/SKILL.md", ""), (Unknown, No));
        assert_eq!(
            skill_facts(&format!("{DESCRIPTION} {BODY}"), ""),
            (Unknown, Unknown)
        );
    }

    #[test]
    fn what_cannot_be_seen_is_unknown() {
        let rule = || Marker::rule("r", "Page every list by cursor.");
        assert_eq!(facts(rule(), "", &[]), (Unknown, Unknown));
        assert_eq!(
            facts(rule(), "", &[Some(json!({})), None]),
            (Unknown, Unknown)
        );
        assert_eq!(facts(rule(), "", &[Some(json!({}))]), (No, No));
        assert_eq!(
            facts(
                rule(),
                "",
                &[Some(json!("Page every\nlist by cursor")), None]
            ),
            (Yes, Yes)
        );
        assert_eq!(
            facts(Marker::rule("r", "Be kind"), "", &[Some(json!({}))]),
            (Unknown, Unknown)
        );
    }

    #[test]
    fn a_server_is_told_from_one_with_a_longer_name() {
        let offered = |tool: &str| {
            facts(
                Marker::mcp("db", vec!["mcp__db".into()]),
                "",
                &[Some(json!([tool]))],
            )
        };
        assert_eq!(offered("mcp__db__query"), (Yes, Unknown));
        assert_eq!(offered("mcp__db2__query"), (No, Unknown));
    }
}
