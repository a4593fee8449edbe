//! Servers that run beside an attempt.
