//! Finds a project's test suites, and what each needs installed.

use std::path::Path;

use anyhow::Result;
use evalctl_base::tree::Tree;

use super::compose::TestService;
use super::suite::Suite;
use super::{PLAIN_CONFIG, Scaffold};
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
    let lists = [
        "requirements.txt",
        "requirements-dev.txt",
        "requirements-test.txt",
        "requirements/local.txt",
        "requirements/dev.txt",
    ];
    let lists = lists.into_iter().filter(|list| tree.file(list).is_some());
    let mut suite = Suite {
        kind: "pytest",
        setup: lists.map(|list| format!("pip install -r {list}")).collect(),
        ..Suite::default()
    };
    if pyproject.contains("[build-system]") || tree.file("setup.py").is_some() {
        let has = |extra: &&str| {
            pyproject.contains("optional-dependencies")
                && pyproject.contains(&format!("\n{extra} = ["))
        };
        let extra = ["test", "tests", "dev"]
            .into_iter()
            .find(has)
            .map(|extra| format!("[{extra}]"))
            .unwrap_or_default();
        suite.setup.push(format!("pip install -e '.{extra}'"));
    } else if let Some(listed) = dependencies(&pyproject).filter(|listed| !listed.is_empty()) {
        suite.setup.push(format!("pip install {listed}"));
    }
    suite.setup.push(
        "python3 -c 'import pytest, pytest_cov' || pip install pytest pytest-cov pytest-xdist"
            .into(),
    );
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

/// The `dependencies` of a project that is not a package, as shell words.
fn dependencies(pyproject: &str) -> Option<String> {
    let table: toml::Table = pyproject.parse().ok()?;
    let listed = table.get("project")?.get("dependencies")?.as_array()?;
    shlex::try_join(listed.iter().filter_map(toml::Value::as_str)).ok()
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
    let installers = [
        ("pnpm-lock.yaml", "npx --yes pnpm install --frozen-lockfile"),
        ("yarn.lock", "npx --yes yarn install --frozen-lockfile"),
        ("package-lock.json", "npm ci"),
    ];
    let install = installers
        .iter()
        .find(|(lock, _)| tree.file(lock).is_some())
        .map_or("npm install", |(_, command)| command);
    let is_test = |path: &str| {
        path.contains(".test.") || path.contains(".spec.") || path.contains("__tests__/")
    };
    let suite = |runner: Runner| Suite {
        kind: runner.name(),
        runner,
        setup: vec![install.into()],
        tests: paths(tree, is_test),
        ..Suite::default()
    };
    // The `test` script decides. Only when it names no runner do the dependencies.
    let is_run = |name: &str| {
        script.contains(name)
            || uses(name) && !script.contains("jest") && !script.contains("vitest")
    };
    let runners = [
        (is_run("vitest"), Runner::Vitest),
        (is_run("jest"), Runner::Jest),
        (script.contains("node --test"), Runner::Node),
    ];
    let mut suites = Vec::new();
    if let Some((_, runner)) = runners.into_iter().find(|(is_used, _)| *is_used) {
        suites.push(suite(runner));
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

fn cargo(tree: &Tree) -> Option<Suite> {
    tree.file("Cargo.toml")?;
    Some(Suite {
        kind: "cargo",
        runner: Runner::Cargo,
        image: Some("rust:1"),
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
        image: Some("golang:1"),
        setup: vec!["go mod download".into()],
        tests,
        ..Suite::default()
    })
}
