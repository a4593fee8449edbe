//! YAML to nodes, with anchors, aliases and `<<` merges.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StrInput};

use super::{
    Entry, Location, MAX_DEPTH, MAX_ITEMS, MAX_VALUES, Node, Problem, Source, Value, too_deep,
    too_many_items, too_many_values, without_duplicates,
};

/// How much anchors and aliases may copy in one file, counting each node as its text and
/// [`NODE_BYTES`].
const MAX_COPIED_BYTES: usize = 64 << 20;
const NODE_BYTES: usize = 128;

const SYNTAX_HINT: &str = "indent with spaces, and quote text that holds `: ` \
    or starts with a symbol such as `*`, `{` or `@`";

pub fn parse(
    source: &Arc<Source>,
    range: Range<usize>,
    problems: &mut Vec<Problem>,
) -> Option<Node> {
    let parser = Parser::new_from_str(&source.text[range.clone()]);
    let mut builder = YamlConverter {
        source,
        offset: range.start,
        parser,
        anchors: HashMap::new(),
        copied: 0,
        values: 0,
        problems,
    };
    match builder.document() {
        Ok(node) => Some(node),
        Err(problem) => {
            problems.push(problem);
            None
        }
    }
}

struct YamlConverter<'a> {
    source: &'a Arc<Source>,
    offset: usize,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    values: usize,
    problems: &'a mut Vec<Problem>,
}

impl<'a> YamlConverter<'a> {
    fn at(&self, span: Range<usize>) -> Location {
        Location::new(
            self.source,
            self.offset + span.start..self.offset + span.end,
        )
    }

    /// The next event that starts or ends a node, or `None` at the end of the text.
    fn next(&mut self) -> Result<Option<(Event<'a>, Span)>, Problem> {
        while let Some(result) = self.parser.next() {
            let (event, span) = result.map_err(|error| {
                let start = error.marker().byte_offset().unwrap_or(0);
                self.at(start..start + 1)
                    .problem(format!("not valid YAML: {}", error.info()))
                    .hint(SYNTAX_HINT)
            })?;
            if event.is_node()
                || matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. })
            {
                return Ok(Some((event, span)));
            }
        }
        Ok(None)
    }

    fn document(&mut self) -> Result<Node, Problem> {
        let mut first = None;
        while let Some(node) = self.node(0)? {
            if matches!(node.value, Value::Null) {
                continue;
            }
            if first.is_some() {
                let problem = node.at.problem("the file holds a second YAML document");
                return Err(
                    problem.hint("remove the `---`; several evals go in a list under `evals:`")
                );
            }
            first = Some(node);
        }
        Ok(first.unwrap_or_else(|| Node {
            value: Value::Table(Vec::new()),
            at: self.at(0..0),
        }))
    }

    /// `None` at the end of the list, table or text that is being read.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let Some((event, span)) = self.next()? else {
            return Ok(None);
        };
        let at = self.at(span.byte_range().unwrap_or(0..0));
        if depth > MAX_DEPTH {
            return Err(too_deep(&at));
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(too_many_values(&at));
        }
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let problem = at.problem(format!("`{}` is read as a YAML tag", tag.original()));
            self.problems
                .push(problem.hint("put text that starts with `!` in quotes"));
        }
        let (value, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let value = match &*value {
                    _ if is_text => Value::Text(value.into_owned()),
                    "" | "~" | "null" | "Null" | "NULL" => Value::Null,
                    _ => Value::Bare(value.into_owned()),
                };
                (value, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => (self.list(depth)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.table(depth)?, anchor_id),
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, &at, depth).map(Some),
            _ => return Ok(None),
        };
        let node = Node { value, at };
        // The parser gives 0 to a node with no anchor.
        if anchor != 0 {
            self.charge(size_of_copy(&node).bytes, &node.at)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn alias(&mut self, anchor: usize, at: &Location, depth: usize) -> Result<Node, Problem> {
        let Some(CopySize { bytes, height }) = self.anchors.get(&anchor).map(size_of_copy) else {
            return Err(at
                .problem("this alias is inside the value that it names")
                .hint("write the value out"));
        };
        if depth + height > MAX_DEPTH {
            return Err(too_deep(at));
        }
        self.charge(bytes, at)?;
        Ok(self.anchors[&anchor].clone())
    }

    /// Counts a copy against the limit, since a few nested aliases can fill all memory.
    fn charge(&mut self, bytes: usize, at: &Location) -> Result<(), Problem> {
        self.copied += bytes;
        if self.copied > MAX_COPIED_BYTES {
            let problem = at.problem(format!(
                "aliases expand past the limit of {} MiB",
                MAX_COPIED_BYTES >> 20
            ));
            return Err(problem.hint("use fewer aliases inside aliases"));
        }
        Ok(())
    }

    fn list(&mut self, depth: usize) -> Result<Value, Problem> {
        let mut items = Vec::new();
        while let Some(item) = self.node(depth + 1)? {
            if items.len() == MAX_ITEMS {
                return Err(too_many_items(&item.at));
            }
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn table(&mut self, depth: usize) -> Result<Value, Problem> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        while let Some(key) = self.node(depth + 1)? {
            let Some(mut node) = self.node(depth + 1)? else {
                break;
            };
            if matches!(node.value, Value::Null) {
                // An empty value has no text of its own to point at.
                node.at = key.at.clone();
            }
            match key.value {
                Value::Bare(name) if name == "<<" => self.merge(node, &mut merged),
                Value::Bare(name) | Value::Text(name) => entries.push(Entry {
                    key: name,
                    at: key.at,
                    node,
                }),
                _ => {
                    let problem = key.at.problem("a key must be text");
                    self.problems
                        .push(problem.hint("put text that starts with `{` or `[` in quotes"));
                }
            }
        }
        let mut entries = without_duplicates(entries, self.problems);
        if !merged.is_empty() {
            // The table's own keys come first, so they win, and no clash with a merged key is a
            // problem.
            entries.append(&mut merged);
            entries = without_duplicates(entries, &mut Vec::new());
        }
        Ok(Value::Table(entries))
    }

    fn merge(&mut self, node: Node, merged: &mut Vec<Entry>) {
        match node.value {
            Value::Table(entries) => merged.extend(entries),
            Value::List(tables) => {
                for table in tables {
                    self.merge(table, merged);
                }
            }
            _ => self.problems.push(
                node.at
                    .problem("`<<` merges only tables")
                    .hint("write `<<: *anchor`"),
            ),
        }
    }
}

/// Roughly the bytes that a copy of a node takes, and how deep it nests.
struct CopySize {
    bytes: usize,
    height: usize,
}

impl CopySize {
    fn add_child(&mut self, child: &Node) {
        let child = size_of_copy(child);
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
    }
}

fn size_of_copy(node: &Node) -> CopySize {
    let mut size = CopySize {
        bytes: NODE_BYTES,
        height: 0,
    };
    match &node.value {
        Value::Null => {}
        Value::Text(text) | Value::Bare(text) => size.bytes += text.len(),
        Value::List(items) => {
            for item in items {
                size.add_child(item);
            }
        }
        Value::Table(entries) => {
            for entry in entries {
                size.bytes += entry.key.len();
                size.add_child(&entry.node);
            }
        }
    }
    size
}
