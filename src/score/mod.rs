//! Grades attempts.
