//! What requests show of MCP tools: whose definitions the model was sent, and how much of a result.

use std::collections::BTreeMap;

use evalctl_record::Fact;
use serde_json::Value;

use super::Watcher;
use super::part::{Part, Source, parts_of};
use super::passage::essence;
use crate::lock::lock;

#[derive(Default)]
pub(super) struct SeenTools {
    /// By server and tool.
    sought: BTreeMap<(String, String), Sought>,
    /// For each request, the length of its longest result.
    longest_results: Vec<usize>,
    missed_any: bool,
}

#[derive(Clone)]
struct Sought {
    name: String,
    description: String,
    was_sent: bool,
}

/// Agents respell names, and put descriptions in comments, JSON or XML.
fn letters(text: &str) -> String {
    let mut letters = essence(text);
    letters.retain(char::is_alphanumeric);
    letters
}

impl Watcher {
    /// From now on, requests are searched for this definition.
    pub fn seek_tool(&self, server: &str, tool: &str, description: &str) {
        let sought = Sought {
            name: letters(tool),
            description: letters(description),
            was_sent: false,
        };
        let key = (server.to_owned(), tool.to_owned());
        let mut tools = lock(&self.tools);
        let known = tools.sought.entry(key).or_insert(sought.clone());
        if known.description != sought.description {
            *known = sought;
        }
    }

    /// Whether the model was sent the tool's whole description.
    pub fn was_described(&self, server: &str, tool: &str) -> Fact {
        let tools = lock(&self.tools);
        match tools.sought.get(&(server.to_owned(), tool.to_owned())) {
            Some(sought) if sought.was_sent => Fact::Yes,
            Some(_) if !tools.missed_any && !tools.longest_results.is_empty() => Fact::No,
            _ => Fact::Unknown,
        }
    }

    /// How many requests have been read.
    pub fn requests(&self) -> usize {
        lock(&self.tools).longest_results.len()
    }

    /// The length by which a result is known again in a request.
    pub fn length_of_result(text: &str) -> usize {
        letters(text).len()
    }

    /// Whether the requests after the first `earlier` show that a result of this length was not
    /// passed on whole. Agents reshape results, and a long one may repeat itself, so its length
    /// tells more than its words.
    pub fn was_cut(&self, length: usize, earlier: usize) -> bool {
        let tools = lock(&self.tools);
        let longest = tools.longest_results.iter().skip(earlier).max();
        !tools.missed_any && longest.is_some_and(|longest| 10 * longest < 9 * length)
    }

    pub(super) fn miss_tools(&self) {
        lock(&self.tools).missed_any = true;
    }

    pub(super) fn observe_tools(&self, request: &Value, parts: &[Part]) {
        let mut unseen = lock(&self.tools).sought.clone();
        let has_servers = !unseen.is_empty();
        unseen.retain(|_, sought| !sought.was_sent);

        // No lock is held while megabytes are searched.
        let mut results = Vec::new();
        if has_servers {
            let runs = parts.chunk_by(|one, other| one.source == other.source);
            results.extend(
                runs.filter(|run| run[0].source == Source::Result)
                    .map(joined),
            );
        }
        let mut definitions = Vec::new();
        if !unseen.is_empty() {
            gather_definitions(request, request, &mut definitions);
        }
        unseen.retain(|_, sought| {
            let holds =
                |text: &String| text.contains(&sought.name) && text.contains(&sought.description);
            // A script that lists tools prints their descriptions as its result.
            definitions.iter().any(holds)
                || (!sought.description.is_empty() && results.iter().any(holds))
        });

        let mut tools = lock(&self.tools);
        let longest = results.iter().map(String::len).max();
        tools.longest_results.push(longest.unwrap_or_default());
        for (key, sought) in &mut tools.sought {
            sought.was_sent |= unseen.contains_key(key);
        }
    }
}

fn joined(parts: &[Part]) -> String {
    parts.iter().map(|part| letters(part.text)).collect()
}

/// The text of each entry of a list of tools, wherever in the request that list is.
fn gather_definitions(value: &Value, request: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                gather_definitions(item, request, found);
            }
        }
        Value::Object(fields) => {
            let is_top = std::ptr::eq(value, request);
            for (key, field) in fields {
                let Some(tools) = field.as_array().filter(|_| key == "tools") else {
                    gather_definitions(field, request, found);
                    continue;
                };
                for tool in tools {
                    // The provider holds such a definition back until a search has turned it up.
                    let is_deferred = is_top && tool["defer_loading"] == true;
                    if !is_deferred || refers_to(request, &tool["name"]) {
                        found.push(joined(&parts_of(tool)));
                    }
                }
            }
        }
        _ => {}
    }
}

fn refers_to(value: &Value, name: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| refers_to(item, name)),
        Value::Object(fields) => {
            (value["type"] == "tool_reference" && value["tool_name"] == *name)
                || fields.values().any(|field| refers_to(field, name))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::exposure::Envelope;

    fn after(request: Value) -> Watcher {
        let watcher = Watcher::new(Vec::new(), &[]);
        watcher.seek_tool("notes", "list-all", "Lists the notes,\nnewest first.");
        watcher.observe(Some((&request, Envelope::default())));
        watcher
    }

    #[test]
    fn a_definition_counts_only_where_the_model_can_read_it() {
        let described = |request| after(request).was_described("notes", "list-all");
        let name = "mcp__notes__list_all";
        let description = "// Lists the notes,\n// newest first.";
        let deferred = json!({ "name": name, "description": description, "defer_loading": true });
        let found = json!({ "type": "tool_reference", "tool_name": name });

        assert_eq!(
            described(json!({ "tools": [{ "name": name, "description": description }] })),
            Fact::Yes
        );
        assert_eq!(described(json!({ "system": name })), Fact::No);
        assert_eq!(
            described(json!({ "tools": [{ "name": name, "description": "Lists the" }] })),
            Fact::No
        );
        assert_eq!(described(json!({ "tools": [deferred] })), Fact::No);
        assert_eq!(
            described(json!({ "tools": [deferred], "messages": [found] })),
            Fact::Yes
        );
        assert_eq!(
            described(json!({ "input": [{ "tools": [deferred] }] })),
            Fact::Yes
        );
    }

    #[test]
    fn a_result_is_cut_when_no_later_request_has_one_as_long() {
        let whole = "row 12345\n".repeat(4000);
        let length = Watcher::length_of_result(&whole);
        let sent = |text: &str| after(json!({ "messages": [{ "role": "tool", "content": text }] }));

        assert!(!sent(&json!(whole).to_string()).was_cut(length, 0));
        assert!(sent(&whole[..20_000]).was_cut(length, 0));
        assert!(!sent("nothing").was_cut(length, 1), "no request followed");
    }
}
