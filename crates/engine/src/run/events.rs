//! What a run tells whoever is watching. The engine itself never prints.

use std::sync::Arc;

use evalctl_record::store::StoredRun;
use evalctl_record::{Attempt, PhaseName};

pub enum Event<'a> {
    /// What a study does next.
    Step(&'a str),
    /// A slow step before the attempts began, such as building an image.
    Preparing(&'a str),
    /// A line of that step's output.
    Detail(&'a str),
    Warning(&'a str),
    /// This many stored attempts stand in for planned ones.
    Reused {
        count: usize,
    },
    /// The attempts are about to start. `done` of them need no running, as after a resume.
    Ready {
        total: usize,
        done: usize,
    },
    /// A try has started. Only its names are filled in.
    Started(&'a Attempt),
    Phase {
        id: u32,
        phase: PhaseName,
    },
    /// A try has ended, and has been saved in `run`.
    Finished {
        attempt: &'a Attempt,
        run: &'a StoredRun,
        will_retry: bool,
    },
    /// This many attempts will not run, for one reason.
    Dropped {
        count: usize,
        reason: &'a str,
    },
    /// The last attempt has ended.
    Done,
}

pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;
