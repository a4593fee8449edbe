//! A skill's `evals/evals.json` in all its dialects, and its trigger sets.

use std::path::{Path, PathBuf};

use evalctl_base::tree::Tree;

use super::{Import, WITH_SKILL, is_skill_folder};
use crate::read::check::CheckReader;

use crate::read::paths::{file_name, relative};
use crate::read::{self, Fields, Item, abridged, matcher, untaken};
use crate::syntax::{self, Syntax};
use crate::{
    CONTROL, Case, Check, CheckKind, Environment, Eval, EvalFormat, JudgeCheck, Location, Matcher,
    RanCheck, Skill, Turn,
};

/// The names of a trigger set's checks. Their pass counts are the rates of right activation and of
/// right silence.
pub const TRIGGERS: &str = "loads the skill when it should";
pub const STAYS_QUIET: &str = "leaves the skill alone when it should";

const TRIGGER_RUNS: u32 = 3;
/// The dialects have different keys for the same thing.
const PROMPT: [&str; 3] = ["prompt", "question", "query"];
const REFERENCE: [&str; 2] = ["expected_output", "ground_truth"];
const CRITERIA: [&str; 3] = ["expectations", "assertions", "expected_behavior"];
const MOST_FILES_IN_PROMPT: usize = 50;
const FILE_KEYS: [&str; 7] = [
    "skill_name",
    "evals",
    "cases",
    "defaults",
    "version",
    "description",
    "$schema",
];
const ASSERTION_KEYS: [&str; 7] = [
    "id",
    "name",
    "text",
    "description",
    "type",
    "pattern",
    "phrase",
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

/// `evals.json`, or a list of queries in a folder named `evals`.
pub fn is_evals_file(path: &Path) -> bool {
    if file_name(path) == "evals.json" {
        return true;
    }
    if path.parent().map(file_name) != Some("evals") {
        return false;
    }
    let bytes = syntax::read_bounded(path).unwrap_or_default();
    // A set that is saved as UTF-16 without its mark must be found too, so that it is refused and
    // not passed over.
    let text = evalctl_base::text::decode(&bytes).replace('\0', "");
    text.trim_start().starts_with('[') && text.contains("\"should_trigger\"")
}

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
        None if top.is_list() => Some(top),
        None => None,
    };
    let Some(listed) = listed else {
        return Vec::new();
    };
    let declared = fields.and_then(|fields| fields.word("skill_name"));
    let folder = skill_folder(path, declared.as_deref());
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
    let (tasks_name, triggers_name) = eval_names(&name, path, !tasks.is_empty());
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
        listed.warn(
            "this file lists no evals",
            "add one with a `prompt` and `expectations`",
        );
    }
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

/// The names of a file's tasks and of its triggers. A skill may have several files, so any but
/// `evals.json` adds its own name.
fn eval_names(skill: &str, path: &Path, has_tasks: bool) -> (String, String) {
    let stem = file_name(path)
        .rsplit_once('.')
        .map_or("", |(stem, _)| stem);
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

/// The skill that the file is in, or else one of its `skill_name` nearby.
fn skill_folder(path: &Path, name: Option<&str>) -> Option<PathBuf> {
    let folders_above = path.ancestors().skip(1);
    let mut candidates: Vec<_> = folders_above.clone().take(2).map(Path::to_owned).collect();
    // The name comes from the file, so it may not lead anywhere but to a plain folder.
    if let Some(name) = name
        && !name.contains(['/', '\\'])
        && !name.starts_with('.')
    {
        for above in folders_above.take(4) {
            candidates.push(above.join(name));
            candidates.push(above.join("skills").join(name));
        }
    }
    candidates.into_iter().find(|folder| {
        is_skill_folder(folder) && folder.canonicalize().is_ok_and(|real| real == *folder)
    })
}

fn is_trigger_only(case: Fields) -> bool {
    let has_criteria = CRITERIA.iter().chain(&REFERENCE).any(|key| {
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
            if let Some(mut case) = self.case(*fields, index, is_trigger_set) {
                case.name = untaken(&case.name, |name| {
                    eval.cases.iter().any(|case| case.name == name)
                });
                eval.cases.push(case);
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

    fn case(&self, fields: Fields, index: usize, is_trigger: bool) -> Option<Case> {
        let known = [&PROMPT[..], &REFERENCE, &CRITERIA, &OTHER_KEYS].concat();
        let unknown: Vec<_> = fields
            .items()
            .iter()
            .map(|item| item.key)
            .filter(|key| !known.contains(key))
            .map(|key| (key, "no agent or judge sees it"))
            .collect();
        self.import.without_effect(fields, &unknown);
        let at = fields.item.at();
        let name = fields
            .any(&["name", "eval_name", "id"])
            .and_then(Item::word)
            .unwrap_or_else(|| (index + 1).to_string());
        let mut prompt = fields
            .any(&PROMPT)
            .or_else(|| fields.require("prompt", "say what the agent is asked"))?
            .prose()?;
        let files = self.files(fields)?;
        if !files.is_empty() {
            let names: Vec<_> = files
                .files()
                .map(|(path, _)| path)
                .take(MOST_FILES_IN_PROMPT)
                .collect();
            prompt = format!("{}\n\nInput files: {}", prompt.trim_end(), names.join(", "));
        }
        let mut names = CheckReader::default();
        let mut checks = self.criteria(fields, &mut names);
        if checks.is_empty() && !is_trigger {
            fields.item.warn(
                format!("the eval `{name}` says nothing to grade it by, so it is skipped"),
                "add `expectations`",
            );
            return None;
        }
        checks.extend(self.activation(fields, is_trigger));
        let turns = vec![Turn {
            prompt: Some(prompt),
            checks,
            at: at.clone(),
            ..Turn::default()
        }];
        Some(Case {
            name,
            turns,
            files,
            at,
            ..Case::default()
        })
    }

    /// One dialect names files from the skill's top, and they keep that path. The other, known by
    /// its `question`, names them from `evals/`, takes all of `evals/files/` by default, and puts
    /// them in `input/`.
    fn files(&self, case: Fields) -> Option<Tree> {
        let reader = self.import.reader;
        let at = case.item.at();
        let beside = at.dir();
        let stages_input = case.get("question").is_some();
        let mut tree = Tree::new();
        let mut add = |path: &Path, written: &str, at: &Location| {
            let below =
                relative(path, &beside.join("files")).unwrap_or_else(|| file_name(path).to_owned());
            let destination = if stages_input {
                format!("input/{below}")
            } else {
                written.to_owned()
            };
            let is_skill = self
                .folder
                .as_ref()
                .is_some_and(|skill| path == skill.join("SKILL.md"));
            if is_skill || self.path.starts_with(path) {
                let problem = at.problem("this input holds the skill or its answers");
                reader.report(problem.hint("name the input files alone"));
            } else if let Some(copy) = reader.copy(path, destination.trim_end_matches('/'), at) {
                tree.mount("", &copy);
            }
        };
        if stages_input
            && case.item.node.get("files").is_none()
            && let Some(all) = self.import.child(beside, "files")
        {
            add(&all, "", &at);
        }
        for item in case.list("files") {
            let Some(written) = item.workspace_path() else {
                continue;
            };
            // Where both places have the file, the dialect decides.
            let from_top = format!("../{written}");
            let is_beside = beside.join(&written).exists()
                && (stages_input || !beside.join(&from_top).exists());
            let found = if is_beside || file_name(beside) != "evals" {
                &written
            } else {
                &from_top
            };
            if beside.join(found).symlink_metadata().is_err() {
                item.warn(
                    format!("`{written}` does not exist, so this eval is skipped"),
                    "paths start at the skill's folder",
                );
                return None;
            }
            add(&item.upload_named(found)?, &written, &item.at());
        }
        Some(tree)
    }

    fn criteria(&self, case: Fields, names: &mut CheckReader) -> Vec<Check> {
        let reference = case.any(&REFERENCE).map(|item| {
            item.node
                .scalar()
                .map_or_else(|| item.node.to_json().to_string(), str::to_owned)
        });
        let reference = reference.filter(|text| !text.trim().is_empty());
        let judge = |question: String| {
            CheckKind::Judge(JudgeCheck {
                question,
                transcript: true,
                reference: reference.clone(),
                ..JudgeCheck::default()
            })
        };
        let mut read = |item: Item| {
            let mut typed = None;
            let mut text = item;
            if item.is_table() {
                let fields = item.open_table()?.lenient();
                typed = self.typed(fields);
                text = fields
                    .any(&["text", "description", "pattern", "phrase"])
                    .or_else(|| fields.require("text", "say what must be true"))?;
            }
            let text = text.prose()?;
            let question = format!("Is this true of the agent's work? {}", text.trim());
            let (kind, not) = typed.unwrap_or_else(|| (judge(question), false));
            Some(Check {
                not,
                at: item.at(),
                ..Check::new(names.claim(&abridged(&text, 80)), kind)
            })
        };
        let mut checks: Vec<_> = CRITERIA
            .iter()
            .flat_map(|key| case.list(key))
            .filter_map(&mut read)
            .collect();
        if checks.is_empty() && reference.is_some() {
            let kind = judge("Does the agent's work give what the reference describes?".into());
            checks.push(Check {
                at: case.item.at(),
                ..Check::new("gives the expected output", kind)
            });
        }
        checks
    }

    /// An assertion that a pattern settles, and whether it is negated. The judge gets any other.
    fn typed(&self, fields: Fields) -> Option<(CheckKind, bool)> {
        fields.warn_of_others("an assertion", &ASSERTION_KEYS);
        let subject = fields.any(&["pattern", "phrase"])?;
        let kind = fields.word("type").unwrap_or_else(|| "contains".into());
        let pattern = if subject.key == "phrase" {
            regex::escape(&matcher::needle(subject)?)
        } else {
            subject.text()?
        };
        let is_known = ["contains", "contains_pattern", "contains_phrase", "regex"]
            .contains(&kind.trim_start_matches("not_"));
        let regex = match regex::Regex::new(&pattern) {
            Ok(regex) if is_known && !pattern.is_empty() => regex,
            _ => {
                subject.warn(
                    format!("this `{kind}` assertion cannot be run, so the judge gets its text"),
                    "use `contains_pattern` without look-around",
                );
                return None;
            }
        };
        Some((
            CheckKind::Reply(Matcher {
                matches: vec![regex.into()],
                ..Matcher::default()
            }),
            kind.starts_with("not_"),
        ))
    }

    /// Only the variant can meet these, so beside a task's criteria they are advisory.
    fn activation(&self, case: Fields, decides: bool) -> Vec<Check> {
        let Some(skill) = &self.skill else {
            return Vec::new();
        };
        let named = case
            .item
            .node
            .get("expected_skill")
            .map(|name| name.scalar() == Some(&skill.name));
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
