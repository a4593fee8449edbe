//! Changes in cost, tokens, time and tool calls.
//!
//! The statistics make two claims: that the mean differs, and that one arm takes less pair by pair.
//! The second says nothing of the bill, so it is never worded as a saving.

use evalctl_base::text::plural;
use evalctl_record::{Comparison, EffortChange, EffortMeasure};

use crate::note::Note;
use crate::page::Tone;
use crate::text::{duration, points, quantity, usd};

/// The parts of one change, for a sentence or for the cell of a table.
pub struct EffortWords {
    /// `-50%`, or an amount where the baseline took nothing.
    pub change: String,
    /// `$0.0400 to $0.0200`.
    pub means: String,
    /// `interval -61% to -39%`, or that there is none.
    pub interval: String,
    /// `lower on average`, if that is clear.
    pub on_average: Option<&'static str>,
    /// `lower in 10 of 10 pairs`, if that is clear.
    pub pair_by_pair: Option<String>,
}

impl EffortWords {
    pub fn of(change: &EffortChange) -> Self {
        let amount: fn(f64) -> String = match change.measure {
            EffortMeasure::Usd => usd,
            EffortMeasure::AgentSeconds => duration,
            EffortMeasure::Tokens | EffortMeasure::ToolCalls => quantity,
        };
        let signed = |value: f64| {
            if change.relative.is_some() {
                return format!("{}%", points(value / change.control));
            }
            let sign = if value < 0.0 { '-' } else { '+' };
            format!("{sign}{}", amount(value.abs()))
        };
        let mut words = Self {
            change: signed(change.change),
            means: format!("{} to {}", amount(change.control), amount(change.variant)),
            interval: match change.interval {
                Some([low, high])
                    if change.relative.is_some()
                        && low < -change.control
                        && high > change.control =>
                {
                    "too uncertain for an interval".to_owned()
                }
                // Nothing can fall by more than all of it.
                Some([low, high]) => {
                    format!(
                        "interval {} to {}",
                        signed(low.max(-change.control)),
                        signed(high)
                    )
                }
                None => "too few attempts for an interval".to_owned(),
            },
            on_average: None,
            pair_by_pair: None,
        };
        if is_start_up_noise(change) {
            return words;
        }
        if change.clear {
            let is_lower = change.change < 0.0;
            words.on_average = Some(if is_lower {
                "lower on average"
            } else {
                "higher on average"
            });
        }
        if let Some(pairs) = change.pairs
            && pairs.clear
        {
            let direction = if pairs.less > pairs.more {
                "lower"
            } else {
                "higher"
            };
            let all = plural((pairs.less + pairs.more + pairs.same) as usize, "pair");
            words.pair_by_pair = Some(format!(
                "{direction} in {} of {all}",
                pairs.less.max(pairs.more)
            ));
        }
        words
    }
}

/// Under a second, the times of two arms differ by how their commands start, not by their work.
fn is_start_up_noise(change: &EffortChange) -> bool {
    change.measure == EffortMeasure::AgentSeconds && change.control.max(change.variant) < 1.0
}

/// A line for each measure in which either claim is clear.
pub fn effort_claims(comparison: &Comparison) -> Vec<String> {
    comparison.effort.iter().filter_map(claim).collect()
}

fn claim(change: &EffortChange) -> Option<String> {
    let words = EffortWords::of(change);
    let claim = match (words.on_average, words.pair_by_pair) {
        (Some(on_average), Some(pairs)) => format!("{on_average}, and {pairs}"),
        (Some(on_average), None) => on_average.to_owned(),
        (None, Some(pairs)) => format!("{pairs}, but can't tell yet on average"),
        (None, None) => return None,
    };
    Some(format!(
        "{} {claim}: {} ({}; {})",
        change.measure, words.change, words.means, words.interval
    ))
}

/// All that a comparison says of effort, if anything was measured.
pub fn effort_note(subject: String, comparison: &Comparison) -> Option<Note> {
    let mut clear = Vec::new();
    let mut unclear = Vec::new();
    for change in &comparison.effort {
        if is_start_up_noise(change) || change.control + change.variant <= 0.0 {
            continue;
        }
        if claim(change).is_some() {
            clear.push(change.measure.to_string());
        } else {
            unclear.push(format!(
                "{} {}",
                change.measure,
                EffortWords::of(change).change
            ));
        }
    }
    let no_change = format!("no clear change ({})", unclear.join(", "));
    if clear.is_empty() {
        if unclear.is_empty() {
            return None;
        }
        return Some(Note::new(subject, no_change, Tone::Plain));
    }
    let mut note = Note::new(
        subject,
        format!("differs in {}", clear.join(", ")),
        Tone::Accent,
    );
    note.details = effort_claims(comparison);
    if !unclear.is_empty() {
        note.details.push(format!("otherwise {no_change}"));
    }
    Some(note)
}
