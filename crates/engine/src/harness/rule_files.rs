//! Whether an agent loads a rule file that is in its workspace.

use std::path::Path;

use evalctl_base::text::decode;
use evalctl_spec::{Environment, Globs, Problem, Rule, imports_of};

use super::chosen::Harness;
use crate::plan::extras::{file_at, files_of, is_document};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loading {
    Never,
    /// Only once it works near the file, or on what the file's front matter names.
    OnDemand,
    Always,
}

impl Harness {
    pub fn loading_of(&self, rule: &Rule, environment: &Environment) -> Loading {
        let Some(placed) = &rule.in_workspace else {
            return Loading::Always;
        };
        let of_path = |path: &String| self.loading_at(path, environment);
        let own = placed.paths.iter().map(of_path).max();
        let by_import = self.loading_by_import(&placed.paths, environment);
        own.unwrap_or(Loading::Never).max(by_import)
    }

    fn loading_at(&self, path: &str, environment: &Environment) -> Loading {
        let workspace = &self.agent.file.workspace;
        let (Ok(first), Ok(fallback)) = (
            Globs::new(&workspace.rules),
            Globs::new(&workspace.fallback_rules),
        ) else {
            return Loading::Never;
        };
        let is_unknown = workspace.rules.is_empty();
        let has_first = |folder: &str| {
            let mut named = workspace.rules.iter();
            named.any(|name| file_at(environment, &format!("{folder}{name}")).is_some())
        };
        let mut starts = [0]
            .into_iter()
            .chain(path.match_indices('/').map(|(at, _)| at + 1));
        let depth = starts.find(|&start| {
            let (folder, below) = path.split_at(start);
            first.is_match(below)
                || (fallback.is_match(below) && !has_first(folder))
                || (is_unknown && !below.contains('/'))
        });
        match depth {
            None => Loading::Never,
            Some(0) if !is_conditional(path, environment) => Loading::Always,
            Some(_) => Loading::OnDemand,
        }
    }

    fn loading_by_import(&self, paths: &[String], environment: &Environment) -> Loading {
        let mut loading = Loading::Never;
        if !self.agent.file.workspace.imports {
            return loading;
        }
        for (path, content) in files_of(environment).filter(|(path, _)| is_document(path)) {
            let imports = imports_of(Path::new(&*path), &decode(content));
            if paths
                .iter()
                .any(|own| imports.iter().any(|it| it == Path::new(own)))
            {
                loading = loading.max(self.loading_at(&path, environment));
            }
        }
        loading
    }

    /// Paying to compare two arms that the agent cannot tell apart would only show "no effect".
    pub(super) fn unread_rules(&self, environment: &Environment) -> Vec<Problem> {
        let workspace = &self.agent.file.workspace;
        let mut reads = workspace.rules.join(", ");
        if !workspace.fallback_rules.is_empty() {
            reads += &format!(
                ", or where there is none, {}",
                workspace.fallback_rules.join(", ")
            );
        }
        let problem = |rule: &Rule| {
            let message = format!("`{}` does not read `{}`", self.agent.name(), rule.name);
            environment.at.problem(message).hint(format!(
                "it reads {reads}; make such a file a link to this one, or use another harness"
            ))
        };
        let is_unread = |rule: &&Rule| self.loading_of(rule, environment) == Loading::Never;
        environment
            .rules
            .iter()
            .filter(is_unread)
            .map(problem)
            .collect()
    }
}

/// Whether its front matter ties it to some files.
fn is_conditional(path: &str, environment: &Environment) -> bool {
    let text = file_at(environment, path)
        .map(|content| decode(content))
        .unwrap_or_default();
    let Some(rest) = text.strip_prefix("---") else {
        return false;
    };
    let head = rest.split("\n---").next().unwrap_or_default();
    let has = |start: &str| head.lines().any(|line| line.starts_with(start));
    has("paths:") || (path.ends_with(".mdc") && !has("alwaysApply: true"))
}
