//! The studio, through the built binary and a real browser.

mod browser;
mod fixture;
mod large;
mod pages;
mod real;
mod serving;
mod site;
