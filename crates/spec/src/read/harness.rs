//! The `harness` key, as a name or a table.

use super::Item;
use crate::harness::{VERSION_RULE, is_version};
use crate::{HarnessChange, HarnessChoice, keys};

/// The harnesses of an eval, a profile or the project.
pub fn choices(item: Item) -> Vec<HarnessChoice> {
    if item.list().is_empty() {
        item.error("`harness` is empty", "name an agent, or remove the key");
    }
    let mut chosen: Vec<HarnessChoice> = Vec::new();
    for listed in item.list() {
        let Some(choice) = whole(listed) else {
            continue;
        };
        let name = choice.to_string();
        if chosen.iter().any(|held| held.to_string() == name) {
            listed.error(
                format!("`{name}` is listed twice"),
                "keep one; `runs` says how often it runs",
            );
        }
        chosen.push(choice);
    }
    chosen
}

/// A variant's `harness`: a whole one, or the parts to change.
pub fn change(item: Item) -> Option<HarnessChange> {
    if item.is_list() {
        return item.expected("one harness", "write a variant for each harness to compare");
    }
    if item.is_null() || item.is_table() && item.entries().is_empty() {
        return item.refuse(
            "`harness` is empty",
            "name an agent or a `model`, or remove the key",
        );
    }
    parts(item)
}

fn whole(item: Item) -> Option<HarnessChoice> {
    let parts = parts(item)?;
    if parts.agent.is_none() {
        return item.refuse("`agent` is missing", "name the agent");
    }
    Some(parts.apply(&HarnessChoice::default()))
}

fn parts(item: Item) -> Option<HarnessChange> {
    if !item.is_table() {
        return named(item);
    }
    // YAML reads `agent: model`, with a space, as a table of one key.
    if let [only] = item.entries()[..]
        && !keys::HARNESS_CHOICE.has(only.key)
        && let Some(model) = only.node.scalar()
    {
        return only.refuse(
            format!("unknown key `{}` in a harness", only.key),
            format!("write {}:{model}, with no space", only.key),
        );
    }
    let fields = item.table(&keys::HARNESS_CHOICE)?;
    let in_name = match fields.get("agent") {
        Some(agent) => named(agent)?,
        None => HarnessChange::default(),
    };
    let in_keys = HarnessChange {
        agent: None,
        version: fields.get("version").and_then(version),
        model: fields.word("model"),
        effort: fields.word("effort"),
        web_search: fields.get("web_search").and_then(Item::bool),
        at: item.at(),
    };
    Some(in_keys.after(in_name))
}

fn named(item: Item) -> Option<HarnessChange> {
    let name = item.word()?;
    let Ok(choice) = name.parse::<HarnessChoice>() else {
        let names_version = name
            .split(':')
            .next()
            .is_some_and(|agent| agent.contains('@'));
        if names_version && !name.contains(',') {
            return item.expected("`agent@version` or `agent@version:model`", VERSION_RULE);
        }
        return item.expected("`agent` or `agent:model`", "put several in a list");
    };
    Some(HarnessChange {
        agent: Some(choice.agent),
        version: choice.version,
        model: choice.model,
        effort: choice.effort,
        web_search: choice.web_search.then_some(true),
        at: item.at(),
    })
}

fn version(item: Item) -> Option<String> {
    let version = item.word()?;
    if !is_version(&version) {
        return item.expected("an exact version, such as 2.1.0", VERSION_RULE);
    }
    Some(version)
}
