//! Waits for a cluster that is full, or briefly away. Neither says anything of an agent, so neither
//! may cost an attempt.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

/// How long the API may be out of reach.
const LONGEST_ABSENCE: Duration = Duration::from_secs(90);
/// How long to wait for room that only others can make. An autoscaler begins on a node in this time.
const LONGEST_WAIT_FOR_OTHERS: Duration = Duration::from_secs(120);
/// Attempts that each hold a pod and wait for a second one would otherwise wait for good.
const LONGEST_WAIT_FOR_OWN: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_secs(1);

/// Clones share everything.
#[derive(Clone, Default)]
pub struct Patience {
    run_is_over: CancellationToken,
    running_sandboxes: Arc<AtomicUsize>,
}

/// Counts as one of the run's own sandboxes, for as long as it is held.
pub struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One wait for room.
pub struct Wait {
    began: Instant,
    last_had_own: Instant,
}

impl Wait {
    pub fn begin() -> Self {
        Self {
            began: Instant::now(),
            last_had_own: Instant::now(),
        }
    }
}

impl Patience {
    pub fn end(&self) {
        self.run_is_over.cancel();
    }

    pub fn seat(&self) -> Seat {
        self.running_sandboxes.fetch_add(1, Ordering::Relaxed);
        Seat(self.running_sandboxes.clone())
    }

    /// Sleeps, and says whether the run still goes on.
    pub async fn pause(&self, time: Duration) -> bool {
        self.run_is_over
            .run_until_cancelled(tokio::time::sleep(time))
            .await
            .is_some()
    }

    /// Sleeps a moment, unless room is no longer worth waiting for. It is while the run's own
    /// sandboxes take some, since those will end.
    pub async fn wait_for_room(&self, wait: &mut Wait) -> bool {
        if self.running_sandboxes.load(Ordering::Relaxed) > 0 {
            wait.last_had_own = Instant::now();
        }
        wait.last_had_own.elapsed() < LONGEST_WAIT_FOR_OTHERS
            && wait.began.elapsed() < LONGEST_WAIT_FOR_OWN
            && self.pause(POLL).await
    }

    /// Makes a call, and makes it again for as long as the API is away.
    pub async fn call<T, F>(&self, call: impl Fn() -> F) -> kube::Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let began = Instant::now();
        loop {
            let result = call().await;
            let is_away = match &result {
                Err(kube::Error::Api(status)) => status.code == 429 || status.code >= 500,
                Err(kube::Error::HyperError(_) | kube::Error::Service(_)) => true,
                _ => false,
            };
            if !is_away || began.elapsed() > LONGEST_ABSENCE || !self.pause(POLL).await {
                return result;
            }
        }
    }
}
