//! The committed JSON Schemas.

use evalctl_spec::JsonSchema;

use super::*;
use crate::support::repo_path;

fn printed(kind: &str) -> Value {
    Project::new()
        .evalctl(&["schema", kind])
        .expect_exit(0)
        .json()
}

#[test]
fn the_committed_schemas_are_current() {
    for kind in ["eval", "config", "harness", "record"] {
        let path = format!("schemas/{kind}.schema.json");
        let committed: Value =
            serde_json::from_slice(&std::fs::read(repo_path(&path)).unwrap()).unwrap();
        assert!(
            committed == printed(kind),
            "run `cargo run -- schema {kind} > {path}`"
        );
    }
}

#[test]
fn the_schemas_accept_every_example() {
    let [eval, config, harness] =
        ["eval", "config", "harness"].map(|kind| JsonSchema::new(printed(kind)).unwrap());
    let folders = [
        "examples",
        "harnesses",
        "evals",
        "src/spec/scaffold/starter",
        "tests/it/spec/fixtures",
    ];
    let found = folders
        .into_iter()
        .flat_map(|folder| walkdir::WalkDir::new(repo_path(folder)))
        .flatten();
    let mut checked = 0;
    for entry in found {
        let name = entry.file_name().to_str().unwrap();
        let schema = match name {
            "evalctl.toml" | "config.toml" => &config,
            "eval.toml" | "median.toml" | "api.yaml" => &eval,
            _ if name.ends_with(".eval.toml") || name.ends_with(".eval.yaml") => &eval,
            _ if name.ends_with(".toml")
                && entry.path().parent().unwrap().ends_with("harnesses") =>
            {
                &harness
            }
            _ => continue,
        };
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let value: Value = if name.ends_with("toml") {
            toml::from_str(&text).unwrap()
        } else {
            serde_saphyr::from_str(&text).unwrap()
        };
        schema
            .validate(&value)
            .unwrap_or_else(|error| panic!("{}: {error}", entry.path().display()));
        checked += 1;
    }
    assert!(checked >= 5);
}

#[test]
fn the_eval_schema_rejects_what_the_reader_does() {
    let schema = JsonSchema::new(printed("eval")).unwrap();
    for text in [
        "promt = 'x'",
        "runs = 0",
        "[[checks]]\nrun = 'a'\nfile = 'b'",
        "[[checks]]\nfrozen = ['a']\nexit = 1",
    ] {
        assert!(
            schema.validate(&toml::from_str(text).unwrap()).is_err(),
            "{text}"
        );
    }
}
