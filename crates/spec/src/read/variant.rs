//! Variants: what each lays over the control, and its prompt, harness and baselines.

use evalctl_base::tree::Tree;
use indexmap::IndexMap;

use super::environment::{EnvironmentDraft, check_new_skills, plain_name};
use super::files::Secrecy;
use super::vars::{lookup, placeholders, same_name};
use super::{Depth, Fields, Item, Reader, Vars, harness};
use crate::tried::Tried;
use crate::variant::OWN_PROMPT;
use crate::{
    CONTROL, Case, Environment, Eval, HarnessChange, VariantSettings, choices, fill_variant_prompt,
    keys, nearest,
};

/// Keys of a harness that people write straight in a variant, and the right form of each.
const HARNESS_KEY_HINTS: [(&str, &str); 3] = [
    ("model", r#"write harness = { model = "MODEL" }"#),
    ("version", r#"write harness = { version = "VERSION" }"#),
    ("web_search", "write harness = { web_search = true }"),
];

/// Gives an eval of another tool's format the project's variants.
pub fn add_shared(reader: &Reader, eval: &mut Eval) {
    let control = EnvironmentDraft::of(eval.control.clone());
    add(reader, eval, &control, &[], &[]);
}

/// Gives the eval the variants of its `variants` tables, or with no such table, the project's.
pub fn add(
    reader: &Reader,
    eval: &mut Eval,
    control: &EnvironmentDraft,
    tables: &[Item],
    case_vars: &[&Vars],
) {
    let variants = by_name(reader, tables);
    for (name, written) in &variants {
        if name == CONTROL {
            written.first().error(
                "a variant cannot be named `control`",
                "the control is the eval's own `environment`",
            );
            continue;
        }
        let settings = VariantSettings {
            prompt: written.prompt(&eval.cases, case_vars),
            harness: written.harness_change(),
            baselines: written.baselines(name, &variants),
            at: written.first().at(),
        };
        written.refuse_agent_keys_without_prompt(eval);
        let environment = written.environment(name, control, !settings.is_empty());
        eval.variants.push(environment);
        if !settings.is_empty() {
            eval.variant_settings.insert(name.clone(), settings);
        }
    }
}

fn by_name<'a>(reader: &'a Reader, tables: &[Item<'a>]) -> IndexMap<String, WrittenVariant<'a>> {
    let mut tables = tables.to_vec();
    if tables.is_empty()
        && let Some(shared) = &reader.shared_variants
    {
        tables.push(reader.item(shared, "variants"));
    }
    let mut variants = IndexMap::<String, WrittenVariant>::new();
    for item in tables.into_iter().flat_map(Item::entries) {
        if let Some(name) = plain_name(item) {
            variants.entry(name).or_default().layers.push(item);
        }
    }
    variants
}

/// All that is written under one variant's name.
#[derive(Default)]
struct WrittenVariant<'a> {
    /// At least one: the file's, then the eval's own. Each is a table, or an environment's name.
    layers: Vec<Item<'a>>,
}

impl<'a> WrittenVariant<'a> {
    fn first(&self) -> Item<'a> {
        self.layers[0]
    }

    fn tables(&self) -> Vec<Fields<'a>> {
        let tables = self.layers.iter().filter(|layer| layer.is_table());
        tables.filter_map(|layer| layer.open_table()).collect()
    }

    fn last(&self, key: &str) -> Option<Item<'a>> {
        self.tables().iter().rev().find_map(|table| table.get(key))
    }

    fn environment(
        &self,
        name: &str,
        control: &EnvironmentDraft,
        has_settings: bool,
    ) -> Environment {
        let reader = self.first().reader;
        let known: Vec<_> = keys::VARIANT.names().collect();
        let mut draft = control.start_variant();
        for layer in &self.layers {
            if !layer.is_table() {
                draft.apply(*layer);
            } else if let Some(fields) = layer.open_table() {
                fields.refuse_others_with_hints(keys::VARIANT.noun, &known, &HARNESS_KEY_HINTS);
                draft.apply_keys(fields);
            }
        }
        let control = control.finish(reader, CONTROL);
        let mut variant = draft.finish(reader, name);
        variant.tried.extend(self.last("try").and_then(Tried::read));
        variant.formerly = self.last("formerly").map(Item::words).unwrap_or_default();
        draft.refuse_repeated_skills(reader, &control);
        check_new_skills(reader, &control, &variant);

        // Two environments that were read only in part can look the same and yet differ.
        let is_complete = reader.depth.get() == Depth::Full && !reader.has_errors();
        if is_complete && !has_settings && variant.tried.is_empty() && is_same(&control, &variant) {
            self.first().warn(
                format!("the variant `{name}` adds nothing to the control"),
                "give it `skills`, `rules`, `mcp`, a `prompt` or a `harness`",
            );
        }
        variant
    }

    fn prompt(&self, cases: &[Case], case_vars: &[&Vars]) -> Option<String> {
        let item = self.last("prompt")?;
        let (template, _) = item.text_or_file(Secrecy::Visible)?;

        let mut differs_by_case = false;
        for placeholder in placeholders(&template) {
            let name = placeholder.name;
            let is_variable = cases.iter().any(|case| lookup(&case.vars, name).is_some());
            if is_variable || same_name(name, OWN_PROMPT) {
                differs_by_case = true;
            } else if nearest(name, [OWN_PROMPT]).is_some() {
                return item.refuse(
                    format!("`{{{name}}}` is not a variable"),
                    "did you mean `{prompt}`?",
                );
            }
        }
        // Filling the template marks its variables as used, and reports those that are lacking.
        let without_own_prompt = fill_variant_prompt(&template, "\n", &Case::default());
        for vars in case_vars {
            item.with_vars(Some(vars)).fill_text(&without_own_prompt);
        }
        if case_vars.is_empty() {
            let none = Vars::default();
            item.with_vars(Some(&none)).fill_text(&without_own_prompt);
        }
        if cases.len() > 1 && !differs_by_case {
            item.error(
                "this prompt would give every case the same task",
                "write {prompt} where the case's own prompt goes, or use one of its variables",
            );
        }
        Some(template)
    }

    fn harness_change(&self) -> HarnessChange {
        let mut change = HarnessChange::default();
        for table in self.tables() {
            let mut sets_effort = false;
            if let Some(written) = table.get("harness").and_then(harness::change) {
                sets_effort = written.effort.is_some();
                change = written.after(change);
            }
            let Some(effort) = table.get("effort") else {
                continue;
            };
            if sets_effort {
                effort.error("the effort is set in `harness` too", "keep one of the two");
            }
            if change.is_empty() {
                change.at = effort.at();
            }
            change.effort = effort.word();
        }
        change
    }

    fn baselines(&self, name: &str, variants: &IndexMap<String, Self>) -> Option<Vec<String>> {
        let listed = self.last("baselines")?;
        if listed.list().is_empty() {
            return listed.refuse(
                "`baselines` is empty",
                "name `control` or another variant, or remove the key",
            );
        }
        let mut known = vec![CONTROL];
        known.extend(
            variants
                .keys()
                .map(String::as_str)
                .filter(|other| *other != name),
        );

        let mut baselines = Vec::new();
        for item in listed.list() {
            let Some(baseline) = item.word() else {
                continue;
            };
            let other = variants.get(&baseline);
            if baseline == name {
                item.error(
                    format!("the variant `{name}` cannot be its own baseline"),
                    "name `control` or another variant",
                );
            } else if !known.contains(&baseline.as_str()) {
                let hint = choices(&baseline, known.iter().copied()).unwrap_or_default();
                item.error(format!("there is no variant `{baseline}`"), hint);
            } else if baselines.contains(&baseline) {
                item.error(format!("`{baseline}` is listed twice"), "keep one");
            } else if other.is_some_and(|other| other.has_baseline(name)) {
                item.error(
                    format!("`{name}` and `{baseline}` name each other as a baseline"),
                    "that is one comparison; keep it under the variant that should be better",
                );
            } else {
                baselines.push(baseline);
            }
        }
        Some(baselines)
    }

    fn has_baseline(&self, name: &str) -> bool {
        let listed = self.last("baselines").map(Item::list).unwrap_or_default();
        listed
            .iter()
            .any(|item| item.node.scalar().map(str::trim) == Some(name))
    }

    /// No agent runs in an eval with no prompt, so these keys could change nothing.
    fn refuse_agent_keys_without_prompt(&self, eval: &Eval) {
        // An eval has no cases yet while an importer builds it.
        if eval.cases.is_empty() || eval.has_prompt() {
            return;
        }
        for key in ["prompt", "harness", "effort"] {
            if let Some(item) = self.last(key) {
                item.error(
                    format!("a variant cannot set `{key}` in an eval that has no prompt"),
                    "give the eval a `prompt`; \
                     in TOML, the eval's own keys go above the first [table]",
                );
            }
        }
    }
}

fn is_same(control: &Environment, variant: &Environment) -> bool {
    // Comparing the workspaces as they are spares hashing a large one twice.
    let hash_of_rest = |environment: &Environment| {
        let rest = Environment {
            workspace: Tree::new(),
            ..environment.clone()
        };
        rest.hash()
    };
    control.workspace == variant.workspace && hash_of_rest(control) == hash_of_rest(variant)
}
