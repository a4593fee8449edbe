//! What a model call is sent to.

use std::net::SocketAddr;

use crate::model::{Credential, Provider};

/// What answers the calls that are addressed to a provider.
#[derive(Debug, Clone)]
pub enum Upstream {
    /// The provider itself, with the credential that pays for it. A local server may need none.
    Live(Option<Credential>),
    /// The scripted model that listens at this address. It gets no real key, and its calls cost
    /// nothing.
    Scripted(SocketAddr),
}

/// A provider that a session may call, and what answers in its name.
#[derive(Debug, Clone)]
pub struct Access {
    pub provider: Provider,
    pub upstream: Upstream,
}

impl Access {
    /// The live provider.
    pub fn new(provider: Provider, credential: Option<Credential>) -> Access {
        Access {
            provider,
            upstream: Upstream::Live(credential),
        }
    }
}
