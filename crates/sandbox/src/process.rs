//! Running commands in a sandbox, and ending them.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::link::{Link, Stream, unexpected};
use super::{Captured, Ending, Output};
use crate::relay::frame::Frame;
use crate::relay::message::{CHUNK, EndTarget, Exec, Exit, RelayReply, RelayRequest};

/// One of a process's standard streams.
pub type Pipe = DuplexStream;

/// How long output waits for a reader once its command has been ended.
const UNREAD_OUTPUT: Duration = Duration::from_secs(2);

/// A running command. Dropping it leaves the command running.
pub struct Process {
    /// Drop it to close the command's stdin.
    pub stdin: Option<Pipe>,
    /// Once taken, it must be read or dropped. It ends at most half a second after the command.
    pub stdout: Option<Pipe>,
    pub stderr: Option<Pipe>,
    link: Link,
    job: u32,
    pump: JoinHandle<Result<Ending>>,
    ending: Option<Result<Ending, String>>,
    ended: CancellationToken,
}

impl Process {
    /// `memory_limit` is only for the report, should the command run out of memory.
    pub(super) fn start(link: &Link, exec: Exec, memory_limit: u64) -> Result<Process> {
        let stream = link.open(&RelayRequest::Exec(exec))?;
        let (stdin, input) = tokio::io::duplex(CHUNK);
        let (stdout, output) = tokio::io::duplex(CHUNK);
        let (stderr, errors) = tokio::io::duplex(CHUNK);
        let job = stream.id();
        let ended = CancellationToken::new();
        let outputs = [Some(output), Some(errors)];
        let pump = tokio::spawn(pump(stream, input, outputs, ended.clone(), memory_limit));
        Ok(Process {
            stdin: Some(stdin),
            stdout: Some(stdout),
            stderr: Some(stderr),
            link: link.clone(),
            job,
            pump,
            ending: None,
            ended,
        })
    }

    /// Sends `input`, keeps `limit` bytes of each output, and waits.
    pub(super) async fn run_to_end(
        mut self,
        input: Bytes,
        limit: usize,
        started: Instant,
    ) -> Result<Output> {
        let stdin = self.stdin.take();
        let feed = async move {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(&input).await;
            }
        };
        // All three pipes are served at once, since a full one would block the command.
        let stdout = capture(self.stdout.take(), limit);
        let stderr = capture(self.stderr.take(), limit);
        let ((), stdout, stderr) = tokio::join!(feed, stdout, stderr);
        Ok(Output {
            ending: self.wait().await?,
            stdout,
            stderr,
            duration: started.elapsed(),
        })
    }
    /// Closes the pipes that were not taken, and waits. It can be cancelled, and called again.
    pub async fn wait(&mut self) -> Result<Ending> {
        self.stdin = None;
        self.stdout = None;
        self.stderr = None;
        // A task can be awaited only once, so its result is kept for later calls.
        let ending = match &self.ending {
            Some(ending) => ending.clone(),
            None => {
                let joined = (&mut self.pump).await;
                let ending = joined.unwrap_or_else(|error| Err(error.into()));
                ending.map_err(|error| format!("{error:#}"))
            }
        };
        self.ending = Some(ending.clone());
        ending.map_err(|error| anyhow!(error))
    }

    /// Kills the command's own process, and leaves what it started running.
    pub async fn kill(&mut self) -> Result<Ending> {
        self.link.send(Frame::Kill(self.job));
        self.ended.cancel();
        self.wait().await
    }

    /// Ends the command and all that it started, also if it has exited itself.
    pub async fn end(&mut self) -> Result<Ending> {
        self.link
            .call(&RelayRequest::End(EndTarget::Job(self.job)))
            .await?;
        self.ended.cancel();
        self.wait().await
    }
}

async fn capture(pipe: Option<Pipe>, limit: usize) -> Captured {
    match pipe {
        Some(pipe) => Captured::read(pipe, limit).await,
        None => Captured::default(),
    }
}

/// Carries a command's input and output over its stream, until it has ended.
async fn pump(
    stream: Stream,
    mut input: Pipe,
    outputs: [Option<Pipe>; 2],
    ended: CancellationToken,
    memory_limit: u64,
) -> Result<Ending> {
    let (reader, mut writer) = tokio::io::split(stream);
    let feed = async {
        // A failure shows on the reading side.
        let _ = tokio::io::copy(&mut input, &mut writer).await;
        let _ = writer.shutdown().await;
        std::future::pending().await
    };
    let exit = tokio::select! {
        exit = deliver(reader, outputs, ended) => exit?,
        never = feed => never,
    };
    Ok(match exit {
        Exit::Code(code) => Ending::Exited(code),
        Exit::Signal(signal) => Ending::Signalled(signal),
        Exit::TimedOut => Ending::TimedOut,
        Exit::OutOfMemory => Ending::OutOfMemory {
            limit: memory_limit,
        },
        Exit::NotStarted(reason) => Ending::NotStarted(reason),
    })
}

async fn deliver(
    mut reader: impl AsyncRead + Unpin,
    [mut stdout, mut stderr]: [Option<Pipe>; 2],
    ended: CancellationToken,
) -> Result<Exit> {
    loop {
        let (output, chunk) = match Stream::read_reply(&mut reader).await? {
            RelayReply::Stdout(chunk) => (&mut stdout, chunk),
            RelayReply::Stderr(chunk) => (&mut stderr, chunk),
            RelayReply::Exit(exit) => return Ok(exit),
            other => return Err(unexpected(other)),
        };
        let Some(pipe) = output else { continue };
        let abandoned = async {
            ended.cancelled().await;
            tokio::time::sleep(UNREAD_OUTPUT).await;
        };
        let delivered = tokio::select! {
            written = pipe.write_all(&chunk.0) => written.is_ok(),
            () = abandoned => false,
        };
        // Output that nobody takes is dropped from here on, so that the exit still gets through.
        if !delivered {
            *output = None;
        }
    }
}
