//! One runner's tests, and how they are written as a plain test run.

use super::compose::TestService;
use super::{quoted, quoted_list};
use crate::Runner;
use crate::read::paths::is_within;

/// One runner's tests, and what they need.
#[derive(Default)]
pub struct Suite {
    /// The kind of project, for the file's name.
    pub kind: &'static str,
    pub runner: Runner,
    pub image: Option<&'static str>,
    pub setup: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// For every run of it.
    pub args: Vec<String>,
    /// Its test files.
    pub tests: Vec<String>,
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
        let mut eval = |name: &str, check: String| {
            file += &format!("\n[[evals]]\nname = \"{name}\"\ntags = [\"{name}\"]\n\n");
            file += &format!("[[evals.checks]]\n{check}");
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
