//! The tap of a server on standard input and output. It runs the server, and keeps its process
//! from one turn to the next.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use evalctl_base::text::{decode, last_lines};
use evalctl_sandbox::{Command, Pipe, Process, Sandbox};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handshake::{Handshake, Inward, line_of};
use super::journal::Journal;

/// A longer line is passed on in pieces, and is not read.
pub(super) const LONGEST_MESSAGE: usize = 64 << 20;
const QUEUED_LINES: usize = 64;
/// How long a server may take to end, once its input has.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct StdioTap {
    sandbox: Sandbox,
    command: Command,
    journal: Arc<Journal>,
    /// What a server started outlives it.
    keep_servers: bool,
    /// The processes that no agent is using, the oldest first.
    idle: Mutex<Vec<Running>>,
    started: AtomicUsize,
    /// Cancelled when the conversation ends.
    conversation: Mutex<CancellationToken>,
    tasks: TaskTracker,
}

/// One process of the server. Dropping it closes its input, which asks it to end.
struct Running {
    number: usize,
    input: mpsc::Sender<Vec<u8>>,
    /// Each line, with its meaning if it has one.
    output: mpsc::Receiver<(Vec<u8>, Value)>,
    handshake: Handshake,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StdioTap {
    pub fn new(
        sandbox: Sandbox,
        command: Command,
        journal: Arc<Journal>,
        keep_servers: bool,
    ) -> Self {
        Self {
            sandbox,
            command,
            journal,
            keep_servers,
            idle: Mutex::default(),
            started: AtomicUsize::new(0),
            conversation: Mutex::default(),
            tasks: TaskTracker::new(),
        }
    }

    /// Serves what an agent takes for the server's standard streams, in a task of its own.
    pub fn serve(
        self: &Arc<Self>,
        mut connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let (tap, conversation) = (self.clone(), lock(&self.conversation).clone());
        self.tasks.spawn(async move {
            let serving = tap.join(&mut connection);
            if let Some(Err(error)) = conversation.run_until_cancelled(serving).await {
                log::debug!("MCP server `{}`: {error:#}", tap.journal.name);
            }
            connection.shutdown().await.ok();
        });
    }

    /// Ends every process, and waits until all that they logged has been read.
    pub async fn end(&self) {
        std::mem::take(&mut *lock(&self.conversation)).cancel();
        lock(&self.idle).clear();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Two agents at once, such as one and its subagent, get a process each, as they would
    /// without us.
    async fn join(&self, connection: impl AsyncRead + AsyncWrite) -> Result<()> {
        let mut running = match self.oldest_idle() {
            Some(running) => running,
            None => self.start().await?,
        };
        if self.converse(connection, &mut running).await.is_some() {
            for line in running.handshake.farewells() {
                running.input.try_send(line).ok();
            }
            let mut idle = lock(&self.idle);
            idle.push(running);
            idle.sort_by_key(|running| running.number);
        }
        Ok(())
    }

    fn oldest_idle(&self) -> Option<Running> {
        let mut idle = lock(&self.idle);
        for running in idle.iter_mut() {
            // What it said to nobody is not for the next agent.
            while running.output.try_recv().is_ok() {}
        }
        idle.retain(|running| !running.output.is_closed());
        (!idle.is_empty()).then(|| idle.remove(0))
    }

    /// Passes lines both ways until the agent has had all its answers and gone. `None` if the
    /// server ended first.
    async fn converse(
        &self,
        connection: impl AsyncRead + AsyncWrite,
        running: &mut Running,
    ) -> Option<()> {
        let (from_agent, mut to_agent) = tokio::io::split(connection);
        let link = running.number.to_string();
        let handshake = Mutex::new(&mut running.handshake);
        let (own_answers, mut answered) = mpsc::channel(QUEUED_LINES);
        let (has_gone, mut agent) = watch::channel(false);

        let inward = async {
            let mut from_agent = BufReader::new(from_agent);
            while let Some((line, message)) = read_message(&mut from_agent, &self.journal).await {
                let fate = lock(&handshake).inward(line, message);
                let answer = match fate {
                    Inward::Drop => continue,
                    Inward::Answer(answer) => answer,
                    Inward::Pass(line, message) => match self.journal.sent(&link, &message) {
                        Some(refusal) => refusal,
                        None => {
                            running.input.send(line).await.ok();
                            continue;
                        }
                    },
                };
                own_answers.send((line_of(&answer), answer)).await.ok();
            }
            has_gone.send_replace(true);
            std::future::pending().await
        };
        let outward = async {
            while !*agent.borrow() || !answered.is_empty() || lock(&handshake).is_waiting() {
                let (line, message) = tokio::select! {
                    Some(own) = answered.recv() => own,
                    next = running.output.recv() => next?,
                    _ = agent.changed() => continue,
                };
                let line = lock(&handshake).outward(line, &message);
                // An agent that has gone gets nothing, and the server is kept all the same.
                to_agent.write_all(&line).await.ok();
            }
            Some(())
        };
        tokio::select! {
            ended = outward => ended,
            never = inward => never,
        }
    }

    async fn start(&self) -> Result<Running> {
        let mut process = self.sandbox.spawn(self.command.clone()).await?;
        let stdin = process.stdin.take().context("the process has no pipes")?;
        let stdout = process.stdout.take().context("the process has no pipes")?;
        let stderr = process.stderr.take().context("the process has no pipes")?;
        let (input, to_write) = mpsc::channel(QUEUED_LINES);
        let (read, output) = mpsc::channel(QUEUED_LINES);
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let (journal, keep_servers) = (self.journal.clone(), self.keep_servers);

        self.tasks.spawn(async move {
            let link = number.to_string();
            let (exit, (), last_words) = tokio::join!(
                supervise(&mut process, stdin, to_write, keep_servers),
                read_output(stdout, &read, &link, &journal),
                read_log(stderr, &journal),
            );
            if let Some(exit) = exit {
                let how = format!("{exit}: {last_words}");
                journal.exited(&link, how.trim_end_matches([':', ' ']));
            }
            // Only now does the agent learn of the exit, so the journal is never behind it.
            drop(read);
        });
        Ok(Running {
            number,
            input,
            output,
            handshake: Handshake::default(),
        })
    }
}

/// Feeds the process until nobody wants it. It says how it ended, if it did so unasked.
async fn supervise(
    process: &mut Process,
    mut stdin: Pipe,
    mut lines: mpsc::Receiver<Vec<u8>>,
    keep_servers: bool,
) -> Option<String> {
    let feed = async move {
        while let Some(line) = lines.recv().await {
            // A server that has stopped reading must not keep us from ending it.
            let is_unwanted = async {
                while !lines.is_closed() {
                    tokio::time::sleep(GRACE).await;
                }
            };
            tokio::select! {
                biased;
                _ = stdin.write_all(&line) => {}
                () = is_unwanted => break,
            }
        }
    };
    let exit = tokio::select! {
        ending = process.wait() => ending.ok().map(|ending| ending.to_string()),
        () = feed => {
            tokio::time::timeout(GRACE, process.wait()).await.ok();
            None
        }
    };
    // A failure means that the sandbox has gone, and the process with it.
    if keep_servers {
        process.kill().await.ok();
    } else {
        process.end().await.ok();
    }
    exit
}

async fn read_output(
    stdout: Pipe,
    lines: &mpsc::Sender<(Vec<u8>, Value)>,
    link: &str,
    journal: &Journal,
) {
    let mut stdout = BufReader::new(stdout);
    while let Some((mut line, mut message)) = read_message(&mut stdout, journal).await {
        if message.is_null() && line.len() < LONGEST_MESSAGE && !line.trim_ascii().is_empty() {
            let text = format!("on standard output, and no message: {}", decode(&line));
            journal.notes().add_to_log(&text);
        } else if journal.received(link, &mut message) {
            line = line_of(&message);
        }
        lines.send((line, message)).await.ok();
    }
}

/// It returns the last line.
async fn read_log(stderr: Pipe, journal: &Journal) -> String {
    let mut stderr = BufReader::new(stderr);
    let mut last = String::new();
    while let Some(line) = read_line(&mut stderr).await {
        let text = decode(&line);
        journal.notes().add_to_log(&text);
        if !text.trim().is_empty() {
            last = last_lines(text.trim(), 1);
        }
    }
    last
}

/// A line as it came, and its meaning, which is null unless it is JSON.
async fn read_message(
    source: &mut BufReader<impl AsyncRead + Unpin>,
    journal: &Journal,
) -> Option<(Vec<u8>, Value)> {
    let line = read_line(source).await?;
    let message = crate::harness::parse_json(&decode(&line));
    let looks_like_message = decode(&line).contains("\"jsonrpc\":");
    if line.len() == LONGEST_MESSAGE || (message.is_none() && looks_like_message) {
        journal.notes().gap = Some("a message to or from the server could not be read".into());
    }
    Some((line, message.unwrap_or_default()))
}

pub(super) async fn read_line(source: &mut BufReader<impl AsyncRead + Unpin>) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let mut limited = source.take(LONGEST_MESSAGE as u64);
    limited.read_until(b'\n', &mut line).await.ok()?;
    (!line.is_empty()).then_some(line)
}
