//! Records, as web pages.
