//! The program inside a sandbox, and what it says to the host.
//!
//! Everything here uses only `std`, because `build.rs` compiles it a second time, from `main.rs`,
//! into a static program that needs nothing from the image.

pub mod frame;
pub mod message;
#[cfg(unix)]
pub mod program;
pub mod wire;
