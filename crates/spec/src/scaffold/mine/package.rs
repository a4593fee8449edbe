//! Which package of a repository a test belongs to, and which of its files are what.

use evalctl_base::tree::Tree;

use crate::Runner;
use crate::read::folders::subtree;
use crate::scaffold::detect::{suites, text};
use crate::scaffold::install;
use crate::scaffold::suite::Suite;

const TEST_FOLDERS: [&str; 7] = [
    "test",
    "tests",
    "spec",
    "__tests__",
    "__snapshots__",
    "testdata",
    "e2e",
];
const PYTHON_TESTS: [&str; 4] = ["test_*.py", "*_test.py", "conftest.py", "tests.py"];
const SCRIPT_ENDINGS: [&str; 10] = [
    "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts", "vue", "svelte",
];
const JAVASCRIPT_LOCKS: [&str; 4] = [
    "pnpm-lock.yaml",
    "yarn.lock",
    "package-lock.json",
    "npm-shrinkwrap.json",
];

/// The files that say what a package needs, besides lock files and lists of requirements.
const DECLARATIONS: &str = "pyproject.toml setup.py setup.cfg Pipfile .python-version .tool-versions \
    package.json pnpm-workspace.yaml .npmrc .nvmrc .node-version Cargo.toml rust-toolchain rust-toolchain.toml \
    go.mod go.sum Dockerfile devcontainer.json .devcontainer.json";

pub struct Package {
    /// Its folder from the top of the repository; empty for the top itself.
    pub dir: String,
    /// The folder that it is installed from, which in a monorepo may be above `dir`.
    pub install_dir: String,
    pub suite: Suite,
}

fn ending(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, ending)| ending)
}

pub fn is_code(path: &str) -> bool {
    ["py", "go", "rs"].contains(&ending(path)) || SCRIPT_ENDINGS.contains(&ending(path))
}

/// A test, or a file that only tests use.
pub fn is_test_material(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let has_test_name = match ending(name) {
        "py" => {
            name.starts_with("test_") || name.ends_with("_test.py") || PYTHON_TESTS.contains(&name)
        }
        "go" => name.ends_with("_test.go"),
        "rs" => name == "tests.rs",
        _ => name.contains(".test.") || name.contains(".spec."),
    };
    has_test_name
        || folders
            .split('/')
            .any(|folder| TEST_FOLDERS.contains(&folder))
}

/// `path` below `dir`, which may be the top.
pub fn joined(dir: &str, path: &str) -> String {
    format!("{dir}/{path}").trim_start_matches('/').to_owned()
}

/// The folders that hold `path`, from the nearest to the top.
fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/')
        .map(|(at, _)| &path[..at])
        .chain([""])
}

impl Package {
    /// The package whose runner would run the test at `path`.
    pub fn of(tree: &Tree, path: &str) -> Option<Self> {
        let (manifests, runs): (&[&str], fn(&Runner) -> bool) = match ending(path) {
            "py" => (&["pyproject.toml", "setup.py", "requirements.txt"], |it| {
                *it == Runner::Pytest
            }),
            "go" => (&["go.mod"], |it| *it == Runner::Go),
            "rs" => (&["Cargo.toml"], |it| *it == Runner::Cargo),
            _ if is_code(path) => (&["package.json"], |it| {
                matches!(
                    it,
                    Runner::Jest | Runner::Vitest | Runner::Mocha | Runner::Node
                )
            }),
            // Data that tests read belongs to whichever package is nearest.
            _ => (
                &["pyproject.toml", "package.json", "go.mod", "Cargo.toml"],
                |it| *it != Runner::Playwright,
            ),
        };
        let has_any = |dir: &str, names: &[&str]| {
            names.iter().any(|it| tree.file(&joined(dir, it)).is_some())
        };
        // A manifest among the tests is one of their fixtures.
        let is_package = |dir: &&str| {
            dir.is_empty() || has_any(dir, manifests) && !is_test_material(&joined(dir, "x"))
        };
        let mut dirs = Vec::from_iter(folders_above(path).filter(is_package));
        // The tests of a whole Cargo workspace run together, so that a fix cannot wreck a neighbour.
        dirs.sort_by_key(|dir| {
            !text(tree, &joined(dir, "Cargo.toml")).contains("[workspace]") || ending(path) != "rs"
        });
        let found = |dir: &str| {
            suites(&subtree(tree, dir))
                .into_iter()
                .find(|it| runs(&it.runner))
        };
        let (dir, mut suite) = dirs.into_iter().find_map(|dir| Some((dir, found(dir)?)))?;

        let mut install_dir = dir;
        if !matches!(suite.runner, Runner::Pytest | Runner::Go | Runner::Cargo) {
            let manifest = joined(dir, "package.json");
            let is_top = |it: &&str| {
                has_any(it, &JAVASCRIPT_LOCKS)
                    || text(tree, &joined(it, "package.json")).contains("\"workspaces\"")
            };
            if let Some(top) = folders_above(path)
                .filter(|it| manifest.starts_with(it))
                .find(is_top)
            {
                let files = subtree(tree, top);
                let package = text(&files, "package.json").parse().unwrap_or_default();
                suite.setup = vec![install::javascript(&files, &package)];
                suite.image = suite.image.or(install::node_image(&files, &package));
                install_dir = top;
            }
        }
        Some(Self {
            dir: dir.to_owned(),
            install_dir: install_dir.to_owned(),
            suite,
        })
    }

    /// Whether the file at `path` says what must be installed.
    pub fn is_declaration(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        let is_list = path.contains("requirements") && name.ends_with(".txt");
        let is_lock = name.ends_with(".lock") || JAVASCRIPT_LOCKS.contains(&name);
        let is_near = path.starts_with(&self.install_dir)
            || !path.contains('/')
            || path.starts_with(".devcontainer/");
        let is_aside = path
            .split('/')
            .any(|part| ["examples", "docs"].contains(&part));
        let declares = is_list || is_lock || DECLARATIONS.split_whitespace().any(|it| it == name);
        declares && is_near && !is_aside && !is_test_material(path)
    }

    pub fn declarations(&self, tree: &Tree) -> Vec<String> {
        let paths = tree.files().map(|(path, _)| path);
        paths
            .filter(|path| self.is_declaration(path))
            .map(str::to_owned)
            .collect()
    }

    /// Globs for all its tests, and for any that an agent may add.
    pub fn test_globs(&self, tree: &Tree) -> Vec<String> {
        let names: &[&str] = match self.suite.runner {
            Runner::Pytest => &PYTHON_TESTS,
            Runner::Go => &["*_test.go"],
            Runner::Cargo => &["tests.rs"],
            _ => &["*.test.*", "*.spec.*"],
        };
        let is_there = |folder: &&str| {
            let mut paths = tree.files().map(|(path, _)| path);
            *folder == "tests"
                || paths.any(|path| path.split('/').rev().skip(1).any(|it| it == *folder))
        };
        let folders = TEST_FOLDERS.into_iter().filter(is_there);
        let parts = folders.chain(names.iter().copied());
        parts
            .map(|part| joined(&self.dir, &format!("**/{part}")))
            .collect()
    }

    /// A file through which an agent could make the runner lie. Freezing it guards all the others.
    pub fn runner_settings(&self) -> &'static str {
        match self.suite.runner {
            Runner::Pytest => "**/pytest.ini",
            Runner::Jest => "**/jest.config.*",
            Runner::Vitest => "**/vitest.config.*",
            Runner::Mocha => "**/.mocharc.*",
            Runner::Cargo => "**/.cargo/config.toml",
            Runner::Go => "**/go.work",
            _ => "**/node.config.json",
        }
    }
}
