//! The few system calls that `std` lacks. All of the relay's `unsafe` code, but for one `pre_exec`,
//! is here.

use std::ffi::{CString, c_char, c_int, c_short, c_uint, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::message::DiskSpace;

const LINUX: bool = cfg!(target_os = "linux");

pub const SIGKILL: c_int = 9;
pub const SIGALRM: c_int = 14;
pub const SIGTERM: c_int = 15;
pub const SIGCONT: c_int = if LINUX { 18 } else { 19 };
pub const SIGSTOP: c_int = if LINUX { 19 } else { 17 };
pub const O_NONBLOCK: c_int = if LINUX { 0o4000 } else { 4 };
const POLLIN: c_short = 1;
const POLLOUT: c_short = 4;

#[cfg(target_os = "linux")]
type Count = c_ulong;
#[cfg(not(target_os = "linux"))]
type Count = c_uint;

/// The start of `struct statvfs`. Its counts are as wide as `Count`, on 64-bit Linux and on macOS.
#[repr(C)]
#[derive(Default)]
struct FileSystem {
    best_block_size: c_ulong,
    block_size: c_ulong,
    blocks: Count,
    blocks_free_for_root: Count,
    blocks_free: Count,
    inodes: Count,
    inodes_free_for_root: Count,
    inodes_free: Count,
    /// Room for the fields that follow, which differ between systems.
    rest: [u64; 16],
}

mod c {
    use super::{Count, FileSystem, PollFd, c_char, c_int, c_uint};

    unsafe extern "C" {
        pub fn poll(fds: *mut PollFd, count: Count, timeout: c_int) -> c_int;
        pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
        pub fn fork() -> c_int;
        pub fn statvfs(path: *const c_char, facts: *mut FileSystem) -> c_int;
        pub fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
        pub fn close(fd: c_int) -> c_int;
        pub fn dup2(from: c_int, to: c_int) -> c_int;
        pub fn setgroups(count: Count, groups: *const u32) -> c_int;
        pub fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
        #[cfg(target_os = "linux")]
        pub fn prctl(option: c_int, ...) -> c_int;
        pub safe fn kill(pid: c_int, signal: c_int) -> c_int;
        pub safe fn setsid() -> c_int;
        #[cfg(not(target_os = "linux"))]
        pub safe fn getsid(pid: c_int) -> c_int;
        pub safe fn setuid(uid: u32) -> c_int;
        pub safe fn setgid(gid: u32) -> c_int;
        pub safe fn umask(mask: c_uint) -> c_uint;
        pub safe fn alarm(seconds: c_uint) -> c_uint;
        pub safe fn _exit(code: c_int) -> !;
    }
}
#[cfg(not(target_os = "linux"))]
pub use c::getsid as session_of;
pub use c::{_exit as exit_now, alarm, setsid as new_session, umask as set_umask};

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

#[allow(
    clippy::useless_conversion,
    reason = "the counts are narrower on macOS"
)]
pub fn disk_space(folder: &str) -> io::Result<DiskSpace> {
    let folder = CString::new(folder)?;
    let mut facts = FileSystem::default();
    // SAFETY: the path ends in a NUL, and `facts` is larger than any system's `struct statvfs`.
    check(unsafe { c::statvfs(folder.as_ptr(), &mut facts) })?;
    let bytes = |blocks: Count| u64::from(blocks).saturating_mul(facts.block_size.into());
    // With no inode left, no file can be made. A file system that has no such limit reports none.
    let is_out_of_inodes = facts.inodes > 0 && facts.inodes_free == 0;
    Ok(DiskSpace {
        total: bytes(facts.blocks),
        free: if is_out_of_inodes {
            0
        } else {
            bytes(facts.blocks_free)
        },
    })
}

pub fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

/// The relay is PID 1, so every process that it can see belongs to the sandbox.
pub fn is_init() -> bool {
    std::process::id() == 1
}

#[repr(C)]
pub struct PollFd {
    fd: RawFd,
    events: c_short,
    revents: c_short,
}

impl PollFd {
    pub fn readable(fd: &impl AsRawFd) -> Self {
        Self {
            fd: fd.as_raw_fd(),
            events: POLLIN,
            revents: 0,
        }
    }

    pub fn writable(fd: &impl AsRawFd) -> Self {
        Self {
            fd: fd.as_raw_fd(),
            events: POLLOUT,
            revents: 0,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.revents != 0
    }
}

pub fn wait_for(fds: &mut [PollFd], timeout: Option<Duration>) -> io::Result<()> {
    let millis = timeout.map_or(-1, |timeout| {
        timeout.as_micros().div_ceil(1000).min(60_000) as c_int
    });
    // SAFETY: the pointer and the count describe one live slice.
    match check(unsafe { c::poll(fds.as_mut_ptr(), fds.len() as Count, millis) }) {
        Err(error) if !is_transient(&error) && error.kind() != io::ErrorKind::OutOfMemory => {
            Err(error)
        }
        _ => Ok(()),
    }
}

pub fn set_nonblocking(fd: &impl AsRawFd) -> io::Result<()> {
    const F_SETFL: c_int = 4;
    // SAFETY: this command takes an integer and touches no memory.
    check(unsafe { c::fcntl(fd.as_raw_fd(), F_SETFL, O_NONBLOCK) }).map(drop)
}

/// Returns 0 in the child.
pub fn fork() -> io::Result<i32> {
    // SAFETY: the relay has one thread, so the child finds no lock held.
    check(unsafe { c::fork() })
}

/// Only for a forked child that leaves by [`exit_now`], so that the owners of these descriptors are
/// never dropped.
pub fn close_all_but(kept: &[RawFd]) -> io::Result<()> {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    for fd in 0..3 {
        // SAFETY: the standard descriptors stay open, and only lead elsewhere.
        check(unsafe { c::dup2(null.as_raw_fd(), fd) })?;
    }
    drop(null);
    let listing = std::fs::read_dir(if LINUX { "/proc/self/fd" } else { "/dev/fd" })?;
    let open: Vec<RawFd> = listing
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !kept.contains(fd)) {
        // SAFETY: see above; nothing uses the descriptor again.
        unsafe { c::close(fd) };
    }
    Ok(())
}

/// Collects one child that has ended. `None` when there is no child, or, unless `block` is set,
/// none has ended.
pub fn reap(block: bool) -> Option<(i32, ExitStatus)> {
    const WNOHANG: c_int = 1;
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call.
        match check(unsafe { c::waitpid(-1, &mut status, if block { 0 } else { WNOHANG }) }) {
            Ok(pid @ 1..) => return Some((pid, ExitStatus::from_raw(status))),
            Err(error) if is_transient(&error) => {}
            _ => return None,
        }
    }
}

/// Tells whether there was such a process.
pub fn send_signal(pid: i32, signal: c_int) -> bool {
    c::kill(pid, signal) == 0
}

pub fn on_signal(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: the one handler uses only atomics and calls that are safe in a handler.
    unsafe { c::signal(signal, handler) };
}

/// Gives up root, and with it every capability.
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // SAFETY: the pointer and the count describe one live slice.
    check(unsafe { c::setgroups(groups.len() as Count, groups.as_ptr()) })?;
    check(c::setgid(gid))?;
    check(c::setuid(uid)).map(drop)
}

#[cfg(target_os = "linux")]
fn set_process_option(option: c_int, value: Count) {
    const UNUSED: Count = 0;
    // SAFETY: the options used here take an integer and touch no memory.
    unsafe { c::prctl(option, value, UNUSED, UNUSED, UNUSED) };
}

#[cfg(not(target_os = "linux"))]
fn set_process_option(_: c_int, _: Count) {}

/// Makes this process the parent of any descendant that loses its own.
pub fn adopt_orphans() {
    const PR_SET_CHILD_SUBREAPER: c_int = 36;
    set_process_option(PR_SET_CHILD_SUBREAPER, 1);
}

/// Keeps even root, without `CAP_SYS_PTRACE`, away from this process's memory and descriptors.
pub fn forbid_tracing() {
    const PR_SET_DUMPABLE: c_int = 4;
    set_process_option(PR_SET_DUMPABLE, 0);
}
