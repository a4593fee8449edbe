//! One comparison under `--until-clear`, looked at after every whole round.

use super::{Estimate, LostPair, Recount, Rule, TallyPair};
use crate::{ComparisonVerdict, StopCause, Stopping};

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

    /// Looks at one more round. `tallies` and `lost` cover that round and all before it.
    pub fn add_round(&mut self, tallies: &[TallyPair], lost: &[LostPair]) {
        self.stopping.rounds += 1;
        let Stopping { rounds, cap, .. } = self.stopping;
        let rule = &self.rule;
        let look = Estimate::of(tallies).map(|estimate| rule.look(estimate, rounds));
        let recount = look.and_then(|look| Recount::overturning(rule, &look, tallies, lost));
        self.stopping.reason = match (look, recount) {
            (Some(look), None) if rule.settles(&look) => StopCause::Clear,
            _ if rounds >= cap => StopCause::Cap,
            // To stop here is to have no verdict, so it goes on while more rounds may well outweigh
            // the lost tries.
            (Some(_), Some(Recount { look: other, .. })) => {
                if other.verdict != ComparisonVerdict::Hurt && rule.is_promising(&other) {
                    StopCause::Unfinished
                } else {
                    StopCause::Unlikely
                }
            }
            (Some(look), None) if rule.is_promising(&look) => StopCause::Unfinished,
            (None, _) if rounds < BARREN_ROUNDS => StopCause::Unfinished,
            _ => StopCause::Unlikely,
        };
    }
}
