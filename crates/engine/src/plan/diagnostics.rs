//! Derives the arms that explain a result: is it noise, the skill's length, its description or its
//! body?

use std::sync::Arc;

use evalctl_base::tree::Tree;
use evalctl_record::{DiagnosticArm, Role};
use evalctl_spec::{Environment, Rule, Skill};

use super::Arm;

const PLACEBO_DESCRIPTION: &str =
    "General notes that apply to any task. Read them before starting work. ";
const PLACEBO_BODY: &str = "Software is kept in files, and files are kept in folders. Some files are long and others are short. \
    Projects differ in age, in size and in the number of people who have worked on them.\n\n";

/// The word for a kind of arm, in its name and in the flag that asks for it.
pub(super) fn word(kind: DiagnosticArm) -> &'static str {
    match kind {
        DiagnosticArm::Control => "twin",
        DiagnosticArm::Placebo => "placebo",
        DiagnosticArm::Prompted => "prompted",
        DiagnosticArm::AsRule => "as-rule",
    }
}

/// The arms of the `asked` kinds to add to one harness's `plain` arms. Without a control, there are
/// none.
pub(super) fn arms(asked: &[DiagnosticArm], plain: &[Arm]) -> Vec<Arm> {
    let Some(control) = plain.iter().find(|arm| arm.role() == Role::Control) else {
        return Vec::new();
    };
    let inherited_skills = control.environment.skills.len();
    let mut arms = Vec::new();
    for &kind in asked {
        for source in plain {
            let is_source = match kind {
                DiagnosticArm::Control => source.role() == Role::Control,
                _ => source.environment.skills.len() > inherited_skills,
            };
            if is_source {
                arms.push(derive(kind, source, inherited_skills));
            }
        }
    }
    arms
}

/// A variant's skills start with the control's, and those `inherited_skills` stay as they are.
fn derive(kind: DiagnosticArm, source: &Arm, inherited_skills: usize) -> Arm {
    let mut environment = Environment::clone(&source.environment);
    environment.name = format!("{}+{}", source.name(), word(kind));
    let mut prompt = source.prompt.clone();
    match kind {
        DiagnosticArm::Control => {}
        DiagnosticArm::Placebo => environment.skills[inherited_skills..]
            .iter_mut()
            .for_each(make_placebo),
        DiagnosticArm::Prompted => {
            let added_skills = environment.skills[inherited_skills..].iter();
            let sentences: Vec<_> = added_skills
                .map(|skill| format!("Use the `{}` skill for this task.", skill.name))
                .collect();
            prompt.addition = Some(sentences.join(" "));
        }
        DiagnosticArm::AsRule => {
            for skill in environment.skills.split_off(inherited_skills) {
                environment.rules.push(Rule {
                    name: skill.name,
                    text: skill.body,
                    ..Rule::default()
                });
            }
        }
    }
    Arm {
        diagnostic: Some(kind),
        explains: if source.role() == Role::Control {
            None
        } else {
            Some(source.name().to_owned())
        },
        harness: source.harness.clone(),
        stands_for: source.stands_for.clone(),
        // It is read against the control, whatever its variant's baselines are.
        baselines: None,
        environment: Arc::new(environment),
        prompt,
    }
}

/// Keeps the name and the lengths of description and body, and nothing that the skill says.
fn make_placebo(skill: &mut Skill) {
    skill.description = filler(PLACEBO_DESCRIPTION, &skill.description)
        .trim_end()
        .to_owned();
    skill.body = filler(PLACEBO_BODY, &skill.body);
    skill.manual_only = false;
    skill.origin = None;

    // A JSON string is valid YAML, and keeps a name such as `true` a string.
    let name = serde_json::Value::from(skill.name.as_str());
    let text = format!(
        "---\nname: {name}\ndescription: {}\n---\n{}",
        skill.description, skill.body
    );
    skill.files = Tree::new();
    skill.files.add_file("SKILL.md", text);
}

/// `text`, repeated or cut to the length of `original`.
fn filler(text: &str, original: &str) -> String {
    text.chars()
        .cycle()
        .take(original.chars().count().max(1))
        .collect()
}
