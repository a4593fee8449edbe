//! Where attempts run: a [`Backend`] keeps [`Image`]s and starts a [`Sandbox`] from one.
//!
//! A back end only has to start the relay and hand over its byte stream. Commands, files,
//! connections and changes then work alike everywhere.

mod backend;
mod cache;
mod changes;
mod checks_home;
mod command;
mod docker;
mod driver;
mod fetch;
mod files;
mod guard;
mod handle;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod link;
#[cfg(unix)]
mod local;
mod names;
mod net;
mod output;
mod owner;
mod process;
pub mod relay;
mod relay_binary;
mod types;

pub use backend::Backend;
pub use cache::folder_size;
pub use changes::{
    Baseline, Bulk, CACHES, Capture, Change, ChangeKind, Changes, Content, ContentKind,
};
pub use command::{Command, Ending, Role};
pub use docker::Endpoint;
pub use evalctl_spec::{DockerSettings, ImageSource};
pub use files::Found;
pub use handle::Sandbox;
pub use link::Stream;
pub use net::Listener;
pub use output::{Captured, Output};
pub use owner::Owner;
pub use process::{Pipe, Process};
pub use relay::message::DiskSpace;
pub use types::{
    Capacity, Cleaned, Fact, Image, Kind, Limits, Paths, Progress, SandboxSpec, Settings, Sweep,
    silent,
};
