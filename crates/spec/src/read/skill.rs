//! Skills, read as leniently as agents read them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalctl_base::text;
use evalctl_base::tree::{self, Tree};

use super::folders::Skip;
use super::front_matter::{front_matter, key_by_key, name_and_body};
use super::{Item, Reader, git};
use super::{folders, paths};
use crate::problem::Source;
use crate::syntax::{Node, Syntax};
use crate::{GitOrigin, Location, Skill, choices, is_skill_folder, keys};

pub const SKILL_FILE: &str = "SKILL.md";
const LONGEST_NAME: usize = 64;
const LONGEST_FOLDER_NAME: usize = 128;
pub const LONGEST_DESCRIPTION: usize = 1024;

/// One item of `skills`: a skill, or a folder of them.
pub fn skills(item: Item) -> Vec<Skill> {
    let Some(place) = Place::of(item, &keys::SKILLS) else {
        return Vec::new();
    };
    place.refuse_linked_skills(item);
    let folders = skill_folders(&place.tree);
    if folders.is_empty() {
        item.error(
            format!("there is no {SKILL_FILE} in `{}`", place.label),
            "name a skill's folder, or a folder of skills",
        );
        return Vec::new();
    }
    let named = |key| {
        let names = item.reader.item(item.node.get(key)?, key);
        Some(place.choose(&folders, names, item))
    };
    let mut chosen = named("only").unwrap_or_else(|| folders.clone());
    let excepted = named("except").unwrap_or_default();
    chosen.retain(|folder| !excepted.contains(folder));
    chosen
        .into_iter()
        .filter_map(|folder| place.skill(folder, item.reader, &item.at()))
        .collect()
}

/// A folder or a git checkout that holds skills, or a plugin.
pub struct Place {
    pub tree: Tree,
    /// The name of its top folder.
    pub name: String,
    /// How messages name it.
    pub label: String,
    pub origin: Option<GitOrigin>,
    pub folder: Option<PathBuf>,
}

impl Place {
    fn folder_name<'a>(&'a self, folder: &'a str) -> &'a str {
        match folder.rsplit('/').next() {
            Some("") | None => &self.name,
            Some(name) => name,
        }
    }

    /// The folders that `only` or `except` names, each by its own name or by its skill's.
    fn choose<'a>(&self, folders: &[&'a str], only: Item, source: Item) -> Vec<&'a str> {
        if only.list().is_empty() {
            source.error(
                format!("`{}` is empty", only.key),
                "list a skill, or remove the key",
            );
        }
        let mut known = Vec::new();
        for folder in folders {
            known.push((self.folder_name(folder).to_owned(), *folder));
            if let Some(name) = declared_name(&folders::subtree(&self.tree, folder)) {
                known.push((name, *folder));
            }
        }
        let mut chosen = Vec::new();
        for wanted in only.list() {
            let Some(name) = wanted.word() else { continue };
            if let Some((_, folder)) = known.iter().find(|(known, _)| *known == name) {
                chosen.push(*folder);
                continue;
            }
            let names = known.iter().map(|(name, _)| name.as_str());
            let hint = choices(&name, names).unwrap_or_default();
            wanted.error(
                format!("there is no skill `{name}` in `{}`", self.label),
                hint,
            );
        }
        chosen
    }

    pub fn skill(&self, folder: &str, reader: &Reader, at: &Location) -> Option<Skill> {
        let label = format!("{}/{folder}", self.label);
        let tree = folders::subtree(&self.tree, folder);
        let mut skill =
            reader.skill(tree, self.folder_name(folder), label.trim_end_matches('/'))?;
        if let Some(top) = &self.folder {
            // Going through the components drops the slash that joining an empty folder leaves.
            skill.source_dir = Some(top.join(folder).components().collect());
        }
        skill.origin = self.origin.clone();
        skill.at = at.clone();
        Some(skill)
    }

    pub fn of(item: Item, known: &'static keys::Table) -> Option<Self> {
        let mut path = item;
        if item.is_table() {
            let fields = item.table(known)?;
            if fields.get("git").is_some() {
                let (tree, origin) = git::checkout(fields, &Skip::nothing())?;
                let label = format!(
                    "{}/{}",
                    origin.url,
                    origin.path.as_deref().unwrap_or_default()
                );
                let label = label.trim_end_matches('/').to_owned();
                let name = label
                    .rsplit(['/', ':'])
                    .next()
                    .unwrap_or_default()
                    .trim_end_matches(".git")
                    .to_owned();
                return Some(Self {
                    tree,
                    name,
                    label,
                    origin: Some(origin),
                    folder: None,
                });
            }
            path = super::environment::local_path(fields)?;
        }
        let mut folder = path.host_path()?;
        if folder.is_file() && is_skill_file(paths::file_name(&folder)) {
            folder.pop();
        } else if !folder.is_dir() {
            return path.refuse(
                "a skill is a folder with a SKILL.md in it, and a plugin is a folder too",
                "move this file to NAME/SKILL.md, or list it under `rules`",
            );
        }
        let tree = item
            .reader
            .visible_folder(&folder, &item.at(), &Skip::nothing())?;
        Some(Self {
            tree,
            name: paths::file_name(&folder).to_owned(),
            label: item.reader.display(&folder),
            origin: None,
            folder: Some(folder),
        })
    }

    fn refuse_linked_skills(&self, item: Item) {
        let Some(folder) = &self.folder else { return };
        // A skill that `only` names and that is a link is refused as missing.
        if top_file(&self.tree).is_none() && item.node.get("only").is_none() {
            for (path, entry) in self.tree.iter() {
                let is_link = matches!(entry, tree::Entry::Link { .. });
                let target = folder.join(path);
                let is_skill = is_link
                    && (is_skill_folder(&target)
                        || path.rsplit('/').next().is_some_and(is_skill_file));
                let is_read_anyway = || {
                    target
                        .canonicalize()
                        .is_ok_and(|real| real.starts_with(folder))
                };
                if is_skill && !is_read_anyway() {
                    item.error(
                    format!("`{path}` is a link, so its skill would be left out"),
                    "links are never followed; list its real folder, and choose the rest with `only`",
                );
                }
            }
        }
    }
}

pub fn is_skill_file(name: &str) -> bool {
    name.eq_ignore_ascii_case(SKILL_FILE)
}

pub fn top_file(tree: &Tree) -> Option<(&str, &bytes::Bytes)> {
    tree.files().find(|(path, _)| is_skill_file(path))
}

/// The folders with a `SKILL.md` that are not inside another such.
pub fn skill_folders(tree: &Tree) -> Vec<&str> {
    let split = tree
        .files()
        .map(|(path, _)| path.rsplit_once('/').unwrap_or(("", path)));
    let mut all: Vec<_> = split
        .filter(|(_, name)| is_skill_file(name))
        .map(|(folder, _)| folder)
        .collect();
    all.dedup();
    let is_nested = |folder: &str| {
        all.iter()
            .any(|outer| *outer != folder && paths::is_within(folder, outer))
    };
    let is_stray = |folder: &str| {
        folder
            .split('/')
            .any(|part| ["node_modules", "evals"].contains(&part))
    };
    all.iter()
        .copied()
        .filter(|folder| !is_nested(folder) && !is_stray(folder))
        .collect()
}

fn declared_name(tree: &Tree) -> Option<String> {
    name_and_body(top_file(tree)?.1).0
}

impl Skill {
    /// Whether a `SKILL.md` has this skill's name or its body.
    pub fn is_in(&self, file: &[u8]) -> bool {
        let (name, body) = name_and_body(file);
        name.as_ref() == Some(&self.name)
            || (!body.trim().is_empty() && body.trim() == self.body.trim())
    }
}

/// Whether the Agent Skills specification allows this name.
fn is_standard_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_alphanumeric() && !c.is_uppercase())
    };
    name.chars().count() <= LONGEST_NAME && name.split('-').all(is_part)
}

pub fn is_folder_name(name: &str) -> bool {
    name.len() <= LONGEST_FOLDER_NAME
        && name.starts_with(char::is_alphanumeric)
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

impl Reader {
    /// The skill in a folder on this host.
    pub fn skill_in(&self, folder: &Path) -> Option<Skill> {
        let at = self.place(folder);
        let tree = self.visible_folder(folder, &at, &Skip::nothing())?;
        Some(Skill {
            at,
            source_dir: Some(folder.to_owned()),
            ..self.skill(tree, paths::file_name(folder), &self.display(folder))?
        })
    }

    /// The skill at the top of `tree`. What would make an agent skip it is an error, and the rest
    /// are warnings.
    pub fn skill(&self, mut tree: Tree, folder_name: &str, label: &str) -> Option<Skill> {
        let Some((file, bytes)) = top_file(&tree) else {
            let problem = Location::of_path(label.into(), Path::new(""))
                .problem(format!("there is no {SKILL_FILE} here"));
            self.report(
                problem.hint(
                    "a skill is a folder with that file in it; a link to one is not followed",
                ),
            );
            return None;
        };
        let source = self.source_of(format!("{label}/{file}"), Path::new(""), bytes)?;
        let top = Location::new(&source, 0..0);
        let is_plain_utf8 = text::decode(bytes).as_bytes() == &bytes[..];
        if file != SKILL_FILE || !is_plain_utf8 {
            let warning = top.warning(
                "some agents would skip this file as it is saved, so a clean copy is installed",
            );
            self.report(warning.hint(format!(
                "name it {SKILL_FILE}, and save it as UTF-8 with no byte order mark"
            )));
        }
        let (node, body) = self.skill_head(&source)?;
        let fields = self.item(&node, "the front matter").open_table()?.lenient();
        let description = fields.require(
            "description",
            "agents skip a skill that does not say when to use it",
        )?;
        let description = self.skill_description(description)?;
        let name = self.skill_name(fields.get("name"), folder_name, &top)?;

        // A skill's evals hold the answers to its tasks.
        tree.retain(|path, _| !is_skill_file(path) && !paths::is_within(path, "evals"));
        super::folders::drop_graders(&mut tree);
        tree.add_file(SKILL_FILE, source.text.clone());
        for (path, _) in paths::links_out_of(&tree) {
            let problem = top.problem(format!(
                "the link `{path}` leads out of the skill, and would dangle"
            ));
            self.report(problem.hint("links are never followed; copy the file into the skill"));
        }
        let manual_only = fields
            .get("disable-model-invocation")
            .filter(|item| item.bool() == Some(true));
        if let Some(item) = manual_only {
            item.warn(
                "the model cannot load this skill by itself",
                "ask for it by name in the prompt",
            );
        }
        let body = source.text[body..].to_owned();
        Some(Skill {
            name,
            description,
            body,
            files: tree,
            manual_only: manual_only.is_some(),
            at: top,
            ..Skill::default()
        })
    }

    /// The front matter, and where the body starts.
    fn skill_head(&self, source: &Arc<Source>) -> Option<(Node, usize)> {
        let Some((head, body)) = front_matter(&source.text) else {
            let problem = Location::new(source, 0..0)
                .problem("this skill has no front matter, so agents skip it");
            self.report(problem.hint(
                "start the file with `---`, a `name:` line, a `description:` line, and `---`",
            ));
            return None;
        };
        let mut problems = Vec::new();
        let mut node = Syntax::Yaml.parse(source, head.clone(), &mut problems);
        if let Some(first) = problems.first()
            && let Some(forgiven) = key_by_key(source, head)
        {
            node = Some(forgiven);
            let warning = first
                .at
                .warning("the front matter is not valid YAML, and strict agents skip the skill");
            problems = vec![warning.hint(
                "give each key once, with its text in quotes if that holds `: ` or starts with a symbol",
            )];
        }
        for problem in problems {
            self.report(problem);
        }
        Some((node?, body))
    }

    fn skill_description(&self, item: Item) -> Option<String> {
        let description = item.prose()?.trim().to_owned();
        let length = description.chars().count();
        if length > LONGEST_DESCRIPTION {
            let hint = format!(
                "keep it to {LONGEST_DESCRIPTION}; agents cut a longer one, or skip the skill"
            );
            item.warn(format!("the description has {length} characters"), hint);
        }
        Some(description)
    }

    fn skill_name(&self, item: Option<Item>, folder: &str, top: &Location) -> Option<String> {
        let declared = item.and_then(Item::word);
        match (item, &declared) {
            (Some(item), Some(name)) if !is_standard_name(name) => {
                let hint = format!(
                    "use up to {LONGEST_NAME} lower-case letters, digits and single hyphens"
                );
                item.warn(format!("`{name}` is not a standard name for a skill"), hint);
            }
            (Some(item), Some(name)) if name != folder => {
                let hint = format!("it is installed as `{name}`; give both the same name");
                item.warn(
                    format!("the skill's name differs from its folder's, `{folder}`"),
                    hint,
                );
            }
            (None, _) => {
                let warning = top.warning("this skill has no `name`, and some agents skip it");
                self.report(warning.hint(format!("add `name: {folder}`")));
            }
            _ => {}
        }
        if let Some(name) = declared
            && is_folder_name(&name)
        {
            return Some(name);
        }
        if is_folder_name(folder) {
            return Some(folder.to_owned());
        }
        let problem = top.problem("this skill has no usable name");
        self.report(problem.hint("add a `name` of letters, digits and hyphens"));
        None
    }
}
