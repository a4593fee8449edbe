//! Derives the arms that explain a result: is it noise, the skill's length, its description or its body?

use super::{Arm, Request};
use crate::record::DiagnosticArm;
use crate::spec::{Environment, Rule, Skill};
use crate::tree::Tree;

const PLACEBO_DESCRIPTION: &str = "General notes that apply to any task. Read them before starting work. ";
const PLACEBO_BODY: &str = "Software is kept in files, and files are kept in folders. Some files are long and others are short. \
    Projects differ in age, in size and in the number of people who have worked on them.\n\n";

/// The kinds that were asked for, each with its flag.
pub fn asked(request: &Request) -> impl Iterator<Item = (DiagnosticArm, &'static str)> {
    let flags = [
        (request.twin, DiagnosticArm::Control, "--twin"),
        (request.placebo, DiagnosticArm::Placebo, "--placebo"),
        (request.prompted, DiagnosticArm::Prompted, "--prompted"),
        (request.as_rule, DiagnosticArm::AsRule, "--as-rule"),
    ];
    flags.into_iter().filter_map(|(given, kind, flag)| given.then_some((kind, flag)))
}

/// The arms to add to those of an eval.
pub fn arms(request: &Request, plain: &[Arm]) -> Vec<Arm> {
    let Some((control, variants)) = plain.split_first().filter(|(first, _)| first.environment.is_control()) else {
        return Vec::new();
    };
    let control = &control.environment;
    let mut arms = Vec::new();
    for (kind, flag) in asked(request) {
        let sources: Vec<&Environment> = match kind {
            DiagnosticArm::Control => vec![control],
            _ => {
                variants.iter().map(|arm| &arm.environment).filter(|v| v.skills.len() > control.skills.len()).collect()
            }
        };
        for source in sources {
            let mut arm = derive(kind, source, control.skills.len());
            arm.environment.name = format!("{}+{}", source.name, flag.trim_start_matches('-'));
            arms.push(arm);
        }
    }
    arms
}

/// `inherited` counts the skills that come from the control, which stay as they are.
fn derive(kind: DiagnosticArm, source: &Environment, inherited: usize) -> Arm {
    let explains = (kind != DiagnosticArm::Control).then(|| source.name.clone());
    let mut arm = Arm { diagnostic: Some(kind), explains, ..Arm::plain(source) };
    let environment = &mut arm.environment;
    match kind {
        DiagnosticArm::Control => {}
        DiagnosticArm::Placebo => environment.skills[inherited..].iter_mut().for_each(make_placebo),
        DiagnosticArm::Prompted => {
            let sentence = |skill: &Skill| format!("Use the `{}` skill for this task.", skill.name);
            arm.nudge = Some(environment.skills[inherited..].iter().map(sentence).collect::<Vec<_>>().join(" "));
        }
        DiagnosticArm::AsRule => {
            let rules = environment.skills.drain(inherited..).map(|skill| Rule { name: skill.name, text: skill.body });
            environment.rules.extend(rules);
        }
    }
    arm
}

/// Keeps the name and the lengths of description and body, and nothing that the skill says.
fn make_placebo(skill: &mut Skill) {
    let filler = |text: &str, like: &str| text.chars().cycle().take(like.chars().count().max(1)).collect::<String>();
    skill.description = filler(PLACEBO_DESCRIPTION, &skill.description).trim_end().to_owned();
    skill.body = filler(PLACEBO_BODY, &skill.body);
    skill.files = Tree::new();
    let (name, description) = (serde_json::Value::from(skill.name.as_str()), &skill.description);
    skill.files.add_file("SKILL.md", format!("---\nname: {name}\ndescription: {description}\n---\n{}", skill.body));
    (skill.manual_only, skill.origin) = (false, None);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derived(request: &Request) -> Vec<Arm> {
        let control = Environment { name: "control".into(), ..Environment::default() };
        let skill = Skill {
            name: "greet".into(),
            description: "Greets people".into(),
            body: "Say AHOY. ".repeat(50),
            ..Skill::default()
        };
        let variant = Environment { name: "with".into(), skills: vec![skill], ..Environment::default() };
        arms(request, &[Arm::plain(&control), Arm::plain(&variant)])
    }

    #[test]
    fn a_placebo_has_the_skills_length_and_none_of_its_words() {
        let arms = derived(&Request { placebo: true, ..Request::default() });
        let skill = &arms[0].environment.skills[0];
        let text = String::from_utf8_lossy(skill.files.file("SKILL.md").unwrap()).into_owned();
        assert_eq!((arms[0].environment.name.as_str(), skill.body.len()), ("with+placebo", 500));
        assert!(!text.contains("AHOY") && !text.contains("Greets"), "{text}");
    }

    #[test]
    fn as_a_rule_the_skill_is_no_longer_a_skill() {
        let arms = derived(&Request { as_rule: true, twin: true, ..Request::default() });
        assert_eq!(arms[0].environment.name, "control+twin");
        assert!(arms[1].environment.skills.is_empty());
        assert!(arms[1].environment.rules[0].text.contains("AHOY"));
    }
}
