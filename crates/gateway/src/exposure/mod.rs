//! Finds out from requests what reached the model: an attempt's own skills, rules and MCP servers,
//! what only another arm should have, and the model and effort that were asked for.

mod asked;
mod findings;
mod marker;
mod part;
mod passage;
#[cfg(test)]
mod tests;
mod tools;

use std::sync::Mutex;

use serde_json::Value;

use crate::lock::lock;
use marker::{framed, places_of};
use part::{Part, Source, parts_of};
use passage::{Finder, Passage, Passages, essence};

pub use asked::{Asked, Envelope, SentEffort};
pub use findings::Leak;
pub use marker::Marker;
pub use passage::WholeText;

/// What is searched for on behalf of one marker. What the attempt may be sent for another reason is
/// no evidence, and is left out.
struct Watched {
    marker: Marker,
    has_all_signs: bool,
    description: Vec<Passage>,
    body: Vec<Passage>,
    /// How long `body` was before anything was left out.
    whole_length: usize,
}

/// How a passage came into the requests.
#[derive(Clone, Copy, Default)]
struct Arrival {
    unasked: bool,
    as_result: bool,
    /// The model wrote it before it was sent it, so all later sightings are echoes.
    invented: bool,
}

impl Arrival {
    fn was_sent(self) -> bool {
        self.unasked || self.as_result
    }

    fn note(&mut self, source: Source) {
        match source {
            _ if self.invented => {}
            Source::Model => self.invented = !self.was_sent(),
            Source::Result => self.as_result = true,
            Source::Agent | Source::Definition | Source::ToolName => self.unasked = true,
        }
    }
}

/// The clearest way in which a marker's signs were seen.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Naming {
    #[default]
    Unseen,
    InResult,
    Mentioned,
    /// The agent put it at the start of a line, or in the definition of a tool.
    Listed,
    /// It starts the name of a tool.
    Defined,
}

#[derive(Default)]
struct Seen {
    /// One for each passage.
    arrivals: Vec<Arrival>,
    /// One for each marker.
    namings: Vec<Naming>,
    asked: Vec<Asked>,
    missed_any: bool,
}

pub struct Watcher {
    watched: Vec<Watched>,
    finder: Finder,
    /// The essence of each.
    prompts: Vec<String>,
    seen: Mutex<Seen>,
    tools: Mutex<tools::SeenTools>,
}

/// A text that an attempt may rightly be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    Prompt,
    Description(usize),
    Body(usize),
}

impl Watcher {
    pub fn new(markers: Vec<Marker>, prompts: &[String]) -> Watcher {
        let mut passages = Passages::default();
        let mut watched = Vec::new();
        for marker in markers {
            let is_sought = marker.kind.is_some() || marker.owner.is_some();
            let body = passages.add(if is_sought { &marker.body } else { "" });
            watched.push(Watched {
                has_all_signs: !marker.signs.is_empty(),
                description: passages.add(&marker.description),
                whole_length: findings::length(&body),
                body,
                marker,
            });
        }
        let finder = passages.into_finder();
        keep_distinctive(&mut watched, &finder, prompts);
        let seen = Seen {
            arrivals: vec![Arrival::default(); finder.count],
            namings: vec![Naming::Unseen; watched.len()],
            ..Seen::default()
        };
        Watcher {
            watched,
            finder,
            prompts: prompts.iter().map(|prompt| essence(prompt)).collect(),
            seen: Mutex::new(seen),
            tools: Mutex::default(),
        }
    }

    /// Takes note of a request that went to a model, or of one that could not be read.
    pub fn observe(&self, request: Option<(&Value, Envelope)>) {
        let Some((request, envelope)) = request else {
            lock(&self.seen).missed_any = true;
            self.miss_tools();
            return;
        };
        // No lock is held while megabytes are searched.
        let parts = parts_of(request);
        self.observe_tools(request, &parts);
        let asked = Asked::read(request, &parts, envelope, &self.prompts);
        let mut namings = vec![Naming::Unseen; self.watched.len()];
        let mut hits = Vec::new();
        for part in &parts {
            hits.push((part.source, self.finder.find_in(part.text)));
            let text = framed(part.text);
            for (watched, naming) in self.watched.iter().zip(&mut namings) {
                for sign in &watched.marker.signs {
                    *naming = naming_of(sign, part, &text).max(*naming);
                }
            }
        }

        let mut seen = lock(&self.seen);
        for (source, ids) in hits {
            for id in ids {
                seen.arrivals[id].note(source);
            }
        }
        for (known, new) in seen.namings.iter_mut().zip(namings) {
            *known = new.max(*known);
        }
        if !seen.asked.contains(&asked) {
            seen.asked.push(asked);
        }
    }

    /// Each kind of request that was read, in the order in which they first came.
    pub fn asked(&self) -> Vec<Asked> {
        lock(&self.seen).asked.clone()
    }
}

fn keep_distinctive(watched: &mut [Watched], finder: &Finder, prompts: &[String]) {
    let mut texts = Vec::from_iter(prompts.iter().map(|prompt| (Holder::Prompt, prompt)));
    for (index, Watched { marker, .. }) in watched.iter().enumerate() {
        if marker.owner.is_none() {
            texts.push((Holder::Description(index), &marker.description));
            texts.push((Holder::Body(index), &marker.body));
        }
    }
    let mut holders = vec![Vec::new(); finder.count];
    for (holder, text) in texts {
        for id in finder.find_in(text) {
            if holders[id].last() != Some(&holder) {
                holders[id].push(holder);
            }
        }
    }

    let prompts = framed(&prompts.join("\n"));
    for (index, watched) in watched.iter_mut().enumerate() {
        let is_only_in = |passage: &Passage, own: &[Holder]| {
            holders[passage.id].iter().all(|it| own.contains(it))
        };
        let (description, body) = (Holder::Description(index), Holder::Body(index));
        watched
            .description
            .retain(|passage| is_only_in(passage, &[description, body]));
        // A body may repeat its description, which is sent whether or not the skill is used.
        watched.body.retain(|passage| is_only_in(passage, &[body]));
        if watched.marker.owner.is_none() {
            let signs = &mut watched.marker.signs;
            let count = signs.len();
            signs.retain(|sign| places_of(sign, &prompts).next().is_none());
            watched.has_all_signs &= signs.len() == count;
        }
    }
}

/// `text` is the part's own, framed.
fn naming_of(sign: &str, part: &Part, text: &str) -> Naming {
    let naming_at = |at: usize| {
        let before = text[..at].trim_end_matches([' ', '-']);
        match part.source {
            Source::Model => Naming::Unseen,
            Source::Result => Naming::InResult,
            Source::ToolName if before == "\n" => Naming::Defined,
            // A sign that is little more than a name could be any word of a tool's description.
            Source::Definition if sign.starts_with("mcp_") => Naming::Listed,
            Source::Agent if before.ends_with('\n') => Naming::Listed,
            Source::Agent | Source::Definition | Source::ToolName => Naming::Mentioned,
        }
    };
    let namings = places_of(sign, text).map(naming_at);
    namings.max().unwrap_or_default()
}
