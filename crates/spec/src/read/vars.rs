//! A case's variables, and how `{name}` and `{{name}}` are filled in.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::Item;
use super::shell::CommandLine;
use crate::{Location, choices, nearest};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{ *([\pL_][\w .-]*?) *\}\}|\{([\pL_][\w .-]*)\}").expect("a valid regex")
});

/// What a text is, and so what its braces and a value could mean in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextKind {
    Prose,
    Contents,
    Pattern,
    Command,
}

/// One case's variables.
#[derive(Default)]
pub struct Vars {
    pub case: String,
    pub at: Location,
    /// The case is a row of a data file.
    pub is_row: bool,
    pub values: IndexMap<String, String>,
    /// The names that any case of the eval sets.
    pub declared: Rc<BTreeSet<String>>,
    /// The names that any case of the eval has filled in.
    pub used: Rc<RefCell<HashSet<String>>>,
}

/// Names match whatever their case, and a column `First name` is `{first_name}`.
pub fn same_name(a: &str, b: &str) -> bool {
    let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
    a == b || plain(a) == plain(b)
}

/// The variable that `name` stands for, with its value. An exact match wins.
pub fn lookup<'a>(
    values: &'a IndexMap<String, String>,
    name: &str,
) -> Option<(&'a String, &'a String)> {
    values
        .get_key_value(name)
        .or_else(|| values.iter().find(|(key, _)| same_name(key, name)))
}

/// A `{name}` or `{{name}}` in a text.
pub struct Placeholder<'a> {
    pub name: &'a str,
    /// With its braces.
    written: &'a str,
    /// All the text before it.
    before: &'a str,
    after: &'a str,
}

impl Placeholder<'_> {
    /// Whether its braces could hardly be anything but a place for a value. They may be code, which
    /// prompts and commands are full of.
    pub fn wants_value(&self, kind: TextKind) -> bool {
        let word = self.before.rsplit(char::is_whitespace).next();
        let word = word.unwrap_or_default();
        match kind {
            TextKind::Contents => false,
            TextKind::Command => {
                let code = self.before.strip_suffix('"').unwrap_or(self.before);
                ["", "\""].contains(&word) && !code.contains("<<") && shlex::split(code).is_some()
            }
            TextKind::Prose | TextKind::Pattern => {
                let is_in_backticks = self.before.matches('`').count() % 2 == 1;
                let is_route = word.starts_with('/') || word.contains("://");
                let is_syntax = word.contains('\\')
                    || word.ends_with(['$', '%', '#', '@', '^', '=', ')'])
                    || word.contains("f\"")
                    || word.contains("f'");
                !is_in_backticks && !is_route && !is_syntax
            }
        }
    }
}

pub fn placeholders(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    PLACEHOLDER.captures_iter(text).map(move |found| {
        let whole = found.get_match();
        let name = found.get(1).or(found.get(2));
        Placeholder {
            name: name.map_or("", |name| name.as_str()),
            written: whole.as_str(),
            before: &text[..whole.start()],
            after: &text[whole.end()..],
        }
    })
}

/// Replaces each placeholder that `fill` has a text for. What is put in is never searched again.
pub fn fill_placeholders(
    text: &str,
    mut fill: impl FnMut(&Placeholder) -> Option<String>,
) -> String {
    let mut filled = String::new();
    let mut copied = 0;
    for placeholder in placeholders(text) {
        if let Some(replacement) = fill(&placeholder) {
            filled += &placeholder.before[copied..];
            filled += &replacement;
            copied = placeholder.before.len() + placeholder.written.len();
        }
    }
    filled + &text[copied..]
}

impl Vars {
    pub fn fill(&self, text: &str, kind: TextKind, item: Item) -> String {
        self.replace(text, kind, item, |value, _| match kind {
            TextKind::Pattern => regex::escape(value),
            _ => value.to_owned(),
        })
    }

    /// It fails with the kind of place in which a value could not stay text.
    pub fn fill_command(&self, text: &str, item: Item) -> Result<CommandLine, &'static str> {
        let mut command = CommandLine::default();
        let text = self.replace(text, TextKind::Command, item, |value, place| {
            command.stand_in_for(value, place.before, place.after)
        });
        command.set_text(text)?;
        Ok(command)
    }

    /// Puts what `write` makes of each value in its place. A value that is the whole text goes in
    /// as it is.
    fn replace(
        &self,
        text: &str,
        kind: TextKind,
        item: Item,
        mut write: impl FnMut(&str, &Placeholder) -> String,
    ) -> String {
        // Braces after these belong to the language of the text.
        let own_syntax: &[&str] = match kind {
            TextKind::Pattern => &[r"\p", r"\"],
            TextKind::Command => &["$"],
            TextKind::Prose | TextKind::Contents => &[],
        };
        fill_placeholders(text, |placeholder| {
            if own_syntax
                .iter()
                .any(|prefix| placeholder.before.ends_with(prefix))
            {
                return None;
            }
            let Some(value) = self.value(placeholder.name, item) else {
                self.report_if_unfilled(placeholder, kind, item);
                return None;
            };
            if placeholder.written == text.trim() {
                return Some(value.to_owned());
            }
            Some(write(value, placeholder))
        })
    }

    pub fn appear_in(&self, text: &str) -> bool {
        placeholders(text).any(|placeholder| lookup(&self.values, placeholder.name).is_some())
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.declared.iter().any(|key| same_name(key, name))
    }

    /// It is an error for a case to lack a value that others have.
    pub fn value(&self, name: &str, item: Item) -> Option<&str> {
        if let Some((key, value)) = lookup(&self.values, name) {
            self.used.borrow_mut().insert(key.clone());
            return Some(value);
        }
        if self.is_declared(name) {
            let problem = self.at.problem(format!(
                "the case `{}` has no value for `{name}`",
                self.case
            ));
            item.reader
                .report(problem.hint("other cases set it; add it to this one"));
        }
        None
    }

    /// Refuses braces that ask for a variable which no case has. Where they may be code, only a
    /// near miss is named.
    pub fn report_if_unfilled(&self, placeholder: &Placeholder, kind: TextKind, item: Item) {
        let name = placeholder.name;
        if self.is_declared(name) {
            return;
        }
        let declared = || self.declared.iter().map(String::as_str);
        let is_slip = name.len() > 2 && nearest(name, declared()).is_some();
        // A row's own text is data, and may hold any braces.
        let files = item.node.at.file().zip(self.at.file());
        let is_data = self.is_row && files.is_some_and(|(own, rows)| own.starts_with(rows));
        let message = format!("no case has a value for `{}`", placeholder.written);
        let hint = || choices(name, declared()).unwrap_or_else(|| "set it under `vars`".into());
        if !is_data && (is_slip || !name.contains(' ')) && placeholder.wants_value(kind) {
            let to_keep = match kind {
                TextKind::Command => "put it in single quotes".to_owned(),
                _ => format!("put it in backticks, or give it the value \"{{{name}}}\""),
            };
            let hint = format!("{} (to keep the braces, {to_keep})", hint());
            item.reader.report(item.node.at.problem(message).hint(hint));
        } else if is_slip {
            item.warn(format!("{message}, so it stays as written"), hint());
        }
    }
}
