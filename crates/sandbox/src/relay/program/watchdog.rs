//! Ends a container whose host has gone silent without closing the stream, as when a remote link
//! drops.
//!
//! It works by signal, because the main loop may be stuck in a write that nobody will read.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use super::frame::{PING_SECONDS, SILENCE_SECONDS};
use super::sys;

static ARMED: OnceLock<Instant> = OnceLock::new();
static LAST_HEARD: AtomicU32 = AtomicU32::new(0);

fn now() -> u32 {
    ARMED
        .get()
        .map_or(0, |armed| armed.elapsed().as_secs() as u32)
}

pub fn arm() {
    ARMED.get_or_init(Instant::now);
    sys::on_signal(sys::SIGALRM, check);
    sys::alarm(PING_SECONDS);
}

pub fn feed() {
    LAST_HEARD.store(now(), Ordering::Relaxed);
}

/// Reads the clock rather than counting calls, since an agent that is root can send the signal too.
extern "C" fn check(_: c_int) {
    if !sys::is_init() {
        return;
    }
    if now().saturating_sub(LAST_HEARD.load(Ordering::Relaxed)) > SILENCE_SECONDS {
        sys::exit_now(1);
    }
    sys::alarm(PING_SECONDS);
}
