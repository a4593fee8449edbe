//! Keeps on disk what a try has spent so far, so that a kill cannot take it out of the run's cost
//! and budget.

use std::convert::Infallible;
use std::time::Duration;

use evalctl_gateway::Session;
use evalctl_record::{Attempt, Cause, Outcome, Usage};

use crate::run::archive::Archive;

const INTERVAL: Duration = Duration::from_secs(1);

/// It never returns, and is dropped when the try ends. `begun` is the try's entry as it started.
pub async fn keep_noting(archive: &Archive, session: &Session, begun: Attempt) -> Infallible {
    let reason = "the run was killed".to_owned();
    let mut cut_short = Attempt {
        outcome: Outcome::Cancelled,
        cause: Some(Cause::Interrupted),
        reason,
        ..begun
    };
    let mut noted = (0, 0.0);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let spent = session.ledger().spent();
        if spent != noted {
            noted = spent;
            cut_short.usage = Usage::total(session.traffic().calls.iter().map(|call| call.usage));
            tokio::task::block_in_place(|| {
                archive.note_failure(archive.writer.save_in_flight(&cut_short))
            });
        }
    }
}
