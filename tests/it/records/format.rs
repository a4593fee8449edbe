//! Records that were committed long ago must still open. Never regenerate a `format-N/`; add a
//! sample beside it.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Project, repo_path};

fn with_history(source: &Path) -> Project {
    let project = Project::new();
    for entry in walkdir::WalkDir::new(source)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let path = entry.path().strip_prefix(source).unwrap();
        project.write(
            &format!(".history/{}", path.display()),
            fs::read(entry.path()).unwrap(),
        );
    }
    project
}

/// Asserts that all of `stored` is in `read`, which may have gained fields.
fn assert_kept(stored: &Value, read: &Value, path: &str) {
    match stored {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, field)| assert_kept(field, &read[key], &format!("{path}.{key}"))),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, item)| assert_kept(item, &read[at], &format!("{path}[{at}]"))),
        _ => assert_eq!(stored, read, "{path}"),
    }
}

/// A project whose history is the sample, each record of which has been seen to open whole.
fn opened_whole(format: u32) -> Project {
    let source = repo_path(&format!("tests/it/records/format-{format}"));
    let project = with_history(&source);
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler
        .add_resource("urn:record", project.evalctl(&["schema", "record"]).json())
        .unwrap();
    let schema = compiler.compile("urn:record", &mut schemas).unwrap();

    let records: Vec<_> = fs::read_dir(source)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    assert!(!records.is_empty());
    for path in records {
        let stored: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        assert_eq!(stored["format"], format);
        let id = stored["run_id"].as_str().unwrap();
        schemas.validate(&stored, schema).unwrap();
        assert_kept(
            &stored,
            &project
                .evalctl(&["show", id, "--json"])
                .expect_exit(0)
                .json(),
            "",
        );
        let attempt = project
            .evalctl(&["show", id, "2", "--json"])
            .expect_exit(0)
            .json();
        assert!(attempt["diff"].as_str().unwrap().contains("+++ b/"));
        assert!(
            attempt["transcript"]
                .as_array()
                .unwrap()
                .iter()
                .all(|event| event["type"] != "raw")
        );
    }
    project
}

#[test]
fn the_format_that_this_build_writes_has_a_sample() {
    let sample = format!("tests/it/records/format-{}", evalctl_record::FORMAT);
    assert!(repo_path(&sample).is_dir());
}

#[test]
fn format_1_keeps_its_verdicts() {
    let project = opened_whole(1);
    assert_eq!(
        project.evalctl(&["query", "lift", "--json"]).json()[0]["verdict"],
        "helped"
    );
    project
        .evalctl(&["history"])
        .expect_exit(0)
        .expect_stdout("5/5 helped");
}

#[test]
fn format_2_keeps_its_scores_arms_and_reuse() {
    let project = opened_whole(2);
    project
        .evalctl(&["history"])
        .expect_exit(0)
        .expect_stdout("0/4 (score 80%)")
        .expect_stdout("asked on writer:large against control on writer:small: helped")
        .expect_stdout("risks first");
    project
        .evalctl(&["show", "85c8cb9b"])
        .expect_stdout("reused from run dc3db094");
}

#[test]
fn format_1_serves_as_a_baseline_and_can_be_thinned() {
    let project = opened_whole(1);
    let record = project.evalctl(&["show", "9b890c1f", "--json"]).json();
    let later = super::fixture::Run::at(600).with(|later| {
        let stored = serde_json::from_value(record.clone()).unwrap();
        *later = evalctl_record::Record {
            run_id: later.run_id.clone(),
            timestamp: later.timestamp,
            ..stored
        };
    });
    let later = later.save(&project.root()).run_id;
    let compared = || {
        let compared = project.evalctl(&["compare", "9b890c1f", &later, "--check", "--json"]);
        compared.expect_exit(0).json()
    };
    let figures = || project.evalctl(&["query", "lift", "--json"]).json();
    let before = (compared(), figures());
    project
        .evalctl(&["record", "--until", "2026-12-26", "--keep", "results"])
        .expect_exit(0);
    assert_eq!((compared(), figures()), before);
    project
        .evalctl(&["show", "9b890c1f", "2"])
        .expect_exit(0)
        .expect_stdout("thinned");
    project
        .evalctl(&["history", "--template", "html"])
        .expect_exit(0)
        .expect_stdout("<svg");
}
