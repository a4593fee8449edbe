//! Why a try ended without being graded.

use evalctl_base::error::Error;
use evalctl_record::{Cause, Outcome};

pub struct Unscored {
    pub cause: Cause,
    pub reason: String,
}

impl Unscored {
    pub fn new(cause: Cause, reason: impl Into<String>) -> Self {
        Self {
            cause,
            reason: reason.into(),
        }
    }

    pub fn from_error(cause: Cause, error: &anyhow::Error) -> Self {
        let error = Error::from_any(error);
        match error.hint {
            Some(hint) => Self::new(cause, format!("{} ({hint})", error.message)),
            None => Self::new(cause, error.message),
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self.cause {
            Cause::Interrupted | Cause::RunBudget => Outcome::Cancelled,
            _ => Outcome::Error,
        }
    }
}
