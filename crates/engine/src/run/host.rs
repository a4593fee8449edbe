//! Notices when the machine, and not the agent, let a try down: evalctl was suspended, a disk was
//! full, or the machine ran out of memory. It also holds the agent to its disk allowance.
//!
//! Such a try is void whatever its checks found. To keep its passes and drop only its failures
//! would flatter the rate.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use evalctl_base::text::duration;
use evalctl_sandbox::{DiskSpace, Role, Sandbox};

const HEARTBEAT: Duration = Duration::from_millis(200);
/// A busy machine delays a thread too, so a shorter gap between two beats is no suspension.
const SHORTEST_SUSPENSION: Duration = Duration::from_secs(2);
/// A suspension voids a try when it is this long, or a tenth of the try's timeout.
const HARMFUL_SUSPENSION: Duration = Duration::from_secs(5);

const DISK_POLL: Duration = Duration::from_secs(2);
/// A disk with less than this left is full. For a small one, that is a sixteenth of its size.
const FULL_BYTES: u64 = 64 << 20;
/// An agent that wrote this much, or half of all that is on the disk, filled it by itself.
const GREEDY_BYTES: u64 = 4 << 30;

const DEFAULT_ALLOWANCE: u64 = 16 << 30;

/// Watches the machine during one try.
pub struct HostWatch {
    suspended_before: Duration,
    harmful_suspension: Duration,
    /// What was found when a disk was first seen full: the machine's fault, or else `None`.
    full_disk: OnceLock<Option<String>>,
    lacked_memory: AtomicBool,
    /// How many bytes the try may add to the disk.
    allowance: u64,
    /// Counting the try's files is slow, so it waits until the disk has no more than this free.
    count_at_free: Mutex<Option<u64>>,
    is_over_allowance: AtomicBool,
}

impl HostWatch {
    /// `timeout` is the agent's time for the try, and `allowance` its `limits.disk`.
    pub fn begin(timeout: Duration, allowance: Option<u64>) -> Self {
        Self {
            suspended_before: time_suspended(),
            harmful_suspension: HARMFUL_SUSPENSION.min(timeout / 10),
            full_disk: OnceLock::new(),
            lacked_memory: AtomicBool::new(false),
            allowance: allowance.unwrap_or(DEFAULT_ALLOWANCE),
            count_at_free: Mutex::new(None),
            is_over_allowance: AtomicBool::new(false),
        }
    }

    /// Does `work`, and looks at the sandbox's disks meanwhile and afterwards. Space may come back
    /// before the end, as when a build that failed cleans up.
    pub async fn during<T>(&self, sandbox: &Sandbox, work: impl Future<Output = T>) -> T {
        let keep_looking = async {
            loop {
                self.look_at_disks(sandbox).await;
                tokio::time::sleep(DISK_POLL).await;
            }
        };
        let done = tokio::select! {
            biased;
            never = keep_looking => never,
            done = work => done,
        };
        let look_again = async {
            self.look_at_disks(sandbox).await;
            if sandbox.machine_kills().await.is_ok_and(|kills| kills > 0) {
                self.lacked_memory.store(true, Ordering::Relaxed);
            }
        };
        // A sandbox that no longer answers must not hold up the end of its try.
        let _ = tokio::time::timeout(DISK_POLL * 5, look_again).await;
        done
    }

    async fn look_at_disks(&self, sandbox: &Sandbox) {
        let Ok(space) = sandbox.disk_space().await else {
            return;
        };
        self.hold_to_allowance(sandbox, space).await;
        if !is_full(space) || self.full_disk.get().is_some() {
            return;
        }
        let mut fault = None;
        if !is_filled_by(sandbox.bytes_written().await.unwrap_or(0), space) {
            fault = Some(format!(
                "the sandbox's disk was full ({} MiB free of {} MiB); make room on it, and use --resume",
                space.free >> 20,
                space.total >> 20
            ));
        }
        self.full_disk.get_or_init(|| fault);
    }

    /// Ends the agent once it has written more than it may. Its checks still run, until twice that.
    async fn hold_to_allowance(&self, sandbox: &Sandbox, space: DiskSpace) {
        let mark = || {
            self.count_at_free
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if space.free > *mark().get_or_insert(space.free.saturating_sub(self.allowance)) {
            return;
        }
        let written = sandbox.bytes_written().await.unwrap_or(0);
        let room = self
            .allowance
            .saturating_sub(written)
            .max(self.allowance / 16);
        *mark() = Some(space.free.saturating_sub(room));
        let mut to_end = Vec::new();
        if written > self.allowance {
            self.is_over_allowance.store(true, Ordering::Relaxed);
            to_end.push(Role::Agent);
        }
        if written / 2 > self.allowance {
            to_end.extend([Role::Check, Role::Service]);
        }
        for role in to_end {
            // A sandbox that does not answer has stopped writing too.
            let _ = sandbox.end_processes(role).await;
        }
    }

    /// Why the agent was ended, if that was for what it wrote.
    pub fn over_allowance(&self) -> Option<String> {
        let words = format!(
            "the agent wrote more than `limits.disk` allows ({} MiB)",
            self.allowance >> 20
        );
        self.is_over_allowance
            .load(Ordering::Relaxed)
            .then_some(words)
    }

    /// Why the try was no fair one, if it was not.
    pub fn fault(&self) -> Option<String> {
        let suspended = time_suspended().saturating_sub(self.suspended_before);
        if !suspended.is_zero() && suspended >= self.harmful_suspension {
            let time = duration(suspended.as_secs_f64());
            return Some(format!("evalctl or its machine was suspended for {time}"));
        }
        if self.lacked_memory.load(Ordering::Relaxed) {
            let words = "the engine's machine ran out of memory, and killed a process of this attempt; \
                lower --jobs, or give the engine more";
            return Some(words.into());
        }
        self.full_disk.get().cloned().flatten()
    }
}

fn is_full(space: DiskSpace) -> bool {
    space.free < FULL_BYTES.min(space.total / 16)
}

fn is_filled_by(written: u64, space: DiskSpace) -> bool {
    written >= GREEDY_BYTES.min(space.total.saturating_sub(space.free) / 2)
}

/// How long this process has stood still, since this was first asked.
fn time_suspended() -> Duration {
    static PULSE: LazyLock<Mutex<Pulse>> = LazyLock::new(|| {
        // It has a thread of its own, since busy tasks could hold up one more task.
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(HEARTBEAT);
                time_suspended();
            }
        });
        Mutex::new(Pulse {
            steady: Instant::now(),
            wall: SystemTime::now(),
            suspended: Duration::ZERO,
        })
    });
    let mut pulse = PULSE.lock().unwrap_or_else(PoisonError::into_inner);
    pulse.beat(Instant::now(), SystemTime::now());
    pulse.suspended
}

/// The last beat by two clocks. The steady one stops while some machines sleep.
struct Pulse {
    steady: Instant,
    wall: SystemTime,
    suspended: Duration,
}

impl Pulse {
    fn beat(&mut self, steady: Instant, wall: SystemTime) {
        let by_wall = wall.duration_since(self.wall).unwrap_or_default();
        let gap = steady.duration_since(self.steady).max(by_wall);
        if gap >= SHORTEST_SUSPENSION {
            self.suspended += gap;
        }
        self.steady = steady;
        self.wall = wall;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_and_a_sleep_are_suspensions_and_a_clock_set_back_is_none() {
        let seconds = Duration::from_secs;
        let (steady, wall) = (Instant::now(), SystemTime::now());
        let mut pulse = Pulse {
            steady,
            wall,
            suspended: Duration::ZERO,
        };
        pulse.beat(steady + seconds(1), wall + seconds(1));
        assert_eq!(pulse.suspended, Duration::ZERO);
        pulse.beat(steady + seconds(11), wall + seconds(11));
        assert_eq!(pulse.suspended, seconds(10));
        pulse.beat(steady + seconds(11), wall + seconds(111));
        assert_eq!(pulse.suspended, seconds(110));
        pulse.beat(steady + seconds(12), wall);
        assert_eq!(pulse.suspended, seconds(110));
    }

    #[test]
    fn a_disk_is_full_by_its_size_and_filled_by_whoever_wrote_most() {
        let disk = |total: u64, free: u64| DiskSpace {
            total: total << 20,
            free: free << 20,
        };
        assert!(is_full(disk(32, 1)) && is_full(disk(500_000, 60)));
        assert!(!is_full(disk(32, 8)) && !is_full(disk(500_000, 100)));
        assert!(is_filled_by(30 << 20, disk(32, 0)) && !is_filled_by(1 << 20, disk(32, 0)));
        assert!(
            is_filled_by(5 << 30, disk(500_000, 0)) && !is_filled_by(1 << 30, disk(500_000, 0))
        );
    }
}
