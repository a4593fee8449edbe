//! `--try PATH`, and `try` in a variant: one variant gets the thing where a user would have it, and
//! no other arm has it by any route.

mod clear;
mod rule_file;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub(crate) use clear::keep_names;
use evalctl_base::error::{Code, Error};
pub use rule_file::imports_of;
pub(crate) use rule_file::{RuleFile, remove_rule_file};

use crate::import::{WITH_PLUGIN, WITH_SKILL};
use crate::read::environment::EnvironmentDraft;
use crate::read::paths::{file_name, relative};
use crate::read::plugin::{WholePlugin, is_plugin_folder};
use crate::read::{Depth, Item, Reader, mcp, skill};
use crate::syntax::{Node, Value};
use crate::{CONTROL, Environment, Eval, EvalFormat, Loaded, Location, McpServer, Project, Skill};

/// What a path turned out to be.
#[derive(Clone, Debug)]
pub enum Tried {
    Rule(RuleFile),
    Skills(Vec<Skill>),
    Plugin(Box<WholePlugin>),
    Servers(Vec<McpServer>),
}

impl Tried {
    pub(crate) fn read(item: Item) -> Option<Self> {
        let path = item.host_path()?;
        let whole = whole_of(&path);
        if is_plugin_folder(&whole) {
            Some(Self::Plugin(Box::new(item.reader.plugin_in(&whole)?)))
        } else if whole.is_dir() {
            Some(Self::Skills(skill::skills(item)))
        } else if file_name(&path).to_lowercase().ends_with(".json") {
            Some(Self::Servers(mcp::in_file(item.reader, &path, &[])))
        } else {
            RuleFile::read(item.reader, &path).map(Self::Rule)
        }
    }

    fn name(&self, path: &Path) -> String {
        let name = match self {
            Self::Plugin(whole) => &whole.plugin.name,
            Self::Skills(skills) if skills.len() == 1 => &skills[0].name,
            Self::Skills(_) | Self::Rule(_) | Self::Servers(_) => file_name(path),
        };
        let is_odd = |c: char| !c.is_alphanumeric() && !"-_.".contains(c);
        format!("with-{}", name.trim_start_matches('.').replace(is_odd, "-"))
    }
}

/// A `SKILL.md` stands for its skill, and a manifest for its plugin.
fn whole_of(path: &Path) -> PathBuf {
    let mut whole = path.to_owned();
    if skill::is_skill_file(file_name(path)) || file_name(path) == "plugin.json" {
        whole.pop();
    }
    if file_name(&whole).starts_with('.') && file_name(&whole).ends_with("-plugin") {
        whole.pop();
    }
    whole
}

/// Clears the eval of all that its variants try, and then gives each variant its own.
pub(crate) fn settle(eval: &mut Eval, reader: &Reader) {
    let mut all = Vec::new();
    for (index, variant) in eval.variants.iter_mut().enumerate() {
        all.extend(variant.tried.drain(..).map(|tried| (index, tried)));
    }
    for (index, tried) in &mut all {
        if let Tried::Rule(file) = tried {
            file.find_place(&eval.variants[*index], &reader.root);
        }
    }
    for (_, tried) in &all {
        clear::clear(eval, tried);
    }
    for (index, tried) in all {
        let variant = &mut eval.variants[index];
        match tried {
            Tried::Rule(file) => file.add_to(variant),
            Tried::Skills(skills) => variant.skills.extend(skills),
            Tried::Plugin(whole) => variant.add_plugin(*whole),
            Tried::Servers(servers) => variant.mcp.extend(servers),
        }
        *variant = EnvironmentDraft::of(variant.clone()).finish(reader, &variant.name);
    }
}

impl Loaded {
    /// Makes each eval that has a prompt ask one question: does what is at `path` help? It gives
    /// the real path of that.
    pub fn try_path(&mut self, path: &Path) -> Result<PathBuf> {
        let real = path.canonicalize().map_err(|error| {
            Error::new(
                Code::NotFound,
                format!("cannot read {}: {error}", path.display()),
            )
            .hint("--try takes a rule file, a skill, a folder of skills, a plugin or an MCP file")
        })?;
        self.evals.retain(Eval::has_prompt);
        if self.evals.is_empty() {
            let error = Error::new(
                Code::Usage,
                "--try needs an eval with a prompt, and none has one",
            );
            return Err(error.hint("`evalctl init` writes one").into());
        }
        let mut reader = Reader::new(
            self.project.root.clone(),
            self.project.config.clone(),
            Depth::Full,
        );
        // The user named this path, but not whatever else its files may name.
        let whole = whole_of(&real);
        let beside = whole.parent().filter(|_| whole.is_file());
        reader.own_folders.push(beside.unwrap_or(&whole).to_owned());
        let node = Node {
            value: Value::Text(real.to_string_lossy().into_owned()),
            at: Location::default(),
        };
        if let Some(tried) = Tried::read(reader.item(&node, "--try")) {
            let name = tried.name(&real);
            for eval in &mut self.evals {
                ask_only(eval, &name, tried.clone());
                eval.tried = relative(&real, top_of_project(&self.project.root));
                settle(eval, &reader);
            }
        }
        self.project.asks.extend(reader.asks());
        self.project.ignored.extend(reader.ignored.take());
        self.project.ignored.sort();
        self.project.ignored.dedup();
        // The evals as they are written may have drawn the same warnings.
        for warning in reader.finish()? {
            if self
                .warnings
                .iter()
                .all(|it| it.to_string() != warning.to_string())
            {
                self.warnings.push(warning);
            }
        }
        Ok(whole)
    }
}

impl Eval {
    /// Asks again what a stored run asked with `--try`. An eval stays as it is written if that path
    /// is gone. A project may have shipped the record, so the path must not lead out of it.
    pub fn try_again(&mut self, stored_path: &str, project: &Project) {
        let top = top_of_project(&project.root);
        let real = top.join(stored_path).canonicalize().ok();
        let mut alone = Loaded {
            project: project.clone(),
            evals: vec![self.clone()],
            ..Loaded::default()
        };
        if real.is_some_and(|real| real.starts_with(top) && alone.try_path(&real).is_ok()) {
            *self = alone.evals.remove(0);
        }
    }
}

fn top_of_project(root: &Path) -> &Path {
    evalctl_base::git::nearest_top(root).unwrap_or(root)
}

fn ask_only(eval: &mut Eval, name: &str, tried: Tried) {
    // The cases of a skill or a plugin are meant to run with it, whatever else is tried.
    let is_imported = matches!(eval.format, EvalFormat::SkillEvals | EvalFormat::PluginEval);
    if let [own] = &eval.variants[..]
        && is_imported
        && [WITH_SKILL, WITH_PLUGIN].contains(&own.name.as_str())
    {
        eval.control = own.clone();
        eval.control.name = CONTROL.into();
    }
    eval.variant_settings.clear();
    eval.variants = vec![Environment {
        name: name.to_owned(),
        tried: vec![tried],
        ..eval.control.clone()
    }];
}
