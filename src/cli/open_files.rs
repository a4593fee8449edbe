//! Makes room for connections: each attempt may hold hundreds, and a shell often allows 256 or 1,024 in all.

/// The most that macOS accepts.
#[cfg(unix)]
const WANTED: libc::rlim_t = 10_240;

/// Raises this process's limit as far as the system allows. With the old one, small runs still work.
#[cfg(unix)]
pub fn raise_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to one live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < WANTED {
            limit.rlim_cur = WANTED.min(limit.rlim_max);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

#[cfg(not(unix))]
pub fn raise_limit() {}
