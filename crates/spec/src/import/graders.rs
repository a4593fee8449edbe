//! A plugin case's graders, as checks.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::Import;
use super::plugin::markdown;
use crate::read::check::CheckReader;
use crate::read::paths::{children, file_name};
use crate::read::{Fields, Item};
use crate::{
    ChangedCheck, Check, CheckKind, Eval, FileCheck, Globs, JudgeCheck, Matcher, McpCheck,
    McpServer, Skill, Times, ToolCall, ToolCheck,
};

/// A model grader passes on two votes of three.
const VOTES: u32 = 3;

const KINDS: [(&str, &[&str]); 6] = [
    ("regex", &["pattern", "flags", "match", "target"]),
    ("tool_used", &["tool", "input_match", "min", "max"]),
    ("tool_order", &["before", "after"]),
    ("file_exists", &["path", "exists"]),
    ("llm", &["criteria", "focus"]),
    ("baseline", &["baseline_file", "criteria"]),
];

/// What a grader looks at.
enum GraderTarget {
    Reply,
    File(String),
    Other(String),
}

pub struct Graders<'a> {
    import: &'a Import<'a>,
    eval: &'a Eval,
    names: CheckReader,
}

impl<'a> Graders<'a> {
    pub fn new(import: &'a Import<'a>, eval: &'a Eval) -> Self {
        Self {
            import,
            eval,
            names: CheckReader::default(),
        }
    }

    /// Those listed in `case.yaml`, then the files of `graders/`.
    pub fn read(mut self, folder: &Path, case_file: Option<Fields>) -> Vec<Check> {
        let reader = self.import.reader;
        let mut checks = Vec::new();
        let listed = case_file.map(|top| top.list("graders")).unwrap_or_default();
        for fields in listed.into_iter().filter_map(Item::open_table) {
            checks.extend(self.grader(fields.lenient(), "grader", "", folder));
        }
        for file in self.files(folder) {
            if let Some(name) = file_name(&file).strip_suffix(".md")
                && let Some((node, body)) = markdown(reader, &file)
                && let Some(fields) = reader.item(&node, "the front matter").open_table()
            {
                checks.extend(self.grader(fields.lenient(), name, &body, folder));
            }
        }
        checks
    }

    /// The real paths of what `graders/` holds, in order.
    fn files(&self, folder: &Path) -> Vec<PathBuf> {
        let Some(graders) = self.import.child(folder, "graders") else {
            return Vec::new();
        };
        let mut files = Vec::new();
        for path in children(&graders) {
            let name = format!("graders/{}", file_name(&path));
            files.extend(self.import.child(folder, &name));
        }
        files.sort();
        files
    }

    fn grader(&mut self, fields: Fields, name: &str, body: &str, folder: &Path) -> Option<Check> {
        let kind = fields
            .require("type", "say what kind of grader it is")?
            .one_of(&KINDS.map(|(kind, _)| kind))?;
        let options = KINDS
            .iter()
            .find(|(known, _)| *known == kind)
            .map_or(&[][..], |(_, options)| options);
        fields.warn_of_others(
            &format!("a `{kind}` grader"),
            &[options, &["type", "name", "weight", "arm"]].concat(),
        );

        let arm = fields
            .get("arm")
            .and_then(|arm| arm.one_of(&["with-only", "both"]));
        let (kind, not) = match kind {
            "regex" => self.regex(fields, body)?,
            "tool_used" => self.tool_used(fields)?,
            "tool_order" => {
                let [call, later] =
                    ["before", "after"].map(|key| self.call(fields.require(key, "name a tool")?));
                (
                    CheckKind::Tool(ToolCheck {
                        call: call?,
                        before: Some(later?),
                        ..ToolCheck::default()
                    }),
                    false,
                )
            }
            "file_exists" => {
                let globs = fields.require("path", "give a glob")?.globs()?;
                (
                    CheckKind::Changed(ChangedCheck {
                        globs,
                        only: false,
                        created: None,
                    }),
                    fields.get("exists").and_then(Item::bool) == Some(false),
                )
            }
            _ => (CheckKind::Judge(self.judge(fields, body, folder)?), false),
        };
        // The control cannot meet these, so letting them decide would make any plugin look good.
        let is_on_skill = fields.word("tool").as_deref() == Some("Skill");
        let advisory = arm == Some("with-only") || is_on_skill && arm.is_none();
        let name = self
            .names
            .claim(&fields.word("name").unwrap_or_else(|| name.to_owned()));
        Some(Check {
            not,
            advisory,
            weight: self.weight(fields, advisory),
            at: fields.item.at(),
            ..Check::new(name, kind)
        })
    }

    /// `None` for the default of 1, so that writing it out does not change the hash.
    fn weight(&self, fields: Fields, advisory: bool) -> Option<f64> {
        let weight = fields.get("weight")?.number()?;
        if weight == 1.0 {
            return None;
        }
        if advisory || weight <= 0.0 || weight > Check::MAX_WEIGHT {
            let reason =
                "it counts only from above 0 to a million, on a grader that both arms can meet";
            self.import.without_effect(fields, &[("weight", reason)]);
            return None;
        }
        Some(weight)
    }

    fn unsupported<T>(&self, item: Item, what: String) -> Option<T> {
        self.import.cannot_honour(&item.at(), what);
        None
    }

    fn target(&self, item: Option<Item>) -> Option<GraderTarget> {
        let Some(item) = item else {
            return Some(GraderTarget::Reply);
        };
        if item.is_table() {
            return Some(GraderTarget::File(
                item.open_table()?
                    .require("path", "name the file")?
                    .workspace_path()?,
            ));
        }
        Some(
            match item.one_of(&["last_message", "trace", "files", "mock_calls"])? {
                "last_message" => GraderTarget::Reply,
                other => GraderTarget::Other(other.to_owned()),
            },
        )
    }

    /// JavaScript's patterns are ours too, but for look-around and back references.
    fn matcher(&self, item: Item, pattern: &str, flags: &str) -> Option<Matcher> {
        let flags: String = flags.chars().filter(|flag| "ims".contains(*flag)).collect();
        let pattern = if flags.is_empty() {
            pattern.to_owned()
        } else {
            format!("(?{flags}){pattern}")
        };
        match Regex::new(&pattern) {
            Ok(regex) => Some(Matcher {
                matches: vec![regex.into()],
                ..Matcher::default()
            }),
            Err(error) => self.unsupported(
                item,
                format!(
                    "this pattern ({})",
                    error.to_string().rsplit("error: ").next()?
                ),
            ),
        }
    }

    fn regex(&self, fields: Fields, body: &str) -> Option<(CheckKind, bool)> {
        let pattern = match fields.get("pattern") {
            None if !body.is_empty() => body.to_owned(),
            _ => fields
                .require("pattern", "give a regular expression")?
                .prose()?,
        };
        let matcher = self.matcher(
            fields.get("pattern").unwrap_or(fields.item),
            &pattern,
            &fields.word("flags").unwrap_or_default(),
        )?;
        let not = match fields.word("match").as_deref() {
            None | Some("contains") => false,
            Some("not_contains" | "count:0") => true,
            Some(other) => {
                return self.unsupported(fields.get("match")?, format!("`match: {other}`"));
            }
        };
        match self.target(fields.get("target"))? {
            GraderTarget::Reply => Some((CheckKind::Reply(matcher), not)),
            GraderTarget::File(path) => Some((
                CheckKind::File(FileCheck {
                    path,
                    matcher,
                    sha256: None,
                }),
                not,
            )),
            GraderTarget::Other(target) => {
                self.unsupported(fields.get("target")?, format!("a pattern over `{target}`"))
            }
        }
    }

    fn call(&self, item: Item) -> Option<ToolCall> {
        if !item.is_table() {
            return Some(ToolCall {
                name: item.word()?,
                ..ToolCall::default()
            });
        }
        let fields = item.open_table()?.lenient();
        let matcher = match fields.get("input_match") {
            Some(input) => self.matcher(input, &input.prose()?, "")?,
            None => Matcher::default(),
        };
        Some(ToolCall {
            name: fields.require("tool", "name the tool")?.word()?,
            matcher,
        })
    }

    /// Skills and MCP tools are known by what they are, so that the check holds for every agent.
    fn tool_used(&self, fields: Fields) -> Option<(CheckKind, bool)> {
        let call = self.call(fields.item)?;
        let max = fields.count("max", 0);
        let is_forbidden = max == Some(0);
        let usual_min = if is_forbidden { 0 } else { 1 };
        let times = Times {
            min: fields.count("min", 0).unwrap_or(usual_min),
            max,
        };
        // A `skill` check cannot count, so it stands in only for "at all" and "never".
        if call.name == "Skill"
            && (times == Times::default() || is_forbidden)
            && let Some(skill) = self.only_skill_matching(&call.matcher)
        {
            return Some((CheckKind::Skill(skill), is_forbidden));
        }
        let kind = match self.server_and_tool(&call.name) {
            Some((server, tool)) => CheckKind::Mcp(McpCheck {
                server,
                tool: Some(tool),
                matcher: call.matcher,
                times,
            }),
            None => CheckKind::Tool(ToolCheck {
                call,
                times,
                before: None,
            }),
        };
        Some((kind, false))
    }

    /// The one skill of the plugin whose call of the `Skill` tool would match.
    fn only_skill_matching(&self, matcher: &Matcher) -> Option<String> {
        let plugin = self.eval.name.split(" / ").next().unwrap_or_default();
        let is_meant = |skill: &&Skill| {
            let names = [skill.name.clone(), format!("{plugin}:{}", skill.name)];
            let inputs = names.map(|name| format!("{{\"skill\":\"{name}\"}}"));
            let matches_an_input = |pattern: &crate::Pattern| {
                inputs
                    .iter()
                    .any(|input| pattern.is_match(input) == Some(true))
            };
            matcher.matches.iter().all(matches_an_input)
        };
        let skills = self
            .eval
            .variants
            .iter()
            .flat_map(|variant| &variant.skills);
        match skills.filter(is_meant).collect::<Vec<_>>()[..] {
            [skill] => Some(skill.name.clone()),
            _ => None,
        }
    }

    /// Reads `mcp__SERVER__TOOL`, where the server's name may have the plugin's before it.
    fn server_and_tool(&self, tool_name: &str) -> Option<(String, String)> {
        let (prefixed, tool) = tool_name.strip_prefix("mcp__")?.split_once("__")?;
        let is_named = |server: &&McpServer| {
            prefixed == server.name || prefixed.ends_with(&format!("_{}", server.name))
        };
        let mut servers = self.eval.variants.iter().flat_map(|variant| &variant.mcp);
        let server = servers.find(is_named)?;
        Some((server.name.clone(), tool.to_owned()))
    }

    fn judge(&self, fields: Fields, body: &str, folder: &Path) -> Option<JudgeCheck> {
        let criteria = match fields.get("criteria") {
            None if !body.is_empty() => body.to_owned(),
            _ => fields
                .require("criteria", "say what the judge looks for")?
                .prose()?,
        };
        let mut judge = JudgeCheck {
            question: format!("Does the agent's work meet these criteria?\n\n{criteria}"),
            votes: Some(VOTES),
            ..JudgeCheck::default()
        };
        if fields.word("type")? == "baseline" {
            let file = fields
                .require("baseline_file", "name the transcript to compare with")?
                .workspace_path()?;
            let path = self.import.required_child(
                folder,
                &file,
                "`baseline_file` is relative to the case's folder",
            )?;
            judge.question = format!(
                "Does the agent's work meet these criteria at least as well as \
                 the reference does?\n\n{criteria}"
            );
            judge.reference = Some(self.import.reader.source(&path)?.text.clone());
            judge.transcript = true;
        }
        match self.target(fields.get("focus"))? {
            GraderTarget::File(path) => judge.files = Globs::new([globset::escape(&path)]).ok()?,
            GraderTarget::Other(focus) if focus != "files" => judge.transcript = true,
            GraderTarget::Reply | GraderTarget::Other(_) => {}
        }
        Some(judge)
    }
}
