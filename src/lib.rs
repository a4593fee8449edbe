//! evalctl tells whether a skill, rule file or MCP server makes coding agents better.
//!
//! The command line is the interface; `docs/architecture.md` maps the modules.

mod cli;
mod error;
mod folders;
mod gateway;
mod harness;
mod host;
mod model;
mod plan;
mod record;
mod relay;
mod report;
mod run;
mod sandbox;
mod score;
mod services;
mod spec;
mod stats;
mod studio;
mod study;
mod template;
mod text;
mod tls;
mod tree;

pub use cli::main;

/// What this project's own tests, benchmarks and fuzz targets reach for. It is no API, and changes without notice.
#[doc(hidden)]
pub mod internal {
    macro_rules! expose {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    expose!(gateway, harness, model, record, relay, sandbox, score, spec, stats, text, tls, tree);
}
