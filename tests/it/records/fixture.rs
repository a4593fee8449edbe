//! Makes stored runs with chosen outcomes, through the store and the statistics that a real run
//! uses.

use std::path::Path;

use evalctl_record::store::{Store, git_state};
use evalctl_record::{
    Attempt, EnvironmentInfo, FORMAT, HarnessInfo, LiftMeasure, Outcome, Record, ReusedFrom,
    RunState, stats,
};
use serde_json::{Value, json};

pub const HARNESS: &str = "agent:model-1";

pub struct Run(pub Record);

impl Run {
    /// A run that starts `minute` minutes into a day.
    pub fn at(minute: i64) -> Self {
        let timestamp = jiff::Timestamp::from_second(1_798_156_800 + minute * 60).unwrap();
        let harness = json!({
            "id": HARNESS, "agent": "agent", "version": "1.0", "model": "model-1", "provider": "p",
            "hash": "h"
        });
        let mut record = Record {
            format: FORMAT,
            run_id: Record::new_id(timestamp),
            timestamp,
            state: RunState::Finished,
            duration_seconds: 61.0,
            ..Record::default()
        };
        record.sandbox.kind = "docker".into();
        record.sandbox.isolated = true;
        record.harnesses.push(from(harness));
        Self(record)
    }

    /// Adds an eval. Each arm is a name and a letter for each attempt: `p`ass, `f`ail or `e`rror.
    /// A digit is a failure that earned so many tenths of its score.
    /// Each variant has the skill `careful`, which its passing attempts used.
    pub fn eval(mut self, name: &str, arms: &[(&str, &str)]) -> Self {
        let environments: Vec<_> = arms.iter().map(|(arm, _)| environment(arm)).collect();
        self.0.evals.push(from(json!({
            "name": name, "file": "evals/a.eval.toml", "verdict": "ERROR", "hash": "e1",
            "runs": arms[0].1.len(),
            "timeout_seconds": 900.0, "compared": arms.len() > 1, "margin": 0.1,
            "harnesses": [HARNESS],
            "cases": [{ "name": "default", "prompts": ["Fix median."] }],
            "environments": environments,
        })));
        for (arm, outcomes) in arms {
            for (run, letter) in outcomes.chars().enumerate() {
                self.0.attempts.push(attempt(
                    self.0.attempts.len() + 1,
                    name,
                    arm,
                    run + 1,
                    letter,
                ));
            }
        }
        self
    }

    /// Compares every eval by its scores.
    pub fn by_score(mut self) -> Self {
        for eval in &mut self.0.evals {
            eval.measure = LiftMeasure::Score;
        }
        self
    }

    pub fn baselines(mut self, variant: &str, baselines: &[&str]) -> Self {
        let names = baselines.iter().map(|name| name.to_string()).collect();
        self.environment(variant).baselines = Some(names);
        self
    }

    /// Moves a variant to a harness of its own.
    pub fn runs_on(mut self, variant: &str, harness: &str) -> Self {
        self.environment(variant)
            .runs_on
            .insert(HARNESS.into(), harness.into());
        let info = HarnessInfo {
            id: harness.into(),
            ..self.0.harnesses[0].clone()
        };
        self.0.harnesses.push(info);
        for attempt in &mut self.0.attempts {
            if attempt.environment == variant {
                attempt.harness = harness.into();
            }
        }
        self
    }

    /// Marks an arm's attempts as those of the same numbers in an earlier run.
    pub fn reusing(mut self, arm: &str, source: &Record) -> Self {
        for attempt in &mut self.0.attempts {
            if attempt.environment == arm {
                attempt.reused_from = Some(ReusedFrom {
                    lost_tries: 0,
                    run_id: source.run_id.clone(),
                    attempt: attempt.id,
                    started: source.timestamp,
                });
            }
        }
        self
    }

    /// An environment of the first eval.
    fn environment(&mut self, name: &str) -> &mut EnvironmentInfo {
        let mut environments = self.0.evals[0].environments.iter_mut();
        environments
            .find(|environment| environment.name == name)
            .unwrap()
    }

    pub fn with(mut self, change: impl FnOnce(&mut Record)) -> Self {
        change(&mut self.0);
        self
    }

    /// Saves it under `root`, at the commit that is checked out there.
    pub fn save(self, root: &Path) -> Record {
        self.save_with(root, &[], "")
    }

    /// Like [`Self::save`], with a transcript and a diff for the first attempt.
    pub fn save_with(self, root: &Path, events: &[Value], diff: &str) -> Record {
        let mut record = self.0;
        record.git = git_state(root);
        let writer = Store::new(root)
            .create(&Record {
                attempts: Vec::new(),
                ..record.clone()
            })
            .unwrap();
        if !events.is_empty() {
            let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
            record.attempts[0].transcript = Some(writer.put(lines).unwrap());
            record.attempts[0].diff = Some(writer.put(diff).unwrap());
        }
        record.tally();
        stats::conclude(&mut record);
        writer.finish(&record, "").unwrap();
        record
    }
}

pub fn from<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn environment(name: &str) -> Value {
    let skills = if name == "control" {
        json!([])
    } else {
        json!([{ "name": "careful", "hash": "s1" }])
    };
    json!({
        "name": name, "hash": name, "workspace": { "name": "workspace", "hash": "w1" },
        "skills": skills
    })
}

fn attempt(id: usize, eval: &str, arm: &str, run: usize, letter: char) -> Attempt {
    if let Some(tenths) = letter.to_digit(10) {
        return with_partial_credit(attempt(id, eval, arm, run, 'p'), tenths);
    }
    let (outcome, reason) = match letter {
        'p' => ("pass", "all checks passed"),
        'f' => ("fail", "frozen tests: tests/test_stats.py was modified"),
        _ => ("error", "provider p answered 529"),
    };
    let used = if letter == 'p' { "yes" } else { "no" };
    let skill = json!({
        "kind": "skill", "name": "careful", "installed": "yes", "offered": "yes", "used": used
    });
    let message = if letter == 'p' {
        "nothing changed"
    } else {
        "tests/test_stats.py was modified"
    };
    let checks = json!([
        { "name": "pytest", "kind": "tests", "turn": 1, "outcome": "pass", "message": "3 passed" },
        {
            "name": "frozen tests", "kind": "frozen", "turn": 1, "outcome": outcome,
            "message": message
        },
    ]);
    let scale = if arm == "control" { 2 } else { 1 };
    let input = 1000 * scale + run * 10;
    let usd = 0.02 * scale as f64 + run as f64 / 1e3;
    from(json!({
        "id": id, "eval": eval, "case": "default", "harness": HARNESS, "environment": arm,
        "run": run,
        "outcome": outcome, "reason": reason, "stop": "finished",
        "checks": if letter == 'e' { json!([]) } else { checks },
        "changes": [{ "path": "stats.py", "change": "modified" }],
        "usage": { "input": input, "cache_read": 40, "cache_write": 0, "output": 20, "usd": usd },
        "served_models": ["model-1"],
        "tools": [{ "name": "shell", "calls": 2 }],
        "exposure": if arm == "control" { json!([]) } else { json!([skill]) },
        "phases": [{ "name": "agent", "seconds": 10 + run }],
    }))
}

/// The tests carry all the weight, and the check for frozen files is a veto only.
fn with_partial_credit(mut attempt: Attempt, tenths: u32) -> Attempt {
    attempt.outcome = Outcome::Fail;
    attempt.reason = format!("pytest: {tenths} of 10 passed");
    let [tests, frozen] = &mut attempt.checks[..] else {
        panic!("a scored attempt has two checks");
    };
    tests.outcome = Outcome::Fail;
    tests.message = format!("{tenths} of 10 passed");
    tests.credit = Some(f64::from(tenths) / 10.0);
    tests.weight = Some(3.0);
    frozen.weight = Some(0.0);
    frozen.veto = true;
    attempt
}

#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("no {part:?} in its place in\n{text}");
        };
        rest = after;
    }
}

/// A conversation with parallel calls, a result that comes late, and one whose call is missing.
pub fn conversation() -> Vec<Value> {
    let events = [
        json!({ "type": "prompt", "text": "Fix median." }),
        json!({ "type": "thinking", "text": "Look first." }),
        json!({ "type": "message", "text": "Looking.\u{1b}]0;owned\u{7}\n::error::forged" }),
        json!({
            "type": "tool_call", "id": "a", "name": "shell", "input": { "command": "ls" },
            "command": "ls"
        }),
        json!({ "type": "tool_call", "id": "b", "name": "read", "input": "stats.py" }),
        json!({
            "type": "tool_result", "id": "a",
            "output": (1..=100).map(|n| format!("file{n}\n")).collect::<String>()
        }),
        json!({ "type": "message", "text": "Done." }),
        json!({ "type": "tool_result", "id": "b", "output": "late", "is_error": true }),
        json!({ "type": "tool_result", "id": "lost", "output": "no call" }),
        json!({ "type": "of_a_later_version" }),
    ];
    let stamp = |mut event: Value| {
        event["turn"] = 1.into();
        event["at_ms"] = 1500.into();
        event
    };
    events.into_iter().map(stamp).collect()
}
