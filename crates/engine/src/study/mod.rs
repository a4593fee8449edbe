//! Jobs that take more than running one plan as it is. A study makes plans, gives them to the
//! runtime, and reads their records. None has a runner or a store of its own.

pub mod ask;
pub mod doctor;
pub mod draft;
pub mod label;
pub mod mine;
pub mod parts;
pub mod rescore;
mod servers;
pub mod verify;
