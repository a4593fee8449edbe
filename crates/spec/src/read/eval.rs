//! An eval file: one eval, or several under `evals` that share its other keys.

use std::path::Path;

use super::cases::ListedCases;
use super::environment::EnvironmentDraft;
use super::paths::file_name;
use super::{Depth, Fields, Item, Reader, project, skill, variant};
use crate::syntax::Node;
use crate::{
    CONTROL, Check, CheckKind, Environment, Eval, Gate, Globs, ImageSource, Location, RunSettings,
    choices, keys,
};

/// The tables that make up one eval: the file's, then its own if the file has several.
pub struct Layers<'a> {
    pub tables: Vec<Fields<'a>>,
}

impl<'a> Layers<'a> {
    pub fn last(&self, key: &str) -> Option<Item<'a>> {
        self.tables.iter().rev().find_map(|fields| fields.get(key))
    }

    fn all(&self, key: &str) -> Vec<Item<'a>> {
        self.tables
            .iter()
            .filter_map(|fields| fields.get(key))
            .collect()
    }

    fn own(&self) -> Fields<'a> {
        self.tables[self.tables.len() - 1]
    }

    /// The eval's own table.
    pub fn item(&self) -> Item<'a> {
        self.own().item
    }

    pub fn at(&self) -> Location {
        self.own().get("name").unwrap_or(self.item()).at()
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
        None => vec![Layers { tables: vec![file] }],
        Some(listed) => {
            if listed.list().is_empty() {
                listed.error("`evals` is empty", "list an eval, or remove the key");
            }
            let own_tables = listed
                .list()
                .into_iter()
                .filter_map(|item| item.table(&keys::EVAL));
            own_tables
                .map(|own| Layers {
                    tables: vec![file, own],
                })
                .collect()
        }
    };
    reader.hidden.borrow_mut().clear();
    reader.hide(path);
    // A folder named `evals` holds fixtures and answers beside the file.
    for folder in path.ancestors().skip(1) {
        if folder == reader.root {
            break;
        }
        if file_name(folder) == "evals" {
            reader.hide(folder);
        }
    }
    // The cases of all come first, so that no eval's workspace holds a neighbour's answers.
    let listed: Vec<_> = all.iter().map(ListedCases::read).collect();
    let mut evals = Vec::new();
    for (layers, listed) in all.iter().zip(listed) {
        let heading = heading(reader, layers, path);
        if wanted(&heading) {
            evals.push(eval(reader, layers, listed, heading));
        }
    }
    evals
}

/// An eval with only what a filter looks at, which is quick to read.
fn heading(reader: &Reader, layers: &Layers, path: &Path) -> Eval {
    let mut names: Vec<_> = layers
        .all("name")
        .into_iter()
        .filter_map(Item::word)
        .collect();
    if let [_, own] = layers.tables[..] {
        own.require("name", "each of a file's several evals needs its own name");
    }
    // A file's name for its evals, and each one's own, may have changed by themselves.
    let mut formerly = Vec::new();
    for (index, table) in layers.tables.iter().enumerate() {
        for former in table.words("formerly") {
            let mut parts = Vec::from_iter(layers.tables.iter().map(|it| it.word("name")));
            parts[index] = Some(former.clone());
            formerly.push(Vec::from_iter(parts.into_iter().flatten()).join(" / "));
            if index > 0 {
                formerly.push(former);
            }
        }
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
        formerly,
        path: reader.project_path(path),
        dir: layers.item().at().dir().to_owned(),
        tags: tags.into_iter().collect(),
        at: layers.at(),
        ..Eval::default()
    }
}

fn eval(reader: &Reader, layers: &Layers, mut listed: ListedCases, heading: Eval) -> Eval {
    let mut control = EnvironmentDraft::default();
    control.environment.at = layers.at();
    for item in layers.all("environment") {
        control.apply(item);
    }
    let mut ignored = Vec::new();
    let mut settings = RunSettings::default();
    let mut gate = Gate::default();
    for table in &layers.tables {
        ignored.extend_from_slice(table.globs("ignore").patterns());
        settings = project::run_settings(*table).or(&settings);
        gate = project::gate(*table).or(gate);
    }
    // Nothing uses the description, but one that is not text is reported.
    if let Some(description) = layers.last("description") {
        description.text();
    }
    let origin = layers
        .last("origin")
        .and_then(|item| item.table(&keys::ORIGIN));
    let origin = origin.map(|fields| crate::Origin {
        commit: fields.word("commit"),
        date: fields.word("date"),
        model: fields.word("model"),
    });
    let mut eval = Eval {
        origin: origin.unwrap_or_default(),
        cases: listed.files(layers),
        settings,
        control: control.finish(reader, CONTROL),
        ignore: Globs::new(ignored).unwrap_or_default(),
        questions: layers
            .all("questions")
            .into_iter()
            .flat_map(Item::list)
            .filter_map(Item::prose)
            .collect(),
        gate,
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
    refuse_conflicting_keys(layers, &eval);
    if reader.depth.get() == Depth::Full && !reader.has_errors() {
        check_names_in_checks(reader, &eval);
        for problem in eval.idle_globs() {
            reader.report(problem);
        }
    }
    eval
}

fn refuse_conflicting_keys(layers: &Layers, eval: &Eval) {
    if eval.keep_servers
        && eval.fresh_grading
        && let Some(item) = layers.last("keep_servers")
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
}

/// A check that names what no environment has could only ever fail, or with `not`, only pass.
fn check_names_in_checks(reader: &Reader, eval: &Eval) {
    let mut skills = Vec::new();
    let mut servers = Vec::new();
    for environment in eval.environments() {
        skills.extend(environment.skills.iter().map(|skill| skill.name.as_str()));
        servers.extend(environment.mcp.iter().map(|server| server.name.as_str()));
    }
    let require_listed = |check: &Check, noun: &str, name: &str, known: &[&str]| {
        if known.contains(&name) {
            return;
        }
        let message = format!("no environment of this eval lists the {noun} `{name}`");
        let problem = if eval.environments().any(may_hold_unlisted) {
            check.at.warning(message)
        } else {
            check.at.problem(message)
        };
        let hint = choices(name, known.iter().copied());
        reader.report(problem.hint(hint.unwrap_or_else(|| "add it to a variant".into())));
    };
    for call in eval.solution_calls() {
        if !servers.contains(&call.server.as_str()) {
            let message = format!(
                "no environment of this eval lists the MCP server `{}`",
                call.server
            );
            let hint = choices(&call.server, servers.iter().copied());
            let hint = hint.unwrap_or_else(|| "add it under `mcp`".into());
            reader.report(call.at.problem(message).hint(hint));
        }
    }
    for check in eval.checks() {
        match &check.kind {
            CheckKind::Skill(name) => require_listed(check, "skill", name, &skills),
            CheckKind::Mcp(call) => require_listed(check, "MCP server", &call.server, &servers),
            CheckKind::Request(request) => {
                require_mocked(reader, eval, check, &request.call.server)
            }
            _ => {}
        }
        let runs_in_service = check.kind.exec().is_some_and(|exec| exec.service.is_some());
        if runs_in_service && eval.control.compose.is_none() {
            let problem = check.at.problem("`service` needs a Compose project");
            reader.report(problem.hint("set `compose` in the environment"));
        }
    }
}

/// An arm without the mock could not be seen to call the host, so the check would tilt against it.
fn require_mocked(reader: &Reader, eval: &Eval, check: &Check, host: &str) {
    if !eval.control.mocks.iter().any(|mock| mock.host == host) {
        let hint = choices(
            host,
            eval.control.mocks.iter().map(|mock| mock.host.as_str()),
        );
        let hint = hint.unwrap_or_else(|| format!(r#"add mocks."{host}" to `environment`"#));
        let message = format!("the eval's own environment has no mock of `{host}`");
        reader.report(check.at.problem(message).hint(hint));
    }
}

/// Whether an image, `setup` or a file could bring a skill or a server that the eval does not list.
fn may_hold_unlisted(environment: &Environment) -> bool {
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
}
