//! A rule file in the workspace, with its copies under other agents' names and what it imports.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bytes::Bytes;
use evalctl_base::text::decode;
use evalctl_base::tree::{Entry, Tree};
use regex::Regex;

use crate::read::Reader;
use crate::read::front_matter::name_and_body;
use crate::read::paths::{file_name, is_never_uploaded, is_within, relative, without_dots};
use crate::{Environment, Rule, RulePaths};

/// How far Claude Code and Gemini CLI follow imports.
const MOST_HOPS: usize = 5;
/// Names that some agent loads by itself.
const RULE_NAMES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "GEMINI.md"];

#[derive(Clone, Debug)]
pub struct RuleFile {
    pub(super) source: PathBuf,
    pub(super) text: String,
    /// By their paths on this host.
    imports: Vec<(PathBuf, Bytes)>,
    /// Its own path in the workspace, and then those of its copies.
    pub(crate) paths: Vec<String>,
}

/// The paths that a file at `path` imports with `@`, outside code.
pub fn imports_of(path: &Path, text: &str) -> Vec<PathBuf> {
    static CODE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)```.*?```|`[^`\n]*`").expect("a valid regex"));
    let prose = CODE.replace_all(text, " ");
    let words = prose
        .split_whitespace()
        .filter_map(|word| word.strip_prefix('@'));
    words
        .map(|word| word.trim_end_matches(['.', ',', ';', ':', ')']))
        .filter(|word| !word.is_empty() && !word.starts_with(['/', '~']))
        .map(|word| without_dots(&path.with_file_name(word)))
        .collect()
}

impl RuleFile {
    pub(super) fn read(reader: &Reader, path: &Path) -> Option<Self> {
        let text = reader.source(path)?.text.clone();
        if text.trim().is_empty() {
            let problem = reader.place(path).problem("this file is empty");
            reader.report(problem.hint("there is nothing to try"));
        }
        // A rule file's text must not be able to send the model any file of the user's.
        let top = top_of(path, &reader.root);
        let read = |import: &Path| {
            let below = relative(&import.canonicalize().ok()?, &top)?;
            if !import.is_file() || below.split('/').any(is_never_uploaded) {
                return None;
            }
            let tree = reader.copy(import, "file", &reader.place(path))?;
            tree.file("file").cloned()
        };
        Some(Self::with_imports(path, text, &read))
    }

    /// `read` gives a file of this host in the same version as `text`.
    pub(crate) fn with_imports(
        source: &Path,
        text: String,
        read: &dyn Fn(&Path) -> Option<Bytes>,
    ) -> Self {
        let mut imports: Vec<(PathBuf, Bytes)> = Vec::new();
        let mut waiting = imports_of(source, &text);
        for _ in 0..MOST_HOPS {
            for path in std::mem::take(&mut waiting) {
                let is_new = path != source && imports.iter().all(|(known, _)| *known != path);
                if is_new && let Some(content) = read(&path) {
                    if is_document(&path) {
                        waiting.extend(imports_of(&path, &decode(&content)));
                    }
                    imports.push((path, content));
                }
            }
        }
        Self {
            source: source.to_owned(),
            text,
            imports,
            paths: Vec::new(),
        }
    }

    /// Finds where it belongs in this workspace, and which other files there stand for it.
    pub(super) fn find_place(&mut self, environment: &Environment, root: &Path) {
        let own = self.own_path(environment, root);
        let mut files = environment.workspace.clone();
        files.mount("", &environment.files);
        // The workspace may be from another commit, and have a version of its own.
        let held = files.file(&own).map(|content| decode(content));
        self.paths = vec![own.clone()];
        for (path, entry) in files.iter().filter(|(path, _)| *path != own) {
            let stands_for_it = match entry {
                Entry::Link { target } => {
                    without_dots(&Path::new(path).with_file_name(target)) == Path::new(&own)
                }
                Entry::File { content, .. } => {
                    self.is_copy(content)
                        || held.as_ref().is_some_and(|held| is_same(held, content))
                }
                Entry::Folder => false,
            };
            if stands_for_it {
                self.paths.push(path.to_owned());
            }
        }
    }

    fn own_path(&self, environment: &Environment, root: &Path) -> String {
        let workspace = environment.workspace_dir.as_ref();
        if let Some(inside) = workspace.and_then(|folder| relative(&self.source, folder)) {
            return inside;
        }
        let name = file_name(&self.source).to_owned();
        let mut path = relative(&self.source, &top_of(&self.source, root)).unwrap_or(name);
        let part = environment
            .workspace_origin
            .as_ref()
            .and_then(|it| it.path.as_ref());
        if let Some(below) = part.and_then(|part| path.strip_prefix(&format!("{part}/"))) {
            path = below.to_owned();
        }
        // It keeps its depth only where the workspace has that folder. An agent's own hidden
        // folder, such as `.cursor/rules`, always goes along.
        let padded = format!("/{path}");
        let start = padded.find("/.").or(padded.rfind('/')).unwrap_or(0);
        let folder = padded[..start].trim_start_matches('/');
        let mut held = environment.workspace.iter();
        if held.any(|(held, _)| is_within(held, folder)) {
            path
        } else {
            padded[start + 1..].to_owned()
        }
    }

    pub(super) fn is_copy(&self, content: &[u8]) -> bool {
        is_same(&self.text, content)
    }

    /// Where an import is in the workspace, unless that would be above it.
    fn place_of(&self, import: &Path) -> Option<String> {
        let mut place = PathBuf::from(self.paths.first()?);
        let mut above = self.source.as_path();
        while !import.starts_with(above) {
            above = above.parent()?;
            if !place.pop() {
                return None;
            }
        }
        relative(&place.join(import.strip_prefix(above).ok()?), Path::new(""))
    }

    /// The paths at which a control would still be given its text. An agent loads an import that
    /// has a rule file's name whether or not anything imports it.
    pub(super) fn paths_to_clear(&self) -> Vec<String> {
        let loaded = self
            .imports
            .iter()
            .filter(|(path, _)| RULE_NAMES.contains(&file_name(path)));
        let loaded = loaded.filter_map(|(path, _)| self.place_of(path));
        self.paths.iter().cloned().chain(loaded).collect()
    }

    pub(crate) fn add_to(&self, environment: &mut Environment) {
        let mut files = Tree::new();
        let mut imports = Vec::new();
        for (path, content) in &self.imports {
            let Some(place) = self.place_of(path) else {
                continue;
            };
            // Today's README or `package.json` in an older workspace would change the task.
            let is_guidance = is_document(path) && !file_name(path).starts_with("README");
            let held = environment.workspace.file(&place);
            if environment.files.get(&place).is_none()
                && held.is_none_or(|held| is_guidance && held != content)
            {
                files.add_file(&place, content.clone());
                imports.push(place);
            }
        }
        for path in &self.paths {
            files.add_file(path, self.text.clone());
        }
        environment.files.mount("", &files);
        environment.rules.push(Rule {
            name: self.paths[0].clone(),
            text: name_and_body(self.text.as_bytes()).1,
            in_workspace: Some(RulePaths {
                paths: self.paths.clone(),
                imports,
            }),
            source: Some(self.source.clone()),
        });
    }
}

/// Undoes [`RuleFile::add_to`].
pub(crate) fn remove_rule_file(environment: &mut Environment, placed: &RulePaths) {
    let is_placed = |path: &str| {
        placed
            .paths
            .iter()
            .chain(&placed.imports)
            .any(|it| it == path)
    };
    environment.files.retain(|path, _| !is_placed(path));
    environment
        .rules
        .retain(|rule| rule.in_workspace.as_ref() != Some(placed));
}

/// The top of the repository that holds `file`, or else of the project, or else its own folder.
fn top_of(file: &Path, root: &Path) -> PathBuf {
    let project = Some(root).filter(|root| file.starts_with(root));
    let top = evalctl_base::git::nearest_top(file)
        .or(project)
        .or(file.parent());
    top.unwrap_or(root).to_owned()
}

fn is_document(path: &Path) -> bool {
    path.extension().is_some_and(|ending| {
        ["md", "mdc", "markdown", "txt"]
            .iter()
            .any(|it| ending == *it)
    })
}

fn is_same(text: &str, content: &[u8]) -> bool {
    // Even as UTF-16 with Windows line ends, a copy is at most four times as long.
    let is_near_in_size = (text.len() / 4..=text.len() * 4 + 8).contains(&content.len());
    is_near_in_size
        && !text.trim().is_empty()
        && decode(content).trim().lines().eq(text.trim().lines())
}
