//! Plugins in Claude's layout or the Agent Plugins one, wherever their manifests put each part.

mod hooks;

use std::path::Path;

use evalctl_base::text::decode;
use evalctl_base::tree::{Entry, Tree};
use serde_json::{Value, json};

use super::folders::Skip;
use super::front_matter::{field_and_body, name_and_body};
use super::paths::{file_name, is_within, links_out_of};
use super::skill::{self, Place};
use super::{Item, Reader, mcp};
use crate::syntax::{Node, Syntax};
use crate::{Environment, InPlugin, Location, McpServer, PartKind, Plugin, PluginPart, Skill};

pub const CLAUDE_MANIFEST: &str = ".claude-plugin/plugin.json";
/// The first that is there says what the plugin holds.
const MANIFESTS: [&str; 3] = [CLAUDE_MANIFEST, "plugin.json", ".codex-plugin/plugin.json"];
const SERVER_FILES: [&str; 2] = [".mcp.json", "mcp.json"];
/// Parts that only Claude Code knows: the manifest's key for each, and its usual path.
const OTHER_PARTS: [(&str, &str); 6] = [
    ("lspServers", ".lsp.json"),
    ("outputStyles", "output-styles"),
    ("monitors", "monitors"),
    ("workflows", "workflows"),
    ("settings", "settings.json"),
    ("bin", "bin"),
];

/// A plugin with the skills and servers that it brings.
#[derive(Clone, Debug)]
pub struct WholePlugin {
    pub plugin: Plugin,
    pub skills: Vec<Skill>,
    pub servers: Vec<McpServer>,
}

impl WholePlugin {
    /// Whether an agent gets the same from this as from `other`, a plugin of `environment`.
    pub fn acts_as(&self, other: &Plugin, environment: &Environment) -> bool {
        let without_readme = |plugin: &Plugin| {
            let mut files = plugin.files.clone();
            files.retain(|path, _| !path.starts_with("README") && !path.starts_with("CHANGELOG"));
            files
        };
        let mut skills = environment.skills.clone();
        skills.retain(|it| {
            it.in_plugin
                .as_ref()
                .is_some_and(|it| it.plugin == other.name)
        });
        let mut servers = environment.mcp.clone();
        servers.retain(|it| it.plugin.as_ref() == Some(&other.name));
        let mut own_servers = self.servers.clone();
        own_servers.retain(|it| !environment.servers_left_out.contains_key(&it.name));
        without_readme(&self.plugin) == without_readme(other)
            && crate::hash::of(&(&self.skills, own_servers)) == crate::hash::of(&(skills, servers))
    }
}

impl Environment {
    /// Takes the place of a plugin of the same name.
    pub(crate) fn add_plugin(&mut self, whole: WholePlugin) {
        self.remove_plugin(&whole.plugin.name);
        self.skills.extend(whole.skills);
        self.mcp.extend(whole.servers);
        self.plugins.push(whole.plugin);
    }

    pub(crate) fn remove_plugin(&mut self, name: &str) {
        self.plugins.retain(|plugin| plugin.name != name);
        self.skills
            .retain(|skill| skill.in_plugin.as_ref().is_none_or(|it| it.plugin != name));
        self.mcp
            .retain(|server| server.plugin.as_deref() != Some(name));
    }
}

impl Plugin {
    /// Takes out a command, a subagent or an event's hooks, and every mention of it in the manifests.
    pub(crate) fn remove_part(&mut self, part: &PluginPart) {
        self.parts
            .retain(|it| it.name != part.name || it.kind != part.kind);
        let Some(file) = &part.path else {
            return hooks::remove(self, &part.name);
        };
        self.files.retain(|path, _| path != file);
        let left = self.files.clone();
        let is_there = |listed: &Value| {
            let listed = listed.as_str().map(plain_path);
            listed.is_none_or(|listed| left.files().any(|(path, _)| is_within(path, &listed)))
        };
        for path in manifests_in(&self.files) {
            edit_json(&mut self.files, &path, |manifest| {
                for key in ["commands", "agents"] {
                    match manifest.get_mut(key) {
                        Some(Value::Array(listed)) => listed.retain(is_there),
                        Some(listed) if !is_there(listed) => *listed = json!([]),
                        _ => {}
                    }
                }
            });
        }
    }
}

pub fn is_plugin_folder(folder: &Path) -> bool {
    let mut signs = MANIFESTS.iter().chain([&hooks::USUAL_FILE]);
    signs.any(|path| folder.join(path).is_file())
}

/// One item of `plugins`.
pub fn plugin(item: Item) -> Option<WholePlugin> {
    let place = Place::of(item, &crate::keys::PLUGIN)?;
    item.reader.plugin(place, &item.at())
}

impl Reader {
    pub fn plugin_in(&self, folder: &Path) -> Option<WholePlugin> {
        let at = self.place(folder);
        let place = Place {
            tree: self.visible_folder(folder, &at, &Skip::nothing())?,
            name: file_name(folder).to_owned(),
            label: self.display(folder),
            origin: None,
            folder: Some(folder.to_owned()),
        };
        self.plugin(place, &at)
    }

    pub fn plugin(&self, mut place: Place, at: &Location) -> Option<WholePlugin> {
        // A plugin's evals, and those of its skills, hold the answers to their tasks.
        place
            .tree
            .retain(|path, _| !path.split('/').any(|part| part == "evals"));
        for (path, _) in links_out_of(&place.tree) {
            let problem = at.problem(format!("the link `{path}` leads out of the plugin"));
            self.report(problem.hint("links are never followed; copy the file into the plugin"));
        }
        let mut folder = PluginFolder {
            reader: self,
            place,
            manifest: None,
            name: String::new(),
            at,
        };
        if let Some(path) = MANIFESTS.iter().find(|path| folder.has(path)) {
            folder.manifest = Some(folder.parse(path)?);
        }
        folder.name = folder.name()?;
        folder.read()
    }
}

struct PluginFolder<'a> {
    reader: &'a Reader,
    place: Place,
    manifest: Option<Node>,
    name: String,
    at: &'a Location,
}

impl PluginFolder<'_> {
    fn has(&self, path: &str) -> bool {
        let mut entries = self.place.tree.iter();
        entries.any(|(held, _)| is_within(held, path))
    }

    fn parse(&self, path: &str) -> Option<Node> {
        let name = format!("{}/{path}", self.place.label);
        let bytes = self.place.tree.file(path)?;
        let source = self.reader.source_of(name, Path::new(""), bytes)?;
        self.reader.parse(&source, Syntax::Json)
    }

    fn declared<'a>(&'a self, key: &'a str) -> Option<Item<'a>> {
        Some(self.reader.item(self.manifest.as_ref()?.get(key)?, key))
    }

    fn name(&self) -> Option<String> {
        let declared = self.declared("name").and_then(Item::word);
        let name = declared.unwrap_or_else(|| self.place.name.clone());
        if !skill::is_folder_name(&name) {
            let problem = self.at.problem(format!("`{name}` cannot name a plugin"));
            self.reader
                .report(problem.hint("give its manifest a `name` of letters, digits and hyphens"));
            return None;
        }
        Some(name)
    }

    /// The paths that the manifest lists under `key`.
    fn listed(&self, key: &str) -> Vec<String> {
        let mut paths = Vec::new();
        for item in self.declared(key).map(Item::list).unwrap_or_default() {
            let Some(path) = item.node.scalar().map(plain_path) else {
                continue;
            };
            if self.has(&path) {
                paths.push(path);
            } else {
                item.error(
                    format!("the plugin has no `{path}`"),
                    format!("its manifest names that under `{key}`"),
                );
            }
        }
        paths
    }

    fn read(self) -> Option<WholePlugin> {
        let skills = self.skills();
        let servers = self.servers();
        let mut files = self.files_for_agents(&skills);
        let mut parts = self.documents("commands", PartKind::Command);
        parts.extend(self.documents("agents", PartKind::Subagent));
        let hooks = hooks::read(&self, &mut files);
        parts.extend(hooks.parts);
        for (key, usual) in OTHER_PARTS {
            if self.declared(key).is_some() || self.has(usual) {
                let name = format!("{}:{key}", self.name);
                parts.push(PluginPart::named(PartKind::Other, name));
            }
        }
        if parts.is_empty() && skills.is_empty() && servers.is_empty() {
            let problem = self.at.problem(format!(
                "there is nothing to install in `{}`",
                self.place.label
            ));
            self.reader.report(problem.hint(
                "name a plugin's own folder, with its skills, commands, agents, hooks or MCP servers",
            ));
            return None;
        }
        let plugin = Plugin {
            name: self.name,
            files,
            parts,
            hooks_by_manifest: hooks.by_manifest,
            source_dir: self.place.folder,
            origin: self.place.origin,
            at: self.at.clone(),
        };
        Some(WholePlugin {
            plugin,
            skills,
            servers,
        })
    }

    fn skills(&self) -> Vec<Skill> {
        let mut places = self.listed("skills");
        places.push("skills".to_owned());
        let mut files = self.place.tree.clone();
        // A plugin may be one skill itself.
        if skill::top_file(&files).is_none() || self.has("skills") {
            files.retain(|path, _| {
                !skill::is_skill_file(path) && places.iter().any(|place| is_within(path, place))
            });
        }
        let read = |folder: &str| {
            let in_plugin = InPlugin {
                plugin: self.name.clone(),
                folder: folder.to_owned(),
            };
            Some(Skill {
                in_plugin: Some(in_plugin),
                ..self.place.skill(folder, self.reader, self.at)?
            })
        };
        let folders = skill::skill_folders(&files);
        folders.into_iter().filter_map(read).collect()
    }

    fn servers(&self) -> Vec<McpServer> {
        let mut paths = SERVER_FILES.map(str::to_owned).to_vec();
        paths.extend(self.listed("mcpServers"));
        let mut lists: Vec<_> = paths.iter().filter_map(|path| self.parse(path)).collect();
        let written = self.declared("mcpServers").map(Item::list);
        let tables = written.into_iter().flatten().filter(|item| item.is_table());
        lists.extend(tables.map(|item| item.node.clone()));

        let mut servers: Vec<McpServer> = Vec::new();
        for list in &lists {
            for server in mcp::of_plugin(self.reader, list, &self.name, &self.place.tree) {
                servers.retain(|earlier| earlier.name != server.name);
                servers.push(server);
            }
        }
        servers
    }

    /// The Markdown files of one kind. Paths in the manifest take the place of the usual folder.
    fn documents(&self, key: &str, kind: PartKind) -> Vec<PluginPart> {
        let mut places = self.listed(key);
        if places.is_empty() {
            places.push(key.to_owned());
        }
        let mut parts = Vec::new();
        for (path, content) in self.place.tree.files() {
            let stem = path
                .rsplit('/')
                .next()
                .and_then(|name| name.strip_suffix(".md"));
            let Some(stem) = stem.filter(|_| places.iter().any(|place| is_within(path, place)))
            else {
                continue;
            };
            let own_name = name_and_body(content)
                .0
                .filter(|_| kind == PartKind::Subagent);
            let (description, body) = field_and_body(content, "description");
            parts.push(PluginPart {
                kind,
                name: format!("{}:{}", self.name, own_name.as_deref().unwrap_or(stem)),
                description: description.unwrap_or_default(),
                body,
                path: Some(path.to_owned()),
            });
        }
        parts
    }

    /// Skills and servers are given to the agent from the environment's lists, and must not come a
    /// second time from here.
    fn files_for_agents(&self, skills: &[Skill]) -> Tree {
        let mut files = self.place.tree.clone();
        let folders: Vec<_> = skills
            .iter()
            .filter_map(|it| it.in_plugin.as_ref())
            .collect();
        files.retain(|path, _| {
            let is_of_a_skill = folders.iter().any(|it| match it.folder.as_str() {
                "" => skill::is_skill_file(path),
                folder => is_within(path, folder),
            });
            !is_of_a_skill && !SERVER_FILES.contains(&path) && !path.ends_with("marketplace.json")
        });
        let mut manifest = self.manifest.as_ref().map_or(json!({}), Node::to_json);
        if !self.has(CLAUDE_MANIFEST) {
            // Claude Code refuses a manifest with a key of the wrong shape, so only these go over.
            let known = [
                "version",
                "description",
                "skills",
                "commands",
                "agents",
                "hooks",
            ];
            if let Some(keys) = manifest.as_object_mut() {
                keys.retain(|key, _| known.contains(&key.as_str()));
            }
        }
        if let Some(keys) = manifest.as_object_mut() {
            keys.insert("name".into(), self.name.clone().into());
        }
        files.add_file(CLAUDE_MANIFEST, manifest.to_string());
        for path in manifests_in(&files) {
            edit_json(&mut files, &path, |manifest| {
                if let Some(keys) = manifest.as_object_mut() {
                    keys.shift_remove("mcpServers");
                }
            });
        }
        files
    }
}

/// Each agent may have a manifest of its own, such as `.codex-plugin/plugin.json`.
fn manifests_in(files: &Tree) -> Vec<String> {
    let is_manifest = |path: &&str| {
        path.starts_with('.')
            && path.ends_with("-plugin/plugin.json")
            && path.matches('/').count() == 1
    };
    let paths = files.files().map(|(path, _)| path);
    paths.filter(is_manifest).map(str::to_owned).collect()
}

/// A file that is missing, or is no JSON, is left as it is.
fn edit_json(files: &mut Tree, path: &str, edit: impl FnOnce(&mut Value)) {
    if let Some(Entry::File { content, .. }) = files.get(path)
        && let Ok(mut value) = serde_json::from_str(&decode(content))
    {
        edit(&mut value);
        files.add_file(path, value.to_string());
    }
}

/// A path of a manifest, as a tree has it.
fn plain_path(written: &str) -> String {
    let parts = written.split('/').filter(|part| !["", "."].contains(part));
    parts.collect::<Vec<_>>().join("/")
}
