//! Hands a case's values to a shell command in environment variables, so that no value is ever read
//! as code.
//!
//! A shell expands a variable everywhere but in single quotes and in a quoted here-document, so
//! those two are looked for. Where one is missed, the command sees the variable's name in place of
//! the value, and still runs none of it.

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
    pub variables: BTreeMap<String, String>,
}

impl CommandLine {
    /// What to write in the text for `value`.
    pub fn stand_in_for(&mut self, value: &str) -> String {
        // A word that needs no quotes means the same in every part of a command.
        if shlex::try_quote(value).is_ok_and(|quoted| quoted == value) {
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
            to_run: self.with_references(),
            as_typed: self.with_quoted_values(),
        }
    }

    fn with_references(&self) -> String {
        if self.variables.is_empty() {
            return self.text.clone();
        }
        let mut script = String::new();
        // The script without its here-documents, in which quotes mean nothing.
        let mut code = String::new();
        let mut lines = self.text.split_inclusive('\n');
        while let Some(line) = lines.next() {
            let (line, documents) = take_here_documents(line, &mut lines);
            let start = code.len();
            append_with_references(&mut code, &line);
            script += &code[start..];
            script += &MARKED_NAME.replace_all(&documents, "$${$1}");
        }
        script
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

fn append_with_references(code: &mut String, line: &str) {
    // Text and names take turns between the marks.
    let mut pieces = line.split(MARK);
    while let Some(text) = pieces.next() {
        code.push_str(text);
        let Some(name) = pieces.next() else { break };
        if ends_in_single_quotes(&innermost_command(code)) {
            code.push_str(&format!(r#"'"${name}"'"#));
        } else {
            // Unlike `"$name"` and `$name`, this is one word both inside double quotes and outside
            // them.
            code.push_str(&format!(r#"${{{name}+"${name}"}}"#));
        }
    }
}

fn ends_in_single_quotes(code: &str) -> bool {
    shlex::split(code).is_none() && shlex::split(&format!("{code}'")).is_some()
}

/// What `code` holds of the last `$(` that is still open, since quoting starts afresh in each. With
/// none open, all of it.
fn innermost_command(code: &str) -> String {
    let mut enclosing = Vec::new();
    let mut command = String::new();
    for piece in code.split_inclusive(['(', ')']) {
        command.push_str(piece);
        if piece.ends_with("$(") && !piece.ends_with(r"\$(") && !ends_in_single_quotes(&command) {
            enclosing.push(std::mem::take(&mut command));
        } else if piece.ends_with(')')
            && shlex::split(&command).is_some()
            && let Some(outer) = enclosing.pop()
        {
            command = outer;
        }
    }
    command
}

/// Takes the here-documents that `line` opens from `lines`, and gives the line and the documents. A
/// quoted one that holds a value becomes a plain one with its own text escaped, so that only the
/// value expands.
fn take_here_documents<'a>(
    line: &str,
    lines: &mut (impl Iterator<Item = &'a str> + Clone),
) -> (String, String) {
    let mut documents = String::new();
    let line = HERE_DOCUMENT.replace_all(line, |opener: &Captures| {
        // Without a closing line, the `<<` is something else, such as a shift.
        let closing_line = lines.clone().position(|line| line.trim() == &opener["end"]);
        let document: String = lines
            .by_ref()
            .take(closing_line.map_or(0, |index| index + 1))
            .collect();
        if opener.name("quote").is_some() && document.contains(MARK) {
            documents += &escaped(&document);
            format!("{}{}", &opener["operator"], &opener["end"])
        } else {
            documents += &document;
            opener[0].to_owned()
        }
    });
    (line.into_owned(), documents)
}
