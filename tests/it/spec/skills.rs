//! A skill's own evals, in each dialect.

use evalctl_spec::{CheckKind, EvalFormat};

use super::*;
use crate::harness::provider::{Provider, Step, script};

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
        r#"[{"task": "P", "expected_output": "R", "assertions": ["E"]}]"#,
        r#"{"id": 1, "question": "P", "ground_truth": "R", "expected_behavior": ["E"], "files": []}"#,
        r#"{"cases": [{"id": "1", "question": "P", "ground_truth": "R", "expected_behavior": ["E"], "files": null}]}"#,
    ];
    for dialect in dialects {
        let eval = only_eval(&skill_with(dialect));
        let case = &eval.cases[0];
        let turn = &eval.cases[0].turns[0];
        assert_eq!(
            (
                eval.name.as_str(),
                case.name.as_str(),
                prompt(turn).as_str()
            ),
            ("tidy", "1", "P"),
            "{dialect}"
        );
        let [check] = &turn.checks[..] else {
            panic!("{dialect}")
        };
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
        (
            r#""prompt": "P", "files": ["evals/files/a.csv"]"#,
            "evals/files/a.csv",
        ),
        (r#""prompt": "P", "files": ["files/a.csv"]"#, "files/a.csv"),
        (r#""question": "P", "files": "files/a.csv""#, "input/a.csv"),
        (r#""question": "P""#, "input/a.csv"),
        (
            r#""prompt": "P", "files": {"src/a.py": "x = 1"}"#,
            "src/a.py",
        ),
        (
            r#""prompt": "P", "files": [{"path": "src/a.py", "content": ""}]"#,
            "src/a.py",
        ),
    ];
    for (keys, path) in placed {
        let eval = only_eval(&skill_with(&format!(
            r#"[{{{keys}, "expected_output": "R"}}]"#
        )));
        assert_eq!(paths(&eval.cases[0].files), [path]);
        assert!(prompt(&eval.cases[0].turns[0]).ends_with(path));
    }
    let leaking = skill_with(r#"[{"prompt": "P", "files": ["evals"], "expected_output": "R"}]"#);
    assert_lines(
        &errors(&leaking, &["tidy"]),
        &["holds the skill or its answers"],
    );
}

#[test]
fn patterns_need_no_judge_and_activation_decides_nothing_beside_them() {
    let eval = only_eval(&skill_with(
        r#"[{"prompt": "P", "expected_skill": "tidy", "expected_script": "go.py", "assertions": [
            {"text": "a", "type": "contains_phrase", "phrase": "a.b"},
            {"text": "b", "type": "not_contains_pattern", "pattern": "x|y"}]}]"#,
    ));
    let checks = eval
        .checks()
        .map(|check| (check.kind.key(), check.not, check.advisory));
    assert_eq!(
        checks.collect::<Vec<_>>(),
        [
            ("reply", false, false),
            ("reply", true, false),
            ("skill", false, true),
            ("ran", false, true)
        ]
    );
}

#[test]
fn trigger_sets_run_with_the_skill_alone() {
    let project = skill_with(
        r#"{"evals": [{"id": 7, "prompt": "Nothing to grade"}, {"prompt": "Q", "should_trigger": true}]}"#,
    );
    project
        .write(
            "tidy/evals/near.json",
            r#"[{"query": "Q", "should_trigger": false}]"#,
        )
        .write("tidy/evals/data.json", "[1]");
    let evals = load(&project, "tidy/SKILL.md").evals;
    assert_eq!(
        evals
            .iter()
            .map(|eval| eval.name.as_str())
            .collect::<Vec<_>>(),
        ["tidy / triggers", "tidy / near"]
    );
    assert!(
        evals
            .iter()
            .all(|eval| eval.format == EvalFormat::TriggerSet
                && eval.variants.is_empty()
                && eval.control.skills.len() == 1)
    );
    assert_eq!(
        evals
            .iter()
            .flat_map(Eval::checks)
            .map(|check| check.not)
            .collect::<Vec<_>>(),
        [false, true]
    );
    assert_lines(
        &warnings(&project, &["tidy"]),
        &["nothing to grade it by, so `tidy / 7` is left out"],
    );
}

#[test]
fn evals_outside_the_skill_find_it_by_name() {
    let project = project();
    project.write(
        "testing/tidy/evals/evals.json",
        r#"{"skill_name": "tidy", "evals": [{"prompt": "P", "expectations": ["E"]}]}"#,
    );
    assert_lines(
        &warnings(&project, &["testing"]),
        &["there is no SKILL.md for these evals"],
    );
    assert_eq!(
        only_eval(project.write("skills/tidy/SKILL.md", skill("tidy"))).variants[0].skills[0].name,
        "tidy"
    );
}

#[test]
fn a_trigger_set_away_from_its_skill_finds_it_by_a_folders_name() {
    for path in [
        "testing/tidy/trigger-eval.json",
        "testing/tidy/trials/trigger_set.json",
    ] {
        let project = project();
        project
            .write(".claude/skills/tidy/SKILL.md", skill("tidy"))
            .write(path, r#"[{"query": "Q", "should_trigger": true}]"#);
        assert_eq!(only_eval(&project).control.skills[0].name, "tidy");
    }
}

#[test]
fn front_matter_that_an_agent_forgives_draws_a_warning() {
    for (head, description) in [
        ("description: D\nargument-hint: [from] [to]", "D"),
        ("description: D\npaths: *.py\nargument-hint: [from", "D"),
        ("description: `D` is it", "`D` is it"),
        ("description: C\ndescription: D", "D"),
        ("description: >\n  D\n  E\nmetadata:\n\tk: v", "D E"),
    ] {
        let project = skill_with(r#"[{"prompt": "P", "expectations": ["E"]}]"#);
        project.write(
            "tidy/SKILL.md",
            format!("---\nname: tidy\n{head}\n---\nBody"),
        );
        assert_lines(&warnings(&project, &["tidy"]), &["not valid YAML"]);
        assert_eq!(
            only_eval(&project).variants[0].skills[0].description,
            description
        );
    }
}

#[test]
fn a_description_that_follows_the_lints_hint_draws_none() {
    for description in ["Use when tidying a note.", "Tidies, if asked."] {
        let project = project();
        project.write(
            "s/SKILL.md",
            format!("---\nname: s\ndescription: {description}\n---\nBody"),
        );
        let linted = spec::lint_skill(&project.root().join("s")).unwrap();
        assert!(linted.advice.is_empty(), "{description}");
    }
}

#[test]
fn a_skills_evals_are_not_searched_for_beside_the_projects_own() {
    let project = skill_with(r#"[{"prompt": "P", "expectations": ["E"]}]"#);
    assert_eq!(only_eval(project.write("own.eval.toml", CHECK)).name, "own");
}

#[test]
fn a_skill_with_no_evals_is_linted_and_gets_a_draft_that_cannot_run_yet() {
    let project = Project::new();
    project.write(
        "tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies.\n---\nSee [more](docs/more.md).\n",
    );
    let linted = project
        .evalctl(&["skill", "tidy", "--lint", "--json"])
        .expect_exit(0)
        .json();
    let found: Vec<_> = linted["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(one_line)
        .collect();
    assert_lines(
        &found,
        &[
            "tidy/SKILL.md:3: the description may not say when",
            "tidy/SKILL.md:5: `docs/more.md` is not installed",
        ],
    );
    assert!(!project.root().join("tidy/evals").exists());

    project
        .evalctl(&["skill", "tidy"])
        .expect_exit(0)
        .expect_stdout("tidy/evals/evals.json is a draft");
    project
        .evalctl(&["skill", "tidy", "--harness", "none"])
        .expect_exit(2)
        .expect_stderr("`prompt` is empty");
    project
        .evalctl(&["skill", "."])
        .expect_exit(2)
        .expect_stderr("`prompt` is empty");
    project
        .evalctl(&["skill", "nowhere"])
        .expect_exit(2)
        .expect_stderr("there is no SKILL.md in nowhere");
}

#[test]
fn the_judge_is_the_flags_or_else_the_harnesss_model() {
    let project = skill_with(r#"[{"prompt": "P", "expectations": ["E"]}]"#);
    let plan = [
        "skill",
        "tidy",
        "--dry-run",
        "--harness",
        "claude-code:claude-sonnet-5",
    ];
    project
        .evalctl(&plan)
        .expect_exit(0)
        .expect_stderr("so anthropic/claude-sonnet-5 judges");
    project
        .evalctl(&[&plan[..], &["--judge", "openai/m"]].concat())
        .expect_exit(0)
        .expect_stderr("OPENAI_API_KEY");
    project
        .evalctl(&[&plan[..], &["--judge", "openai/m", "--rehearse"]].concat())
        .expect_exit(2)
        .expect_stderr("no effect");
}

#[test]
fn against_gives_the_control_the_older_version() {
    let project = skill_with(
        r#"[{"prompt": "P", "expectations": ["E"]}, {"prompt": "Q", "should_trigger": true}]"#,
    );
    project.git(&["init"]);
    project.git(&["add", "."]);
    project.git(&["commit", "-m", "first"]);
    let against = |reference| {
        project.evalctl(&[
            "skill",
            "tidy",
            "--dry-run",
            "--harness",
            "claude-code:m",
            "--against",
            reference,
        ])
    };
    against("HEAD").expect_exit(0).expect_stdout("nothing ran");
    against("v9")
        .expect_exit(2)
        .expect_stderr("has no commit `v9`");
    project.append("tidy/SKILL.md", "More.");
    against("HEAD").expect_exit(0);

    let mut loaded = load(&project, "tidy");
    loaded.compare_with("HEAD", None).unwrap();
    for eval in &loaded.evals {
        let bodies: Vec<_> = eval
            .environments()
            .flat_map(|environment| &environment.skills)
            .map(|skill| skill.body.ends_with("More."))
            .collect();
        assert_eq!(bodies, [false, true]);
        assert_eq!(paths(&eval.control.skills[0].files), ["SKILL.md"]);
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn a_real_agent_gives_the_lift_and_the_rates_of_activation() {
        let mut project = skill_with(
            r#"[{"prompt": "Tidy.", "assertions": [{"type": "contains_phrase", "phrase": "Spotless"}]}]"#,
        );
        project.write(
        "tidy/evals/triggers.json",
        r#"[{"query": "Tidy.", "should_trigger": true}, {"query": "Sing.", "should_trigger": false}]"#,
    );
        let answer = Step::If {
            request_has: "The body of tidy".into(),
            then: vec![Step::say("Spotless.")],
            otherwise: vec![Step::say("No.")],
        };
        // This model loads the skill whatever it is asked.
        let _provider = Provider::start(script().skill("tidy").turn([answer])).serve(&mut project);
        let record = project
            .evalctl(&[
                "skill",
                "tidy",
                "--harness",
                "claude-code:claude-sonnet-5",
                "--runs",
                "1",
                "--json",
            ])
            .expect_exit(1)
            .json();

        let describe = |attempt: &Value| {
            ["eval", "environment", "outcome"]
                .map(|key| attempt[key].as_str().unwrap())
                .join(" ")
                + &attempt["checks"][0]["name"].to_string()
        };
        let mut attempts: Vec<_> = record["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect();
        attempts.sort();
        let expected = [
            "triggers control fail\"leaves the skill alone",
            "triggers control pass\"loads the skill",
            "tidy control fail",
            "tidy with-skill pass",
        ];
        assert_lines(&attempts, &expected);
    }
}
