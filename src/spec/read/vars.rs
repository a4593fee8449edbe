//! A case's variables, and how `{name}` and `{{name}}` are filled in.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};

use super::Item;
use crate::spec::{Location, choices, nearest};

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{ *([\pL_][\w .-]*?) *\}\}|\{([\pL_][\w .-]*)\}").expect("a valid regex"));

/// What the text is, and so what would give a value a meaning of its own in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    None,
    Regex,
    Shell,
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
    /// Braces around anything but a variable's name stay as they are, since prompts are full of code.
    pub fn fill(&self, text: &str, quoting: Quoting, item: Item) -> String {
        let replace = |found: &Captures| {
            let whole = found.get_match();
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            let before = &text[..whole.start()];
            let is_foreign = match quoting {
                Quoting::Shell => before.ends_with('$'),
                Quoting::Regex => before.ends_with(r"\p") || before.ends_with('\\'),
                Quoting::None => false,
            };
            match if is_foreign { None } else { self.value(name, item) } {
                None => whole.as_str().to_owned(),
                Some(value) if quoting == Quoting::None || whole.as_str() == text.trim() => value.to_owned(),
                Some(value) if quoting == Quoting::Regex => regex::escape(value),
                Some(value) => quoted_for_shell(value, before),
            }
        };
        PLACEHOLDER.replace_all(text, replace).into_owned()
    }

    pub fn appear_in(&self, text: &str) -> bool {
        let mut names = PLACEHOLDER.captures_iter(text).filter_map(|found| found.get(1).or(found.get(2)));
        names.any(|name| self.values.keys().any(|key| same_name(key, name.as_str())))
    }

    fn value(&self, name: &str, item: Item) -> Option<&str> {
        let exact = self.values.get_key_value(name);
        if let Some((key, value)) = exact.or_else(|| self.values.iter().find(|(key, _)| same_name(key, name))) {
            self.used.borrow_mut().insert(key.clone());
            return Some(value);
        }
        let declared = || self.declared.iter().map(String::as_str);
        if declared().any(|key| same_name(key, name)) {
            let problem = self.at.problem(format!("the case `{}` has no value for `{name}`", self.case));
            item.reader.report(problem.hint("other cases set it; add it to this one"));
        } else if name.len() > 2 && nearest(name, declared()).is_some() {
            let hint = choices(name, declared()).unwrap_or_default();
            item.warn(format!("`{{{name}}}` is not a variable, so it stays as written"), hint);
        }
        None
    }
}

/// `value` as it must be written after `before` for the shell to read it as text.
fn quoted_for_shell(value: &str, before: &str) -> String {
    let in_here_document = before.rsplit_once('\n').is_some_and(|(lines, _)| is_in_here_document(lines));
    let (mut quote, mut escaped) = (None, false);
    for c in before.chars() {
        match (quote, c) {
            _ if escaped => escaped = false,
            (None | Some('"'), '\\') => escaped = true,
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    match quote {
        _ if in_here_document => value.to_owned(),
        Some('\'') => value.replace('\'', r"'\''"),
        Some(_) => value.chars().flat_map(|c| ["\\\"$`".contains(c).then_some('\\'), Some(c)]).flatten().collect(),
        None => shlex::try_quote(value).map_or_else(|_| value.to_owned(), Into::into),
    }
}

fn is_in_here_document(lines: &str) -> bool {
    static OPENER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"[^<]<<-? *['"\\]?(\w+)"#).expect("a valid regex"));
    let end = lines.lines().fold(None, |end, line| match end {
        Some(word) => (line.trim() != word).then_some(word),
        None => OPENER.captures(line).and_then(|found| found.get(1)).map(|word| word.as_str()),
    });
    end.is_some()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_text_in_any_shell_quotes() {
        let value = r#"it's "$HOME" `id` \ ; *"#;
        for (before, after) in
            [("printf %s ", ""), ("printf %s '", "'"), ("printf %s \"", "\""), ("cat <<'E'\n", "\nE")]
        {
            let command = format!("{before}{}{after}", quoted_for_shell(value, before));
            let output = std::process::Command::new("sh").args(["-c", &command]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout).trim_end(), value, "{command}");
        }
    }
}
