//! Statistics, from attempts to verdicts.

mod arms;
mod diagnosis;
mod intervals;
mod level;
mod made_up;
mod migration;
mod schedule;
mod scores;
mod simulation;
mod stopping;
mod suites;
mod summaries;
mod verdicts;
mod views;
mod withheld;
