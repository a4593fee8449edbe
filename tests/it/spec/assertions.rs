//! What the assertions in a skill's evals come to mean.

use evalctl_spec::CheckKind;
use serde_json::json;

use super::*;

/// A skill whose first case has these keys. Its second always loads.
fn loaded_with(mut case: Value) -> Loaded {
    case["prompt"] = json!("p");
    let evals = json!([case, { "prompt": "p", "expectations": ["E"] }]);
    let project = project();
    project
        .write("tidy/SKILL.md", skill("tidy"))
        .write("tidy/evals/evals.json", evals.to_string());
    load(&project, "tidy")
}

#[test]
fn an_assertion_that_is_not_understood_leaves_its_case_out() {
    let assertions = [
        (
            json!({ "type": "must_not", "pattern": "rm" }),
            "this `must_not` assertion",
        ),
        (
            json!({ "type": "not_contains", "text": "rm" }),
            "this `not_contains` assertion",
        ),
        (
            json!({ "type": "negative", "text": "Deletes a file" }),
            "this `negative` assertion",
        ),
        (
            json!({ "type": "semantic", "text": "T", "phrase": "a" }),
            "this `semantic` assertion",
        ),
        (
            json!({ "pattern": "rm", "negate": true }),
            "`negate` in an assertion",
        ),
        (
            json!({ "text": "Deletes a file", "expected": false }),
            "`expected` in an assertion",
        ),
        (
            json!({ "phrase": "a", "path": "out.txt" }),
            "`path` in an assertion",
        ),
        (json!({ "phrase": "a", "pattern": "b" }), "this assertion"),
        (json!({ "pattern": r"a(?=b)\Z" }), "this pattern"),
    ];
    let cases =
        assertions.map(|(assertion, named)| (json!({ "assertions": ["E", assertion] }), named));
    let keys = [
        (
            json!({ "assertions": ["E"], "should_not_contain": ["rm"] }),
            "`should_not_contain`",
        ),
        (
            json!({ "expected_output": "R", "expectation": "E" }),
            "`expectation`",
        ),
    ];
    for (case, named) in cases.into_iter().chain(keys) {
        let loaded = loaded_with(case);
        assert_lines(&left_out(&loaded), &[&format!("cannot tell what {named}")]);
        assert_eq!(loaded.evals[0].cases.len(), 1);
    }
}

#[test]
fn a_search_means_what_python_and_javascript_agree_on() {
    let searches = [
        (
            json!({ "type": "not_contains", "pattern": "rm(?= -rf)" }),
            "rm a",
            "rm -rf a",
        ),
        (
            json!({ "type": "not-contains", "value": "a.b" }),
            "axb",
            "a.b",
        ),
        (json!({ "pattern": r"\<div\>" }), "<div>", "a div here"),
        (
            json!({ "type": "regex", "value": "(?i)x[a&&b]" }),
            "X&",
            "xc",
        ),
        (json!({ "pattern": r"\[a\][^\[]*b" }), "[a] b", "[a] [c] b"),
    ];
    for (assertion, passing, failing) in searches {
        let loaded = loaded_with(json!({ "assertions": [assertion] }));
        let check = loaded.evals[0].checks().next().unwrap();
        let CheckKind::Reply(reply) = &check.kind else {
            panic!("{assertion}")
        };
        let passes = |text| reply.matches[0].is_match(text) == Some(!check.not);
        assert!(passes(passing) && !passes(failing), "{assertion}");
    }
}

#[test]
fn the_judge_is_told_what_is_forbidden() {
    let loaded = loaded_with(json!({ "expected_output": "R", "must_not": ["Delete a file."] }));
    let checks: Vec<_> = loaded.evals[0].cases[0].checks().collect();
    assert_eq!(checks[0].name, "gives the expected output");
    let CheckKind::Judge(judge) = &checks[1].kind else {
        panic!()
    };
    assert!(judge.question.contains("must not") && judge.question.ends_with("Delete a file."));
    assert!(!checks[1].not);
}
