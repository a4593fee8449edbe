//! What an MCP server told the agent of itself, as text that two runs can be compared by.

use anyhow::Result;
use evalctl_record::store::StoredRun;
use evalctl_record::{Record, ServerUse};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

/// How one server's definitions differ between two runs.
#[derive(Debug, Serialize)]
pub struct DefinitionChange {
    pub server: String,
    /// Each `eval / environment` in which they differ so.
    pub places: Vec<String>,
    /// A unified diff.
    pub diff: String,
}

/// Null where they were not kept.
pub fn load(run: &StoredRun, server: &ServerUse) -> Result<Value> {
    match &server.definitions {
        Some(blob) => Ok(serde_json::from_slice(&run.bytes(blob)?)?),
        None => Ok(Value::Null),
    }
}

/// Tools go by name, since their order is no change. Each line says whose it is.
pub fn as_text(definitions: &Value) -> String {
    let mut text = String::new();
    let mut write = |label: &str, value: &Value| {
        let shown = value
            .as_str()
            .map_or_else(|| format!("{value:#}"), str::to_owned);
        for line in shown.lines().filter(|_| !value.is_null()) {
            text += &format!("{label}: {line}\n");
        }
    };
    write("instructions", &definitions["instructions"]);
    let mut tools = Vec::from_iter(definitions["tools"].as_array().into_iter().flatten());
    tools.sort_by_key(|tool| tool["name"].as_str());
    for tool in tools {
        let name = tool["name"].as_str().unwrap_or_default();
        for (key, value) in tool
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != "name")
        {
            write(&format!("{name} {key}"), value);
        }
    }
    text
}

/// For each server that an environment has in both runs.
pub fn changes([before, after]: [(&StoredRun, &Record); 2]) -> Vec<DefinitionChange> {
    let earlier = servers_of(before.1);
    let mut changes: Vec<DefinitionChange> = Vec::new();
    for (key @ [eval, environment, name], server) in servers_of(after.1) {
        let Some(old) = earlier
            .get(&key)
            .filter(|old| old.definitions != server.definitions)
        else {
            continue;
        };
        let diff = match (load(before.0, old), load(after.0, server)) {
            (Ok(old), Ok(new)) => {
                let (old, new) = (as_text(&old), as_text(&new));
                let diff = similar::TextDiff::from_lines(&old, &new);
                diff.unified_diff().context_radius(1).to_string()
            }
            (Err(error), _) | (_, Err(error)) => format!("they differ, but {error:#}\n"),
        };
        let place = format!("{eval} / {environment}");
        match changes
            .iter_mut()
            .find(|it| it.server == name && it.diff == diff)
        {
            Some(known) => known.places.push(place),
            None if diff.is_empty() => {}
            None => changes.push(DefinitionChange {
                server: name.to_owned(),
                places: vec![place],
                diff,
            }),
        }
    }
    changes
}

fn servers_of(record: &Record) -> IndexMap<[&str; 3], &ServerUse> {
    let mut servers = IndexMap::new();
    for attempt in &record.attempts {
        for server in attempt.servers.iter().filter(|it| it.definitions.is_some()) {
            let key = [attempt.eval.as_str(), &attempt.environment, &server.name];
            servers.entry(key).or_insert(server);
        }
    }
    servers
}
