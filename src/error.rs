//! Errors that a user can fix.
