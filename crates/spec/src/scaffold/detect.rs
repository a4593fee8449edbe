//! Finds a project's test suites, and what each needs installed.

use std::path::Path;

use anyhow::Result;
use evalctl_base::tree::Tree;

use super::compose::TestService;
use super::suite::Suite;
use super::{PLAIN_CONFIG, Scaffold, install};
use crate::read::folders::Skip;
use crate::read::{Depth, Reader};
use crate::{CONFIG_FILE, Runner};

/// A folder with none of these at its top is not read at all.
const MARKERS: [&str; 12] = [
    "package.json",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "pytest.ini",
    "tox.ini",
    "requirements.txt",
    "conftest.py",
    "manage.py",
    "Cargo.toml",
    "go.mod",
    "tests",
];

/// The plain test runs of the project in `folder`, if it is of a kind that we know.
pub fn detected(folder: &Path) -> Result<Option<Scaffold>> {
    let Ok(folder) = folder.canonicalize() else {
        return Ok(None);
    };
    let is_marker = |name: &str| MARKERS.contains(&name) || is_python_test(name);
    if !folder
        .read_dir()?
        .flatten()
        .any(|entry| is_marker(&entry.file_name().to_string_lossy()))
    {
        return Ok(None);
    }
    let reader = Reader::new(folder.clone(), None, Depth::Full);
    let is_dependency = |path: &str| {
        ["node_modules", ".venv", "venv", "target"]
            .contains(&path.rsplit('/').next().unwrap_or(path))
    };
    let tree = reader.visible_folder(
        &folder,
        &reader.place(&folder),
        &Skip {
            key: String::new(),
            test: &is_dependency,
            gitignore: true,
        },
    );
    let service = TestService::find(&reader, &folder);
    reader.finish()?;
    let mut scaffold = Scaffold::default();
    for (index, suite) in suites(&tree.unwrap_or_default()).iter().enumerate() {
        // The service is taken to hold the first suite, and any other whose runner it starts.
        let service = service
            .as_ref()
            .filter(|service| index == 0 || service.runs(&suite.runner));
        scaffold.files.add_file(
            format!("evals/{}.eval.toml", suite.kind),
            suite.plain_run(service),
        );
        scaffold.detected.push(suite.kind.to_owned());
    }
    scaffold.files.add_file(CONFIG_FILE, PLAIN_CONFIG);
    scaffold.next = vec![
        "read the files under evals/, and mend what was guessed wrong".into(),
        "run `evalctl run`; `--tag unit` chooses a category, and words after `--` go to the runner"
            .into(),
    ];
    if scaffold.detected.is_empty() {
        return Ok(None);
    }
    Ok(Some(scaffold))
}

pub fn suites(tree: &Tree) -> Vec<Suite> {
    let mut suites = Vec::new();
    suites.extend(python(tree));
    suites.extend(javascript(tree));
    suites.extend(cargo(tree));
    suites.extend(go(tree));
    suites
}

pub(super) fn text(tree: &Tree, path: &str) -> String {
    tree.file(path)
        .map(|bytes| crate::syntax::with_unix_line_ends(&evalctl_base::text::decode(bytes)))
        .unwrap_or_default()
}

fn paths(tree: &Tree, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    tree.files()
        .map(|(path, _)| path)
        .filter(|path| is_wanted(path))
        .map(str::to_owned)
        .collect()
}

fn is_python_test(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with("test_") && name.ends_with(".py") || name.ends_with("_test.py")
}

fn python(tree: &Tree) -> Option<Suite> {
    let is_django = tree.file("manage.py").is_some();
    let tests = paths(tree, |path| {
        is_python_test(path) || is_django && path.ends_with("/tests.py")
    });
    let pyproject = text(tree, "pyproject.toml");
    if tests.is_empty()
        && !is_django
        && !pyproject.contains("pytest")
        && tree.file("pytest.ini").is_none()
    {
        return None;
    }
    let mut suite = Suite {
        kind: "pytest",
        image: install::python_image(tree),
        setup: install::python(tree),
        ..Suite::default()
    };
    if is_django {
        suite.kind = "django";
        suite.setup.push(
            "python3 -c 'import django, pytest_django' || pip install django pytest-django".into(),
        );
        let manage = text(tree, "manage.py");
        // The line reads `setdefault("DJANGO_SETTINGS_MODULE", "app.settings")`.
        let settings = manage
            .split_once("DJANGO_SETTINGS_MODULE")
            .and_then(|(_, rest)| rest.split(['"', '\'']).nth(2));
        suite
            .env
            .extend(settings.map(|module| ("DJANGO_SETTINGS_MODULE", module.to_owned())));
        if tests.iter().any(|path| path.ends_with("/tests.py")) {
            // Django names its test files `tests.py`, which pytest does not collect by default.
            suite.args = vec![
                "-o".into(),
                "python_files=tests.py test_*.py *_test.py".into(),
            ];
        }
    }
    let marked = super::markers::of_tests(tree, &tests);
    Some(Suite {
        tests,
        marked,
        ..suite
    })
}

fn javascript(tree: &Tree) -> Vec<Suite> {
    let Ok(package) = serde_json::from_str::<serde_json::Value>(&text(tree, "package.json")) else {
        return Vec::new();
    };
    let uses = |name: &str| {
        ["dependencies", "devDependencies"]
            .iter()
            .any(|list| package[list].get(name).is_some())
    };
    let script = package["scripts"]["test"].as_str().unwrap_or_default();
    let install = install::javascript(tree, &package);
    let is_test = |path: &str| {
        path.contains(".test.") || path.contains(".spec.") || path.contains("__tests__/")
    };
    let suite = |runner: Runner| Suite {
        kind: runner.name(),
        runner,
        image: install::node_image(tree, &package),
        setup: vec![install.clone()],
        tests: paths(tree, is_test),
        ..Suite::default()
    };
    // The `test` script decides. Only when it names no runner do the dependencies.
    let is_run = |name: &str| {
        let names_one = ["jest", "vitest", "mocha"]
            .iter()
            .any(|it| script.contains(it));
        script.contains(name) || uses(name) && !names_one
    };
    let runners = [
        (is_run("vitest"), Runner::Vitest),
        (is_run("jest"), Runner::Jest),
        (is_run("mocha"), Runner::Mocha),
        (script.contains("node --test"), Runner::Node),
    ];
    let mut suites = Vec::new();
    if let Some((_, runner)) = runners.into_iter().find(|(is_used, _)| *is_used) {
        suites.push(suite(runner));
    }
    if let Some(mocha) = suites.iter_mut().find(|it| it.runner == Runner::Mocha) {
        mocha.args = mocha_arguments(&package["scripts"]);
        mocha.tests = paths(tree, |path| is_test(path) || path.starts_with("test/"));
    }
    if uses("next") {
        // A Next.js project gets its build checked, even if it has no tests.
        let tested = suites.pop().unwrap_or_else(|| Suite {
            tests: Vec::new(),
            ..suite(Runner::Node)
        });
        let env = vec![("NEXT_TELEMETRY_DISABLED", "1".into())];
        suites.push(Suite {
            kind: "nextjs",
            build: Some("npx next build"),
            env,
            ..tested
        });
    }
    if uses("@playwright/test") {
        let is_playwright = |path: &String| text(tree, path).contains("@playwright/test");
        // Browser tests are named like the others, and only their import tells them apart.
        for other in &mut suites {
            other.tests.retain(|path| !is_playwright(path));
        }
        let mut browser = suite(Runner::Playwright);
        browser.tests.retain(is_playwright);
        browser
            .setup
            .push("npx playwright install --with-deps".into());
        browser
            .env
            .push(("PLAYWRIGHT_BROWSERS_PATH", "/opt/playwright".into()));
        suites.push(browser);
    }
    suites
}

/// The words after `mocha` in the first script that starts it, but for those that choose a reporter
/// or stop it early. Many projects keep all of Mocha's settings there.
fn mocha_arguments(scripts: &serde_json::Value) -> Vec<String> {
    let others = scripts.as_object().into_iter().flat_map(|it| it.values());
    let lines = [&scripts["test"]]
        .into_iter()
        .chain(others)
        .filter_map(|it| it.as_str());
    let is_mocha = |word: &String| word.ends_with("mocha");
    let mut commands = lines.filter_map(shlex::split);
    let command = commands
        .find(|words| words.iter().any(is_mocha))
        .unwrap_or_default();
    let mut words = command
        .into_iter()
        .skip_while(|word| !is_mocha(word))
        .skip(1);
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        match word.as_str() {
            "&&" | "||" | ";" | "|" => break,
            "--reporter" | "-R" => drop(words.next()),
            "--" | "--bail" | "-b" | "--watch" | "-w" => {}
            _ if word.starts_with("--reporter=") => {}
            _ => kept.push(word),
        }
    }
    kept
}

fn cargo(tree: &Tree) -> Option<Suite> {
    tree.file("Cargo.toml")?;
    Some(Suite {
        kind: "cargo",
        runner: Runner::Cargo,
        image: Some(install::rust_image(tree)),
        has_library: tree.files().any(|(path, _)| path.ends_with("src/lib.rs")),
        setup: vec!["cargo fetch".into()],
        args: if text(tree, "Cargo.toml").contains("[workspace]") {
            vec!["--workspace".into()]
        } else {
            Vec::new()
        },
        tests: paths(tree, |path| {
            path.ends_with(".rs") && text(tree, path).contains("test]")
        }),
        ..Suite::default()
    })
}

fn go(tree: &Tree) -> Option<Suite> {
    tree.file("go.mod")?;
    let tests = paths(tree, |path| path.ends_with("_test.go"));
    Some(Suite {
        kind: "go",
        runner: Runner::Go,
        image: Some(install::go_image(tree)),
        setup: vec!["go mod download".into()],
        tests,
        ..Suite::default()
    })
}
