//! Tells the processes that were killed for this container's memory limit from those that were
//! killed because the whole machine ran short. The kernel counts both as `oom_kill`.

use std::fs;

use super::sys;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Kills {
    pub for_own_limit: u64,
    pub for_machine: u64,
}

pub fn kills() -> Kills {
    // Outside a container, the count would be the whole machine's.
    if !sys::is_init() {
        return Kills::default();
    }
    kills_in(&|name| fs::read_to_string(format!("/sys/fs/cgroup/{name}")).unwrap_or_default())
}

/// `read` gives a file of the container's cgroup, or no text if it has none.
fn kills_in(read: &dyn Fn(&str) -> String) -> Kills {
    let count = |text: &str, name: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
    };
    let events = read("memory.events");
    let (killed, reached_limit) = match count(&events, "oom_kill ") {
        // In cgroup v2, `oom` counts the times that this group's own limit could not be kept.
        Some(killed) => (killed, count(&events, "oom ") > Some(0)),
        // Version 1 has only the peak, which stops a batch of pages short of the limit.
        None => {
            let number =
                |name: &str| count(&read(&format!("memory/memory.{name}")), "").unwrap_or(0);
            let peak = number("max_usage_in_bytes").max(number("memsw.max_usage_in_bytes"));
            let limit = number("limit_in_bytes");
            let killed = count(&read("memory/memory.oom_control"), "oom_kill ");
            (killed.unwrap_or(0), peak >= limit - limit / 32)
        }
    };
    let for_own_limit = if reached_limit { killed } else { 0 };
    Kills {
        for_own_limit,
        for_machine: killed - for_own_limit,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kills(files: &[(&str, &str)]) -> (u64, u64) {
        let read = |name: &str| {
            let found = files.iter().find(|(own, _)| name.ends_with(own));
            found.map_or(String::new(), |(_, text)| (*text).to_owned())
        };
        let kills = kills_in(&read);
        (kills.for_own_limit, kills.for_machine)
    }

    #[test]
    fn a_kill_below_the_limit_is_the_machines() {
        assert_eq!(kills(&[("events", "max 41\noom 1\noom_kill 1\n")]), (1, 0));
        assert_eq!(kills(&[("events", "max 0\noom 0\noom_kill 2\n")]), (0, 2));
        let with_peak = |peak| {
            kills(&[
                (
                    "oom_control",
                    "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n",
                ),
                ("memory.limit_in_bytes", "4294967296\n"),
                ("memory.max_usage_in_bytes", peak),
            ])
        };
        assert_eq!(with_peak("4294705152\n"), (1, 0));
        assert_eq!(with_peak("1900000000\n"), (0, 1));
        assert_eq!(kills(&[]), (0, 0));
    }
}
