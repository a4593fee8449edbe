//! Typed views of nodes. A getter that returns `None` for a value that is there has reported why.

use std::collections::BTreeMap;
use std::time::Duration;

use super::shell::CommandLine;
use super::vars::{TextKind, Vars};
use super::{Fields, Reader, abridged};
use crate::Script;
use crate::keys::Table;
use crate::syntax::{Node, Value};
use crate::{Globs, Location, choices, parse_duration};

/// A value, the key that it stands under, and the variables of the case that it is read for.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub node: &'a Node,
    pub key: &'a str,
    pub reader: &'a Reader,
    pub vars: Option<&'a Vars>,
}

impl<'a> Item<'a> {
    pub fn at(self) -> Location {
        self.node.at.clone()
    }

    pub fn with_vars(self, vars: Option<&'a Vars>) -> Self {
        Self { vars, ..self }
    }

    /// Reports an error here, and gives `None` for the caller to return.
    pub fn refuse<T>(self, message: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.error(message, hint);
        None
    }

    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) {
        let mut message = message.into();
        // A value that holds a variable may be wrong for one case only, so the message names it.
        if let Some(vars) = self.vars
            && let Some(text) = self.node.scalar()
            && vars.appear_in(text)
        {
            message += &format!(", for the case `{}` at {}", vars.case, vars.at);
        }
        self.reader.report(self.node.at.problem(message).hint(hint));
    }

    pub fn warn(self, message: impl Into<String>, hint: impl Into<String>) {
        self.reader.report(self.node.at.warning(message).hint(hint));
    }

    pub fn expected<T>(self, wanted: &str, hint: impl Into<String>) -> Option<T> {
        let found = match &self.node.value {
            Value::Null => "empty".into(),
            Value::List(_) => "a list".into(),
            Value::Table(_) => "a table".into(),
            Value::Text(text) | Value::Bare(text) => format!("`{}`", abridged(text, 40)),
        };
        self.refuse(
            format!("`{}` must be {wanted}, but it is {found}", self.key),
            hint,
        )
    }

    pub fn is_table(self) -> bool {
        matches!(self.node.value, Value::Table(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    pub fn is_null(self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    fn filled(self, kind: TextKind) -> Option<String> {
        let Some(text) = self.node.scalar() else {
            return self.expected(
                "text",
                "write one value, in quotes if it holds `: ` or starts with a bracket",
            );
        };
        Some(self.fill(text, kind))
    }

    fn fill(self, text: &str, kind: TextKind) -> String {
        match self.vars {
            Some(vars) => vars.fill(text, kind, self),
            None => text.to_owned(),
        }
    }

    /// `text`, with the case's variables filled in.
    pub fn fill_text(self, text: &str) -> String {
        self.fill(text, TextKind::Prose)
    }

    /// Any text, even none.
    pub fn text(self) -> Option<String> {
        self.filled(TextKind::Prose)
    }

    /// What a file holds, where braces are most often code.
    pub fn contents(self) -> Option<String> {
        self.filled(TextKind::Contents)
    }

    pub(super) fn not_blank(self, text: String) -> Option<String> {
        if text.trim().is_empty() {
            return self.refuse(
                format!("`{}` is empty", self.key),
                "give it a value, or remove it",
            );
        }
        if text.contains('\0') {
            return self.refuse(format!("`{}` holds a NUL character", self.key), "remove it");
        }
        Some(text)
    }

    /// Text that is not blank, as it is.
    pub fn prose(self) -> Option<String> {
        self.not_blank(self.text()?)
    }

    /// One line that is not blank, without the space around it.
    pub fn word(self) -> Option<String> {
        let text = self.prose()?.trim().to_owned();
        if text.contains(char::is_control) {
            return self.refuse(
                format!("`{}` holds a line break or a control character", self.key),
                "keep it to one line",
            );
        }
        Some(text)
    }

    /// A shell command that needs nothing else to run. A variable's value stays text in it.
    pub fn script(self) -> Option<Script> {
        self.command_line()?.standalone_script()
    }

    /// The same, for a command that no case fills in.
    pub fn command(self) -> Option<String> {
        Some(self.script()?.to_run)
    }

    /// A shell command, with the values of its variables beside it.
    pub fn command_line(self) -> Option<CommandLine> {
        let written = self.with_vars(None).prose()?;
        let Some(vars) = self.vars else {
            return Some(CommandLine::plain(written));
        };
        let command = match vars.fill_command(&written, self) {
            Ok(command) => command,
            Err(place) => {
                return self.refuse(
                    format!("a value would run as code here, in {place}"),
                    "hand it over as an argument, as in sh -c 'cat \"$1\"' sh {name}",
                );
            }
        };
        // A value may be blank or hold a NUL too.
        self.not_blank(command.with_values(&command.text))?;
        Some(command)
    }

    /// A regular expression, in which a variable's value stays text.
    pub fn pattern(self) -> Option<String> {
        self.filled(TextKind::Pattern)
    }

    pub fn one_of(self, words: &[&'static str]) -> Option<&'static str> {
        let text = self.word()?;
        if let Some(word) = words.iter().find(|word| word.eq_ignore_ascii_case(&text)) {
            return Some(*word);
        }
        let hint = choices(&text, words.iter().copied()).unwrap_or_default();
        self.refuse(format!("`{}` cannot be `{text}`", self.key), hint)
    }

    /// The scalar with its variables filled in, or nothing for a list or a table.
    fn spelling(self) -> String {
        self.fill_text(self.node.scalar().unwrap_or_default())
            .trim()
            .to_lowercase()
    }

    pub fn bool(self) -> Option<bool> {
        match self.spelling().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => self.expected("true or false", "write `true` or `false`"),
        }
    }

    pub fn number(self) -> Option<f64> {
        match self.spelling().replace('_', "").parse::<f64>() {
            Ok(number) if number.is_finite() => Some(number),
            _ => self.expected(
                "a number",
                "write it with digits and a point only, such as 1500 or 0.8",
            ),
        }
    }

    pub fn number_in(self, least: f64, most: f64) -> Option<f64> {
        let number = self.number()?;
        if (least..=most).contains(&number) {
            Some(number)
        } else if most == 1.0 && (1.0..=100.0).contains(&number) {
            // It is most likely a percentage.
            self.expected(
                "a fraction",
                format!("for {number}%, write {}", number / 100.0),
            )
        } else if most.is_finite() {
            self.expected(
                &format!("from {least} to {most}"),
                "choose a number in that range",
            )
        } else {
            self.expected(&format!("at least {least}"), "choose a larger number")
        }
    }

    pub fn fraction(self) -> Option<f64> {
        self.number_in(0.0, 1.0)
    }

    pub fn positive(self) -> Option<f64> {
        let number = self.number()?;
        if number > 0.0 {
            Some(number)
        } else {
            self.expected("above 0", "remove the key for no limit")
        }
    }

    /// A whole number of at least `least` that fits `T`.
    pub fn count<T: TryFrom<u64>>(self, least: u64) -> Option<T> {
        let number = self.number()?;
        if number.fract() != 0.0 || number < least as f64 {
            return self.expected(
                &format!("a whole number of at least {least}"),
                "change it, or remove the key",
            );
        }
        T::try_from(number as u64)
            .ok()
            .or_else(|| self.expected("smaller", "check for a digit too many"))
    }

    pub fn duration(self) -> Option<Duration> {
        let duration = parse_duration(&self.spelling()).ok();
        duration.or_else(|| {
            self.expected(
                "a length of time above zero",
                r#"write "90s", "15m" or "1h 30m""#,
            )
        })
    }

    /// A list's items. Anything else stands for a list of itself.
    pub fn list(self) -> Vec<Self> {
        match &self.node.value {
            Value::List(nodes) => nodes.iter().map(|node| Self { node, ..self }).collect(),
            Value::Null => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn words(self) -> Vec<String> {
        self.list().into_iter().filter_map(Self::word).collect()
    }

    /// Globs over the workspace, which are at least one.
    pub fn globs(self) -> Option<Globs> {
        if self.list().is_empty() {
            return self.refuse(
                format!("`{}` is empty", self.key),
                "list a glob such as tests/**",
            );
        }
        Globs::new(self.list().into_iter().filter_map(Self::glob)).ok()
    }

    fn glob(self) -> Option<String> {
        let glob = self.word()?;
        if glob.starts_with('!') {
            return self.refuse(
                "a glob cannot start with `!`",
                "list what it should match; `frozen` takes `except`",
            );
        }
        if glob.split('/').any(|part| part == "..") {
            return self.refuse(
                "a glob cannot leave the workspace",
                "write it from the workspace's top",
            );
        }
        // A backslash that escapes no symbol comes from a Windows path.
        let mut after_backslashes = glob.split('\\').skip(1);
        if after_backslashes.any(|rest| !rest.starts_with(['[', ']', '{', '}', '?'])) {
            return self.refuse(
                "a glob separates folders with `/`",
                "replace each `\\` with `/`",
            );
        }
        if let Err(error) = Globs::new([&glob]) {
            return self.refuse(
                format!("not a valid glob: {}", error.kind()),
                "write one such as tests/**",
            );
        }
        Some(glob)
    }

    /// A table, whatever its keys.
    pub fn open_table(self) -> Option<Fields<'a>> {
        match &self.node.value {
            Value::Table(entries) => Some(Fields::new(self, entries)),
            Value::Null => Some(Fields::new(self, &[])),
            _ => self.expected("a table", "write keys with their values"),
        }
    }

    /// A table with only these keys.
    pub fn table(self, table: &Table) -> Option<Fields<'a>> {
        if !self.is_table() && !self.is_null() {
            let keys: Vec<_> = table.names().take(4).collect();
            return self.expected(
                "a table",
                format!("{} has keys such as `{}`", table.noun, keys.join("`, `")),
            );
        }
        let fields = self.open_table()?;
        fields.refuse_others(table.noun, &table.names().collect::<Vec<_>>());
        Some(fields)
    }

    /// The values of a table whose keys the user chooses.
    pub fn entries(self) -> Vec<Self> {
        self.open_table().map(Fields::items).unwrap_or_default()
    }

    pub fn text_map(self) -> BTreeMap<String, String> {
        self.entries()
            .into_iter()
            .filter_map(|item| Some((item.key.to_owned(), item.text()?)))
            .collect()
    }

    /// Environment variables.
    pub fn variables(self) -> BTreeMap<String, String> {
        let variable = |item: Self| {
            let value = item.text()?;
            if value.contains('\0') {
                return item.refuse("a variable cannot hold a NUL character", "remove it");
            }
            Some((item.variable_name(item.key)?, value))
        };
        self.entries().into_iter().filter_map(variable).collect()
    }

    pub fn variable_name(self, name: &str) -> Option<String> {
        let valid = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if valid {
            return Some(name.to_owned());
        }
        // Whoever writes something else here has often pasted the key itself, so the line is not
        // shown.
        let place = Location::of_path(self.at().to_string(), self.at().dir());
        let key = if name == self.key { name } else { self.key };
        let problem = place.problem(format!("`{key}` must be the name of a variable"));
        self.reader
            .report(problem.hint(
                "use letters, digits and `_`; a key's value goes in the environment or .env",
            ));
        None
    }
}
