//! Reads what users write, in our formats and other tools', into validated types. No consumer sees a shorthand.
//!
//! [`load`] is the way in. It reports all problems at once, each with its file and line.

mod check;
mod discover;
mod environment;
mod eval;
mod filter;
mod harness;
pub mod hash;
mod import;
mod keys;
mod lint;
mod load;
mod matcher;
mod overrides;
mod problem;
mod project;
mod read;
pub mod scaffold;
mod schema;
mod suggest;
mod syntax;
mod units;
mod variant;

pub use check::*;
pub use discover::project_root;
pub use environment::*;
pub use eval::*;
pub use filter::Filter;
pub use harness::{HarnessChange, HarnessChoice};
pub use import::{STAYS_QUIET, TRIGGERS, is_skill_folder};
pub use lint::{Linted, draft_skill_evals, lint_skill};
pub use load::{Loaded, has_evals, load, load_project, load_to, parse_eval, parse_evals};
pub use matcher::*;
pub use problem::{Location, Problem, Problems};
pub use project::*;
pub use read::Depth;
pub use read::services::find_compose_file;
pub use schema::{config_schema, eval_schema};
pub use suggest::{choices, nearest};
pub use syntax::dockerfile::Instruction;
pub use units::parse_duration;
pub use variant::{VariantSettings, fill_variant_prompt};
