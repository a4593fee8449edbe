//! Agents, as data.
