//! Which files a piece of prose names.

use std::collections::HashSet;

/// Each word of `text` that could be a path, without the punctuation around it.
pub fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |c: char| c.is_alphanumeric() || "/._-~@+".contains(c);
    let words = text.split(move |c| !is_part(c));
    words
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| word.contains(['/', '.']) && !word.starts_with("//"))
        .map(|word| word.trim_start_matches("./").trim_end_matches('/'))
        .filter(|word| !word.is_empty())
}

/// Some texts, ready to be asked about many paths.
pub struct Naming {
    text: String,
    paths: HashSet<String>,
}

impl Naming {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let text = String::from_iter(texts.into_iter().map(|it| format!("{}\n", it.as_ref())));
        Self {
            paths: paths_in(&text).map(str::to_owned).collect(),
            text,
        }
    }

    /// Whether they name this very file: by its path, or by an end of that.
    pub fn names_file(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        let mut ends = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
        self.paths.contains(path)
            || ends.any(|end| self.paths.contains(end))
            || self
                .paths
                .iter()
                .any(|named| named.ends_with(&format!("/{path}")))
            || (name.contains(' ') && self.text.contains(name))
    }

    /// Whether they name it by its whole path.
    pub fn names_path(&self, path: &str) -> bool {
        self.paths.contains(path)
    }

    /// Whether they name a folder that it is in.
    pub fn names_folder_of(&self, path: &str) -> bool {
        path.match_indices('/')
            .any(|(at, _)| self.paths.contains(&path[..at]))
    }

    pub fn has_word(&self, word: &str) -> bool {
        let mut words = self
            .text
            .split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        words.any(|own| own == word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_named_by_an_end_of_its_path_and_not_by_a_part_of_its_name() {
        let naming =
            Naming::new(["Is `index.html` (in ./site/) right? See Q3 report.docx, /w/a/b.md."]);
        for path in ["dist/index.html", "Q3 report.docx", "a/b.md"] {
            assert!(naming.names_file(path), "{path}");
        }
        assert!(!naming.names_file("x.html") && !naming.names_file("site/a.css"));
        assert!(naming.names_folder_of("site/a.css"));
    }
}
