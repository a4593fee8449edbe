//! Splits Markdown into sections that can each be left out.

use std::ops::Range;

use evalctl_base::text::shorten;
use pulldown_cmark::{Event, Parser, Tag};

use crate::read::front_matter::front_matter;

/// More than this could not be told apart with the attempts that anyone would pay for.
pub const MOST_SECTIONS: usize = 30;
const TITLE_CHARACTERS: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub title: String,
    pub range: Range<usize>,
}

/// At its headings; or else by its top-level list items; or else by its paragraphs. What lies in no
/// section, such as the front matter or a bare title, always stays.
pub fn split(text: &str) -> Vec<Section> {
    let start = front_matter(text).map_or(0, |(_, body)| body);
    let (mut headings, mut items, mut paragraphs) = (Vec::new(), Vec::new(), Vec::new());
    let mut depth = 0;
    for (event, range) in Parser::new(&text[start..]).into_offset_iter() {
        let line_start = text[..start + range.start]
            .rfind('\n')
            .map_or(0, |at| at + 1);
        let range = line_start..start + range.end;
        match (&event, depth) {
            (Event::Start(Tag::Heading { level, .. }), 0) => {
                headings.push((*level as usize, range))
            }
            (Event::Start(Tag::Item), 1) => items.push(range),
            (Event::Start(Tag::Paragraph), 0) => paragraphs.push(range),
            _ => {}
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    let mut by_level = Vec::from_iter((1..=6).rev().map(|deepest| {
        let chosen = headings.iter().filter(|(level, _)| *level <= deepest);
        under_headings(text, start, chosen.map(|(_, range)| range.clone()))
    }));
    by_level.retain(|sections| sections.len() > 1);
    let fitting = by_level.iter().find(|it| it.len() <= MOST_SECTIONS);
    let titled = |range: Range<usize>| Section {
        title: title_of(&text[range.clone()]),
        range,
    };
    let sections = match fitting.or(by_level.last()) {
        Some(sections) => sections.clone(),
        None if items.len() > 1 => items.into_iter().map(titled).collect(),
        None => paragraphs.into_iter().map(titled).collect(),
    };
    let together = sections.len().div_ceil(MOST_SECTIONS).max(1);
    sections.chunks(together).map(joined).collect()
}

fn under_headings(
    text: &str,
    start: usize,
    headings: impl Iterator<Item = Range<usize>>,
) -> Vec<Section> {
    let headings = Vec::from_iter(std::iter::once(start..start).chain(headings));
    let ends = headings
        .iter()
        .skip(1)
        .map(|next| next.start)
        .chain([text.len()]);
    let mut sections = Vec::new();
    for (heading, end) in headings.iter().zip(ends) {
        if !text[heading.end.min(end)..end].trim().is_empty() {
            sections.push(Section {
                title: title_of(&text[heading.start..end]),
                range: heading.start..end,
            });
        }
    }
    sections
}

fn title_of(text: &str) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default();
    let is_marker = |word: &str| {
        word.trim_start_matches(['#', '-', '*', '+']).is_empty()
            || word
                .strip_suffix(['.', ')'])
                .is_some_and(|it| it.parse::<u32>().is_ok())
    };
    let words = line
        .split_once([' ', '\t'])
        .filter(|(first, _)| is_marker(first));
    shorten(
        words.map_or(line, |(_, rest)| rest).trim(),
        TITLE_CHARACTERS,
    )
}

fn joined(sections: &[Section]) -> Section {
    match sections {
        [first, .., last] => Section {
            title: format!("{}, and {} more", first.title, sections.len() - 1),
            range: first.range.start..last.range.end,
        },
        _ => sections[0].clone(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn titles(text: &str) -> Vec<String> {
        split(text).into_iter().map(|it| it.title).collect()
    }

    #[test]
    fn headings_come_before_items_and_code_holds_neither() {
        let skill = "---\nname: a\n---\n# Title\n\n## Build\n```sh\n# no heading\n```\nTests\n-----\n- a\n- b\n";
        assert_eq!(titles(skill), ["Build", "Tests"]);
        assert_eq!(titles("Intro.\n# One\na\n"), ["Intro.", "One"]);
        assert_eq!(
            titles("# Rules\n- one\n  - inner\n- two\n\n1. three\n"),
            ["one", "two", "three"]
        );
        assert_eq!(titles("One.\n\nTwo.\n"), ["One.", "Two."]);
        assert_eq!(split(&"- rule\n".repeat(90)).len(), MOST_SECTIONS);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(21),
            ..ProptestConfig::default()
        })]

        #[test]
        fn sections_are_in_order_and_apart(text in "(#|##|-|\\*|1\\.|>|```|---|=|é|a| |\t|\n|\n\n){0,40}") {
            let mut done = 0;
            for section in split(&text) {
                prop_assert!(text.get(done..section.range.start).is_some());
                prop_assert!(text.get(section.range.clone()).is_some());
                done = section.range.end;
            }
        }
    }
}
