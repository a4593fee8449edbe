//! `evalctl report`, with text that tries to break out of each format.

use serde_json::{Value, json};

use super::fixture::{Run, conversation, from};
use crate::support::{Finished, Project, repo_path};

const HOSTILE: &str = "a<b>&\"'|]]>,%0A:\u{0}\u{1b}[2J\u{ffff}\n::error::x <!channel> ##[error]";

pub fn hostile_project() -> Project {
    let project = Project::new();
    let run = Run::at(0)
        .eval(HOSTILE, &[("control", "pfe")])
        .with(|record| {
            let attempt = &mut record.attempts[1];
            attempt.reason = HOSTILE.into();
            attempt.checks[1].message = HOSTILE.into();
            attempt.checks[1].failed_tests.push(from(
                json!({ "name": HOSTILE, "outcome": "fail", "message": HOSTILE }),
            ));
            attempt.checks[0].tests = from(json!({
                "total": 3, "passed": 3, "failed": 0, "skipped": 0, "coverage_percent": 85.5
            }));
        });
    run.save_with(&project.root(), &conversation(), "");
    project
}

fn report(project: &Project, template: &str) -> String {
    project
        .evalctl(&["report", "--template", template])
        .expect_exit(0)
        .stdout
}

#[test]
fn an_outside_parser_reads_the_junit_report() {
    let project = hostile_project();
    project
        .evalctl(&["report", "-t", "junit", "--out", "out/junit.xml"])
        .expect_exit(0);

    let mut parser = project.program("python3");
    parser
        .arg(repo_path("tests/it/records/read_junit.py"))
        .arg("out/junit.xml");
    let read = Finished::from(parser.output().unwrap())
        .expect_exit(0)
        .json();

    let shown = "a<b>&\"'|]]>,%0A:␀␛[2J�\n::error::x <!channel> ##[error]";
    assert_eq!(
        read["counts"],
        json!({ "tests": "3", "failures": "1", "errors": "1", "skipped": "0" })
    );
    assert_eq!(
        [&read["cases"][1]["class"], &read["cases"][1]["message"]],
        [shown, shown]
    );
    assert!(
        read["cases"][1]["text"]
            .as_str()
            .unwrap()
            .contains(&format!("  {shown}: {shown}"))
    );
    assert_eq!(
        [0, 1, 2].map(|case| read["cases"][case]["result"].clone()),
        ["pass", "failure", "error"]
    );
}

#[test]
fn the_junit_report_keeps_tabs_and_starts_no_line_with_an_agents_text() {
    let project = Project::new();
    let run = Run::at(0)
        .eval("median", &[("control", "f")])
        .with(|record| {
            record.attempts[0].reason = "a\tb\u{2028}c".into();
            record.attempts[0].checks[1].output = "\tindented\n::error::forged".into();
        });
    run.save(&project.root());

    let xml = report(&project, "junit");

    assert!(
        xml.contains("<failure message=\"a&#9;b\u{fffd}c\" type=\"frozen\">"),
        "{xml}"
    );
    assert!(
        xml.contains("&#10;&#9;indented&#10;::error::forged</failure>"),
        "{xml}"
    );
    assert!(xml.contains("timestamp=\"2026-12-25T00:00:00\""), "{xml}");
}

#[test]
fn a_template_is_read_by_its_byte_order_mark_and_no_code_page_is_guessed() {
    let project = hostile_project();
    let utf16: Vec<u8> = "\u{feff}é {{ total }}\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    project
        .write("wide.txt", utf16)
        .write("latin.txt", b"fine\ncaf\xe9");

    assert_eq!(report(&project, "wide.txt"), "é 3\n");
    project
        .evalctl(&["report", "-t", "latin.txt"])
        .expect_exit(2)
        .expect_stderr("latin.txt:2")
        .expect_stderr("as UTF-8");
}

#[test]
fn each_template_escapes_for_its_format() {
    let project = hostile_project();
    for template in ["summary", "table", "ci", "markdown", "github", "slack"] {
        let text = report(&project, template);
        assert!(
            text.contains("ERROR") && !text.contains(['\x1b', '\0']),
            "{template}: {text}"
        );
        assert!(
            !text
                .lines()
                .any(|line| line.trim_start().starts_with("::error::x")),
            "{template}: {text}"
        );
    }
    assert!(!report(&project, "ci").contains("##["));
    assert!(!report(&project, "markdown").contains("<b>"));

    let github = report(&project, "github");
    assert_eq!(github.lines().count(), 2);
    assert!(
        github.starts_with("::error title=evalctl ERROR::")
            && github.contains(
                "\n::error file=evals/a.eval.toml,title=ERROR%3A a<b>&\"'|]]>%2C%250A%3A"
            ),
        "{github}"
    );

    let slack: Value = serde_json::from_str(&report(&project, "slack")).unwrap();
    assert!(
        slack["blocks"][2]["text"]["text"]
            .as_str()
            .unwrap()
            .contains("&lt;!channel&gt;")
    );
}

#[test]
fn a_pull_request_comment_and_a_slack_message_stay_within_their_limits() {
    let project = Project::new();
    let many = (0..400).fold(Run::at(0), |run, number| {
        run.eval(&format!("eval {number}"), &[("control", "p")])
    });
    many.eval("the broken one", &[("control", "f")])
        .save(&project.root());

    let markdown = report(&project, "markdown");
    assert!(
        markdown.len() < 65_536
            && markdown.contains("the broken one")
            && markdown.contains("Left out for length")
    );
    let slack: Value = serde_json::from_str(&report(&project, "slack")).unwrap();
    assert!(
        slack["blocks"].as_array().unwrap().len() <= 50
            && slack["blocks"][2].to_string().contains("the broken one")
    );
}

#[test]
fn a_users_template_gets_shortcuts_and_is_escaped_by_its_extension() {
    let project = hostile_project();
    let source = "{{ pass_rate | percent }} {{ coverage_percent }} {{ record.verdict }} \
                  {{ failures[0].reason[:4] }}\
                  {% if git %}in git{% endif %}\n";
    for (file, reason) in [
        ("r.txt", "a<b>"),
        ("r.html.j2", "a&lt;b&gt;"),
        ("r.md", "a&lt;b&gt;"),
    ] {
        project.write(file, format!("\u{feff}{source}"));
        assert_eq!(report(&project, file), format!("50% 85.5 ERROR {reason}\n"));
    }
    project.write("r.json", "{\"why\": {{ failures[0].reason }}}");
    assert_eq!(
        serde_json::from_str::<Value>(&report(&project, "r.json")).unwrap()["why"],
        HOSTILE
    );

    project.write("typo.j2", "fine\n{{ pas_rate }}");
    project
        .evalctl(&["report", "-t", "typo.j2"])
        .expect_exit(2)
        .expect_stderr("typo.j2:2")
        .expect_stderr("pas_rate");
    project
        .evalctl(&["report", "-t", "junti"])
        .expect_exit(2)
        .expect_stderr("junit");
}

#[test]
fn atif_folds_each_result_into_the_step_that_called_it() {
    let trajectory: Value = serde_json::from_str(&report(&hostile_project(), "atif")).unwrap();

    let steps = trajectory["steps"].as_array().unwrap();
    let sources: Vec<_> = steps
        .iter()
        .map(|step| step["source"].as_str().unwrap())
        .collect();
    assert_eq!(sources, ["user", "agent", "agent", "system", "system"]);
    assert_eq!(steps[1]["reasoning_content"], "Look first.");
    assert_eq!(
        steps[1]["tool_calls"][1]["arguments"],
        json!({ "input": "stats.py" })
    );
    assert_eq!(steps[1]["observation"]["results"][1]["source_call_id"], "b");
    assert_eq!(trajectory["final_metrics"]["total_prompt_tokens"], 2050);
}
