//! A mocked MCP server in the files of `claude plugin eval`: one Markdown file for each tool.

use std::path::{Path, PathBuf};

use evalctl_base::text::decode;
use evalctl_base::tree::Tree;
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::read::front_matter::markdown;
use crate::read::paths::file_name;
use crate::read::{Item, Reader};
use crate::syntax::Syntax;
use crate::{Expectation, MockTool, Pattern};

/// One model plays all the tools that it lists.
const SERVER_FILE: &str = "_server.md";
/// A saved answer to `tools/list`.
const DEFINITIONS_FILE: &str = "_tools.json";
const TYPES: [&str; 5] = ["string", "number", "boolean", "array", "object"];

/// A file in a later folder replaces that of the same name in an earlier one.
pub fn in_folders(reader: &Reader, folders: &[PathBuf]) -> Option<Vec<MockTool>> {
    let mut files = Tree::new();
    let mut paths: IndexMap<String, PathBuf> = IndexMap::new();
    for folder in folders {
        reader.hide(folder);
        let tree = reader.whole_folder(folder, &reader.place(folder))?;
        for (name, _) in tree.files().filter(|(name, _)| !name.contains('/')) {
            paths.insert(name.to_owned(), folder.join(name));
        }
        files.mount("", &tree);
    }
    let saved = paths.get(DEFINITIONS_FILE);
    let saved = saved.and_then(|path| reader.parse_file(path, Syntax::Json));
    let saved = saved.map(|node| node.to_json()).unwrap_or_default();
    let places = [&saved, &saved["tools"], &saved["result"]["tools"]];
    let saved = places.into_iter().find_map(Value::as_array);

    // A tool's own file wins over the server's.
    paths.sort_by_key(|name, _| name != SERVER_FILE);
    let mut tools = IndexMap::new();
    for path in paths
        .values()
        .filter(|path| file_name(path).ends_with(".md"))
    {
        for mut tool in in_file(reader, path).unwrap_or_default() {
            let definition = saved
                .into_iter()
                .flatten()
                .find(|it| it["name"] == *tool.name);
            tool.definition = definition.cloned().unwrap_or_else(|| {
                json!({ "name": tool.name, "description": tool.name, "inputSchema": { "type": "object" } })
            });
            tool.files = files.clone();
            tools.insert(tool.name.clone(), tool);
        }
    }
    if tools.is_empty() && !reader.has_errors() {
        let problem = reader
            .place(folders.last()?)
            .problem("this folder mocks no tool");
        reader.report(problem.hint("add a file TOOL.md, whose text is the tool's result"));
    }
    Some(tools.into_values().collect())
}

fn in_file(reader: &Reader, path: &Path) -> Option<Vec<MockTool>> {
    let (node, body) = markdown(reader, path)?;
    let fields = reader
        .item(&node, "the front matter")
        .open_table()?
        .lenient();
    fields.warn_of_others(
        "a mock",
        &["type", "error", "abort_when", "expect", "tools"],
    );
    let is_for_several = file_name(path) == SERVER_FILE;
    let kind = fields
        .get("type")
        .and_then(|it| it.one_of(&["fixed", "agent"]));
    let abort_when = fields
        .list("abort_when")
        .into_iter()
        .filter_map(Item::prose);
    let expect = fields.entries("expect").into_iter();
    let tool = MockTool {
        body,
        is_error: fields.flag("error"),
        is_played_by_model: kind.map_or(is_for_several, |kind| kind == "agent"),
        abort_when: abort_when.reduce(|all, next| format!("{all}\n{next}")),
        expect: expect
            .filter_map(|it| Some((it.key.to_owned(), expectation(it)?)))
            .collect(),
        ..MockTool::default()
    };
    let names = if is_for_several {
        fields
            .require("tools", "list the tools that it plays")?
            .words()
    } else {
        vec![file_name(path).strip_suffix(".md")?.to_owned()]
    };
    let named = |name| MockTool {
        name,
        ..tool.clone()
    };
    Some(names.into_iter().map(named).collect())
}

fn expectation(item: Item) -> Option<Expectation> {
    let text = match item.node.to_json() {
        Value::Array(values) => return Some(Expectation::OneOf(values)),
        Value::String(text) => text,
        value => return Some(Expectation::OneOf(vec![value])),
    };
    if TYPES.contains(&text.as_str()) {
        return Some(Expectation::Type(text));
    }
    let parts = text
        .strip_prefix('/')
        .and_then(|rest| rest.rsplit_once('/'));
    match parts.filter(|(_, flags)| flags.chars().all(|flag| "gimsuy".contains(flag))) {
        Some((source, flags)) => match Pattern::javascript(source, flags) {
            Ok(pattern) => Some(Expectation::Pattern(pattern)),
            Err(why) => item.refuse(format!("this is no regular expression: {why}"), "mend it"),
        },
        None => Some(Expectation::OneOf(vec![text.into()])),
    }
}

impl MockTool {
    /// How `input` breaks `expect`, if it does.
    pub fn violation(&self, input: &Value) -> Option<String> {
        self.expect.iter().find_map(|(path, expected)| {
            let found = at_path(input, path);
            let (holds, wanted) = match expected {
                Expectation::Type(name) => (type_of(found) == name, format!("of type {name}")),
                Expectation::Pattern(pattern) => (
                    !found.is_null() && pattern.is_match(&as_text(found)) == Some(true),
                    format!("a match of /{}/", pattern.as_str()),
                ),
                Expectation::OneOf(values) => (
                    values.iter().any(|value| as_text(value) == as_text(found)),
                    format!("one of {}", json!(values)),
                ),
            };
            (!holds).then(|| format!("`{path}` must be {wanted}, and is {found}"))
        })
    }

    /// Its body, with `{{input.a}}` and `{{file:name}}` filled in. The error names a missing file.
    pub fn filled(&self, input: &Value) -> Result<String, String> {
        let field = |text: &str| as_text(at_path(input, text.trim().trim_start_matches("input")));
        let mut missing = None;
        let slots = regex::Regex::new(r"\{\{\s*(input\b[^{}]*|file:(?:[^{}]|\{[^{}]*\})*)\}\}");
        let inner = regex::Regex::new(r"\{(input\b[^{}]*)\}").expect("the pattern is valid");
        let slots = slots.expect("the pattern is valid");
        let filled = slots.replace_all(&self.body, |slot: &regex::Captures| {
            let Some(name) = slot[1].strip_prefix("file:") else {
                return field(&slot[1]);
            };
            let name = inner.replace_all(name.trim(), |it: &regex::Captures| field(&it[1]));
            // Only the mock's own files are at hand, so no input can name another.
            let file = self
                .files
                .files()
                .find(|(path, _)| *path == name.trim_start_matches("./"));
            if file.is_none() {
                missing = Some(format!("the mock has no file {name}"));
            }
            file.map(|(_, bytes)| decode(bytes).into_owned())
                .unwrap_or_default()
        });
        missing.map_or(Ok(filled.into_owned()), Err)
    }
}

fn at_path<'a>(input: &'a Value, dotted: &str) -> &'a Value {
    let keys = dotted.split('.').filter(|key| !key.is_empty());
    keys.fold(input, |value, key| match key.parse::<usize>() {
        Ok(index) if value.is_array() => &value[index],
        _ => &value[key],
    })
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
