//! What stands in for the world around an agent: a simulated user, and mocks.

mod examples;
mod hosts;
mod servers;
mod user;
