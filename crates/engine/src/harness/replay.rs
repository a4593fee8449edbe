//! Reads output that an agent has already printed, with no sandbox.

use anyhow::Result;
use evalctl_record::transcript::Event;

use super::agent::Agent;
use super::collector::Collector;
use super::lines::Lines;
use super::tools::Given;

impl Agent {
    /// The events that its transcript filter makes of `output`; none if it has no filter.
    pub fn transcript_of(&self, output: &[u8]) -> Result<Vec<Event>> {
        let Some(filter) = self.filter()? else {
            return Ok(Vec::new());
        };
        let (given, mut lines) = (Given::default(), Lines::default());
        let mut collector = Collector::new(1, None, &given);
        for line in lines.push(output).into_iter().chain(lines.finish()) {
            collector.read(line, filter);
        }
        Ok(collector.into_events())
    }
}
