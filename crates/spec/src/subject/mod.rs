//! What `--try` put in a variant, as something that can be taken apart or reworded.

mod sections;

use std::ops::Range;
use std::path::Path;

use evalctl_base::text::decode;

use crate::problem::Source;
use crate::read::front_matter::{field_and_body, front_matter, name_and_body};
use crate::read::skill::LONGEST_DESCRIPTION;
use crate::syntax::Syntax;
use crate::tried::remove_rule_file;
use crate::{Environment, Eval, PartKind, PluginPart};

const SKILL_FILE: &str = "SKILL.md";

pub struct Subject {
    /// Set for a rule file or one skill.
    pub document: Option<Document>,
    pub parts: Vec<Part>,
    /// The plugin that it is.
    plugin: Option<String>,
    /// Its servers that cannot run, which no version has.
    unusable: Vec<Part>,
}

pub struct Document {
    /// Its own name, without any folder.
    pub file: String,
    pub text: String,
    /// The skill that it is the top file of.
    skill: Option<String>,
}

#[derive(Clone)]
pub struct Part {
    pub title: String,
    pub text: String,
    what: What,
}

#[derive(Clone)]
enum What {
    Section(Range<usize>),
    Skill(String),
    OfPlugin(PluginPart),
    Server(String),
    Tool { server: String, tool: String },
}

impl Subject {
    /// `eval` has been through [`crate::Loaded::try_path`].
    pub fn of(eval: &Eval) -> Self {
        let (without, with) = (&eval.control, &eval.variants[0]);
        let mut skills = Vec::from_iter(&with.skills);
        skills.retain(|skill| without.skills.iter().all(|it| it.name != skill.name));
        let mut plugins = with.plugins.iter();
        let plugin = plugins.find(|plugin| without.plugins.iter().all(|it| it.name != plugin.name));
        let text_of = |skill: &crate::Skill| {
            decode(skill.files.file(SKILL_FILE).map_or(&[][..], |it| it)).into_owned()
        };
        let rule = with.rules.get(without.rules.len());
        let document = match (rule.and_then(|it| it.in_workspace.as_ref()), &skills[..]) {
            (Some(placed), _) => with.files.file(&placed.paths[0]).map(|content| Document {
                file: placed.paths[0]
                    .rsplit('/')
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
                text: decode(content).into_owned(),
                skill: None,
            }),
            (None, [skill]) if plugin.is_none() => Some(Document {
                file: SKILL_FILE.to_owned(),
                text: text_of(skill),
                skill: Some(skill.name.clone()),
            }),
            _ => None,
        };

        let mut parts = Vec::new();
        let mut add = |title, text, what| parts.push(Part { title, text, what });
        if let Some(Document { text, .. }) = &document {
            for section in sections::split(text) {
                let own = text[section.range.clone()].to_owned();
                add(section.title, own, What::Section(section.range));
            }
        } else {
            for skill in skills {
                add(
                    skill.name.clone(),
                    text_of(skill),
                    What::Skill(skill.name.clone()),
                );
            }
            let of_plugin = plugin.into_iter().flat_map(|plugin| &plugin.parts);
            for part in of_plugin.filter(|part| part.kind != PartKind::Other) {
                let title = part.to_string().replace('`', "").split_off("the ".len());
                let text = format!("{}\n{}", part.description, part.body);
                add(title, text.trim().to_owned(), What::OfPlugin(part.clone()));
            }
            for server in &with.mcp {
                if without.mcp.iter().all(|it| it.name != server.name) {
                    let title = format!("server {}", server.name);
                    add(title, String::new(), What::Server(server.name.clone()));
                }
            }
        }
        Self {
            document,
            parts,
            plugin: plugin.map(|it| it.name.clone()),
            unusable: Vec::new(),
        }
    }

    pub fn is_plugin(&self) -> bool {
        self.plugin.is_some()
    }

    /// Only a running server can say which tools it has.
    pub fn has_unlisted_servers(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part.what, What::Server(_)))
    }

    /// Gives a server's tools, each with its definition. A plugin's server stays one part.
    pub fn list_tools(&mut self, server: &str, tools: Vec<(String, String)>) {
        let is_it = |part: &Part| matches!(&part.what, What::Server(name) if name == server);
        let Some(at) = self.parts.iter().position(is_it) else {
            return;
        };
        if self.plugin.is_some() || tools.is_empty() {
            self.parts[at].text = tools.into_iter().map(|(_, text)| text + "\n").collect();
            return;
        }
        let parts = tools.into_iter().map(|(tool, text)| Part {
            title: format!("{server}/{tool}"),
            text,
            what: What::Tool {
                server: server.to_owned(),
                tool,
            },
        });
        self.parts.splice(at..=at, parts);
    }

    /// A part that never reaches the agent would be found to do nothing, so it is no part.
    pub fn keep_plugin_parts(&mut self, is_taken: impl Fn(&PluginPart) -> bool) {
        self.parts.retain(|part| match &part.what {
            What::OfPlugin(part) => is_taken(part),
            _ => true,
        });
    }

    /// Nor is a server that did not start, as one that needs a login.
    pub fn keep_servers(&mut self, has_started: impl Fn(&str) -> bool) {
        let is_unusable =
            |part: &mut Part| matches!(&part.what, What::Server(name) if !has_started(name));
        self.unusable.extend(self.parts.extract_if(.., is_unusable));
    }

    fn dropped(&self, kept: &[usize]) -> impl Iterator<Item = &What> {
        let parts = self.parts.iter().enumerate();
        parts
            .filter(|(at, _)| !kept.contains(at))
            .map(|(_, part)| part)
            .chain(&self.unusable)
            .map(|part| &part.what)
    }

    /// The document with only these sections.
    pub fn text_with(&self, kept: &[usize]) -> Option<String> {
        let whole = &self.document.as_ref()?.text;
        let (mut text, mut done) = (String::new(), 0);
        for what in self.dropped(kept) {
            if let What::Section(range) = what {
                text += &whole[done..range.start];
                done = range.end;
            }
        }
        Some(text + &whole[done..])
    }

    /// `whole` is the variant that has all of the subject.
    pub fn with_parts(&self, whole: &Environment, kept: &[usize]) -> Environment {
        if let Some((document, text)) = self.document.as_ref().zip(self.text_with(kept)) {
            return document.reworded(whole, &text);
        }
        let mut environment = whole.clone();
        for what in self.dropped(kept) {
            match what {
                What::Section(_) => {}
                What::Skill(name) => environment.skills.retain(|it| it.name != *name),
                What::Server(name) => environment.mcp.retain(|it| it.name != *name),
                What::OfPlugin(part) => {
                    let own = |it: &&mut crate::Plugin| Some(&it.name) == self.plugin.as_ref();
                    if let Some(plugin) = environment.plugins.iter_mut().find(own) {
                        plugin.remove_part(part);
                    }
                }
                What::Tool { server, tool } => {
                    // A server with no tools would be offered to no model, and that is an error.
                    let is_its_tool = |at: &usize| matches!(&self.parts[*at].what, What::Tool { server: own, .. } if own == server);
                    if !kept.iter().any(is_its_tool) {
                        environment.mcp.retain(|it| it.name != *server);
                    }
                    if let Some(own) = environment.mcp.iter_mut().find(|it| it.name == *server) {
                        own.edits.hide.push(tool.clone());
                    }
                }
            }
        }
        environment
    }
}

impl Document {
    /// `whole` is the variant that has the document as it is.
    pub fn reworded(&self, whole: &Environment, text: &str) -> Environment {
        let mut environment = whole.clone();
        let body = name_and_body(text.as_bytes()).1;
        if let Some(name) = &self.skill {
            for skill in environment.skills.iter_mut().filter(|it| it.name == *name) {
                skill.files.add_file(SKILL_FILE, text.to_owned());
                skill.description = description_in(text);
                skill.body = body.clone();
            }
        } else if let Some(rule) = environment.rules.last_mut()
            && let Some(placed) = rule.in_workspace.clone()
        {
            rule.text = body.clone();
            for path in &placed.paths {
                environment.files.add_file(path, text.to_owned());
            }
            if body.trim().is_empty() {
                remove_rule_file(&mut environment, &placed);
            }
        }
        environment
    }

    /// Whether `text` has the same front matter, but for a description that agents would accept.
    pub fn keeps_front_matter(&self, text: &str) -> bool {
        if head_of(text) == head_of(&self.text) {
            return true;
        }
        let other_keys = |text: &str| {
            let source = Source::new(String::new(), Path::new(""), text.to_owned());
            let mut problems = Vec::new();
            let node = Syntax::Yaml.parse(&source, front_matter(text)?.0, &mut problems)?;
            let mut keys = node.to_json().as_object()?.clone();
            keys.shift_remove("description");
            problems.is_empty().then_some(keys)
        };
        let length = description_in(text).chars().count();
        (1..=LONGEST_DESCRIPTION).contains(&length)
            && other_keys(text).is_some_and(|keys| Some(keys) == other_keys(&self.text))
    }
}

fn head_of(text: &str) -> Option<&str> {
    front_matter(text).map(|(head, _)| &text[head])
}

fn description_in(text: &str) -> String {
    field_and_body(text.as_bytes(), "description")
        .0
        .unwrap_or_default()
}
