//! Reads other tools' files in place, as evals. Whatever cannot be honoured is named, and never
//! dropped in silence.

mod graders;
mod harbor;
mod history;
mod plugin;
mod plugin_mocks;
mod skill_evals;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

pub use harbor::WITH_SKILLS;
pub use skill_evals::{STAYS_QUIET, TRIGGERS};

use super::read::paths::{children, file_name};
use super::read::skill::SKILL_FILE;
use super::read::{Fields, Reader};
use super::{Eval, EvalFormat, Filter, LeftOut, Location, Measure, Problem};

/// The name of the variant that adds a skill to an empty control.
pub const WITH_SKILL: &str = "with-skill";
pub const WITH_PLUGIN: &str = "with-plugin";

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
        if is(harbor::TASK_FILE) || is(harbor::TASK_DOCUMENT) && harbor::has_task_folders(folder) {
            Some(Self::Harbor(folder.to_owned()))
        } else if is(plugin::CASE_FILE)
            || is(plugin::PROMPT_FILE) && (!path.is_dir() || plugin::is_case(folder))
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

    pub fn path(&self) -> &Path {
        let (Self::Harbor(path) | Self::SkillEvals(path) | Self::PluginCase(path)) = self;
        path
    }

    /// What cannot run goes to the reader's `left_out`, so that the rest of a benchmark still runs.
    /// `by_path` says whether a file that is too broken to have a name was asked for.
    pub fn read(
        &self,
        reader: &Reader,
        by_path: &Filter,
        wanted: &mut dyn FnMut(&Eval) -> bool,
    ) -> Vec<Eval> {
        reader.hidden.borrow_mut().clear();
        let import = Import {
            reader,
            cases: Cell::new(1),
            unfit: RefCell::default(),
            cases_left_out: RefCell::default(),
        };
        let mut names = Vec::new();
        let mut has_heading = false;
        let mut wanted = |eval: &Eval| {
            has_heading = true;
            let is_wanted = wanted(eval);
            names.extend(is_wanted.then(|| eval.name.clone()));
            is_wanted
        };
        let (mut evals, mut problems) = reader.apart(|| match self {
            Self::Harbor(folder) => Vec::from_iter(harbor::task(&import, folder, &mut wanted)),
            Self::SkillEvals(file) => skill_evals::evals(&import, file, &mut wanted),
            Self::PluginCase(folder) => Vec::from_iter(plugin::case(&import, folder, &mut wanted)),
        });
        // A fault in the project's settings is none of this file's, and stops the load.
        let settings = reader.config.as_ref().map(|file| reader.display(file));
        for problem in &problems {
            if settings.is_some() && problem.at.file() == settings.as_deref() {
                reader.report(problem.clone());
            }
        }
        problems.extend(import.unfit.take());
        let mut left_out = reader.left_out.borrow_mut();
        if !problems.is_empty() {
            let path = reader.project_path(self.path());
            if !names.is_empty() || !has_heading && by_path.matches("", &path, &[]) {
                let name = names.into_iter().next().unwrap_or_else(|| path.clone());
                left_out.push(LeftOut::new(name, path, import.cases.get(), problems));
            }
            return Vec::new();
        }
        left_out.extend(import.cases_left_out.take());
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
    /// How many cases were asked of it.
    cases: Cell<usize>,
    /// Why what is being read cannot run here.
    unfit: RefCell<Vec<Problem>>,
    /// Of a file whose other cases can run.
    cases_left_out: RefCell<Vec<LeftOut>>,
}

impl Import<'_> {
    /// Notes that what is being read will not run.
    fn cannot_run<T>(&self, why: Problem) -> Option<T> {
        self.unfit.borrow_mut().push(why);
        None
    }

    /// Notes that the task depends on something that evalctl lacks, so that it does not run.
    fn cannot_honour(&self, at: &Location, what: impl Into<String>) {
        let problem = at.warning(format!("evalctl does not support {}", what.into()));
        self.cannot_run::<()>(problem.hint(
            "without it the result would mean something else; run this task with its own tool",
        ));
    }

    /// Whether nothing stands in the way so far.
    fn is_fit(&self) -> bool {
        self.unfit.borrow().is_empty() && !self.reader.has_errors()
    }

    /// The real path of each skill in `folder`, in order.
    fn skills_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut listed = children(folder);
        listed.sort();
        let skills = listed
            .iter()
            .filter(|path| path.join(SKILL_FILE).exists() || is_skill_folder(path));
        skills
            .filter_map(|path| self.child(folder, file_name(path)))
            .collect()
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
