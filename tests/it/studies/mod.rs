//! The commands that make several plans: `mine`, `init PATH`, `ablate` and `improve`.

mod draft;
pub mod mine;
pub mod parts;
mod simulations;
mod world;
