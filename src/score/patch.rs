//! Captured changes as a unified diff.

use std::borrow::Cow;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::sandbox::{Change, Changes, Content, ContentKind};

/// Past this, the search for the shortest diff of one file settles for a longer one.
const PATIENCE: Duration = Duration::from_secs(5);

/// A diff in git's form. Binary files and those that a limit left out are named, without their content.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    pub text: String,
    /// Lines added plus lines removed.
    pub lines: u64,
    /// A limit left something out.
    pub cut: bool,
}

impl Patch {
    pub fn of(changes: &Changes) -> Self {
        let mut patch = Self::default();
        changes.files.iter().for_each(|change| patch.add(change));
        for bulk in &changes.bulk {
            patch.note(&format!("{} more files changed in {}", bulk.files.len(), label("./", &bulk.dir)));
        }
        if changes.listing_cut {
            patch.note("The workspace has too many files: some were not looked at");
        }
        patch
    }

    pub fn of_file(change: &Change) -> Self {
        let mut patch = Self::default();
        patch.add(change);
        patch
    }

    fn note(&mut self, left_out: &str) {
        self.text += &format!("# {left_out}\n");
        self.cut = true;
    }

    fn add(&mut self, change: &Change) {
        let (old, new) = (change.old.as_ref(), change.new.as_ref());
        let (a, b) = (label("a/", &change.path), label("b/", &change.path));
        self.text += &format!("diff --git {a} {b}\n");
        self.text += &match (old.map(mode), new.map(mode)) {
            (None, Some(mode)) => format!("new file mode {mode}\n"),
            (Some(mode), None) => format!("deleted file mode {mode}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        if old.zip(new).is_some_and(|(old, new)| old.sha256.is_some() && old.sha256 == new.sha256) {
            return;
        }
        if old.into_iter().chain(new).any(Content::is_cut) {
            return self.note(&format!("The content of {b} was not kept"));
        }
        let a = if old.is_some() { &a } else { "/dev/null" };
        let b = if new.is_some() { &b } else { "/dev/null" };
        match (as_text(old), as_text(new)) {
            (Some(old), Some(new)) => self.add_hunks(a, b, &old, &new),
            _ => self.text += &format!("Binary files {a} and {b} differ\n"),
        }
    }

    fn add_hunks(&mut self, a: &str, b: &str, old: &str, new: &str) {
        // Only a newline ends a line, as in git: a lone carriage return must not start a line of the patch.
        let old: Vec<_> = old.split_inclusive('\n').collect();
        let new: Vec<_> = new.split_inclusive('\n').collect();
        let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
        for (index, hunk) in diff.unified_diff().iter_hunks().enumerate() {
            if index == 0 {
                self.text += &format!("--- {a}\n+++ {b}\n");
            }
            self.text += &format!("{}\n", hunk.header());
            for line in hunk.iter_changes() {
                self.lines += u64::from(line.tag() != ChangeTag::Equal);
                self.text += &format!("{}{}", line.tag(), line.value());
                if !line.value().ends_with('\n') {
                    self.text += "\n\\ No newline at end of file\n";
                }
            }
        }
    }
}

fn mode(content: &Content) -> String {
    match content.kind {
        ContentKind::File => format!("100{:03o}", content.mode & 0o777),
        ContentKind::Link => "120000".to_owned(),
        ContentKind::Special => "010000".to_owned(),
    }
}

/// `None` for what is not text. An absent side is empty, and text that is not UTF-8 is read as Latin-1.
fn as_text(side: Option<&Content>) -> Option<Cow<'_, str>> {
    let Some(content) = side else { return Some("".into()) };
    let bytes = content.bytes.as_ref().filter(|bytes| !bytes.contains(&0))?;
    Some(str::from_utf8(bytes).map_or_else(|_| encoding_rs::mem::decode_latin1(bytes), Cow::from))
}

/// Quoted where a name could otherwise pass for more lines of the patch.
fn label(side: &str, path: &str) -> String {
    let plain = format!("{side}{path}");
    if plain.contains(|c: char| c.is_control() || c == '"') { format!("{plain:?}") } else { plain }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// `None` stands for a file that is not there.
    pub fn change(path: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> Change {
        let side = |bytes: &[u8]| Content::new(ContentKind::File, 0o644, bytes.to_vec().into());
        Change { path: path.into(), old: old.map(side), new: new.map(side) }
    }

    #[test]
    fn a_binary_file_does_not_void_the_rest() {
        let files = vec![
            change("a.bin", None, Some(b"\0")),
            change("b.txt", Some(b"same\r\ncaf\xe9"), Some(b"same\r\ncaf\xe8\n")),
        ];
        let patch = Patch::of(&Changes { files, ..Changes::default() });
        let expected = "diff --git a/a.bin b/a.bin\nnew file mode 100644\nBinary files /dev/null and b/a.bin differ\n\
            diff --git a/b.txt b/b.txt\n--- a/b.txt\n+++ b/b.txt\n@@ -1,2 +1,2 @@\n same\r\n-café\n\
            \\ No newline at end of file\n+cafè\n";
        assert_eq!((patch.text.as_str(), patch.lines, patch.cut), (expected, 2, false));
    }

    #[test]
    fn a_change_of_mode_has_no_hunk_and_an_odd_name_stays_on_its_line() {
        let mut change = change("a\n+b", Some(b"x"), Some(b"x"));
        change.new.as_mut().unwrap().mode = 0o755;
        assert_eq!(
            Patch::of_file(&change).text,
            "diff --git \"a/a\\n+b\" \"b/a\\n+b\"\nold mode 100644\nnew mode 100755\n"
        );
    }

    #[test]
    fn content_that_was_not_kept_is_stated() {
        let mut change = change("big", None, Some(b"x"));
        change.new.as_mut().unwrap().bytes = None;
        let patch = Patch::of_file(&change);
        assert!(patch.cut && patch.text.ends_with("# The content of b/big was not kept\n"));
    }
}
