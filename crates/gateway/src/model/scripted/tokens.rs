//! The usage that the scripted model reports.

/// Token counts that do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub output: u64,
}

impl Tokens {
    /// What each reply reports, unless the script says otherwise.
    pub(crate) const EACH_REPLY: Tokens = Tokens {
        input: 100,
        cache_read: 40,
        output: 20,
    };
}
