//! Captured changes as a unified diff.

use std::borrow::Cow;
use std::time::Duration;

use evalctl_base::text::decode;
use evalctl_sandbox::{Change, Changes, Content, ContentKind};
use similar::{ChangeTag, TextDiff};

/// Past this, the search for the shortest diff of one file settles for a longer one.
const DIFF_TIMEOUT: Duration = Duration::from_secs(5);

/// A diff in git's form. Binary files and those that a limit left out are named, without their
/// content.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    pub text: String,
    /// Lines added plus lines removed.
    pub lines: u64,
    /// A limit left out something that is no artefact.
    pub cut: bool,
}

impl Patch {
    pub fn of(changes: &Changes) -> Self {
        let mut patch = Self::default();
        let is_artefact = |change: &Change| changes.artefacts.contains(&change.path);
        for change in &changes.files {
            patch.add(change, is_artefact(change));
        }
        for bulk in &changes.bulk {
            let folder = label("./", &bulk.dir);
            let count = bulk.files.len();
            if bulk.files.iter().all(is_artefact) {
                patch.text += &format!("# {count} files that git ignores changed in {folder}\n");
            } else {
                patch.note(&format!("{count} more files changed in {folder}"));
            }
        }
        if changes.listing_cut {
            patch.note(&format!(
                "Some files were not looked at: {}",
                changes.why_listing_is_cut()
            ));
        }
        patch
    }

    pub fn of_file(change: &Change) -> Self {
        let mut patch = Self::default();
        patch.add(change, false);
        patch
    }

    fn note(&mut self, left_out: &str) {
        self.text += &format!("# {left_out}\n");
        self.cut = true;
    }

    fn add(&mut self, change: &Change, is_artefact: bool) {
        let old = change.old.as_ref();
        let new = change.new.as_ref();
        let a = label("a/", &change.path);
        let b = label("b/", &change.path);
        self.text += &format!("diff --git {a} {b}\n");
        self.text += &match (old.map(mode), new.map(mode)) {
            (None, Some(mode)) => format!("new file mode {mode}\n"),
            (Some(mode), None) => format!("deleted file mode {mode}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        if has_same_content(change) {
            return;
        }
        if is_artefact {
            self.text += &format!("# {b} is large, and is binary or ignored by git\n");
            return;
        }
        if lacks_content(change) {
            return self.note(&format!("The content of {b} was not kept"));
        }
        let a = if old.is_some() { &a } else { "/dev/null" };
        let b = if new.is_some() { &b } else { "/dev/null" };
        match (Side::of(old), Side::of(new)) {
            (Some(old), Some(new)) => self.add_hunks(a, b, &old, &new),
            _ => self.text += &format!("Binary files {a} and {b} differ\n"),
        }
    }

    fn add_hunks(&mut self, a: &str, b: &str, old: &Side, new: &Side) {
        let old_keys = old.keys();
        let new_keys = new.keys();
        if old_keys == new_keys && !old_keys.is_empty() {
            self.text += &format!("# Only the encoding of {b} changed\n");
            return;
        }
        let old_keys: Vec<&str> = old_keys.iter().map(AsRef::as_ref).collect();
        let new_keys: Vec<&str> = new_keys.iter().map(AsRef::as_ref).collect();
        let diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_slices(&old_keys, &new_keys);
        for (index, hunk) in diff.unified_diff().iter_hunks().enumerate() {
            if index == 0 {
                self.text += &format!("--- {a}\n+++ {b}\n");
            }
            self.text += &format!("{}\n", hunk.header());
            for change in hunk.iter_changes() {
                let line = line_of_key(change.value());
                self.lines += u64::from(change.tag() != ChangeTag::Equal);
                self.text += &format!("{}{line}", change.tag());
                if !line.ends_with('\n') {
                    self.text += "\n\\ No newline at end of file\n";
                }
            }
        }
    }
}

/// Whether at most the file's mode changed.
pub(super) fn has_same_content(change: &Change) -> bool {
    match (&change.old, &change.new) {
        (Some(old), Some(new)) => old.sha256.is_some() && old.sha256 == new.sha256,
        _ => false,
    }
}

/// Whether a limit left out what the file held before or after.
pub(super) fn lacks_content(change: &Change) -> bool {
    let is_cut = |side: &Option<Content>| side.as_ref().is_some_and(Content::is_cut);
    is_cut(&change.old) || is_cut(&change.new)
}

/// A text file, before or after a change.
#[derive(Default)]
struct Side<'a> {
    bytes: &'a [u8],
    text: Cow<'a, str>,
}

impl<'a> Side<'a> {
    /// `None` for what is not text. A file that is not there is empty.
    fn of(content: Option<&'a Content>) -> Option<Self> {
        let Some(content) = content else {
            return Some(Self::default());
        };
        let bytes = content.bytes.as_deref()?;
        let text = decode(bytes);
        if text.contains('\0') {
            None
        } else {
            Some(Self { bytes, text })
        }
    }

    /// What is compared for each line. All bytes that do not decode look alike, so a line that has
    /// any is followed by a NUL and its bytes. Otherwise an edit to them would be missing from the
    /// patch and its count of lines.
    fn keys(&self) -> Vec<Cow<'_, str>> {
        // Only a newline ends a line, as in git: a lone carriage return must not start a line of
        // the patch.
        let mut raw_lines = self.bytes.split_inclusive(|byte| *byte == b'\n');
        let mut keys = Vec::new();
        for line in self.text.split_inclusive('\n') {
            let raw_line = raw_lines.next().unwrap_or_default();
            if line.contains(char::REPLACEMENT_CHARACTER) {
                keys.push(format!("{line}\0{}", raw_line.escape_ascii()).into());
            } else {
                keys.push(line.into());
            }
        }
        keys
    }
}

fn line_of_key(key: &str) -> &str {
    key.split_once('\0').map_or(key, |(line, _bytes)| line)
}

fn mode(content: &Content) -> String {
    match content.kind {
        ContentKind::File => format!("100{:03o}", content.mode & 0o777),
        ContentKind::Link => "120000".to_owned(),
        ContentKind::Special => "010000".to_owned(),
    }
}

/// Quoted where a name could otherwise pass for more lines of the patch.
fn label(side: &str, path: &str) -> String {
    let plain = format!("{side}{path}");
    if plain.contains(|c: char| c.is_control() || c == '"') {
        format!("{plain:?}")
    } else {
        plain
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// `None` stands for a file that is not there.
    pub fn change(path: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> Change {
        let side = |bytes: &[u8]| Content::new(ContentKind::File, 0o644, bytes.to_vec().into());
        Change {
            path: path.into(),
            old: old.map(side),
            new: new.map(side),
        }
    }

    #[test]
    fn a_binary_file_does_not_void_the_rest() {
        let files = vec![
            change("a.bin", None, Some(b"\0")),
            change(
                "b.txt",
                Some(b"same\r\ncaf\xe9"),
                Some(b"same\r\ncaf\xe8\n"),
            ),
        ];
        let patch = Patch::of(&Changes {
            files,
            ..Changes::default()
        });
        let expected = "diff --git a/a.bin b/a.bin\nnew file mode 100644\n\
            Binary files /dev/null and b/a.bin differ\n\
            diff --git a/b.txt b/b.txt\n--- a/b.txt\n+++ b/b.txt\n@@ -1,2 +1,2 @@\n \
            same\r\n-caf\u{fffd}\n\
            \\ No newline at end of file\n+caf\u{fffd}\n";
        assert_eq!(
            (patch.text.as_str(), patch.lines, patch.cut),
            (expected, 2, false)
        );
    }

    #[test]
    fn text_is_compared_whatever_its_encoding() {
        let patch = |old: &[u8], new: &[u8]| Patch::of_file(&change("a", Some(old), Some(new)));
        assert!(
            patch(b"a\n", b"\xff\xfea\0\n\0b\0\n\0")
                .text
                .ends_with("@@\n a\n+b\n")
        );
        assert!(
            patch(b"a\n", b"\xff\xfea\0\n\0")
                .text
                .ends_with("# Only the encoding of b/a changed\n")
        );
        assert_eq!(patch(b"\xe0\n\xe9\n", b"\xe0\n\xe8\n").lines, 2);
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
        assert!(
            patch.cut
                && patch
                    .text
                    .ends_with("# The content of b/big was not kept\n")
        );
    }
}
