//! One comparison under `--until-clear`, looked at after every whole round.

use super::{Estimate, Look, Rule};

/// A comparison with no case scored in both arms after this many rounds is broken, and gets no more.
const BARREN_ROUNDS: u32 = 3;

/// Where a comparison stands after its latest round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It needs another round.
    Open,
    /// It has its verdict, which no later round changes.
    Clear,
    /// It asks for no more rounds. If its arms run on for another comparison, it is still looked at.
    Unlikely,
    /// It has had every round that was allowed.
    Capped,
}

#[derive(Debug, Clone, Copy)]
pub struct Sequence {
    rule: Rule,
    cap: u32,
    /// The whole rounds that have been looked at.
    pub rounds: u32,
    /// The latest look, or `None` while no case has been scored in both arms.
    pub look: Option<Look>,
    pub standing: Standing,
}

impl Sequence {
    pub fn new(rule: Rule, cap: u32) -> Self {
        Self {
            rule,
            cap,
            rounds: 0,
            look: None,
            standing: Standing::Open,
        }
    }

    /// Whether later rounds can no longer change it.
    pub fn is_final(&self) -> bool {
        matches!(self.standing, Standing::Clear | Standing::Capped)
    }

    /// Looks at one more round. `estimate` covers that round and all before it.
    pub fn add_round(&mut self, estimate: Option<Estimate>) {
        self.rounds += 1;
        self.look = estimate.map(|estimate| self.rule.look(estimate, self.rounds));
        self.standing = match &self.look {
            Some(look) if self.rule.settles(look) => Standing::Clear,
            _ if self.rounds >= self.cap => Standing::Capped,
            Some(look) if self.rule.goes_on(look) => Standing::Open,
            None if self.rounds < BARREN_ROUNDS => Standing::Open,
            _ => Standing::Unlikely,
        };
    }
}
