//! Running commands in a sandbox, and ending them.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::io::{AsyncRead, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::link::{Link, Stream, unexpected};
use super::{Captured, Command, Ending, Output, Role, Sandbox, names};
use crate::relay::frame::Frame;
use crate::relay::message::{CHUNK, Exec, Exit, Reply, Request, Target};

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
    /// Closes the pipes that were not taken, and waits. It can be cancelled, and called again.
    pub async fn wait(&mut self) -> Result<Ending> {
        (self.stdin, self.stdout, self.stderr) = (None, None, None);
        let ending = match self.ending.take() {
            Some(ending) => ending,
            None => (&mut self.pump)
                .await
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(|error| format!("{error:#}")),
        };
        self.ending
            .insert(ending)
            .clone()
            .map_err(|error| anyhow!(error))
    }

    /// Kills the command's own process, and leaves what it started running.
    pub async fn kill(&mut self) -> Result<Ending> {
        self.link.send(Frame::Kill(self.job));
        self.ended.cancel();
        self.wait().await
    }

    /// Ends the command and all that it started, also if it has exited itself.
    pub async fn end(&mut self) -> Result<Ending> {
        self.link.call(&Request::End(Target::Job(self.job))).await?;
        self.ended.cancel();
        self.wait().await
    }
}

impl Sandbox {
    /// Runs a command to its end. What it leaves running is ended with its role.
    pub async fn exec(&self, command: Command) -> Result<Output> {
        let (started, input, limit) = (Instant::now(), command.stdin.clone(), command.output_limit);
        let mut process = self.spawn(command).await?;
        let (stdin, stdout, stderr) = (
            process.stdin.take(),
            process.stdout.take(),
            process.stderr.take(),
        );
        let feed = async move {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(&input).await;
            }
        };
        let ((), stdout, stderr) =
            tokio::join!(feed, capture(stdout, limit), capture(stderr, limit));
        Ok(Output {
            ending: process.wait().await?,
            stdout,
            stderr,
            duration: started.elapsed(),
        })
    }

    /// Starts a command. If it cannot start, `wait` says so.
    pub async fn spawn(&self, command: Command) -> Result<Process> {
        if command.role == Role::Check {
            self.prepare_checks_home().await?;
        }
        let mut env = self.env().get(&command.role).cloned().unwrap_or_default();
        env.extend(command.env);
        let stream = self.0.link.open(&Request::Exec(Exec {
            group: command.role as u8,
            argv: command.argv,
            env: env.into_iter().collect(),
            cwd: names::absolute(
                &self.0.paths.workspace,
                command.cwd.as_deref().unwrap_or_default(),
            ),
            user: command
                .user
                .filter(|_| self.0.user.is_some())
                .or_else(|| self.user_of(command.role)),
            timeout_ms: command
                .timeout
                .map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
        }))?;
        let [(stdin, input), (stdout, output), (stderr, errors)] =
            [(); 3].map(|()| tokio::io::duplex(CHUNK));
        let (job, ended) = (stream.id(), CancellationToken::new());
        let memory = self.0.limits.map_or(0, |limits| limits.memory);
        let pump = tokio::spawn(pump(
            stream,
            input,
            [Some(output), Some(errors)],
            ended.clone(),
            memory,
        ));
        let (stdin, stdout, stderr) = (Some(stdin), Some(stdout), Some(stderr));
        Ok(Process {
            stdin,
            stdout,
            stderr,
            link: self.0.link.clone(),
            job,
            pump,
            ending: None,
            ended,
        })
    }

    /// Ends every process that commands of this role started, detached or not: SIGTERM, and after a second SIGKILL.
    pub async fn end_processes(&self, role: Role) -> Result<()> {
        self.0
            .link
            .call(&Request::End(Target::Group(role as u8)))
            .await?;
        if role == Role::Agent {
            self.distrust_checks_home();
        }
        Ok(())
    }
}

async fn capture(pipe: Option<Pipe>, limit: usize) -> Captured {
    match pipe {
        Some(pipe) => Captured::read(pipe, limit).await,
        None => Captured::default(),
    }
}

async fn pump(
    stream: Stream,
    mut input: Pipe,
    outputs: [Option<Pipe>; 2],
    ended: CancellationToken,
    memory: u64,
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
        Exit::OutOfMemory => Ending::OutOfMemory { limit: memory },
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
            Reply::Stdout(chunk) => (&mut stdout, chunk),
            Reply::Stderr(chunk) => (&mut stderr, chunk),
            Reply::Exit(exit) => return Ok(exit),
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
        output.take_if(|_| !delivered);
    }
}
