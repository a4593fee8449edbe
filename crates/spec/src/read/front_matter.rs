//! The YAML at the top of a Markdown file, read as leniently as agents read it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use evalctl_base::text;

use crate::Location;
use crate::problem::Source;
use crate::syntax::{self, Entry, Node, Syntax, Value};

/// Where the YAML between the first two `---` lines is, and where the text after them starts.
pub fn front_matter(text: &str) -> Option<(Range<usize>, usize)> {
    let mut offset = text.len() - text.trim_start().len();
    let mut start = None;
    for line in text[offset..].split_inclusive('\n') {
        let is_fence = line.trim_end() == "---";
        match start {
            None if is_fence => start = Some(offset + line.len()),
            None => return None,
            Some(start) if is_fence => return Some((start..offset, offset + line.len())),
            Some(_) => {}
        }
        offset += line.len();
    }
    None
}

/// What a `SKILL.md` says, with no word of its faults.
pub fn name_and_body(bytes: &[u8]) -> (Option<String>, String) {
    let source = Source::new(
        String::new(),
        Path::new(""),
        syntax::with_unix_line_ends(&text::decode(bytes)),
    );
    let Some((head, body)) = front_matter(&source.text) else {
        return (None, source.text.clone());
    };
    let node = Syntax::Yaml
        .parse(&source, head.clone(), &mut Vec::new())
        .or_else(|| plain_lines(&source, head));
    (
        node.and_then(|node| Some(node.get("name")?.scalar()?.trim().to_owned())),
        source.text[body..].to_owned(),
    )
}

/// Front matter as `key: rest of the line`, which is how agents retry one whose text holds an
/// unquoted `: `.
pub fn plain_lines(source: &Arc<Source>, head: Range<usize>) -> Option<Node> {
    let mut entries = Vec::new();
    let mut offset = head.start;
    for line in source.text[head.clone()].split_inclusive('\n') {
        let at = Location::new(source, offset..offset + line.trim_end().len());
        offset += line.len();
        if line.starts_with([' ', '#', '-', '\n']) {
            continue;
        }
        let (key, text) = line.split_once(':')?;
        let text = text.trim();
        // A quote or a bracket that is never closed is a fault that no agent forgives.
        let is_whole = |open: char, close: char| {
            !text.starts_with(open) || text.len() > 1 && text[1..].contains(close)
        };
        if !(is_whole('"', '"') && is_whole('\'', '\'') && is_whole('[', ']') && is_whole('{', '}'))
        {
            return None;
        }
        let node = Node {
            value: Value::Text(text.trim_matches(['"', '\'']).to_owned()),
            at: at.clone(),
        };
        entries.push(Entry {
            key: key.to_owned(),
            at,
            node,
        });
    }
    let has_colon = entries
        .iter()
        .any(|entry| entry.node.scalar().is_some_and(|text| text.contains(": ")));
    if !has_colon {
        return None;
    }
    Some(Node {
        value: Value::Table(entries),
        at: Location::new(source, head.start..head.start),
    })
}
