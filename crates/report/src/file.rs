//! Writes a report or a page where the user asked for it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// Makes the folders above `path` too.
pub fn write_file(path: &Path, content: &str) -> Result<()> {
    let failed = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(failed)?;
    }
    fs::write(path, content).with_context(failed)
}
