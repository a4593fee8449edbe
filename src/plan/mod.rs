//! Decides every attempt of a run before any starts.
