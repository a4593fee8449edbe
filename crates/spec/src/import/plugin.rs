//! A case of a plugin's eval suite: `prompt.md` and `case.yaml`, with `graders/`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::graders::Graders;
use super::{Import, WITH_PLUGIN, history, is_skill_folder, plugin_mocks};
use crate::read::environment::{EnvironmentDraft, check_new_skills};
use crate::read::front_matter::markdown;
use crate::read::paths::{file_name, is_within};
use crate::read::plugin::is_plugin_folder;
use crate::read::{self, Fields, Item, Reader};
use crate::syntax::Syntax;
use crate::{
    AgentLimits, CONTROL, Case, DEFAULT_CASE, Environment, Eval, EvalFormat, HarnessChoice,
    McpServer, Rule, Turn,
};

pub const CASE_FILE: &str = "case.yaml";
pub const PROMPT_FILE: &str = "prompt.md";

const SCAFFOLD_DIR: &str = "opt/scaffold";
/// How far above a case its plugin is looked for.
const MOST_FOLDERS_UP: usize = 5;
const DEFAULT_RUNS: u32 = 3;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const CASE_KEYS: [&str; 7] = [
    "name",
    "description",
    "tags",
    "plugins",
    "runs",
    "expected_outcome",
    "schema_version",
];
const EXECUTION_KEYS: [&str; 7] = [
    "prompt",
    "model",
    "max_turns",
    "timeout_seconds",
    "allowed_tools",
    "append_system_prompt",
    "env",
];

/// Whether a folder with a `prompt.md` is a case: it has graders, or is where they are expected.
pub fn is_case(folder: &Path) -> bool {
    let is_suite =
        |above: &Path| file_name(above) == "evals" && above.parent().is_some_and(is_plugin_folder);
    folder.join("graders").is_dir() || folder.parent().is_some_and(is_suite)
}

/// The case's tables, with the one that wins first.
struct CaseTables<'a>(Vec<Fields<'a>>);

impl<'a> CaseTables<'a> {
    fn get(&self, key: &str) -> Option<Item<'a>> {
        self.0.iter().find_map(|fields| fields.get(key))
    }
}

pub fn case(import: &Import, folder: &Path, wanted: &mut dyn FnMut(&Eval) -> bool) -> Option<Eval> {
    let reader = import.reader;
    let prompt_file = import
        .child(folder, PROMPT_FILE)
        .and_then(|path| markdown(reader, &path));
    let case_file = import
        .child(folder, CASE_FILE)
        .and_then(|path| reader.parse_file(&path, Syntax::Yaml));
    let head = prompt_file
        .as_ref()
        .and_then(|(node, _)| reader.item(node, "the front matter").open_table());
    let top = case_file
        .as_ref()
        .and_then(|node| reader.item(node, CASE_FILE).open_table());
    let [execution, context] =
        ["execution", "context"].map(|key| top?.get(key)?.open_table().map(Fields::lenient));
    let settings = CaseTables(
        [head, top, execution]
            .into_iter()
            .flatten()
            .map(Fields::lenient)
            .collect(),
    );
    let at = settings.0.first()?.item.at();

    let plugin = folder
        .ancestors()
        .skip(1)
        .take(MOST_FOLDERS_UP)
        .find(|above| is_plugin_folder(above) || is_skill_folder(above));
    let name = settings
        .get("name")
        .and_then(Item::word)
        .unwrap_or_else(|| file_name(folder).to_owned());
    let mut eval = Eval {
        name: plugin.map_or(name.clone(), |plugin| {
            format!("{} / {name}", file_name(plugin))
        }),
        path: reader.project_path(folder),
        dir: folder.to_owned(),
        format: EvalFormat::PluginEval,
        tags: settings.get("tags").map(Item::words).unwrap_or_default(),
        at: at.clone(),
        ..Eval::default()
    };
    if !wanted(&eval) {
        return None;
    }
    if let Some(head) = head {
        // The file's body is the prompt, so its front matter takes every other key.
        head.refuse_others(
            PROMPT_FILE,
            &[&CASE_KEYS[..], &EXECUTION_KEYS[1..]].concat(),
        );
    }
    if let Some(top) = top {
        top.warn_of_others(
            CASE_FILE,
            &[&CASE_KEYS[..], &["execution", "context", "graders"]].concat(),
        );
    }
    if let Some(execution) = execution {
        execution.warn_of_others("`execution`", &EXECUTION_KEYS);
    }
    let mocks = plugin_mocks::servers(import, folder);

    let runs = settings.get("runs").and_then(|runs| runs.count::<u16>(1));
    eval.settings.runs = Some(runs.map_or(DEFAULT_RUNS, u32::from));
    let timeout = settings.get("timeout_seconds").and_then(Item::duration);
    eval.settings.timeout = Some(timeout.unwrap_or(DEFAULT_TIMEOUT));
    eval.control = control(import, folder, &settings, context);
    let folders: Vec<_> = match settings.get("plugins") {
        Some(listed) => listed
            .list()
            .into_iter()
            .filter_map(Item::host_folder)
            .collect(),
        None => plugin.map(Path::to_owned).into_iter().collect(),
    };
    if let Some(model) = settings.get("model").and_then(Item::word) {
        eval.settings.harness = vec![HarnessChoice {
            agent: "claude-code".into(),
            model: Some(model),
            ..HarnessChoice::default()
        }];
    }
    if folders.is_empty() {
        let warning = "these cases are in no plugin, so they run without one";
        reader.report_once(eval.control.at.warning(warning));
        eval.control.mcp = mocks;
        read::variant::add_shared(reader, &mut eval);
    } else {
        eval.variants = vec![with_plugins(reader, &mut eval.control, &folders, mocks)];
    }

    let body = prompt_file
        .as_ref()
        .map(|(_, body)| body.clone())
        .filter(|body| !body.is_empty());
    let prompt = body.or_else(|| settings.get("prompt")?.prose());
    let plugins = eval.variants.iter().flat_map(|variant| &variant.plugins);
    let names: Vec<_> = plugins.map(|plugin| plugin.name.clone()).collect();
    let mut checks = Graders::new(import, &eval, &names).read(folder, top);
    if prompt.is_none() {
        reader.report(
            at.problem("this case has no prompt")
                .hint(format!("write it in {PROMPT_FILE}")),
        );
    }
    if checks.is_empty() && import.is_fit() {
        reader.report(
            at.problem("this case has no grader")
                .hint("add one in graders/"),
        );
    }
    // Graders that only the plugin can meet decide where there are no others. They test whether it
    // acts at all, so there is nothing to compare it with.
    if checks.iter().all(|check| check.advisory) {
        for check in &mut checks {
            check.advisory = false;
        }
        if !folders.is_empty() {
            eval.control = Environment {
                name: CONTROL.into(),
                ..eval.variants.remove(0)
            };
        } else if !eval.variants.is_empty() && import.is_fit() {
            import.cannot_honour(&at, "a case with no grader that both arms can meet");
        }
    }
    for check in checks.iter_mut().filter(|check| check.advisory) {
        check.weight = None;
    }
    let turns = vec![Turn {
        prompt: prompt.map(Into::into),
        checks,
        at: at.clone(),
        ..Turn::default()
    }];
    eval.cases = vec![Case {
        name: DEFAULT_CASE.into(),
        turns,
        history: context.and_then(|context| history::read(context.get("history_file")?)),
        at,
        ..Case::default()
    }];
    Some(eval)
}

fn with_plugins(
    reader: &Reader,
    control: &mut Environment,
    folders: &[PathBuf],
    mocks: Vec<McpServer>,
) -> Environment {
    let mut variant = control.clone();
    for folder in folders {
        // A skill's folder that is no plugin stays a plain skill, under its own name.
        if is_skill_folder(folder) && !is_plugin_folder(folder) {
            variant.skills.extend(reader.skill_in(folder));
        } else if let Some(whole) = reader.plugin_in(folder) {
            variant.add_plugin(whole);
        }
    }
    for mocked in mocks {
        match variant
            .mcp
            .iter_mut()
            .find(|server| server.name == mocked.name)
        {
            Some(server) => {
                server.mock = mocked.mock;
                server.leave_to_mock();
            }
            // The plugin does not bring this server, so its users have it with or without the plugin.
            None => {
                control.mcp.push(mocked.clone());
                variant.mcp.push(mocked);
            }
        }
    }
    let variant = EnvironmentDraft::of(variant).finish(reader, WITH_PLUGIN);
    check_new_skills(reader, control, &variant);
    variant
}

fn control(
    import: &Import,
    folder: &Path,
    settings: &CaseTables,
    context: Option<Fields>,
) -> Environment {
    let reader = import.reader;
    let mut control = Environment {
        name: CONTROL.into(),
        at: reader.place(folder),
        ..Environment::default()
    };
    control.env = settings.get("env").map(Item::variables).unwrap_or_default();
    let rule = settings.get("append_system_prompt").and_then(Item::prose);
    control.rules.extend(rule.map(|text| Rule {
        name: "append_system_prompt".into(),
        text,
        ..Rule::default()
    }));
    control.agent_limits = AgentLimits {
        max_turns: settings.get("max_turns").and_then(|most| most.count(1)),
        allowed_tools: settings
            .get("allowed_tools")
            .map(Item::words)
            .unwrap_or_default(),
    };
    let Some(context) = context else {
        return control;
    };
    context.warn_of_others(
        "`context`",
        &["scaffold_script", "history_file", "add_dirs"],
    );
    for item in context.list("add_dirs") {
        let Some(added) = item.host_folder() else {
            continue;
        };
        if folder.starts_with(&added) {
            item.error(
                "this folder holds the case's graders",
                "name one beside them",
            );
        } else if let Some(tree) = reader.copy(&added, file_name(&added), &item.at()) {
            control.files.mount("", &tree);
        }
    }
    if let Some(item) = context.get("scaffold_script")
        && let Some(script) = item.workspace_path()
    {
        // The script may use its neighbours, but the prompt and the graders stay on the host.
        let mut beside = item
            .host_path()
            .and_then(|_| reader.whole_folder(folder, &item.at()))
            .unwrap_or_default();
        beside.retain(|path, _| {
            ![CASE_FILE, PROMPT_FILE].contains(&path)
                && !is_within(path, "graders")
                && !is_within(path, "mocks")
        });
        control.system_files.mount(SCAFFOLD_DIR, &beside);
        let script = format!("/{SCAFFOLD_DIR}/{script}");
        control.setup.push(format!(
            "bash {} && rm -r /{SCAFFOLD_DIR}",
            shlex::try_quote(&script).unwrap_or_default()
        ));
    }
    control
}
