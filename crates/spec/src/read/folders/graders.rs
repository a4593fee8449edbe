//! The answers and graders of other tools' evals. They are known by their shape, since they may lie
//! in a folder of any name.

use std::collections::HashSet;

use evalctl_base::text::decode;
use evalctl_base::tree::Tree;
use serde_json::Value;

use super::drop_paths;

pub const HARBOR_TASK: &str = "task.toml";
const PLUGIN_MANIFEST: &str = ".claude-plugin/plugin.json";

pub fn drop_graders(tree: &mut Tree) {
    let mut dropped = HashSet::new();
    for (path, bytes) in tree.files() {
        let name = path.rsplit('/').next().unwrap_or(path);
        // It is empty, or ends in a slash.
        let folder = &path[..path.len() - name.len()];
        let beside = |name: &str| format!("{folder}{name}");
        // A program may have a prompt and graders of its own, but not as Markdown with front matter.
        let has_graders = || {
            let inside = beside("graders/");
            tree.files().any(|(path, bytes)| {
                path.starts_with(&inside)
                    && path.ends_with(".md")
                    && decode(bytes).starts_with("---")
            })
        };
        let is_case = match name {
            "prompt.md" => has_graders(),
            "case.yaml" => {
                has_graders()
                    || decode(bytes)
                        .lines()
                        .any(|line| line.starts_with("graders:"))
            }
            _ => false,
        };
        if is_case {
            dropped.extend([path.to_owned(), beside("graders")]);
            dropped.insert(folder.trim_end_matches('/').to_owned());
        } else if name == HARBOR_TASK {
            let steps = beside("steps/");
            let has_steps = || tree.files().any(|(path, _)| path.starts_with(&steps));
            if tree.file(&beside("instruction.md")).is_some() || has_steps() {
                dropped.extend(["solution", "tests", "steps"].map(beside));
            }
        } else if let Some(plugin) = path.strip_suffix(PLUGIN_MANIFEST) {
            let evals = evals_of_plugin(&decode(bytes));
            dropped.insert(format!("{plugin}{evals}"));
        } else if name.ends_with(".json") && is_skill_evals(name, &decode(bytes)) {
            dropped.insert(path.to_owned());
        }
    }
    drop_paths(tree, &dropped);
}

/// The folder in which a plugin keeps its cases and their results.
fn evals_of_plugin(manifest: &str) -> String {
    let manifest: Value = serde_json::from_str(manifest).unwrap_or_default();
    let named = manifest["experimental"]["evals"]
        .as_str()
        .unwrap_or("evals");
    named
        .trim_start_matches("./")
        .trim_end_matches('/')
        .to_owned()
}

/// Whether the file lists prompts with what is expected of each.
fn is_skill_evals(name: &str, text: &str) -> bool {
    const EXPECTED: [&str; 4] = [
        "should_trigger",
        "expectations",
        "assertions",
        "expected_output",
    ];
    // Test data may have such keys too, so a file of another name must say that it is a skill's.
    let is_a_skills = name == "evals.json"
        || text.contains("\"skill_name\"")
        || text.contains("\"should_trigger\"");
    if !is_a_skills {
        return false;
    }
    let file: Value = serde_json::from_str(text).unwrap_or_default();
    let lists = [&file, &file["evals"], &file["cases"]];
    let mut cases = lists
        .into_iter()
        .filter_map(Value::as_array)
        .flatten()
        .chain([&file]);
    cases.any(|case| EXPECTED.iter().any(|key| case.get(key).is_some()))
}
