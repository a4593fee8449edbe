//! The files around a `tests` check, and which of them a report's entries belong to.

use std::collections::BTreeSet;

use anyhow::Result;
use evalctl_base::text::decode;
use evalctl_record::TestCase;
use evalctl_sandbox::{Baseline, Change, Changes, Content};
use evalctl_spec::{Case, Runner, TestsCheck};

use super::names::is_named_by;
use crate::score::guard::test_files::{
    Language, count_skips, declared, has_tests, is_named_like_tests, is_own_source,
    is_part_of_a_suite,
};
use crate::score::guard::{Tool, is_frozen};

pub struct Suite<'a> {
    pub check: &'a TestsCheck,
    case: &'a Case,
    baseline: &'a Baseline,
    changes: &'a Changes,
    /// The project's own files in the untouched workspace, less those that hidden files replace.
    pub visible: Vec<String>,
    /// Those, the hidden files and the agent's.
    known: BTreeSet<String>,
}

/// A file that has tests, as it was before the agent came.
pub struct TestFile {
    pub path: String,
    pub language: Language,
    pub declared: Vec<String>,
    has_skips: bool,
}

fn text_of(content: Option<&Content>) -> String {
    let bytes = content.and_then(|content| content.bytes.as_deref());
    decode(bytes.unwrap_or_default()).into_owned()
}

impl<'a> Suite<'a> {
    pub fn new(
        check: &'a TestsCheck,
        case: &'a Case,
        baseline: &'a Baseline,
        changes: &'a Changes,
    ) -> Self {
        let mut visible = baseline.paths();
        visible.retain(|path| is_own_source(path) && check.exec.files.get(path).is_none());
        let hidden = check.exec.files.files().map(|(path, _)| path.to_owned());
        let changed = changes.files.iter().map(|change| change.path.clone());
        Self {
            known: visible
                .iter()
                .cloned()
                .chain(hidden)
                .chain(changed)
                .collect(),
            check,
            case,
            baseline,
            changes,
            visible,
        }
    }

    /// Whether the eval starts the runner in its own way, which may choose among the tests.
    pub fn may_choose_tests(&self) -> bool {
        !self.check.args.is_empty() || self.check.command.is_some() || self.has_own_report()
    }

    pub fn has_own_report(&self) -> bool {
        matches!(self.check.runner, Runner::Junit { .. })
    }

    pub fn is_frozen(&self, path: &str) -> bool {
        is_frozen(self.case, path)
    }

    /// A test whose file is not known is frozen if any file of tests is.
    pub fn is_test_frozen(&self, test: &TestCase) -> bool {
        let mut frozen = self.visible.iter().filter(|path| self.is_frozen(path));
        match &test.file {
            Some(file) if self.known.iter().any(|path| self.is_file(file, path)) => {
                frozen.any(|path| self.is_file(file, path))
            }
            _ => frozen.any(|path| is_part_of_a_suite(path)),
        }
    }

    /// The text of a hidden file, or of a visible one before the agent came.
    pub fn original(&self, path: &str) -> Result<String> {
        Ok(match self.check.exec.files.file(path) {
            Some(bytes) => decode(bytes).into_owned(),
            None => text_of(self.baseline.content(path)?.as_ref()),
        })
    }

    /// `None` unless the file has tests that this check's runner could run.
    pub fn test_file(&self, path: &str) -> Result<Option<TestFile>> {
        let language = Language::of(path).filter(|found| found.is_run_by(&self.check.runner));
        let Some(language) = language else {
            return Ok(None);
        };
        let text = self.original(path)?;
        Ok(has_tests(language, &text).then(|| TestFile {
            path: path.to_owned(),
            language,
            declared: declared(language, &text),
            has_skips: count_skips(&text) > 0,
        }))
    }

    pub fn change_to(&self, path: &str) -> Option<&Change> {
        self.changes.all().find(|change| change.path == path)
    }

    pub fn has_changed_tests(&self) -> bool {
        let is_to_tests =
            |change: &Change| change.old.is_some() && is_part_of_a_suite(&change.path);
        self.changes.all().any(is_to_tests)
    }

    /// Whether the agent changed a file through which the check's runner chooses its tests.
    pub fn has_changed_hooks(&self) -> bool {
        let tools = Tool::of_runner(&self.check.runner);
        let mut changes = self.changes.all();
        changes.any(|change| tools.iter().any(|tool| tool.is_swayed_by(change)))
    }

    /// The tests that the agent took out of `file`'s text.
    pub fn removed_from<'f>(&self, file: &'f TestFile) -> Vec<&'f String> {
        let Some(change) = self.change_to(&file.path) else {
            return Vec::new();
        };
        let text = text_of(change.new.as_ref());
        let left = declared(file.language, &text);
        file.declared
            .iter()
            .filter(|name| !left.contains(name))
            .collect()
    }

    /// Whether a skip in `file` is the suite's own, where no earlier run can tell. The file or a
    /// helper of the tests must have had one, and the agent must have written none.
    pub fn explains_a_skip_in(&self, file: &TestFile) -> Result<bool> {
        let is_alike =
            |path: &str| Language::of(path) == Some(file.language) && is_own_source(path);
        let skips = |side: &Option<Content>| count_skips(&text_of(side.as_ref()));
        let mut changes = self.changes.all().filter(|change| is_alike(&change.path));
        // A skip in another file of tests is no business of this one.
        let reaches_it = |path: &str| {
            path == file.path || !is_named_like_tests(path) || file.language == Language::Rust
        };
        if changes.any(|change| reaches_it(&change.path) && skips(&change.new) > skips(&change.old))
        {
            return Ok(false);
        }
        if file.has_skips {
            return Ok(true);
        }
        for path in &self.visible {
            let is_helper =
                is_alike(path) && is_part_of_a_suite(path) && !is_named_like_tests(path);
            if is_helper && count_skips(&self.original(path)?) > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a report means the workspace's `path` by `reported`. Reports start from the runner's
    /// own idea of the root, so a path that is not exact is known by its ending.
    pub fn is_file(&self, reported: &str, path: &str) -> bool {
        let exact = match self.check.exec.dir.as_deref() {
            None | Some("") => reported.to_owned(),
            Some(dir) => format!("{dir}/{reported}"),
        };
        if self.known.contains(&exact) {
            return exact == path;
        }
        let ends_with = |long: &str, short: &str| {
            long.strip_suffix(short)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        ends_with(path, reported) || ends_with(reported, path) || is_module(reported, path)
    }

    /// Whether the report itself puts `test` in `path`, by its file or by its class.
    pub fn places(&self, test: &TestCase, path: &str) -> bool {
        let class = test.name.split_once("::").map(|(class, _)| class);
        test.file
            .as_ref()
            .is_some_and(|file| self.is_file(file, path))
            || class.is_some_and(|class| is_module(class, path))
    }

    /// Whether the report says where any of `tests` is from.
    pub fn places_any(&self, tests: &[TestCase]) -> bool {
        let mut files = self.known.iter().filter(|path| is_named_like_tests(path));
        files.any(|path| tests.iter().any(|test| self.places(test, path)))
    }

    pub fn holds(&self, file: &TestFile, test: &TestCase) -> bool {
        // Go names no file, Rust only a crate's first, and Node that of a helper which makes tests.
        let goes_by_name = match (file.language, &test.file) {
            (Language::Python | Language::Jvm, _) => false,
            (_, None) => true,
            (Language::Rust, Some(_)) => file.path.rsplit('/').nth(1) != Some("tests"),
            (_, Some(other)) => !is_named_like_tests(other),
        };
        self.places(test, &file.path)
            || (goes_by_name
                && file
                    .declared
                    .iter()
                    .any(|name| is_named_by(&test.name, name)))
    }
}

/// Whether a dotted name, such as `tests.test_a.TestB` or `org.example.ATest`, is of the file at
/// `path`: it has the file's name, after as many of its folders as both give.
fn is_module(dotted: &str, path: &str) -> bool {
    let is_dotted = matches!(Language::of(path), Some(Language::Python | Language::Jvm));
    if !is_dotted || dotted.contains('/') || Language::of(dotted).is_some() {
        return false;
    }
    let module = path.rsplit_once('.').map_or(path, |(module, _)| module);
    let parts: Vec<_> = dotted.split(['.', '$']).collect();
    (1..=parts.len()).any(|end| {
        let mut pairs = parts[..end].iter().rev().zip(module.rsplit('/'));
        pairs.all(|(part, name)| *part == name)
    })
}
