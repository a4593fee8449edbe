//! How a project says that it is to be installed, and on which version of its language.

use evalctl_base::tree::Tree;
use regex::Regex;
use serde_json::Value;

use super::detect::text;

/// The versions in the stock image.
const STOCK_PYTHON: u32 = 11;
const STOCK_NODE: u32 = 24;

/// The usual names of the extra or group that tests need, the narrowest first.
const TEST_GROUPS: [&str; 4] = ["test", "tests", "testing", "dev"];

const REQUIREMENTS: [&str; 11] = [
    "requirements.txt",
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements-test.txt",
    "requirements_test.txt",
    "test-requirements.txt",
    "requirements/local.txt",
    "requirements/dev.txt",
    "requirements/test.txt",
    "requirements/tests.txt",
];

/// Where a lock file is written out for pip.
const EXPORTED: &str = r#""${TMPDIR:-/tmp}/locked.txt""#;

/// The commands that install a Python project for its tests.
pub fn python(tree: &Tree) -> Vec<String> {
    let pyproject = text(tree, "pyproject.toml");
    let settings = toml::Value::Table(pyproject.parse().unwrap_or_default());
    let first_of = |path: &[&str]| {
        let table = path
            .iter()
            .try_fold(&settings, |table, key| table.get(key))?;
        TEST_GROUPS
            .into_iter()
            .find(|name| table.get(name).is_some())
    };
    let extra = first_of(&["project", "optional-dependencies"]);
    let group = first_of(&["dependency-groups"]);
    let option =
        |flag: &str, name: Option<&str>| name.map(|it| format!(" {flag} {it}")).unwrap_or_default();
    let has = |path: &str| tree.file(path).is_some();

    // Each tool only writes out its lock file, so that all is installed where `python3` finds it.
    let export = if has("uv.lock") {
        let chosen = option("--extra", extra) + &option("--no-default-groups --group", group);
        Some((
            "uv",
            format!("uv export --quiet --frozen --no-hashes{chosen} -o {EXPORTED}"),
        ))
    } else if has("poetry.lock") {
        let export =
            format!("poetry export --without-hashes --all-groups --all-extras -o {EXPORTED}");
        Some(("poetry poetry-plugin-export", export))
    } else if has("pdm.lock") {
        Some(("pdm", format!("pdm export --without-hashes -o {EXPORTED}")))
    } else if has("Pipfile.lock") {
        Some(("pipenv", format!("pipenv requirements --dev > {EXPORTED}")))
    } else {
        None
    };
    let is_locked = export.is_some();
    let mut setup = Vec::new();
    if let Some((tool, export)) = export {
        setup.push(format!(
            "pip install --quiet {tool} && {export} && pip install -r {EXPORTED}"
        ));
    } else {
        let lists = REQUIREMENTS.into_iter().filter(|list| has(list));
        setup.extend(lists.map(|list| format!("pip install -r {list}")));
        setup.extend(
            group.map(|it| format!("pip install --quiet 'pip>=25.1' && pip install --group {it}")),
        );
    }
    // The project itself comes last, so that it replaces any release of it that something needed.
    if pyproject.contains("[build-system]") || has("setup.py") {
        let extra = extra.map(|extra| format!("[{extra}]")).unwrap_or_default();
        setup.push(format!("pip install -e '.{extra}'"));
    } else if let Some(listed) = dependencies(&pyproject).filter(|it| !it.is_empty() && !is_locked)
    {
        setup.push(format!("pip install {listed}"));
    }
    setup.push(if is_locked {
        "python3 -c 'import pytest' || pip install pytest".into()
    } else {
        "python3 -c 'import pytest, pytest_cov' || pip install pytest pytest-cov pytest-xdist"
            .into()
    });
    setup
}

/// The `dependencies` of a project that is not a package, as shell words.
fn dependencies(pyproject: &str) -> Option<String> {
    let table: toml::Table = pyproject.parse().ok()?;
    let listed = table.get("project")?.get("dependencies")?.as_array()?;
    shlex::try_join(listed.iter().filter_map(toml::Value::as_str)).ok()
}

/// The command that installs a JavaScript project.
pub fn javascript(tree: &Tree, package: &Value) -> String {
    let manager = package["packageManager"].as_str().unwrap_or_default();
    let pinned = |name: &str| {
        let version = first_match(&format!(r"^{name}@(\d+\.\d+\.\d+)"), manager);
        version.map_or(name.to_owned(), |version| format!("{name}@{version}"))
    };
    let has = |path: &str| tree.file(path).is_some();
    if has("pnpm-lock.yaml") {
        format!("npx --yes {} install --frozen-lockfile", pinned("pnpm"))
    } else if text(tree, "yarn.lock").contains("__metadata:") {
        // Yarn 2 and later come only through Corepack, and by default make no `node_modules`.
        "YARN_NODE_LINKER=node-modules npx --yes corepack yarn install".into()
    } else if has("yarn.lock") {
        format!("npx --yes {} install --frozen-lockfile", pinned("yarn"))
    } else if has("package-lock.json") || has("npm-shrinkwrap.json") {
        "npm ci".into()
    } else {
        "npm install".into()
    }
}

fn first_match(pattern: &str, text: &str) -> Option<String> {
    Some(Regex::new(pattern).ok()?.captures(text)?[1].to_owned())
}

fn number(pattern: &str, text: &str) -> Option<u32> {
    first_match(pattern, text)?.parse().ok()
}

pub fn python_image(tree: &Tree) -> Option<String> {
    let pinned = number(r"(?m)^3\.(\d+)", &text(tree, ".python-version"))
        .or_else(|| number(r"(?m)^python 3\.(\d+)", &text(tree, ".tool-versions")));
    let range = first_match(
        r#"(?m)^(?:requires-python|python) *= *["'](.*)["']"#,
        &text(tree, "pyproject.toml"),
    );
    let range = range.unwrap_or_default();
    let least = number(r"(?:>=|~=|==|\^) *3\.(\d+)", &range).unwrap_or(0);
    let below = number(r"< *3\.(\d+)", &range).unwrap_or(u32::MAX);
    let minor = pinned.unwrap_or(STOCK_PYTHON.min(below.saturating_sub(1)).max(least));
    (minor != STOCK_PYTHON).then(|| format!("python:3.{minor}"))
}

pub fn node_image(tree: &Tree, package: &Value) -> Option<String> {
    let files = [".nvmrc", ".node-version"].map(|name| text(tree, name));
    // A range that is open at the top allows the stock version.
    let range = package["engines"]["node"]
        .as_str()
        .filter(|it| !it.contains(['>', '|']));
    let others = [package["volta"]["node"].as_str(), range]
        .into_iter()
        .flatten();
    let mut declared = files.iter().map(String::as_str).chain(others);
    let major = declared.find_map(|text| number(r"^[v^~ ]*(\d+)", text))?;
    (major != STOCK_NODE).then(|| format!("node:{major}"))
}

/// `rust-version` is only the least that will do.
pub fn rust_image(tree: &Tree) -> String {
    let toolchain = text(tree, "rust-toolchain.toml") + &text(tree, "rust-toolchain");
    let version = first_match(r#"(?m)^(?:channel *= *["'])?(1\.[\d.]+)"#, &toolchain);
    format!("rust:{}", version.as_deref().unwrap_or("1"))
}

/// So is a module's `go` line.
pub fn go_image(tree: &Tree) -> String {
    let version = first_match(r"(?m)^toolchain go(1\.[\d.]+)", &text(tree, "go.mod"));
    format!("golang:{}", version.as_deref().unwrap_or("1"))
}
