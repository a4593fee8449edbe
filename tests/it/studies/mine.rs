//! `evalctl mine`, on repositories that the tests build.

use serde_json::Value;

use crate::score::provider::{Answer, KEY, Provider};
use crate::support::Project;

const LOCAL: [&str; 2] = ["--sandbox", "local"];
const PACKAGE: &str = r#"{"name": "sums", "scripts": {"test": "node --test"}}"#;

pub fn commit(project: &Project, message: &str, files: &[(&str, &str)]) -> String {
    for (path, content) in files {
        project.write(path, content);
    }
    project.git(&["add", "--all", "--", ".", ":!evals", ":!evalctl.toml"]);
    project.git(&["commit", "--allow-empty", "-m", message]);
    project.git(&["rev-parse", "HEAD"]).trim().to_owned()
}

pub fn repository(files: &[(&str, &str)]) -> Project {
    let project = Project::new();
    project.git(&["init", "-b", "main"]);
    commit(&project, "Start", files);
    project
}

/// A test file for `node --test`, in which `it` is the module under test.
pub fn node_test(module: &str, title: &str, claim: &str) -> String {
    format!(
        "const it = require('../{module}');\n\
         require('node:test')('{title}', () => require('node:assert').ok({claim}));\n"
    )
}

pub fn sums() -> Project {
    repository(&[
        ("package.json", PACKAGE),
        ("half.js", "exports.half = (n) => n;\n"),
        ("twice.js", "exports.twice = (n) => 2 * n;\n"),
        (
            "test/twice.test.js",
            &node_test("twice.js", "doubles", "it.twice(2) === 4"),
        ),
    ])
}

pub fn fix_half(project: &Project) -> String {
    commit(
        project,
        "Halving gives the number back\n\nIt should give half. Now it is `exports.half = (n) => divideEvenly(n, 2);` \
         at last.\n\nFixes #12\nSigned-off-by: evalctl tests <tests@example.com>",
        &[
            (
                "half.js",
                "const divideEvenly = (a, b) => a / b;\nexports.half = (n) => divideEvenly(n, 2);\n",
            ),
            (
                "test/half.test.js",
                &node_test("half.js", "halves", "it.half(4) === 2"),
            ),
        ],
    )
}

fn mine(project: &Project, args: &[&str]) -> Value {
    let args = [&["mine", "--json"], args].concat();
    project.evalctl(&args).expect_exit(0).json()
}

fn entry<'a>(mined: &'a Value, list: &str, commit: &str) -> &'a Value {
    let mut entries = mined[list].as_array().unwrap().iter();
    let found = entries.find(|it| it["commit"] == commit);
    found.unwrap_or_else(|| panic!("{commit} is not among the {list}: {mined:#}"))
}

fn reason<'a>(mined: &'a Value, commit: &str) -> &'a str {
    entry(mined, "rejected", commit)["reason"].as_str().unwrap()
}

fn eval_of(project: &Project, mined: &Value, commit: &str) -> String {
    project.read(entry(mined, "tasks", commit)["path"].as_str().unwrap())
}

fn prompt_of(eval: &str) -> String {
    let table: toml::Table = eval.parse().unwrap();
    table["prompt"].as_str().unwrap().to_owned()
}

/// Every task passes with its solution, fails with no work, and is clean under `verify`.
fn expect_sound(project: &Project, flags: &[&str]) {
    let run =
        |harness| project.evalctl(&[&["run", "--json", "--harness", harness], flags].concat());
    run("solution").expect_exit(0);
    let idle = run("none").expect_exit(1).json();
    assert_eq!(idle["failed"], idle["total"], "{idle:#}");
    project
        .evalctl(&[&["verify"], flags].concat())
        .expect_exit(0);
}

#[test]
fn each_commit_is_a_proved_task_or_has_a_reason() {
    let project = sums();
    let fix = fix_half(&project);
    let prose = commit(&project, "Explain", &[("README.md", "Sums.\n")]);
    let refactoring = commit(
        &project,
        "Tidy",
        &[
            ("twice.js", "exports.twice = (n) => n + n;\n"),
            (
                "test/more.test.js",
                &node_test("twice.js", "doubles zero", "it.twice(0) === 0"),
            ),
        ],
    );

    project.git(&["mv", "half.js", "halve.js"]);
    let rename = commit(
        &project,
        "The module has the wrong name",
        &[(
            "test/half.test.js",
            &node_test("halve.js", "halves", "it.half(4) === 2"),
        )],
    );

    // The test and its fix come in separate commits, so only the merge is a task.
    project.git(&["checkout", "-b", "side"]);
    let test = node_test("twice.js", "doubles text", "it.twice('2') === 4");
    let test_alone = commit(
        &project,
        "Doubling text repeats it",
        &[("test/text.test.js", &test)],
    );
    commit(
        &project,
        "Read text as a number",
        &[("twice.js", "exports.twice = (n) => n * 2;\n")],
    );
    project.git(&["checkout", "main"]);
    project.git(&["merge", "--no-ff", "-m", "Merge side", "side"]);
    let merge = project.git(&["rev-parse", "HEAD"]).trim().to_owned();

    let wrecking = commit(
        &project,
        "Add thirds",
        &[
            (
                "twice.js",
                "exports.twice = (n) => n;\nexports.third = (n) => n / 3;\n",
            ),
            (
                "test/third.test.js",
                &node_test("twice.js", "divides", "it.third(3) === 1"),
            ),
        ],
    );

    let mined = mine(&project, &LOCAL);
    assert_eq!(mined["tasks"].as_array().unwrap().len(), 3, "{mined:#}");
    let task = entry(&mined, "tasks", &fix);
    assert!(
        task["fail_to_pass"][0]
            .as_str()
            .unwrap()
            .ends_with("halves")
    );
    assert!(
        task["pass_to_pass"][0]
            .as_str()
            .unwrap()
            .ends_with("doubles")
    );
    assert_eq!(reason(&mined, &prose), "it changes no test");
    assert_eq!(reason(&mined, &test_alone), "it changes no code but tests");
    assert!(reason(&mined, &refactoring).starts_with("no test fails on its parent"));
    assert_eq!(
        reason(&mined, &wrecking),
        "it breaks a test that passed before"
    );

    let prompt = prompt_of(&eval_of(&project, &mined, &fix));
    assert!(prompt.contains("It should give half."), "{prompt}");
    for secret in ["divideEvenly", "#12", "example.com", "=== 2"] {
        assert!(!prompt.contains(secret), "{prompt}");
    }
    assert!(eval_of(&project, &mined, &rename).contains("a new file `halve.js`"));
    assert!(eval_of(&project, &mined, &merge).contains("Doubling text repeats it"));
    expect_sound(&project, &LOCAL);

    // A second run looks only at what is new, and keeps what the user has edited.
    let path = task["path"].as_str().unwrap();
    project.append(path, "# Mine.\n");
    commit(&project, "More prose", &[("README.md", "More.\n")]);
    let again = mine(&project, &LOCAL);
    assert_eq!(
        (&again["examined"], &again["tasks"]),
        (&1.into(), &mined["tasks"])
    );
    assert!(project.read(path).ends_with("# Mine.\n"));
}

#[test]
fn a_fix_that_wrecks_another_module_or_edits_the_tests_fails() {
    let project = sums();
    fix_half(&project);
    let mined = mine(&project, &LOCAL);
    assert_eq!(mined["written"][0], "evalctl.toml");
    let with_agent = |script: &str| {
        let settings =
            format!("include = ['evals']\nharness = 'a'\n[harnesses.a]\ncommand = {script:?}");
        project.write("evalctl.toml", settings);
        project.evalctl(&["run", "--sandbox", "local"])
    };
    let right = "echo 'exports.half = (n) => n * 0.5' > half.js";
    with_agent(&format!(
        "test ! -e test/half.test.js && ! git log --all | grep -q Halving && {right}"
    ))
    .expect_exit(0);
    with_agent(&format!(
        "{right}; echo 'exports.twice = () => 0' > twice.js; rm test/twice.test.js"
    ))
    .expect_exit(1)
    .expect_stdout("doubles");
}

#[test]
fn a_flaky_test_proves_nothing_and_fails_no_task() {
    let project = sums();
    // It counts its runs outside the workspace, and passes in one of four.
    let counter = project.home().join("counter");
    let flaky = format!(
        "(fs => {{ fs.appendFileSync({counter:?}, 'x'); return fs.statSync({counter:?}).size % 4 === 2 }})(require('fs'))"
    );
    let lucky = commit(
        &project,
        "Luck",
        &[
            ("twice.js", "exports.twice = (n) => n + n;\n"),
            (
                "test/luck.test.js",
                &node_test("twice.js", "is lucky", &flaky),
            ),
        ],
    );
    let flags = ["--sandbox", "local", "--jobs", "1"];
    let mined = mine(&project, &flags);
    assert_eq!(
        reason(&mined, &lucky),
        "the tests that it seemed to fix are flaky"
    );

    let fix = fix_half(&project);
    let mined = mine(&project, &flags);
    assert_eq!(
        entry(&mined, "tasks", &fix)["fail_to_pass"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert!(eval_of(&project, &mined, &fix).contains("may_fail = [\"is lucky\"]"));
    project
        .evalctl(&[
            "run",
            "--sandbox",
            "local",
            "--harness",
            "solution",
            "--runs",
            "4",
        ])
        .expect_exit(0);
}

#[test]
fn tests_inside_rust_sources_are_hidden_and_put_back() {
    let source = |body: &str, tests: &str| {
        format!(
            "pub fn half(n: u32) -> u32 {{\n    {body}\n}}\n\n#[cfg(test)]\nmod tests {{\n    #[test]\n    fn keeps_zero() {{\n        assert_eq!(super::half(0), 0);\n    }}\n{tests}}}\n"
        )
    };
    let mut project = repository(&[
        (
            "Cargo.toml",
            "[package]\nname = \"sums\"\nversion = \"0.1.0\"\nedition = \"2021\"\n",
        ),
        ("src/lib.rs", &source("n", "")),
    ]);
    let test =
        "    #[test]\n    fn halves_four() {\n        assert_eq!(super::half(4), 2);\n    }\n";
    let fix = commit(
        &project,
        "Halving does nothing",
        &[("src/lib.rs", &source("n / 2", test))],
    );
    // This one's tests do not even build on its parent.
    let new_test =
        "    #[test]\n    fn doubles() {\n        assert_eq!(super::twice(4), 8);\n    }\n";
    let with_twice = "pub fn twice(n: u32) -> u32 {\n    n * 2\n}\n\n".to_owned()
        + &source("n / 2", &format!("{test}{new_test}"));
    commit(&project, "Allow doubling", &[("src/lib.rs", &with_twice)]);
    // The compiler itself, since its installer's stand-ins need the user's home.
    let tools = std::path::Path::new(env!("CARGO")).parent().unwrap();
    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    project.set_variable("PATH", &path);

    let mined = mine(&project, &LOCAL);
    assert_eq!(
        entry(&mined, "tasks", &fix)["fail_to_pass"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    project
        .evalctl(&["run", "--sandbox", "local", "--harness", "solution"])
        .expect_exit(0);
    project
        .evalctl(&["run", "--sandbox", "local", "--harness", "none"])
        .expect_exit(1)
        .expect_stdout("halves_four")
        .expect_stdout("2 attempts: 0 passed, 2 failed");
}

#[test]
fn a_model_rewrites_the_prompt_unless_it_gives_the_fix_away() {
    for (reply, is_used) in [
        ("`half(4)` gives 4, and not 2.", true),
        ("Call divideEvenly.", false),
    ] {
        let provider = Provider::start(move |_, _| Answer::Text(reply.into()));
        let mut project = sums();
        let fix = fix_half(&project);
        project.write("evalctl.toml", provider.settings("openai"));
        project.set_variable("JUDGE_KEY", KEY);
        let mined = mine(&project, &LOCAL);
        let prompt = prompt_of(&eval_of(&project, &mined, &fix));
        assert_eq!(prompt.contains(reply), is_used, "{prompt}");
        assert_eq!(
            prompt.contains("It should give half."),
            !is_used,
            "{prompt}"
        );
    }
}

#[test]
fn init_proves_one_commit() {
    let project = sums();
    fix_half(&project);
    let init =
        |revision| project.evalctl(&["init", "--sandbox", "local", "--from-commit", revision]);
    init("HEAD~1").expect_exit(2).expect_stderr("has no parent");
    init("nowhere")
        .expect_exit(2)
        .expect_stderr("git knows no commit");
    init("HEAD")
        .expect_exit(0)
        .expect_stdout("evals/halving-gives-the-number-back-");
    expect_sound(&project, &LOCAL);
}

#[test]
fn an_environment_that_cannot_be_built_is_told_once_and_tried_again() {
    let project = sums();
    fix_half(&project);
    let test = node_test("twice.js", "divides", "it.third(3) === 1");
    let source = "exports.twice = (n) => 2 * n;\nexports.third = (n) => n / 3;\n";
    commit(
        &project,
        "Add thirds",
        &[("twice.js", source), ("test/third.test.js", &test)],
    );
    project.write(
        "evalctl.toml",
        "[environments.mine]\nsetup = 'echo no compiler >&2; exit 3'\n",
    );
    let failed = project
        .evalctl(&["mine", "--sandbox", "local"])
        .expect_exit(2)
        .all();
    assert_eq!(
        failed.matches("under [environments.mine]").count(),
        1,
        "{failed}"
    );
    assert!(failed.contains("no compiler"), "{failed}");

    project.write("evalctl.toml", "[environments.mine]\nsetup = 'true'\n");
    assert_eq!(mine(&project, &LOCAL)["tasks"].as_array().unwrap().len(), 2);
}

mod with_engine {
    use super::*;

    #[test]
    fn a_package_of_a_monorepo_is_installed_once_for_each_state_of_its_dependencies() {
        let manifest = |dependencies: &str| {
            format!(
                r#"{{"name": "sums", "scripts": {{"test": "mocha"}}, "devDependencies": {{"mocha": "11.7.5"{dependencies}}}}}"#
            )
        };
        let test = |title: &str, claim: &str| {
            format!(
                "const sums = require('../index.js');\nit('{title}', () => require('assert').ok({claim}));\n"
            )
        };
        let project = repository(&[
            ("README.md", "Several packages.\n"),
            ("packages/sums/package.json", &manifest("")),
            ("packages/sums/index.js", "exports.zero = 0;\n"),
            (
                "packages/sums/test/zero.js",
                &test("has zero", "sums.zero === 0"),
            ),
        ]);
        let mut source = "exports.zero = 0;\n".to_owned();
        let mut add = |name: &str, value: &str, claim: &str, manifest: String| {
            source += &format!("exports.{name} = {value};\n");
            let files = [
                ("packages/sums/index.js", source.as_str()),
                ("packages/sums/package.json", &manifest),
                (
                    &format!("packages/sums/test/{name}.js"),
                    &test(&format!("has {name}"), claim),
                ),
            ];
            commit(&project, &format!("There is no {name}"), &files)
        };
        add("unit", "1", "sums.unit === 1", manifest(""));
        add("pair", "2", "sums.pair === 2", manifest(""));
        let with_dependency = manifest(r#", "is-number": "7.0.0""#);
        let needs = add(
            "isNumeric",
            "require('is-number')",
            "sums.isNumeric('1')",
            with_dependency,
        );

        let finished = project.evalctl(&["mine", "--json"]).expect_exit(0);
        let mined = finished.json();
        assert_eq!(mined["tasks"].as_array().unwrap().len(), 3, "{mined:#}");
        let eval = eval_of(&project, &mined, &needs);
        assert!(
            eval.contains("dir = \"packages/sums\"") && eval.contains("`isNumeric` in"),
            "{eval}"
        );
        expect_sound(&project, &[]);

        project.write("AGENTS.md", "Keep every function short.\n");
        let record = project
            .evalctl(&["run", "--try", "AGENTS.md", "--rehearse", "--json"])
            .json();
        assert_eq!(
            (&record["passed"], &record["settings"]["suite"]),
            (&6.into(), &true.into())
        );
        let warnings = record["warnings"].to_string();
        assert!(warnings.contains("3 of"), "{warnings}");

        let states = mined["tasks"].as_array().unwrap().iter().map(|task| {
            let eval: toml::Table = project
                .read(task["path"].as_str().unwrap())
                .parse()
                .unwrap();
            let environment = &eval["environment"];
            (
                environment["workspace"]["setup_ref"].to_string(),
                environment.get("files").is_some(),
            )
        });
        assert_eq!(std::collections::BTreeSet::from_iter(states).len(), 2);
    }
}
