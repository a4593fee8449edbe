//! What keeps an agent from passing without doing the work.

mod hooks;
pub mod test_files;
mod verifier;

pub use hooks::{Tool, is_frozen, own_command};
pub use verifier::empty_verifier_folders;
