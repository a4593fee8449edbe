//! Calls a model from the host.
