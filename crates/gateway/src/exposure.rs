//! Finds out from requests whether a skill, rule or MCP server reached the model.
//!
//! Agents reflow text, number its lines and nest it in JSON or XML, so passages are compared by
//! their letters alone.

use std::sync::Mutex;

use aho_corasick::AhoCorasick;
use evalctl_record::{Exposure, ExposureKind, Fact};
use serde_json::Value;

use super::json::collect_strings;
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
    /// `body` is `SKILL.md` without its front matter. A skill is offered when its description, its
    /// path or a list entry with its name is seen.
    pub fn skill(name: &str, description: &str, body: &str) -> Marker {
        let mut signs = vec![
            format!("/{name}/SKILL.md"),
            format!("<name>{name}</name>"),
            format!("\n- {name}\n"),
        ];
        // An agent with many skills cuts their descriptions short.
        if let Some(word) = description.split_whitespace().next() {
            signs.push(format!("\n- {name}: {word}"));
        }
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

    /// `signs` are how this agent names the server or its tools to the model, such as `mcp__docs`.
    /// Each must start a word. With none, it stays unknown whether the server was offered.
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
struct Watched {
    marker: Marker,
    /// Seeing none of its signs and passages shows that it was not offered.
    can_rule_out_offer: bool,
    /// Seeing none of its body's passages shows that it was not used.
    can_rule_out_use: bool,
}

/// What requests have shown of one marker.
#[derive(Clone, Copy, Default)]
struct Sighting {
    offered: bool,
    used: bool,
}

/// Where a passage was taken from.
#[derive(Clone, Copy)]
struct PassageSource {
    marker: usize,
    is_from_body: bool,
}

#[derive(Default)]
struct Seen {
    /// One for each marker.
    sightings: Vec<Sighting>,
    read_any: bool,
    missed_any: bool,
}

pub struct Watcher {
    watched: Vec<Watched>,
    passages: Option<AhoCorasick>,
    /// One for each passage.
    sources: Vec<PassageSource>,
    seen: Mutex<Seen>,
}

impl Watcher {
    pub fn new(markers: Vec<Marker>, prompts: &[String]) -> Watcher {
        let prompt_letters: Vec<String> = prompts.iter().map(|prompt| letters(prompt)).collect();
        let mut watched = Vec::new();
        let mut passages = Vec::new();
        let mut sources = Vec::new();
        for (index, marker) in markers.iter().enumerate() {
            // A passage that a prompt or another marker also holds is no evidence of this one.
            let mut elsewhere: Vec<&String> = prompt_letters.iter().collect();
            for (other_index, other) in markers.iter().enumerate() {
                if other_index != index {
                    elsewhere.extend([&other.summary, &other.body]);
                }
            }
            let summary = distinctive_passages(&marker.summary, &elsewhere);
            // A body may repeat its description, which is sent whether or not the skill is used.
            elsewhere.push(&marker.summary);
            let body = distinctive_passages(&marker.body, &elsewhere);

            let mut kept = marker.clone();
            kept.signs.retain(|sign| !is_in_a_prompt(sign, prompts));
            let has_all_signs = !kept.signs.is_empty() && kept.signs.len() == marker.signs.len();
            let can_rule_out_offer = match marker.kind {
                ExposureKind::Skill => has_all_signs && !summary.is_empty(),
                ExposureKind::Rule => !body.is_empty(),
                ExposureKind::Mcp => has_all_signs,
            };
            watched.push(Watched {
                marker: kept,
                can_rule_out_offer,
                can_rule_out_use: !body.is_empty(),
            });
            for (part, is_from_body) in [(summary, false), (body, true)] {
                for passage in part {
                    passages.push(passage);
                    sources.push(PassageSource {
                        marker: index,
                        is_from_body,
                    });
                }
            }
        }
        let seen = Seen {
            sightings: vec![Sighting::default(); watched.len()],
            ..Seen::default()
        };
        let passages = if passages.is_empty() {
            None
        } else {
            AhoCorasick::new(passages).ok()
        };
        Watcher {
            watched,
            passages,
            sources,
            seen: Mutex::new(seen),
        }
    }

    /// Takes note of a request that went to a model, or of one that could not be read.
    pub fn observe(&self, request: Option<&Value>) {
        let Some(request) = request else {
            lock(&self.seen).missed_any = true;
            return;
        };
        // The search works on a copy, so that it holds no lock while it reads megabytes.
        let mut sightings = lock(&self.seen).sightings.clone();
        if self.has_more_to_find(&sightings) {
            self.search(request, &mut sightings);
        }
        let mut seen = lock(&self.seen);
        seen.read_any = true;
        for (known, new) in seen.sightings.iter_mut().zip(sightings) {
            known.offered |= new.offered;
            known.used |= new.used;
        }
    }

    fn has_more_to_find(&self, sightings: &[Sighting]) -> bool {
        let mut pairs = self.watched.iter().zip(sightings);
        pairs.any(|(watched, seen)| !seen.offered || (watched.can_rule_out_use && !seen.used))
    }

    fn search(&self, request: &Value, sightings: &mut [Sighting]) {
        // Some signs start with a line break, and must be found in the first line too.
        let mut text = String::from("\n");
        collect_strings(request, &mut text);
        for (watched, sighting) in self.watched.iter().zip(sightings.iter_mut()) {
            if !sighting.offered {
                sighting.offered = watched.marker.signs.iter().any(|sign| shows(&text, sign));
            }
        }
        let Some(passages) = &self.passages else {
            return;
        };
        for hit in passages.find_overlapping_iter(&letters(&text)) {
            let source = self.sources[hit.pattern().as_usize()];
            let sighting = &mut sightings[source.marker];
            sighting.offered = true;
            sighting.used |= source.is_from_body;
        }
    }

    pub fn report(&self) -> Vec<Exposure> {
        let seen = lock(&self.seen);
        // Finding nothing counts as "no" only if every request was read.
        let read_all = seen.read_any && !seen.missed_any;
        let fact = |found: bool, can_rule_out: bool| {
            if found {
                Fact::Yes
            } else if can_rule_out && read_all {
                Fact::No
            } else {
                Fact::Unknown
            }
        };
        let mut exposures = Vec::new();
        for (watched, sighting) in self.watched.iter().zip(&seen.sightings) {
            exposures.push(Exposure {
                kind: watched.marker.kind,
                name: watched.marker.name.clone(),
                installed: Fact::Unknown,
                offered: fact(sighting.offered, watched.can_rule_out_offer),
                used: fact(sighting.used, watched.can_rule_out_use),
            });
        }
        exposures
    }
}

fn is_in_a_prompt(sign: &str, prompts: &[String]) -> bool {
    prompts
        .iter()
        .any(|prompt| shows(&format!("\n{prompt}\n"), sign))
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
    // Whole chunks leave out the text's end, so one more passage covers that.
    let last = &chars[chars.len() - length..];
    let mut passages: Vec<String> = chars
        .chunks_exact(length)
        .chain([last])
        .map(String::from_iter)
        .collect();
    passages.retain(|passage| !elsewhere.iter().any(|other| other.contains(passage)));
    let step = passages.len().div_ceil(PASSAGES_FOR_A_TEXT).max(1);
    passages.into_iter().step_by(step).collect()
}

/// The letters of `text`, with backslash escapes of any depth and XML entities resolved.
fn letters(text: &str) -> String {
    let mut letters = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = memchr::memchr2(b'\\', b'&', rest.as_bytes()) {
        letters.extend(rest[..at].chars().filter(|c| c.is_alphabetic()));
        let after = &rest[at + 1..];
        let escape_length = if rest[at..].starts_with('&') {
            entity_length(after)
        } else if let Some(unit) = unicode_escape(after) {
            if let Some(letter) = char::from_u32(unit)
                && letter.is_alphabetic()
            {
                letters.push(letter);
            }
            "u0000".len()
        } else if after.starts_with(['n', 'r', 't']) {
            1
        } else {
            0
        };
        rest = &after[escape_length..];
    }
    letters.extend(rest.chars().filter(|c| c.is_alphabetic()));
    letters
}

/// The length of the XML entity with which the text after an `&` starts, or zero.
fn entity_length(text: &str) -> usize {
    let entities = ["amp;", "lt;", "gt;", "quot;", "apos;", "#x27;"];
    let found = entities.into_iter().find(|entity| text.starts_with(entity));
    found.map_or(0, str::len)
}

/// Reads the `u00e9` with which the text after a backslash may start.
fn unicode_escape(text: &str) -> Option<u32> {
    let digits = text.strip_prefix('u')?.get(..4)?;
    u32::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use Fact::{No, Unknown, Yes};
    use serde_json::json;

    use super::*;

    const DESCRIPTION: &str = "Use when asked to write the house's \"greeting\" & nothing else";
    const BODY: &str = "# Greeting\n\n1. Start with \"Ahoy\".\n\
                        2. End with a caf\u{e9} <tip>,\n\tand never say hello.\n";

    fn facts(marker: Marker, prompt: &str, requests: &[Option<Value>]) -> (Fact, Fact) {
        let watcher = Watcher::new(vec![marker], &[prompt.to_owned()]);
        for request in requests {
            watcher.observe(request.as_ref());
        }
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
        let xml = "<description>Use when asked to write the house&apos;s &quot;greeting&quot; \
            &amp; nothing else";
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
