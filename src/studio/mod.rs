//! The records as web pages: served, written to a folder, or folded into one file. It reads only the record.
//!
//! A [`route::Route`] names a page and `pages` renders it, the same way for all three. Text from a record reaches
//! a page only through maud, which escapes it.

mod charts;
mod export;
mod frame;
mod library;
mod pages;
mod route;
mod server;
mod slice;
mod widgets;

pub use export::{build, single_page};
pub use server::serve;
