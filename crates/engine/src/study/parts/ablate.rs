//! Finds the sections that do the work, and sees whether the file is as good without the others.

use anyhow::Result;
use evalctl_record::stats::parts::{SectionEffect, Trial, section_effects, smallest_named};
use evalctl_record::{Comparison, ComparisonVerdict, Draw};
use fastrand::Rng;

use super::bench::{Bench, comparison_size};

/// The table is read once after this share of the attempts. If it names a section, the rest go to
/// the trimmed file; if not, to more halves.
const FIRST_SHARE: f64 = 0.75;
/// The two readings share most of their data, so these levels together stay under 5%.
const FIRST_ALPHA: f64 = 0.015;
const LAST_ALPHA: f64 = 0.043;
/// How many random halves are drawn for each that is run. The one least like those before is taken.
const CHOICES: usize = 8;
/// A section that was not shown to help stays if its effect is this many standard errors.
const LIKELY_USEFUL: f64 = 1.5;
const FEWEST_TO_COMPARE: usize = 8;

pub struct Ablated {
    pub effects: Vec<SectionEffect>,
    /// The sections that stay, and how the file did with only those.
    pub trimmed: Option<(Vec<usize>, Comparison)>,
}

/// With fewer, not even a section that decides every attempt could be named.
pub fn fewest_attempts(sections: usize) -> usize {
    (2.0 * (sections + 6) as f64 / FIRST_SHARE).ceil() as usize
}

pub fn detectable_effect(attempts: usize, sections: usize) -> f64 {
    smallest_named(attempts / 2, sections, LAST_ALPHA)
}

pub async fn ablate(
    bench: &mut impl Bench,
    sections: usize,
    cases: usize,
    margin: f64,
    seed: u64,
) -> Result<Ablated> {
    let mut rng = Rng::with_seed(seed);
    let mut order = Vec::from_iter(0..cases);
    rng.shuffle(&mut order);
    let pairs = (bench.attempts_left() as f64 * FIRST_SHARE / 2.0) as usize;
    let mut trials = bench
        .try_out(halves(&[], pairs, sections, &order, &mut rng))
        .await?;
    let mut effects = section_effects(&trials, sections, FIRST_ALPHA, margin);

    let is_useful = |at: &usize| effects[*at].effect > LIKELY_USEFUL * effects[*at].error;
    let kept = Vec::from_iter((0..sections).filter(is_useful));
    let is_named = |verdict| effects.iter().any(|it| it.verdict == verdict);
    let left = bench.attempts_left();
    if is_named(ComparisonVerdict::Helped) || is_named(ComparisonVerdict::Hurt) {
        let mut trimmed = None;
        if kept.len() < sections && left >= FEWEST_TO_COMPARE {
            let (cases, runs) = comparison_size(&order, left);
            trimmed = Some((kept.clone(), bench.compare(&kept, cases, runs).await?));
        }
        return Ok(Ablated { effects, trimmed });
    }
    if left >= 2 {
        let more = halves(&trials, left / 2, sections, &order, &mut rng);
        trials.extend(bench.try_out(more).await?);
    }
    effects = section_effects(&trials, sections, LAST_ALPHA, margin);
    Ok(Ablated {
        effects,
        trimmed: None,
    })
}

/// Pairs of draws, each a half of the sections and then the other half.
fn halves(
    earlier: &[Trial],
    pairs: usize,
    sections: usize,
    cases: &[usize],
    rng: &mut Rng,
) -> Vec<Draw> {
    let sides_of = |draw: &Draw| Vec::from_iter((0..sections).map(|it| draw.has(it)));
    let mut taken = Vec::from_iter(earlier.iter().step_by(2).map(|it| sides_of(&it.draw)));
    let mut draws = Vec::new();
    for _ in 0..pairs {
        // Halves that are unlike each other tell the sections apart with fewer attempts.
        let likeness = |sides: &Vec<bool>| -> usize {
            let shared =
                |other: &Vec<bool>| sides.iter().zip(other).filter(|(a, b)| a == b).count();
            taken
                .iter()
                .map(|other| (2 * shared(other)).abs_diff(sections).pow(2))
                .sum()
        };
        let choices = (0..CHOICES).map(|_| Vec::from_iter((0..sections).map(|_| rng.bool())));
        let mut sides = choices.min_by_key(likeness).unwrap_or_default();
        // The first pair is all against nothing, in which a stray copy of the file would show.
        if taken.is_empty() {
            sides = vec![true; sections];
        }
        for side in [true, false] {
            draws.push(Draw {
                case: cases[taken.len() % cases.len()],
                kept: (0..sections).filter(|at| sides[*at] == side).collect(),
            });
        }
        taken.push(sides);
    }
    draws
}
