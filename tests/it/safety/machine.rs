//! The machine's size, its disk and its caches decide no verdict.

use evalctl_sandbox::Capacity;

use crate::run::{column, shell_project};

#[test]
fn jobs_follow_the_engines_memory() {
    let jobs = |cpus, gibibytes: f64| {
        let memory = (gibibytes * f64::from(1 << 30)) as u64;
        Capacity { cpus, memory }.jobs(4 << 30)
    };
    assert_eq!(
        [jobs(8, 1.9), jobs(8, 7.7), jobs(2, 64.0), jobs(16, 64.0)],
        [1, 2, 4, 8]
    );
}

fn fills_its_disk(sandbox: &str) {
    let project = shell_project(
        "prompt = 'while :; do head -c 8000000 /dev/zero >> ~/big; sleep 0.1; done'\ntimeout = '60s'\n\
         environment.limits.disk = '20m'\nchecks = [{ file = 'done' }]",
    );
    let record = project
        .evalctl(&["run", "--json", "--sandbox", sandbox])
        .expect_exit(1)
        .json();
    assert_eq!(column(&record, "stop"), ["out-of-disk"]);
    assert!(column(&record, "reason")[0].contains("`limits.disk`"));
}

#[test]
fn an_agent_is_ended_at_its_disk_allowance() {
    fills_its_disk("local");
}

fn setup_expires(sandbox: &str) {
    // The comment keeps this test's image from being one of an earlier test run.
    let setup = format!("date +%s%N > made # {}", uuid::Uuid::new_v4());
    let project = shell_project(&format!(
        "prompt = 'cat made'\nenvironment.setup = '{setup}'\nchecks = [{{ run = 'true' }}]"
    ));
    let made = |says: &str| {
        let run = project
            .evalctl(&["run", "--json", "--sandbox", sandbox])
            .expect_exit(0);
        run.expect_stderr(says).json()["attempts"][0]["turns"][0]["reply"].take()
    };
    let first = made("setup: date");
    assert_eq!(made(" ago is reused"), first);
    project.write(
        "evalctl.toml",
        format!("cache_days = 0\n{}", project.read("evalctl.toml")),
    );
    assert_ne!(made("has expired"), first);
}

#[test]
fn a_cached_setup_shows_its_age_and_expires() {
    setup_expires("local");
}

mod with_engine {
    use super::*;

    #[test]
    fn an_agent_is_ended_at_its_disk_allowance() {
        fills_its_disk("docker");
    }

    #[test]
    fn a_cached_setup_shows_its_age_and_expires() {
        setup_expires("docker");
    }

    #[test]
    fn a_service_has_limits_and_keeps_its_own() {
        let limits = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes \
            /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null | xargs";
        let project = shell_project(&format!(
            "environment.compose = '.'\nchecks = [\
             {{ run = '{limits}', service = 'plain', equals = '4294967296 1024' }},\
             {{ run = '{limits}', service = 'own', equals = '268435456 1024' }}]"
        ));
        let service =
            "image: debian:bookworm-slim, command: [sleep, infinity], stop_grace_period: 0s";
        let own = "deploy: { resources: { limits: { memory: 256m } } }";
        project.write(
            "compose.yaml",
            format!("services:\n  plain: {{ {service} }}\n  own: {{ {service}, {own} }}"),
        );
        project
            .evalctl(&["run", "--sandbox", "docker"])
            .expect_exit(0);
    }
}
