//! Signals. The first stops the run in good order; a second ends the process at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

/// The reason that is recorded for an attempt which a signal cut short.
pub const INTERRUPTED: &str = "the run was interrupted";

const SIGINT_EXIT: u8 = 130;

/// Whether the run has been told to stop. The default one never is.
#[derive(Clone, Default)]
pub struct Interrupt {
    pub(super) token: CancellationToken,
    exit_code: Arc<AtomicU8>,
}

impl Interrupt {
    /// Takes over this process's signals.
    pub fn on_signals() -> Result<Self> {
        let mut signals = Signals::new()?;
        let interrupt = Self::default();
        let handle = interrupt.clone();
        tokio::spawn(async move {
            handle
                .exit_code
                .store(signals.next().await, Ordering::SeqCst);
            handle.token.cancel();
            // Finished attempts are on disk, and a sandbox ends itself when its host is gone.
            std::process::exit(signals.next().await.into());
        });
        Ok(interrupt)
    }

    /// 130 or 143, once a signal has come.
    pub fn exit_code(&self) -> Option<u8> {
        if self.token.is_cancelled() {
            Some(self.exit_code.load(Ordering::SeqCst))
        } else {
            None
        }
    }

    /// Runs `work`, or gives `None` as soon as a signal comes.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.token.run_until_cancelled(work).await
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]))
    }

    async fn next(&mut self) -> u8 {
        const SIGTERM_EXIT: u8 = 143;
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => SIGINT_EXIT,
            _ = terminate.recv() => SIGTERM_EXIT,
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> Result<Self> {
        Ok(Self(tokio::signal::windows::ctrl_c()?))
    }

    async fn next(&mut self) -> u8 {
        self.0.recv().await;
        SIGINT_EXIT
    }
}
