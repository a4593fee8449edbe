//! The commands that make several plans: `mine`, `init PATH`, `ablate` and `improve`.

mod draft;
mod mine;
mod parts;
mod simulations;
mod world;
