//! From paths on the command line to a project and its evals.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::trust::Trust;
use indexmap::{IndexMap, IndexSet};

use super::discover::{EvalSource, config_above, evals_at, project_root};
use super::problem::Severity;
use super::read::environment::EnvironmentDraft;
use super::read::paths::{children, file_name};
use super::read::{self, Depth, Reader};
use super::syntax::Syntax;
use super::{
    CONFIG_FILE, Eval, EvalFormat, Filter, LeftOut, Problem, Project, choices, is_skill_folder,
    keys, tried,
};

/// A project and the evals that were asked for.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub project: Project,
    pub evals: Vec<Eval>,
    /// What was asked for too, and will not run. The warnings do not repeat it.
    pub left_out: Vec<LeftOut>,
    pub warnings: Vec<Problem>,
}

/// Reads the evals at `paths`, or with none, those that the project includes. It blocks, and may
/// run git.
pub fn load(
    paths: &[PathBuf],
    config: Option<&Path>,
    filter: &Filter,
    trust: &Trust,
) -> Result<Loaded> {
    load_to(Depth::Full, paths, config, filter, trust)
}

/// Like [`load`], but reads only as much of what the files name as `depth` says.
pub fn load_to(
    depth: Depth,
    paths: &[PathBuf],
    config: Option<&Path>,
    filter: &Filter,
    trust: &Trust,
) -> Result<Loaded> {
    let paths = existing(paths)?;
    let (project, mut reader) = open(&paths, config, depth)?;
    reader.trust = trust.clone();
    let mut seen = Vec::new();
    let mut wanted = |eval: &Eval| {
        seen.push(eval.clone());
        filter.chooses(eval)
    };
    let mut evals = Vec::new();
    let all = find(&reader, &project, &paths);
    // What the search left out has no name but its path, and its tags are unknown.
    let may_be_chosen = |left_out: &LeftOut| by_name(filter).matches("", &left_out.path, &[]);
    reader.left_out.borrow_mut().retain(may_be_chosen);
    reader.inputs.take();
    for found in &all {
        let mut read = match found {
            EvalSource::Own(path) => read_path(&reader, path, &mut wanted),
            EvalSource::ForeignSource(foreign) => {
                foreign.read(&reader, &by_name(filter), &mut wanted)
            }
        };
        let inputs = Arc::new(reader.inputs.take());
        for eval in &mut read {
            eval.inputs = inputs.clone();
            tried::settle(eval, &reader);
        }
        evals.extend(read);
    }
    if filter.tags.is_empty() {
        leave_out_untested_skills(&reader, &paths, filter, &evals);
    }
    if evals.is_empty() {
        refuse_all_left_out(&reader);
    }
    tell_imports_apart(&mut seen, &mut evals);
    refuse_shared_names(&reader, &seen);
    let loaded = finish(project, reader, evals)?;
    check_found(&seen, &loaded, &paths, filter)?;
    Ok(loaded)
}

/// Reads only the settings of the project that `paths` are in.
pub fn load_project(paths: &[PathBuf], config: Option<&Path>) -> Result<Project> {
    let (mut project, reader) = open(&existing(paths)?, config, Depth::Outline)?;
    project.asks = reader.asks();
    if reader.has_errors() {
        // The evals' problems belong in the same report.
        load_to(
            Depth::Outline,
            paths,
            config,
            &Filter::default(),
            &Trust::default(),
        )?;
    }
    reader.finish()?;
    Ok(project)
}

/// One eval from TOML text, with its paths relative to `dir`.
pub fn parse_eval(toml: &str, dir: &Path) -> Result<Eval> {
    parse_evals(toml.as_bytes(), "test.eval.toml", dir, Depth::Full)?
        .pop()
        .context("the text holds no eval")
}

/// The evals of a file named `name` in `dir`, if it held `bytes`.
pub fn parse_evals(bytes: &[u8], name: &str, dir: &Path, depth: Depth) -> Result<Vec<Eval>> {
    let dir = dir.canonicalize()?;
    let reader = Reader::new(dir.clone(), None, depth);
    let path = dir.join(name);
    let source = reader.source_of(name.into(), &dir, bytes);
    let node =
        source.and_then(|source| reader.parse(&source, Syntax::of(&path).unwrap_or(Syntax::Toml)));
    let evals = node.map(|node| read::eval::evals(&reader, &node, &path, &mut |_| true));
    reader.finish()?;
    Ok(evals.unwrap_or_default())
}

/// Whether `folder` holds evals in any format.
pub fn has_evals(folder: &Path) -> bool {
    let reader = Reader::default();
    folder.canonicalize().is_ok_and(|folder| {
        !evals_at(&reader, &folder).is_empty() || !reader.left_out.borrow().is_empty()
    })
}

/// The real path of each. A `SKILL.md` stands for its skill's folder.
fn existing(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut real_paths = Vec::new();
    for path in paths {
        let mut real = path.canonicalize().map_err(|error| {
            let message = format!("cannot read {}: {error}", path.display());
            let word = path.to_string_lossy();
            let hint = if word.contains(['/', '\\', '.']) {
                "give a file or a folder; to choose evals by name, use --filter".to_owned()
            } else {
                let word = shlex::try_quote(&word).unwrap_or_default();
                format!("to choose evals by name, write --filter {word}; by tag, --tag {word}")
            };
            Error::new(Code::NotFound, message).hint(hint)
        })?;
        if read::skill::is_skill_file(file_name(path)) {
            real.pop();
        }
        real_paths.push(real);
    }
    Ok(real_paths)
}

/// Finds and reads the settings. Their problems wait in the reader.
fn open(paths: &[PathBuf], config: Option<&Path>, depth: Depth) -> Result<(Project, Reader)> {
    let start = paths.first().map_or(Path::new("."), PathBuf::as_path);
    let config = match config {
        Some(file) if file.is_dir() => existing(&[file.join(CONFIG_FILE)])?.pop(),
        Some(file) => existing(&[file.to_owned()])?.pop(),
        None => one_config(start, paths)?,
    };
    let root = match config.as_deref().and_then(Path::parent) {
        Some(folder) => folder.to_owned(),
        None => project_root(start),
    };
    let mut reader = Reader::new(root.clone(), config.clone(), depth);
    reader.own_folders = read::outside::own_folders(&root, config.is_some(), paths);
    let mut project = Project::default();
    if let Some(file) = &config {
        project = read_config(&mut reader, file).unwrap_or_default();
    }
    project.root = root;
    project.config = config;
    Ok((project, reader))
}

/// Reads the settings, and leaves with the reader those that evals draw on.
fn read_config(reader: &mut Reader, file: &Path) -> Option<Project> {
    let node = reader.parse_file(file, Syntax::of(file).unwrap_or(Syntax::Toml))?;
    let fields = reader.item(&node, CONFIG_FILE).table(&keys::CONFIG)?;
    let project = read::project::project(fields);
    let measure = fields.get("measure").and_then(read::project::measure);
    let variants = fields.get("variants").map(|item| item.node.clone());
    let mut environments = IndexMap::new();
    for item in fields.entries("environments") {
        environments.insert(item.key.to_owned(), item.node.clone());
    }
    reader.shared_measure = measure;
    reader.shared_variants = variants;
    reader.named = environments;
    Some(project)
}

fn one_config(start: &Path, paths: &[PathBuf]) -> Result<Option<PathBuf>> {
    let config = config_above(start);
    if let Some(other) = paths.iter().find(|path| config_above(path) != config) {
        let message = format!(
            "{} and {} are in different projects",
            start.display(),
            other.display()
        );
        return Err(Error::new(Code::Usage, message)
            .hint("run them one at a time, or choose the settings with --config")
            .into());
    }
    Ok(config)
}

fn find(reader: &Reader, project: &Project, paths: &[PathBuf]) -> IndexSet<EvalSource> {
    let root = std::slice::from_ref(&project.root);
    let asked = if paths.is_empty() { root } else { paths };
    let mut places = Vec::new();
    for path in asked {
        // Naming the project, or its settings, asks for what it includes.
        let is_project = *path == project.root || Some(path) == project.config.as_ref();
        if !is_project {
            places.push(path);
        } else if project.include.is_empty() {
            places.push(&project.root);
        } else {
            places.extend(&project.include);
        }
    }
    let mut found = IndexSet::new();
    for place in places {
        let below = evals_at(reader, place);
        if below.is_empty() && paths.len() > 1 && !is_skill_folder(place) {
            let problem = reader.place(place).problem("there are no evals here");
            reader.report(problem.hint("leave this path out"));
        }
        found.extend(below);
    }
    // A link leaves nothing out if what it points at was found too.
    let is_found = |real: PathBuf| found.iter().any(|source| source.path().starts_with(&real));
    let mut left_out = reader.left_out.borrow_mut();
    left_out.retain(|link| {
        !reader
            .root
            .join(&link.path)
            .canonicalize()
            .is_ok_and(is_found)
    });
    drop(left_out);
    found
}

/// The filter without its tags.
fn by_name(filter: &Filter) -> Filter {
    Filter {
        names: filter.names.clone(),
        tags: Vec::new(),
    }
}

/// Leaves out each skill that is named among other paths, and that no eval tests.
fn leave_out_untested_skills(reader: &Reader, paths: &[PathBuf], filter: &Filter, evals: &[Eval]) {
    if paths.len() < 2 {
        return;
    }
    let environments = evals.iter().flat_map(Eval::environments);
    let tested: HashSet<_> = environments
        .flat_map(|environment| &environment.skills)
        .filter_map(|skill| skill.source_dir.as_ref())
        .collect();
    for folder in paths.iter().filter(|path| is_skill_folder(path)) {
        let is_chosen = filter.matches(file_name(folder), &reader.project_path(folder), &[]);
        if is_chosen && !tested.contains(folder) && !has_evals(folder) {
            let problem = reader.place(folder).warning("this skill has no evals");
            let hint = "`evalctl skill` on this folder alone drafts some";
            reader.leave_out(folder, problem.hint(hint));
        }
    }
}

/// With nothing left to run, the reasons are the load's errors.
fn refuse_all_left_out(reader: &Reader) {
    for left_out in reader.left_out.take() {
        for problem in left_out.problems {
            reader.report(Problem {
                severity: Severity::Error,
                ..problem
            });
        }
    }
}

/// Adds its path to the name of each imported eval that shares one, since its file may have no key
/// to rename it by.
fn tell_imports_apart(seen: &mut [Eval], evals: &mut [Eval]) {
    let mut counts = HashMap::<String, usize>::new();
    for eval in seen.iter() {
        *counts.entry(eval.name.clone()).or_default() += 1;
    }
    for eval in seen.iter_mut().chain(evals) {
        let is_shared = counts.get(&eval.name).is_some_and(|count| *count > 1);
        if is_shared && eval.format != EvalFormat::Evalctl {
            eval.name = format!("{} ({})", eval.name, eval.path);
        }
    }
}

fn read_path(reader: &Reader, path: &Path, wanted: &mut dyn FnMut(&Eval) -> bool) -> Vec<Eval> {
    let Some(syntax) = Syntax::of(path).filter(|syntax| *syntax != Syntax::Json) else {
        let problem = reader.place(path).problem("this is not an eval file");
        reader.report(problem.hint(
            "evals are *.eval.toml or *.eval.yaml, a skill's evals.json, \
             a Harbor task or a plugin's case",
        ));
        return Vec::new();
    };
    reader
        .parse_file(path, syntax)
        .map(|node| read::eval::evals(reader, &node, path, wanted))
        .unwrap_or_default()
}

/// Checks what no eval used, and applies the project's defaults.
fn finish(mut project: Project, reader: Reader, mut evals: Vec<Eval>) -> Result<Loaded> {
    project.asks = reader.asks();
    project.ignored = Vec::from_iter(reader.ignored.take());
    // Named environments and shared variants are read for their problems alone.
    reader.depth.set(Depth::Outline);
    for (name, node) in &reader.named {
        EnvironmentDraft::default().apply(reader.item(node, name));
    }
    read::variant::add_shared(&reader, &mut Eval::default());
    for eval in &mut evals {
        let mut shared = project.gate;
        if eval.variants.is_empty() {
            // There is no lift to gate, and a gate that is set would turn the default rule off.
            shared = shared.without_comparisons();
        }
        eval.gate = eval.gate.or(shared);
    }
    Ok(Loaded {
        left_out: reader.left_out.take(),
        warnings: reader.finish()?,
        project,
        evals,
    })
}

/// Records know an eval by its name.
fn refuse_shared_names(reader: &Reader, evals: &[Eval]) {
    let mut first = HashMap::new();
    for eval in evals {
        if let Some(other) = first.insert(&eval.name, &eval.at) {
            let problem = eval
                .at
                .problem(format!("another eval is named `{}`, at {other}", eval.name));
            reader.report(problem.hint("give each its own `name`"));
        }
    }
}

/// Refuses a load that found no eval, or a filter or tag that chose none.
fn check_found(
    seen: &[Eval],
    loaded: &Loaded,
    paths: &[PathBuf],
    filter: &Filter,
) -> Result<(), Error> {
    let missing =
        |message: String, hint: String| Err(Error::new(Code::NotFound, message).hint(hint));
    if seen.is_empty() {
        let place = paths.first().unwrap_or(&loaded.project.root);
        let message = format!("there are no evals in {}", place.display());
        return missing(message, hint_for_empty(place));
    }
    let chooses_any = |filter: &Filter| seen.iter().any(|eval| filter.chooses(eval));
    for name in &filter.names {
        let alone = Filter {
            names: vec![name.clone()],
            tags: Vec::new(),
        };
        if !chooses_any(&alone) {
            let known = seen.iter().map(|eval| eval.name.as_str());
            let hint = choices(name, known).unwrap_or_default();
            return missing(format!("the filter `{name}` matches no eval"), hint);
        }
    }
    for tag in &filter.tags {
        let alone = Filter {
            names: Vec::new(),
            tags: vec![tag.clone()],
        };
        if !chooses_any(&alone) {
            let tags = seen.iter().flat_map(|eval| &eval.tags);
            let known: BTreeSet<_> = tags.map(String::as_str).collect();
            let hint = choices(tag, known).unwrap_or_else(|| "no eval has `tags`".into());
            return missing(format!("the tag `{tag}` matches no eval"), hint);
        }
    }
    if loaded.evals.is_empty() {
        return missing(
            "no eval matches both the filter and the tag".into(),
            "`evalctl list` shows each eval's tags".into(),
        );
    }
    Ok(())
}

fn hint_for_empty(place: &Path) -> String {
    let children = children(place);
    if let Some(inner) = children
        .iter()
        .find(|child| child.join(CONFIG_FILE).is_file())
    {
        return format!(
            "`{}` is a project of its own; give its path",
            file_name(inner)
        );
    }
    if is_skill_folder(place) {
        return "`evalctl skill` on this folder drafts some".into();
    }
    "evals are named *.eval.toml or *.eval.yaml; `evalctl init` writes one".into()
}
