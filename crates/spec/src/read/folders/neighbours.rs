//! The answers of the other evals, whether or not they are to run. Evals that lie together often
//! share a task's code, so one's solution or hidden tests give away much of another's.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::is_skill_folder;
use crate::read::paths::{file_name, is_eval_file};
use crate::read::{Depth, Reader, eval};
use crate::syntax::Syntax;

/// These are large, and hold no eval of the project's own.
const NOT_ENTERED: [&str; 8] = [
    ".git",
    ".evalctl",
    ".history",
    "node_modules",
    "target",
    ".venv",
    "venv",
    "site-packages",
];
/// With no settings file and no repository, the project is the current folder, however large.
const MOST_ENTRIES: usize = 500_000;

/// What has been found so far.
#[derive(Default)]
pub struct Neighbours {
    /// The eval files below a folder.
    files: RefCell<HashMap<PathBuf, Vec<PathBuf>>>,
    /// The paths that an eval file hides.
    answers: RefCell<HashMap<PathBuf, Vec<PathBuf>>>,
    /// The reader is only after what one file hides, and must not look at others in turn.
    is_for_one_file: bool,
}

impl Reader {
    /// What the eval files of the project hide, and those in `folder`, which may be outside it.
    pub(super) fn answers_of_neighbours(&self, folder: &Path) -> Vec<PathBuf> {
        let neighbours = &self.neighbours;
        if neighbours.is_for_one_file {
            return Vec::new();
        }
        let mut places = vec![self.root.as_path()];
        if !folder.starts_with(&self.root) {
            places.push(folder);
        }
        let mut files = BTreeSet::new();
        for place in places {
            let mut known = neighbours.files.borrow_mut();
            let below = known
                .entry(place.to_owned())
                .or_insert_with(|| eval_files_below(place));
            files.extend(below.iter().cloned());
        }
        // What an eval outside a skill takes from it, such as a judge's reference, is still part of
        // the skill that users get.
        if is_skill_folder(folder) {
            files.retain(|file| file.starts_with(folder));
        }
        // The file that is being read has hidden itself and its answers already.
        files.retain(|file| !self.hidden.borrow().contains(file));

        let mut answers = Vec::new();
        for file in files {
            let mut known = neighbours.answers.borrow_mut();
            let hidden = known
                .entry(file)
                .or_insert_with_key(|file| self.hidden_by(file));
            answers.extend(
                hidden
                    .iter()
                    .filter(|path| path.starts_with(folder))
                    .cloned(),
            );
        }
        answers
    }

    /// Its problems are left for when it is itself asked for.
    fn hidden_by(&self, file: &Path) -> Vec<PathBuf> {
        let mut reader = Reader::new(self.root.clone(), None, Depth::Outline);
        reader.neighbours.is_for_one_file = true;
        if let Some(node) = Syntax::of(file).and_then(|syntax| reader.parse_file(file, syntax)) {
            eval::evals(&reader, &node, file, &mut |_| false);
        }
        reader.hidden.take().into_iter().collect()
    }
}

fn eval_files_below(folder: &Path) -> Vec<PathBuf> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .same_file_system(true)
        .filter_entry(|entry| !NOT_ENTERED.contains(&file_name(entry.path())));
    let entries = walk.build().flatten().take(MOST_ENTRIES);
    entries
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .map(ignore::DirEntry::into_path)
        .filter(|path| is_eval_file(file_name(path)))
        .collect()
}
