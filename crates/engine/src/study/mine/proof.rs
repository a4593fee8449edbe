//! Reads a commit's test runs: which tests it makes pass, and which cannot be relied on.

use std::collections::{BTreeMap, BTreeSet};

use evalctl_base::text::shorten;
use evalctl_record::{TestCase, TestOutcome};
use evalctl_spec::scaffold::mine::{Fairness, Proof, Rejection};
use indexmap::IndexSet;

use crate::score::{leaf, stem};

/// One run of the commit's tests, on the parent's code or on its own.
#[derive(Default)]
pub struct TestRun {
    pub tests: Vec<TestCase>,
    /// The files that did not load.
    pub unloaded: Vec<String>,
    /// What the check said.
    pub message: String,
    pub has_passed: bool,
}

impl TestRun {
    /// Of several tests with one name, a failure counts first, and then a skip.
    fn outcomes(&self) -> BTreeMap<&str, TestOutcome> {
        let mut outcomes = BTreeMap::new();
        for test in &self.tests {
            let known = outcomes.entry(test.name.as_str()).or_insert(test.outcome);
            if *known == TestOutcome::Pass || test.outcome == TestOutcome::Fail {
                *known = test.outcome;
            }
        }
        outcomes
    }
}

/// `before` and `after` hold as many runs each.
pub fn prove(
    before: &[TestRun],
    after: &[TestRun],
    fairness: &Fairness,
) -> Result<Proof, Rejection> {
    if let Some(broken) = after.iter().find(|run| run.tests.is_empty()) {
        return Err(format!(
            "its tests do not run here: {}",
            shorten(&broken.message, 240)
        ));
    }
    let [then, now] =
        [before, after].map(|runs| Vec::from_iter(runs.iter().map(TestRun::outcomes)));
    let always =
        |runs: &[BTreeMap<&str, TestOutcome>], name: &str, outcome: Option<TestOutcome>| {
            runs.iter().all(|run| run.get(name).copied() == outcome)
        };
    let (mut failed, mut unrun) = (Vec::new(), Vec::new());
    let mut proof = Proof::default();
    let mut may_fail = BTreeSet::from_iter(after.iter().flat_map(|run| run.unloaded.clone()));
    let mut broke = 0;
    let mut flaky_on_parent = BTreeSet::new();
    for name in BTreeSet::from_iter(now.iter().flat_map(|run| run.keys().copied())) {
        let has_failed = |runs: &[BTreeMap<&str, _>]| {
            runs.iter()
                .any(|run| run.get(name) == Some(&TestOutcome::Fail))
        };
        if !always(&now, name, Some(TestOutcome::Pass)) {
            // A name that differs from run to run holds a time or the like, and says nothing.
            if has_failed(&now) {
                may_fail.insert(name.to_owned());
            }
            // Only a second run tells a test that the commit broke from one that is flaky.
            let is_broken = always(&now, name, Some(TestOutcome::Fail))
                && always(&then, name, Some(TestOutcome::Pass));
            broke += usize::from(is_broken && now.len() > 1);
        } else if always(&then, name, Some(TestOutcome::Fail)) {
            failed.push(name.to_owned());
        } else if always(&then, name, None) {
            unrun.push(name.to_owned());
        } else if has_failed(&then) {
            flaky_on_parent.insert(stem(name));
            may_fail.insert(name.to_owned());
        } else {
            proof.pass_to_pass.push(name.to_owned());
        }
    }

    // If chance decides one of a test's sets of parameters, the others may have failed by chance too.
    failed.retain(|name| !flaky_on_parent.contains(&stem(name)));

    // Where tests did not even build or load on the parent, those that the commit wrote are the ones
    // that failed, and the rest were only in their way.
    let did_not_load = before.iter().all(|run| {
        !run.has_passed && (run.tests.len() < after[0].tests.len() || !run.unloaded.is_empty())
    });
    let is_written =
        |name: &String| fairness.adds_test(leaf(name).split('/').next().unwrap_or_default());
    let any_is_written = unrun.iter().any(is_written);
    let is_new = |name: &String| {
        did_not_load && (is_written(name) || (!any_is_written && failed.is_empty()))
    };
    let (new, others): (Vec<_>, Vec<_>) = unrun.into_iter().partition(is_new);
    let did_not_build =
        !new.is_empty() && before.iter().all(|run| run.tests.is_empty()) && fairness.is_compiled;
    if did_not_build && !fairness.names_a_need() {
        return Err(
            "its tests do not build on its parent, for a reason that no prompt could give".into(),
        );
    }
    proof.only_failed_to_load = failed.is_empty() && !any_is_written;
    proof.fail_to_pass = [failed, new].concat();
    proof.pass_to_pass.extend(others);

    if proof.fail_to_pass.is_empty() {
        let own_failures = may_fail.iter().any(is_written);
        return Err(match (before.len(), own_failures) {
            (1, true) => "its new tests fail with it too, in this environment",
            (1, false) => "no test fails on its parent and passes with it",
            _ => "the tests that it seemed to fix are flaky",
        }
        .into());
    }
    if broke > 0 {
        return Err("it breaks a test that passed before".into());
    }
    let passing = |run: &TestRun| {
        let passed = run
            .tests
            .iter()
            .filter(|it| it.outcome == TestOutcome::Pass);
        passed
            .filter(|test| {
                !may_fail
                    .iter()
                    .any(|it| crate::score::is_named_by(&test.name, it))
            })
            .count()
    };
    proof.passing = after.iter().map(passing).min().unwrap_or_default();
    proof.fail_to_pass.retain(|name| {
        !may_fail
            .iter()
            .any(|it| crate::score::is_named_by(name, it))
    });
    if proof.fail_to_pass.is_empty() {
        return Err("the tests that it fixes cannot be told apart from some that fail".into());
    }
    proof.may_fail = Vec::from_iter(may_fail);
    Ok(proof)
}

/// The tests that a commit makes pass, in words.
pub fn titles(proof: &Proof) -> Vec<String> {
    if proof.only_failed_to_load {
        return Vec::new();
    }
    let title = |name: &String| match stem(name).split_once(" > ") {
        Some((file, title)) if file.contains('.') => title.replace(" > ", " "),
        _ => leaf(name)
            .trim_start_matches("test_")
            .trim_start_matches("Test")
            .replace('_', " "),
    };
    IndexSet::<_>::from_iter(proof.fail_to_pass.iter().map(title))
        .into_iter()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(outcomes: [TestOutcome; 2]) -> TestRun {
        let test = |(name, outcome): (&str, _)| TestCase {
            name: format!("t.py::test_order[{name}]"),
            outcome,
            file: None,
            line: None,
            message: None,
        };
        TestRun {
            tests: ["two", "three"]
                .into_iter()
                .zip(outcomes)
                .map(test)
                .collect(),
            ..TestRun::default()
        }
    }

    #[test]
    fn a_test_that_is_flaky_with_some_parameters_proves_nothing_with_others() {
        use TestOutcome::{Fail, Pass};
        let after = [run([Pass, Pass]), run([Pass, Pass])];
        let proof = |before| prove(before, &after, &Fairness::default());
        let steady = [run([Pass, Fail]), run([Pass, Fail])];
        assert_eq!(
            proof(&steady).unwrap().fail_to_pass,
            ["t.py::test_order[three]"]
        );
        let by_chance = [run([Pass, Fail]), run([Fail, Fail])];
        assert!(proof(&by_chance).err().unwrap().contains("flaky"));
    }
}
