//! Who made a container, network, volume or folder, and whether that process still lives.

use std::sync::LazyLock;
use std::{fmt, fs};

use evalctl_base::tree::PartsHasher;

/// A process on a machine. Its text form goes in labels and folder names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    machine: String,
    pid: u32,
    /// When it started, which tells it from a later process with the same id. Zero where that is
    /// unknown.
    started: u64,
}

impl Owner {
    /// Whatever carries this label, with an owner as its value, is removed by `clean` once that
    /// owner has died.
    pub const LABEL: &str = "evalctl.owner";

    pub fn current() -> &'static Self {
        static CURRENT: LazyLock<Owner> = LazyLock::new(|| {
            let pid = std::process::id();
            Owner {
                machine: machine(),
                pid,
                started: start_time(pid).unwrap_or(0),
            }
        });
        &CURRENT
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-');
        let machine = parts.next()?.to_owned();
        Some(Self {
            machine,
            pid: parts.next()?.parse().ok()?,
            started: parts.next()?.parse().ok()?,
        })
    }

    /// `None` when this machine cannot tell.
    pub(crate) fn is_alive(&self) -> Option<bool> {
        if self.machine != Self::current().machine {
            return None;
        }
        let replaced = start_time(self.pid).is_some_and(|started| started != self.started);
        Some(exists(self.pid)? && !replaced)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.machine, self.pid, self.started)
    }
}

/// Stands for one set of process ids: containers that share an engine do not share one.
fn machine() -> String {
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let id = fs::read("/etc/machine-id").unwrap_or_default();
    let hash = PartsHasher::default()
        .with(host_name())
        .with(id)
        .with(namespace.as_os_str().as_encoded_bytes());
    hash.finish()[..12].to_owned()
}

/// In clock ticks since boot. A process that has ended, but has not been collected, gives a time
/// that fits no owner.
fn start_time(pid: u32) -> Option<u64> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The fields follow the program's name in brackets. The first is the state, and the twentieth
    // the start time.
    let fields: Vec<_> = stat.rsplit(')').next()?.split_whitespace().collect();
    if fields.first() == Some(&"Z") {
        Some(u64::MAX)
    } else {
        fields.get(19)?.parse().ok()
    }
}

#[cfg(unix)]
fn host_name() -> Vec<u8> {
    let mut name = vec![0u8; 256];
    // SAFETY: the pointer and the length describe one live buffer.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    name
}

#[cfg(unix)]
fn exists(pid: u32) -> Option<bool> {
    let pid = i32::try_from(pid).ok().filter(|pid| *pid > 0)?;
    // SAFETY: signal 0 only asks.
    let answer = unsafe { libc::kill(pid, 0) };
    // Being refused shows that the process is there, and is another user's.
    Some(answer == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM))
}

#[cfg(windows)]
fn host_name() -> Vec<u8> {
    std::env::var("COMPUTERNAME")
        .unwrap_or_default()
        .into_bytes()
}

#[cfg(windows)]
fn exists(pid: u32) -> Option<bool> {
    use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};

    use windows_sys::Win32::Foundation::{ERROR_INVALID_PARAMETER, WAIT_OBJECT_0};
    use windows_sys::Win32::System::Threading::{
        OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject,
    };

    // SAFETY: the call gives null, or a handle that nothing else owns.
    let opened = unsafe { HandleOrNull::from_raw_handle(OpenProcess(PROCESS_SYNCHRONIZE, 0, pid)) };
    let Ok(process) = OwnedHandle::try_from(opened) else {
        return Some(
            std::io::Error::last_os_error().raw_os_error() != Some(ERROR_INVALID_PARAMETER as i32),
        );
    };
    // SAFETY: the handle is open, and a wait of no time only asks.
    Some(unsafe { WaitForSingleObject(process.as_raw_handle(), 0) } != WAIT_OBJECT_0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_dead_only_when_this_machine_knows_so() {
        let me = Owner::parse(&Owner::current().to_string()).unwrap();
        assert_eq!(me.is_alive(), Some(true));
        let knows_starts = cfg!(target_os = "linux");
        assert_eq!(
            Owner {
                started: me.started + 1,
                ..me.clone()
            }
            .is_alive(),
            Some(!knows_starts)
        );
        assert_eq!(
            Owner {
                pid: 1 << 30,
                ..me.clone()
            }
            .is_alive(),
            Some(false)
        );
        assert_eq!(
            Owner {
                machine: "elsewhere".into(),
                pid: 1 << 30,
                ..me
            }
            .is_alive(),
            None
        );
    }
}
