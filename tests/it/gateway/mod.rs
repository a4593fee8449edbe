//! The gateway, between real HTTP clients and servers of our own on loopback; and services.

mod clients;
mod compose;
mod faults;
mod host_calls;
mod hosts;
mod keys;
mod metering;
mod money;
mod outages;
mod rig;
mod runs;
mod secrets;
pub mod server;
mod services;
