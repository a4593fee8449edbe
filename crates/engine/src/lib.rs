//! Plans experiments and carries them out.
//!
//! [`plan`] decides the attempts, and [`run`] runs them: a [`harness`] drives the agent beside its
//! [`services`] and [`mcp`] servers, and [`score`] grades its work. A [`study`] is a job that is made of such plans.

pub mod clean;
pub mod harness;
pub mod mcp;
mod mock;
pub mod plan;
mod reply;
pub mod run;
pub mod score;
pub mod services;
pub mod shell;
mod stand_in;
pub mod study;
