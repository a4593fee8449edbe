//! Work that a load was asked for, and cannot hand on.

use serde::Serialize;

/// An eval, a case or a whole file that will not run, while the rest does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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
}
