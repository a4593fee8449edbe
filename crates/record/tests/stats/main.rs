//! Statistics, from attempts to verdicts.

mod diagnosis;
mod intervals;
pub mod made_up;
mod schedule;
mod simulation;
mod stopping;
mod summaries;
mod verdicts;
