//! The YAML at the top of a Markdown file, read as leniently as agents read it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use evalctl_base::text;

use super::Reader;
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
    field_and_body(bytes, "name")
}

/// One key of a Markdown file's front matter, and the text after that.
pub fn field_and_body(bytes: &[u8], key: &str) -> (Option<String>, String) {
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
        .or_else(|| key_by_key(&source, head));
    (
        node.and_then(|node| Some(node.get(key)?.scalar()?.trim().to_owned())),
        source.text[body..].to_owned(),
    )
}

/// Front matter that is not valid as a whole. Each key is read as YAML on its own, or failing that,
/// as `key: rest of the line`. Of a key that is repeated, the last counts.
pub fn key_by_key(source: &Arc<Source>, head: Range<usize>) -> Option<Node> {
    let mut stretches = Vec::<Range<usize>>::new();
    let mut offset = head.start;
    for line in source.text[head.clone()].split_inclusive('\n') {
        let end = offset + line.len();
        if !line.starts_with([' ', '\t', '#', '-', '\n']) {
            stretches.push(offset..end);
        } else if let Some(last) = stretches.last_mut() {
            last.end = end;
        }
        offset = end;
    }
    let mut entries = Vec::<Entry>::new();
    for stretch in stretches {
        let parsed = Syntax::Yaml.parse(source, stretch.clone(), &mut Vec::new());
        let entry = match parsed.map(|node| node.value) {
            Some(Value::Table(mut own)) if own.len() == 1 => own.remove(0),
            _ => plain_entry(source, stretch)?,
        };
        entries.retain(|earlier| earlier.key != entry.key);
        entries.push(entry);
    }
    Some(Node {
        value: Value::Table(entries),
        at: Location::new(source, head.start..head.start),
    })
}

fn plain_entry(source: &Arc<Source>, stretch: Range<usize>) -> Option<Entry> {
    let line = source.text[stretch.clone()].lines().next()?;
    let (key, text) = line.split_once(':')?;
    let text = text.trim();
    let is_open = |(open, close)| text.starts_with(open) && !text[1..].contains(close);
    let pairs = [('"', '"'), ('\'', '\''), ('[', ']'), ('{', '}')];
    // What agents choose a skill by is never guessed at.
    if ["name", "description"].contains(&key) && pairs.into_iter().any(is_open) {
        return None;
    }
    let at = Location::new(source, stretch.start..stretch.start + line.trim_end().len());
    let node = Node {
        value: Value::Text(text.trim_matches(['"', '\'']).to_owned()),
        at: at.clone(),
    };
    Some(Entry {
        key: key.to_owned(),
        at,
        node,
    })
}

/// A Markdown file's front matter, which may be absent, and its body.
pub fn markdown(reader: &Reader, path: &Path) -> Option<(Node, String)> {
    let source = reader.source(path)?;
    let Some((head, body)) = front_matter(&source.text) else {
        return Some((
            Node {
                value: Value::Null,
                at: Location::new(&source, 0..0),
            },
            source.text.trim().to_owned(),
        ));
    };
    let node = reader.collecting(|problems| Syntax::Yaml.parse(&source, head, problems))?;
    Some((node, source.text[body..].trim().to_owned()))
}
