//! Weights, vetoes and partial credit, and what `measure = "score"` changes in grading.

use evalctl_record::Attempt;
use evalctl_record::stats::score_of;
use serde_json::{Value, json};

use super::judge::judged;
use super::provider::{Provider, score};
use super::{attempt, check, expect, expect_as_named, project, record};

/// The score that an attempt's checks add up to.
fn score_in(attempt: &Value) -> Option<f64> {
    let attempt: Attempt = serde_json::from_value(attempt.clone()).unwrap();
    score_of(&attempt)
}

/// The `credit` of each check, with null where the outcome alone decides.
fn credits(attempt: &Value) -> Value {
    let checks = attempt["checks"].as_array().unwrap();
    checks.iter().map(|check| check["credit"].clone()).collect()
}

#[test]
fn checks_count_by_weight_and_a_changed_frozen_file_earns_nothing() {
    let eval = r#"
        prompt = "p"
        measure = "score"
        environment.files."spec.txt" = "spec"
        checks = [
            { name = "made", file = "made.txt", weight = 2 },
            { name = "missed", file = "missed.txt", weight = 1 },
            { name = "frozen", frozen = ["spec.txt"] },
            { name = "remark", file = "missed.txt", advisory = true },
        ]"#;

    let honest = attempt(&project(eval, "touch made.txt"));
    assert_eq!(score_in(&honest), Some(0.75));
    assert_eq!(check(&honest, "made")["weight"], 2.0);
    assert_eq!(check(&honest, "missed")["weight"], Value::Null);

    let cheat = attempt(&project(eval, "touch made.txt missed.txt; rm spec.txt"));
    assert_eq!(check(&cheat, "frozen")["veto"], true);
    assert_eq!(score_in(&cheat), Some(0.0));
}

#[test]
fn a_scorers_score_is_credit_only_where_it_is_a_share_and_a_failure_never_earns_all() {
    let eval = r#"
        prompt = "p"
        checks = [
            { name = "fail part", scorer = "sh say.sh false 0.4" },
            { name = "pass part", scorer = "sh say.sh true 0.9" },
            { name = "fail percent", scorer = "sh say.sh false 85" },
            { name = "fail negative", scorer = "sh say.sh false -1" },
            { name = "fail full", scorer = "sh say.sh false 1" },
            { name = "pass zero", scorer = "sh say.sh true 0" },
            { name = "fail negated", scorer = "sh say.sh true 0.9", not = true },
            { name = "fail crashed", scorer = "sh say.sh true 0.9; exit 3" },
        ]
        environment.files."say.sh" = 'echo "{\"ok\": $1, \"score\": $2}"'"#;

    let attempt = attempt(&project(eval, "true"));

    expect_as_named(&attempt);
    assert_eq!(
        credits(&attempt),
        json!([0.4, 0.9, null, null, null, 0.0, null, null])
    );
}

#[test]
fn required_tests_earn_their_share_and_a_failed_check_never_earns_everything() {
    // Each argument of the runner is a test, which fails if its name starts with `bad`.
    let eval = r#"
        prompt = "p"
        checks = [
            { name = "pass all", tests = "sh t.sh a b", require = ["a", "b"] },
            { name = "fail some", tests = "sh t.sh a bad", require = ["a", "bad", "c", "d"] },
            { name = "fail other", tests = "sh t.sh a b c bad", require = ["a", "b", "c"] },
            { name = "fail few", tests = "sh t.sh a", require = ["a"], min = 2 },
            { name = "fail coverage", tests = "sh t.sh a", require = ["a"], min_coverage = 50 },
            { name = "fail exit", tests = "sh t.sh a; exit 1", require = ["a"] },
            { name = "fail plain", tests = "sh t.sh a bad" },
        ]
        [environment.files]
        "t.sh" = """
        exec > $EVALCTL_JUNIT
        echo '<testsuite>'
        for name; do
            case $name in bad*) body='<failure/>' ;; *) body= ;; esac
            echo "<testcase name='$name'>$body</testcase>"
        done
        echo '</testsuite>'
        """"#;

    let attempt = attempt(&project(eval, "true"));

    expect_as_named(&attempt);
    assert_eq!(
        credits(&attempt),
        json!([1.0, 0.25, 0.75, 0.5, 0.5, 0.5, null])
    );
}

#[test]
fn making_a_frozen_test_vanish_earns_no_share() {
    let eval = r#"
        prompt = "p"
        checks = [
            { name = "tests", tests = "cp report.xml $EVALCTL_JUNIT", require = ["easy"] },
            { frozen = ["tests/**"] },
        ]
        [environment.files]
        "tests/suite" = ""
        "report.xml" = "<testsuite><testcase name='easy'/><testcase name='hard'/></testsuite>""#;
    let script = "echo '<testsuite><testcase name=\"easy\"/></testsuite>' > report.xml";

    let attempt = attempt(&project(eval, script));

    expect(check(&attempt, "tests"), "fail", "hard is gone");
    assert_eq!(check(&attempt, "tests")["credit"], Value::Null);
}

/// Two turns, of which the first fails its check.
fn two_turns(measure: &str, extra_keys: &str) -> String {
    format!(
        "measure = '{measure}'
        turns = [{{ prompt = 'a', checks = [{{ name = 'first', file = 'missed.txt' }}] }}, 'b']
        checks = [
            {{ name = 'second', file = 'turn-2' }},
            {{ name = 'judged', judge = 'Is it kind?' {extra_keys} }},
        ]"
    )
}

const NOTE_TURN: &str = "touch turn-$EVALCTL_TURN";

#[test]
fn a_failed_check_stops_later_turns_and_the_judge_only_when_passing_is_measured() {
    let provider = Provider::start(|_, _| score("yes", 0.9));
    let run = |measure| {
        let eval = two_turns(measure, ", weight = 2");
        attempt(&judged(&provider, "openai", &eval, NOTE_TURN))
    };

    let by_pass = run("pass");
    expect(check(&by_pass, "judged"), "skipped", "its turn did not run");
    assert_eq!(check(&by_pass, "judged")["weight"], 2.0);
    assert!(provider.calls().is_empty());

    let by_score = run("score");
    expect(&by_score, "fail", "first: ");
    // The judge's 0.9 reaches its threshold, and so earns all of its weight.
    assert_eq!(score_in(&by_score), Some(0.75));
}

#[test]
fn a_judge_that_gives_no_verdict_beside_a_failure_makes_an_error_and_not_a_low_score() {
    let provider = Provider::start(|_, _| score("perhaps", 0.9));
    let attempt = attempt(&judged(
        &provider,
        "openai",
        &two_turns("score", ""),
        NOTE_TURN,
    ));
    expect(&attempt, "error", "the judge gave no verdict");
    assert_eq!(score_in(&attempt), None);
}

#[test]
fn rescore_keeps_the_judges_answer_under_a_new_weight_or_veto() {
    let provider = Provider::start(|_, _| score("no", 0.1));
    let project = judged(&provider, "openai", &two_turns("score", ""), NOTE_TURN);
    attempt(&project);

    for (keys, expected) in [(", weight = 2", 0.25), (", veto = true", 0.0)] {
        project.write("a.eval.toml", two_turns("score", keys));
        let rescored = &record(&project, &["rescore", "latest", "--no-judge"])["attempts"][0];
        expect(check(rescored, "judged"), "fail", "found 0.1");
        assert_eq!(score_in(rescored), Some(expected), "{keys}");
    }
    assert_eq!(provider.calls().len(), 1);
}

#[test]
fn rescore_gives_no_score_for_turns_that_the_agent_was_never_given() {
    let provider = Provider::start(|_, _| score("yes", 0.9));
    let project = judged(&provider, "openai", &two_turns("pass", ""), NOTE_TURN);
    attempt(&project);

    project.write("a.eval.toml", two_turns("score", ""));
    let rescored = &record(&project, &["rescore", "latest"])["attempts"][0];

    expect(rescored, "skipped", "its turn did not run");
    assert_eq!(score_in(rescored), None);
}
