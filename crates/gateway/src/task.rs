//! Background tasks that cannot outlive what they serve.

use tokio_util::sync::CancellationToken;

/// Runs `task` in the background, and drops it as soon as `ended` is cancelled.
pub(super) fn spawn_until(ended: &CancellationToken, task: impl Future + Send + 'static) {
    let ended = ended.clone();
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = ended.cancelled() => {}
            _ = task => {}
        }
    });
}
