//! A stretch of time that chooses runs.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::StoredRun;

/// By default, all time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Period {
    pub since: Option<Timestamp>,
    /// The first moment after it.
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn is_all(self) -> bool {
        self == Self::default()
    }

    pub fn holds(self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }

    /// It goes by the run's id, which starts with its time, and so reads no record.
    pub fn holds_run(self, run: &StoredRun) -> bool {
        let by_id = || {
            let time = DateTime::strptime("%Y%m%dT%H%M%SZ", run.id.split('_').next()?).ok()?;
            TimeZone::UTC.to_timestamp(time).ok()
        };
        self.is_all()
            || by_id()
                .or_else(|| run.peek_timestamp())
                .is_some_and(|time| self.holds(time))
    }
}
