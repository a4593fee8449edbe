//! Takes out of a transcript what would tell the judge its arm.
//!
//! It is made from all the environments of an eval, and so treats every arm alike.

use std::collections::HashSet;
use std::sync::LazyLock;

use evalctl_base::text::decode;
use evalctl_base::tree::Tree;
use evalctl_spec::{Environment, Eval};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::score::TurnWork;

/// A shorter line could be anybody's.
const SHORTEST_LINE: usize = 16;

/// Programs that only look at files, or go where they are.
const READERS: &str =
    "cat sed head tail less more nl bat wc ls find fd tree rg grep awk stat file cd";

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[^\s"'`=,;()<>\[\]|&]+"#).expect("the pattern is valid"));

/// Every agent keeps what is installed in a folder of such a name, below a hidden one.
static INSTALLED: LazyLock<Regex> = LazyLock::new(|| {
    let place =
        r"(^|/)\.[\w*-]+/(\S*/)?(skills?|plugins|rules|extensions|mcp)(/|$)|PLUGIN_ROOT|SKILL_DIR";
    Regex::new(place).expect("the pattern is valid")
});

/// What tools put before a line that they quote: its file, its number, or both.
static LINE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(\S+?[:-])?\d+[\t→:|-]|^\S+\.\w+:").expect("the pattern is valid")
});

static SIMPLE_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    let command = r#"((?:"(?:[^"\\]|\\.)*"|'[^']*'|&[^&]|\|[^|]|[^;&|\n])+)(&&|\|\||;|\n|$)"#;
    Regex::new(command).expect("the pattern is valid")
});

#[derive(Default)]
pub struct Blindfold {
    is_on: bool,
    /// The lines of the rules, skills and plugins that not every arm has.
    lines: HashSet<String>,
    /// The names of such rule files.
    rule_files: HashSet<String>,
    skills: HashSet<String>,
    /// The files that the agent wrote are its work, wherever they are.
    written: Vec<String>,
}

/// What is left of a shell command.
pub struct BlindCommand {
    pub text: String,
    /// A part that read something installed was taken out, so its output must go too.
    pub has_read: bool,
}

impl Blindfold {
    pub fn new(eval: &Eval, work: &TurnWork) -> Self {
        let mut blindfold = Self {
            is_on: true,
            written: work
                .changes
                .files
                .iter()
                .map(|it| it.path.clone())
                .collect(),
            ..Self::default()
        };
        let is_shared = |has: &dyn Fn(&Environment) -> bool| eval.environments().all(has);
        for environment in eval.environments() {
            for rule in &environment.rules {
                if !is_shared(&|other| other.rules.iter().any(|it| it.text == rule.text)) {
                    blindfold.add_lines(&rule.text);
                    let places = rule.in_workspace.iter();
                    let paths = places.flat_map(|it| it.paths.iter().chain(&it.imports));
                    blindfold
                        .rule_files
                        .extend(paths.map(|path| file_name(path).to_owned()));
                }
            }
            for skill in &environment.skills {
                blindfold.skills.insert(skill.name.clone());
                if !is_shared(&|other| other.skills.iter().any(|it| it.files == skill.files)) {
                    blindfold.add_files(&skill.files);
                }
            }
            for plugin in &environment.plugins {
                if !is_shared(&|other| other.plugins.iter().any(|it| it.files == plugin.files)) {
                    blindfold.add_files(&plugin.files);
                }
            }
        }
        blindfold
    }

    /// One that is off hides nothing. It serves a question about a skill itself.
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    fn add_files(&mut self, files: &Tree) {
        for (_, content) in files.files().filter(|(_, it)| !it.contains(&0)) {
            self.add_lines(&decode(content));
        }
    }

    fn add_lines(&mut self, text: &str) {
        let lines = text.lines().map(str::trim);
        self.lines.extend(
            lines
                .filter(|it| it.len() >= SHORTEST_LINE)
                .map(str::to_owned),
        );
    }

    fn is_telling_path(&self, word: &str) -> bool {
        let word = word.trim_end_matches(['.', ':']);
        let is_telling = INSTALLED.is_match(word) || self.rule_files.contains(file_name(word));
        let is_written = |path: &String| word == path || word.ends_with(&format!("/{path}"));
        self.is_on && is_telling && !self.written.iter().any(is_written)
    }

    fn has_telling_path(&self, text: &str) -> bool {
        WORD.find_iter(text)
            .any(|word| self.is_telling_path(word.as_str()))
    }

    /// `text` with only the last part of each telling path, as if that were a file of the agent's.
    pub fn without_paths(&self, text: &str) -> String {
        let shorten = |found: &Captures| match &found[0] {
            word if !self.is_telling_path(word) => word.to_owned(),
            word if word.contains("SKILL.md") || self.rule_files.contains(file_name(word)) => {
                "a file".to_owned()
            }
            word => file_name(word).to_owned(),
        };
        WORD.replace_all(text, shorten).into_owned()
    }

    /// A message on the way, without the lines in which the agent announces a skill.
    pub fn message(&self, text: &str) -> String {
        let announces = |line: &str| {
            line.to_lowercase().contains("skill")
                && self.skills.iter().any(|name| line.contains(name))
        };
        let lines = text.lines().filter(|line| !announces(line));
        self.without_paths(&Vec::from_iter(lines).join("\n"))
    }

    /// Whether a call that is no command is about something installed.
    pub fn hides_call(&self, input: &Value) -> bool {
        match input {
            Value::String(text) => !text.contains('\n') && self.has_telling_path(text),
            Value::Array(items) => items.iter().any(|item| self.hides_call(item)),
            Value::Object(fields) => fields.values().any(|field| self.hides_call(field)),
            _ => false,
        }
    }

    /// Running a skill's script is work, and so is all else on the same line as a read.
    pub fn command(&self, source: &str) -> BlindCommand {
        let (mut has_read, mut is_inside) = (false, false);
        let text = SIMPLE_COMMAND.replace_all(source, |found: &Captures| {
            let program = found[1].split_whitespace().next().unwrap_or_default();
            let is_telling = self.has_telling_path(&found[1]);
            if program == "cd" {
                is_inside = is_telling;
            }
            let only_reads = READERS.split(' ').any(|it| it == program) && !found[1].contains("> ");
            if only_reads && (is_telling || is_inside) {
                has_read |= program != "cd";
                return String::new();
            }
            found[0].to_owned()
        });
        BlindCommand {
            text: self.without_paths(text.trim_matches([' ', '\n', '&', ';', '|'])),
            has_read,
        }
    }

    /// A tool's answer without its telling lines. `None` where those are most of it, so that the
    /// call was a read of something installed, by whatever path.
    pub fn output(&self, text: &str) -> Option<String> {
        let is_quoted = |line: &str| {
            self.lines.contains(line.trim())
                || self.lines.contains(LINE_PREFIX.replace(line, "").trim())
        };
        let long = text
            .lines()
            .filter(|line| line.trim().len() >= SHORTEST_LINE);
        if 2 * text.lines().filter(|line| is_quoted(line)).count() > long.count() {
            return None;
        }
        let kept = text
            .lines()
            .filter(|line| !is_quoted(line) && !self.has_telling_path(line));
        Some(Vec::from_iter(kept).join("\n"))
    }
}

fn file_name(path: &str) -> &str {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_and_work_stays() {
        let blindfold = Blindfold {
            is_on: true,
            rule_files: ["AGENTS.md".to_owned()].into(),
            ..Blindfold::default()
        };
        for (source, left, has_read) in [
            ("cat ~/.claude/skills/a/tone.md | head -3", "", true),
            ("sed -n '1;9p' AGENTS.md && rm -rf x", "rm -rf x", true),
            ("cd $HOME/.agents/skills/a && cat tone.md", "", true),
            (
                "python3 /h/.codex/skills/a/scripts/fill.py out.pdf",
                "python3 fill.py out.pdf",
                false,
            ),
            (
                "make 2>&1 | tail; echo 'a;b' || ls",
                "make 2>&1 | tail; echo 'a;b' || ls",
                false,
            ),
        ] {
            let command = blindfold.command(source);
            assert_eq!(
                (&*command.text, command.has_read),
                (left, has_read),
                "{source}"
            );
        }
    }
}
