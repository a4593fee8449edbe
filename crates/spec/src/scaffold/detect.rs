//! Finds a project's test suites, and writes each as a plain test run.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use evalctl_base::tree::Tree;

use super::compose::TestService;
use super::{PLAIN_CONFIG, Scaffold, quoted, quoted_list};
use crate::read::files::{Skip, is_within};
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

/// One runner's tests, and what they need.
#[derive(Default)]
pub struct Suite {
    /// The kind of project, for the file's name.
    pub kind: &'static str,
    pub runner: Runner,
    image: Option<&'static str>,
    setup: Vec<String>,
    env: Vec<(&'static str, String)>,
    /// For every run of it.
    pub args: Vec<String>,
    /// Its test files.
    pub tests: Vec<String>,
    /// A command that must pass beside the tests.
    build: Option<&'static str>,
    /// Cargo refuses `--lib` without one.
    has_library: bool,
}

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
        },
    );
    let service = TestService::find(&reader, &folder);
    reader.finish()?;
    let mut scaffold = Scaffold::default();
    for (index, suite) in suites(&tree.unwrap_or_default()).iter().enumerate() {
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
    Ok((!scaffold.detected.is_empty()).then_some(scaffold))
}

pub fn suites(tree: &Tree) -> Vec<Suite> {
    python(tree)
        .into_iter()
        .chain(javascript(tree))
        .chain(cargo(tree))
        .chain(go(tree))
        .collect()
}

fn text(tree: &Tree, path: &str) -> String {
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
        let settings = manage
            .split_once("DJANGO_SETTINGS_MODULE")
            .and_then(|(_, rest)| rest.split(['"', '\'']).nth(2));
        suite
            .env
            .extend(settings.map(|module| ("DJANGO_SETTINGS_MODULE", module.to_owned())));
        if tests.iter().any(|path| path.ends_with("/tests.py")) {
            suite.args = vec![
                "-o".into(),
                "python_files=tests.py test_*.py *_test.py".into(),
            ];
        }
    }
    Some(Suite { tests, ..suite })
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
    let is_run = |name: &str| {
        script.contains(name)
            || uses(name) && !script.contains("jest") && !script.contains("vitest")
    };
    let runners = [
        (is_run("vitest"), Runner::Vitest),
        (is_run("jest"), Runner::Jest),
        (script.contains("node --test"), Runner::Node),
    ];
    let mut suites: Vec<_> = runners
        .into_iter()
        .find(|(found, _)| *found)
        .map(|(_, runner)| suite(runner))
        .into_iter()
        .collect();
    if uses("next") {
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
        suites
            .iter_mut()
            .for_each(|suite| suite.tests.retain(|path| !is_playwright(path)));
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

/// The category that a test's folder names, and that folder.
fn category(path: &str) -> Option<(&'static str, &str)> {
    path.match_indices('/')
        .find_map(|(end, _)| match path[..end].rsplit('/').next()? {
            "integration" | "integration_tests" | "integration-tests" => {
                Some(("integration", &path[..end]))
            }
            "e2e" | "end_to_end" | "end-to-end" => Some(("e2e", &path[..end])),
            _ => None,
        })
}

impl Suite {
    /// The keys of `[environment]` but the workspace.
    pub fn environment(&self) -> String {
        let mut keys = self
            .image
            .map(|image| format!("image = {}\n", quoted(image)))
            .unwrap_or_default();
        keys += &format!("setup = {}\n", quoted_list(&self.setup));
        if !self.env.is_empty() {
            let pairs: Vec<_> = self
                .env
                .iter()
                .map(|(name, value)| format!("{name} = {}", quoted(value)))
                .collect();
            keys += &format!("env = {{ {} }}\n", pairs.join(", "));
        }
        keys
    }

    /// The arguments that run only these files or folders.
    pub fn selecting(&self, paths: &[&str]) -> Vec<String> {
        let one = |path: &&str| match (&self.runner, path.rsplit_once('/')) {
            (Runner::Go, folder) if path.ends_with(".go") => {
                format!("./{}", folder.map_or("", |(folder, _)| folder))
            }
            (Runner::Go, _) => format!("./{path}/..."),
            (Runner::Cargo, _) => {
                let below = path.split_once("tests/").map_or(*path, |(_, below)| below);
                format!(
                    "--test={}",
                    below
                        .split('/')
                        .next()
                        .unwrap_or(below)
                        .trim_end_matches(".rs")
                )
            }
            _ => (*path).to_owned(),
        };
        paths
            .iter()
            .map(one)
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    /// Each category with its arguments. Between them they run every test, and `unit` takes what no other does.
    fn categories(&self) -> Vec<(&'static str, Vec<String>)> {
        if self.runner == Runner::Playwright {
            return vec![("e2e", Vec::new())];
        }
        if self.runner == Runner::Cargo {
            return self.cargo_categories();
        }
        let folders: indexmap::IndexSet<_> = self
            .tests
            .iter()
            .filter_map(|path| category(path))
            .collect();
        let rest: Vec<_> = self
            .tests
            .iter()
            .map(String::as_str)
            .filter(|path| category(path).is_none())
            .collect();
        let unit = match self.runner {
            Runner::Go if folders.is_empty() => vec!["./...".into()],
            _ if folders.is_empty() => Vec::new(),
            Runner::Pytest => folders
                .iter()
                .map(|(_, folder)| format!("--ignore={folder}"))
                .collect(),
            Runner::Vitest => folders
                .iter()
                .map(|(_, folder)| format!("--exclude={folder}/**"))
                .collect(),
            Runner::Jest => {
                let ignored = folders
                    .iter()
                    .map(|(_, folder)| *folder)
                    .chain(["node_modules"]);
                ignored
                    .map(|folder| format!("--testPathIgnorePatterns=/{folder}/"))
                    .collect()
            }
            _ => self.selecting(&rest),
        };
        let has_unit = !rest.is_empty() || folders.is_empty() && self.build.is_none();
        let mut categories: Vec<_> = has_unit.then_some(("unit", unit)).into_iter().collect();
        for name in ["integration", "e2e"] {
            let own: Vec<_> = folders
                .iter()
                .filter(|(category, _)| *category == name)
                .map(|(_, folder)| *folder)
                .collect();
            let files = self
                .tests
                .iter()
                .map(String::as_str)
                .filter(|path| own.iter().any(|folder| is_within(path, folder)));
            let chosen = if self.runner == Runner::Node {
                files.collect()
            } else {
                own.clone()
            };
            categories.extend((!own.is_empty()).then(|| (name, self.selecting(&chosen))));
        }
        categories
    }

    fn cargo_categories(&self) -> Vec<(&'static str, Vec<String>)> {
        let (outer, inner): (Vec<_>, Vec<_>) =
            self.tests.iter().partition(|path| is_within(path, "tests"));
        match (inner.is_empty(), outer.is_empty()) {
            (_, true) => vec![("unit", Vec::new())],
            (true, false) => vec![("integration", Vec::new())],
            (false, false) => {
                let targets = self
                    .has_library
                    .then(|| "--lib".into())
                    .into_iter()
                    .chain(["--bins".into()])
                    .collect();
                vec![("unit", targets), ("integration", vec!["--test=*".into()])]
            }
        }
    }

    fn plain_run(&self, service: Option<&TestService>) -> String {
        let mut file = format!(
            "# With no prompt, these evals are plain test runs.\nname = {}\n\n",
            quoted(self.kind)
        );
        file += "[environment]\nworkspace = { path = \"..\", exclude = [\"**/node_modules\", \".venv\", \"venv\"] }\n";
        file += &service.map_or_else(|| self.environment(), TestService::environment);
        let placed = service
            .map(|service| service.check_keys(&self.runner))
            .unwrap_or_default();
        let mut eval = |name: &str, check: String| {
            let _ = write!(
                file,
                "\n[[evals]]\nname = \"{name}\"\ntags = [\"{name}\"]\n\n[[evals.checks]]\n{check}"
            );
        };
        for (name, own) in self.categories() {
            let args = [self.args.clone(), own].concat();
            let args = if args.is_empty() {
                String::new()
            } else {
                format!("args = {}\n", quoted_list(&args))
            };
            eval(
                name,
                format!("tests = \"{}\"\n{args}{placed}", self.runner.name()),
            );
        }
        if let Some(build) = self.build {
            let placed = service
                .map(|service| format!("service = {}\n", quoted(&service.name)))
                .unwrap_or_default();
            eval("build", format!("run = {}\n{placed}", quoted(build)));
        }
        file
    }
}
