//! The machine's faults are not the agent's.

use std::path::Path;

use super::{Running, column, shell_project, wait_until};
use crate::support::{Finished, Project};

#[test]
fn a_try_that_was_suspended_past_its_timeout_is_redone() {
    let project = shell_project("");
    let mark = project.home().join("started");
    // Only the first try waits, and so only the suspension can end it.
    let prompt = format!("if mkdir {}; then sleep 600; fi; touch ok", mark.display());
    project.write(
        "task.eval.toml",
        format!("prompt = '{prompt}'\ntimeout = '3s'\nretries = 0\nchecks = [{{ file = 'ok' }}]"),
    );
    let mut running = Running::start(&project, &["run", "--json"]);
    wait_until("the agent has started", || mark.exists());
    running.signal("STOP");
    std::thread::sleep(std::time::Duration::from_secs(4));
    running.signal("CONT");

    let record = running.finish().expect_exit(0).json();
    assert_eq!(record["retried"][0]["cause"], "host");
    assert!(
        record["retried"][0]["reason"]
            .to_string()
            .contains("suspended")
    );
}

/// Runs evalctl with its sandboxes on a disk of 32 MiB, of which another program holds `taken`.
#[cfg(target_os = "linux")]
fn on_small_disk(project: &Project, taken: &str, args: &[&str]) -> Finished {
    let disk = project.home().join("disk");
    std::fs::create_dir_all(&disk).unwrap();
    let script = r#"mount -t tmpfs -o size=32m none "$TMPDIR" && head -c "$0" /dev/zero >"$TMPDIR/other" && exec "$@""#;
    let mut command = project.program("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, taken]);
    command
        .arg(Path::new(env!("CARGO_BIN_EXE_evalctl")))
        .args(args)
        .env("TMPDIR", disk);
    command.output().unwrap().into()
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_another_filled_is_an_error_and_one_that_the_agent_filled_is_a_failure() {
    let writing = |size: &str| {
        shell_project(&format!(
            "prompt = 'head -c {size} /dev/zero > $TMPDIR/build && echo done > ok'\nchecks = [{{ file = 'ok' }}]"
        ))
    };
    let project = writing("4M");
    let record = on_small_disk(&project, "29M", &["run", "--json"])
        .expect_exit(2)
        .json();
    assert_eq!(column(&record, "cause"), ["host"], "{record:#}");
    on_small_disk(&project, "0", &["run", "--resume", "latest"]).expect_exit(0);

    let record = on_small_disk(&writing("64M"), "0", &["run", "--json"]).json();
    assert_eq!(column(&record, "outcome"), ["fail"], "{record:#}");
}
