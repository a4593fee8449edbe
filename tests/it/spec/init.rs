//! `evalctl init`.

use evalctl_spec::{CheckKind, Ready, TestsCheck};

use super::*;

fn tests_check(eval: &Eval) -> &TestsCheck {
    match &eval.checks().next().unwrap().kind {
        CheckKind::Tests(tests) => tests,
        other => panic!("{other:?}"),
    }
}

fn initialised(files: &[(&str, &str)]) -> Project {
    let project = Project::new();
    for (path, content) in files {
        project.write(path, content);
    }
    project.evalctl(&["init"]).expect_exit(0);
    project
}

#[test]
fn the_starter_is_valid_and_is_never_overwritten() {
    let project = initialised(&[]);
    assert_lines(&warnings(&project, &[]), &[]);
    project.write("evals/greeting.eval.toml", "mine");
    project
        .evalctl(&["init"])
        .expect_exit(2)
        .expect_stderr("exists already");
    assert_eq!(project.read("evals/greeting.eval.toml"), "mine");
}

#[test]
fn test_suites_become_plain_runs_by_category() {
    type Files<'a> = &'a [(&'a str, &'a str)];
    let django = "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'site.settings')";
    let projects: [(Files, &[&str]); 7] = [
        (
            &[("tests/test_a.py", ""), ("tests/integration/test_b.py", "")],
            &[
                "pytest / unit: pytest --ignore=tests/integration",
                "pytest / integration: pytest tests/integration",
            ],
        ),
        (
            &[("manage.py", django), ("shop/tests.py", "")],
            &["django / unit: pytest -o python_files=tests.py"],
        ),
        (
            &[
                ("package.json", r#"{"devDependencies": {"jest": "1"}}"#),
                ("e2e/a.test.js", ""),
            ],
            &["jest / e2e: jest e2e"],
        ),
        (
            &[
                ("package.json", r#"{"scripts": {"test": "vitest"}}"#),
                ("a.test.ts", ""),
            ],
            &["vitest / unit: vitest"],
        ),
        (
            &[
                (
                    "package.json",
                    r#"{"dependencies": {"next": "1", "jest": "1", "@playwright/test": "1"}}"#,
                ),
                ("a.test.js", ""),
            ],
            &[
                "nextjs / unit: jest",
                "nextjs / build: run",
                "playwright / e2e: playwright",
            ],
        ),
        (
            &[
                ("Cargo.toml", ""),
                ("src/lib.rs", "#[test]"),
                ("tests/a.rs", "#[test]"),
            ],
            &[
                "cargo / unit: cargo --lib --bins",
                "cargo / integration: cargo --test=*",
            ],
        ),
        (
            &[("go.mod", ""), ("a_test.go", "")],
            &["go / unit: go ./..."],
        ),
    ];
    let describe = |eval: &Eval| {
        assert!(!eval.has_prompt() && eval.name.ends_with(&eval.tags[0]));
        match &eval.checks().next().unwrap().kind {
            CheckKind::Tests(tests) => format!(
                "{}: {} {}",
                eval.name,
                tests.runner.name(),
                tests.args.join(" ")
            ),
            other => format!("{}: {}", eval.name, other.key()),
        }
    };
    for (files, expected) in projects {
        let evals = load(&initialised(files), "").evals;
        assert_lines(&evals.iter().map(describe).collect::<Vec<_>>(), expected);
        assert_eq!(evals[0].control.workspace.len(), files.len());
    }
    assert_eq!(
        only_eval(&initialised(projects[1].0)).control.env["DJANGO_SETTINGS_MODULE"],
        "site.settings"
    );
}

#[test]
fn the_test_service_is_inferred_from_the_compose_file() {
    let compose = "services:\n  db: {image: postgres}\n  proxy: {build: proxy}\n  worker: {build: ., volumes: ['.:/app']}\n  \
                   web: {build: ., volumes: ['.:/app:z'], ports: ['8080:8000']}\n";
    let eval = only_eval(&initialised(&[("test_a.py", ""), ("local.yml", compose)]));
    assert_eq!(tests_check(&eval).exec.service.as_deref(), Some("web"));
    assert_eq!(
        eval.control.compose.unwrap().ready,
        Some(Ready::Port {
            host: Some("web".into()),
            port: 8000
        })
    );
}

/// A repository whose last commit fixes `half` and tests it.
pub fn repository_with_a_fix() -> Project {
    let project = Project::new();
    project.git(&["init"]);
    project
        .write("package.json", r#"{"scripts": {"test": "node --test"}}"#)
        .write("old.txt", "");
    project
        .write("half.js", "exports.half = (n) => n;\n")
        .git(&["add", "."]);
    project.git(&["commit", "-m", "Start"]);
    project
        .write("half.js", "exports.half = (n) => n / 2;\n")
        .git(&["rm", "old.txt"]);
    let test = "require('node:test')('halves', () => require('node:assert').equal(require('../half.js').half(4), 2));\n";
    project.write("test/half.test.js", test).git(&["add", "."]);
    project.git(&[
        "commit",
        "-m",
        "Fix \"half\"\n\nIt gave n.\n\nSigned-off-by: evalctl tests <tests@example.com>",
    ]);
    project
}

#[test]
fn the_starter_passes_with_no_key_and_no_engine() {
    let mut project = initialised(&[]);
    let nowhere = format!("unix://{}/no-engine.sock", project.home().display());
    let record = project
        .set_variable("DOCKER_HOST", &nowhere)
        .evalctl(&["run", "--json"])
        .expect_exit(0)
        .json();
    assert_eq!(
        (&record["total"], &record["passed"]),
        (&6.into(), &6.into())
    );
    project
        .evalctl(&["run", "--harness", "none"])
        .expect_exit(1);
}
