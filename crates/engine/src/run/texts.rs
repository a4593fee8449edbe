//! Keeps the words of each arm's skills and rules with the run, so that two runs can show how they
//! changed.

use std::collections::HashMap;

use evalctl_base::text::{cut_middle, decode};
use evalctl_record::Record;
use evalctl_record::store::mask_credentials;
use evalctl_spec::Skill;

use super::ActiveRun;
use super::archive::Aliases;
use crate::plan::extras::is_document;

const MOST_BYTES: usize = 256 << 10;

pub fn keep(run: &ActiveRun, record: &mut Record) {
    // Many evals share a skill, which is read only once.
    let mut stored = HashMap::new();
    let mut store = |hash: &String, text: &dyn Fn() -> String| {
        let put = || {
            // A skill may show a made-up token, which must not keep its run from being recorded.
            let text = cut_middle(&mask_credentials(&text(), "[a credential]"), MOST_BYTES);
            run.archive.put_text(&text, &Aliases::default())
        };
        stored.entry(hash.clone()).or_insert_with(put).clone()
    };
    for (planned, info) in run.plan.evals.iter().zip(&mut record.evals) {
        for (arm, info) in planned
            .distinct_arms()
            .into_iter()
            .zip(&mut info.environments)
        {
            for (rule, content) in arm.environment.rules.iter().zip(&mut info.rules) {
                content.text = store(&content.hash, &|| rule.text.clone());
            }
            for (skill, content) in arm.environment.skills.iter().zip(&mut info.skills) {
                content.text = store(&content.hash, &|| documents_of(skill));
            }
        }
    }
}

fn documents_of(skill: &Skill) -> String {
    let mut files = Vec::from_iter(skill.files.files().filter(|(path, _)| is_document(path)));
    files.sort_by_key(|(path, _)| *path != "SKILL.md");
    let named = files
        .iter()
        .map(|(path, content)| format!("==> {path} <==\n{}\n", decode(content).trim_end()));
    named.collect()
}
