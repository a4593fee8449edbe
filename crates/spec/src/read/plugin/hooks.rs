//! A plugin's hooks. No request shows whether one ran, so each is made to say so in a log.

use std::collections::BTreeMap;

use evalctl_base::tree::Tree;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{CLAUDE_MANIFEST, PluginFolder, edit_json, manifests_in, plain_path};
use crate::{HookSign, PartKind, Plugin, PluginPart};

pub const USUAL_FILE: &str = "hooks/hooks.json";

pub struct Hooks {
    pub parts: Vec<PluginPart>,
    pub by_manifest: BTreeMap<String, Vec<String>>,
}

/// By the name of each event's part.
type Signs = IndexMap<String, HookSign>;

/// Rewrites the hooks in `files` so that they write to the log.
pub fn read(folder: &PluginFolder, files: &mut Tree) -> Hooks {
    // An agent would skip a missing or broken file in silence, so both are reported here.
    let mut own_files = IndexSet::from([USUAL_FILE.to_owned()]);
    own_files.extend(folder.listed("hooks"));
    own_files.retain(|path| folder.parse(path).is_some());

    let mut by_file = BTreeMap::<String, Signs>::new();
    let mut signs_of_file = |files: &mut Tree, path: &str| {
        let signs = by_file.entry(path.to_owned()).or_insert_with(|| {
            let mut signs = Signs::new();
            edit_json(files, path, |table| {
                signs = add_logging(table, &folder.name)
            });
            signs
        });
        signs.clone()
    };
    let mut own = Signs::new();
    for path in &own_files {
        own.extend(signs_of_file(files, path));
    }

    let mut by_manifest = BTreeMap::new();
    for manifest_path in manifests_in(files) {
        let mut signs = Signs::new();
        let mut listed = Vec::new();
        let mut has_key = false;
        edit_json(files, &manifest_path, |manifest| {
            let Some(hooks) = manifest.get_mut("hooks") else {
                return;
            };
            has_key = true;
            let entries = match hooks {
                Value::Array(entries) => entries.as_mut_slice(),
                one => std::slice::from_mut(one),
            };
            for entry in entries {
                match entry.as_str() {
                    Some(path) => listed.push(plain_path(path)),
                    None => signs.extend(add_logging(entry, &folder.name)),
                }
            }
        });
        for path in listed {
            signs.extend(signs_of_file(files, &path));
        }
        if manifest_path == CLAUDE_MANIFEST {
            own.extend(signs);
        } else if has_key {
            by_manifest.insert(manifest_path, signs.into_keys().collect());
        }
    }
    let as_part = |(name, sign)| PluginPart::named(PartKind::Hook(sign), name);
    Hooks {
        parts: own.into_iter().map(as_part).collect(),
        by_manifest,
    }
}

/// Takes the hooks of one event, named as `plugin:event`, out of every file that lists them.
pub fn remove(plugin: &mut Plugin, name: &str) {
    fn remove_from(value: &mut Value, event: &str) {
        match value {
            Value::Object(keys) => {
                keys.retain(|key, groups| key != event || groups[0].get("hooks").is_none());
                keys.values_mut().for_each(|it| remove_from(it, event));
            }
            Value::Array(items) => items.iter_mut().for_each(|it| remove_from(it, event)),
            _ => {}
        }
    }
    let event = name.rsplit(':').next().unwrap_or(name);
    for (path, content) in plugin.files.clone().files() {
        if path.ends_with(".json") && evalctl_base::text::decode(content).contains(event) {
            edit_json(&mut plugin.files, path, |table| remove_from(table, event));
        }
    }
    for names in plugin.hooks_by_manifest.values_mut() {
        names.retain(|it| it != name);
    }
}

/// `table` has a list of groups for each event, with or without a `hooks` table around it.
fn add_logging(table: &mut Value, plugin: &str) -> Signs {
    let events = if table.get("hooks").is_some() {
        &mut table["hooks"]
    } else {
        table
    };
    let mut signs = Signs::new();
    for (event, groups) in events.as_object_mut().into_iter().flatten() {
        let name = format!("{plugin}:{event}");
        for group in groups.as_array_mut().into_iter().flatten() {
            let matcher = group["matcher"].as_str().unwrap_or_default();
            let is_at_start = event == "SessionStart"
                && (["", "*"].contains(&matcher) || matcher.contains("startup"));
            let hooks = group.get_mut("hooks").and_then(Value::as_array_mut);
            for hook in hooks.into_iter().flatten() {
                let sign = if !make_it_log(hook, &name) {
                    HookSign::Silent
                } else if is_at_start && hook["async"] != true {
                    HookSign::Always
                } else {
                    HookSign::WhenItRuns
                };
                let known = signs.entry(name.clone()).or_insert(sign);
                *known = sign.max(*known);
            }
        }
    }
    signs
}

/// The hook keeps its input, its output and its exit code. It says whether it is a shell command,
/// since no other kind can be changed so.
fn make_it_log(hook: &mut Value, name: &str) -> bool {
    let (Some(command), Ok(name)) = (hook["command"].as_str(), shlex::try_quote(name)) else {
        return false;
    };
    if hook.get("args").is_some() || hook["shell"] == "powershell" {
        return false;
    }
    let log = Plugin::HOOK_LOG;
    let logging = format!("( {command}\n); code=$?; echo {name} $code >> ~/{log}; exit $code");
    hook["command"] = logging.into();
    true
}
