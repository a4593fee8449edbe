//! Work that a load was asked for, and cannot hand on.

use serde::Serialize;

use crate::Problem;

/// An eval, a case or a whole file that will not run, while the rest does.
#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    /// The eval's name, with the case's after it if only that is left out. A file that could not
    /// be read goes by its path.
    pub name: String,
    /// Its file or folder from the project's root, with forward slashes.
    pub path: String,
    /// How many cases it stands for. What cannot be counted, such as a broken or an empty file,
    /// stands for one.
    pub cases: usize,
    /// One line, with the place and the fix.
    pub reason: String,
    /// All that stands in its way. An error is a fault in the file, and a warning is not.
    #[serde(skip)]
    pub problems: Vec<Problem>,
}

impl LeftOut {
    pub(crate) fn new(name: String, path: String, cases: usize, problems: Vec<Problem>) -> Self {
        Self {
            name,
            path,
            cases: cases.max(1),
            reason: problems.first().map(Problem::to_string).unwrap_or_default(),
            problems,
        }
    }
}
