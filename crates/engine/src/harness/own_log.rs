//! Reads what an agent wrote to a log of its own and did not print, such as its subagents' work.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use evalctl_sandbox::{Command, Role, Sandbox};

use super::collector::Collector;
use super::filter::Filter;
use super::lines::Lines;

const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_LOG: usize = 64 << 20;

#[derive(Default)]
pub(super) struct OwnLog {
    hasher: RandomState,
    /// The lines that earlier turns took, since a log grows from turn to turn.
    taken: HashSet<u64>,
}

impl OwnLog {
    /// Runs the harness's `script` if the turn has gaps for it to fill. They stay unless it prints
    /// all of its log and succeeds.
    pub async fn fill_gaps(
        &mut self,
        sandbox: &Sandbox,
        script: &str,
        filter: &Filter,
        collector: &mut Collector<'_>,
    ) {
        let ids = collector.gaps.ids();
        if ids.is_empty() {
            return;
        }
        let words = ["sh", "-c", script, "log"].into_iter();
        let command = Command::new(Role::Agent, words.chain(ids.iter().map(String::as_str)))
            .cwd(&sandbox.paths().home)
            .timeout(TIMEOUT)
            .output_limit(LONGEST_LOG);
        let Ok(output) = sandbox.exec(command).await else {
            return;
        };
        let mut taken = Vec::new();
        for line in output.stdout.bytes.split(|byte| *byte == b'\n') {
            let hash = self.hasher.hash_one(line);
            if self.taken.contains(&hash) {
                continue;
            }
            taken.push(hash);
            let mut lines = Lines::default();
            lines.push(line);
            if let Some(line) = lines.finish() {
                collector.read(line, filter);
            }
        }
        self.taken.extend(taken);
        if output.success() && output.stdout.omitted == 0 {
            for id in &ids {
                collector.gaps.fill(id);
            }
        }
    }
}
