//! Writes a reference to a variable wherever a script has a value, in the form that its place
//! needs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::scanner::{Quoting, Scanner};
use super::{MARK, escaped, is_plain_word};

/// The shell that these start does not get the variables of their own.
const DROP_VARIABLES: [&str; 7] = ["sudo", "doas", "su", "ssh", "docker", "podman", "kubectl"];

/// The end of a script that leads into `${list[`, `${text:` or `[[ a -eq `.
static BEFORE_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(\$\{\w+(\[|:|:[^-=+?}][^}]*:)|\[\[[^\]]*\s-(eq|ne|lt|le|gt|ge)\s+["']?)$"#)
        .expect("a valid regex")
});

/// The rest of a test such as `[[ a -eq 1 ]]`.
static AFTER_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^["']?\s+-(eq|ne|lt|le|gt|ge)\s[^\]\n]*\]\]"#).expect("a valid regex")
});

/// `text` with a reference for each marked name. It fails with the kind of place in which a value
/// could not stay text.
pub fn with_references(
    text: &str,
    variables: &BTreeMap<String, String>,
) -> Result<String, &'static str> {
    let text = with_expanding_documents(text);
    let mut script = String::new();
    // Text and names take turns between the marks.
    let mut pieces = text.split(MARK);
    script += pieces.next().unwrap_or_default();
    while let (Some(name), Some(after)) = (pieces.next(), pieces.next()) {
        let value = Value {
            name,
            text: variables.get(name).map_or("", String::as_str),
            after,
        };
        value.append_to(&mut script)?;
        script += after;
    }
    Ok(script)
}

/// Makes each quoted here-document that holds a value a plain one, with its own text escaped, so
/// that only the value expands.
fn with_expanding_documents(text: &str) -> String {
    let mut edits = Vec::new();
    for document in Scanner::after(text).documents {
        let body = &text[document.body.clone()];
        if document.is_quoted && body.contains(MARK) {
            let end = format!("EVALCTL_END_{}", document.opener.start);
            edits.push((document.opener, end.clone()));
            edits.push((document.body, escaped(body)));
            edits.push((document.closer, end));
        }
    }
    edits.sort_by_key(|(range, _)| range.start);
    let mut text = text.to_owned();
    for (range, replacement) in edits.into_iter().rev() {
        text.replace_range(range, &replacement);
    }
    text
}

/// One value in a script.
struct Value<'a> {
    /// Of the variable that carries it.
    name: &'a str,
    text: &'a str,
    /// The script from there to the next value.
    after: &'a str,
}

impl Value<'_> {
    fn append_to(&self, script: &mut String) -> Result<(), &'static str> {
        // The mark keeps the last line from being taken for a finished one.
        let scan = |script: &str| Scanner::after(&format!("{script}{MARK}"));
        let mut place = scan(script);
        let backslashes = script.len() - script.trim_end_matches('\\').len();
        if backslashes % 2 == 1 {
            // A backslash before the braces must not escape the reference.
            match place.quoting() {
                Quoting::None => script.truncate(script.len() - 1),
                Quoting::Double | Quoting::Document | Quoting::SingleWithEscapes => {
                    script.push('\\');
                }
                Quoting::Single | Quoting::QuotedDocument | Quoting::Comment => {}
            }
            place = scan(script);
        }
        let written = match place.inner_script() {
            _ if place.quoting() == Quoting::Comment => self.name.to_owned(),
            Some(inner) if !self.is_all_of(&inner) => self.for_inner_shell(&place, &inner)?,
            _ => self.reference(&place, script)?,
        };
        *script += &written;
        Ok(())
    }

    /// A value that is a whole script is meant to run.
    fn is_all_of(&self, inner_script: &str) -> bool {
        let rest = self.after.trim_start_matches(['"', '\'']);
        let ends_word = rest.len() < self.after.len() && rest.starts_with([' ', ';']);
        inner_script.trim_end_matches(MARK).trim().is_empty()
            && (rest.is_empty() || rest.starts_with('\n') || ends_word)
    }

    /// The inner shell would read what the outer one expands as code, so it gets a reference too.
    fn for_inner_shell(&self, place: &Scanner, inner: &str) -> Result<String, &'static str> {
        let drops_variables = |word: &String| DROP_VARIABLES.contains(&word.as_str());
        let command = place.command();
        if command.iter().any(drops_variables) || command.join(" ").contains("env -i") {
            if is_plain_word(self.text) && place.quoting() != Quoting::Document {
                return Ok(self.text.to_owned());
            }
            return Err("a script for a shell that does not get this one's variables");
        }
        let before = inner.trim_end_matches(MARK);
        let mut script = before.to_owned();
        self.append_to(&mut script)?;
        let reference = script
            .strip_prefix(before)
            .ok_or("a script for another shell, after a backslash")?;
        let in_single_quotes = reference.replace('\'', r"'\''");
        Ok(match place.quoting() {
            Quoting::None | Quoting::Comment => format!("'{in_single_quotes}'"),
            Quoting::Single => in_single_quotes,
            Quoting::SingleWithEscapes => format!("''{in_single_quotes}'$'"),
            Quoting::Double => escaped(reference).replace('"', "\\\""),
            Quoting::Document => escaped(reference),
            Quoting::QuotedDocument => reference.to_owned(),
        })
    }

    fn reference(&self, place: &Scanner, before: &str) -> Result<String, &'static str> {
        // Bash runs what it finds in a subscript, even one that comes from a variable.
        let is_number = place.is_in_arithmetic()
            || BEFORE_NUMBER.is_match(before)
            || AFTER_NUMBER.is_match(self.after);
        let is_sum = |c: char| c.is_ascii_digit() || " +-*/%().".contains(c);
        if is_number && !self.text.chars().all(is_sum) {
            return Err("a place where the shell works out a number");
        }
        // A range such as `{1..9}` is expanded before any variable is.
        if (before.ends_with("..") || self.after.starts_with(".."))
            && self.text.parse::<u64>().is_ok()
        {
            return Ok(self.text.to_owned());
        }
        // With `?`, a variable that did not arrive stops the script.
        let variable = format!("${{{}?}}", self.name);
        Ok(match place.quoting() {
            Quoting::None if is_number => variable,
            Quoting::None | Quoting::Comment => format!("\"{variable}\""),
            Quoting::Single => format!("'\"{variable}\"'"),
            Quoting::SingleWithEscapes => format!("'\"{variable}\"$'"),
            Quoting::Double | Quoting::Document => variable,
            Quoting::QuotedDocument => return Err("a quoted here-document that cannot be opened"),
        })
    }
}
