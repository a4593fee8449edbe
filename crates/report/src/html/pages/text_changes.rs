//! How the skills, rules and prompts of one run differ from those of an earlier one.

use evalctl_base::text::decode;
use evalctl_record::transcript::EventKind;
use evalctl_record::{CaseInfo, Content, EvalInfo};
use indexmap::IndexMap;
use maud::{Markup, html};

use super::diff;
use crate::html::library::LoadedRun;

const MOST_DIFFS: usize = 20;

pub fn between(earlier: &LoadedRun, later: &LoadedRun) -> Markup {
    // Many evals may share a text, whose change is shown once.
    let mut changes: IndexMap<(String, String), String> = IndexMap::new();
    let mut note = |name: String, before: Option<String>, after: Option<String>| {
        if let Some(texts) = before.zip(after).filter(|(before, after)| before != after) {
            changes.entry(texts).or_insert(name);
        }
        changes.len() < MOST_DIFFS
    };
    for now in &later.record.evals {
        let Some(then) = earlier.record.eval(&now.name) else {
            continue;
        };
        for new in &now.environments {
            let Some(old) = then.environment(&new.name) else {
                continue;
            };
            // A rule may be named by its first words, so an arm's rules are read as one text.
            let rules = format!("rules of {}", new.name);
            note(
                rules,
                text_of(earlier, old.rules.iter()),
                text_of(later, new.rules.iter()),
            );
            for skill in &new.skills {
                let older = old.skills.iter().filter(|it| it.name == skill.name);
                note(
                    format!("skill {}", skill.name),
                    text_of(earlier, older),
                    text_of(later, [skill].into_iter()),
                );
            }
            let [before, after] =
                [old, new].map(|it| it.prompt.clone().or(Some("{prompt}".into())));
            note(format!("prompt of {}", new.name), before, after);
        }
        for case in now.cases.iter().filter(|_| then.hash != now.hash) {
            let older = then.cases.iter().find(|it| it.name == case.name);
            if let Some(older) =
                older.filter(|it| it.task != case.task || it.prompts != case.prompts)
            {
                let name = format!("prompt of {} / {}", now.name, case.name);
                if !note(
                    name,
                    Some(prompts(earlier, then, older)),
                    Some(prompts(later, now, case)),
                ) {
                    break;
                }
            }
        }
    }
    html! { @for ((before, after), name) in changes.iter().take(MOST_DIFFS) { (diff::between(name, before, after)) } }
}

/// `None` where the run does not hold them all, as one of format 1 does not.
fn text_of<'a>(run: &LoadedRun, contents: impl Iterator<Item = &'a Content>) -> Option<String> {
    let text = |content: &Content| {
        let bytes = run.stored.bytes(content.text.as_ref()?).ok()?;
        Some(format!("{}\n", decode(&bytes).trim_end()))
    };
    contents.map(text).collect()
}

/// The record has the start of each prompt. The transcript of an arm that left them as they are has all.
fn prompts(run: &LoadedRun, eval: &EvalInfo, case: &CaseInfo) -> String {
    let mut attempts = run.record.attempts.iter();
    let attempt = attempts.find(|it| {
        let is_plain = eval
            .environment(&it.environment)
            .is_some_and(|it| it.prompt.is_none());
        it.eval == eval.name && it.case == case.name && is_plain && it.transcript.is_some()
    });
    let events = attempt
        .and_then(|it| run.stored.events(it).ok())
        .into_iter()
        .flatten();
    let mut whole = Vec::from_iter(events.map_while(Result::ok).filter_map(
        |event| match event.kind {
            EventKind::Prompt {
                text,
                simulated: false,
            } => Some(text),
            _ => None,
        },
    ));
    whole.extend(case.prompts.iter().skip(whole.len()).cloned());
    whole
        .iter()
        .map(|text| format!("{}\n", text.trim_end()))
        .collect()
}
