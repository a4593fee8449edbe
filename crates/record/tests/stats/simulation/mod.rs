//! Seeded simulations of the promises in docs/statistics.md.

mod exact;
mod grid;
mod world;

use std::process::Command;

use evalctl_record::stats::lift;

const SMALL: grid::Grid = grid::Grid {
    rates: &[0.05, 0.5],
    lifts: &[0.4],
    runs: &[2, 4, 12],
    cases: &[(1, 0.0), (5, 0.9)],
    shapes: &[(1, 1), (2, 2)],
    plays: (250, 8_000),
};

#[test]
fn identical_arms_rarely_get_a_verdict() {
    SMALL.check_false_verdicts(false);
    SMALL.check_false_verdicts(true);
    exact::check_false_verdicts(1..=20);
}

#[test]
fn intervals_cover_the_true_lift() {
    SMALL.check_coverage(false);
    SMALL.check_coverage(true);
}

#[test]
fn clear_effects_stop_early() {
    grid::check_early_stopping(3_000);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn the_full_grid_keeps_every_promise() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("simulation");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stats/simulation/full.rs"
    );
    let compiled = Command::new("rustc")
        .args(["--edition=2024", "-O", source, "-o"])
        .arg(&program)
        .status();
    assert!(compiled.unwrap().success());
    for part in [
        "exact",
        "early-stopping",
        "false-verdicts",
        "false-verdicts-until-clear",
        "coverage",
        "coverage-until-clear",
    ] {
        assert!(
            Command::new(&program).arg(part).status().unwrap().success(),
            "{part}"
        );
    }
}
