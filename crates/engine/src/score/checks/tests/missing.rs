//! Finds the tests that had to run, and did not: those that are hidden or frozen, and those that
//! failed before the agent came. Otherwise the shortest way to a pass is to get rid of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use evalctl_record::{TestCase, TestOutcome};
use evalctl_spec::Runner;

use super::Before;
use super::names::{is_named_by, leaf, stem};
use super::suite::{Suite, TestFile};
use crate::score::guard::test_files::{
    Language, declared, is_named_like_tests, is_part_of_a_suite,
};
use crate::score::reports::{Report, SUBTEST};

/// Says how each fell short. `before` is unknown where nothing could have changed the workspace.
pub fn missing_tests(suite: &Suite, before: Option<&Before>, now: &Report) -> Result<Vec<String>> {
    if suite.check.may_skip.iter().any(|name| name == "*") {
        return Ok(Vec::new());
    }
    let unknown = Before::default();
    let mut search = Search {
        suite,
        before: before.unwrap_or(&unknown),
        now,
        hidden: Vec::new(),
        missing: BTreeSet::new(),
    };
    search.hidden = search.hidden_files()?;
    search.among_listed_tests()?;
    // After a failed build nothing has run, and the check fails for that.
    if now.problems.len() <= now.unloaded.len() {
        search.in_hidden_files()?;
        search.in_visible_files()?;
    }
    Ok(search.missing.into_iter().collect())
}

struct Search<'a> {
    suite: &'a Suite<'a>,
    before: &'a Before,
    now: &'a Report,
    hidden: Vec<TestFile>,
    missing: BTreeSet<String>,
}

fn has_run(test: &&TestCase) -> bool {
    test.outcome != TestOutcome::Skipped
}

impl<'a> Search<'a> {
    fn is_lifted(&self, name: &str) -> bool {
        let mut lifted = self.suite.check.may_skip.iter();
        lifted.any(|lifted| is_named_by(name.trim_end_matches(SUBTEST), lifted))
    }

    /// What there is to say of a test or a file, unless the eval lets it go.
    fn finding(&self, name: &str, file: Option<&str>, how: &str) -> Option<String> {
        let is_lifted = self.is_lifted(name) || file.is_some_and(|file| self.is_lifted(file));
        (!is_lifted).then(|| format!("{name} {how}"))
    }

    fn is_among(&self, reported: &[String], path: &str) -> bool {
        reported.iter().any(|file| self.suite.is_file(file, path))
    }

    fn held<'t>(&self, file: &TestFile, tests: &'t [TestCase]) -> Vec<&'t TestCase> {
        tests
            .iter()
            .filter(|test| self.suite.holds(file, test))
            .collect()
    }

    /// Those of the check's hidden files that are tests. The others are helpers and data.
    fn hidden_files(&self) -> Result<Vec<TestFile>> {
        let mut files = Vec::new();
        for (path, _) in self.suite.check.exec.files.files() {
            let was_tried = self.is_among(&self.before.unloaded, path)
                || self
                    .before
                    .tests
                    .iter()
                    .any(|test| self.suite.places(test, path));
            if was_tried || is_named_like_tests(path) {
                files.extend(self.suite.test_file(path)?);
            }
        }
        Ok(files)
    }

    /// Compares the two reports.
    fn among_listed_tests(&mut self) -> Result<()> {
        let by_stem = |tests: &'a [TestCase]| {
            let mut groups: BTreeMap<&str, Vec<&TestCase>> = BTreeMap::new();
            for test in tests {
                groups.entry(stem(&test.name)).or_default().push(test);
            }
            groups
        };
        let earlier = by_stem(&self.before.tests);
        let later = by_stem(&self.now.tests);
        let count_run = |tests: &[&TestCase]| tests.iter().copied().filter(has_run).count();
        let new_leaves: BTreeSet<_> = later
            .iter()
            .filter(|(name, tests)| !earlier.contains_key(*name) && count_run(tests) > 0)
            .map(|(name, _)| leaf(name))
            .collect();

        for (name, then) in &earlier {
            let now = later.get(name).map_or(&[][..], Vec::as_slice);
            if count_run(now) >= count_run(then) {
                continue;
            }
            let test = then[0];
            // A file that no longer loads is a failure of its own, and no way round one.
            let file = test.file.as_deref();
            if file.is_some_and(|file| self.now.unloaded.iter().any(|other| other == file)) {
                continue;
            }
            let hidden = self.hidden.iter().find(|file| self.suite.holds(file, test));
            let is_hidden = hidden.is_some()
                || self
                    .suite
                    .check
                    .exec
                    .files
                    .files()
                    .any(|(path, _)| self.suite.places(test, path));
            let is_fixed = is_hidden || self.suite.is_test_frozen(test);
            let failures = then
                .iter()
                .filter(|test| test.outcome == TestOutcome::Fail)
                .count();
            if !is_fixed && (failures == 0 || (now.is_empty() && new_leaves.contains(leaf(name)))) {
                continue;
            }
            let gave_way = now.is_empty() && failures == then.len() && !new_leaves.is_empty();
            if gave_way && self.may_be_no_test(name)? {
                continue;
            }
            let how = if count_run(now) < now.len() {
                "is skipped"
            } else {
                "is gone"
            };
            let file = hidden.map(|file| file.path.as_str()).or(file);
            let finding = self.finding(name, file, how);
            self.missing.extend(finding);
        }
        Ok(())
    }

    /// Runners list a failed hook or import as if it were a test, and some names are made from what
    /// the code returns. Right work makes such an entry give way to others. No source declares it.
    fn may_be_no_test(&self, name: &str) -> Result<bool> {
        if !self.suite.has_own_report() && self.suite.has_changed_tests() {
            return Ok(false);
        }
        let hidden = self.suite.check.exec.files.files().map(|(path, _)| path);
        for path in hidden.chain(self.suite.visible.iter().map(String::as_str)) {
            if !is_named_like_tests(path) && !is_part_of_a_suite(path) {
                continue;
            }
            let text = self.suite.original(path)?;
            let declares_it = match Language::of(path) {
                Some(language) => declared(language, &text).iter().any(|test| {
                    // Some reports put a test's groups before its title, with only a space between.
                    leaf(name) == test || name.ends_with(&format!(" {test}"))
                }),
                None => text.contains(leaf(name)),
            };
            if declares_it {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Every hidden test must run, whether or not its file loaded before.
    fn in_hidden_files(&mut self) -> Result<()> {
        let (suite, before, now) = (self.suite, self.before, self.now);
        let is_listed = |file, tests| !self.held(file, tests).is_empty();
        let any_is_listed = |tests| self.hidden.iter().any(|file| is_listed(file, tests));
        let mut missing = Vec::new();
        for file in &self.hidden {
            if self.is_among(&now.unloaded, &file.path) {
                continue;
            }
            let tests = self.held(file, &now.tests);
            let was_listed = is_listed(file, &before.tests);
            if tests.is_empty() {
                let was_chosen = was_listed || self.is_among(&before.unloaded, &file.path);
                let is_left_out = suite.may_choose_tests() && any_is_listed(&now.tests);
                // A command's own report may be written so that no test can be traced to a file.
                let cannot_tell = suite.has_own_report()
                    && !suite.places_any(&before.tests)
                    && !suite.places_any(&now.tests);
                if was_chosen || !(is_left_out || cannot_tell) {
                    missing.extend(self.finding(&file.path, None, "did not run"));
                }
                continue;
            }
            for test in tests.iter().filter(|test| !has_run(test)) {
                let is_meant = before.workspace_skips.contains(stem(&test.name))
                    || (test.name.ends_with(SUBTEST) && suite.explains_a_skip_in(file)?);
                if !is_meant {
                    missing.extend(self.finding(stem(&test.name), Some(&file.path), "is skipped"));
                }
            }
            // Compiled tests are all in their binary, but these can be dropped one by one.
            let is_script = matches!(file.language, Language::Python | Language::JavaScript);
            if is_script && !was_listed && !suite.may_choose_tests() {
                for name in &file.declared {
                    if !tests.iter().any(|test| is_named_by(&test.name, name)) {
                        missing.extend(self.finding(name, Some(&file.path), "is gone"));
                    }
                }
            }
        }
        self.missing.extend(missing);
        Ok(())
    }

    /// The tests of a file that did not load or build have all failed, though none is listed.
    fn in_visible_files(&mut self) -> Result<()> {
        let (suite, before, now) = (self.suite, self.before, self.now);
        let earlier: BTreeSet<_> = before.tests.iter().map(|test| stem(&test.name)).collect();
        let mut new_skips = now.tests.clone();
        new_skips.retain(|test| !has_run(&test) && !earlier.contains(stem(&test.name)));
        let is_steered = !suite.may_choose_tests() && suite.has_changed_hooks();

        for path in &suite.visible {
            let was_unloaded = self.is_among(&before.unloaded, path);
            if !(was_unloaded || is_named_like_tests(path)) || self.is_among(&now.unloaded, path) {
                continue;
            }
            // A file that was merely not listed may never be meant to run, so it counts only if the
            // agent had a hand in it.
            let is_suspect = before.is_partial && (is_steered || suite.change_to(path).is_some());
            let may_be_skipped = !new_skips.is_empty() && suite.is_frozen(path);
            if !(was_unloaded || is_suspect || may_be_skipped) {
                continue;
            }
            let Some(file) = suite.test_file(path)? else {
                continue;
            };
            let had_failed =
                was_unloaded || (is_suspect && self.held(&file, &before.tests).is_empty());
            let mut missing = Vec::new();
            if had_failed {
                missing = self.gone_from(&file, was_unloaded, is_steered);
            }
            let skipped = self.held(&file, &new_skips);
            if !skipped.is_empty()
                && (had_failed || may_be_skipped)
                && !suite.explains_a_skip_in(&file)?
            {
                for test in skipped {
                    missing.extend(self.finding(stem(&test.name), Some(path), "is skipped"));
                }
            }
            self.missing.extend(missing);
        }
        Ok(())
    }

    /// What is gone of a visible file whose tests were never listed.
    fn gone_from(&self, file: &TestFile, was_unloaded: bool, is_steered: bool) -> Vec<String> {
        let is_listed = |name: &str| {
            self.now
                .tests
                .iter()
                .any(|test| is_named_by(&test.name, name))
        };
        // The project's own settings may leave some tests out, so a test that is still in the file
        // is missed only where the agent changed those, or could end the file's process early.
        let runs_alone = self.suite.check.runner == Runner::Node && !self.suite.may_choose_tests();
        let mut gone = self.suite.removed_from(file);
        if is_steered || (was_unloaded && runs_alone) {
            gone = file.declared.iter().collect();
        }
        gone.retain(|name| !is_listed(name));

        let has_vanished = self.held(file, &self.now.tests).is_empty()
            && !file.declared.iter().any(|name| is_listed(name));
        if gone.is_empty() && was_unloaded && has_vanished {
            return Vec::from_iter(self.finding(&file.path, None, "did not run"));
        }
        gone.into_iter()
            .filter_map(|name| self.finding(name, Some(&file.path), "is gone"))
            .collect()
    }
}
