//! A skill's `evals/evals.json` in all its dialects, and its trigger sets.

mod assertions;
mod find;
mod inputs;
mod own_use;

use std::path::{Path, PathBuf};

use assertions::{CRITERIA, FORBIDDEN, REFERENCE};
pub use find::is_evals_file;

use super::{Import, WITH_SKILL};
use crate::read::paths::file_name;
use crate::read::{self, Fields, Item, abridged, untaken};
use crate::syntax::Syntax;
use crate::{
    CONTROL, Case, Check, CheckKind, Environment, Eval, EvalFormat, LeftOut, RanCheck, Skill, Turn,
    nearest,
};

/// The names of a trigger set's checks. Their pass counts are the rates of right activation and of
/// right silence.
pub const TRIGGERS: &str = "loads the skill when it should";
pub const STAYS_QUIET: &str = "leaves the skill alone when it should";

const TRIGGER_RUNS: u32 = 3;
/// The dialects have different keys for the same thing.
const PROMPT: [&str; 4] = ["prompt", "question", "query", "task"];
const MOST_FILES_IN_PROMPT: usize = 50;
const FILE_KEYS: [&str; 8] = [
    "skill_name",
    "skill",
    "evals",
    "cases",
    "defaults",
    "version",
    "description",
    "$schema",
];
const OTHER_KEYS: [&str; 8] = [
    "id",
    "name",
    "eval_name",
    "description",
    "files",
    "expected_skill",
    "expected_script",
    "should_trigger",
];
/// An unknown key with one of these words in its name is likely part of the task or its grading.
const WEIGHTY_WORDS: &str = "not no never must forbidden prohibited disallowed unexpected negative \
    assert asserts assertion assertions expect expects expectations check checks criteria rubric \
    grader graders required contains turns messages history setup system";

/// Up to two evals: the tasks, with and without the skill, and the queries that only test its
/// activation.
pub fn evals(import: &Import, path: &Path, wanted: &mut dyn FnMut(&Eval) -> bool) -> Vec<Eval> {
    let reader = import.reader;
    reader.hide(path);
    let Some(node) = reader.parse_file(path, Syntax::Json) else {
        return Vec::new();
    };
    let top = reader.item(&node, "the file");
    let fields = if top.is_list() {
        None
    } else {
        top.open_table().map(Fields::lenient)
    };
    // One case may stand alone, with no list around it.
    let fields = fields.filter(|fields| {
        fields.any(&["evals", "cases"]).is_some() || fields.any(&PROMPT).is_none()
    });
    let listed = match fields {
        Some(fields) => {
            fields.warn_of_others("the file", &FILE_KEYS);
            fields.any(&["evals", "cases"]).or_else(|| {
                top.refuse(
                    "this is not a skill's evals file",
                    "it needs a list under `evals`",
                )
            })
        }
        None if top.is_list() || top.is_table() => Some(top),
        None => None,
    };
    let Some(listed) = listed else {
        return Vec::new();
    };
    let declared = fields.and_then(|fields| fields.any(&["skill_name", "skill"])?.word());
    let folder = find::skill_folder(path, declared.as_deref());
    let name = folder
        .as_deref()
        .map(|folder| file_name(folder).to_owned())
        .or(declared)
        .unwrap_or_else(|| home_name(path));

    let cases: Vec<_> = listed
        .list()
        .into_iter()
        .filter_map(|item| Some(item.open_table()?.lenient()))
        .collect();
    let (triggers, tasks): (Vec<_>, Vec<_>) =
        cases.into_iter().partition(|case| is_trigger_only(*case));
    let (tasks_name, triggers_name) = eval_names(&name, folder.as_deref(), path, !tasks.is_empty());
    let heading = |name: String, format, tag: &str| Eval {
        name,
        format,
        path: reader.project_path(path),
        dir: node.at.dir().to_owned(),
        tags: vec![tag.to_owned()],
        at: listed.at(),
        ..Eval::default()
    };
    let parts = [
        (heading(tasks_name, EvalFormat::SkillEvals, "tasks"), tasks),
        (
            heading(triggers_name, EvalFormat::TriggerSet, "triggers"),
            triggers,
        ),
    ];
    let parts: Vec<_> = parts
        .into_iter()
        .filter(|(eval, cases)| !cases.is_empty() && wanted(eval))
        .collect();
    if listed.list().is_empty() {
        let problem = listed.at().warning("this file lists no evals");
        import.cannot_run::<()>(problem.hint("add one with a `prompt` and `expectations`"));
    }
    import
        .cases
        .set(parts.iter().map(|(_, cases)| cases.len()).sum());
    if parts.is_empty() {
        return Vec::new();
    }
    let skill = folder.as_deref().and_then(|folder| reader.skill_in(folder));
    let file = EvalsFile {
        import,
        path,
        folder,
        skill,
        defaults: fields.and_then(|fields| fields.get("defaults")?.open_table()),
    };
    parts
        .into_iter()
        .filter_map(|(eval, cases)| file.eval(eval, &cases))
        .collect()
}

/// The names of a file's tasks and of its triggers. A skill may have several files, so any but its
/// main one adds its own name, or its folder's.
fn eval_names(
    skill: &str,
    folder: Option<&Path>,
    path: &Path,
    has_tasks: bool,
) -> (String, String) {
    let mut stem = file_name(path)
        .rsplit_once('.')
        .map_or("", |(stem, _)| stem);
    let main = folder.map(|folder| folder.join("evals/evals.json"));
    if stem == "evals" && main.is_some_and(|main| main != path && main.is_file()) {
        stem = path.parent().map_or("", file_name);
    }
    if stem == "evals" {
        return (skill.to_owned(), format!("{skill} / triggers"));
    }
    let name = format!("{skill} / {stem}");
    if has_tasks {
        (name.clone(), format!("{name} triggers"))
    } else {
        (skill.to_owned(), name)
    }
}

/// The name for evals that have no skill: that of the nearest folder not named `evals`.
fn home_name(path: &Path) -> String {
    path.ancestors()
        .skip(1)
        .map(file_name)
        .find(|name| *name != "evals")
        .unwrap_or("skill")
        .to_owned()
}

fn is_trigger_only(case: Fields) -> bool {
    let has_criteria = CRITERIA
        .iter()
        .chain(&REFERENCE)
        .chain(&[FORBIDDEN])
        .any(|key| {
            case.list(key)
                .iter()
                .any(|item| item.node.scalar() != Some(""))
        });
    !has_criteria
        && (case.get("should_trigger").is_some() || case.item.node.get("expected_skill").is_some())
}

/// One file of evals, with the skill that it tests.
struct EvalsFile<'a> {
    import: &'a Import<'a>,
    path: &'a Path,
    folder: Option<PathBuf>,
    skill: Option<Skill>,
    defaults: Option<Fields<'a>>,
}

impl EvalsFile<'_> {
    fn eval(&self, mut eval: Eval, cases: &[Fields]) -> Option<Eval> {
        let reader = self.import.reader;
        let is_trigger_set = eval.format == EvalFormat::TriggerSet;
        let lost = "there is no SKILL.md for these evals";
        let hint = "keep the file in the skill's `evals/` folder, \
            or give `skill_name` and keep the skill in `skills/` nearby";
        if self.folder.is_none() {
            let problem = if is_trigger_set {
                eval.at.problem(lost)
            } else {
                eval.at.warning(format!("{lost}, so they run without it"))
            };
            reader.report(problem.hint(hint));
        }
        for (index, fields) in cases.iter().enumerate() {
            let name = fields
                .any(&["name", "eval_name", "id"])
                .and_then(Item::word)
                .unwrap_or_else(|| (index + 1).to_string());
            let case = self.case(*fields, is_trigger_set);
            // What stands in one case's way leaves the others to run.
            let unfit = self.import.unfit.take();
            if !unfit.is_empty() {
                let name = format!("{} / {name}", eval.name);
                let left_out = LeftOut::new(name, eval.path.clone(), 1, unfit);
                self.import.cases_left_out.borrow_mut().push(left_out);
            } else if let Some(case) = case {
                let is_taken = |name: &str| eval.cases.iter().any(|case| case.name == name);
                let name = untaken(&name, is_taken);
                eval.cases.push(Case { name, ..case });
            }
        }
        if let Some(defaults) = self.defaults {
            defaults.warn_of_others("`defaults`", &["timeout_sec", "judge_model"]);
            self.import.without_effect(
                defaults,
                &[(
                    "judge_model",
                    "the judge is set by --judge, or [judge] in evalctl.toml",
                )],
            );
            eval.settings.timeout = defaults.duration("timeout_sec");
        }
        eval.control = Environment {
            name: CONTROL.into(),
            at: eval.at.clone(),
            ..Environment::default()
        };
        match self.skill.clone() {
            Some(skill) if is_trigger_set => {
                eval.control.skills = vec![skill];
                eval.settings.runs = Some(TRIGGER_RUNS);
            }
            Some(skill) => {
                own_use::mark(&mut eval.cases, &skill);
                eval.variants = vec![Environment {
                    name: WITH_SKILL.into(),
                    skills: vec![skill],
                    ..eval.control.clone()
                }]
            }
            None => read::variant::add_shared(reader, &mut eval),
        }
        if eval.cases.is_empty() {
            return None;
        }
        Some(eval)
    }

    /// Leaves the case out for a key that may be part of its task or grading, and names the rest.
    fn name_unknown_keys(&self, fields: Fields) {
        let demands = [
            &REFERENCE[..],
            &CRITERIA,
            &[FORBIDDEN, "should_trigger", "files"],
        ]
        .concat();
        let known = [&PROMPT[..], &demands, &OTHER_KEYS].concat();
        for item in fields.items() {
            if known.contains(&item.key) || item.list().is_empty() {
                continue;
            }
            let key = item.key.to_lowercase();
            let is_weighty = |word: &str| WEIGHTY_WORDS.split_whitespace().any(|own| own == word);
            let slip = nearest(&key, demands.iter().copied());
            // A slip for one key may be a fair name beside it, as `expected_input` is.
            let slip = slip.filter(|meant| fields.get(meant).is_none());
            if slip.is_none() && !key.split(['_', '-']).any(is_weighty) {
                self.import
                    .without_effect(fields, &[(item.key, "no agent or judge sees it")]);
                continue;
            }
            let message = format!(
                "evalctl cannot tell what `{}` means",
                abridged(item.key, 60)
            );
            let hint = slip.map_or_else(
                || "say it in `prompt` or `expectations`; if it is a note, rename it".to_owned(),
                |meant| format!("did you mean `{meant}`?"),
            );
            self.import
                .cannot_run::<()>(item.at().warning(message).hint(hint));
        }
    }

    fn case(&self, fields: Fields, is_trigger: bool) -> Option<Case> {
        self.name_unknown_keys(fields);
        let at = fields.item.at();
        let mut prompt = fields
            .any(&PROMPT)
            .or_else(|| fields.require("prompt", "say what the agent is asked"))?
            .prose()?;
        let files = self.inputs(fields)?;
        if !files.is_empty() {
            let names: Vec<_> = files
                .files()
                .map(|(path, _)| path)
                .take(MOST_FILES_IN_PROMPT)
                .collect();
            prompt = format!("{}\n\nInput files: {}", prompt.trim_end(), names.join(", "));
        }
        let mut checks = assertions::checks(self.import, fields);
        if checks.is_empty() && !is_trigger && self.import.is_fit() {
            let problem = at.warning("this eval says nothing to grade it by");
            return self.import.cannot_run(problem.hint("add `expectations`"));
        }
        checks.extend(self.activation(fields, is_trigger));
        let turns = vec![Turn {
            prompt: Some(prompt.into()),
            checks,
            at: at.clone(),
            ..Turn::default()
        }];
        Some(Case {
            turns,
            files,
            at,
            ..Case::default()
        })
    }

    /// Only the variant can meet these, so beside a task's criteria they are advisory.
    fn activation(&self, case: Fields, decides: bool) -> Vec<Check> {
        let Some(skill) = &self.skill else {
            return Vec::new();
        };
        let named = case.item.node.get("expected_skill").map(|name| {
            let folder = self.folder.as_deref().map(file_name);
            let is_own = |name: &str| name == skill.name || Some(name) == folder;
            let names = self.import.reader.item(name, "expected_skill").list();
            names
                .iter()
                .filter_map(|name| name.node.scalar())
                .any(is_own)
        });
        let mut checks = Vec::new();
        if let Some(should_load) = case.get("should_trigger").and_then(Item::bool).or(named) {
            let name = if should_load { TRIGGERS } else { STAYS_QUIET };
            checks.push(Check {
                not: !should_load,
                advisory: !decides,
                at: case.item.at(),
                ..Check::new(name, CheckKind::Skill(skill.name.clone()))
            });
        }
        if let Some(script) = case.word("expected_script") {
            let name = format!("runs {script}");
            let mut ran = RanCheck::default();
            ran.matcher.contains.push(script);
            checks.push(Check {
                advisory: true,
                at: case.item.at(),
                ..Check::new(name, CheckKind::Ran(ran))
            });
        }
        checks
    }
}
