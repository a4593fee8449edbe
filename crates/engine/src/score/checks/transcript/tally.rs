//! Counts the calls that fit a claim, and keeps apart those that only may.

use std::collections::BTreeSet;

use evalctl_base::text::plural;
use evalctl_record::transcript::{Event, ToolCall};
use evalctl_spec::Times;

use crate::score::TurnWork;
use crate::score::finding::{Answer, CheckFinding};
use crate::score::text::list;

pub const UNFINISHED: &str = "the agent did not finish its turn";

pub fn calls<'a>(turns: &[&'a TurnWork]) -> impl Iterator<Item = &'a ToolCall> {
    turns
        .iter()
        .flat_map(|work| &work.events)
        .filter_map(Event::tool_call)
}

/// How many times one call does what a claim is about.
#[derive(Clone, Copy)]
pub struct Fit {
    pub times: u64,
    /// Why it may do so more often than that.
    pub doubt: Option<(Answer, &'static str)>,
}

impl Fit {
    pub const NEVER: Self = Self {
        times: 0,
        doubt: None,
    };
    pub const ONCE: Self = Self {
        times: 1,
        doubt: None,
    };
    pub const CUT: Self = Self {
        times: 0,
        doubt: Some((Answer::Cut, "a call's input was cut or not reported")),
    };

    /// Of one call, that it fits in both respects. A sure miss in either settles it.
    pub fn and(self, other: Self) -> Self {
        let is_miss = |fit: Self| fit.times == 0 && fit.doubt.is_none();
        if is_miss(other) || (self.times > 0) {
            other
        } else {
            self
        }
    }

    pub fn unclear(why: &'static str) -> Self {
        Self {
            times: 0,
            doubt: Some((Answer::Broken, why)),
        }
    }
}

/// A point of the transcript at which calls that fit may have been missed.
struct Doubt<'a> {
    position: usize,
    answer: Answer,
    why: &'a str,
}

/// What the transcript shows of one sort of call. Positions count its events.
pub struct Tally<'a> {
    is_reported: bool,
    /// Who tells of the calls, with its verb.
    witness: &'static str,
    found: u64,
    first: Option<usize>,
    doubts: Vec<Doubt<'a>>,
}

impl<'a> Tally<'a> {
    pub fn of(turns: &[&'a TurnWork], mut fit: impl FnMut(&ToolCall) -> Fit) -> Self {
        let mut tally = Self {
            is_reported: turns.iter().all(|work| work.tool_calls.is_some()),
            witness: "the transcript has",
            found: 0,
            first: None,
            doubts: Vec::new(),
        };
        let mut position = 0;
        for work in turns {
            for event in &work.events {
                position += 1;
                let fit = event.tool_call().map_or(Fit::NEVER, &mut fit);
                if fit.times > 0 {
                    tally.found += fit.times;
                    tally.first.get_or_insert(position);
                }
                if let Some((answer, why)) = event.gap().map(|gap| (Answer::Cut, gap)).or(fit.doubt)
                {
                    tally.doubts.push(Doubt {
                        position,
                        answer,
                        why,
                    });
                }
            }
            // Some agents report a call only once it has ended, and one that was stopped never got
            // to do what it would have done next.
            if work.unfinished {
                position += 1;
                tally.doubts.push(Doubt {
                    position,
                    answer: Answer::Broken,
                    why: UNFINISHED,
                });
            }
        }
        tally
    }

    /// Of the calls that an MCP server saw, which do not depend on what the harness reports.
    pub fn at_server(
        fits: impl Iterator<Item = Fit>,
        gap: Option<&'a str>,
        unfinished: bool,
    ) -> Self {
        let mut found = 0;
        let mut doubts = Vec::from_iter(gap.map(|gap| (Answer::Cut, gap)));
        for fit in fits {
            found += fit.times;
            doubts.extend(fit.doubt);
        }
        if unfinished {
            doubts.push((Answer::Broken, UNFINISHED));
        }
        let doubts = doubts.into_iter().map(|(answer, why)| Doubt {
            position: 0,
            answer,
            why,
        });
        Self {
            is_reported: true,
            witness: "the server saw",
            found,
            first: None,
            doubts: doubts.collect(),
        }
    }

    /// For a claim that something other than the transcript has witnessed in full.
    pub fn forget_gaps(&mut self) {
        self.doubts.retain(|doubt| doubt.answer != Answer::Cut);
    }

    /// `what` names one match, and `seen` is what the agent did of that sort.
    pub fn against(&self, times: Times, what: &str, seen: BTreeSet<&str>) -> CheckFinding {
        if !self.is_reported {
            return CheckFinding::error("the harness does not report tool calls");
        }
        let found = self.found;
        let too_many = times.max.is_some_and(|max| found > max);
        // What was missed can only add calls, so it matters unless more calls would change nothing.
        if let Some(doubt) = self.doubts.first()
            && !too_many
            && (times.max.is_some() || !times.allows(found))
        {
            let message = format!("{}, so there is no full count of {what}", doubt.why);
            return CheckFinding::new(doubt.answer, message);
        }
        if times.allows(found) {
            return CheckFinding::yes(format!(
                "{} {what} {}",
                self.witness,
                plural(found as usize, "time")
            ));
        }
        let bound = match times.max {
            Some(max) if too_many => format!("at most {}", plural(max as usize, "time")),
            _ => format!("at least {}", plural(times.min as usize, "time")),
        };
        let among = if seen.is_empty() {
            String::new()
        } else {
            format!(" among {}", list(&Vec::from_iter(seen)))
        };
        CheckFinding::no(format!("expected {what} {bound}, found {found}{among}"))
    }

    /// Whether the first of these calls comes before the first of `later`. `order` says so in words.
    pub fn before(&self, later: &Self, order: &str, later_name: &str) -> CheckFinding {
        let (finding, doubt) = match (self.first, later.first) {
            (Some(one), Some(other)) if one < other => (
                CheckFinding::yes(format!("the transcript has {order}")),
                later.doubt_before(one),
            ),
            (_, Some(other)) => (
                CheckFinding::no(format!("expected {order}, but {later_name} came first")),
                self.doubt_before(other),
            ),
            (_, None) => (
                CheckFinding::no(format!(
                    "expected {order}, found no such call of {later_name}"
                )),
                later.doubts.first(),
            ),
        };
        match doubt {
            Some(doubt) => CheckFinding::new(
                doubt.answer,
                format!("{}, so nothing shows {order}", doubt.why),
            ),
            None => finding,
        }
    }

    fn doubt_before(&self, position: usize) -> Option<&Doubt<'a>> {
        self.doubts
            .first()
            .filter(|doubt| doubt.position < position)
    }
}
