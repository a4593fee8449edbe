//! Folds the fullest folders away, so that two edits stay visible beside 50,000 installed files.

use std::collections::BTreeMap;

use super::{Bulk, Change};
use crate::names;

/// After this many folders, the changes are spread so thinly that all the rest make one bulk.
const MAX_FOLDERS: usize = 50;

/// Moves changes out of `files` until at most `max_files` are left. Added files go before any
/// other.
pub fn fold(files: &mut Vec<Change>, max_files: usize) -> Vec<Bulk> {
    let mut folded: BTreeMap<String, Vec<Change>> = BTreeMap::new();
    let edits = files.iter().filter(|change| change.old.is_some()).count();
    let foldable = |change: &Change| edits > max_files || change.old.is_none();
    while files.len() > max_files {
        let paths: Vec<&str> = files
            .iter()
            .filter(|change| foldable(change))
            .map(|change| &*change.path)
            .collect();
        let (dir, with_subfolders) = if folded.len() < MAX_FOLDERS {
            fullest(paths)
        } else {
            (String::new(), true)
        };
        let inside = |path: &str| {
            if with_subfolders {
                dir.is_empty() || names::below(&dir, path).is_some()
            } else {
                names::parent(path) == dir
            }
        };
        let taken: Vec<Change> = files
            .extract_if(.., |change| foldable(change) && inside(&change.path))
            .collect();
        folded.entry(dir).or_default().extend(taken);
    }
    folded
        .into_iter()
        .map(|(dir, files)| Bulk { dir, files })
        .collect()
}

/// The folder with the most paths, and whether those in its subfolders count.
fn fullest(mut paths: Vec<&str>) -> (String, bool) {
    let mut dir = "";
    for depth in 0.. {
        // The paths are grouped by their subfolder at this depth. Those right in `dir` have none.
        let mut groups: BTreeMap<Option<&str>, Vec<&str>> = BTreeMap::new();
        for path in &paths {
            groups
                .entry(names::ancestors(path).nth(depth))
                .or_default()
                .push(path);
        }
        // Below the top, a subfolder stands for its parent only if it holds nearly all of it.
        let dominant = |members: &[&str]| depth == 0 || members.len() * 10 >= paths.len() * 9;
        match groups.into_iter().max_by_key(|(_, members)| members.len()) {
            Some((Some(child), members)) if dominant(&members) => {
                dir = child;
                paths = members;
            }
            Some((None, members)) if dominant(&members) => return (dir.to_owned(), false),
            _ => break,
        }
    }
    (dir.to_owned(), true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Content, ContentKind};

    fn change(path: String, added: bool) -> Change {
        let content = Content::new(ContentKind::File, 0o644, "x".into());
        Change {
            path,
            old: if added { None } else { Some(content.clone()) },
            new: Some(content),
        }
    }

    fn folded(mut files: Vec<Change>) -> (Vec<String>, Vec<(String, usize)>) {
        let bulk = fold(&mut files, 10)
            .into_iter()
            .map(|bulk| (bulk.dir, bulk.files.len()))
            .collect();
        (files.into_iter().map(|change| change.path).collect(), bulk)
    }

    #[test]
    fn installed_files_are_folded_and_sources_stay() {
        let installed =
            (0..100).map(|n| change(format!("web/node_modules/p{}/{n}.js", n % 7), true));
        let sources = [
            change("web/new.js".into(), true),
            change("web/node_modules/p1/patched.js".into(), false),
        ];
        let (files, bulk) = folded(installed.chain(sources).collect());
        assert_eq!(files, ["web/new.js", "web/node_modules/p1/patched.js"]);
        assert_eq!(bulk, [("web/node_modules".to_owned(), 100)]);
    }

    #[test]
    fn nothing_is_lost_however_the_changes_are_spread() {
        for added in [true, false] {
            for path in [
                |n| format!("{n}"),
                |n| format!("{n}/a"),
                |n: u32| format!("a/{}/{n}", n % 3),
            ] {
                let (files, bulk) = folded((0..200).map(|n| change(path(n), added)).collect());
                assert!(files.len() <= 10);
                assert_eq!(
                    files.len() + bulk.iter().map(|(_, count)| count).sum::<usize>(),
                    200
                );
            }
        }
    }
}
