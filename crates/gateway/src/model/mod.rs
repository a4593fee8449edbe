//! Providers: where they are, what they charge, the keys they take and how their replies report
//! usage.

mod consent;
mod fault;
mod keys;
pub mod meter;
mod prices;
mod provider;
pub(crate) mod question;
mod redact;
pub mod scripted;

pub use consent::{Pairing, require_consent};
pub use fault::{Fault, ProviderError};
pub use keys::{Credential, CredentialKind, Keys};
pub use prices::{LongPrompt, Price, Prices};
pub(crate) use provider::PathKind;
pub use provider::{Exchange, Provider, Providers, Wire, is_loopback_host};
pub use question::{Image, Question};
pub use redact::Redactor;
pub(crate) use redact::StreamScrubber;
