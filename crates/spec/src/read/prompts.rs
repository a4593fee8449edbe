//! The prompts of one eval's cases, which share the text that they have in common.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexSet;

use super::files::Secrecy;
use super::vars::{TextKind, placeholders};
use super::{Item, Vars};
use crate::Prompt;

/// Where a prompt is written.
#[derive(Clone, Copy)]
pub enum PromptOwner {
    Case,
    EvalWithCases,
    EvalAlone,
}

#[derive(Default)]
pub struct Prompts {
    /// Each text that was read, with the names in its braces.
    templates: HashMap<Arc<str>, Vec<String>>,
}

impl Prompts {
    pub fn read(&mut self, item: Item, owner: PromptOwner) -> Option<Prompt> {
        let (text, _) = item.unfilled_text_or_file(Secrecy::Visible)?;
        if !self.templates.contains_key(text.as_str()) {
            report_unfilled(&text, item, owner);
            let names: IndexSet<_> = placeholders(&text).map(|found| found.name).collect();
            let names = names.into_iter().map(str::to_owned).collect();
            self.templates.insert(text.as_str().into(), names);
        }
        let (template, names) = self.templates.get_key_value(text.as_str())?;
        let value = |name: &String| Some((name.clone(), item.vars?.value(name, item)?.to_owned()));
        let prompt = Prompt {
            template: Arc::clone(template),
            values: names.iter().filter_map(value).collect(),
        };
        // A value may be blank or hold a NUL too.
        item.not_blank(prompt.to_string())?;
        Some(prompt)
    }
}

fn report_unfilled(text: &str, item: Item, owner: PromptOwner) {
    for placeholder in placeholders(text) {
        match (item.vars, owner) {
            (Some(vars), _) => vars.report_if_unfilled(&placeholder, TextKind::Prose, item),
            // A prompt that cases share is there for them to fill in.
            (None, PromptOwner::EvalWithCases) => {
                Vars::default().report_if_unfilled(&placeholder, TextKind::Prose, item);
            }
            // With no cases, either they were forgotten or the braces are meant.
            (None, PromptOwner::EvalAlone) => {
                let name = placeholder.name;
                if !name.contains(' ') && placeholder.wants_value(TextKind::Prose) {
                    item.warn(
                        format!("there are no `cases`, so `{{{name}}}` stays as written"),
                        "list cases with `vars`; if the braces are meant, put them in backticks",
                    );
                }
            }
            (None, PromptOwner::Case) => {}
        }
    }
}
