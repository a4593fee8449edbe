//! Cases from a CSV, JSON Lines, JSON or YAML file, as the tables that an eval would list in place.

use std::sync::Arc;

use super::paths::file_name;
use super::{Item, Reader};
use crate::keys;
use crate::problem::{Location, Source};
use crate::syntax::{self, Entry, Node, Syntax, Value};

pub fn from_file(item: Item) -> Option<Vec<Node>> {
    let path = item.host_path()?;
    let reader = item.reader;
    reader.hide(&path);
    let name = file_name(&path).to_lowercase();
    let ending = name.rsplit('.').next().unwrap_or_default();
    if !["csv", "tsv", "jsonl", "ndjson", "json", "yaml", "yml"].contains(&ending) {
        return item.expected(
            "a .csv, .tsv, .jsonl, .json or .yaml file",
            "save it in one of those formats",
        );
    }
    let source = reader.data_source(&path)?;
    let is_list = source.text.trim_start().starts_with('[');
    let rows = match ending {
        "csv" | "tsv" => reader.collecting(|problems| syntax::csv::parse(&source, problems)),
        "jsonl" | "ndjson" if !is_list => json_lines(reader, &source),
        _ => {
            let node = reader.parse(&source, Syntax::of(&path).unwrap_or(Syntax::Json))?;
            reader
                .item(node.get("cases").unwrap_or(&node), "cases")
                .list()
                .iter()
                .map(|item| item.node.clone())
                .collect()
        }
    };
    if rows.is_empty() && reader.has_errors() {
        return None;
    }
    Some(
        rows.into_iter()
            .map(|row| row_as_case(reader, row, ending.ends_with("sv")))
            .collect(),
    )
}

/// One value after another. Each is usually a line, but may be spread over several.
fn json_lines(reader: &Reader, source: &Arc<Source>) -> Vec<Node> {
    let text = &source.text;
    let mut start = 0;
    let mut rows = Vec::new();
    let mut value_count = 0;
    // Files that were joined with `cat` keep their byte-order marks between the values.
    while let Some(skipped) = text[start..].find(|c: char| !c.is_whitespace() && c != '\u{feff}') {
        start += skipped;
        let mut values =
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<serde::de::IgnoredAny>();
        let length = match values.next() {
            Some(Ok(_)) => values.byte_offset(),
            // A broken value is taken to end with its line, so that later ones are still read.
            _ => text[start..].find('\n').unwrap_or(text.len() - start),
        };
        value_count += syntax::count_json_values(&text[start..start + length]);
        if rows.len() == syntax::MAX_ITEMS || value_count > syntax::MAX_VALUES {
            let at = Location::new(source, start..start + length);
            reader.report(if rows.len() == syntax::MAX_ITEMS {
                syntax::too_many_items(&at)
            } else {
                syntax::too_many_values(&at)
            });
            return Vec::new();
        }
        rows.extend(
            reader
                .collecting(|problems| Syntax::Json.parse(source, start..start + length, problems)),
        );
        start += length;
    }
    rows
}

/// In a data file, `id` names a case that has no `name`, and every field that is not a case's key
/// is a variable.
fn row_as_case(reader: &Reader, row: Node, is_csv: bool) -> Node {
    let Value::Table(entries) = row.value else {
        return row;
    };
    let has_name = entries
        .iter()
        .any(|entry| entry.key.eq_ignore_ascii_case("name"));
    let mut own = Vec::<Entry>::new();
    let mut vars = Vec::new();
    for mut entry in entries {
        let key = entry.key.trim().to_lowercase();
        let key = if key == "id" && !has_name {
            "name".into()
        } else {
            key
        };
        let is_blank = matches!(entry.node.value, Value::Null)
            || entry
                .node
                .scalar()
                .is_some_and(|text| text.trim().is_empty());
        if !keys::CASE.has(&key) {
            entry.key = entry.key.trim_start_matches("vars.").to_owned();
            vars.push(entry);
        } else if own.iter().any(|held| held.key == key) {
            reader.report(
                entry
                    .at
                    .problem(format!("duplicate key `{key}`"))
                    .hint("keep one of the two"),
            );
        } else if !is_blank {
            let is_json = is_csv && !["name", "prompt"].contains(&&*key);
            let node = if is_json {
                cell_as_json(reader, entry.node, &key)
            } else {
                entry.node
            };
            match node.value {
                Value::Table(more) if key == "vars" => vars.extend(more),
                _ => own.push(Entry {
                    key,
                    node,
                    at: entry.at,
                }),
            }
        }
    }
    if !vars.is_empty() {
        vars.shrink_to_fit();
        own.push(Entry {
            key: "vars".into(),
            at: row.at.clone(),
            node: Node {
                value: Value::Table(vars),
                at: row.at.clone(),
            },
        });
    }
    own.shrink_to_fit();
    Node {
        value: Value::Table(own),
        at: row.at,
    }
}

/// A cell that holds a list or a table holds it as JSON.
fn cell_as_json(reader: &Reader, cell: Node, key: &str) -> Node {
    let text = cell.scalar().unwrap_or_default().trim();
    // A shell command can start with a bracket too, as in `[ -f done ]`.
    let is_shell = key == "solution"
        && (text.starts_with("[ ") || text.starts_with("{ ") || text.starts_with("[["));
    if !text.starts_with(['[', '{'])
        || is_shell && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err()
    {
        return cell;
    }
    let name = format!("{}, column `{key}`", cell.at);
    let source = Source::new(name, cell.at.dir(), text.to_owned());
    reader.parse(&source, Syntax::Json).unwrap_or(Node {
        value: Value::Null,
        at: cell.at,
    })
}
