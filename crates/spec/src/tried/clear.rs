//! Takes what is tried out of an eval, by every route on which an agent would load it. What an image
//! or `setup` brings is found later, before anything is spent.

use std::path::Path;

use evalctl_base::text::decode;
use evalctl_base::tree::{Entry, Tree};
use serde_json::Value;

use super::{RuleFile, Tried};
use crate::read::paths::{is_within, relative, without_dots};
use crate::read::skill::is_skill_file;
use crate::{Environment, Eval, ImageSource, McpServer, Skill};

pub fn clear(eval: &mut Eval, tried: &Tried) {
    for environment in std::iter::once(&mut eval.control).chain(&mut eval.variants) {
        clear_lists(environment, tried);
        clear_files(&mut environment.workspace, tried);
        clear_files(&mut environment.files, tried);
        clear_files(&mut environment.system_files, tried);
        if let ImageSource::Dockerfile(dockerfile) = &mut environment.image {
            let before = dockerfile.context.clone();
            clear_files(&mut dockerfile.context, tried);
            keep_names(&mut dockerfile.context, &before);
        }
    }
    for case in &mut eval.cases {
        clear_files(&mut case.files, tried);
    }
}

fn clear_lists(environment: &mut Environment, tried: &Tried) {
    if let Tried::Rule(file) = tried {
        environment
            .rules
            .retain(|rule| !file.is_copy(rule.text.as_bytes()));
    }
    if let Tried::Plugin(whole) = tried {
        environment.remove_plugin(&whole.plugin.name);
        let folders = whole
            .plugin
            .source_dir
            .as_ref()
            .zip(environment.workspace_dir.as_ref());
        // A workspace that is the plugin itself is there to be worked on.
        if let Some(inside) = folders.and_then(|(plugin, workspace)| relative(plugin, workspace))
            && !inside.is_empty()
        {
            environment
                .workspace
                .retain(|path, _| !is_within(path, &inside));
        }
    }
    let (skills, servers) = skills_and_servers(tried);
    environment
        .skills
        .retain(|held| skills.iter().all(|skill| skill.name != held.name));
    environment
        .mcp
        .retain(|held| servers.iter().all(|server| server.name != held.name));
}

fn skills_and_servers(tried: &Tried) -> (&[Skill], &[McpServer]) {
    match tried {
        Tried::Rule(_) => (&[], &[]),
        Tried::Skills(skills) => (skills, &[]),
        Tried::Plugin(whole) => (&whole.skills, &whole.servers),
        Tried::Servers(servers) => (&[], servers),
    }
}

fn clear_files(tree: &mut Tree, tried: &Tried) {
    if let Tried::Rule(file) = tried {
        clear_rule(tree, file);
    }
    let (skills, servers) = skills_and_servers(tried);
    clear_skills(tree, skills);
    if !servers.is_empty() {
        clear_servers(tree, servers);
    }
}

fn clear_rule(tree: &mut Tree, file: &RuleFile) {
    let paths = file.paths_to_clear();
    tree.retain(|path, entry| {
        let is_copy = matches!(entry, Entry::File { content, .. } if file.is_copy(content));
        !is_copy && paths.iter().all(|it| it != path)
    });
}

fn clear_skills(tree: &mut Tree, skills: &[Skill]) {
    let mut gone = Vec::new();
    for (path, content) in tree.files() {
        let (folder, name) = path.rsplit_once('/').unwrap_or((path, path));
        if is_skill_file(name) && skills.iter().any(|skill| skill.is_in(content)) {
            gone.push(folder.to_owned());
        }
    }
    if gone.is_empty() {
        return;
    }
    let is_gone = |path: &str| gone.iter().any(|folder| is_within(path, folder));
    tree.retain(|path, entry| match entry {
        Entry::Link { target } => {
            let target = without_dots(&Path::new(path).with_file_name(target));
            !is_gone(path) && !relative(&target, Path::new("")).is_some_and(|it| is_gone(&it))
        }
        _ => !is_gone(path),
    });
}

/// Agents keep their servers in settings at the top of the workspace, or in a hidden folder.
fn clear_servers(tree: &mut Tree, servers: &[McpServer]) {
    let mut edited = Tree::new();
    for (path, content) in tree.files() {
        if path.contains('/') && !path.split('/').any(|part| part.starts_with('.')) {
            continue;
        }
        let is_toml = path.ends_with(".toml");
        let settings: Option<Value> = if is_toml {
            toml::from_str(&decode(content)).ok()
        } else if path.ends_with(".json") {
            serde_json::from_str(&decode(content)).ok()
        } else {
            None
        };
        let Some(mut settings) = settings else {
            continue;
        };
        if remove_servers(&mut settings, servers) {
            let text = if is_toml {
                toml::to_string(&settings).unwrap_or_default()
            } else {
                format!("{settings:#}\n")
            };
            edited.add_file(path, text);
        }
    }
    tree.mount("", &edited);
}

/// It says whether any was there.
fn remove_servers(settings: &mut Value, servers: &[McpServer]) -> bool {
    let mut was_there = false;
    for (key, value) in settings.as_object_mut().into_iter().flatten() {
        let lists_servers = key.to_lowercase().starts_with("mcp") || key == "servers";
        if lists_servers && let Some(listed) = value.as_object_mut() {
            for server in servers {
                was_there |= listed.shift_remove(&server.name).is_some();
            }
        }
    }
    was_there
}

/// A Dockerfile may `COPY` by name what was taken out, so each folder stays, and each other file
/// stays as an empty one.
pub fn keep_names(context: &mut Tree, before: &Tree) {
    for (path, _) in before.files() {
        if context.get(path).is_some() {
            continue;
        }
        match path.rsplit_once('/') {
            Some((folder, name)) if is_skill_file(name) => context.insert(folder, Entry::Folder),
            _ => context.add_file(path, ""),
        }
    }
}
