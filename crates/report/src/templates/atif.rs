//! Transcripts in the Agent Trajectory Interchange Format, which Harbor and training pipelines
//! read.
//!
//! ATIF rejects unknown keys, so what is ours goes under `extra`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::store::StoredRun;
use evalctl_record::transcript::{Event, EventKind, ToolCall, ToolResult};
use evalctl_record::{Attempt, Record};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::file::write_file;

pub const NAME: &str = "atif";

pub fn render(run: &StoredRun, record: &Record) -> Result<String> {
    let mut lines = String::new();
    for attempt in &record.attempts {
        if let Some(trajectory) = trajectory(run, record, attempt)? {
            lines += &format!("{trajectory}\n");
        }
    }
    if lines.is_empty() {
        return Err(no_transcript(record).into());
    }
    Ok(lines)
}

/// Writes `<attempt>/trajectory.json` under `folder` for each attempt that has a transcript, and
/// returns the files.
pub fn write_each(run: &StoredRun, record: &Record, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for attempt in &record.attempts {
        if let Some(trajectory) = trajectory(run, record, attempt)? {
            let file = folder.join(attempt.id.to_string()).join("trajectory.json");
            write_file(&file, &format!("{trajectory:#}\n"))?;
            files.push(file);
        }
    }
    if files.is_empty() {
        return Err(no_transcript(record).into());
    }
    Ok(files)
}

fn no_transcript(record: &Record) -> Error {
    Error::new(
        Code::NotFound,
        format!("no attempt of run {} has a transcript", record.run_id),
    )
    .hint("a trajectory needs an agent that ran")
}

/// `None` for an attempt with no transcript.
fn trajectory(run: &StoredRun, record: &Record, attempt: &Attempt) -> Result<Option<Value>> {
    let mut steps = Steps::default();
    for event in run.events(attempt)? {
        steps.add(event?);
    }
    let Steps(steps) = steps;
    if steps.is_empty() {
        return Ok(None);
    }
    let harness = record
        .harnesses
        .iter()
        .find(|harness| harness.id == attempt.harness);
    let usage = attempt.usage;
    let asked_model = harness.and_then(|harness| harness.model.as_ref());
    let id = format!("{}-{}", record.run_id, attempt.id);
    Ok(Some(json!({
        "schema_version": "ATIF-v1.8",
        "session_id": id,
        "trajectory_id": id,
        "agent": without_nulls(json!({
            "name": harness.map_or(attempt.harness.as_str(), |harness| &harness.agent),
            "version": harness.and_then(|harness| harness.version.as_deref()).unwrap_or("unknown"),
            "model_name": attempt.served_models.first().or(asked_model),
        })),
        "steps": steps,
        "final_metrics": without_nulls(json!({
            // ATIF counts cached tokens inside the prompt's.
            "total_prompt_tokens": usage.map(|usage| usage.tokens() - usage.output),
            "total_cached_tokens": usage.map(|usage| usage.cache_read),
            "total_completion_tokens": usage.map(|usage| usage.output),
            "total_cost_usd": usage.and_then(|usage| usage.usd),
            "total_steps": steps.len(),
        })),
        "extra": { "evalctl": {
            "run_id": record.run_id,
            "rehearsal": record.rehearsal,
            "attempt": attempt.id,
            "eval": attempt.eval,
            "case": attempt.case,
            "environment": attempt.environment,
            "outcome": attempt.outcome,
            "reason": attempt.reason,
        } },
    })))
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

#[derive(Default, Serialize)]
struct Step {
    step_id: usize,
    source: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    observation: Option<Observation>,
    extra: Extra,
}

impl Step {
    fn has_only_thought(&self) -> bool {
        self.message.is_empty() && self.tool_calls.is_empty()
    }
}

#[derive(Default, Serialize)]
struct Observation {
    results: Vec<Value>,
}

#[derive(Default, Serialize)]
struct Extra {
    turn: u32,
    at_ms: u64,
}

#[derive(Default)]
struct Steps(Vec<Step>);

impl Steps {
    fn add(&mut self, Event { turn, at_ms, kind }: Event) {
        let at = Extra { turn, at_ms };
        match kind {
            EventKind::Prompt { text, .. } => self.begin("user", at).message = text,
            EventKind::Thinking { text } => {
                let step = self.agent_step(at, Step::has_only_thought);
                match &mut step.reasoning_content {
                    Some(earlier) => *earlier += &format!("\n\n{text}"),
                    None => step.reasoning_content = Some(text),
                }
            }
            EventKind::Message { text } => {
                self.agent_step(at, Step::has_only_thought).message = text;
            }
            EventKind::ToolCall(call) => {
                // Calls with no result between them were made together.
                let step = self.agent_step(at, |step| step.observation.is_none());
                step.tool_calls.push(tool_call(call));
            }
            EventKind::ToolResult(result) => self.add_result(at, result),
            EventKind::Error { text } | EventKind::Raw { text } => {
                self.begin("system", at).message = text
            }
            EventKind::Subagent { text } => {
                self.begin("system", at).message = format!("A subagent said: {text}")
            }
            EventKind::Gap { text } => {
                self.begin("system", at).message = format!("Steps may be missing: {text}")
            }
            EventKind::Cut { events } => {
                self.begin("system", at).message = format!("{events} events were not kept")
            }
        }
    }

    fn begin(&mut self, source: &'static str, extra: Extra) -> &mut Step {
        let step_id = self.0.len() + 1;
        self.0.push_mut(Step {
            step_id,
            source,
            extra,
            ..Step::default()
        })
    }

    /// The last step, if it is the agent's and has room; else a new one.
    fn agent_step(&mut self, at: Extra, has_room: fn(&Step) -> bool) -> &mut Step {
        match self.0.last() {
            Some(step)
                if step.source == "agent" && step.extra.turn == at.turn && has_room(step) =>
            {
                let last = self.0.len() - 1;
                &mut self.0[last]
            }
            _ => self.begin("agent", at),
        }
    }

    /// A result belongs in the step that made its call, however much came between.
    fn add_result(&mut self, at: Extra, result: ToolResult) {
        let made_it = |step: &Step| {
            step.extra.turn == at.turn
                && step
                    .tool_calls
                    .iter()
                    .any(|call| call["tool_call_id"] == *result.id)
        };
        let caller = self.0.iter().rposition(made_it);
        let extra = json!({ "is_error": result.is_error, "exit_code": result.exit_code });
        let observed = without_nulls(json!({
            "source_call_id": caller.map(|_| &result.id),
            "content": result.output,
            "extra": without_nulls(extra),
        }));
        let step = match caller {
            Some(index) => &mut self.0[index],
            None => self.begin("system", at),
        };
        step.observation
            .get_or_insert_default()
            .results
            .push(observed);
    }
}

fn tool_call(call: ToolCall) -> Value {
    let arguments = match call.input {
        Value::Object(arguments) => arguments,
        Value::Null => match call.command {
            Some(command) => Map::from_iter([("command".to_owned(), command.into())]),
            None => Map::new(),
        },
        other => Map::from_iter([("input".to_owned(), other)]),
    };
    json!({ "tool_call_id": call.id, "function_name": call.name, "arguments": arguments })
}
