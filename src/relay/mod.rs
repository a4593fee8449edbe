//! The program inside a sandbox, and its frames.
