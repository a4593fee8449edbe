//! The gateway, between real HTTP clients and servers of our own on loopback.

mod faults;
mod hosts;
mod keys;
mod metering;
mod rig;
mod secrets;
mod server;
