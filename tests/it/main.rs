//! Every integration test, in one binary: each further binary would link the whole crate again.

mod gateway;
mod guards;
mod harness;
mod manual;
mod mcp;
mod records;
mod run;
mod safety;
mod sandbox;
mod score;
mod shipped;
mod snapshots;
mod spec;
mod stand_ins;
mod studies;
mod studio;
mod support;
mod witness;
