//! One line of the doctor's report.

use evalctl_base::error::Error;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    Warning,
    /// It would stop a run.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct DoctorFinding {
    pub name: String,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

impl DoctorFinding {
    pub(super) fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status: Status::Ok,
            detail: detail.into(),
            fix: None,
        }
    }

    /// `general_fix` serves an error that has no hint of its own.
    pub(super) fn problem(name: &str, error: &anyhow::Error, general_fix: &str) -> Self {
        let error = Error::from_any(error);
        let fix = error.hint.unwrap_or_else(|| general_fix.into());
        Self {
            name: name.into(),
            status: Status::Problem,
            detail: error.message,
            fix: Some(fix),
        }
    }
}
