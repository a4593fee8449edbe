//! What one arm has for the model, and an arm that it is compared with must not.

use std::borrow::Cow;

use bytes::Bytes;
use evalctl_base::text::decode;
use evalctl_spec::{Environment, McpServer, Rule, Skill};

use super::{Arm, EvalPlan};

/// A larger file is data, and no text for a model.
const LARGEST_TEXT: usize = 1 << 20;

/// What `other` has and `own` lacks.
pub struct Extras<'a> {
    pub own: &'a Environment,
    pub other: &'a Environment,
    pub rules: Vec<&'a Rule>,
    /// Those that `own` has in another version too.
    pub skills: Vec<&'a Skill>,
    pub servers: Vec<&'a McpServer>,
}

impl<'a> Extras<'a> {
    pub fn between(own: &'a Environment, other: &'a Environment) -> Self {
        // Each rule of `own` accounts for one of `other`, so that a repeated one is extra.
        let mut rules = Vec::from_iter(&other.rules);
        for rule in &own.rules {
            if let Some(at) = rules.iter().position(|it| it.text == rule.text) {
                rules.remove(at);
            }
        }
        let lacks_skill = |skill: &&Skill| {
            let mut held = own.skills.iter();
            !held.any(|held| held.name == skill.name && held.files == skill.files)
        };
        let lacks_server = |server: &&McpServer| own.mcp.iter().all(|it| it.name != server.name);
        Self {
            own,
            other,
            rules,
            skills: other.skills.iter().filter(lacks_skill).collect(),
            servers: other.mcp.iter().filter(lacks_server).collect(),
        }
    }

    /// Those of each arm that `arm` is compared with, whichever of the two is the baseline.
    pub fn beside(arm: &'a Arm, planned: &'a EvalPlan) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for other in &planned.arms {
            let is_new = all.iter().all(|known| known.other.name != other.name());
            if is_new && (other.is_set_against(arm) || arm.is_set_against(other)) {
                all.push(Self::between(&arm.environment, &other.environment));
            }
        }
        all
    }

    /// Whether there is no rule, skill or server among them.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.skills.is_empty() && self.servers.is_empty()
    }

    /// Whether the eval itself gives the two arms different files at this path.
    pub fn differ_at(&self, path: &str) -> bool {
        file_at(self.own, path) != file_at(self.other, path)
    }
}

/// Each file that an environment puts in the sandbox. Those outside the workspace have absolute
/// paths.
pub fn files_of(environment: &Environment) -> impl Iterator<Item = (Cow<'_, str>, &Bytes)> {
    let is_kept = |(path, _): &(&str, &Bytes)| environment.files.get(path).is_none();
    let kept = environment.workspace.files().filter(is_kept);
    let inside = kept.chain(environment.files.files());
    let outside = environment.system_files.files();
    inside
        .map(|(path, content)| (Cow::from(path), content))
        .chain(outside.map(|(path, content)| (Cow::from(format!("/{path}")), content)))
}

pub fn file_at<'a>(environment: &'a Environment, path: &str) -> Option<&'a Bytes> {
    match path.strip_prefix('/') {
        Some(path) => environment.system_files.file(path),
        None if environment.files.get(path).is_some() => environment.files.file(path),
        None => environment.workspace.file(path),
    }
}

/// `None` for a file that is too large to be meant for a model.
pub fn text_of(content: &Bytes) -> Option<Cow<'_, str>> {
    (content.len() <= LARGEST_TEXT).then(|| decode(content))
}

/// Whether a file is prose, as those are that agents load by themselves.
pub fn is_document(path: &str) -> bool {
    let path = path.to_lowercase();
    let endings = [".md", ".mdc", ".mdx", ".markdown", "rules", "hints"];
    endings.iter().any(|ending| path.ends_with(ending))
}
