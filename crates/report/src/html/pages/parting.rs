//! Two transcripts step by step, with the place where they part.
//!
//! Steps are matched by what the agent did. What it said never counts, since a model words the same
//! thing differently every time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use evalctl_base::text::{cut_middle, plural};
use evalctl_record::Attempt;
use evalctl_record::transcript::{Event, EventKind, ToolResult};
use maud::{Markup, html};
use serde_json::Value;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::{PageContext, transcript};
use crate::html::route::{RunView, Tab};
use crate::html::slice::{PART_BYTES, Slice};
use crate::html::widgets::{self, QUIET, WARN};

/// No more of a transcript is read, and no more rows are drawn in full.
const MOST_PARTS: u64 = 128;
const MOST_ROWS: usize = 300;
/// A longer text is cut here. Each step leads to its place in the whole transcript.
const TEXT_BYTES: usize = 1500;
/// This many equal steps stay in view before a difference.
const CONTEXT: usize = 2;

/// A prompt or a tool call, with what the agent said before it.
struct Step {
    said: Vec<Event>,
    /// Absent for the words after the last call.
    action: Option<Event>,
    result: Option<ToolResult>,
    /// Equal for two steps that do the same.
    key: String,
    /// A hash of the whole result, which `result` has only the ends of.
    result_hash: String,
    part: u64,
    line: usize,
}

impl Step {
    fn skill(&self) -> Option<&String> {
        match &self.action.as_ref()?.kind {
            EventKind::ToolCall(call) => call.skill.as_ref(),
            _ => None,
        }
    }
}

fn cut(text: &mut String) {
    *text = cut_middle(text, TEXT_BYTES);
}

fn cut_all(value: &mut Value) {
    match value {
        Value::String(text) => cut(text),
        Value::Array(items) => items.iter_mut().for_each(cut_all),
        Value::Object(keys) => keys.values_mut().for_each(cut_all),
        _ => {}
    }
}

/// The steps, and whether they are all.
fn steps_of(cx: &PageContext, attempt: &Attempt) -> Result<(Vec<Step>, bool)> {
    let (mut steps, mut said) = (Vec::<Step>::new(), Vec::new());
    let Some(blob) = &attempt.transcript else {
        return Ok((steps, true));
    };
    let mut waiting = HashMap::new();
    let mut file = cx.run.stored.open(blob)?;
    for part in 1..=MOST_PARTS {
        let slice = Slice::read(&mut file, part, PART_BYTES)?;
        let push = |steps: &mut Vec<Step>, said: &mut Vec<Event>, action, key: String, line| {
            steps.push(Step {
                said: std::mem::take(said),
                action,
                result: None,
                key: evalctl_base::tree::sha256(key),
                result_hash: String::new(),
                part,
                line,
            });
        };
        for (line, mut event) in transcript::parse(&slice).into_iter().enumerate() {
            match &mut event.kind {
                EventKind::ToolCall(call) => {
                    // A command's description is the model's own words again.
                    let key = format!(
                        "{} {}",
                        call.name,
                        call.command.clone().unwrap_or(call.input.to_string())
                    );
                    waiting.insert((event.turn, call.id.clone()), steps.len());
                    cut_all(&mut call.input);
                    call.command.iter_mut().for_each(cut);
                    push(&mut steps, &mut said, Some(event), key, line);
                }
                EventKind::ToolResult(result) => {
                    if let Some(at) = waiting.remove(&(event.turn, result.id.clone())) {
                        steps[at].result_hash = evalctl_base::tree::sha256(&result.output);
                        result.bytes = result.bytes.max(result.output.len() as u64);
                        cut(&mut result.output);
                        steps[at].result = Some(result.clone());
                    }
                }
                EventKind::Prompt { text, .. } => {
                    let key = text.clone();
                    cut(text);
                    push(&mut steps, &mut said, Some(event), key, line);
                }
                EventKind::Message { text }
                | EventKind::Error { text }
                | EventKind::Gap { text } => {
                    cut(text);
                    said.push(event);
                }
                EventKind::Cut { .. } => said.push(event),
                _ => {}
            }
        }
        if slice.parts <= part {
            if !said.is_empty() {
                push(
                    &mut steps,
                    &mut said,
                    None,
                    String::new(),
                    slice.lines.len().saturating_sub(1),
                );
            }
            return Ok((steps, true));
        }
    }
    Ok((steps, false))
}

struct Row<'a> {
    sides: [Option<&'a Step>; 2],
    is_equal: bool,
}

impl Row<'_> {
    fn loads_skill(&self) -> bool {
        self.sides
            .iter()
            .flatten()
            .any(|step| step.skill().is_some())
    }

    fn has_other_result(&self) -> bool {
        matches!(self.sides, [Some(one), Some(other)] if self.is_equal && one.result_hash != other.result_hash)
    }
}

fn rows<'a>(left: &'a [Step], right: &'a [Step]) -> Vec<Row<'a>> {
    let [old, new] = [left, right].map(|steps| Vec::from_iter(steps.iter().map(|it| &it.key)));
    let deadline = Instant::now() + Duration::from_secs(2);
    let mut rows = Vec::new();
    for change in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline)) {
        let is_equal = matches!(change, DiffOp::Equal { .. });
        let mut sides =
            [&left[change.old_range()], &right[change.new_range()]].map(|it| it.iter().peekable());
        while sides.iter_mut().any(|side| side.peek().is_some()) {
            // Loading a skill gets a row to itself, so that the steps after it still face each other.
            let is_loading = sides
                .each_mut()
                .map(|side| side.peek().is_some_and(|it| it.skill().is_some()));
            let takes = |at: usize| is_equal || is_loading[at] || !is_loading[1 - at];
            rows.push(Row {
                sides: [0, 1].map(|at| sides[at].next_if(|_| takes(at))),
                is_equal,
            });
        }
    }
    rows
}

pub struct Parting {
    /// One sentence, for the top of the page.
    pub summary: Markup,
    pub steps: Markup,
}

pub fn of(cx: &PageContext, pair: [&Attempt; 2]) -> Parting {
    let [(left, is_whole), (right, is_whole_too)] = match pair.map(|it| steps_of(cx, it)) {
        [Ok(left), Ok(right)] => [left, right],
        [Err(error), _] | [_, Err(error)] => {
            let steps = widgets::notice(WARN, &format!("This cannot be shown: {error}."));
            return Parting {
                summary: html! {},
                steps,
            };
        }
    };
    let rows = rows(&left, &right);
    if rows.is_empty() {
        return Parting {
            summary: html! {},
            steps: transcript::none(),
        };
    }
    let is_action = |row: &Row| row.sides.iter().flatten().any(|it| it.action.is_some());
    let first = rows
        .iter()
        .position(|row| !row.is_equal && !row.loads_skill() && is_action(row));
    let first = first.or(rows.iter().position(Row::has_other_result));

    let is_news = |at: usize| !rows[at].is_equal || rows[at].loads_skill() || Some(at) == first;
    let is_in_view = |at: &usize| {
        *at == 0 || *at + 1 == rows.len() || (*at..rows.len()).take(CONTEXT + 1).any(is_news)
    };
    let positions = Vec::from_iter(0..rows.len());
    let mut room = MOST_ROWS;
    let mut drawn = Vec::new();
    for stretch in positions.chunk_by(|one, other| is_in_view(one) == is_in_view(other)) {
        if !is_in_view(&stretch[0]) {
            drawn.push(alike(cx, pair, &rows[stretch[0]], stretch.len()));
            continue;
        }
        for &at in stretch.iter().take(room) {
            drawn.push(row(cx, pair, &rows[at], Some(at) == first));
        }
        room = room.saturating_sub(stretch.len());
        if room == 0 {
            break;
        }
    }
    let steps = html! {
        .parting { @for row in drawn { (row) } }
        @if room == 0 || !is_whole || !is_whole_too {
            (widgets::notice(QUIET, "The transcripts go on. Each attempt's own page has all of it."))
        }
    };
    Parting {
        summary: summary(cx, pair, &rows, first),
        steps,
    }
}

fn summary(cx: &PageContext, pair: [&Attempt; 2], rows: &[Row], first: Option<usize>) -> Markup {
    let here = |place| cx.href_with(RunView::Pair(pair[0].id, pair[1].id), &[("at", place)]);
    let loading = |side: usize| {
        let mut steps = rows.iter().filter_map(|row| row.sides[side]).zip(1..);
        steps.find_map(|(step, number)| Some((step.skill()?, number)))
    };
    html! {
        p.subtitle {
            @for side in [0, 1] { @if let Some((skill, number)) = loading(side) {
                (pair[side].environment) " loaded the skill " code { (skill) } " at its step " (number) ". "
            } }
            @if let Some(at) = first {
                @let same = rows[..at].iter().filter(|row| row.is_equal).count();
                a href=(here("parting")) { "They part after " (plural(same, "equal step")) } "."
            } @else { "They took the same steps otherwise, and differ at most in their words." }
        }
    }
}

fn href(cx: &PageContext, attempt: &Attempt, step: &Step) -> String {
    let view = RunView::Attempt(attempt.id, Tab::Transcript(step.part));
    cx.href_with(view, &[("at", &step.line.to_string())])
}

fn alike(cx: &PageContext, pair: [&Attempt; 2], first: &Row, count: usize) -> Markup {
    html! {
        p.alike {
            (plural(count, "equal step")) ", in "
            @for (side, step) in first.sides.iter().enumerate() { @if let Some(step) = step {
                @if side > 0 { " and " }
                a href=(href(cx, pair[side], step)) { "attempt " (pair[side].id) }
            } }
        }
    }
}

fn row(cx: &PageContext, pair: [&Attempt; 2], row: &Row, is_first: bool) -> Markup {
    html! {
        .row.differs[!row.is_equal].first[is_first] data-at=[is_first.then_some("parting")] {
            @if is_first {
                p.mark { "First difference" @if row.is_equal { ": the same step gave another result" } }
            } @else if row.loads_skill() { p.mark { "The skill is loaded" } }
            .sides { @for (attempt, step) in pair.into_iter().zip(row.sides) {
                .step { @if let Some(step) = step {
                    h4.phone-only { (attempt.environment) }
                    @for event in &step.said { (transcript::step(event, None)) }
                    @if let Some(action) = &step.action { (transcript::step(action, step.result.as_ref())) }
                    @if !row.is_equal { a.whole href=(href(cx, attempt, step)) { "In the whole transcript" } }
                } }
            } }
        }
    }
}
