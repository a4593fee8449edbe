//! Finds the project's root, and the evals below a folder.

use std::path::{Path, PathBuf};

use evalctl_base::text::decode;

use super::CONFIG_FILE;
use super::import::{ForeignSource, is_skill_folder};
use super::read::Reader;
use super::read::paths::{file_name, is_eval_file};
use super::syntax::read_bounded;

/// Folders of dependencies and build output, which are large and hold no evals of the project's
/// own.
const NOT_SEARCHED: [&str; 5] = [
    "node_modules",
    "target",
    "venv",
    "__pycache__",
    "site-packages",
];

/// The nearest `evalctl.toml` at or above `start`.
pub fn config_above(start: &Path) -> Option<PathBuf> {
    let start = start.canonicalize().ok()?;
    start
        .ancestors()
        .map(|folder| folder.join(CONFIG_FILE))
        .find(|file| file.is_file())
}

/// The folder of the nearest `evalctl.toml`, else the git root, else the current folder. No file is
/// read.
pub fn project_root(start: &Path) -> PathBuf {
    let current = Path::new(".");
    let start = if start.as_os_str().is_empty() {
        current
    } else {
        start
    };
    if let Some(config) = config_above(start)
        && let Some(folder) = config.parent()
    {
        return folder.to_owned();
    }
    if let Ok(start) = start.canonicalize()
        && let Some(top) = start
            .ancestors()
            .find(|folder| folder.join(".git").exists())
    {
        return top.to_owned();
    }
    current
        .canonicalize()
        .unwrap_or_else(|_| current.to_owned())
}

/// Folders whose projects are there to be worked on, and not to be run.
const OF_FIXTURES: [&str; 4] = ["evals", "fixtures", "testdata", "vendor"];

/// The settings file of each project below `folder`, in order of path.
pub fn projects_below(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut below = super::read::paths::children(folder);
    below.sort();
    for path in below {
        let name = file_name(&path);
        let is_skipped =
            name.starts_with('.') || NOT_SEARCHED.contains(&name) || OF_FIXTURES.contains(&name);
        // A folder with a `.git` is another repository, such as a submodule.
        if is_skipped || path.is_symlink() || !path.is_dir() || path.join(".git").exists() {
            continue;
        }
        found.extend(Some(path.join(CONFIG_FILE)).filter(|file| file.is_file()));
        found.extend(projects_below(&path));
    }
    found
}

/// Something to read evals from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EvalSource {
    Own(PathBuf),
    ForeignSource(ForeignSource),
}

impl EvalSource {
    pub fn path(&self) -> &Path {
        match self {
            Self::Own(path) => path,
            Self::ForeignSource(foreign) => foreign.path(),
        }
    }
}

/// What a path that was asked for holds. Beside eval files, other tools' files are most likely
/// fixtures or the skills under test, so they count only in a folder with no eval file, or in a
/// skill's own.
pub fn evals_at(reader: &Reader, path: &Path) -> Vec<EvalSource> {
    if let Some(foreign) = ForeignSource::at(path) {
        return vec![EvalSource::ForeignSource(foreign)];
    }
    if !path.is_dir() {
        return vec![EvalSource::Own(path.to_owned())];
    }
    let mut found = search(reader, path);
    if found
        .iter()
        .any(|found| matches!(found, EvalSource::Own(_)))
        && !is_skill_folder(path)
    {
        found.retain(|found| matches!(found, EvalSource::Own(_)));
    }
    without_data_files(found)
}

/// A JSON file that an eval file names is that eval's cases, however much it looks like a skill's
/// evals.
fn without_data_files(mut found: Vec<EvalSource>) -> Vec<EvalSource> {
    let is_json = |source: &EvalSource| {
        matches!(
            source,
            EvalSource::ForeignSource(ForeignSource::SkillEvals(_))
        )
    };
    if found.iter().any(is_json) {
        let own = found
            .iter()
            .filter(|source| matches!(source, EvalSource::Own(_)));
        let bytes: Vec<_> = own.flat_map(|source| read_bounded(source.path())).collect();
        let texts: Vec<_> = bytes.iter().map(|bytes| decode(bytes)).collect();
        let is_named = |path: &Path| {
            let is_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
            let lines = texts.iter().flat_map(|text| text.lines());
            let code = lines.filter(|line| !line.trim_start().starts_with('#'));
            let mut words = code.flat_map(|line| line.split(|c| !is_name(c)));
            words.any(|word| word == file_name(path))
        };
        found.retain(|source| !is_json(source) || !is_named(source.path()));
    }
    found
}

/// A skill inside another's `evals/` is a fixture, and so are its own evals.
fn is_in_skill_below(path: &Path, evals: &Path) -> bool {
    let mut below = path.ancestors().take_while(|folder| *folder != evals);
    below.any(is_skill_folder)
}

/// All that is below `folder`, in order of path. Hidden folders, links, tasks and other projects
/// are not entered.
pub fn search(reader: &Reader, folder: &Path) -> Vec<EvalSource> {
    let mut children: Vec<_> = match folder.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(error) => {
            let message = format!("cannot look for evals here: {error}");
            let problem = reader.place(folder).warning(message);
            reader.leave_out(
                folder,
                problem.hint("check its permissions, or `include` other folders"),
            );
            return Vec::new();
        }
    };
    children.sort();
    let mut found = Vec::new();
    for path in children {
        let name = file_name(&path);
        if name.starts_with('.') || NOT_SEARCHED.contains(&name) {
            continue;
        }
        if path.is_symlink() {
            if is_eval_file(name) || ForeignSource::found_at(&path).is_some() {
                let problem = reader
                    .place(&path)
                    .warning("this is a link, and is not followed");
                reader.leave_out(&path, problem.hint("`include` its real path"));
            }
        } else if let Some(foreign) = ForeignSource::found_at(&path) {
            found.push(EvalSource::ForeignSource(foreign));
        } else if path.is_dir() && !path.join(CONFIG_FILE).exists() {
            let mut below = search(reader, &path);
            if name == "evals" && is_skill_folder(folder) {
                below.retain(|source| !is_in_skill_below(source.path(), &path));
            }
            found.extend(below);
        } else if is_eval_file(name) {
            found.push(EvalSource::Own(path));
        }
    }
    found
}
