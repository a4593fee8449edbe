//! A running command: its input, its output, its deadline and its end.

use std::fs;
use std::io::{self, PipeReader, PipeWriter};
use std::time::{Duration, Instant};

use super::end::{Ending, Jobs, TICK};
use super::message::{Exec, Exit, Reply, Target};
use super::port::{Port, read_chunk};
use super::sys::{self, PollFd};
use super::wire::{Blob, Wire};
use super::{Next, Task, World, keeper};

/// How long a command's children may keep its output open after it has exited.
const LINGER: Duration = Duration::from_millis(500);
/// Enough reads to empty a pipe of the largest size that Linux allows.
const READS_TO_EMPTY: usize = 20;

enum Phase {
    /// With the pipe from the keeper, and the deadline.
    Running(PipeReader, Option<Instant>),
    TimedOut(Ending),
    /// Output is passed on until it ends or the time comes.
    Exited(Exit, Instant),
    /// Output is read and dropped, so that a server that was left running neither blocks nor gets SIGPIPE.
    Reported,
}

pub struct Running {
    phase: Phase,
    stdin: Option<PipeWriter>,
    stdout: Option<PipeReader>,
    stderr: Option<PipeReader>,
    /// What the keeper has written so far.
    report: Vec<u8>,
    memory_kills: u64,
}

impl Running {
    pub fn start(exec: &Exec, stream: u32, jobs: &mut Jobs) -> io::Result<Self> {
        let memory_kills = memory_kills();
        let (keeper, pipes) = keeper::start(exec)?;
        jobs.add(keeper, stream, exec.group);
        let deadline = exec
            .timeout_ms
            .and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
        let (stdin, stdout, stderr) = (Some(pipes.stdin), Some(pipes.stdout), Some(pipes.stderr));
        Ok(Self {
            phase: Phase::Running(pipes.status, deadline),
            stdin,
            stdout,
            stderr,
            report: Vec::new(),
            memory_kills,
        })
    }

    fn takes_output(&self, port: &Port) -> bool {
        port.has_room() || matches!(self.phase, Phase::Reported)
    }

    fn pass_output(&mut self, port: &mut Port) {
        let wanted = !matches!(self.phase, Phase::Reported);
        for (pipe, wrap) in [
            (&mut self.stdout, Reply::Stdout as fn(_) -> _),
            (&mut self.stderr, Reply::Stderr),
        ] {
            match pipe.as_mut().and_then(read_chunk) {
                Some(chunk) if wanted && !chunk.is_empty() => port.reply(&wrap(Blob(chunk))),
                Some(_) => {}
                None => *pipe = None,
            }
        }
    }

    fn exited(&mut self) {
        // Without a report, the keeper itself was killed, which takes its own user.
        let exit = self
            .report
            .get(4..)
            .and_then(|exit| Exit::from_bytes(exit).ok())
            .unwrap_or(Exit::Signal(sys::SIGKILL));
        let failed = matches!(exit, Exit::Code(1..) | Exit::Signal(_));
        let exit = if failed && memory_kills() > self.memory_kills {
            Exit::OutOfMemory
        } else {
            exit
        };
        self.phase = Phase::Exited(exit, Instant::now() + LINGER);
    }
}

impl Task for Running {
    fn step(&mut self, port: &mut Port, world: &mut World) -> io::Result<Next> {
        self.stdin.take_if(|stdin| !port.feed(stdin));
        if self.stdin.is_none() {
            port.discard_input();
        }
        if self.takes_output(port) {
            self.pass_output(port);
        }
        loop {
            let now = Instant::now();
            let silent = self.stdout.is_none() && self.stderr.is_none();
            match &mut self.phase {
                Phase::Running(status, deadline) => match (read_chunk(status), *deadline) {
                    (None, _) => self.exited(),
                    (Some(more), _) if !more.is_empty() => self.report.extend(more),
                    _ if port.kill_wanted && self.report.len() == 4 => {
                        port.kill_wanted = false;
                        if let Ok(pid @ 1..) = i32::from_bytes(&self.report) {
                            sys::send_signal(pid, sys::SIGKILL);
                        }
                    }
                    (_, Some(deadline)) if deadline > now => {
                        return Ok(Next::After(deadline - now));
                    }
                    (_, Some(_)) => self.phase = Phase::TimedOut(Ending::new(Target::Job(port.id))),
                    (_, None) => return Ok(Next::Wait),
                },
                Phase::TimedOut(ending) => match ending.advance(&mut world.jobs)? {
                    true => self.phase = Phase::Exited(Exit::TimedOut, now),
                    false => return Ok(Next::After(TICK)),
                },
                Phase::Exited(_, until) if !silent && *until > now => {
                    return Ok(Next::After(*until - now));
                }
                Phase::Exited(exit, _) => {
                    let exit = exit.clone();
                    (0..READS_TO_EMPTY).for_each(|_| self.pass_output(port));
                    port.reply(&Reply::Exit(exit));
                    self.phase = Phase::Reported;
                }
                Phase::Reported => return Ok(if silent { Next::Done } else { Next::Wait }),
            }
        }
    }

    fn interests(&self, port: &Port) -> Vec<PollFd> {
        let mut fds: Vec<_> = self
            .stdin
            .iter()
            .filter(|_| !port.input().is_empty())
            .map(PollFd::writable)
            .collect();
        if self.takes_output(port) {
            fds.extend(self.stdout.iter().chain(&self.stderr).map(PollFd::readable));
        }
        if let Phase::Running(status, _) = &self.phase {
            fds.push(PollFd::readable(status));
        }
        fds
    }
}

/// How many processes of this container the kernel has killed for memory, under either version of cgroups.
fn memory_kills() -> u64 {
    let count = |path| {
        let text = fs::read_to_string(path).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    };
    let files = [
        "/sys/fs/cgroup/memory.events",
        "/sys/fs/cgroup/memory/memory.oom_control",
    ];
    files
        .into_iter()
        .filter(|_| sys::is_init())
        .find_map(count)
        .unwrap_or(0)
}
