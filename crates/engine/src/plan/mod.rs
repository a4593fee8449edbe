//! Decides every attempt of a run before any starts, and refuses what could not give a sound
//! answer.
//!
//! [`make_plan`] turns loaded evals and [`PlanOptions`] into a [`Plan`]. Nothing here knows of
//! Docker, HTTP or flags.

mod arm;
mod arms;
mod asks;
mod diagnostics;
mod estimate;
pub(crate) mod extras;
pub(crate) mod fingerprint;
mod grants;
mod header;
pub(crate) mod held;
mod judge;
mod options;
mod origins;
mod planned_attempt;
mod planner;
mod refusals;
mod resolved;
pub mod reuse;
mod selection;
mod today;
mod warnings;

#[cfg(test)]
pub(crate) mod tests;

pub use arm::Arm;
pub(crate) use asks::{asks_to_call, back_end_of};
pub use estimate::Estimate;
pub use grants::{Grants, Route};
pub(crate) use header::environment_info;
pub use header::header;
pub use options::{Mode, PlanOptions, Reuse};
pub use planned_attempt::PlannedAttempt;
pub(crate) use planner::empty_plan;
pub use planner::make_plan;
pub use refusals::refuse_unfit_harnesses;
pub use resolved::{EvalPlan, Plan};
pub use selection::Selection;
pub use today::evals_today;
