//! `evalctl query`, and its cache.

use std::fs;

use serde_json::{Value, json};

use super::fixture::Run;
use crate::support::{Finished, Project, repo_path};

const ARMS: [(&str, &str); 2] = [("control", "fffff"), ("with-skill", "ppppf")];

fn rows(project: &Project, sql: &str) -> Value {
    project
        .evalctl(&["query", "--json", sql])
        .expect_exit(0)
        .json()
}

fn count(project: &Project, from: &str) -> Value {
    rows(project, &format!("SELECT count(*) AS n FROM {from}"))[0]["n"].clone()
}

#[test]
fn the_views_hold_results_and_no_rehearsal() {
    let project = Project::new();
    Run::at(0).eval("median", &ARMS).save(&project.root());
    let newest = Run::at(1)
        .eval("median", &ARMS)
        .save(&project.root())
        .run_id;
    Run::at(2)
        .eval("median", &ARMS)
        .with(|record| record.rehearsal = true)
        .save(&project.root());

    let expected = [
        ("runs", 2),
        ("attempts", 20),
        ("checks", 40),
        ("tool_calls", 20),
        ("skills", 10),
        ("failing_attempts", 12),
    ];
    for (view, rows) in expected {
        assert_eq!(count(&project, view), rows, "{view}");
    }
    let failing = "SELECT DISTINCT attempt, failed_checks, skill_used FROM failing_attempts \
                   WHERE skill = 'careful'";
    assert_eq!(
        rows(&project, failing),
        json!([{ "attempt": 10, "failed_checks": "frozen tests", "skill_used": "no" }])
    );

    let lift = &rows(&project, "lift")[0];
    assert_eq!(
        [&lift["lift"], &lift["runs"], &lift["run_id"]],
        [&json!(0.8), &json!(2), &json!(newest)]
    );
    let effort = &rows(&project, "effort")[1];
    assert_eq!(
        [&effort["attempts"], &effort["tokens"], &effort["usd"]],
        [&json!(10), &json!(1090.0), &json!(0.023)]
    );
    project
        .evalctl(&["query", "lift"])
        .expect_stdout("with-skill")
        .expect_stdout("(1 row)");
}

#[test]
fn work_that_was_graded_twice_counts_once_and_an_unknown_cost_stays_unknown() {
    let project = Project::new();
    let original = Run::at(0)
        .eval("median", &ARMS)
        .save(&project.root())
        .run_id;
    let again = Run::at(1).eval("median", &ARMS).with(|record| {
        record.rescored_from = Some(original);
        record.attempts[0].usage = None;
    });
    again.save(&project.root());

    let effort = &rows(&project, "effort")[0];
    assert_eq!(
        [&effort["attempts"], &effort["usd"]],
        [&json!(5), &Value::Null]
    );
}

#[test]
fn a_query_can_only_read() {
    let project = Project::new();
    Run::at(0).eval("median", &ARMS).save(&project.root());
    let writes = [
        "DELETE FROM run_rows",
        "DELETE FROM runs",
        "DROP VIEW runs",
        "ATTACH 'made.db' AS made",
        "VACUUM INTO 'made.db'",
        "PRAGMA query_only = 0",
        "SELECT 1; DELETE FROM run_rows",
        "SELECT nothing FROM runs",
        "",
    ];
    for sql in writes {
        assert_eq!(
            project
                .evalctl(&["query", "--json", sql])
                .expect_exit(2)
                .json()["error"]["code"],
            "query",
            "{sql}"
        );
    }
    assert!(!project.root().join("made.db").exists());
    assert_eq!(count(&project, "runs"), 1);
    assert_eq!(
        rows(&project, "SELECT 1 AS a, 2 AS a;"),
        json!([{ "a": 1, "a_2": 2 }])
    );
    assert_eq!(count(&project, "json_each('[1, 2]')"), 2);
}

#[test]
fn the_cache_follows_the_records_and_survives_damage() {
    let project = Project::new();
    let first = Run::at(0)
        .eval("median", &ARMS)
        .save(&project.root())
        .run_id;
    assert_eq!(count(&project, "attempts"), 10);
    Run::at(1).eval("median", &ARMS).save(&project.root());
    assert_eq!(count(&project, "attempts"), 20);

    let cache = fs::read_dir(project.root().join(".evalctl/cache"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| !path.ends_with("lock"))
        .unwrap();
    let whole = fs::read(&cache).unwrap();
    let late_damage = [&whole[..5 * 4096], &vec![7; whole.len() - 5 * 4096]].concat();
    for damaged in [&b"no database"[..], &whole[..whole.len() / 2], &late_damage] {
        fs::write(&cache, damaged).unwrap();
        assert_eq!(count(&project, "attempts"), 20);
    }

    project.write(&format!(".evalctl/runs/{first}/record.json"), "{");
    project
        .evalctl(&["query", "runs"])
        .expect_exit(0)
        .expect_stderr("is damaged")
        .expect_stdout("(1 row)");
    assert_eq!(count(&project, "checks"), 20);
}

#[test]
fn standard_input_is_read_by_its_byte_order_mark_and_no_code_page_is_guessed() {
    let project = Project::new();
    let query = |sql: &[u8]| {
        let input =
            fs::File::open(project.write("query.sql", sql).root().join("query.sql")).unwrap();
        Finished::from(
            project
                .command(&["query", "-", "--format", "csv"])
                .stdin(input)
                .output()
                .unwrap(),
        )
    };
    let utf16: Vec<u8> = "\u{feff}SELECT 'é' AS a"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();

    assert_eq!(query(&utf16).expect_exit(0).stdout, "a\né\n");
    query(b"SELECT\n'caf\xe9'")
        .expect_exit(2)
        .expect_stderr("standard input:2")
        .expect_stderr("as UTF-8");
}

#[test]
fn csv_keeps_formulas_and_escapes_as_text() {
    let project = Project::new();
    let run = Run::at(0)
        .eval("=1+1", &[("control", "f")])
        .with(|record| record.attempts[0].reason = "a,\"b\"\n\x1b[2J".into());
    run.save(&project.root());

    let csv = project
        .evalctl(&[
            "query",
            "--format",
            "csv",
            "SELECT eval, reason, -1 AS n, NULL AS z FROM attempts",
        ])
        .stdout;

    assert_eq!(csv, "eval,reason,n,z\n'=1+1,\"a,\"\"b\"\"\n␛[2J\",-1,\n");
}

#[test]
fn the_manual_names_every_view_and_column() {
    let manual = fs::read_to_string(repo_path("docs/sql.md")).unwrap();
    let views = Project::new()
        .evalctl(&["query", "--views", "--json"])
        .json();
    assert!(views.as_array().unwrap().len() >= 12);
    for view in views.as_array().unwrap() {
        for name in view["columns"]
            .as_array()
            .unwrap()
            .iter()
            .chain([&view["name"]])
        {
            assert!(
                manual.contains(&format!("`{}`", name.as_str().unwrap())),
                "{name} of {}",
                view["name"]
            );
        }
    }
}
