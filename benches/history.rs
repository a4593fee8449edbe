//! `history`, the gates and `query lift` over a year of nightly records of 480 attempts each, with
//! no cache and with a warm one.
//!
//! `cargo bench --bench history` prints the figures, and fails if one misses its goal.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/records/fixture.rs"]
mod fixture;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use evalctl_record::Record;

const RECORDS: i64 = 365;
const EVALS: usize = 30;
const REPEATS: usize = 3;
const MOST_WARM_SECONDS: f64 = 1.0;
const MOST_MEGABYTES: f64 = 200.0;

fn main() -> ExitCode {
    let project = tempfile::tempdir().unwrap();
    write_records(project.path());
    let mut met = true;
    for args in [
        &["history"][..],
        &["history", "--since", "2000-01-01"],
        &["compare", "--check"],
        &["query", "lift"],
    ] {
        let pair = || {
            let _ = fs::remove_dir_all(project.path().join(".evalctl"));
            [time(project.path(), args), time(project.path(), args)]
        };
        let pairs: Vec<_> = (0..REPEATS).map(|_| pair()).collect();
        let [cold, warm] = [0, 1].map(|side| median(pairs.iter().map(|pair| pair[side]).collect()));
        println!(
            "{:28}  no cache {cold:.3} s  warm {warm:.3} s",
            args.join(" ")
        );
        met &= warm < MOST_WARM_SECONDS;
    }
    if let Some(megabytes) = peak_megabytes() {
        println!("most memory of any run: {megabytes:.0} MB");
        met &= megabytes < MOST_MEGABYTES;
    }
    if met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Evals of two arms and eight runs each, a day apart. Each record has a commit of its own.
fn write_records(root: &Path) {
    let arms = [("control", "fpffpffp"), ("with-skill", "ppppfppp")];
    let run = (0..EVALS).fold(fixture::Run::at(0), |run, number| {
        run.eval(&format!("eval {number}"), &arms)
    });
    let git = |args: &[&str]| {
        let settings = [
            "-c",
            "user.name=bench",
            "-c",
            "user.email=bench@example.com",
        ];
        assert!(
            Command::new("git")
                .args(settings)
                .args(args)
                .current_dir(root)
                .output()
                .unwrap()
                .status
                .success()
        );
    };
    git(&["init"]);
    let mut record = run.save(root);
    fs::write(root.join("evalctl.toml"), "").unwrap();
    fs::create_dir(root.join(".history")).unwrap();
    for _ in 0..RECORDS {
        git(&["commit", "--allow-empty", "-m", "A day's work"]);
        record.git = evalctl_record::store::git_state(root);
        record.timestamp += jiff::SignedDuration::from_hours(24);
        record.run_id = Record::new_id(record.timestamp);
        fs::write(
            root.join(format!(".history/{}.json", record.run_id)),
            serde_json::to_vec(&record).unwrap(),
        )
        .unwrap();
    }
}

fn time(root: &Path, args: &[&str]) -> f64 {
    let start = Instant::now();
    let status = Command::new(env!("CARGO_BIN_EXE_evalctl"))
        .args(args)
        .current_dir(root)
        .stdout(Stdio::null())
        .status();
    assert!(status.unwrap().success());
    start.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(target_os = "linux")]
fn peak_megabytes() -> Option<f64> {
    // SAFETY: `rusage` is plain numbers, for which zero is valid, and the call writes only to it.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    (unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) } == 0)
        .then(|| usage.ru_maxrss as f64 * 1024.0 / 1e6)
}

#[cfg(not(target_os = "linux"))]
fn peak_megabytes() -> Option<f64> {
    None
}
