//! Concludes from the passages that were seen what was offered, used, cut short or leaked.

use std::cell::LazyCell;
use std::collections::HashSet;

use evalctl_record::{Exposure, ExposureKind, Fact};

use super::marker::places_of;
use super::passage::Passage;
use super::{Arrival, Naming, Seen, Watched, Watcher};
use crate::lock::lock;

/// A text with fewer characters than this could occur anywhere.
const SHORTEST_TEXT: usize = 10;
/// This much of a text shows that some of it was sent.
const GLIMPSE: usize = 40;
/// An agent may read only the first part of a long file.
const OPENING: usize = 600;
/// A rule that lacks this many characters lacks a sentence.
const SENTENCE: usize = 24;
/// Another arm's text is not sought if it has no line of this length, and is short as a whole.
const PHRASE: usize = 16;
/// Of another arm's text that is shorter than this, only the whole counts.
const PARAGRAPH: usize = 100;

/// Something that only another arm should have, and that this attempt's model was sent.
#[derive(Debug, PartialEq, Eq)]
pub struct Leak {
    /// The arm that has it.
    pub owner: String,
    /// `None` for a file.
    pub kind: Option<ExposureKind>,
    pub name: String,
    /// The agent sent it by itself, and not as the result of a tool.
    pub unasked: bool,
}

/// What the files that both arms have account for.
#[derive(Default)]
struct InFiles {
    passages: HashSet<usize>,
    /// The markers that they name.
    named: HashSet<usize>,
}

impl Watcher {
    /// One for each of the attempt's own skills, rules and servers.
    pub fn report(&self) -> Vec<Exposure> {
        let seen = lock(&self.seen);
        let mut exposures = Vec::new();
        for (watched, &naming) in self.watched.iter().zip(&seen.namings) {
            if let (Some(kind), None) = (watched.marker.kind, &watched.marker.owner) {
                exposures.push(seen.exposure(kind, watched, naming));
            }
        }
        exposures
    }

    /// The rules of which only a part was sent, each with that part in percent.
    pub fn cut_rules(&self) -> Vec<(String, usize)> {
        let seen = lock(&self.seen);
        let mut cut = Vec::new();
        for Watched { marker, body, .. } in &self.watched {
            if marker.kind != Some(ExposureKind::Rule) || marker.owner.is_some() {
                continue;
            }
            let mut fixed = body.clone();
            fixed.retain(|passage| !passage.may_be_rewritten);
            let sent = seen.length_of(&fixed, Arrival::was_sent);
            if seen.read_all() && length(&fixed) - sent >= SENTENCE {
                cut.push((marker.name.clone(), 100 * sent / length(&fixed)));
            }
        }
        cut
    }

    /// `files` are the texts of the attempt's own files. They are read only if a doubt remains.
    pub fn leaks(&self, files: impl Iterator<Item = impl AsRef<str>>) -> Vec<Leak> {
        let seen = lock(&self.seen);
        let in_files = LazyCell::new(|| self.search_files(files));
        let mut leaks = Vec::new();
        for (index, watched) in self.watched.iter().enumerate() {
            let marker = &watched.marker;
            let Some(owner) = &marker.owner else { continue };
            // A skill's name proves nothing: an agent may have a skill of its own by that name.
            let is_named = marker.kind == Some(ExposureKind::Mcp)
                && match seen.namings[index] {
                    Naming::Defined => true,
                    Naming::Listed => !in_files.named.contains(&index) && !self.says(watched),
                    _ => false,
                };
            let is_in_files = |passage: &Passage| in_files.passages.contains(&passage.id);
            let is_listed = seen.has_most_beyond(&watched.description, is_unasked, is_in_files);
            if is_named || is_listed || seen.has_leaked_body(watched, is_in_files) {
                leaks.push(Leak {
                    owner: owner.clone(),
                    kind: marker.kind,
                    name: marker.name.clone(),
                    unasked: is_named || is_listed || seen.has_most(&watched.body, is_unasked),
                });
            }
        }
        leaks
    }

    /// Whether the attempt's own prompts, rules or skills name the other arm's server.
    fn says(&self, other: &Watched) -> bool {
        let own = self.watched.iter().filter(|it| it.marker.owner.is_none());
        let mut texts = own.flat_map(|it| [&it.marker.description, &it.marker.body]);
        let in_prompt = |sign: &String| {
            let sign = super::essence(sign);
            self.prompts.iter().any(|prompt| prompt.contains(&sign))
        };
        texts.any(|text| is_named_in(other, text)) || other.marker.signs.iter().any(in_prompt)
    }

    fn search_files(&self, files: impl Iterator<Item = impl AsRef<str>>) -> InFiles {
        let mut found = InFiles::default();
        for file in files {
            found.passages.extend(self.finder.find_in(file.as_ref()));
            for (index, watched) in self.watched.iter().enumerate() {
                if watched.marker.kind == Some(ExposureKind::Mcp)
                    && is_named_in(watched, file.as_ref())
                {
                    found.named.insert(index);
                }
            }
        }
        found
    }
}

impl Seen {
    /// Finding nothing counts as "no" only if every request was read.
    fn read_all(&self) -> bool {
        !self.asked.is_empty() && !self.missed_any
    }

    fn exposure(&self, kind: ExposureKind, watched: &Watched, naming: Naming) -> Exposure {
        let fact = |found: bool, can_rule_out: bool| match found {
            true => Fact::Yes,
            false if can_rule_out && self.read_all() => Fact::No,
            false => Fact::Unknown,
        };
        let Watched {
            description, body, ..
        } = watched;
        let has_body = length(body) >= SHORTEST_TEXT;
        let has_description = length(description) >= SHORTEST_TEXT;
        let has_some = |text: &[Passage], way| {
            length(text) >= SHORTEST_TEXT
                && self.length_of(text, way) >= GLIMPSE.min(length(text) / 2)
        };

        let is_offered = naming != Naming::Unseen
            || has_some(description, Arrival::was_sent)
            || has_some(body, Arrival::was_sent);
        let mut exposure = Exposure::new(kind, &watched.marker.name);
        match kind {
            ExposureKind::Rule => {
                exposure.offered = fact(is_offered, has_body);
                exposure.used = exposure.offered;
            }
            ExposureKind::Mcp => exposure.offered = fact(is_offered, watched.has_all_signs),
            // No request shows a hook, so none has a marker.
            ExposureKind::Hook => {}
            ExposureKind::Skill | ExposureKind::Command | ExposureKind::Subagent => {
                exposure.offered = fact(is_offered, watched.has_all_signs && has_description);
                exposure.used = fact(has_body && self.has_most(body, Arrival::was_sent), has_body);
                // The description in a SKILL.md that the model went and read came too late to help
                // it choose.
                let is_whole =
                    10 * self.length_of(description, is_unasked) >= 9 * length(description);
                let is_listed = naming >= Naming::Mentioned || has_some(description, is_unasked);
                exposure.described = fact(
                    has_description && is_whole,
                    has_description && (is_listed || !is_offered),
                );
            }
        }
        exposure
    }

    /// An older version shares most of its text with this one. So only the whole counts where the
    /// source is unknown, and otherwise only what the attempt's files do not account for.
    fn has_leaked_body(&self, watched: &Watched, is_in_files: impl Fn(&Passage) -> bool) -> bool {
        let body = &watched.body;
        if !is_telling(body) {
            return false;
        }
        let is_no_edit = 10 * length(body) >= 9 * watched.whole_length;
        let has_all = |way| self.length_of(body, way) == length(body);
        // Agents deliver a skill that the model asked for as a message of their own.
        let fetched: fn(Arrival) -> bool = match watched.marker.kind {
            Some(ExposureKind::Skill) => Arrival::was_sent,
            _ => |arrival| arrival.as_result && !arrival.unasked,
        };
        has_all(is_unasked)
            || (is_no_edit && has_all(Arrival::was_sent))
            || self.has_most_beyond(body, fetched, is_in_files)
    }

    /// Whether most of what `text` has beyond the attempt's files came in this way.
    fn has_most_beyond(
        &self,
        text: &[Passage],
        way: fn(Arrival) -> bool,
        is_in_files: impl Fn(&Passage) -> bool,
    ) -> bool {
        let came = |passage: &Passage| passage.length >= PHRASE && way(self.arrivals[passage.id]);
        if !text.iter().any(came) {
            return false;
        }
        let mut beyond = text.to_vec();
        beyond.retain(|passage| !is_in_files(passage));
        match length(&beyond) {
            _ if !is_telling(&beyond) => false,
            short @ ..PARAGRAPH => self.length_of(&beyond, way) == short,
            _ => self.has_most(&beyond, way),
        }
    }

    /// Half of the text, or nearly all of its opening. A few lines that a search turned up are
    /// neither.
    fn has_most(&self, text: &[Passage], way: fn(Arrival) -> bool) -> bool {
        let mut so_far = 0;
        let in_opening = |passage: &&Passage| {
            so_far += passage.length;
            so_far <= OPENING
        };
        let opening = &text[..text.iter().take_while(in_opening).count()];
        !text.is_empty()
            && (2 * self.length_of(text, way) >= length(text)
                || 5 * self.length_of(opening, way) >= 4 * length(opening))
    }

    /// How much of `text` came in this way.
    fn length_of(&self, text: &[Passage], way: fn(Arrival) -> bool) -> usize {
        let came = text.iter().filter(|passage| way(self.arrivals[passage.id]));
        came.map(|passage| passage.length).sum()
    }
}

fn is_unasked(arrival: Arrival) -> bool {
    arrival.unasked
}

fn is_telling(text: &[Passage]) -> bool {
    length(text) >= PARAGRAPH || text.iter().any(|passage| passage.length >= PHRASE)
}

fn is_named_in(watched: &Watched, text: &str) -> bool {
    let mut signs = watched.marker.signs.iter();
    signs.any(|sign| places_of(sign, text).next().is_some())
}

pub(super) fn length(text: &[Passage]) -> usize {
    text.iter().map(|passage| passage.length).sum()
}
