//! `--against REF`: only the evals whose inputs differ from a commit run, and where what they give
//! the agent differs, the control gets the older version.

use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::git::Mode;
use evalctl_base::text::decode;
use evalctl_base::tree::Entry;
use indexmap::IndexSet;

use crate::import::{WITH_PLUGIN, WITH_SKILL};
use crate::overrides::commit_of;
use crate::read::environment::EnvironmentDraft;
use crate::read::folders::Skip;
use crate::read::git::Commit;
use crate::read::paths::{file_name, is_within, relative};
use crate::read::plugin::is_plugin_folder;
use crate::read::skill::{Place, top_file};
use crate::read::{Depth, Reader, mcp};
use crate::syntax::Syntax;
use crate::tried::{RuleFile, remove_rule_file};
use crate::{
    CONTROL, Environment, Eval, GitOrigin, Loaded, Location, McpServer, Rule, VariantSettings,
    is_skill_folder,
};

/// The variant's name, where it is the control that has changed.
const CHANGED: &str = "changed";

impl Loaded {
    /// With `only`, no change counts but one to what was read from that path.
    pub fn compare_with(&mut self, reference: &str, only: Option<&Path>) -> Result<()> {
        let root = &self.project.root;
        let start = self.evals.first().map_or(root, |eval| &eval.dir);
        let (commit, _) = commit_of(only.unwrap_or(start), reference, "--against")?;
        let past = Past {
            reader: Reader::new(root.clone(), self.project.config.clone(), Depth::Full),
            changed: changed_paths(&commit)?,
            commit,
            reference,
            only,
        };
        let settings_changed = self
            .project
            .config
            .iter()
            .any(|file| past.has_changed(file));
        for eval in std::mem::take(&mut self.evals) {
            let versions = past.comparisons(&eval);
            if !versions.is_empty() {
                self.evals.extend(versions);
            } else if only.is_none()
                && (settings_changed || eval.inputs.iter().any(|path| past.has_changed(path)))
            {
                let warning = eval.at.warning(format!(
                    "`{}` runs as it is written, with no older version as its control",
                    eval.name
                ));
                self.warnings.push(warning.hint(
                    "its inputs changed, but no skill, rule file, plugin or MCP server of it did",
                ));
                self.evals.push(eval);
            }
        }
        // What cannot be loaded is no business of a change that leaves it alone.
        self.left_out.retain(|left_out| {
            let path = root.join(&left_out.path);
            let mut above = path.ancestors();
            let whole = above.find(|folder| is_skill_folder(folder) || is_plugin_folder(folder));
            past.has_changed(whole.unwrap_or(&path))
        });
        // The older version cannot be mended, so its warnings are dropped.
        past.reader.finish()?;
        Ok(())
    }
}

/// Each path on this host that differs from the commit, with new files that git does not ignore.
fn changed_paths(commit: &Commit) -> Result<Vec<PathBuf>> {
    let repository = &commit.repository;
    let edited = repository.run(&[
        "diff",
        "--name-only",
        "--no-renames",
        "--no-relative",
        "-z",
        &commit.id,
        "--",
    ])?;
    let new = repository.run(&["ls-files", "--others", "--exclude-standard", "-z"])?;
    let top = repository.top().unwrap_or(Path::new(""));
    let is_ours = |path: &str| {
        path.split('/')
            .any(|part| [".history", ".evalctl"].contains(&part))
    };
    let paths = edited.split('\0').chain(new.split('\0'));
    let paths = paths.filter(|path| !path.is_empty() && !is_ours(path));
    Ok(paths.map(|path| top.join(path)).collect())
}

struct Past<'a> {
    reader: Reader,
    commit: Commit,
    reference: &'a str,
    changed: Vec<PathBuf>,
    only: Option<&'a Path>,
}

impl Past<'_> {
    /// A submodule that has moved is listed as its folder alone.
    fn has_changed(&self, path: &Path) -> bool {
        let mut changed = self.changed.iter();
        changed.any(|changed| changed.starts_with(path) || path.starts_with(changed))
    }

    /// Whether the thing that was read from `source` is to be taken back to its older version.
    fn concerns(&self, source: &Path) -> bool {
        self.below(source).is_some() && self.only.is_none_or(|only| source.starts_with(only))
    }

    fn below(&self, path: &Path) -> Option<String> {
        relative(path, self.commit.repository.top()?)
    }

    /// An eval for each of this one's environments that has changed, with the older version as its
    /// control.
    fn comparisons(&self, eval: &Eval) -> Vec<Eval> {
        let mut pairs = Vec::new();
        let older_control = self.older(&eval.control);
        let control_changed = older_control.hash() != eval.control.hash();
        for variant in &eval.variants {
            let older = self.older(variant);
            if older.hash() != variant.hash() {
                pairs.push((older, variant.clone()));
            }
        }
        // A variant holds all that the control does, so it has tested the control's change too.
        if control_changed && pairs.is_empty() {
            let name = if !eval.control.plugins.is_empty() {
                WITH_PLUGIN
            } else if !eval.control.skills.is_empty() {
                WITH_SKILL
            } else {
                CHANGED
            };
            let mut today = eval.control.clone();
            today.name = name.into();
            pairs.push((older_control, today));
        }
        let is_one = pairs.len() == 1;
        let as_eval = |(older, today): (Environment, Environment)| {
            let mut pair = eval.clone();
            if !is_one {
                pair.name = format!("{} / {}", eval.name, today.name);
            }
            // The two versions are given the same prompt and harness.
            pair.variant_settings.clear();
            if let Some(own) = eval.settings_of(&today.name) {
                let settings = VariantSettings {
                    baselines: None,
                    ..own.clone()
                };
                for name in [CONTROL, &today.name] {
                    pair.variant_settings
                        .insert(name.to_owned(), settings.clone());
                }
            }
            pair.control = Environment {
                name: CONTROL.into(),
                ..older
            };
            pair.variants = vec![today];
            pair.compares_versions = true;
            pair
        };
        pairs.into_iter().map(as_eval).collect()
    }

    /// The environment with all that it gives the agent as that was, and without what is new.
    fn older(&self, today: &Environment) -> Environment {
        let mut older = today.clone();
        self.take_back_skills(&mut older);
        for plugin in &today.plugins {
            let Some(folder) = self.changed_folder(plugin.source_dir.as_deref()) else {
                continue;
            };
            let place = self.folder(folder, &plugin.at);
            let whole = place.and_then(|place| self.reader.plugin(place, &plugin.at));
            // A change to its evals or its README makes no other version of it.
            if whole
                .as_ref()
                .is_some_and(|whole| whole.acts_as(plugin, today))
            {
                continue;
            }
            older.remove_plugin(&plugin.name);
            whole.into_iter().for_each(|whole| older.add_plugin(whole));
        }
        for rule in &today.rules {
            self.take_back_rule(rule, &mut older);
        }
        self.take_back_servers(&mut older);
        older.mcp.retain_mut(|server| self.take_back_files(server));
        EnvironmentDraft::of(older).finish(&self.reader, &today.name)
    }

    fn changed_folder<'p>(&self, folder: Option<&'p Path>) -> Option<&'p Path> {
        folder.filter(|folder| self.concerns(folder) && self.has_changed(folder))
    }

    fn take_back_skills(&self, environment: &mut Environment) {
        environment.skills.retain_mut(|skill| {
            let source = skill
                .source_dir
                .clone()
                .filter(|_| skill.in_plugin.is_none());
            let Some(folder) = self.changed_folder(source.as_deref()) else {
                return true;
            };
            let place = self.folder(folder, &skill.at);
            let place = place.filter(|place| top_file(&place.tree).is_some());
            let Some(mut older) = place.and_then(|it| it.skill("", &self.reader, &skill.at)) else {
                return false;
            };
            // What is on disk and yet not in today's version was left out for a reason, such as
            // holding answers.
            older
                .files
                .retain(|path, _| skill.files.get(path).is_some() || !folder.join(path).is_file());
            older.name = skill.name.clone();
            *skill = older;
            true
        });
    }

    fn take_back_rule(&self, rule: &Rule, environment: &mut Environment) {
        let Some(source) = rule
            .source
            .as_deref()
            .filter(|source| self.concerns(source))
        else {
            return;
        };
        let content_of = |path: &Path| match self.file(path)? {
            Entry::File { content, .. } => Some(content),
            Entry::Link { .. } | Entry::Folder => None,
        };
        let text = content_of(source).map(|content| decode(&content).replace("\r\n", "\n"));
        let text = text.filter(|text| !text.trim().is_empty());
        if let Some(placed) = &rule.in_workspace {
            let before = environment.clone();
            remove_rule_file(environment, placed);
            if let Some(text) = text {
                let mut file = RuleFile::with_imports(source, text, &content_of);
                file.paths = placed.paths.clone();
                file.add_to(environment);
            }
            // It has moved to the end of the list, which must not pass for a change.
            if environment.files == before.files {
                *environment = before;
            }
        } else if self.has_changed(source) {
            match (text, environment.rules.iter().position(|it| it == rule)) {
                (Some(text), Some(at)) => environment.rules[at].text = text,
                _ => environment.rules.retain(|it| it != rule),
            }
        }
    }

    fn take_back_servers(&self, environment: &mut Environment) {
        let sources = environment
            .mcp
            .iter()
            .filter_map(|server| server.listed_in.clone());
        let files: IndexSet<_> = sources.filter(|file| self.concerns(file)).collect();
        for file in files {
            let mut older = Vec::new();
            if let Some(Entry::File { content, .. }) = self.file(&file)
                && let Some(source) = self.reader.source_of(
                    self.label(&file),
                    file.parent().unwrap_or(&file),
                    &content,
                )
                && let Some(node) = self.reader.parse(&source, Syntax::JsonWithComments)
            {
                older = mcp::in_node(&self.reader, &node, &file, &[]);
            }
            let listed_today = mcp::in_file(&self.reader, &file, &[]);
            let is_gone = |old: &&McpServer| listed_today.iter().all(|it| it.name != old.name);
            environment
                .mcp
                .extend(older.iter().filter(is_gone).cloned());
            environment.mcp.retain_mut(|server| {
                if server.listed_in.as_ref() != Some(&file) {
                    return true;
                }
                let Some(own) = older.iter().find(|it| it.name == server.name) else {
                    return false;
                };
                *server = McpServer {
                    edits: server.edits.clone(),
                    ..own.clone()
                };
                server.replace_files(&|path| self.file(path));
                true
            });
        }
    }

    /// For a server that is written in the eval. It says whether the commit has any of its files.
    fn take_back_files(&self, server: &mut McpServer) -> bool {
        if server.listed_in.is_some() || server.files.is_empty() {
            return true;
        }
        for (placed, source) in &server.copied {
            if !self.concerns(source) || !self.has_changed(source) {
                continue;
            }
            let today = server.files.clone();
            server
                .files
                .retain(|path, _| !placed.is_empty() && !is_within(path, placed));
            if !source.is_dir() {
                if let Some(entry) = self.file(source) {
                    server.files.insert(placed, entry);
                }
            } else if let Some(older) = self.folder(source, &server.at) {
                server.files.mount(placed, &older.tree);
                server.origin = older.origin;
            }
            // What is on disk and yet not in today's version was left out for a reason, such as
            // holding answers.
            server.files.retain(|path, _| {
                let below = path.strip_prefix(placed.as_str()).unwrap_or(path);
                today.get(path).is_some() || !source.join(below.trim_start_matches('/')).is_file()
            });
        }
        !server.files.is_empty()
    }

    fn label(&self, path: &Path) -> String {
        format!(
            "{}:{}",
            self.reference,
            self.below(path).unwrap_or_default()
        )
    }

    /// `None` if the commit lacks it.
    fn file(&self, path: &Path) -> Option<Entry> {
        let repository = &self.commit.repository;
        let entry = repository
            .entry(&self.commit.id, &self.below(path)?)
            .ok()??;
        let executable = match entry.mode {
            Mode::File => false,
            Mode::Executable => true,
            _ => return None,
        };
        let content = repository.blobs(&[&entry.id], u64::MAX).ok()??.pop()?;
        Some(Entry::File {
            content: content.into(),
            executable,
        })
    }

    /// `None` if the commit lacks it.
    fn folder(&self, folder: &Path, at: &Location) -> Option<Place> {
        let below = self.below(folder)?;
        let in_commit = self.commit.repository.entry(&self.commit.id, &below);
        // A folder in a submodule has no entry of its own.
        let is_in_submodule = self
            .changed
            .iter()
            .any(|changed| folder.starts_with(changed));
        if !below.is_empty() && matches!(in_commit, Ok(None)) && !is_in_submodule {
            return None;
        }
        let mut tree = self
            .reader
            .checkout_at(&self.commit, &below, at, &Skip::nothing())?;
        tree = self.reader.without_hidden(tree, folder);
        Some(Place {
            tree,
            name: file_name(folder).to_owned(),
            label: self.label(folder),
            origin: Some(GitOrigin {
                url: ".".into(),
                reference: self.reference.into(),
                commit: self.commit.id.clone(),
                path: Some(below),
            }),
            folder: None,
        })
    }
}
