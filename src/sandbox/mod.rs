//! Where attempts run.
