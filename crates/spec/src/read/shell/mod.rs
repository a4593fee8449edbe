//! Hands a case's values to a shell command in environment variables, so that no value is ever read
//! as code.

mod references;
mod scanner;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::script::{Script, VALUE_VARIABLE};

/// Stands on both sides of a variable's name. No command can hold it.
const MARK: char = '\0';

static MARKED_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x00(\w+)\x00").expect("a valid regex"));

static HERE_DOCUMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?<operator><<-?[ \t]*)(?<quote>['"\\])?(?<end>[\w.-]+)['"]?"#)
        .expect("a valid regex")
});

/// A command, and the values that are kept out of its text.
#[derive(Default)]
pub struct CommandLine {
    /// With a marked name where each of the `variables` goes.
    pub text: String,
    variables: BTreeMap<String, String>,
    /// The text with a reference for each marked name.
    to_run: String,
}

impl CommandLine {
    /// A command that holds no value.
    pub fn plain(text: String) -> Self {
        Self {
            to_run: text.clone(),
            text,
            variables: BTreeMap::new(),
        }
    }

    /// Takes the text with its stand-ins. It fails with the kind of place in which a value could
    /// not stay text.
    pub fn set_text(&mut self, text: String) -> Result<(), &'static str> {
        self.to_run = references::with_references(&text, &self.variables)?;
        self.text = text;
        Ok(())
    }

    /// What to write in the text for `value`, which stands between `before` and `after`.
    pub fn stand_in_for(&mut self, value: &str, before: &str, after: &str) -> String {
        // The plain words that start a command stay readable, since they tell which program runs.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || " _./-".contains(c);
        let is_among_plain_words =
            before.chars().all(is_plain) && after.chars().next().is_none_or(is_plain);
        if is_among_plain_words && is_plain_word(value) {
            return value.to_owned();
        }
        let name = format!("{VALUE_VARIABLE}{}", self.variables.len() + 1);
        let marked = format!("{MARK}{name}{MARK}");
        self.variables.insert(name, value.to_owned());
        marked
    }

    /// A piece of the text with the values back in it, for what no shell reads: a message, or a
    /// single argument.
    pub fn with_values(&self, piece: &str) -> String {
        let value = |found: &Captures| {
            self.variables
                .get(&found[1])
                .cloned()
                .unwrap_or_else(|| found[0].to_owned())
        };
        MARKED_NAME.replace_all(piece, value).into_owned()
    }

    /// The script to run. Its variables are added to `env`, which it must be run with.
    pub fn script(&self, env: &mut BTreeMap<String, String>) -> Script {
        env.extend(self.variables.clone());
        Script {
            to_run: self.to_run.clone(),
            as_typed: self.with_quoted_values(),
        }
    }

    /// A script that sets its variables itself.
    pub fn standalone_script(&self) -> Option<Script> {
        let mut variables = BTreeMap::new();
        let mut script = self.script(&mut variables);
        let mut exports = String::new();
        for (name, value) in &variables {
            exports += &format!("export {name}={}\n", shlex::try_quote(value).ok()?);
        }
        script.to_run.insert_str(0, &exports);
        Some(script)
    }

    /// Stored hashes cover this text, so how it quotes must never change. It is never run.
    fn with_quoted_values(&self) -> String {
        let quoted = |found: &Captures| {
            let before = &self.text[..found.get_match().start()];
            let value = self.with_values(&found[0]);
            if ends_in_here_document(before) {
                value
            } else if ends_in_single_quotes(before) {
                value.replace('\'', r"'\''")
            } else if shlex::split(before).is_none() {
                escaped(&value).replace('"', "\\\"")
            } else {
                shlex::try_quote(&value).map_or(value.clone(), Into::into)
            }
        };
        MARKED_NAME.replace_all(&self.text, quoted).into_owned()
    }
}

/// Whether a shell takes `value` as it is, with no quotes.
fn is_plain_word(value: &str) -> bool {
    shlex::try_quote(value).is_ok_and(|quoted| quoted == value)
}

/// `text` with nothing left that a shell would expand.
fn escaped(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('$', r"\$")
        .replace('`', r"\`")
}

fn ends_in_here_document(code: &str) -> bool {
    let Some(opener) = HERE_DOCUMENT.captures_iter(code).last() else {
        return false;
    };
    let Some((_, document)) = code[opener.get_match().end()..].split_once('\n') else {
        return false;
    };
    document.lines().all(|line| line.trim() != &opener["end"])
}

fn ends_in_single_quotes(code: &str) -> bool {
    shlex::split(code).is_none() && shlex::split(&format!("{code}'")).is_some()
}
