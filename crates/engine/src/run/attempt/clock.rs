//! Times an attempt's phases, and announces each.

use std::time::{Duration, Instant};

use evalctl_record::{Phase, PhaseName};

use crate::run::{Event, Observer};

pub struct Clock<'a> {
    id: u32,
    observer: &'a Observer,
    current: PhaseName,
    since: Instant,
    ended: Vec<Phase>,
}

impl<'a> Clock<'a> {
    pub fn start(id: u32, observer: &'a Observer) -> Self {
        Self {
            id,
            observer,
            current: PhaseName::Start,
            since: Instant::now(),
            ended: Vec::new(),
        }
    }

    pub fn phase(&self) -> PhaseName {
        self.current
    }

    pub fn enter(&mut self, phase: PhaseName) {
        self.end_phase();
        self.current = phase;
        (self.observer)(Event::Phase { id: self.id, phase });
    }

    /// The time spent in the agent's earlier turns.
    pub fn agent_time(&self) -> Duration {
        let turns = self
            .ended
            .iter()
            .filter(|phase| phase.name == PhaseName::Agent);
        turns
            .map(|phase| Duration::from_secs_f64(phase.seconds))
            .sum()
    }

    pub fn finish(mut self) -> Vec<Phase> {
        self.end_phase();
        self.ended
    }

    fn end_phase(&mut self) {
        let began = std::mem::replace(&mut self.since, Instant::now());
        self.ended.push(Phase {
            name: self.current,
            seconds: seconds(self.since - began),
        });
    }
}

/// To the millisecond, which keeps records short.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
