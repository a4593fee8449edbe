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

/// What the text is, and so what would give a value a meaning of its own in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    None,
    Regex,
}

/// One case's variables.
#[derive(Default)]
pub struct Vars {
    pub case: String,
    pub at: Location,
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
}

pub fn placeholders(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    PLACEHOLDER.captures_iter(text).map(move |found| {
        let whole = found.get_match();
        let name = found.get(1).or(found.get(2));
        Placeholder {
            name: name.map_or("", |name| name.as_str()),
            written: whole.as_str(),
            before: &text[..whole.start()],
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
    pub fn fill(&self, text: &str, quoting: Quoting, item: Item) -> String {
        match quoting {
            Quoting::None => self.replace(text, &[], item, str::to_owned),
            Quoting::Regex => self.replace(text, &[r"\p", r"\"], item, regex::escape),
        }
    }

    pub fn fill_command(&self, text: &str, item: Item) -> CommandLine {
        let mut command = CommandLine::default();
        command.text = self.replace(text, &["$"], item, |value| command.stand_in_for(value));
        command
    }

    /// Puts what `write` makes of each value in its place. A value that is the whole text goes in
    /// as it is.
    ///
    /// Braces around anything but a variable's name stay, since prompts are full of code. So do
    /// braces after one of `own_syntax`, which belong to the language of the text.
    fn replace(
        &self,
        text: &str,
        own_syntax: &[&str],
        item: Item,
        mut write: impl FnMut(&str) -> String,
    ) -> String {
        fill_placeholders(text, |placeholder| {
            if own_syntax
                .iter()
                .any(|prefix| placeholder.before.ends_with(prefix))
            {
                return None;
            }
            let value = self.value(placeholder.name, item)?;
            if placeholder.written == text.trim() {
                return Some(value.to_owned());
            }
            Some(write(value))
        })
    }

    pub fn appear_in(&self, text: &str) -> bool {
        placeholders(text).any(|placeholder| lookup(&self.values, placeholder.name).is_some())
    }

    fn value(&self, name: &str, item: Item) -> Option<&str> {
        if let Some((key, value)) = lookup(&self.values, name) {
            self.used.borrow_mut().insert(key.clone());
            return Some(value);
        }
        let declared = || self.declared.iter().map(String::as_str);
        if declared().any(|key| same_name(key, name)) {
            let problem = self.at.problem(format!(
                "the case `{}` has no value for `{name}`",
                self.case
            ));
            item.reader
                .report(problem.hint("other cases set it; add it to this one"));
        } else if name.len() > 2 && nearest(name, declared()).is_some() {
            let hint = choices(name, declared()).unwrap_or_default();
            item.warn(
                format!("`{{{name}}}` is not a variable, so it stays as written"),
                hint,
            );
        }
        None
    }
}
