//! Finds what one arm adds in the files of an arm that it is compared with. Both would have it, and
//! the run would show no effect whatever the truth is.

use evalctl_base::tree::Tree;
use evalctl_gateway::exposure::WholeText;
use evalctl_spec::{CONTROL, Environment, Eval, Location, McpServer, McpTransport, Problem, Skill};
use serde_json::Value;

use super::extras::{Extras, file_at, files_of, text_of};

/// One of an arm's extras, ready to be looked for.
pub struct Sought<'a> {
    /// Such as "the rule `AGENTS.md`".
    pub what: String,
    at: &'a Location,
    text: Option<WholeText>,
    /// A skill that the other arm has in no version.
    new_skill: Option<&'a Skill>,
    server: Option<&'a McpServer>,
}

impl<'a> Sought<'a> {
    pub fn all_of(extras: &Extras<'a>) -> Vec<Self> {
        let plain = |what, at| Self {
            what,
            at,
            text: None,
            new_skill: None,
            server: None,
        };
        let mut all = Vec::new();
        for rule in &extras.rules {
            all.push(Self {
                text: WholeText::of(&rule.text),
                ..plain(format!("the rule `{}`", rule.name), &extras.other.at)
            });
        }
        for &skill in &extras.skills {
            let older = extras.own.skills.iter().find(|it| it.name == skill.name);
            let has_new_body = older.is_none_or(|older| older.body != skill.body);
            all.push(Self {
                text: WholeText::of(&skill.body).filter(|_| has_new_body),
                new_skill: older.is_none().then_some(skill),
                ..plain(format!("the skill `{}`", skill.name), &skill.at)
            });
        }
        for &server in &extras.servers {
            all.push(Self {
                server: Some(server),
                ..plain(format!("the MCP server `{}`", server.name), &server.at)
            });
        }
        all
    }

    /// A line that any file which holds its text has too, unless it is wrapped differently.
    pub fn longest_line(&self) -> Option<&str> {
        self.text.as_ref().map(WholeText::longest_line)
    }

    /// `path` starts from the workspace or the agent's home.
    pub fn is_in(&self, path: &str, file: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        let is_the_skill =
            |skill: &Skill| name.eq_ignore_ascii_case("SKILL.md") && skill.is_in(file.as_bytes());
        let declares =
            |server| settings_in(path, file).is_some_and(|all| is_declared(server, &all));
        self.text.as_ref().is_some_and(|text| text.stands_in(file))
            || self.new_skill.is_some_and(is_the_skill)
            || self.server.is_some_and(declares)
    }
}

/// A file of settings, if it lies where agents look for theirs: at the top, or in a hidden folder.
fn settings_in(path: &str, file: &str) -> Option<Value> {
    if path.contains('/') && !path.starts_with(['.', '/']) {
        return None;
    }
    match path.rsplit_once('.')?.1 {
        "json" | "jsonc" => serde_json::from_str(file).ok(),
        "toml" => toml::from_str(file).ok(),
        _ => None,
    }
}

/// Each agent lists its servers under a key of its own, such as `mcpServers` or `mcp_servers`.
fn is_declared(server: &McpServer, settings: &Value) -> bool {
    let is_the_server = |(name, entry): (&String, &Value)| {
        let is_a_server = ["command", "url", "httpUrl"]
            .iter()
            .any(|key| entry.get(key).is_some());
        let is_off = entry["enabled"] == false || entry["disabled"] == true;
        is_a_server && !is_off && (*name == server.name || is_reached_by(server, entry))
    };
    settings
        .as_object()
        .into_iter()
        .flatten()
        .any(|(key, value)| {
            let lists_servers = key.to_lowercase().starts_with("mcp");
            (lists_servers && value.as_object().into_iter().flatten().any(is_the_server))
                || is_declared(server, value)
        })
}

/// Whether `entry` is the same server under another name.
fn is_reached_by(server: &McpServer, entry: &Value) -> bool {
    // A file of the project has another path once it is in the sandbox.
    match &server.transport {
        McpTransport::Http { url, .. } => entry["url"] == *url || entry["httpUrl"] == *url,
        McpTransport::Stdio { command, args, .. } => {
            let given = [&entry["command"], &entry["args"]]
                .into_iter()
                .flat_map(|words| {
                    words
                        .as_array()
                        .map_or(std::slice::from_ref(words), Vec::as_slice)
                })
                .filter_map(Value::as_str);
            let is_same = |(given, own): (&str, &String)| {
                given == own
                    || (given.contains('/') && own.ends_with(given.trim_start_matches("./")))
            };
            let mut own = [command].into_iter().chain(args);
            given.clone().count() == args.len() + 1 && given.zip(&mut own).all(is_same)
        }
    }
}

/// All that the eval's files show for these two arms, in both directions.
pub(super) fn problems(eval: &Eval, baseline: &Environment, variant: &Environment) -> Vec<Problem> {
    let mut problems = held_by(eval, &Extras::between(baseline, variant));
    problems.extend(held_by(eval, &Extras::between(variant, baseline)));
    problems.extend(repeated_files(baseline, variant));
    problems
}

/// For `validate`, which makes no arms.
pub(super) fn problems_of_eval(eval: &Eval) -> Vec<Problem> {
    let mut found = Vec::new();
    for variant in &eval.variants {
        let settings = eval.settings_of(&variant.name);
        let is_baseline = |it: &&Environment| match settings.and_then(|it| it.baselines.as_ref()) {
            Some(names) => names.contains(&it.name),
            None => it.name == CONTROL,
        };
        for baseline in eval.environments().filter(is_baseline) {
            found.extend(problems(eval, baseline, variant));
        }
    }
    found
}

fn held_by(eval: &Eval, extras: &Extras) -> Vec<Problem> {
    let Extras { own, other, .. } = *extras;
    let mut sought = Sought::all_of(extras);
    let mut problems = Vec::new();
    let mut look = |path: &str, text: &str, place: &dyn Fn() -> String, fix: &str| {
        for item in sought.extract_if(.., |item| item.is_in(path, text)) {
            let message = format!(
                "`{}` already holds {} of `{}`, {}",
                own.name,
                item.what,
                other.name,
                place()
            );
            let hint = format!("both arms would have it; {fix}");
            problems.push(item.at.problem(message).hint(hint));
        }
    };
    if extras.is_empty() {
        return Vec::new();
    }

    let is_shared = |text: &String| other.rules.iter().any(|rule| rule.text == *text);
    for rule in own.rules.iter().filter(|rule| is_shared(&rule.text)) {
        let fix = "a variant's rules are added to the control's, so to compare two versions, \
                   give each to a variant and name one in the other's `baselines`";
        look(
            "",
            &rule.text,
            &|| format!("in its rule `{}`", rule.name),
            fix,
        );
    }
    for (path, content) in files_of(own) {
        // What `setup` makes of a file that it names is seen once the image is ready.
        let is_named = |command: &String| path.split('/').any(|part| command.contains(part));
        if extras.differ_at(&path) || own.setup.iter().any(is_named) {
            continue;
        }
        let fix = match path.starts_with('/') || own.files.get(&path).is_some() {
            true => "remove that from `files`".to_owned(),
            false => format!("leave it out with the workspace's `exclude = [{path:?}]`"),
        };
        if let Some(text) = text_of(content) {
            look(&path, &text, &|| format!("at `{path}`"), &fix);
        }
    }
    for case in &eval.cases {
        let preludes = case.turns.iter().map(|turn| &turn.prelude.files);
        for (path, content) in preludes.chain([&case.files]).flat_map(Tree::files) {
            let place = || format!("at `{path}` in case `{}`", case.name);
            if let Some(text) = text_of(content) {
                look(path, &text, &place, "remove that from the case's files");
            }
        }
    }
    problems
}

/// A variant whose `files` only write again what its baseline's workspace holds.
fn repeated_files(baseline: &Environment, variant: &Environment) -> Option<Problem> {
    let mut added = Vec::from_iter(variant.files.iter());
    added.retain(|(path, entry)| baseline.files.get(path) != Some(entry));
    let (path, _) = added.first()?;
    let changes_nothing = added.iter().all(|(path, entry)| {
        file_at(baseline, path) == variant.files.file(path)
            && baseline.workspace.get(path) == Some(entry)
    });
    if !changes_nothing || baseline.workspace != variant.workspace {
        return None;
    }
    let message = format!(
        "`{}` already holds the file `{path}` of `{}`, in its workspace",
        baseline.name, variant.name
    );
    let hint = format!(
        "both arms would have it; leave it out with the workspace's `exclude = [{path:?}]`"
    );
    Some(variant.at.problem(message).hint(hint))
}
