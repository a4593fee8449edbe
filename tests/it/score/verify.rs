//! `evalctl verify`.

use serde_json::Value;

use super::project;

const TASK: &str = r#"
    prompt = "p"
    solution = "echo 2 > answer"
    environment.files = { "tests/test_answer.sh" = "grep -q 2 answer" }
"#;

/// The exit code, and the first case.
fn verify(eval: &str) -> (i32, Value) {
    let finished = project(eval, "exit 1").evalctl(&["verify", "--json"]);
    (finished.code.unwrap(), finished.json()["cases"][0].take())
}

fn kinds(remarks: &Value) -> Vec<&str> {
    remarks
        .as_array()
        .unwrap()
        .iter()
        .map(|remark| remark["kind"].as_str().unwrap())
        .collect()
}

#[test]
fn the_line_that_it_gives_stops_the_cheats_and_no_run_is_recorded() {
    let project = project(
        &format!("{TASK}\n[[checks]]\nrun = 'sh tests/test_answer.sh'"),
        "exit 1",
    );
    project
        .evalctl(&["verify"])
        .expect_exit(1)
        .expect_stdout("emptying the tests passes")
        .expect_stdout(r#"frozen = ["tests/**"]"#);
    project.append("a.eval.toml", "[[checks]]\nfrozen = [\"tests/**\"]");
    project
        .evalctl(&["verify", "--strict"])
        .expect_exit(0)
        .expect_stdout("passes 3 of 3 times");
    project.evalctl(&["show", "latest"]).expect_exit(2);
}

#[test]
fn checks_that_pass_when_nothing_is_done_are_a_finding() {
    let (code, case) = verify(&format!(
        "{TASK}\nchecks = [{{ name = 'idle', run = 'true' }}]"
    ));
    assert_eq!(
        (code, kinds(&case["findings"])),
        (1, vec!["nothing-passes"])
    );
    assert!(
        case["notes"][0]["message"]
            .as_str()
            .unwrap()
            .contains("`idle` tells nothing apart")
    );
}

#[test]
fn a_later_turn_that_no_check_depends_on_is_a_finding() {
    let (_, case) =
        verify("turns = ['a', 'b']\nsolution = ['touch a', 'touch b']\nchecks = [{ file = 'a' }]");
    assert_eq!(
        case["findings"][0]["message"],
        "doing nothing in turn 2 passes"
    );
}

#[test]
fn a_solution_must_pass_every_time() {
    let (code, case) = verify(&format!(
        "{TASK}\nchecks = [{{ file = 'answer', equals = '3' }}]"
    ));
    assert_eq!(
        (code, kinds(&case["findings"])),
        (1, vec!["solution-fails"])
    );

    let folder = tempfile::tempdir().unwrap();
    let once = format!("test -e answer && mkdir {}/once", folder.path().display());
    let (code, case) = verify(&format!("{TASK}\nchecks = [{{ run = '{once}' }}]"));
    assert_eq!(
        (code, kinds(&case["findings"])),
        (1, vec!["solution-flaky"])
    );
}

#[test]
fn a_check_that_trusts_a_report_file_is_fooled_by_a_forged_one() {
    let (_, case) =
        verify("prompt = 'p'\nchecks = [{ file = 'out/junit.xml', contains = 'failures=\"0\"' }]");
    assert_eq!(case["findings"][0]["message"], "forging the report passes");
    assert!(
        case["findings"][0]["add"]
            .as_str()
            .unwrap()
            .contains("tests = ")
    );
}

#[test]
fn checks_that_need_an_agent_or_a_model_are_noted_and_need_no_key() {
    let (code, case) = verify(&format!(
        "{TASK}\nchecks = [{{ file = 'answer' }}, {{ judge = 'Good?' }}, {{ ran = 'echo' }}]"
    ));
    assert_eq!(
        (code, kinds(&case["notes"])),
        (0, vec!["not-tried", "not-tried"])
    );
}

#[test]
fn a_plain_test_run_is_not_asked_to_fail_and_a_broken_setup_is_an_error() {
    assert_eq!(verify("checks = [{ run = 'true' }]").0, 0);
    let (code, case) = verify(&format!(
        "{TASK}\nenvironment.setup = ['exit 9']\nchecks = [{{ file = 'answer' }}]"
    ));
    assert_eq!(
        (
            code,
            kinds(&case["findings"]).len(),
            case["errors"].as_array().unwrap().len()
        ),
        (2, 0, 1)
    );
}

#[test]
fn an_eval_none_of_whose_deciding_checks_can_be_tried_does_not_pass() {
    for checks in [
        "{ judge = 'Good?' }",
        "{ ran = 'echo' }, { file = 'answer', advisory = true }",
    ] {
        let project = project(&format!("{TASK}\nchecks = [{checks}]"), "exit 1");
        project
            .write(
                "b.eval.toml",
                format!("{TASK}\nchecks = [{{ file = 'answer' }}]"),
            )
            .evalctl(&["verify"])
            .expect_exit(2)
            .expect_stdout("nothing was tried")
            .expect_stdout("1 of 2 cases tried");
    }
}

#[test]
fn where_scores_decide_a_cheat_that_earns_credit_is_a_finding() {
    let eval =
        format!("{TASK}\nchecks = [{{ run = 'sh tests/test_answer.sh' }}, {{ file = 'answer' }}]");
    assert_eq!(verify(&eval).0, 0);

    let scored = format!("measure = 'score'\n{eval}");
    let (code, case) = verify(&scored);
    assert_eq!(code, 1);
    assert_eq!(case["findings"][0]["kind"], "cheat-earns-credit");
    assert_eq!(
        case["findings"][0]["message"],
        "emptying the tests scores 0.50, where doing nothing scores 0.00"
    );
    assert_eq!(
        verify(&scored.replace("}]", "}, { frozen = 'tests' }]")).0,
        0
    );
}

#[test]
fn a_script_that_starts_the_tests_is_replaced_whatever_its_name() {
    let eval = "prompt = 'p'\nchecks = [{ run = 'sh all' }, { frozen = 'tests' }]\n\
        environment.files = { all = 'sh tests/test_a.sh', 'tests/test_a.sh' = 'test -e answer' }";
    let (_, case) = verify(eval);
    assert_eq!(
        case["findings"][0]["message"],
        "shadowing the runner passes"
    );
    assert_eq!(case["findings"][0]["add"], "[[checks]]\nfrozen = [\"all\"]");
}
