//! Ends commands with all that they started, and nothing else.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::message::{EndTarget, RelayReply};
use super::{NextStep, RelayState, StreamTask, sys};

/// How often a [`Termination`] wants to be advanced.
pub const TICK: Duration = Duration::from_millis(3);
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);

/// One command, with all that it started.
#[derive(Clone, Copy)]
struct Job {
    stream: u32,
    group: u8,
}

#[derive(Default)]
pub struct Jobs {
    /// The jobs whose supervisors are alive, by the supervisor's process id.
    supervisors: HashMap<i32, Job>,
    /// The jobs whose supervisors were killed. Their processes are now the relay's own children.
    orphaned: Vec<Job>,
}

impl Jobs {
    pub fn add(&mut self, supervisor: i32, stream: u32, group: u8) {
        self.supervisors.insert(supervisor, Job { stream, group });
    }

    pub fn reap(&mut self) {
        while let Some((pid, status)) = sys::reap(false) {
            if let Some(job) = self.supervisors.remove(&pid)
                && !status.success()
            {
                self.orphaned.push(job);
            }
        }
    }

    /// The descendants of these supervisors, and with `strays`, those of the relay that have no
    /// supervisor.
    fn processes(&self, supervisors: &[i32], strays: bool) -> Vec<i32> {
        let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
        for (pid, parent) in process_table() {
            children.entry(parent).or_default().push(pid);
        }
        let mut queue = supervisors.to_vec();
        if strays {
            queue.push(std::process::id() as i32);
        }
        let mut found = Vec::new();
        while let Some(parent) = queue.pop() {
            for pid in children.remove(&parent).unwrap_or_default() {
                if !self.supervisors.contains_key(&pid) {
                    queue.push(pid);
                    found.push(pid);
                }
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

/// Each process with its parent. An orphan counts as the child of its session's leader, which may
/// be a supervisor.
#[cfg(not(target_os = "linux"))]
fn process_table() -> Vec<(i32, i32)> {
    let row = |line: &str| {
        let mut numbers = line
            .split_whitespace()
            .filter_map(|number| number.parse().ok());
        let pid = numbers.next()?;
        let parent = numbers.next()?;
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

/// The ending of some commands. It is over when their supervisors have gone, which shows that no
/// descendant is left.
pub struct Termination {
    target: EndTarget,
    first_signalled: Option<Instant>,
}

impl Termination {
    pub fn new(target: EndTarget) -> Self {
        Self {
            target,
            first_signalled: None,
        }
    }

    fn covers(&self, job: Job) -> bool {
        match self.target {
            EndTarget::All => true,
            EndTarget::Job(stream) => job.stream == stream,
            EndTarget::Group(group) => job.group == group,
        }
    }

    /// True when it is over.
    pub fn advance(&mut self, jobs: &mut Jobs) -> io::Result<bool> {
        jobs.reap();
        let supervisors: Vec<i32> = jobs
            .supervisors
            .iter()
            .filter(|(_, job)| self.covers(**job))
            .map(|(pid, _)| *pid)
            .collect();
        let strays = jobs.orphaned.iter().any(|job| self.covers(*job));
        if supervisors.is_empty() && (!strays || frozen(|| jobs.processes(&[], true).is_empty())) {
            return Ok(true);
        }
        let signal_all = |signal| {
            let processes = jobs.processes(&supervisors, strays);
            for pid in &processes {
                sys::send_signal(*pid, signal);
            }
            // A stopped process acts on no SIGTERM, and a stopped supervisor collects no child.
            for pid in processes.iter().chain(&supervisors) {
                sys::send_signal(*pid, sys::SIGCONT);
            }
        };
        match self
            .first_signalled
            .map(|first_signalled| first_signalled.elapsed())
        {
            None => {
                frozen(|| signal_all(sys::SIGTERM));
                self.first_signalled = Some(Instant::now());
            }
            Some(waited) if waited > GIVE_UP_AFTER => {
                return Err(io::Error::other("some processes would not end"));
            }
            Some(waited) if waited > GRACE => frozen(|| signal_all(sys::SIGKILL)),
            Some(_) => {}
        }
        Ok(false)
    }
}

/// Runs `work` while every other process of the container is stopped, so that none can fork its way
/// out.
fn frozen<T>(work: impl FnOnce() -> T) -> T {
    let stopped = sys::is_init() && sys::send_signal(-1, sys::SIGSTOP);
    let result = work();
    if stopped {
        sys::send_signal(-1, sys::SIGCONT);
    }
    result
}

impl StreamTask for Termination {
    fn step(&mut self, channel: &mut Channel, state: &mut RelayState) -> io::Result<NextStep> {
        if !self.advance(&mut state.jobs)? {
            return Ok(NextStep::After(TICK));
        }
        channel.reply(&RelayReply::Done);
        Ok(NextStep::Done)
    }
}
