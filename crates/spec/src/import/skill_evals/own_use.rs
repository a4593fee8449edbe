//! Finds the expectations that speak of the skill itself. An arm without it could never meet them,
//! so counting them would make any skill look good.

use regex::{Regex, escape};

use crate::{Case, CheckKind, Skill};

pub fn mark(cases: &mut [Case], skill: &Skill) {
    let name = escape(&skill.name);
    let verbs = "read|open|load|invok|trigger|activat|consult|call|us";
    let forms = [
        // "The agent read the SKILL.md", and not "writes a SKILL.md".
        r"\b(read|open|load|consult)\w*( (the|its|this|\S+'s))?( \S+){0,2} \S*SKILL\.md".to_owned(),
        format!(r"\b({verbs})(e|es|s|ed|ing)? (the |this |its )?(\W?{name}\W? )?skill([^\w'’]|$)"),
        format!(
            r"\b(skill|SKILL\.md)\W? (is|was|gets|got|should be) (\w+ly |not )?({verbs})(ed)?\b"
        ),
    ];
    let Ok(speaks_of_use) = Regex::new(&format!("(?i){}", forms.join("|"))) else {
        return;
    };
    // A bare name, such as README.md, could be any file.
    let own_paths: Vec<_> = skill.files.files().map(|(path, _)| path).collect();
    for case in cases {
        let is_only_in_skill = |path: &str| path.contains('/') && case.files.get(path).is_none();
        for check in case.turns.iter_mut().flat_map(|turn| &mut turn.checks) {
            let CheckKind::Judge(judge) = &check.kind else {
                continue;
            };
            let names_own_file = own_paths
                .iter()
                .any(|path| is_only_in_skill(path) && judge.question.contains(path));
            if names_own_file || speaks_of_use.is_match(&judge.question) {
                check.needs_skill = Some(skill.name.clone());
            }
        }
    }
}
