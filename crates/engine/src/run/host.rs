//! Notices when the machine, and not the agent, let a try down: evalctl was suspended, or a disk was
//! full.
//!
//! Such a try is void whatever its checks found. To keep its passes and drop only its failures
//! would flatter the rate.

use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use evalctl_base::text::duration;
use evalctl_sandbox::{Command, DiskSpace, Role, Sandbox};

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

/// Watches the machine during one try.
pub struct HostWatch {
    suspended_before: Duration,
    harmful_suspension: Duration,
    /// What was found when a disk was first seen full: the machine's fault, or else `None`.
    full_disk: OnceLock<Option<String>>,
}

impl HostWatch {
    /// `timeout` is the agent's time for the try.
    pub fn begin(timeout: Duration) -> Self {
        Self {
            suspended_before: time_suspended(),
            harmful_suspension: HARMFUL_SUSPENSION.min(timeout / 10),
            full_disk: OnceLock::new(),
        }
    }

    /// Does `work`, and looks at the sandbox's disks meanwhile and afterwards. Space may come back
    /// before the end, as when a build that failed cleans up.
    pub async fn during<T>(&self, sandbox: &Sandbox, work: impl Future<Output = T>) -> T {
        let keep_looking = async {
            loop {
                tokio::time::sleep(DISK_POLL).await;
                self.look_at_disks(sandbox).await;
            }
        };
        let done = tokio::select! {
            done = work => done,
            never = keep_looking => never,
        };
        // A sandbox that no longer answers must not hold up the end of its try.
        let _ = tokio::time::timeout(DISK_POLL * 5, self.look_at_disks(sandbox)).await;
        done
    }

    async fn look_at_disks(&self, sandbox: &Sandbox) {
        let Ok(space) = sandbox.disk_space().await else {
            return;
        };
        if !is_full(space) || self.full_disk.get().is_some() {
            return;
        }
        let mut fault = None;
        if !is_filled_by(bytes_written(sandbox).await, space) {
            fault = Some(format!(
                "the sandbox's disk was full ({} MiB free of {} MiB); make room on it, and use --resume",
                space.free >> 20,
                space.total >> 20
            ));
        }
        self.full_disk.get_or_init(|| fault);
    }

    /// Why the try was no fair one, if it was not.
    pub fn fault(&self) -> Option<String> {
        let suspended = time_suspended().saturating_sub(self.suspended_before);
        if !suspended.is_zero() && suspended >= self.harmful_suspension {
            let time = duration(suspended.as_secs_f64());
            return Some(format!("evalctl or its machine was suspended for {time}"));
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

/// The size of all that is in the sandbox's own folders. What cannot be measured counts as nothing.
async fn bytes_written(sandbox: &Sandbox) -> u64 {
    let mut argv = vec!["du".to_owned(), "-skx".to_owned()];
    argv.extend(sandbox.writable_folders());
    let Ok(output) = sandbox.exec(Command::new(Role::Agent, argv)).await else {
        return 0;
    };
    let sizes = output.stdout.text();
    let kilobytes = sizes
        .lines()
        .filter_map(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    kilobytes.fold(0, u64::saturating_add).saturating_mul(1024)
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
