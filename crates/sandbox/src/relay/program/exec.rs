//! A running command: its input, its output, its deadline and its end.

use std::io::{self, PipeReader, PipeWriter};
use std::time::{Duration, Instant};

use super::channel::{Channel, read_chunk};
use super::end::{Jobs, TICK, Termination};
use super::message::{EndTarget, Exec, Exit, RelayReply};
use super::sys::{self, PollFd};
use super::wire::{Blob, Wire};
use super::{NextStep, RelayState, StreamTask, memory, supervisor};

/// How long a command's children may keep its output open after it has exited.
const LINGER: Duration = Duration::from_millis(500);
/// Enough reads to empty a pipe of the largest size that Linux allows.
const READS_TO_EMPTY: usize = 20;

/// The supervisor's report starts with the command's process id.
const PID_BYTES: usize = size_of::<i32>();

enum Stage {
    /// With the pipe from the supervisor, and the deadline.
    Running(PipeReader, Option<Instant>),
    TimedOut(Termination),
    /// Output is passed on until it ends or the time comes.
    Exited(Exit, Instant),
    /// Output is read and dropped, so that a server that was left running neither blocks nor gets
    /// SIGPIPE.
    Reported,
}

pub struct RunningCommand {
    stage: Stage,
    stdin: Option<PipeWriter>,
    stdout: Option<PipeReader>,
    stderr: Option<PipeReader>,
    /// What the supervisor has written so far.
    report: Vec<u8>,
    memory_kills: u64,
}

impl RunningCommand {
    pub fn start(exec: &Exec, stream: u32, jobs: &mut Jobs) -> io::Result<Self> {
        let memory_kills = memory::kills().for_own_limit;
        let (supervisor, pipes) = supervisor::start(exec)?;
        jobs.add(supervisor, stream, exec.group);
        let deadline = exec
            .timeout_ms
            .and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
        Ok(Self {
            stage: Stage::Running(pipes.status, deadline),
            stdin: Some(pipes.stdin),
            stdout: Some(pipes.stdout),
            stderr: Some(pipes.stderr),
            report: Vec::new(),
            memory_kills,
        })
    }

    fn takes_output(&self, channel: &Channel) -> bool {
        channel.has_room() || matches!(self.stage, Stage::Reported)
    }

    fn pass_output(&mut self, channel: &mut Channel) {
        let wanted = !matches!(self.stage, Stage::Reported);
        for (pipe, wrap) in [
            (&mut self.stdout, RelayReply::Stdout as fn(_) -> _),
            (&mut self.stderr, RelayReply::Stderr),
        ] {
            match pipe.as_mut().and_then(read_chunk) {
                Some(chunk) if wanted && !chunk.is_empty() => channel.reply(&wrap(Blob(chunk))),
                Some(_) => {}
                None => *pipe = None,
            }
        }
    }

    fn exited(&mut self) {
        // A report is missing only if the supervisor itself was killed, which only its own user can
        // do.
        let exit = self
            .report
            .get(PID_BYTES..)
            .and_then(|exit| Exit::from_bytes(exit).ok())
            .unwrap_or(Exit::Signal(sys::SIGKILL));
        let failed = matches!(exit, Exit::Code(1..) | Exit::Signal(_));
        let exit = if failed && memory::kills().for_own_limit > self.memory_kills {
            Exit::OutOfMemory
        } else {
            exit
        };
        self.stage = Stage::Exited(exit, Instant::now() + LINGER);
    }
}

impl StreamTask for RunningCommand {
    fn step(&mut self, channel: &mut Channel, state: &mut RelayState) -> io::Result<NextStep> {
        if let Some(stdin) = &mut self.stdin
            && !channel.feed(stdin)
        {
            self.stdin = None;
        }
        if self.stdin.is_none() {
            channel.discard_input();
        }
        if self.takes_output(channel) {
            self.pass_output(channel);
        }
        loop {
            let now = Instant::now();
            let silent = self.stdout.is_none() && self.stderr.is_none();
            match &mut self.stage {
                Stage::Running(status, deadline) => match (read_chunk(status), *deadline) {
                    (None, _) => self.exited(),
                    (Some(more), _) if !more.is_empty() => self.report.extend(more),
                    _ if channel.kill_wanted && self.report.len() == PID_BYTES => {
                        channel.kill_wanted = false;
                        if let Ok(pid @ 1..) = i32::from_bytes(&self.report) {
                            sys::send_signal(pid, sys::SIGKILL);
                        }
                    }
                    (_, Some(deadline)) if deadline > now => {
                        return Ok(NextStep::After(deadline - now));
                    }
                    (_, Some(_)) => {
                        self.stage = Stage::TimedOut(Termination::new(EndTarget::Job(channel.id)))
                    }
                    (_, None) => return Ok(NextStep::Wait),
                },
                Stage::TimedOut(termination) => {
                    if !termination.advance(&mut state.jobs)? {
                        return Ok(NextStep::After(TICK));
                    }
                    self.stage = Stage::Exited(Exit::TimedOut, now);
                }
                Stage::Exited(_, until) if !silent && *until > now => {
                    return Ok(NextStep::After(*until - now));
                }
                Stage::Exited(exit, _) => {
                    let exit = exit.clone();
                    // What the command wrote before it ended must reach the host before its exit
                    // does.
                    for _ in 0..READS_TO_EMPTY {
                        self.pass_output(channel);
                    }
                    channel.reply(&RelayReply::Exit(exit));
                    self.stage = Stage::Reported;
                }
                Stage::Reported => {
                    return Ok(if silent {
                        NextStep::Done
                    } else {
                        NextStep::Wait
                    });
                }
            }
        }
    }

    fn interests(&self, channel: &Channel) -> Vec<PollFd> {
        let mut fds = Vec::new();
        if !channel.input().is_empty()
            && let Some(stdin) = &self.stdin
        {
            fds.push(PollFd::writable(stdin));
        }
        if self.takes_output(channel) {
            fds.extend(
                [&self.stdout, &self.stderr]
                    .into_iter()
                    .flatten()
                    .map(PollFd::readable),
            );
        }
        if let Stage::Running(status, _) = &self.stage {
            fds.push(PollFd::readable(status));
        }
        fds
    }
}
