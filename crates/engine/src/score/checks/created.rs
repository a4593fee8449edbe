//! A plugin case's `file_exists`, for which only a file that the agent added counts.

use evalctl_sandbox::{ChangeKind, Changes};
use evalctl_spec::Globs;
use regex::Regex;

use crate::score::finding::{Answer, CheckFinding};
use crate::score::text::list;

/// `globs` is how the case spells `paths`.
pub fn created(paths: &Regex, globs: &Globs, changes: &Changes) -> CheckFinding {
    let mut added = changes
        .all()
        .filter(|change| change.kind() == ChangeKind::Added);
    match added.find(|change| paths.is_match(&change.path)) {
        Some(change) => CheckFinding::yes(format!("{} was added", change.path)),
        None if changes.listing_cut => CheckFinding::new(
            Answer::Cut,
            format!(
                "{}, so not every change was seen",
                changes.why_listing_is_cut()
            ),
        ),
        None => CheckFinding::no(format!(
            "expected a new file at {}, found none",
            list(globs.patterns())
        )),
    }
}
