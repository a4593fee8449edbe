//! From paths on the command line to a project and its evals.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use indexmap::{IndexMap, IndexSet};

use super::discover::{EvalSource, config_above, evals_at, project_root};
use super::read::environment::EnvironmentDraft;
use super::read::paths::{children, file_name};
use super::read::{self, Depth, Reader};
use super::syntax::Syntax;
use super::{CONFIG_FILE, Eval, Filter, LeftOut, Problem, Project, choices, keys};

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
pub fn load(paths: &[PathBuf], config: Option<&Path>, filter: &Filter) -> Result<Loaded> {
    load_to(Depth::Full, paths, config, filter)
}

/// Like [`load`], but reads only as much of what the files name as `depth` says.
pub fn load_to(
    depth: Depth,
    paths: &[PathBuf],
    config: Option<&Path>,
    filter: &Filter,
) -> Result<Loaded> {
    let paths = existing(paths)?;
    let (project, reader) = open(&paths, config, depth)?;
    let mut seen = Vec::new();
    let mut wanted = |eval: &Eval| {
        seen.push(eval.clone());
        filter.chooses(eval)
    };
    let mut evals = Vec::new();
    let all = find(&reader, &project, &paths);
    for found in &all {
        evals.extend(match found {
            EvalSource::Own(path) => read_path(&reader, path, &mut wanted),
            EvalSource::ForeignSource(foreign) => foreign.read(&reader, all.len() > 1, &mut wanted),
        });
    }
    // When the filter alone left nothing, `check_found` says so, and the warnings are not the
    // cause.
    let all_filtered_out = !seen.is_empty() && !seen.iter().any(|eval| filter.chooses(eval));
    if evals.is_empty() && !all_filtered_out {
        reader.refuse_if_warned();
    }
    refuse_shared_names(&reader, &seen);
    let loaded = finish(project, reader, evals)?;
    check_found(&seen, &loaded, &paths, filter)?;
    Ok(loaded)
}

/// Reads only the settings of the project that `paths` are in.
pub fn load_project(paths: &[PathBuf], config: Option<&Path>) -> Result<Project> {
    let (project, reader) = open(&existing(paths)?, config, Depth::Outline)?;
    if reader.has_errors() {
        // The evals' problems belong in the same report.
        load_to(Depth::Outline, paths, config, &Filter::default())?;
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
    folder
        .canonicalize()
        .is_ok_and(|folder| !evals_at(&Reader::default(), &folder).is_empty())
}

/// The real path of each. A `SKILL.md` stands for its skill's folder.
fn existing(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut real_paths = Vec::new();
    for path in paths {
        let mut real = path.canonicalize().map_err(|error| {
            let message = format!("cannot read {}: {error}", path.display());
            Error::new(Code::NotFound, message)
                .hint("give a file or a folder; to choose evals by name, use --filter")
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
        if below.is_empty() && paths.len() > 1 {
            let problem = reader.place(place).problem("there are no evals here");
            reader.report(problem.hint("leave this path out"));
        }
        found.extend(below);
    }
    found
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
fn finish(project: Project, reader: Reader, mut evals: Vec<Eval>) -> Result<Loaded> {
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
        warnings: reader.finish()?,
        project,
        evals,
        left_out: Vec::new(),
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
    if super::is_skill_folder(place) {
        return "`evalctl skill` on this folder drafts some".into();
    }
    "evals are named *.eval.toml or *.eval.yaml; `evalctl init` writes one".into()
}
