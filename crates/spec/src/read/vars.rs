//! A case's variables, and how `{name}` and `{{name}}` are filled in.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};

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
fn same_name(a: &str, b: &str) -> bool {
    let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
    a == b || plain(a) == plain(b)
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

    /// Puts what `write` makes of each value in its place. A value that is the whole text goes in as it is.
    ///
    /// Braces around anything but a variable's name stay, since prompts are full of code. So do braces after one of
    /// `own_syntax`, which belong to the language of the text.
    fn replace(
        &self,
        text: &str,
        own_syntax: &[&str],
        item: Item,
        mut write: impl FnMut(&str) -> String,
    ) -> String {
        let replace = |found: &Captures| {
            let whole = found.get_match();
            if own_syntax
                .iter()
                .any(|prefix| text[..whole.start()].ends_with(prefix))
            {
                return whole.as_str().to_owned();
            }
            let name = found
                .get(1)
                .or(found.get(2))
                .map_or("", |name| name.as_str());
            match self.value(name, item) {
                None => whole.as_str().to_owned(),
                Some(value) if whole.as_str() == text.trim() => value.to_owned(),
                Some(value) => write(value),
            }
        };
        PLACEHOLDER.replace_all(text, replace).into_owned()
    }

    pub fn appear_in(&self, text: &str) -> bool {
        let mut names = PLACEHOLDER
            .captures_iter(text)
            .filter_map(|found| found.get(1).or(found.get(2)));
        names.any(|name| self.values.keys().any(|key| same_name(key, name.as_str())))
    }

    fn value(&self, name: &str, item: Item) -> Option<&str> {
        let exact = self.values.get_key_value(name);
        if let Some((key, value)) =
            exact.or_else(|| self.values.iter().find(|(key, _)| same_name(key, name)))
        {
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
