//! Searches for edits on some of the cases, and puts what it chose to the test on the others.

use anyhow::Result;
use evalctl_record::stats::parts::{EditEffects, Trial};
use evalctl_record::{Comparison, ComparisonVerdict, Draw, ImprovementVerdict};
use fastrand::Rng;
use indexmap::IndexMap;

use super::bench::{EditBench, comparison_size};

/// One in this many cases is sealed, and one in this many attempts is kept for them.
pub const SEALED_ONE_IN: usize = 3;
pub const FEWEST_CASES: usize = 6;
pub const FEWEST_ATTEMPTS: usize = 36;
/// How many edits each wave asks for, of every hundred attempts of the search. Early edits are
/// tried longest, and the last wave only measures.
const EDITS_OF_WAVES: [usize; 4] = [6, 3, 3, 0];
const MOST_EDITS_OF_A_WAVE: usize = 16;
/// How many failures the proposer sees at once, and how many edits it is asked for.
const PER_QUESTION: usize = 3;
const FIRST_ATTEMPTS: usize = 12;
/// Even an edit that looks sure is left out of this share of attempts, and a doubtful one is in them.
const LEAST_SHARE: f64 = 0.25;

pub struct Improved {
    pub trials: Vec<Trial>,
    pub effects: Vec<f64>,
    pub kept: Vec<usize>,
    /// On the sealed cases. `None` when no edit was kept.
    pub claim: Option<Comparison>,
}

impl Improved {
    pub fn verdict(&self) -> ImprovementVerdict {
        match &self.claim {
            None => ImprovementVerdict::NothingFound,
            Some(claim) if claim.verdict == ComparisonVerdict::Helped => {
                ImprovementVerdict::Improved
            }
            Some(_) => ImprovementVerdict::NotProven,
        }
    }
}

/// The cases and runs of the comparison on the sealed cases, in a study of this many attempts.
pub fn claim_size(sealed: &[usize], attempts: usize) -> (&[usize], u32) {
    // Half a round more is allowed, so that whole rounds come nearest to the share.
    let share = attempts / SEALED_ONE_IN;
    comparison_size(sealed, (share + sealed.len()).min(attempts / 2))
}

pub async fn improve(
    bench: &mut impl EditBench,
    open: &[usize],
    sealed: &[usize],
    seed: u64,
) -> Result<Improved> {
    let mut rng = Rng::with_seed(seed);
    let (sealed, runs) = claim_size(sealed, bench.attempts_left());
    let for_claim = 2 * sealed.len() * runs as usize;
    let for_search = bench.attempts_left() - for_claim;
    let mut order = open.to_vec();
    rng.shuffle(&mut order);
    let mut cases = order.into_iter().cycle();

    // The file as it is runs until there are failures to learn from.
    let mut trials = Vec::new();
    let first = FIRST_ATTEMPTS.min(for_search / 4);
    let most = (for_search / 2).min(first.max(2 * open.len()));
    while trials.len() < most && failing(&trials).is_empty() {
        let draws = cases.by_ref().take(first).map(|case| Draw {
            case,
            kept: Vec::new(),
        });
        trials.extend(bench.try_out(draws.collect()).await?);
    }

    for (wave, per_hundred) in EDITS_OF_WAVES.into_iter().enumerate() {
        let mut failures = failing(&trials);
        rng.shuffle(&mut failures);
        let want = (per_hundred * for_search)
            .div_ceil(100)
            .min(MOST_EDITS_OF_A_WAVE);
        let mut shown = failures.iter().copied().cycle();
        for _ in 0..want.div_ceil(PER_QUESTION) {
            let some = Vec::from_iter(shown.by_ref().take(PER_QUESTION.min(failures.len())));
            if !some.is_empty() {
                bench.propose(&some, PER_QUESTION).await?;
            }
        }
        let count = bench.growth().len();
        let left = bench.attempts_left().saturating_sub(for_claim);
        let pairs = left / (EDITS_OF_WAVES.len() - wave) / 2;
        if count == 0 || pairs == 0 {
            continue;
        }
        let effects = EditEffects::of(&trials, count);
        let shares = (0..count).map(|it| effects.chance_that_it_helps(it));
        let shares = Vec::from_iter(shares.map(|it| it.clamp(LEAST_SHARE, 1.0 - LEAST_SHARE)));
        let pair = |case| opposite_draws(bench, case, &shares, &mut rng);
        let draws = cases.by_ref().take(pairs).flat_map(pair).collect();
        trials.extend(bench.try_out(draws).await?);
    }

    let growth = bench.growth();
    let effects = EditEffects::of(&trials, growth.len());
    let kept = effects.best(&growth, |edits| bench.can_combine(edits));
    let mut claim = None;
    if !kept.is_empty() {
        claim = Some(bench.compare(&kept, sealed, runs).await?);
    }
    Ok(Improved {
        trials,
        effects: effects.effects,
        kept,
        claim,
    })
}

/// The position of each case's last scored attempt, if that fell short.
fn failing(trials: &[Trial]) -> Vec<usize> {
    let mut last = IndexMap::new();
    for (at, trial) in trials.iter().enumerate() {
        if let Some(value) = trial.value {
            last.insert(trial.draw.case, (at, value));
        }
    }
    let short = last.into_values().filter(|(_, value)| *value < 1.0);
    short.map(|(at, _)| at).collect()
}

/// Two draws that each have an edit with its share as the chance, and that differ in as many as they can.
fn opposite_draws(bench: &impl EditBench, case: usize, shares: &[f64], rng: &mut Rng) -> [Draw; 2] {
    let luck = Vec::from_iter(shares.iter().map(|_| rng.f64()));
    [false, true].map(|is_opposite| {
        let is_in = |edit: &usize| (luck[*edit] - f64::from(is_opposite)).abs() < shares[*edit];
        let mut kept = Vec::from_iter((0..shares.len()).filter(is_in));
        if !bench.can_combine(&kept) {
            // Of two edits to the same words, each must have its turn.
            let mut wanted = std::mem::take(&mut kept);
            rng.shuffle(&mut wanted);
            for edit in wanted {
                kept.push(edit);
                kept.sort_unstable();
                if !bench.can_combine(&kept) {
                    kept.retain(|it| *it != edit);
                }
            }
        }
        Draw { case, kept }
    })
}
