//! A sandbox's only way out.
