//! Runs one process for one turn: the prompt goes to its standard input, and its output is read as
//! it comes.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use evalctl_sandbox::{Captured, Command, Ending, Process, Sandbox};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio_util::io::InspectReader;

use super::collector::{Collector, LONGEST_MESSAGE};
use super::filter::{Filter, Signal};
use super::lines::Lines;
use super::turn::{Interruption, KEPT_STDERR, ProcessResult, Stop};

/// How long an agent may go on after it has said that it is done.
const LINGER: Duration = Duration::from_secs(3);

pub(super) struct OneShot<'a> {
    pub sandbox: &'a Sandbox,
    /// Without one, all of standard output is the final message.
    pub filter: Option<&'a Filter>,
    pub interruption: &'a Interruption<'a>,
}

impl OneShot<'_> {
    pub async fn run(
        &self,
        command: Command,
        prompt: &str,
        collector: &mut Collector<'_>,
    ) -> Result<ProcessResult> {
        let mut process = self.sandbox.spawn(command).await?;
        let pipes = (
            process.stdin.take(),
            process.stdout.take(),
            process.stderr.take(),
        );
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            anyhow::bail!("the process has no pipes")
        };
        let (done, is_done) = watch::channel(false);
        let reading = Mutex::new((Lines::default(), collector));
        let stdout = InspectReader::new(stdout, |chunk| {
            let Some(filter) = self.filter else { return };
            let (lines, collector) = &mut *reading.lock().unwrap_or_else(PoisonError::into_inner);
            for line in lines.push(chunk) {
                collector.read(line, filter);
            }
            if *done.borrow() != collector.done {
                done.send_replace(collector.done);
            }
        });
        let send = async move {
            // An agent may exit without reading its prompt.
            stdin.write_all(prompt.as_bytes()).await.ok();
            drop(stdin);
            // Having sent the prompt must not end the `select!` below.
            std::future::pending().await
        };
        let supervise = async {
            tokio::select! {
                ended = self.supervise(&mut process, is_done) => ended,
                never = send => never,
            }
        };
        let (ended, stdout, stderr) = tokio::join!(
            supervise,
            Captured::read(stdout, LONGEST_MESSAGE),
            Captured::read(stderr, KEPT_STDERR)
        );

        let (mut lines, collector) = reading.into_inner().unwrap_or_else(PoisonError::into_inner);
        match (self.filter, lines.finish()) {
            (Some(filter), Some(line)) => collector.read(line, filter),
            (Some(_), None) => {}
            (None, _) => collector.apply(Signal::Message {
                id: None,
                text: stdout.text().trim_end().to_owned(),
                delta: false,
            }),
        }
        let (stop, ending) = ended.context("the sandbox was lost while the agent ran")?;
        Ok(ProcessResult {
            stop,
            ending,
            stdout: stdout.text(),
            stderr: stderr.text(),
        })
    }

    /// Waits for the process, or ends it. Only a process that ended by itself has an `Ending`.
    async fn supervise(
        &self,
        process: &mut Process,
        done: watch::Receiver<bool>,
    ) -> Result<(Stop, Option<Ending>)> {
        let stop = tokio::select! {
            biased;
            ending = process.wait() => return Ok((Stop::Finished, Some(ending?))),
            () = lingers(done.clone()) => Stop::Finished,
            stop = self.interruption.reached() => {
                // An agent that had said it was done has finished, however late its process ends.
                if *done.borrow() { Stop::Finished } else { stop }
            }
        };
        self.interruption.end(process, &stop).await?;
        Ok((stop, None))
    }
}

/// Resolves once the agent has stayed done for a while. One that takes up its work again is not cut
/// short.
async fn lingers(mut done: watch::Receiver<bool>) {
    loop {
        if done.wait_for(|done| *done).await.is_err() {
            return std::future::pending().await;
        }
        if tokio::time::timeout(LINGER, done.wait_for(|done| !*done))
            .await
            .is_err()
        {
            return;
        }
    }
}
