//! Cases: where they are listed, and how each joins the eval's own keys to make its turns.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use evalctl_base::text::plural;
use indexmap::IndexMap;

use super::check::Checks;
use super::eval::Layers;
use super::files::{Secrecy, file_name};
use super::{Fields, Item, Reader, Vars};
use crate::problem::Source;
use crate::syntax::{self, Entry, Node, Syntax, Value};
use crate::{Case, Check, DEFAULT_CASE, Solution, Turn, keys, nearest};

pub const MAX_CASES: usize = 100_000;

/// The eval's cases, without their `files`, which must wait until every answer is known; see [`Listed::files`].
pub struct Listed {
    pub cases: Vec<Case>,
    /// The cases as written, each with its variables.
    written: Vec<(Node, Option<Vars>)>,
    declared: Rc<BTreeSet<String>>,
    used: Rc<RefCell<HashSet<String>>>,
}

impl Listed {
    pub fn read(layers: &Layers) -> Self {
        let mut listed = Self {
            cases: Vec::new(),
            written: Vec::new(),
            declared: Rc::default(),
            used: Rc::default(),
        };
        let Some(item) = layers.last("cases") else {
            listed.cases.push(Case {
                name: DEFAULT_CASE.into(),
                turns: turns(layers, None, None),
                at: layers.at(),
                ..Case::default()
            });
            return listed;
        };
        let reader = item.reader;
        let nodes = nodes(item).unwrap_or_default();
        let tables: Vec<_> = nodes
            .iter()
            .filter_map(|node| reader.item(node, "cases").table(&keys::CASE))
            .collect();
        let values: Vec<_> = tables.iter().map(|fields| values(*fields)).collect();
        listed.declared = Rc::new(values.iter().flat_map(IndexMap::keys).cloned().collect());
        let mut names = HashSet::new();
        for (index, (fields, values)) in tables.into_iter().zip(values).enumerate() {
            let name = fields
                .word("name")
                .unwrap_or_else(|| format!("case-{}", index + 1));
            if !names.insert(name.clone()) {
                fields.get("name").unwrap_or(fields.item).error(
                    format!("another case is named `{name}`"),
                    "give each case its own name",
                );
            }
            let vars = (!listed.declared.is_empty()).then(|| Vars {
                case: name.clone(),
                at: fields.item.at(),
                values: values.clone(),
                declared: Rc::clone(&listed.declared),
                used: Rc::clone(&listed.used),
            });
            let turns = turns(layers, Some(fields), vars.as_ref());
            listed.cases.push(Case {
                name,
                turns,
                vars: values,
                at: fields.item.at(),
                ..Case::default()
            });
            listed.written.push((fields.item.node.clone(), vars));
        }
        listed.check_prompts(reader);
        listed
    }

    fn check_prompts(&self, reader: &Reader) {
        let has_prompt = |case: &&Case| case.turns.iter().any(|turn| turn.prompt.is_some());
        if self.cases.iter().any(|case| has_prompt(&case)) && !reader.has_errors() {
            for case in self.cases.iter().filter(|case| !has_prompt(case)) {
                let problem = case.at.problem(format!(
                    "the case `{}` has no prompt, and others do",
                    case.name
                ));
                reader.report(
                    problem.hint("give it one, or give the eval a `prompt` for all its cases"),
                );
            }
        }
    }

    /// Reads each case's `files`, and gives the finished cases.
    pub fn files(&mut self, layers: &Layers) -> Vec<Case> {
        let mut cases = std::mem::take(&mut self.cases);
        let reader = layers.item().reader;
        for (case, (node, vars)) in cases.iter_mut().zip(&self.written) {
            if let Some(files) = node.get("files") {
                case.files = reader
                    .item(files, "files")
                    .with_vars(vars.as_ref())
                    .workspace_files(Secrecy::Visible);
            }
        }
        cases
    }

    /// The variables of each case. There are none when no case sets any.
    pub fn vars(&self) -> Vec<&Vars> {
        self.written
            .iter()
            .filter_map(|(_, vars)| vars.as_ref())
            .collect()
    }

    /// Call this last, when all that could use a variable has been read.
    pub fn report_unused_variables(&self, layers: &Layers) {
        let Some(item) = layers.last("cases") else {
            return;
        };
        let used = self.used.borrow();
        for name in self.declared.iter().filter(|name| !used.contains(*name)) {
            match nearest(name, keys::CASE.names()) {
                Some(key) if name.len() > 4 => item.error(
                    format!("the cases have an unknown key `{name}`"),
                    format!("did you mean `{key}`?"),
                ),
                _ if item.reader.has_errors() => {}
                _ => item.warn(
                    format!("nothing uses the variable `{name}`"),
                    format!("write {{{name}}} in the prompt or a check"),
                ),
            }
        }
    }
}

fn values(case: Fields) -> IndexMap<String, String> {
    let value = |item: Item| match item.node.value {
        Value::List(_) | Value::Table(_) => item.node.to_json().to_string(),
        _ => item.node.scalar().unwrap_or_default().to_owned(),
    };
    case.entries("vars")
        .into_iter()
        .map(|item| (item.key.to_owned(), value(item)))
        .collect()
}

/// A table for each case, from the list in place or from the file that is named.
fn nodes(item: Item) -> Option<Vec<Node>> {
    let nodes = match &item.node.value {
        Value::List(nodes) => nodes.clone(),
        Value::Table(_) if item.node.get("from").is_some() => {
            from_file(item.table(&keys::FROM)?.get("from")?)?
        }
        Value::Text(_) | Value::Bare(_) => from_file(item)?,
        _ => {
            return item.expected(
                "a list, or a file's name",
                "in TOML, start each case with [[cases]]",
            );
        }
    };
    match nodes.len() {
        0 => item.refuse(
            "there are no cases",
            "list one; a CSV file needs a header and a row below it",
        ),
        count if count > MAX_CASES => item.refuse(
            format!("there are {count} cases, and the limit is {MAX_CASES}"),
            "take a sample",
        ),
        _ => Some(nodes),
    }
}

fn from_file(item: Item) -> Option<Vec<Node>> {
    let (path, reader) = (item.host_path()?, item.reader);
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
    let (text, mut start, mut rows) = (&source.text, 0, Vec::new());
    // Files that were joined with `cat` keep their byte-order marks between the values.
    while let Some(skipped) = text[start..].find(|c: char| !c.is_whitespace() && c != '\u{feff}') {
        start += skipped;
        let mut values =
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<serde::de::IgnoredAny>();
        let length = match values.next() {
            Some(Ok(_)) => values.byte_offset(),
            _ => text[start..].find('\n').unwrap_or(text.len() - start),
        };
        rows.extend(
            reader
                .collecting(|problems| Syntax::Json.parse(source, start..start + length, problems)),
        );
        start += length;
    }
    rows
}

/// In a data file, `id` names a case that has no `name`, and every field that is not a case's key is a variable.
fn row_as_case(reader: &Reader, row: Node, is_csv: bool) -> Node {
    let Value::Table(entries) = row.value else {
        return row;
    };
    let has_name = entries
        .iter()
        .any(|entry| entry.key.eq_ignore_ascii_case("name"));
    let (mut own, mut vars) = (Vec::<Entry>::new(), Vec::new());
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
        own.push(Entry {
            key: "vars".into(),
            at: row.at.clone(),
            node: Node {
                value: Value::Table(vars),
                at: row.at.clone(),
            },
        });
    }
    Node {
        value: Value::Table(own),
        at: row.at,
    }
}

/// A cell that holds a list or a table holds it as JSON.
fn cell_as_json(reader: &Reader, cell: Node, key: &str) -> Node {
    let text = cell.scalar().unwrap_or_default().trim();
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

/// A case's own prompt, turns and solution replace the eval's. Its checks come before the eval's.
fn turns<'a>(layers: &Layers<'a>, case: Option<Fields<'a>>, vars: Option<&'a Vars>) -> Vec<Turn> {
    let all: Vec<_> = layers
        .0
        .iter()
        .copied()
        .chain(case)
        .map(|fields| fields.with_vars(vars))
        .collect();
    let mut checks = Checks::default();
    let asking = all
        .iter()
        .rev()
        .find(|fields| fields.any(&["prompt", "turns"]).is_some());
    let mut turns = asking
        .map(|fields| conversation(*fields, &mut checks))
        .unwrap_or_default();
    if turns.is_empty() {
        turns.push(Turn {
            at: layers.at(),
            ..Turn::default()
        });
    }
    let (shared, own) = all.split_at(layers.0.len());
    let closing = own
        .iter()
        .chain(shared)
        .flat_map(|fields| fields.list("checks"));
    let closing: Vec<_> = closing.filter_map(|item| checks.read(item)).collect();
    if let Some(last) = turns.last_mut() {
        last.checks.extend(closing);
    }
    if let Some(item) = all.iter().rev().find_map(|fields| fields.get("solution")) {
        place_solutions(item, &mut turns);
    }
    let is_written = |fields: &Fields| {
        let in_turn = |turn: &Item| turn.node.get("checks").is_some();
        fields
            .get("checks")
            .map_or(fields.has_or_misspells("checks"), |checks| {
                !checks.list().is_empty()
            })
            || fields.list("turns").iter().any(in_turn)
    };
    check_grading(
        &turns,
        all.iter().any(is_written),
        case.map_or(layers.item(), |case| case.item),
    );
    turns
}

fn conversation(fields: Fields, checks: &mut Checks) -> Vec<Turn> {
    let asked = |item: Item| Turn {
        prompt: item.text_or_file(Secrecy::Visible).map(|(text, _)| text),
        at: item.at(),
        ..Turn::default()
    };
    let Some(listed) = fields.get("turns") else {
        return fields.get("prompt").map(asked).into_iter().collect();
    };
    if fields.get("prompt").is_some() {
        listed.error(
            "both `prompt` and `turns` are set",
            "make the prompt the first of the turns",
        );
    }
    if listed.list().is_empty() {
        listed.error("`turns` is empty", "list a turn with a `prompt`");
    }
    let turn = |item: Item| {
        if !item.is_table() {
            return Some(asked(item));
        }
        let fields = item.table(&keys::TURN)?;
        let checks = fields
            .list("checks")
            .into_iter()
            .filter_map(|item| checks.read(item));
        let checks = checks
            .map(|check| Check {
                whole_attempt: false,
                ..check
            })
            .collect();
        let solution = fields.get("solution").and_then(solution);
        Some(Turn {
            checks,
            solution,
            ..asked(fields.require("prompt", "each turn asks the agent something")?)
        })
    };
    listed.list().into_iter().filter_map(turn).collect()
}

/// A list has one solution for each turn. One alone answers the first turn that is checked.
fn place_solutions(item: Item, turns: &mut [Turn]) {
    let listed = item.list();
    let first = match listed.len() {
        1 => turns
            .iter()
            .position(|turn| !turn.checks.is_empty())
            .unwrap_or(turns.len() - 1),
        count if count == turns.len() => 0,
        count => {
            let message = format!(
                "there are {count} solutions for {}",
                plural(turns.len(), "turn")
            );
            return item.error(message, "give one for each turn; join commands with `&&`");
        }
    };
    for (turn, item) in turns[first..].iter_mut().zip(listed) {
        if turn.solution.is_some() {
            item.error(
                "a turn has a solution of its own too",
                "keep the solutions in one place",
            );
        }
        turn.solution = solution(item);
    }
}

fn solution(item: Item) -> Option<Solution> {
    if !item.is_table() {
        return Some(Solution {
            run: Some(item.command()?),
            ..Solution::default()
        });
    }
    let fields = item.table(&keys::SOLUTION)?;
    Some(Solution {
        files: fields
            .get("files")
            .map(|files| files.workspace_files(Secrecy::Hidden))
            .unwrap_or_default(),
        run: fields.get("run").and_then(Item::command),
        reply: fields.get("reply").and_then(Item::text),
        ..Solution::default()
    })
}

fn check_grading(turns: &[Turn], has_checks: bool, item: Item) {
    let noun = if item.key == "cases" { "case" } else { "eval" };
    let mut checks = turns.iter().flat_map(|turn| &turn.checks).peekable();
    if !has_checks {
        item.error(
            format!("this {noun} has no checks"),
            r#"add one under `checks`, such as run = "make test""#,
        );
    } else if checks.peek().is_some()
        && checks.all(|check| check.advisory)
        && !item.reader.has_errors()
    {
        item.error(
            format!("every check of this {noun} is advisory, so anything would pass"),
            "let one of them decide",
        );
    }
    let early = turns.iter().rev().skip(1).flat_map(|turn| &turn.checks);
    for check in early.filter(|check| check.kind.exec().is_some_and(|exec| !exec.files.is_empty()))
    {
        let problem = check
            .at
            .problem("the agent would find this check's hidden `files` in its next turn");
        item.reader
            .report(problem.hint("move the check to the last turn"));
    }
}
