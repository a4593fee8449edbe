//! Turns records into words: the terminal's result blocks, templates, SQL and analysis. It reads only the record.

mod block;
mod markdown;
mod notes;
mod page;
mod steps;
mod terminal;
pub mod text;

pub use markdown::summary_markdown;
pub use page::{View, caller_is_agent};
pub use steps::attempt_steps;
pub use terminal::results;
