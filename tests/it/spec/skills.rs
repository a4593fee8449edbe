//! A skill's own evals, in each dialect.

use evalctl::internal::spec::{CheckKind, Format};

use super::*;

fn skill_with(evals: &str) -> Project {
    let project = project();
    project
        .write("tidy/SKILL.md", skill("tidy"))
        .write("tidy/evals/evals.json", evals)
        .write("tidy/evals/files/a.csv", "1");
    project
}

#[test]
fn every_dialect_gives_the_same_task() {
    let dialects = [
        r#"{"skill_name": "tidy", "evals": [{"id": 1, "prompt": "P", "expected_output": "R", "expectations": ["E"]}]}"#,
        r#"{"evals": [{"id": "1", "prompt": "P", "expected_output": "R", "assertions": ["E"], "files": []}]}"#,
        r#"[{"id": 1, "prompt": "P", "expected_output": "R", "assertions": [{"id": "1.1", "text": "E"}]}]"#,
        r#"[{"prompt": "P", "expected_output": "R", "assertions": [{"description": "E", "type": "quality"}]}]"#,
        r#"{"cases": [{"id": "1", "question": "P", "ground_truth": "R", "expected_behavior": ["E"], "files": null}]}"#,
    ];
    for dialect in dialects {
        let eval = only_eval(&skill_with(dialect));
        let (case, turn) = (&eval.cases[0], &eval.cases[0].turns[0]);
        assert_eq!(
            (eval.name.as_str(), case.name.as_str(), turn.prompt.as_deref()),
            ("tidy", "1", Some("P")),
            "{dialect}"
        );
        let [check] = &turn.checks[..] else { panic!("{dialect}") };
        assert!(
            matches!(&check.kind, CheckKind::Judge(j) if j.question.ends_with(" E") && j.reference.as_deref() == Some("R"))
        );
        assert!(eval.control.skills.is_empty());
        assert_eq!(paths(&eval.variants[0].skills[0].files), ["SKILL.md"]);
    }
}

#[test]
fn input_files_go_where_their_dialect_puts_them() {
    let placed = [
        (r#""prompt": "P", "files": ["evals/files/a.csv"]"#, "evals/files/a.csv"),
        (r#""prompt": "P", "files": ["files/a.csv"]"#, "files/a.csv"),
        (r#""question": "P", "files": "files/a.csv""#, "input/a.csv"),
        (r#""question": "P""#, "input/a.csv"),
    ];
    for (keys, path) in placed {
        let eval = only_eval(&skill_with(&format!(r#"[{{{keys}, "expected_output": "R"}}]"#)));
        assert_eq!(paths(&eval.cases[0].files), [path]);
        assert!(eval.cases[0].turns[0].prompt.as_ref().unwrap().ends_with(path));
    }
    let leaking = skill_with(r#"[{"prompt": "P", "files": ["evals"], "expected_output": "R"}]"#);
    assert_lines(&errors(&leaking, &["tidy"]), &["holds the skill or its answers"]);
}

#[test]
fn patterns_need_no_judge_and_activation_decides_nothing_beside_them() {
    let eval = only_eval(&skill_with(
        r#"[{"prompt": "P", "expected_skill": "tidy", "expected_script": "go.py", "assertions": [
            {"text": "a", "type": "contains_phrase", "phrase": "a.b"},
            {"text": "b", "type": "not_contains_pattern", "pattern": "x|y"}]}]"#,
    ));
    let checks = eval.checks().map(|check| (check.kind.key(), check.not, check.advisory));
    assert_eq!(
        checks.collect::<Vec<_>>(),
        [("reply", false, false), ("reply", true, false), ("skill", false, true), ("ran", false, true)]
    );
}

#[test]
fn trigger_sets_run_with_the_skill_alone() {
    let project =
        skill_with(r#"{"evals": [{"id": 7, "prompt": "Nothing to grade"}, {"prompt": "Q", "should_trigger": true}]}"#);
    project
        .write("tidy/evals/near.json", r#"[{"query": "Q", "should_trigger": false}]"#)
        .write("tidy/evals/data.json", "[1]");
    let evals = load(&project, "tidy/SKILL.md").evals;
    assert_eq!(evals.iter().map(|eval| eval.name.as_str()).collect::<Vec<_>>(), ["tidy / triggers", "tidy / near"]);
    assert!(
        evals.iter().all(|eval| eval.format == Format::TriggerSet
            && eval.variants.is_empty()
            && eval.control.skills.len() == 1)
    );
    assert_eq!(evals.iter().flat_map(Eval::checks).map(|check| check.not).collect::<Vec<_>>(), [false, true]);
    assert_lines(&warnings(&project, &["tidy"]), &["the eval `7` says nothing to grade it by"]);
}

#[test]
fn evals_outside_the_skill_find_it_by_name() {
    let project = project();
    project.write(
        "testing/tidy/evals/evals.json",
        r#"{"skill_name": "tidy", "evals": [{"prompt": "P", "expectations": ["E"]}]}"#,
    );
    assert_lines(&warnings(&project, &["testing"]), &["there is no SKILL.md for these evals"]);
    assert_eq!(only_eval(project.write("skills/tidy/SKILL.md", skill("tidy"))).variants[0].skills[0].name, "tidy");
}

#[test]
fn a_skills_evals_are_not_searched_for_beside_the_projects_own() {
    let project = skill_with(r#"[{"prompt": "P", "expectations": ["E"]}]"#);
    assert_eq!(only_eval(project.write("own.eval.toml", CHECK)).name, "own");
}
