//! Reads other tools' files in place, as evals. Whatever cannot be honoured is named, and never
//! dropped in silence.

mod graders;
mod harbor;
mod plugin;
mod skill_evals;

use std::cell::Cell;
use std::path::{Path, PathBuf};

pub use skill_evals::{STAYS_QUIET, TRIGGERS};

use super::read::paths::file_name;
use super::read::skill::SKILL_FILE;
use super::read::{Fields, Reader};
use super::{Eval, EvalFormat, Location, Measure};

/// The name of the variant that adds a skill to an empty control.
pub const WITH_SKILL: &str = "with-skill";

/// Something in another tool's format.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ForeignSource {
    /// A task's folder.
    Harbor(PathBuf),
    /// An `evals.json` or a trigger set.
    SkillEvals(PathBuf),
    /// A case's folder.
    PluginCase(PathBuf),
}

impl ForeignSource {
    /// What `path` itself is.
    pub fn at(path: &Path) -> Option<Self> {
        let folder = if path.is_dir() { path } else { path.parent()? };
        let is = |name: &str| {
            if path.is_dir() {
                has_file(path, name)
            } else {
                file_name(path) == name
            }
        };
        if is(harbor::TASK_FILE) {
            Some(Self::Harbor(folder.to_owned()))
        } else if is(plugin::CASE_FILE)
            || is(plugin::PROMPT_FILE) && (!path.is_dir() || folder.join("graders").is_dir())
        {
            Some(Self::PluginCase(folder.to_owned()))
        } else if path.is_file() && file_name(path).to_lowercase().ends_with(".json") {
            Some(Self::SkillEvals(path.to_owned()))
        } else {
            None
        }
    }

    /// What a search of a folder takes `path` for. Of JSON files, it takes only those that are
    /// clearly a skill's evals.
    pub fn found_at(path: &Path) -> Option<Self> {
        match Self::at(path)? {
            Self::SkillEvals(file) if skill_evals::is_evals_file(&file) => {
                Some(Self::SkillEvals(file))
            }
            _ if !path.is_dir() => None,
            folder => Some(folder),
        }
    }

    /// `among_others` makes what cannot run a warning that skips it, so that the rest of a
    /// benchmark still runs.
    pub fn read(
        &self,
        reader: &Reader,
        among_others: bool,
        wanted: &mut dyn FnMut(&Eval) -> bool,
    ) -> Vec<Eval> {
        reader.hidden.borrow_mut().clear();
        let import = Import {
            reader,
            among_others,
            unfit: Cell::new(false),
        };
        let mut evals = match self {
            Self::Harbor(folder) => harbor::task(&import, folder, wanted).into_iter().collect(),
            Self::SkillEvals(file) => skill_evals::evals(&import, file, wanted),
            Self::PluginCase(folder) => plugin::case(&import, folder, wanted).into_iter().collect(),
        };
        if import.unfit.get() {
            return Vec::new();
        }
        for eval in &mut evals {
            // The tools that these two formats come from give partial credit.
            let by_format = match eval.format {
                EvalFormat::SkillEvals | EvalFormat::PluginEval => Measure::Score,
                _ => Measure::Pass,
            };
            eval.measure = reader.shared_measure.unwrap_or(by_format);
        }
        evals
    }
}

fn has_file(folder: &Path, name: &str) -> bool {
    folder
        .join(name)
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_file())
}

pub fn is_skill_folder(folder: &Path) -> bool {
    has_file(folder, SKILL_FILE) || has_file(folder, &SKILL_FILE.to_lowercase())
}

/// The reading of one foreign task.
struct Import<'a> {
    reader: &'a Reader,
    among_others: bool,
    /// Set once the task is known not to run here.
    unfit: Cell<bool>,
}

impl Import<'_> {
    /// Reports that the task depends on something that evalctl lacks, so that it does not run.
    fn cannot_honour(&self, at: &Location, what: impl Into<String>) {
        let message = format!("evalctl does not support {}", what.into());
        self.unfit.set(true);
        let problem = if self.among_others {
            at.warning(format!("{message}, so this task is skipped"))
                .hint("the results leave it out")
        } else {
            at.problem(message).hint(
                "without it the result would mean something else; run this task with its own tool",
            )
        };
        self.reader.report(problem);
    }

    /// Names each of these keys that is set. A benchmark repeats them in every task, so each is
    /// named only once.
    fn without_effect(&self, fields: Fields, keys: &[(&str, &str)]) {
        for (key, reason) in keys {
            if let Some(item) = fields.get(key)
                && !item.list().is_empty()
            {
                let warning = item.at().warning(format!("`{key}` has no effect"));
                self.reader.report_once(warning.hint(*reason));
            }
        }
    }

    /// The real path of `folder/name`, if it is there.
    fn child(&self, folder: &Path, name: &str) -> Option<PathBuf> {
        let path = folder.join(name);
        path.symlink_metadata().ok()?;
        if let Ok(real) = path.canonicalize()
            && (real.starts_with(folder) || real.starts_with(&self.reader.root))
        {
            return Some(real);
        }
        let problem = self
            .reader
            .place(&path)
            .problem("this is a link that leads out of the project");
        self.reader
            .report(problem.hint("such links are never followed; copy what it points at"));
        None
    }

    fn required_child(&self, folder: &Path, name: &str, hint: &str) -> Option<PathBuf> {
        if folder.join(name).symlink_metadata().is_err() {
            self.reader.report(
                self.reader
                    .place(folder)
                    .problem(format!("`{name}` is missing"))
                    .hint(hint),
            );
        }
        self.child(folder, name)
    }
}
