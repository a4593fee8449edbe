//! Records and all that reads them, through the built binary.

mod agents;
mod analyze;
mod arms;
mod compare;
pub mod fixture;
mod format;
mod harbor;
mod history;
mod own_evals;
mod query;
mod show;
mod templates;
mod wording;
