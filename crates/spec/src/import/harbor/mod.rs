//! A Harbor task: `task.toml`, `instruction.md`, `environment/`, `tests/` and `solution/`, or
//! several `steps/`. BenchFlow writes the same as `task.md`, `verifier/` and `oracle/`.

mod compose;
mod dockerfile;
mod document;
mod environment;
mod interpolation;
mod main_service;
mod own_skills;
mod separate;
mod steps;

use std::path::Path;

use super::Import;
pub use own_skills::WITH_SKILLS;

use crate::read::paths::file_name;
use crate::read::{self, Fields, Item};
use crate::syntax::Syntax;
use crate::{Case, DEFAULT_CASE, Eval, EvalFormat};

pub const TASK_FILE: &str = "task.toml";
pub const TASK_DOCUMENT: &str = "task.md";

const TOP_KEYS: [&str; 14] = [
    "sandbox",
    "oracle",
    "schema_version",
    "version",
    "source",
    "artifacts",
    "steps",
    "multi_step_reward_strategy",
    "task",
    "metadata",
    "agent",
    "verifier",
    "solution",
    "environment",
];
const LONGEST_TAG: usize = 60;
const NO_ARTIFACTS: &str = "the record keeps the changes to the working directory instead";

/// A task's file, and where it is.
#[derive(Clone, Copy)]
struct HarborTask<'a> {
    import: &'a Import<'a>,
    folder: &'a Path,
    top: Fields<'a>,
    /// The prompt, for a task that is written as one document.
    prompt: Option<&'a str>,
}

/// Many a file is named `task.md` that is no task.
pub fn has_task_folders(folder: &Path) -> bool {
    let scripts = ["verifier/test.sh", "verifier/verifier.md", "tests/test.sh"];
    scripts.iter().any(|path| folder.join(path).is_file())
        || folder.join("environment/Dockerfile").is_file()
}

impl HarborTask<'_> {
    /// BenchFlow's name for a folder where the task has it, and else Harbor's.
    fn folder_name(self, of_benchflow: &'static str, of_harbor: &'static str) -> &'static str {
        if self.prompt.is_some() && self.folder.join(of_benchflow).is_dir() {
            of_benchflow
        } else {
            of_harbor
        }
    }

    /// The same for a key.
    fn key_name(self, of_benchflow: &'static str, of_harbor: &'static str) -> &'static str {
        if self.top.get(of_benchflow).is_some() {
            of_benchflow
        } else {
            of_harbor
        }
    }
}

/// The table under `key`, with a warning for each key that Harbor does not know either.
fn section<'a>(owner: Fields<'a>, key: &str, known: &[&str]) -> Option<Fields<'a>> {
    let fields = owner.get(key)?.open_table()?;
    fields.warn_of_others(&format!("[{key}]"), known);
    Some(fields)
}

pub fn task(import: &Import, folder: &Path, wanted: &mut dyn FnMut(&Eval) -> bool) -> Option<Eval> {
    let reader = import.reader;
    // Where a task has both forms, the document wins.
    let (node, body) = match import.child(folder, TASK_DOCUMENT) {
        Some(path) => crate::read::front_matter::markdown(reader, &path)
            .map(|(head, body)| (head, Some(body)))?,
        None => (
            reader.parse_file(&folder.join(TASK_FILE), Syntax::Toml)?,
            None,
        ),
    };
    let top = reader.item(&node, "the task").open_table()?;
    let about = section(
        top,
        "task",
        &["name", "version", "description", "authors", "keywords"],
    );
    let name = about.and_then(|about| about.word("name"));
    let mut eval = Eval {
        name: name.unwrap_or_else(|| file_name(folder).to_owned()),
        path: reader.project_path(folder),
        dir: folder.to_owned(),
        format: EvalFormat::Harbor,
        tags: tags(top, about),
        // A verifier often talks to a server that the agent left running.
        keep_servers: true,
        at: node.at.clone(),
        ..Eval::default()
    };
    if !wanted(&eval) {
        return None;
    }
    if let Some(name) = about.and_then(|about| about.require("name", "write it as org/name")) {
        check_task_name(name);
    }
    top.warn_of_others(
        "a task",
        &[&TOP_KEYS[..], &document::UNSUPPORTED_KEYS].concat(),
    );
    let prompt = body.map(|body| document::prompt(import, folder, top, &body));
    if let Some(prior) = import.child(folder, "trajectory.json") {
        import.cannot_honour(&reader.place(&prior), "starting from a prior trajectory");
    }
    let task = HarborTask {
        import,
        folder,
        top,
        prompt: prompt.as_deref(),
    };
    let mut control = task.environment();
    task.separate_verifier(&mut control);
    let mut turns = task.turns(&mut control);
    eval.settings.timeout = turns.iter().map(|turn| turn.timeout).sum();
    // One step needs no limit but the attempt's, which a flag can then raise.
    if let [only] = &mut turns[..] {
        only.timeout = None;
    }
    eval.cases = vec![Case {
        name: DEFAULT_CASE.into(),
        turns,
        at: node.at.clone(),
        ..Case::default()
    }];
    let with_skills = task.take_own_skills(&mut control);
    eval.control = control;
    read::variant::add_shared(reader, &mut eval);
    if let Some(variant) = with_skills
        && eval
            .variants
            .iter()
            .all(|shared| shared.name != variant.name)
    {
        eval.variants.insert(0, variant);
    }
    Some(eval)
}

fn check_task_name(item: Item) {
    let Some(name) = item.word() else { return };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric()) && part.chars().all(is_allowed)
    };
    let has_both_parts = name
        .split_once('/')
        .is_some_and(|(org, task)| is_part(org) && is_part(task));
    if !has_both_parts || name.contains("..") {
        item.error(
            format!("`[task].name` must be `org/name`, but it is `{name}`"),
            "Harbor refuses it too; add the organisation",
        );
    }
}

/// `[metadata]` is free-form, so only what is plainly a label counts.
fn tags(top: Fields, about: Option<Fields>) -> Vec<String> {
    let mut labels = Vec::new();
    if let Some(item) = top.get("metadata")
        && item.is_table()
        && let Some(metadata) = item.open_table()
    {
        for key in ["difficulty", "category", "tags"] {
            labels.extend(metadata.list(key));
        }
    }
    if let Some(about) = about {
        labels.extend(about.list("keywords"));
    }
    let mut tags = Vec::new();
    for label in labels.iter().filter_map(|item| item.node.scalar()) {
        let tag = read::abridged(label, LONGEST_TAG);
        if !tag.is_empty() && !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    tags
}
