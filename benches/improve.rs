//! `improve` beside GEPA, in the same made-up worlds, with the same proposer and 300 attempts each.
//!
//! It needs a `python3` that can import `gepa`: `pip install gepa==0.1.4`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/studies/world.rs"]
mod world;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use evalctl_record::ImprovementVerdict;
use serde::Deserialize;
use world::{Law, TASKS, World};

const PLAYS: u64 = 300;
const ATTEMPTS: usize = 300;

/// What `benches/gepa_player.py` says.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Move {
    Attempt { task: usize, rules: Vec<usize> },
    Propose { failed: Vec<usize> },
    Done { rules: Vec<usize>, shown: f64 },
}

#[derive(Default)]
struct Totals {
    true_gain: f64,
    shown: f64,
    claims: f64,
}

impl Totals {
    fn add(&mut self, true_gain: f64, shown: f64, claims_gain: bool) {
        let weight = 100.0 / PLAYS as f64;
        self.true_gain += weight * true_gain;
        self.shown += weight * shown;
        self.claims += weight * f64::from(claims_gain);
    }

    fn cells(&self) -> String {
        format!(
            "{:+.1} | {:+.1} | {:.0}%",
            self.true_gain, self.shown, self.claims
        )
    }
}

fn ours(law: Law) -> Totals {
    let mut totals = Totals::default();
    for seed in 0..PLAYS {
        let mut world = World::to_improve(seed, law, ATTEMPTS);
        let improved = world.improve(seed);
        let says_improved = improved.verdict() == ImprovementVerdict::Improved;
        let shown = improved.claim.and_then(|it| it.lift).unwrap_or(0.0);
        totals.add(
            world.true_gain(&world.rules_of(&improved.kept)),
            shown,
            says_improved,
        );
    }
    totals
}

/// GEPA chooses on `validation` of the tasks, and learns from the others.
fn gepa(law: Law, validation: usize) -> Result<Totals> {
    let mut player = Command::new("python3")
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/benches/gepa_player.py"
        ))
        .args([PLAYS as usize, TASKS, validation, ATTEMPTS].map(|it| it.to_string()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut answers = player.stdin.take().context("no pipe")?;
    let mut moves = BufReader::new(player.stdout.take().context("no pipe")?).lines();
    let mut totals = Totals::default();
    for seed in 0..PLAYS {
        let mut world = World::to_improve(seed, law, ATTEMPTS);
        loop {
            let line = moves
                .next()
                .context("GEPA stopped; `pip install gepa==0.1.4` installs it")??;
            match serde_json::from_str(&line)? {
                Move::Attempt { task, rules } => {
                    writeln!(answers, "{}", world.attempt(task, &rules))?
                }
                Move::Propose { failed } => writeln!(answers, "{}", world.propose_rule(&failed))?,
                Move::Done { rules, shown } => {
                    break totals.add(world.true_gain(&rules), shown, !rules.is_empty());
                }
            }
        }
    }
    player.wait()?;
    Ok(totals)
}

fn main() -> Result<()> {
    let worlds: [(&str, Law); 5] = [
        ("No edit matters", world::inert),
        ("Real", world::real),
        ("Crowded", world::crowded),
        ("Two edits conflict", world::conflicting),
        ("Edits repeat each other", world::repeating),
    ];
    println!(
        "| World | improve: true | shown | says improved | GEPA: true | shown | changes the file | ratio |"
    );
    for (name, law) in worlds {
        let (ours, theirs) = (ours(law), gepa(law, TASKS.div_ceil(3))?);
        let ratio = (theirs.true_gain > 0.0).then(|| ours.true_gain / theirs.true_gain);
        let ratio = ratio.map(|it| format!("{it:.2}")).unwrap_or_default();
        println!(
            "| {name} | {} | {} | {ratio} |",
            ours.cells(),
            theirs.cells()
        );
    }
    Ok(())
}
