//! The reasons for which the gateway stops making model calls.

use std::fmt;

use http::StatusCode;

/// Why a session lets no further model call leave.
#[derive(Debug, Clone, PartialEq)]
pub enum Halt {
    /// The provider will not take the key. It holds for every later call with that key.
    KeyRejected {
        provider: String,
        variable: Option<String>,
        status: u16,
        message: String,
    },
    /// The provider failed every call to the model for as long as the gateway waits.
    Outage {
        provider: String,
        /// `None` when no reply began.
        status: Option<u16>,
        message: String,
    },
    /// A request was refused because this budget is spent.
    Budget { scope: Scope, limit: Limit },
    /// A budget in dollars is set, and the agent asked for a model that has no price.
    Unpriced { model: String },
}

impl Halt {
    /// What the gateway answers the agent with.
    pub(super) fn status(&self) -> StatusCode {
        match self {
            Halt::KeyRejected { .. } => StatusCode::UNAUTHORIZED,
            Halt::Outage { .. } => StatusCode::SERVICE_UNAVAILABLE,
            Halt::Budget { .. } | Halt::Unpriced { .. } => StatusCode::PAYMENT_REQUIRED,
        }
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Halt::KeyRejected {
                provider,
                variable: Some(variable),
                status: ..300,
                message,
            } => write!(out, "provider {provider} rejected {variable}: {message}"),
            Halt::KeyRejected {
                provider,
                variable: Some(variable),
                status,
                message,
            } => {
                write!(
                    out,
                    "provider {provider} rejected {variable} with {status}: {message}"
                )
            }
            Halt::KeyRejected {
                provider,
                variable: None,
                status,
                message,
            } => {
                write!(
                    out,
                    "provider {provider} answered {status}: {message}; name its key's \
                     variable in key_env"
                )
            }
            Halt::Outage {
                provider,
                status,
                message,
            } => match status {
                None => write!(out, "provider {provider} cannot be reached: {message}"),
                Some(..300) => write!(out, "provider {provider} fails every call: {message}"),
                Some(status) => {
                    write!(
                        out,
                        "provider {provider} keeps answering {status}: {message}"
                    )
                }
            },
            Halt::Budget { scope, limit } => {
                write!(out, "the {scope}'s budget of {limit} is spent")
            }
            Halt::Unpriced { model } => {
                write!(
                    out,
                    "{model} has no known price, so no budget in dollars can hold; add \
                     [prices.{model:?}]"
                )
            }
        }
    }
}

/// Whose budget it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Attempt,
    /// All that goes through one gateway, however many plans that is.
    Run,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    Tokens(u64),
    Usd(f64),
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Scope::Attempt => "attempt",
            Scope::Run => "run",
        })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Limit::Tokens(tokens) => write!(out, "{tokens} tokens"),
            Limit::Usd(usd) => write!(out, "${usd}"),
        }
    }
}
