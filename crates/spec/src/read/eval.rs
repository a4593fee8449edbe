//! An eval file: one eval, or several under `evals` that share its other keys.

use std::path::Path;

use super::cases::Listed;
use super::environment::Draft;
use super::files::file_name;
use super::{Depth, Fields, Item, Reader, project, skill, variant};
use crate::syntax::Node;
use crate::{
    CONTROL, CheckKind, Environment, Eval, Gate, Globs, ImageSource, Location, RunSettings,
    choices, keys,
};

/// The tables that make up one eval: the file's, then its own if the file has several.
pub struct Layers<'a>(pub Vec<Fields<'a>>);

impl<'a> Layers<'a> {
    pub fn last(&self, key: &str) -> Option<Item<'a>> {
        self.0.iter().rev().find_map(|fields| fields.get(key))
    }

    fn all(&self, key: &str) -> Vec<Item<'a>> {
        self.0.iter().filter_map(|fields| fields.get(key)).collect()
    }

    /// The eval's own table.
    pub fn item(&self) -> Item<'a> {
        self.0[self.0.len() - 1].item
    }

    pub fn at(&self) -> Location {
        self.0[self.0.len() - 1]
            .get("name")
            .unwrap_or(self.item())
            .at()
    }
}

/// The evals of the file at `path` that are `wanted`, judged by their names, paths and tags alone.
pub fn evals(
    reader: &Reader,
    node: &Node,
    path: &Path,
    wanted: &mut dyn FnMut(&Eval) -> bool,
) -> Vec<Eval> {
    let Some(file) = reader.item(node, "the file").table(&keys::EVAL_FILE) else {
        return Vec::new();
    };
    let all: Vec<_> = match file.get("evals") {
        None => vec![Layers(vec![file])],
        Some(listed) => {
            if listed.list().is_empty() {
                listed.error("`evals` is empty", "list an eval, or remove the key");
            }
            listed
                .list()
                .into_iter()
                .filter_map(|item| Some(Layers(vec![file, item.table(&keys::EVAL)?])))
                .collect()
        }
    };
    reader.hidden.borrow_mut().clear();
    reader.hide(path);
    let below_root = path
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != reader.root);
    below_root
        .filter(|folder| file_name(folder) == "evals")
        .for_each(|folder| reader.hide(folder));
    // The cases of all come first, so that no eval's workspace holds a neighbour's answers.
    let listed: Vec<_> = all.iter().map(Listed::read).collect();
    let read = |(layers, listed): (&Layers, Listed)| {
        let heading = heading(reader, layers, path);
        wanted(&heading).then(|| eval(reader, layers, listed, heading))
    };
    all.iter().zip(listed).filter_map(read).collect()
}

fn heading(reader: &Reader, layers: &Layers, path: &Path) -> Eval {
    let mut names: Vec<_> = layers
        .all("name")
        .into_iter()
        .filter_map(Item::word)
        .collect();
    if let [_, own] = layers.0[..] {
        own.require("name", "each of a file's several evals needs its own name");
    }
    if names.is_empty() {
        let name = file_name(path);
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        names.push(
            stem.strip_suffix(".eval")
                .filter(|stem| !stem.is_empty())
                .unwrap_or(stem)
                .to_owned(),
        );
    }
    let mut tags = indexmap::IndexSet::new();
    for written in layers.all("tags").into_iter().flat_map(Item::words) {
        tags.extend(
            written
                .split(',')
                .map(str::trim)
                .filter(|tag| !tag.is_empty())
                .map(str::to_owned),
        );
    }
    Eval {
        name: names.join(" / "),
        path: reader.project_path(path),
        dir: layers.item().at().dir().to_owned(),
        tags: tags.into_iter().collect(),
        at: layers.at(),
        ..Eval::default()
    }
}

fn eval(reader: &Reader, layers: &Layers, mut listed: Listed, heading: Eval) -> Eval {
    let mut control = Draft::default();
    control.environment.at = layers.at();
    layers
        .all("environment")
        .into_iter()
        .for_each(|item| control.apply(item));
    let ignored = layers
        .0
        .iter()
        .flat_map(|fields| fields.globs("ignore").patterns().to_vec());
    layers.last("description").and_then(Item::text);
    let mut eval = Eval {
        cases: listed.files(layers),
        settings: layers.0.iter().fold(RunSettings::default(), |shared, own| {
            project::run_settings(*own).or(&shared)
        }),
        control: control.finish(reader, CONTROL),
        ignore: Globs::new(ignored).unwrap_or_default(),
        questions: layers
            .all("questions")
            .into_iter()
            .flat_map(Item::list)
            .filter_map(Item::prose)
            .collect(),
        gate: layers.0.iter().fold(Gate::default(), |shared, own| {
            project::gate(*own).or(shared)
        }),
        measure: layers
            .last("measure")
            .and_then(project::measure)
            .or(reader.shared_measure)
            .unwrap_or_default(),
        keep_servers: layers
            .last("keep_servers")
            .and_then(Item::bool)
            .unwrap_or(false),
        fresh_grading: layers
            .last("grade")
            .and_then(|item| item.one_of(&["same", "fresh"]))
            == Some("fresh"),
        ..heading
    };
    if eval.has_prompt() || layers.last("variants").is_some() {
        variant::add(
            reader,
            &mut eval,
            &control,
            &layers.all("variants"),
            &listed.vars(),
        );
    }
    listed.report_unused_variables(layers);
    if let Some(item) = layers
        .last("keep_servers")
        .filter(|_| eval.keep_servers && eval.fresh_grading)
    {
        item.error(
            "the agent's servers cannot be kept for a fresh container",
            "start them with `services`, or remove `grade`",
        );
    }
    if let Some(gate) = layers.last("gate")
        && layers.last("variants").is_none()
        && eval.variants.is_empty()
    {
        for (key, bound) in [
            ("min_lift", eval.gate.min_lift),
            ("max_loss", eval.gate.max_loss),
        ] {
            if bound.is_some() {
                gate.error(
                    format!("`{key}` needs a variant to compare with the control"),
                    "add one under `variants`, or use `min_pass_rate`",
                );
            }
        }
    }
    if reader.depth.get() == Depth::Full && !reader.has_errors() {
        check_names_in_checks(reader, &eval);
    }
    eval
}

/// A check that names what no environment has could only ever fail, or with `not`, only pass.
fn check_names_in_checks(reader: &Reader, eval: &Eval) {
    let may_hold_more = |environment: &Environment| {
        let trees = [
            &environment.workspace,
            &environment.files,
            &environment.system_files,
        ];
        let mut names = trees
            .into_iter()
            .flat_map(|tree| tree.files())
            .filter_map(|(path, _)| path.rsplit('/').next());
        !matches!(environment.image, ImageSource::Stock)
            || !environment.setup.is_empty()
            || names.any(|name| skill::is_skill_file(name) || name == ".mcp.json")
    };
    for check in eval.checks() {
        let (noun, name, known): (_, _, Vec<&str>) = match &check.kind {
            CheckKind::Skill(name) => (
                "skill",
                name,
                eval.environments()
                    .flat_map(|e| &e.skills)
                    .map(|s| &*s.name)
                    .collect(),
            ),
            CheckKind::Mcp(call) => (
                "MCP server",
                &call.server,
                eval.environments()
                    .flat_map(|e| &e.mcp)
                    .map(|s| &*s.name)
                    .collect(),
            ),
            kind => {
                if kind.exec().is_some_and(|exec| exec.service.is_some())
                    && eval.control.compose.is_none()
                {
                    reader.report(
                        check
                            .at
                            .problem("`service` needs a Compose project")
                            .hint("set `compose` in the environment"),
                    );
                }
                continue;
            }
        };
        if !known.contains(&name.as_str()) {
            let message = format!("no environment of this eval lists the {noun} `{name}`");
            let problem = if eval.environments().any(may_hold_more) {
                check.at.warning(message)
            } else {
                check.at.problem(message)
            };
            reader.report(
                problem.hint(choices(name, known).unwrap_or_else(|| "add it to a variant".into())),
            );
        }
    }
}
