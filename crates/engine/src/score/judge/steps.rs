//! The transcript as the judge reads it: in the same words for every agent, and blind.

use std::collections::HashMap;

use evalctl_base::text::{cut_middle, plural};
use evalctl_record::transcript::{Event, EventKind, ToolCall, ToolResult};
use serde_json::Value;

use super::blind::Blindfold;
use super::evidence::{Evidence, MESSAGE_BYTES};
use super::naming::Naming;
use crate::score::TurnWork;

const TRANSCRIPT_BYTES: usize = 80_000;
const STEP_BYTES: usize = 2_000;

impl Evidence<'_> {
    /// What the agent and a simulated user said to each other before the final message.
    pub fn add_dialogue(&mut self, turns: &[&TurnWork], blindfold: &Blindfold) {
        let mut text = String::new();
        for (before, work) in turns.iter().zip(turns.iter().skip(1)) {
            if let Some(answer) = work.events.iter().find_map(simulated_prompt) {
                let asked = blindfold.without_paths(before.reply.as_deref().unwrap_or_default());
                text += &format!("agent: {asked}\nuser: {answer}\n");
            }
        }
        if !text.is_empty() {
            self.add(
                "the conversation that followed the task",
                &text,
                MESSAGE_BYTES,
            );
        }
    }

    /// A tool keeps its name only where one of the `questions` has it.
    pub fn add_transcript(
        &mut self,
        turns: &[&TurnWork],
        blindfold: &Blindfold,
        questions: &Naming,
    ) {
        let mut text = String::new();
        let mut shortened = 0;
        for work in turns {
            let results =
                HashMap::<_, _>::from_iter(work.events.iter().filter_map(
                    |event| match &event.kind {
                        EventKind::ToolResult(result) => Some((&result.id, result)),
                        _ => None,
                    },
                ));
            for event in &work.events {
                let [step, answer] = match &event.kind {
                    EventKind::ToolCall(call) => {
                        self.shown.falls_short |= call.partial;
                        call_and_answer(call, results.get(&call.id).copied(), blindfold, questions)
                    }
                    _ => [self.other_step(event, blindfold), None],
                };
                let [step, answer] =
                    [step, answer].map(|it| it.map(|it| self.evidence_store.redact(&it)));
                // What a tool answered is not what the agent did.
                self.shown.lacks_work |= step.as_ref().is_some_and(|it| it.len() > STEP_BYTES);
                for line in step.iter().chain(&answer) {
                    shortened += usize::from(line.len() > STEP_BYTES);
                    text.extend([cut_middle(line, STEP_BYTES).as_str(), "\n"]);
                }
            }
        }
        if shortened > 0 {
            let steps = plural(shortened, "long step");
            self.note_routine(format!("the middle of {steps} of the transcript"));
        }
        let title = "the transcript, without any reasoning or reading of instructions";
        self.add(title, &text, TRANSCRIPT_BYTES);
    }

    fn other_step(&mut self, event: &Event, blindfold: &Blindfold) -> Option<String> {
        if let Some(answer) = simulated_prompt(event) {
            return Some(format!("--- turn {} ---\nuser: {answer}", event.turn));
        }
        match &event.kind {
            EventKind::Prompt { .. } => return Some(format!("--- turn {} ---", event.turn)),
            EventKind::Message { text } => {
                let text = blindfold.message(text);
                return (!text.trim().is_empty()).then(|| format!("agent: {text}"));
            }
            EventKind::Cut {
                events: events @ 1..,
            } => {
                self.note(format!(
                    "{events} steps of the transcript, which were not recorded"
                ));
            }
            EventKind::Gap { text } => self.note(format!("steps of the transcript: {text}")),
            // A cut with no count stands for a redaction, which the judge sees in its place.
            _ => {}
        }
        None
    }
}

fn simulated_prompt(event: &Event) -> Option<&str> {
    match &event.kind {
        EventKind::Prompt {
            text,
            simulated: true,
        } => Some(text),
        _ => None,
    }
}

fn call_and_answer(
    call: &ToolCall,
    result: Option<&ToolResult>,
    blindfold: &Blindfold,
    questions: &Naming,
) -> [Option<String>; 2] {
    const HIDDEN: [Option<String>; 2] = [None, None];
    let name = call.mcp.as_ref().map_or(&call.name, |mcp| &mcp.tool);
    let is_named = !blindfold.is_on() || questions.has_word(name) || questions.has_word(&call.name);
    let loads = blindfold.is_on() && (call.skill.is_some() || call.finds_tools);
    let output = result.map(|result| blindfold.output(&result.output));
    let (step, shows_output) = match &call.command {
        Some(source) => {
            let command = blindfold.command(source);
            let is_only_a_read = !command.has_read
                && output == Some(None)
                && !source.contains(['&', ';', '>', '\n']);
            if command.text.is_empty() || is_only_a_read {
                return HIDDEN;
            }
            (
                format!("ran: {}", command.text),
                !command.has_read && !loads,
            )
        }
        None if loads || blindfold.hides_call(&call.input) || output == Some(None) => {
            return HIDDEN;
        }
        None if is_named => (format!("used {name}: {}", call.input), true),
        None => (
            format!(
                "used a tool: {}",
                blindfold.without_paths(&values(&call.input))
            ),
            true,
        ),
    };
    let answer = result.zip(output.flatten()).filter(|_| shows_output);
    let answer = answer.map(|(result, mut output)| {
        // An agent may put a remark of its own, with the tool's name, in place of an empty answer.
        if !is_named
            && output.starts_with('(')
            && output.contains(&call.name)
            && output.lines().count() == 1
        {
            output.clear();
        }
        format!(
            "{}: {output}",
            if result.is_error { "failure" } else { "result" }
        )
    });
    [Some(step), answer]
}

/// The names of a tool's arguments would tell which tool it is.
fn values(input: &Value) -> String {
    match input {
        Value::Object(fields) => Vec::from_iter(fields.values().map(values)).join(", "),
        Value::Array(items) => Vec::from_iter(items.iter().map(values)).join(", "),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
