//! Reads harness files: the built-in ones, and a project's own, whose problems are reported by
//! line.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use evalctl_base::template;
use evalctl_base::text::{NotUnicode, decode, decode_strictly};
use evalctl_base::tree::Tree;
use evalctl_spec::{Location, Problem};
use serde_json::{Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::agent::Agent;
use super::context;
use super::file::HarnessFile;
use super::filter::Filter;
use super::model;

/// The folder of harness files, in this repository and in a user's project.
const FOLDER: &str = "harnesses";

macro_rules! built_in {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../../harnesses/", $path)))),*]
    };
}

/// Every file under `harnesses/`, by its path there.
pub(super) const BUILT_IN: &[(&str, &str)] = built_in![
    "antigravity.toml",
    "claude-code.toml",
    "codex.toml",
    "cursor.toml",
    "fx.toml",
    "gemini-cli.toml",
    "goose.toml",
    "grok-build.toml",
    "opencode.toml",
    "pi.toml",
    "runners/antigravity.py",
    "runners/cursor.mjs"
];

pub(super) fn is_reserved(name: &str) -> bool {
    matches!(name, "none" | "solution")
}

pub(super) fn builtin_agents() -> Vec<Agent> {
    let mut agents = Vec::new();
    for (path, text) in BUILT_IN {
        let Some(name) = path.strip_suffix(".toml") else {
            continue;
        };
        let file: HarnessFile = toml::from_str(text).expect("the built-in harness files are valid");
        let mut files = Tree::new();
        for (path, content) in BUILT_IN {
            if file.install.files.iter().any(|own| own == path) {
                files.add_file(*path, *content);
            }
        }
        agents.push(Agent::from_file(name, text, file, files));
    }
    agents
}

pub(super) fn project_agents(root: &Path, problems: &mut Vec<Problem>) -> Result<Vec<Agent>> {
    let folder = root.join(FOLDER);
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(&folder).with_context(|| format!("cannot read {FOLDER}/"))?;
    let mut file_names: Vec<_> = entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    file_names.sort();
    let mut agents = Vec::new();
    for file_name in file_names
        .iter()
        .filter(|name| !name.starts_with('.') && !name.ends_with(".eval.toml"))
    {
        let Some(name) = file_name.strip_suffix(".toml") else {
            continue;
        };
        let bytes = fs::read(folder.join(file_name))
            .with_context(|| format!("cannot read {FOLDER}/{file_name}"))?;
        match text_of(file_name, &bytes).and_then(|text| read(name, &text, &folder)) {
            Ok(agent) => agents.push(agent),
            Err(found) => problems.extend(found),
        }
    }
    Ok(agents)
}

/// Line ends are made the same everywhere, since the text is hashed and holds shell scripts.
fn text_of(file_name: &str, bytes: &[u8]) -> Result<String, Vec<Problem>> {
    match decode_strictly(bytes) {
        Ok(text) => Ok(text.replace("\r\n", "\n")),
        Err(wrong) => {
            let at = Location::in_text(
                &format!("{FOLDER}/{file_name}"),
                &decode(bytes),
                wrong.offset..wrong.offset,
            );
            Err(vec![at.problem(wrong.to_string()).hint(NotUnicode::HINT)])
        }
    }
}

/// Reads one harness file, whose own files are in `folder`.
pub(super) fn read(name: &str, text: &str, folder: &Path) -> Result<Agent, Vec<Problem>> {
    let path = format!("{FOLDER}/{name}.toml");
    let refuse = |error: toml::de::Error| {
        let at = Location::in_text(&path, text, error.span().unwrap_or(0..0));
        vec![
            at.problem(error.message())
                .hint("`evalctl schema harness` lists every key"),
        ]
    };
    let table = DeTable::parse(text).map_err(refuse)?;
    let file: HarnessFile = toml::from_str(text).map_err(refuse)?;
    let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    let mut checker = FileChecker {
        path: &path,
        text,
        root,
        problems: Vec::new(),
    };
    if is_reserved(name)
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
    {
        checker.report(
            0..0,
            format!("`{name}` cannot name a harness"),
            "rename the file: use letters, digits and `-`",
        );
    }
    checker.structure(&file);
    checker.templates();
    checker.filter();
    let files = checker.own_files(&file, folder);
    if checker.problems.is_empty() {
        Ok(Agent::from_file(name, text, file, files))
    } else {
        Err(checker.problems)
    }
}

/// Looks for the mistakes that parsing a harness file does not find.
struct FileChecker<'a> {
    path: &'a str,
    text: &'a str,
    root: Spanned<DeValue<'a>>,
    problems: Vec<Problem>,
}

impl FileChecker<'_> {
    fn report(&mut self, span: Range<usize>, message: String, hint: &str) {
        self.problems.push(
            Location::in_text(self.path, self.text, span)
                .problem(message)
                .hint(hint),
        );
    }

    fn span(&self, keys: &[&str]) -> Range<usize> {
        keys.iter()
            .try_fold(&self.root, |value, key| value.get_ref().get(*key))
            .map_or(0..0, Spanned::span)
    }

    /// Every string at or below the keys.
    fn strings(&self, keys: &[&str]) -> Vec<(Range<usize>, String)> {
        let mut pending = Vec::from_iter(
            keys.iter()
                .try_fold(&self.root, |value, key| value.get_ref().get(*key)),
        );
        let mut found = Vec::new();
        while let Some(value) = pending.pop() {
            match value.get_ref() {
                DeValue::String(text) => found.push((value.span(), text.to_string())),
                DeValue::Array(items) => pending.extend(items.iter()),
                DeValue::Table(table) => pending.extend(table.values()),
                _ => {}
            }
        }
        found
    }

    /// One line, from 1, of the string at `span`.
    fn line_of(&self, span: Range<usize>, line: usize) -> Range<usize> {
        let written = &self.text[span.clone()];
        // TOML drops a newline that directly follows the opening quotes.
        let opens_alone = written.starts_with("'''\n") || written.starts_with("\"\"\"\n");
        let mut lines = written.split_inclusive('\n');
        let skipped: usize = lines
            .by_ref()
            .take(line.max(1) - 1 + usize::from(opens_alone))
            .map(str::len)
            .sum();
        lines.next().map_or(span.clone(), |line| {
            span.start + skipped..span.start + skipped + line.trim_end().len()
        })
    }

    fn structure(&mut self, file: &HarnessFile) {
        if file.run.command.is_empty() {
            self.report(
                self.span(&["run", "command"]),
                "`command` is empty".into(),
                "list the program and its arguments",
            );
        }
        for (span, pattern) in self.strings(&["model", "known"]) {
            if model::pattern(&pattern).is_err() {
                let message = format!("`{pattern}` is not a regular expression");
                self.report(span, message, "write one such as 'big-.*'");
            }
        }
        let home = &file.home;
        let mut paths = Vec::new();
        for (key, path) in [("rules", &home.rules), ("skills", &home.skills)] {
            if let Some(path) = path {
                paths.push((vec!["home", key], path));
            }
        }
        for path in home.files.keys() {
            paths.push((vec!["home", "files", path.as_str()], path));
        }
        for (keys, path) in paths {
            if !stays_inside(path) {
                let hint = "write the path from the home, such as \".config/agent/AGENTS.md\"";
                self.report(
                    self.span(&keys),
                    format!("`{path}` is not a path inside the agent's home"),
                    hint,
                );
            }
        }
    }

    fn templates(&mut self) {
        let conversation = context::sample();
        let by_name = json!({ "name": "name" });
        let places: [(&[&str], &Value); 9] = [
            (&["install", "probe"], &json!({ "dir": "/agent" })),
            (&["run"], &conversation),
            (&["model", "refusal"], &conversation),
            (&["transcript", "log"], &conversation),
            (&["home", "files"], &conversation),
            (&["exposure", "mcp"], &by_name),
            (&["rehearsal", "shell"], &json!({ "command": "true" })),
            (&["rehearsal", "skill"], &by_name),
            (
                &["rehearsal", "mcp"],
                &json!({ "server": "server", "tool": "tool", "arguments": {} }),
            ),
        ];
        for (keys, variables) in places {
            for (span, text) in self.strings(keys) {
                if let Err((line, message)) = template::check(&text, variables) {
                    let hint = "this text is a Jinja template; \
                                put literal braces in {% raw %}...{% endraw %}";
                    self.report(self.line_of(span, line), message, hint);
                }
            }
        }
    }

    fn filter(&mut self) {
        for (span, code) in self.strings(&["transcript", "filter"]) {
            if let Err(mistake) = Filter::compile(&code) {
                let before = code.get(..mistake.offset).unwrap_or(&code);
                let line = before.trim_end().matches('\n').count() + 1;
                self.report(
                    self.line_of(span, line),
                    mistake.message,
                    "this text is a jq filter",
                );
            }
        }
    }

    fn own_files(&mut self, file: &HarnessFile, folder: &Path) -> Tree {
        let mut tree = Tree::new();
        for path in &file.install.files {
            if let Err(error) = add_own_file(
                &mut tree,
                folder,
                path.trim_start_matches("./").trim_end_matches('/'),
            ) {
                let hint = "name a file or folder beside the harness file";
                self.report(
                    self.span(&["install", "files"]),
                    format!("cannot take `{path}`: {error:#}"),
                    hint,
                );
            }
        }
        tree
    }
}

fn add_own_file(tree: &mut Tree, folder: &Path, path: &str) -> Result<()> {
    let is_private = |part: &str| matches!(part, ".env" | ".git" | ".evalctl" | ".history");
    anyhow::ensure!(stays_inside(path), "it is not inside {FOLDER}/");
    anyhow::ensure!(!path.split('/').any(is_private), "it is never uploaded");
    let on_host = folder.join(path);
    anyhow::ensure!(!on_host.is_symlink(), "it is not a plain file");
    let root = folder.parent().unwrap_or(folder);
    tree.mount("", &evalctl_spec::read_in_project(root, &on_host, path)?);
    Ok(())
}

fn stays_inside(path: &str) -> bool {
    path.trim_end_matches('/')
        .split('/')
        .all(|part| !matches!(part, "" | "." | ".." | "~"))
}
