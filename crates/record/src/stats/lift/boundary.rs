//! The Wang-Tsiatis boundary for a comparison that is looked at after every round, up to a known
//! cap.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::{ALPHA, least, normal};

/// How much stricter an early look is than the last. Zero would treat all looks alike.
const STEEPNESS: f64 = 0.1;

/// The boundary is worked out for a normal walk. It spends only this share of the error budget,
/// since counts are not quite normal.
const SPENT: f64 = 0.92;

/// Past this many looks, a coarser walk stands in for the real one.
const MOST_LOOKS: u32 = 128;

/// How far past a boundary a normal walk lands on average, in steps (Siegmund's correction).
const OVERSHOOT: f64 = 0.5826;

/// The spacing of the grid that holds the walk's distribution, in steps.
const GRID: f64 = 0.25;

/// How many times the last look's critical value a look after `rounds` must reach.
pub fn strictness(rounds: f64, cap: u32) -> f64 {
    (f64::from(cap) / rounds).max(1.0).powf(STEEPNESS)
}

/// The critical value at the last look, for each of `family` comparisons.
pub fn last_critical(cap: u32, family: u32) -> f64 {
    // Every eval asks, and the answer takes millions of steps.
    static KNOWN: Mutex<BTreeMap<(u32, u32), f64>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    *known.entry((cap, family)).or_insert_with(|| {
        let alpha = ALPHA * SPENT / f64::from(family);
        let fixed = normal::critical(alpha);
        least(fixed, fixed + 1.0, 9, |last| {
            crossing_chance(last, cap) <= alpha
        })
    })
}

/// The chance that a walk with no drift ever crosses the boundary, by carrying its density from
/// look to look.
fn crossing_chance(last: f64, cap: u32) -> f64 {
    let looks = cap.min(MOST_LOOKS);
    let inset = OVERSHOOT * (1.0 - (f64::from(looks) / f64::from(cap)).sqrt());
    let limit = |look: u32| last * strictness(look.into(), looks) * f64::from(look).sqrt() - inset;
    // One step is normal, and is cut off at six standard deviations.
    let reach = (6.0 / GRID) as usize;
    let step: Vec<f64> = (0..=2 * reach)
        .map(|i| GRID * normal::density((i as f64 - reach as f64) * GRID))
        .collect();
    let centre = (limit(looks) / GRID) as usize + reach + 2;
    let mut mass = vec![0.0; 2 * centre + 1];
    mass[centre] = 1.0;
    for look in 1..=looks {
        let edge = limit(look) / GRID;
        let mut next = vec![0.0; mass.len()];
        // The walk is symmetric, so one side gives both. The point at the edge keeps only its part
        // inside.
        for offset in 0..=edge.round() as usize {
            let near = &mass[centre + offset - reach..=centre + offset + reach];
            let arrived: f64 = near.iter().zip(&step).map(|(mass, step)| mass * step).sum();
            let kept = arrived * (edge - offset as f64 + 0.5).min(1.0);
            next[centre + offset] = kept;
            next[centre - offset] = kept;
        }
        mass = next;
    }
    1.0 - mass.iter().sum::<f64>()
}
