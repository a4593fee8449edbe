//! The searches' error rates and power, in seeded worlds. `--nocapture` prints the figures.

use evalctl_engine::study::parts::ablate::{Ablated, ablate, fewest_attempts};
use evalctl_record::ComparisonVerdict::Helped;
use evalctl_record::{ImprovementVerdict, Study};
use futures_util::FutureExt;

use super::world::{self, Law, TASKS, World};

fn ablations(plays: u64, law: Law, sections: usize, cases: usize, attempts: usize) -> Vec<Ablated> {
    let play = |seed| {
        let mut world = World::new(seed, law, cases, -1.0, attempts).with_sections(sections);
        ablate(&mut world, sections, cases, 0.1, !seed)
            .now_or_never()
            .unwrap()
            .unwrap()
    };
    (0..plays).map(play).collect()
}

fn share<T>(what: &str, plays: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    let share = plays.iter().filter(|it| holds(it)).count() as f64 / plays.len() as f64;
    println!("{what}: {:.1}% of {}", 100.0 * share, plays.len());
    share
}

#[test]
fn the_one_section_that_matters_is_named_and_kept() {
    let plays = ablations(
        500,
        |_, kept| 1.3 * f64::from(kept.contains(&3)),
        10,
        10,
        220,
    );
    assert!(share("named", &plays, |it| it.effects[3].verdict == Helped) >= 0.8);
    let names_another = |it: &Ablated| {
        let mut others = it.effects.iter().enumerate().filter(|(at, _)| *at != 3);
        others.any(|(_, effect)| effect.verdict.has_direction())
    };
    assert!(share("another named", &plays, names_another) <= 0.05);
    let loses_it = |it: &Ablated| {
        it.trimmed
            .as_ref()
            .is_some_and(|(kept, _)| !kept.contains(&3))
    };
    assert!(share("trimmed away", &plays, loses_it) <= 0.01);
}

#[test]
fn an_inert_file_draws_a_finding_in_at_most_one_play_of_twenty() {
    for (plays, sections, cases, attempts) in [
        (2000, 10, 10, 220),
        (1000, 2, 1, fewest_attempts(2)),
        (1000, 4, 40, 60),
        (200, 30, 3, fewest_attempts(30)),
    ] {
        let plays = ablations(plays, world::inert, sections, cases, attempts);
        let has_finding = |it: &Ablated| it.effects.iter().any(|it| it.verdict.has_direction());
        let what = format!("inert, {sections} sections, {attempts} attempts");
        assert!(share(&what, &plays, has_finding) <= 0.05);
    }
}

#[test]
fn sections_that_say_the_same_are_pointed_out_and_others_are_not() {
    let are_paired = |it: &Ablated| it.effects[1].stands_in_for.contains(&2);
    let same: Law = |_, kept| 2.5 * f64::from(kept.contains(&1) || kept.contains(&2));
    assert!(share("the same", &ablations(200, same, 10, 10, 440), are_paired) >= 0.8);
    let apart: Law = |_, kept| f64::from(kept.contains(&1)) + f64::from(kept.contains(&2));
    assert!(share("apart", &ablations(200, apart, 10, 10, 440), are_paired) <= 0.05);
}

struct Play {
    true_gain: f64,
    shown: f64,
    says_improved: bool,
    rules: Vec<usize>,
}

fn improvements(plays: u64, law: Law) -> Vec<Play> {
    let play = |seed| {
        let mut world = World::to_improve(seed, law, 300);
        let improved = world.improve(seed);
        assert!(
            world.tried.iter().all(|task| *task >= TASKS.div_ceil(3)),
            "a sealed task was searched"
        );
        let rules = world.rules_of(&improved.kept);
        Play {
            true_gain: world.true_gain(&rules),
            says_improved: improved.verdict() == ImprovementVerdict::Improved,
            shown: improved.claim.and_then(|it| it.lift).unwrap_or(0.0),
            rules,
        }
    };
    (0..plays).map(play).collect()
}

/// The mean true gain, after checking that the one shown is near it.
fn honest_gain(what: &str, plays: &[Play]) -> f64 {
    let mean = |of: fn(&Play) -> f64| plays.iter().map(of).sum::<f64>() / plays.len() as f64;
    let (gain, shown) = (mean(|it| it.true_gain), mean(|it| it.shown));
    println!(
        "{what}: true {:+.1}, shown {:+.1}",
        100.0 * gain,
        100.0 * shown
    );
    assert!((shown - gain).abs() <= 0.03);
    gain
}

#[test]
fn the_gain_that_is_shown_is_the_true_one() {
    assert!(honest_gain("real", &improvements(100, world::real)) > 0.16);
    assert!(honest_gain("crowded", &improvements(60, world::crowded)) > 0.07);
}

#[test]
fn where_no_edit_matters_it_rarely_says_improved() {
    let plays = improvements(100, world::inert);
    honest_gain("inert", &plays);
    assert!(share("improved", &plays, |it| it.says_improved) <= 0.05);
}

#[test]
fn edits_that_conflict_or_repeat_do_not_mislead_it() {
    let plays = improvements(60, world::conflicting);
    assert!(honest_gain("conflicting", &plays) > 0.08);
    assert!(
        share("both kept", &plays, |it| it.rules.contains(&0)
            && it.rules.contains(&1))
            <= 0.1
    );
    assert!(honest_gain("repeating", &improvements(60, world::repeating)) > 0.18);
}

#[test]
fn any_number_of_claims_on_the_same_cases_share_one_five_percent() {
    let chance = |earlier_claims| {
        let study = Study {
            earlier_claims,
            ..Study::default()
        };
        0.025 / f64::from(study.claim_family())
    };
    assert!((0..10_000).map(chance).sum::<f64>() <= 0.05);
}
