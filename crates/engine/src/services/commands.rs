//! `services`: commands that run in the sandbox for the whole attempt.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use evalctl_base::text::decode;
use evalctl_sandbox::{Command, Pipe, Process, Role, Sandbox};
use evalctl_spec::Service;
use tokio::io::AsyncReadExt;
use tokio_util::task::AbortOnDropHandle;

use super::compose::Stack;
use super::ready::{self, Deadline};
use super::{DEFAULT_TIMEOUT, LOG_BYTES, not_ready, tail};

type Log = Arc<Mutex<VecDeque<u8>>>;

pub(super) struct CommandService {
    name: String,
    log: Log,
    readers: Vec<AbortOnDropHandle<()>>,
    process: Process,
}

impl CommandService {
    /// Starts `service`, and waits until it is ready.
    pub async fn start(
        service: &Service,
        sandbox: &Sandbox,
        stack: Option<&Stack>,
    ) -> Result<CommandService> {
        let mut process = sandbox
            .spawn(
                Command::shell(Role::Service, crate::shell::strict(&service.run))
                    .envs(&service.env),
            )
            .await?;
        let log = Log::default();
        let pipes = [process.stdout.take(), process.stderr.take()]
            .into_iter()
            .flatten();
        let readers = pipes
            .map(|pipe| AbortOnDropHandle::new(tokio::spawn(keep_end(pipe, log.clone()))))
            .collect();
        let mut running = CommandService {
            name: service.name.clone(),
            log,
            readers,
            process,
        };
        let Some(check) = &service.ready else {
            return Ok(running);
        };

        let deadline = Deadline::after(service.timeout.unwrap_or(DEFAULT_TIMEOUT));
        let verdict = tokio::select! {
            verdict = ready::wait(check, sandbox, stack, deadline) => verdict?,
            problem = running.failure() => Err(problem?),
        };
        let Err(problem) = verdict else {
            return Ok(running);
        };
        let (name, log) = running.log();
        Err(not_ready(&format!("the service `{name}`"), &problem, &tail(&log)).into())
    }

    /// Resolves if the command fails. One that succeeds may have left a daemon behind.
    async fn failure(&mut self) -> Result<String> {
        let ending = self.process.wait().await?;
        if ending.success() {
            return std::future::pending().await;
        }
        // The last words of the command explain its failure, so they are read before it is
        // reported.
        futures_util::future::join_all(self.readers.drain(..)).await;
        Ok(format!("it {ending}"))
    }

    /// The service's name, and the end of its output.
    pub fn log(&self) -> (String, String) {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        (
            self.name.clone(),
            decode(log.make_contiguous()).into_owned(),
        )
    }
}

async fn keep_end(mut pipe: Pipe, log: Log) {
    let mut chunk = vec![0; 8 << 10];
    while let Ok(count @ 1..) = pipe.read(&mut chunk).await {
        let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
        log.extend(&chunk[..count]);
        let excess = log.len().saturating_sub(LOG_BYTES);
        log.drain(..excess);
    }
}
