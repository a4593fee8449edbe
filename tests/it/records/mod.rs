//! Records and all that reads them, through the built binary.

mod agents;
mod analyze;
mod arms;
mod compare;
mod figures;
pub mod fixture;
mod format;
mod harbor;
mod history;
mod monorepo;
mod own_evals;
mod plain_runs;
mod query;
mod retention;
mod show;
mod team;
mod templates;
mod wording;
