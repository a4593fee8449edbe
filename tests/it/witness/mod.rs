//! Each arm got what it says, and nothing of another's.
