//! Records and all that reads them, through the built binary.

mod compare;
mod fixture;
mod query;
mod show;
mod templates;
