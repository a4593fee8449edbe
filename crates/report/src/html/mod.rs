//! The records as web pages, which the studio serves and the `html` template folds into one file.
//!
//! A [`route::Route`] names a page and `pages` renders it, the same way wherever it ends up. Text
//! from a record reaches a page only through maud, which escapes it.

mod charts;
pub(crate) mod frame;
pub mod library;
pub mod pages;
pub mod route;
mod single;
mod slice;
pub(crate) mod time_chart;
pub(crate) mod widgets;

pub use single::single_page;
