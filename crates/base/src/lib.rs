//! What every layer needs, and nothing that knows of evals: errors, text, file trees, host rules
//! and folders.

pub mod error;
pub mod folders;
pub mod git;
pub mod host;
pub mod secrets;
pub mod settings;
pub mod template;
pub mod text;
pub mod tls;
pub mod tree;
pub mod trust;
