//! What a plugin holds, as a variant.

use std::path::PathBuf;

use super::{Import, is_skill_folder};
use crate::Environment;
use crate::read::environment::{EnvironmentDraft, check_new_skills};
use crate::read::paths::file_name;
use crate::read::{Item, mcp};
use crate::syntax::{Node, Syntax};

pub const MANIFEST: &str = ".claude-plugin/plugin.json";

pub struct Plugin {
    folder: PathBuf,
    manifest: Option<Node>,
}

impl Plugin {
    pub fn read(import: &Import, folder: PathBuf) -> Self {
        let file = import.child(&folder, MANIFEST);
        Self {
            manifest: file.and_then(|file| import.reader.parse_file(&file, Syntax::Json)),
            folder,
        }
    }

    pub fn name(&self) -> String {
        let declared = self.declared("name").and_then(Node::scalar);
        declared.unwrap_or(file_name(&self.folder)).to_owned()
    }

    fn declared(&self, key: &str) -> Option<&Node> {
        self.manifest.as_ref()?.get(key)
    }

    /// What the manifest names under `key`, after `usual` if that is there.
    fn paths(&self, import: &Import, key: &str, usual: &str) -> Vec<PathBuf> {
        let listed = self
            .declared(key)
            .map(|node| import.reader.item(node, key).list());
        let mut paths = Vec::from_iter(import.child(&self.folder, usual));
        for written in listed
            .iter()
            .flatten()
            .filter_map(|item| item.node.scalar())
        {
            let hint = format!("the plugin's manifest names it under `{key}`");
            paths.extend(import.required_child(&self.folder, written, &hint));
        }
        paths.sort();
        paths.dedup();
        paths
    }

    fn skill_folders(&self, import: &Import) -> Vec<PathBuf> {
        // A plugin may be one skill itself, and so may a folder that it names.
        let mut folders = vec![self.folder.clone()];
        for path in self.paths(import, "skills", "skills") {
            if is_skill_folder(&path) {
                folders.push(path);
            } else {
                folders.extend(import.skills_in(&path));
            }
        }
        folders.retain(|folder| is_skill_folder(folder));
        folders.sort();
        folders.dedup();
        folders
    }

    /// Only skills and MCP servers are installed. Without another part that would act in this case,
    /// the run would measure a different plugin. The case's own tool offers commands and agents only
    /// through the `tools` that it allows.
    pub fn name_missing_parts(&self, import: &Import, prompt: &str, tools: &[String]) {
        let allows = |names: &[&str]| {
            tools
                .iter()
                .any(|tool| names.iter().any(|name| tool.starts_with(name)))
        };
        let has = |key: &str, usual: &str| {
            self.declared(key).is_some() || self.folder.join(usual).exists()
        };
        let servers = self
            .declared("mcpServers")
            .map(|node| import.reader.item(node, "mcpServers").list());
        let parts = [
            ("hooks", has("hooks", "hooks/hooks.json")),
            ("language servers", has("lspServers", ".lsp.json")),
            (
                "MCP servers that its manifest defines",
                servers.into_iter().flatten().any(Item::is_table),
            ),
            (
                "commands",
                has("commands", "commands") && (prompt.starts_with('/') || allows(&["Skill"])),
            ),
            (
                "agents",
                has("agents", "agents") && allows(&["Agent", "Task"]),
            ),
        ];
        for (part, _) in parts.into_iter().filter(|(_, would_act)| *would_act) {
            let problem = import
                .reader
                .place(&self.folder)
                .warning(format!("evalctl does not support a plugin's {part}"));
            import.cannot_run::<()>(problem.hint(
                "run this case with its own tool; to measure one skill, name its folder under `plugins`",
            ));
        }
    }
}

/// The one variant that the plugins' skills and MCP servers make.
pub fn with_plugins(import: &Import, control: &Environment, plugins: &[Plugin]) -> Environment {
    let reader = import.reader;
    let mut variant = control.clone();
    for plugin in plugins {
        reader.hide(&plugin.folder.join("evals"));
        for folder in plugin.skill_folders(import) {
            variant.skills.extend(reader.skill_in(&folder));
        }
        for file in plugin.paths(import, "mcpServers", ".mcp.json") {
            variant.mcp.extend(mcp::in_file(reader, &file, &[]));
        }
    }
    let variant = EnvironmentDraft::of(variant).finish(reader, "with-plugin");
    check_new_skills(reader, control, &variant);
    if variant.skills.is_empty() && variant.mcp.is_empty() && !reader.has_errors() {
        import.cannot_honour(&control.at, "a plugin with no skill and no MCP server");
    }
    variant
}
