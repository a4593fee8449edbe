//! One comparison under `--until-clear`, looked at after every whole round.

use super::{Estimate, Rule};
use crate::{StopCause, Stopping};

/// A comparison with no case scored in both arms after this many rounds is broken, and gets no
/// more.
const BARREN_ROUNDS: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub struct Sequence {
    rule: Rule,
    /// Its reason is `Unfinished` while it needs another round.
    pub stopping: Stopping,
}

impl Sequence {
    pub fn new(rule: Rule, cap: u32) -> Self {
        Self {
            rule,
            stopping: Stopping {
                rounds: 0,
                cap,
                reason: StopCause::Unfinished,
            },
        }
    }

    pub fn needs_another_round(&self) -> bool {
        self.stopping.reason == StopCause::Unfinished
    }

    /// Whether later rounds can no longer change it. One that was given up as unlikely asks for no
    /// more rounds, but takes those that its arms run for other comparisons.
    pub fn is_final(&self) -> bool {
        matches!(self.stopping.reason, StopCause::Clear | StopCause::Cap)
    }

    /// Looks at one more round. `estimate` covers that round and all before it.
    pub fn add_round(&mut self, estimate: Option<Estimate>) {
        self.stopping.rounds += 1;
        let Stopping { rounds, cap, .. } = self.stopping;
        self.stopping.reason = match estimate.map(|estimate| self.rule.look(estimate, rounds)) {
            Some(look) if self.rule.settles(&look) => StopCause::Clear,
            _ if rounds >= cap => StopCause::Cap,
            Some(look) if self.rule.is_promising(&look) => StopCause::Unfinished,
            None if rounds < BARREN_ROUNDS => StopCause::Unfinished,
            _ => StopCause::Unlikely,
        };
    }
}
