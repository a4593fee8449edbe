//! Makes room for connections: each attempt may hold hundreds, and a shell often allows 256 or
//! 1,024 in all.

/// Raises this process's limit as far as the system allows. With the old one, small runs still
/// work.
#[cfg(unix)]
pub fn raise_limit() {
    // Child processes inherit the limit, and some are slow to start when it is in the millions.
    const WANTED: u64 = 10_240;
    if let Err(error) = rlimit::increase_nofile_limit(WANTED) {
        log::debug!("cannot raise the limit on open files: {error}");
    }
}

#[cfg(not(unix))]
pub fn raise_limit() {}
