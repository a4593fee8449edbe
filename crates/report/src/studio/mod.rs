//! Serves the pages of `report::html`, or writes them to a folder. It reads only records.

mod export;
mod server;

pub use export::build;
pub use server::serve;
