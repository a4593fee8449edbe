//! One runner's tests, and how they are written as a plain test run.

use super::compose::TestService;
use super::{quoted, quoted_list};
use crate::Runner;
use crate::read::paths::is_within;

/// An eval's name, its tag, and the runner's arguments for it.
type Category = (String, String, Vec<String>);

/// One runner's tests, and what they need.
#[derive(Default)]
pub struct Suite {
    /// The kind of project, for the file's name.
    pub kind: &'static str,
    pub runner: Runner,
    /// Set where the stock image lacks its language, or the version that the project asks for.
    pub image: Option<String>,
    pub setup: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// For every run of it.
    pub args: Vec<String>,
    /// Its test files.
    pub tests: Vec<String>,
    /// For each of pytest's tests: its file, and its declared markers.
    pub marked: Vec<(String, Vec<String>)>,
    /// A command that must pass beside the tests.
    pub build: Option<&'static str>,
    /// Cargo refuses `--lib` without one.
    pub has_library: bool,
}

impl Suite {
    /// The keys of `[environment]` but the workspace.
    pub fn environment(&self) -> String {
        let mut keys = self
            .image
            .as_ref()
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
        // Several files may share a package or a target.
        let arguments: indexmap::IndexSet<_> =
            paths.iter().map(|path| self.selector(path)).collect();
        arguments.into_iter().collect()
    }

    /// Go selects by package and Cargo by target. The other runners take the path itself.
    fn selector(&self, path: &str) -> String {
        match self.runner {
            Runner::Go if path.ends_with(".go") => {
                let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
                format!("./{folder}")
            }
            Runner::Go => format!("./{path}/..."),
            Runner::Cargo => {
                let below = path.split_once("tests/").map_or(path, |(_, below)| below);
                let target = below.split('/').next().unwrap_or(below);
                format!("--test={}", target.trim_end_matches(".rs"))
            }
            _ => path.to_owned(),
        }
    }

    /// Each category with its arguments. Between them they run every test, and `unit` takes what no
    /// other does.
    fn categories(&self) -> Vec<(&'static str, Vec<String>)> {
        if self.runner == Runner::Playwright {
            return vec![("e2e", Vec::new())];
        }
        // Mocha's own arguments choose its files, and more would only add to them.
        if self.runner == Runner::Mocha {
            return vec![("unit", Vec::new())];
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
        let mut categories = Vec::new();
        // A project with no tests at all still gets `unit`, unless it has a build to check.
        if !rest.is_empty() || folders.is_empty() && self.build.is_none() {
            categories.push(("unit", unit));
        }
        for name in ["integration", "e2e"] {
            let own: Vec<_> = folders
                .iter()
                .filter(|(category, _)| *category == name)
                .map(|(_, folder)| *folder)
                .collect();
            if own.is_empty() {
                continue;
            }
            // `node --test` takes files, and not folders.
            let chosen = if self.runner == Runner::Node {
                let tests = self.tests.iter().map(String::as_str);
                tests
                    .filter(|path| own.iter().any(|folder| is_within(path, folder)))
                    .collect()
            } else {
                own
            };
            categories.push((name, self.selecting(&chosen)));
        }
        categories
    }

    /// Each marker that is in use is a category too, and `unit` gives up the tests that it takes.
    fn with_markers(&self) -> Vec<Category> {
        let by_folder = self.categories().into_iter();
        let mut categories =
            Vec::from_iter(by_folder.map(|(name, args)| (name.to_owned(), name.to_owned(), args)));
        let mut markers = indexmap::IndexSet::new();
        let mut has_unit = false;
        for (path, own) in &self.marked {
            let folder = category(path).map(|(name, _)| name);
            let others = own
                .iter()
                .filter(|it| *it != "unit" && Some(it.as_str()) != folder);
            markers.extend(others.map(String::as_str));
            has_unit |= folder.is_none() && (own.is_empty() || own.iter().any(|it| it == "unit"));
        }
        if markers.is_empty() {
            return categories;
        }
        categories.retain(|(name, ..)| name != "unit" || has_unit);
        for (.., args) in categories.iter_mut().filter(|(name, ..)| name == "unit") {
            let others = Vec::from_iter(markers.iter().copied()).join(" or ");
            args.extend(["-m".into(), format!("unit or not ({others})")]);
        }
        for marker in markers {
            let mut name = marker.to_owned();
            let mut args = vec!["-m".to_owned(), name.clone()];
            if let Some((.., folders)) = categories.iter().find(|(own, ..)| own == marker) {
                name += ", by marker";
                args.extend(folders.iter().map(|folder| format!("--ignore={folder}")));
            }
            categories.push((name, marker.to_owned(), args));
        }
        categories
    }

    /// Globs for its test files. Rust's may be source files too, which a change must be free to edit.
    fn frozen(&self) -> Vec<String> {
        let kinds = [
            ("__tests__/", "**/__tests__/**"),
            (".test.", "**/*.test.*"),
            (".spec.", "**/*.spec.*"),
            ("_test.go", "**/*_test.go"),
            ("_test.py", "**/*_test.py"),
            ("/test_", "**/test_*.py"),
            ("/tests.py", "**/tests.py"),
        ];
        let glob_of = |path: &String| {
            let path = format!("/{path}");
            match self.runner {
                Runner::Cargo => path.contains("/tests/").then_some("**/tests/**/*.rs"),
                Runner::Mocha if path.starts_with("/test/") => Some("test/**"),
                _ => kinds
                    .iter()
                    .find(|(part, _)| path.contains(part))
                    .map(|(_, glob)| *glob),
            }
        };
        let globs: indexmap::IndexSet<_> = self.tests.iter().filter_map(glob_of).collect();
        globs.into_iter().map(str::to_owned).collect()
    }

    fn cargo_categories(&self) -> Vec<(&'static str, Vec<String>)> {
        let is_integration = |path: &String| is_within(path, "tests");
        if !self.tests.iter().any(is_integration) {
            return vec![("unit", Vec::new())];
        }
        if self.tests.iter().all(is_integration) {
            return vec![("integration", Vec::new())];
        }
        let mut targets = Vec::new();
        if self.has_library {
            targets.push("--lib".into());
        }
        targets.push("--bins".into());
        vec![("unit", targets), ("integration", vec!["--test=*".into()])]
    }

    /// The eval file that runs the suite, with one eval for each category.
    pub fn plain_run(&self, service: Option<&TestService>) -> String {
        let mut file = format!(
            "# With no prompt, these evals are plain test runs.\nname = {}\n\n",
            quoted(self.kind)
        );
        file += "[environment]\nworkspace = { path = \"..\", \
            exclude = [\"**/node_modules\", \".venv\", \"venv\"] }\n";
        file += &service.map_or_else(|| self.environment(), TestService::environment);
        let placed = service
            .map(|service| service.check_keys(&self.runner))
            .unwrap_or_default();
        let mut eval = |name: &str, tag: &str, check: String| {
            file += &format!("\n[[evals]]\nname = \"{name}\"\ntags = [\"{tag}\"]\n\n");
            file += &format!("[[evals.checks]]\n{check}");
        };
        let frozen = match &self.frozen()[..] {
            [] => String::new(),
            globs => format!(
                "\n# Under `--base`, a change to the tests fails.\n[[evals.checks]]\nfrozen = {}\n",
                quoted_list(globs)
            ),
        };
        for (name, tag, own) in self.with_markers() {
            let args = [self.args.clone(), own].concat();
            let args = if args.is_empty() {
                String::new()
            } else {
                format!("args = {}\n", quoted_list(&args))
            };
            eval(
                &name,
                &tag,
                format!("tests = \"{}\"\n{args}{placed}{frozen}", self.runner.name()),
            );
        }
        if let Some(build) = self.build {
            let placed = service
                .map(|service| format!("service = {}\n", quoted(&service.name)))
                .unwrap_or_default();
            eval(
                "build",
                "build",
                format!("run = {}\n{placed}", quoted(build)),
            );
        }
        file
    }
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
