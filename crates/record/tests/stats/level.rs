//! The gate over a year of nightly runs: how often it cries wolf, and how soon it sees a slide.

use evalctl_record::ComparisonVerdict;
use evalctl_record::stats::DEFAULT_MARGIN;
use evalctl_record::stats::level::{Count, Series};
use evalctl_record::stats::lift::{Estimate, Rule, Tally, TallyPair};

const NIGHTS: usize = 365;

/// Each case's pass rate, and how often each runs in a night.
struct Eval(&'static [f64], u32);

const MIXED: &[f64] = &[0.95, 0.9, 0.9, 0.8, 0.8, 0.7, 0.6, 0.5, 0.4, 0.2];
const STEADY: [Eval; 5] = [
    Eval(&[0.5], 8),
    Eval(&[0.7], 20),
    Eval(&[0.98], 8),
    Eval(&[0.8; 20], 1),
    Eval(MIXED, 3),
];

/// The nights on which the gate fails, where `loss` is taken off each rate on a given night.
fn alarms(
    eval: &Eval,
    nights: usize,
    loss: impl Fn(usize) -> f64,
    random: &mut fastrand::Rng,
) -> Vec<usize> {
    let Eval(rates, runs) = *eval;
    let mut night = |number: usize| {
        let passes = |rate: &f64| {
            (0..runs)
                .filter(|_| random.f64() < rate - loss(number))
                .count()
        };
        Vec::from_iter(rates.iter().map(passes).map(|passes| Count {
            attempts: runs.into(),
            sum: passes as f64,
        }))
    };
    let all = Vec::from_iter((0..nights).map(&mut night));
    let series = Series::new(&all);
    let rule = Rule::new(1, DEFAULT_MARGIN, None);
    let fails = |tonight: &usize| {
        let tally = |count: &Count| Tally::of_passes(count.sum as u32, runs);
        let pairs = all[tonight - 1].iter().zip(&all[*tonight]);
        let pairs = Vec::from_iter(pairs.map(|(then, now)| TallyPair {
            baseline: tally(then),
            candidate: tally(now),
        }));
        let is_hurt =
            rule.look(Estimate::of(&pairs).unwrap(), runs).verdict == ComparisonVerdict::Hurt;
        (is_hurt && !Series::new(&all[..*tonight]).is_usual(&all[*tonight]))
            || series
                .fall(*tonight, &all[*tonight], DEFAULT_MARGIN)
                .is_some()
    };
    (1..nights).filter(fails).collect()
}

/// It gives the most false alarms that any steady eval has in a year, on average.
fn false_alarms_a_year(years: u32) -> f64 {
    let random = &mut fastrand::Rng::with_seed(18);
    let mut most: f64 = 0.0;
    for eval in &STEADY {
        let each = Vec::from_iter((0..years).map(|_| alarms(eval, NIGHTS, |_| 0.0, random).len()));
        let mean = each.iter().sum::<usize>() as f64 / f64::from(years);
        let with_any = each.iter().filter(|count| **count > 0).count();
        println!(
            "{:?} x {}: {mean:.3} a year, some in {with_any} of {years} years",
            eval.0[0], eval.1
        );
        most = most.max(mean);
    }
    most
}

/// The median night of the first alarm, counted from when 20 cases at 90% start to lose so much
/// each night.
fn nights_to_see(loss_a_night: f64, plays: usize) -> usize {
    const QUIET: usize = 30;
    let random = &mut fastrand::Rng::with_seed(18);
    let loss = |night: usize| night.saturating_sub(QUIET) as f64 * loss_a_night;
    let mut play = |_| {
        let nights = alarms(&Eval(&[0.9; 20], 1), QUIET + 120, loss, random);
        nights
            .into_iter()
            .find(|night| *night > QUIET)
            .map_or(usize::MAX, |night| night - QUIET)
    };
    let mut nights = Vec::from_iter((0..plays).map(&mut play));
    nights.sort_unstable();
    println!(
        "losing {loss_a_night} a night: seen after {} nights",
        nights[plays / 2]
    );
    nights[plays / 2]
}

#[test]
fn a_steady_eval_seldom_fails_and_a_slow_slide_soon_does() {
    assert!(false_alarms_a_year(6) <= 0.5);
    assert!(nights_to_see(0.01, 9) <= 25);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn over_many_years() {
    assert!(false_alarms_a_year(400) <= 0.25);
    for (loss, most_nights) in [(0.05, 8), (0.01, 24), (0.0025, 70)] {
        assert!(nights_to_see(loss, 201) <= most_nights);
    }
}

#[test]
fn a_gain_that_is_slowly_lost_is_a_fall_and_a_recovery_ends_one() {
    let night = |passes: usize| {
        vec![Count {
            attempts: 20.0,
            sum: passes as f64,
        }]
    };
    let falls = |passes: &[usize]| {
        let all = Vec::from_iter(passes.iter().copied().map(night));
        Series::new(&all).fall(all.len() - 1, &all[all.len() - 1], DEFAULT_MARGIN)
    };

    let gained_and_lost = [&[10; 100][..], &[19; 20], &[17, 15, 13, 11, 10]].concat();
    assert!(falls(&gained_and_lost).unwrap().level > 0.9);
    assert_eq!(falls(&[&[19; 30][..], &[4; 7], &[17]].concat()), None);
}
