//! Names all that differs between the inputs of two runs.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;

use super::{Content, EvalInfo, HarnessInfo, Record};

/// One input that is not the same in two runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// Such as `eval median / environment with-skill / skill careful`.
    pub what: String,
    /// `None` when the earlier run had no such thing.
    pub before: Option<String>,
    /// `None` when the later run has no such thing.
    pub after: Option<String>,
}

/// It needs no attempts, but names the served models only where both records have them.
pub fn differences(before: &Record, after: &Record) -> Vec<Difference> {
    Inputs::of(before).against(&Inputs::of(after))
}

/// What differs in one eval's own inputs: its prompts and checks, and the environment of this name.
pub fn eval_differences(before: &EvalInfo, after: &EvalInfo, environment: &str) -> Vec<Difference> {
    let inputs = |eval: &EvalInfo| {
        let mut inputs = Inputs::default();
        inputs.set(&[], "prompts, cases or checks", short(&eval.hash));
        for found in eval
            .environments
            .iter()
            .filter(|found| found.name == environment)
        {
            inputs.contents(&[], found);
        }
        inputs
    };
    inputs(before).against(&inputs(after))
}

/// Each input's value, by its path.
#[derive(Default)]
struct Inputs(IndexMap<Vec<String>, String>);

/// The hash of all of an environment, which is worth naming only when no part of it explains the
/// change.
const REST: &str = "files, setup or settings";
const PRESENT: &str = "present";

impl Inputs {
    fn of(record: &Record) -> Self {
        let mut inputs = Self::default();
        if let Some(git) = &record.git {
            let dirty = if git.dirty {
                " with uncommitted changes"
            } else {
                ""
            };
            inputs.set(&[], "commit", format!("{}{dirty}", short(&git.commit)));
        }
        inputs.set(&[], "evalctl", &record.evalctl_version);
        inputs.fields(&[], "sandbox", &record.sandbox);
        inputs.fields(&[], "settings", &record.settings);
        record
            .harnesses
            .iter()
            .for_each(|harness| inputs.harness(record, harness));
        record.evals.iter().for_each(|eval| inputs.eval(eval));
        inputs
    }

    fn harness(&mut self, record: &Record, harness: &HarnessInfo) {
        // A run's only harness is set against another's, whatever their names.
        let name = if record.harnesses.len() == 1 {
            "harness".into()
        } else {
            format!("harness {}", harness.id)
        };
        let described = serde_json::json!({
            "agent": harness.agent, "version": harness.version, "model": harness.model, "effort": harness.effort,
            "provider": harness.provider, "web search": harness.web_search, "definition": short(&harness.hash),
        });
        self.set(
            &[],
            &name,
            if record.harnesses.len() == 1 {
                PRESENT
            } else {
                harness.id.as_str()
            },
        );
        self.fields(&[], &name, &described);
        let attempts = record
            .attempts
            .iter()
            .filter(|attempt| attempt.harness == harness.id);
        let mut served: IndexSet<_> = attempts
            .flat_map(|attempt| &attempt.served_models)
            .map(String::as_str)
            .collect();
        served.sort();
        if !served.is_empty() {
            self.set(&[name], "served model", Vec::from_iter(served).join(", "));
        }
    }

    fn eval(&mut self, eval: &EvalInfo) {
        let name = format!("eval {}", eval.name);
        self.set(&[], &name, PRESENT);
        let settings = serde_json::json!({
            "prompts, cases or checks": short(&eval.hash), "cases": eval.cases.len(), "runs": eval.runs,
            "timeout seconds": eval.timeout_seconds, "budget": eval.budget, "gate": eval.gate, "margin": eval.margin,
        });
        self.fields(&[], &name, &settings);
        for environment in &eval.environments {
            let path = [name.clone(), format!("environment {}", environment.name)];
            self.set(&path[..1], &path[1], PRESENT);
            self.contents(&path, environment);
            let machine = serde_json::json!({
                "image": environment.image, "image digest": environment.image_digest.as_deref().map(short),
                "limits": environment.limits,
            });
            self.fields(&path[..1], &path[1], &machine);
        }
    }

    fn contents(&mut self, path: &[String], environment: &super::EnvironmentInfo) {
        let identity = |content: &Content| match &content.commit {
            Some(commit) => format!("{} at commit {}", short(&content.hash), short(commit)),
            None => short(&content.hash),
        };
        self.set(path, "workspace", identity(&environment.workspace));
        for (kind, contents) in [
            ("skill", &environment.skills),
            ("rule", &environment.rules),
            ("MCP server", &environment.mcp),
        ] {
            contents.iter().for_each(|content| {
                self.set(path, &format!("{kind} {}", content.name), identity(content))
            });
        }
        if !environment.allow.is_empty() {
            self.set(path, "allow", environment.allow.join(", "));
        }
        self.set(path, REST, short(&environment.hash));
    }

    fn set(&mut self, path: &[String], name: &str, value: impl Into<String>) {
        self.0
            .insert([path, &[name.to_owned()]].concat(), value.into());
    }

    /// Every field below `value`, so that one added to the record later is compared too.
    fn fields(&mut self, path: &[String], name: &str, value: &impl Serialize) {
        let mut pending = vec![(
            [path, &[name.to_owned()]].concat(),
            serde_json::to_value(value).unwrap_or_default(),
        )];
        while let Some((path, value)) = pending.pop() {
            match value {
                Value::Null => {}
                Value::Object(fields) => {
                    pending.extend(
                        fields
                            .into_iter()
                            .rev()
                            .map(|(name, field)| ([&path[..], &[name]].concat(), field)),
                    );
                }
                Value::String(text) => _ = self.0.insert(path, text),
                other => _ = self.0.insert(path, other.to_string()),
            }
        }
    }

    fn against(&self, later: &Self) -> Vec<Difference> {
        let paths: IndexSet<_> = later.0.keys().chain(self.0.keys()).collect();
        let changed: IndexSet<&[String]> = paths
            .into_iter()
            .filter(|path| self.0.get(*path) != later.0.get(*path))
            .map(Vec::as_slice)
            .collect();
        let explained: IndexSet<_> = changed
            .iter()
            .filter_map(|path| path.split_last())
            .filter(|(last, _)| *last != REST && *last != "image digest")
            .map(|(_, parent)| parent)
            .collect();
        let is_news = |path: &[String]| {
            let inside_a_change = (1..path.len()).any(|length| changed.contains(&path[..length]));
            !inside_a_change
                && !path
                    .split_last()
                    .is_some_and(|(last, parent)| last == REST && explained.contains(&parent))
        };
        let news = changed.iter().filter(|path| is_news(path));
        news.map(|path| Difference {
            what: path.join(" / "),
            before: self.0.get(*path).cloned(),
            after: later.0.get(*path).cloned(),
        })
        .collect()
    }
}

fn short(hash: &str) -> String {
    hash.trim_start_matches("sha256:")
        .chars()
        .take(12)
        .collect()
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shown = |value: &str| {
            if value == PRESENT {
                String::new()
            } else {
                format!(" ({value})")
            }
        };
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => write!(f, "{}: {before} → {after}", self.what),
            (Some(before), None) => write!(f, "{}: only before{}", self.what, shown(before)),
            (None, after) => write!(
                f,
                "{}: only after{}",
                self.what,
                shown(after.as_deref().unwrap_or(PRESENT))
            ),
        }
    }
}
