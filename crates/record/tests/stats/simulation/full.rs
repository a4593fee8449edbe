//! The full simulation, as a program of its own. A slow-tier test compiles it optimised, with the product's own
//! arithmetic, and runs each part: unoptimised, it would take an hour.
#![allow(dead_code, unused_imports)]

mod exact;
mod grid;
#[path = "../../../src/stats/lift/mod.rs"]
mod lift;
mod world;

const GRID: grid::Grid = grid::Grid {
    rates: &[0.05, 0.2, 0.35, 0.5, 0.8, 0.95],
    lifts: &[-0.3, 0.1, 0.5, 0.9],
    runs: &[1, 2, 3, 4, 5, 7, 12, 20, 50, 100],
    cases: &[(1, 0.0), (2, 0.5), (5, 0.3), (5, 0.9), (20, 0.3), (20, 0.9)],
    shapes: &[(1, 1), (1, 2), (2, 1), (1, 6), (2, 2)],
    plays: (1_000, 64_000),
};

fn main() {
    let part = std::env::args().nth(1).unwrap_or_default();
    match part.as_str() {
        "false-verdicts" => GRID.check_false_verdicts(false),
        "false-verdicts-until-clear" => GRID.check_false_verdicts(true),
        "coverage" => GRID.check_coverage(false),
        "coverage-until-clear" => GRID.check_coverage(true),
        "early-stopping" => grid::check_early_stopping(100_000),
        "exact" => exact::check_false_verdicts(1..=100),
        _ => panic!("no such part: {part}"),
    }
}
