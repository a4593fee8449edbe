//! Signals. The first stops the run in good order; a second ends the process at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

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
        let (interrupt, mut signals) = (Self::default(), Signals::new()?);
        let handle = interrupt.clone();
        tokio::spawn(async move {
            handle.exit_code.store(signals.next().await, Ordering::SeqCst);
            handle.token.cancel();
            // Finished attempts are on disk, and a sandbox ends itself when its host is gone.
            std::process::exit(signals.next().await.into());
        });
        Ok(interrupt)
    }

    /// 130 or 143, once a signal has come.
    pub fn exit_code(&self) -> Option<u8> {
        self.token.is_cancelled().then(|| self.exit_code.load(Ordering::SeqCst))
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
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
