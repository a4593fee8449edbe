//! The only way out of a sandbox: a proxy on the host that applies the network policy, holds the
//! real keys, and witnesses every model call. It serves any byte stream, and knows nothing of
//! sandboxes.
//!
//! A connection from a sandbox goes from `session` to `proxy`. A request to a provider goes on to
//! `provider`, which lets it in, to `resend`, which waits out the provider's faults, and to
//! `forward`, which sends and meters it. The host's own calls start in `client`, and join at
//! `resend`.

mod account;
mod body;
mod broker;
mod budget;
mod call;
mod certificates;
mod client;
pub mod exposure;
mod forward;
mod grant;
mod halt;
mod handle;
mod headers;
mod journal;
mod json;
mod lock;
mod message;
mod mock;
pub mod model;
mod network;
mod pause;
mod phase;
mod policy;
mod pool;
mod probe;
mod provider;
mod proxy;
mod reply;
mod request;
mod resend;
mod session;
mod shared;
mod state;
mod task;
mod throttle;
mod token;
mod upstream;

pub use budget::Ledger;
pub use certificates::Authority;
pub use client::{Answer, Client, Failure};
pub use evalctl_record::NetworkPhase as Phase;
pub use exposure::Marker;
pub use halt::{Halt, Limit, Scope};
pub use handle::Gateway;
pub use mock::MockedHost;
pub use network::Network;
pub use session::Session;
pub use state::SessionSpec;
pub use upstream::{Access, Upstream};
