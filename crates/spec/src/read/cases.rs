//! Cases: where they are listed, with their names, variables and files.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use indexmap::IndexMap;

use super::case_file::from_file;
use super::eval::Layers;
use super::files::Secrecy;
use super::prompts::Prompts;
use super::turns::turns;
use super::{Fields, Item, Reader, Vars, simulated_user};
use crate::syntax::{MAX_ITEMS, Node, Value};
use crate::{Case, DEFAULT_CASE, keys, nearest};

/// The eval's cases, without their `files`, which must wait until every answer is known; see
/// [`ListedCases::files`].
pub struct ListedCases {
    cases: Vec<Case>,
    /// The cases as written, each with its variables.
    written: Vec<(Node, Option<Vars>)>,
    declared: Rc<BTreeSet<String>>,
    used: Rc<RefCell<HashSet<String>>>,
}

impl ListedCases {
    pub fn read(layers: &Layers) -> Self {
        let mut listed = Self {
            cases: Vec::new(),
            written: Vec::new(),
            declared: Rc::default(),
            used: Rc::default(),
        };
        let mut prompts = Prompts::default();
        let Some(item) = layers.last("cases") else {
            let turns = turns(layers, None, None, &mut prompts);
            listed.cases.push(Case {
                name: DEFAULT_CASE.into(),
                simulated_user: simulated_user::read(layers, None, None, &turns),
                turns,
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
            // Where no case has a variable, braces are plain text.
            let vars = if listed.declared.is_empty() {
                None
            } else {
                Some(Vars {
                    case: name.clone(),
                    at: fields.item.at(),
                    is_row: !item.is_list(),
                    values: values.clone(),
                    declared: Rc::clone(&listed.declared),
                    used: Rc::clone(&listed.used),
                })
            };
            let turns = turns(layers, Some(fields), vars.as_ref(), &mut prompts);
            listed.cases.push(Case {
                name,
                formerly: fields.words("formerly"),
                simulated_user: simulated_user::read(layers, Some(fields), vars.as_ref(), &turns),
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
        let had_errors = item.reader.has_errors();
        // A data file may have columns for its readers, as long as its rows ask different things.
        let asks_its_own = |(node, _): &(Node, _)| {
            let keys = ["prompt", "turns", "files", "checks"];
            keys.iter().any(|key| node.get(key).is_some())
        };
        let may_be_notes =
            !item.is_list() && (!used.is_empty() || self.written.iter().all(asks_its_own));
        for name in self.declared.iter().filter(|name| !used.contains(*name)) {
            let message = format!("nothing uses the variable `{name}`");
            let hint = format!("write {{{name}}} in the prompt or a check, or remove it");
            match nearest(name, keys::CASE.names()) {
                // In a data file, a misspelt key becomes a variable. Short names are near anything.
                Some(key) if name.len() > 4 => item.error(
                    format!("the cases have an unknown key `{name}`"),
                    format!("did you mean `{key}`?"),
                ),
                _ if had_errors => {}
                _ if may_be_notes => item.warn(message, hint),
                _ => item.error(message, hint),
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
        count if count > MAX_ITEMS => item.refuse(
            format!("there are {count} cases, and the limit is {MAX_ITEMS}"),
            "take a sample",
        ),
        _ => Some(nodes),
    }
}
