//! Turns records into words: the terminal's result blocks, web pages, templates, history and
//! analysis. It reads only records.
//!
//! `wording` has the sentences, `block` and `sections` choose and order them for one eval, and the
//! other modules lay them out.

pub mod analysis;
mod block;
mod compare;
pub mod definitions;
mod eval_results;
pub mod file;
pub mod history;
pub mod html;
mod markdown;
mod note;
mod page;
pub mod rows;
mod sections;
mod steps;
pub mod studio;
mod suite;
mod templates;
mod terminal;
pub mod text;
mod wording;

pub use compare::{ArmComparison, RunComparison};
pub use markdown::summary_markdown;
pub use page::{View, caller_is_agent};
pub use steps::{AttemptParts, attempt_json, attempt_parts, attempt_steps, find_attempt};
pub use templates::{TEMPLATES, Template, merged_annotations};
pub use terminal::{attempt_list, results, results_with, stored_results};
