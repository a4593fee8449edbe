//! What a project may not do unasked, what may not leave the machine, and the set-ups that users have.

mod engines;
mod exports;
mod inputs;
mod limits;
mod machine;
mod trust;
