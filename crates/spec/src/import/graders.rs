//! A plugin case's graders, as checks.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::Import;
use crate::read::check::CheckReader;
use crate::read::front_matter::markdown;
use crate::read::paths::{children, file_name};
use crate::read::{Fields, Item};
use crate::{
    ChangedCheck, Check, CheckKind, Eval, FileCheck, Globs, JudgeCheck, Matcher, McpCheck,
    McpServer, Pattern, Skill, Times, ToolCall, ToolCheck,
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
    /// What the plugins call themselves.
    plugins: &'a [String],
    names: CheckReader,
}

impl<'a> Graders<'a> {
    pub fn new(import: &'a Import<'a>, eval: &'a Eval, plugins: &'a [String]) -> Self {
        Self {
            import,
            eval,
            plugins,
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
        fields.refuse_others(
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
                let [call, later] = ["before", "after"]
                    .map(|key| self.ordered_call(fields.require(key, "name a tool")?));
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
                let path = fields.require("path", "give a glob")?;
                (
                    CheckKind::Changed(created(path)?),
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
            weight: weight(fields),
            at: fields.item.at(),
            ..Check::new(name, kind)
        })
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
            let fields = item.open_table()?;
            fields.refuse_others("a grader's target", &["source", "path"]);
            if let Some(source) = fields.get("source") {
                source.one_of(&["file"])?;
            }
            let path = fields.require("path", "name the file")?;
            return Some(GraderTarget::File(path.workspace_path()?));
        }
        Some(
            match item.one_of(&["last_message", "trace", "files", "mock_calls"])? {
                "last_message" => GraderTarget::Reply,
                other => GraderTarget::Other(other.to_owned()),
            },
        )
    }

    fn regex(&self, fields: Fields, body: &str) -> Option<(CheckKind, bool)> {
        let pattern = match fields.get("pattern") {
            None if !body.is_empty() => body.to_owned(),
            _ => fields
                .require("pattern", "give a regular expression")?
                .prose()?,
        };
        let flags = fields.get("flags").and_then(Item::text).unwrap_or_default();
        let wanted = fields.word("match").unwrap_or_else(|| "contains".into());
        let count = wanted
            .strip_prefix("count:")
            .and_then(|count| count.parse().ok());
        let (pattern, not) = match (wanted.as_str(), count) {
            ("contains", _) => (Pattern::javascript(&pattern, &flags), false),
            ("not_contains", _) | (_, Some(0)) => (Pattern::javascript(&pattern, &flags), true),
            (_, Some(count)) => (Pattern::javascript_counted(&pattern, &flags, count), false),
            _ => {
                let hint = "write `contains`, `not_contains` or `count:N`";
                return fields
                    .get("match")?
                    .refuse(format!("`match` cannot be `{wanted}`"), hint);
            }
        };
        let matcher = matcher(fields.get("pattern").unwrap_or(fields.item), pattern)?;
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
            GraderTarget::Other(target) if target == "mock_calls" => {
                Some((CheckKind::MockCalls(matcher), not))
            }
            GraderTarget::Other(target) => {
                self.unsupported(fields.get("target")?, format!("a pattern over `{target}`"))
            }
        }
    }

    fn ordered_call(&self, item: Item) -> Option<ToolCall> {
        if item.is_table() {
            item.open_table()?
                .refuse_others("a call", &["tool", "input_match"]);
        }
        self.call(item)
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
            Some(input) => matcher(input, Pattern::javascript(&input.prose()?, ""))?,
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
        let times = Times {
            min: fields.count("min", 0).unwrap_or(1),
            max,
        };
        if max.is_some_and(|max| max < times.min) {
            return fields.get("max")?.refuse(
                "`max` is below `min`, so nothing could pass",
                "`min` is 1 unless it is set; for a call that must not happen, add `min: 0`",
            );
        }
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
                ..McpCheck::default()
            }),
            None => CheckKind::Tool(ToolCheck {
                call,
                times,
                before: None,
            }),
        };
        Some((kind, false))
    }

    fn skills(&self) -> impl Iterator<Item = &Skill> {
        self.eval
            .variants
            .iter()
            .flat_map(|variant| &variant.skills)
    }

    /// The input of the `Skill` tool that loads it by its own name, and then by each plugin's.
    fn inputs_that_load(&self, skill: &Skill) -> Vec<String> {
        let prefixes = self.plugins.iter().map(|plugin| format!("{plugin}:"));
        std::iter::once(String::new())
            .chain(prefixes)
            .map(|prefix| format!("{{\"skill\":\"{prefix}{}\"}}", skill.name))
            .collect()
    }

    /// The one skill of the plugin whose call of the `Skill` tool would match.
    fn only_skill_matching(&self, matcher: &Matcher) -> Option<String> {
        let is_meant = |skill: &&Skill| matches(matcher, &self.inputs_that_load(skill));
        match self.skills().filter(is_meant).collect::<Vec<_>>()[..] {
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

/// `None` for the default of 1, so that writing it out does not change the hash.
fn weight(fields: Fields) -> Option<f64> {
    let item = fields.get("weight")?;
    let weight = item.number()?;
    if weight <= 0.0 || weight > Check::MAX_WEIGHT {
        return item.expected(
            "above 0 and at most a million",
            "change it, or remove the grader",
        );
    }
    (weight != 1.0).then_some(weight)
}

fn matcher(item: Item, pattern: Result<Pattern, String>) -> Option<Matcher> {
    match pattern {
        Ok(pattern) => Some(Matcher {
            matches: vec![pattern],
            ..Matcher::default()
        }),
        Err(cause) => item.refuse(
            format!("not a valid regular expression in JavaScript: {cause}"),
            "escape symbols with `\\`; to ignore case, write `flags: i`",
        ),
    }
}

/// Whether every pattern matches one of the inputs.
fn matches(matcher: &Matcher, inputs: &[String]) -> bool {
    let finds = |pattern: &Pattern| {
        inputs
            .iter()
            .any(|input| pattern.is_match(input) == Some(true))
    };
    matcher.matches.iter().all(finds)
}

/// `file_exists` sees only files that the agent made. In its globs only `*`, `**` and `?` are
/// special, and a folder does not stand for its files.
fn created(item: Item) -> Option<ChangedCheck> {
    let glob = item.word()?;
    if glob.starts_with("./") || glob.starts_with('/') || glob.ends_with('/') {
        return item.refuse(
            "this glob can match no file",
            "write it from the workspace's top with no `./`, and a folder's files as `name/**`",
        );
    }
    let mut pattern = regex::escape(&glob);
    for (wildcard, meaning) in [
        (r"\*\*/", "(?:.*/)?"),
        (r"\*\*", ".*"),
        (r"\*", "[^/]*"),
        (r"\?", "[^/]"),
    ] {
        pattern = pattern.replace(wildcard, meaning);
    }
    let globs = Globs::new([&glob]).or_else(|_| Globs::new([globset::escape(&glob)]));
    let (Ok(globs), Ok(pattern)) = (globs, Regex::new(&format!("(?s)^{pattern}$"))) else {
        return item.expected("a glob", "write one such as src/**/*.py");
    };
    Some(ChangedCheck {
        globs,
        only: false,
        created: Some(pattern),
    })
}
