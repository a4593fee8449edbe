//! A command at the root of a repository covers each project below it, and gives one result.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_record::Verdict;
use evalctl_record::store::{LATEST, Store};
use evalctl_report::text::one_line;
use evalctl_spec as spec;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Context, Output};

/// One of the projects that a command covers.
pub struct Part {
    /// Its folder, from the current one.
    pub name: String,
    pub context: Context,
    /// The paths that were given and lie in it. With none, all that it includes is meant.
    pub paths: Vec<PathBuf>,
}

/// Empty when only one project is meant, and the paths or the current folder already lead to it.
pub fn parts(paths: &[PathBuf], context: &Context) -> Result<Vec<Part>> {
    if context.config.is_some() || paths.iter().any(|path| !path.exists()) {
        return Ok(Vec::new());
    }
    let current = std::env::current_dir()?.canonicalize()?;
    let asked = if paths.is_empty() {
        vec![current.clone()]
    } else {
        paths.to_vec()
    };
    let mut by_config: IndexMap<Option<PathBuf>, Vec<PathBuf>> = IndexMap::new();
    let mut has_any_below = false;
    for path in asked {
        let config = spec::config_above(&path);
        let below = below(&path.canonicalize()?, config.as_deref());
        if below.is_empty() || spec::has_evals(&path) {
            let own = by_config.entry(config).or_default();
            own.extend((!paths.is_empty()).then_some(path));
        }
        has_any_below |= !below.is_empty();
        by_config.extend(below.into_iter().map(|config| (Some(config), Vec::new())));
    }
    if by_config.len() == 1 && !has_any_below {
        return Ok(Vec::new());
    }
    let part = |(config, paths): (Option<PathBuf>, Vec<PathBuf>)| {
        let folder = config.as_deref().and_then(Path::parent);
        let below = folder.and_then(|folder| folder.strip_prefix(&current).ok().or(Some(folder)));
        let name = below
            .map(|it| it.display().to_string())
            .filter(|it| !it.is_empty());
        Part {
            name: one_line(name.as_deref().unwrap_or(".")),
            context: Context {
                config,
                output: context.output,
                trust: context.trust.clone(),
            },
            paths,
        }
    };
    Ok(by_config.into_iter().map(part).collect())
}

/// The settings of the projects that `folder` stands for besides its own, whose settings are
/// `config`. Those may `include` only some folders.
fn below(folder: &Path, config: Option<&Path>) -> Vec<PathBuf> {
    let Some(config) = config else {
        return spec::projects_below(folder);
    };
    // A project that is not at a repository's root keeps other projects as its fixtures.
    let Some(root) = config.parent().filter(|root| root.join(".git").exists()) else {
        return Vec::new();
    };
    let mut found = spec::projects_below(folder);
    if folder == root && !found.is_empty() {
        let include = spec::load_project(&[], Some(config))
            .map(|it| it.include)
            .unwrap_or_default();
        found.retain(|file| include.is_empty() || include.iter().any(|it| file.starts_with(it)));
    }
    found
}

/// Whether the error only says that a filter or a tag chose nothing in this project.
pub fn chose_nothing(error: &anyhow::Error) -> bool {
    let error = Error::from_any(error);
    error.code == Code::NotFound && error.message.contains("matches")
}

/// Gathers each project's result. A project that fails keeps none of the others from its turn.
pub struct Results {
    output: Output,
    /// Whether each result is held back, to become part of one document.
    collects: bool,
    each: Vec<(String, u8, String)>,
    unmatched: Option<anyhow::Error>,
}

impl Results {
    pub fn new(output: Output, collects: bool) -> Self {
        Self {
            output,
            collects: collects || output.json,
            each: Vec::new(),
            unmatched: None,
        }
    }

    pub async fn add(&mut self, part: &Part, command: impl AsyncFnOnce(&Context) -> Result<u8>) {
        // A command has few projects, and ends soon after the last.
        let collected: &Mutex<String> = Box::leak(Box::default());
        let output = Output {
            collected: self.collects.then_some(collected),
            ..self.output
        };
        output.note(&format!(
            "\n{}",
            console::style(format!("{}/", part.name))
                .bold()
                .for_stderr()
        ));
        let context = Context {
            output,
            config: part.context.config.clone(),
            trust: part.context.trust.clone(),
        };
        let code = match command(&context).await {
            Ok(code) => code,
            Err(error) if chose_nothing(&error) => {
                output.note(&format!("{error}"));
                self.unmatched = Some(error);
                return;
            }
            Err(error) => {
                output.fail(&Error::from_any(&error));
                Verdict::Error.exit_code()
            }
        };
        let printed = collected
            .lock()
            .map(|text| text.clone())
            .unwrap_or_default();
        self.each.push((part.name.clone(), code, printed));
    }

    /// Prints the result for all, and gives the gravest exit code.
    pub fn finish(self) -> Result<u8> {
        if let Some(error) = self.unmatched.filter(|_| self.each.is_empty()) {
            return Err(error);
        }
        let verdict_of =
            |code: u8| [Verdict::Pass, Verdict::Fail, Verdict::Error][usize::from(code.min(2))];
        let code = self
            .each
            .iter()
            .map(|(_, code, _)| *code)
            .max()
            .unwrap_or(2);
        let verdict = verdict_of(code);
        let named = self
            .each
            .iter()
            .map(|(name, code, _)| format!("{name} {}", verdict_of(*code).as_str()));
        let headline = format!(
            "{}: {}",
            plural(self.each.len(), "project"),
            Vec::from_iter(named).join(", ")
        );
        if self.output.json {
            let projects = self.each.iter().map(|(name, code, printed)| {
                let result: Value = serde_json::from_str(printed).unwrap_or_default();
                json!({ "path": name, "exit_code": code, "result": result })
            });
            let projects = Vec::from_iter(projects);
            self.output.print_json(
                &json!({ "verdict": verdict, "exit_code": code, "projects": projects }),
            )?;
        } else if self.collects {
            let each = Vec::from_iter(self.each.into_iter().map(|(.., printed)| printed));
            self.output.print(&evalctl_report::merged_annotations(
                verdict, &headline, &each,
            ))?;
        } else {
            self.output
                .print(&format!("\n{} {headline}", verdict.as_str()))?;
        }
        Ok(code)
    }
}

/// Runs a command for each project that `paths` cover, with those of them that are its own.
pub async fn each(
    paths: &[PathBuf],
    context: &Context,
    command: impl AsyncFn(&[PathBuf], &Context) -> Result<u8>,
) -> Result<u8> {
    let parts = parts(paths, context)?;
    if parts.is_empty() {
        return command(paths, context).await;
    }
    let mut results = Results::new(context.output, false);
    for part in &parts {
        results
            .add(part, async |context| command(&part.paths, context).await)
            .await;
    }
    results.finish()
}

impl Context {
    /// The runs of the project that the current folder, or `--config`, belongs to.
    pub(super) fn store(&self) -> Result<Store> {
        Ok(Store::new(match &self.config {
            Some(config) => spec::load_project(&[], Some(config))?.root,
            None => spec::project_root(&std::env::current_dir()?),
        }))
    }

    /// The same, or where that lacks the run of this name, the store of a project below that has it.
    pub(super) fn store_holding(&self, run: &str) -> Result<Store> {
        let id_in = |store: &Store| match run {
            LATEST => Some(store.runs().ok()?.into_iter().next()?.id),
            name => Some(store.named(name).ok()?.id),
        };
        let own = self.store()?;
        if id_in(&own).is_some() {
            return Ok(own);
        }
        let stores = parts(&[], self)?
            .into_iter()
            .filter_map(|part| part.context.store().ok());
        let holding = stores.filter_map(|store| Some((id_in(&store)?, store)));
        Ok(holding
            .max_by(|one, other| one.0.cmp(&other.0))
            .map_or(own, |it| it.1))
    }
}
