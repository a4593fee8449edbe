//! Globs of `frozen` and `changed` that no work could ever meet.

use std::collections::{BTreeSet, HashSet};

use crate::{Check, CheckKind, Environment, Eval, Globs, ImageSource, Problem, nearest};

/// A test runner reads such files once they exist, so freezing one that does not is no slip.
const RUNNER_FILES: [&str; 9] = [
    "pytest.ini",
    ".mocharc.js",
    "node.config.json",
    "conftest.py",
    ".cargo/config.toml",
    "go.work",
    "jest.config.js",
    "vitest.config.js",
    "playwright.config.js",
];

impl Eval {
    /// The globs that assert nothing, as far as the eval's own files can tell.
    pub fn idle_globs(&self) -> Vec<Problem> {
        let makes_files = |environment: &Environment| {
            !environment.setup.is_empty() || !matches!(environment.image, ImageSource::Stock)
        };
        let paths = self.own_paths();
        let is_known = !self.environments().any(makes_files);
        self.idle_globs_among(is_known.then_some(&paths))
    }

    /// The same, once it is known what the workspaces hold after `setup`.
    pub fn idle_globs_after_setup(&self, found: &[String]) -> Vec<Problem> {
        let mut paths = self.own_paths();
        paths.extend(found.iter().map(String::as_str));
        self.idle_globs_among(Some(&paths))
    }

    /// A check is shared by cases and arms, so a file of any of them gives its glob a use.
    fn own_paths(&self) -> BTreeSet<&str> {
        let of_environments = self
            .environments()
            .flat_map(|environment| [&environment.workspace, &environment.files]);
        let of_cases = self.cases.iter().flat_map(|case| case.trees());
        of_environments
            .chain(of_cases)
            .flat_map(|tree| tree.iter())
            .map(|(path, _)| path)
            .collect()
    }

    fn idle_globs_among(&self, paths: Option<&BTreeSet<&str>>) -> Vec<Problem> {
        let mut seen = HashSet::new();
        let mut problems = Vec::new();
        for check in self.checks() {
            let globs = match &check.kind {
                CheckKind::Frozen(frozen) => &frozen.globs,
                CheckKind::Changed(changed) => &changed.globs,
                _ => continue,
            };
            for (index, glob) in globs.patterns().iter().enumerate() {
                if seen.insert((check.kind.key(), glob)) {
                    problems.extend(self.idle_glob(check, globs, index, paths));
                }
            }
        }
        problems
    }

    fn idle_glob(
        &self,
        check: &Check,
        globs: &Globs,
        index: usize,
        paths: Option<&BTreeSet<&str>>,
    ) -> Option<Problem> {
        let glob = &globs.patterns()[index];
        if self.ignore.is_match(glob) {
            let message =
                format!("`ignore` hides every change to `{glob}`, so the check cannot see one");
            return Some(
                check
                    .at
                    .problem(message)
                    .hint("narrow `ignore`, or remove the glob"),
            );
        }
        let paths = paths.filter(|_| matches!(check.kind, CheckKind::Frozen(_)) && !check.not)?;
        // Where the work starts from nothing, a glob can only be meant to forbid new files.
        if paths.is_empty() {
            return None;
        }
        let mut guarded = paths.iter().chain(&RUNNER_FILES);
        if guarded.any(|path| globs.pattern_matches(index, path)) {
            return None;
        }
        let top = |path: &str| path.split('/').next().unwrap_or_default().to_owned();
        let tops: BTreeSet<_> = paths.iter().map(|path| top(path)).collect();
        let advice = match nearest(&top(glob), tops.iter().map(String::as_str)) {
            Some(meant) if meant != top(glob) => format!("did you mean `{meant}`?"),
            _ => "write it from the workspace's top.".to_owned(),
        };
        let problem = check.at.problem(format!(
            "`{glob}` matches no file of the workspace, so it freezes nothing"
        ));
        Some(problem.hint(format!(
            "{advice} To forbid a new file, use `changed` with `not` and `veto`"
        )))
    }
}
