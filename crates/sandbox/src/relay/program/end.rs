//! Ends commands with all that they started, and nothing else.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::message::{Reply, Target};
use super::port::Port;
use super::{Next, Task, World, sys};

/// How often an [`Ending`] wants to be advanced.
pub const TICK: Duration = Duration::from_millis(3);
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(120);

/// The keepers that are alive.
#[derive(Default)]
pub struct Jobs {
    /// For each keeper's process id, its stream and group.
    keepers: HashMap<i32, (u32, u8)>,
    /// The streams and groups of keepers that were killed. Their processes are now the relay's own children.
    orphaned: Vec<(u32, u8)>,
}

impl Jobs {
    pub fn add(&mut self, keeper: i32, stream: u32, group: u8) {
        self.keepers.insert(keeper, (stream, group));
    }

    pub fn reap(&mut self) {
        while let Some((pid, status)) = sys::reap(false) {
            self.orphaned
                .extend(self.keepers.remove(&pid).filter(|_| !status.success()));
        }
    }

    /// The descendants of these keepers, and with `strays`, those of the relay that have no keeper.
    fn processes(&self, keepers: &[i32], strays: bool) -> Vec<i32> {
        let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
        for (pid, parent) in process_table() {
            children.entry(parent).or_default().push(pid);
        }
        let relay = [std::process::id() as i32];
        let mut queue = [keepers, if strays { &relay } else { &[] }].concat();
        let mut found = Vec::new();
        while let Some(parent) = queue.pop() {
            for pid in children
                .remove(&parent)
                .into_iter()
                .flatten()
                .filter(|pid| !self.keepers.contains_key(pid))
            {
                queue.push(pid);
                found.push(pid);
            }
        }
        found
    }
}

/// Each process with its parent.
#[cfg(target_os = "linux")]
fn process_table() -> Vec<(i32, i32)> {
    let row = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The name comes before, in brackets, and may hold anything.
        let fields = std::str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        Some((pid, fields.split_whitespace().nth(1)?.parse().ok()?))
    };
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(row)
        .collect()
}

/// Each process with its parent. An orphan counts as the child of its session's leader, which may be a keeper.
#[cfg(not(target_os = "linux"))]
fn process_table() -> Vec<(i32, i32)> {
    let row = |line: &str| {
        let mut numbers = line
            .split_whitespace()
            .filter_map(|number| number.parse().ok());
        let (pid, parent) = (numbers.next()?, numbers.next()?);
        Some((
            pid,
            if parent == 1 {
                sys::session_of(pid)
            } else {
                parent
            },
        ))
    };
    let listing = std::process::Command::new("/bin/ps")
        .args(["-A", "-o", "pid=", "-o", "ppid="])
        .output();
    let rows = listing.map(|listing| {
        String::from_utf8_lossy(&listing.stdout)
            .lines()
            .filter_map(row)
            .collect::<Vec<_>>()
    });
    // `ps` lists itself, and has gone by now.
    rows.unwrap_or_default()
        .into_iter()
        .filter(|(pid, _)| sys::send_signal(*pid, 0))
        .collect()
}

/// The ending of some commands. It is over when their keepers have gone, which shows that no descendant is left.
pub struct Ending {
    target: Target,
    asked: Option<Instant>,
}

impl Ending {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            asked: None,
        }
    }

    fn covers(&self, (stream, group): (u32, u8)) -> bool {
        self.target == Target::All
            || self.target == Target::Job(stream)
            || self.target == Target::Group(group)
    }

    /// True when it is over.
    pub fn advance(&mut self, jobs: &mut Jobs) -> io::Result<bool> {
        jobs.reap();
        let keepers: Vec<i32> = jobs
            .keepers
            .iter()
            .filter(|(_, job)| self.covers(**job))
            .map(|(pid, _)| *pid)
            .collect();
        let strays = jobs.orphaned.iter().any(|job| self.covers(*job));
        if keepers.is_empty() && (!strays || frozen(|| jobs.processes(&[], true).is_empty())) {
            return Ok(true);
        }
        let signal_all = |signal| {
            let processes = jobs.processes(&keepers, strays);
            for pid in &processes {
                sys::send_signal(*pid, signal);
            }
            for pid in processes.iter().chain(&keepers) {
                sys::send_signal(*pid, sys::SIGCONT);
            }
        };
        match self.asked.map(|asked| asked.elapsed()) {
            None => {
                frozen(|| signal_all(sys::SIGTERM));
                self.asked = Some(Instant::now());
            }
            Some(waited) if waited > PATIENCE => {
                return Err(io::Error::other("some processes would not end"));
            }
            Some(waited) if waited > GRACE => frozen(|| signal_all(sys::SIGKILL)),
            Some(_) => {}
        }
        Ok(false)
    }
}

/// Runs `work` while every other process of the container is stopped, so that none can fork its way out.
fn frozen<T>(work: impl FnOnce() -> T) -> T {
    let stopped = sys::is_init() && sys::send_signal(-1, sys::SIGSTOP);
    let result = work();
    if stopped {
        sys::send_signal(-1, sys::SIGCONT);
    }
    result
}

impl Task for Ending {
    fn step(&mut self, port: &mut Port, world: &mut World) -> io::Result<Next> {
        if !self.advance(&mut world.jobs)? {
            return Ok(Next::After(TICK));
        }
        port.reply(&Reply::Done);
        Ok(Next::Done)
    }
}
