//! Turns records into words: the terminal's result blocks, web pages, templates, history and analysis.
//! It reads only records.

pub mod analysis;
mod block;
mod compare;
pub mod file;
pub mod history;
pub mod html;
mod markdown;
pub mod notes;
mod page;
pub mod rows;
mod steps;
pub mod studio;
mod templates;
mod terminal;
pub mod text;

pub use block::{Block, caveats, test_counts};
pub use compare::RunComparison;
pub use markdown::summary_markdown;
pub use page::{View, caller_is_agent};
pub use steps::{Parts, attempt_json, attempt_parts, attempt_steps, find_attempt};
pub use templates::{TEMPLATES, Template};
pub use terminal::{attempt_list, results, results_with, stored_results};
