//! Lifts and their intervals.

use evalctl_record::ComparisonVerdict::{CantTell, Helped, Hurt, NoEffect};
use evalctl_record::stats;
use evalctl_record::{CONTROL, CheckResult, Outcome, Record};

use super::made_up::{assert_near, check, comparison, concluded, counts, joined, pair, record};

#[test]
fn one_comparison_matches_newcombes_corrected_interval() {
    for ((variant, control), expected, verdict) in [
        (((56, 70), (48, 80)), [0.0428, 0.3422], Helped),
        (((9, 10), (3, 10)), [0.1013, 0.8387], Helped),
        (((4, 4), (0, 4)), [0.1455, 1.0], Helped),
        (((2, 2), (0, 2)), [-0.1344, 1.0], CantTell),
        (((3, 10), (9, 10)), [-0.8387, -0.1013], Hurt),
    ] {
        let found = comparison(pair(
            &counts(control.0, control.1),
            &counts(variant.0, variant.1),
        ));
        assert_near(found.interval.unwrap(), expected);
        assert_eq!(found.verdict, verdict);
    }
}

#[test]
fn a_rate_has_wilsons_interval() {
    for (passed, scored, expected) in [
        (81, 263, [0.2553, 0.3662]),
        (15, 148, [0.0624, 0.1605]),
        (0, 20, [0.0, 0.1611]),
        (1, 29, [0.0061, 0.1718]),
    ] {
        assert_near(stats::rate_interval(passed, scored).unwrap(), expected);
    }
    assert_eq!(stats::rate_interval(0, 0), None);
}

#[test]
fn small_samples_say_only_what_they_can() {
    let five_pairs = comparison(pair("Pffff", "PPPPP"));
    assert_eq!(five_pairs.verdict, Helped);
    assert_eq!(
        five_pairs.interval.unwrap().map(stats::points),
        ["+7", "+99"]
    );

    assert_eq!(comparison(pair("PPf", "PPP")).verdict, CantTell);

    let two_pairs = comparison(pair("ff", "PP"));
    assert_eq!(two_pairs.verdict, CantTell);
    assert_eq!(two_pairs.more_runs, Some(1));
}

#[test]
fn the_runs_still_needed_do_tell() {
    let more = comparison(pair("PPPP", "PPPP")).more_runs.unwrap() as usize;
    let all_pass = |runs| comparison(pair(&counts(runs, runs), &counts(runs, runs))).verdict;
    assert_eq!(
        [all_pass(3 + more), all_pass(4 + more)],
        [CantTell, NoEffect]
    );
}

#[test]
fn the_margin_decides_no_effect() {
    let mut wide = pair(&counts(10, 20), &counts(10, 20));
    assert_eq!(comparison(wide.clone()).verdict, CantTell);
    wide.evals[0].margin = 0.4;
    assert_eq!(comparison(wide).verdict, NoEffect);
}

#[test]
fn harnesses_are_compared_alone_and_pooled_as_one_family() {
    let rows = ["a", "b"].map(|harness| {
        [
            (harness, CONTROL, "one", "Pffff"),
            (harness, "with-skill", "one", "PPPPP"),
        ]
    });
    let found = concluded(record(rows.as_flattened())).comparisons;
    let seen: Vec<_> = found
        .iter()
        .map(|it| (it.harness.as_str(), it.pooled, it.lift, it.verdict))
        .collect();
    assert_eq!(
        seen,
        [
            ("a", false, Some(0.8), CantTell),
            ("b", false, Some(0.8), CantTell),
            ("all", true, Some(0.8), Helped)
        ]
    );
}

#[test]
fn pairing_by_case_finds_what_pooled_counts_miss() {
    let cases = [
        ("easy", 20, 20),
        ("easier", 20, 20),
        ("hard", 0, 0),
        ("harder", 0, 0),
        ("moves", 5, 16),
    ];
    let letters =
        cases.map(|(case, control, variant)| (case, counts(control, 20), counts(variant, 20)));
    let rows = letters.each_ref().map(|(case, control, variant)| {
        [
            ("agent", CONTROL, *case, control.as_str()),
            ("agent", "with-skill", *case, variant.as_str()),
        ]
    });
    let paired = comparison(record(rows.as_flattened()));
    assert_eq!((paired.lift, paired.verdict), (Some(0.11), Helped));
    assert_eq!(
        paired
            .cases
            .iter()
            .map(|case| case.lift.unwrap())
            .collect::<Vec<_>>(),
        [0.0, 0.0, 0.0, 0.0, 0.55]
    );
    assert_eq!(
        comparison(pair(&counts(45, 100), &counts(56, 100))).verdict,
        CantTell
    );
}

#[test]
fn errors_on_the_hard_case_make_no_lift() {
    let found = comparison(record(&[
        ("agent", CONTROL, "easy", "PPPPPPPPPP"),
        ("agent", "with-skill", "easy", "PPPPPPPPPP"),
        ("agent", CONTROL, "hard", "ffffffffff"),
        ("agent", "with-skill", "hard", "EEEEEEEEEf"),
    ]));
    assert_eq!((found.lift, found.verdict), (Some(0.0), CantTell));
    assert!(found.warnings[0].starts_with("the variant lost 9 tries"));
    assert!(comparison(pair("PPPPP", "PPPPE")).warnings.is_empty());
}

#[test]
fn an_arm_with_nothing_scored_has_no_lift() {
    let found = comparison(pair("PP", "EE"));
    assert_eq!(
        (found.lift, found.interval, found.verdict),
        (None, None, CantTell)
    );
}

#[test]
fn a_check_of_the_variant_alone_stays_out_of_the_lift() {
    let with_shared = |letter| {
        let mut record = pair("PPPP", "ffff");
        for attempt in record
            .attempts
            .iter_mut()
            .filter(|attempt| attempt.outcome == Outcome::Fail)
        {
            attempt.checks = vec![
                CheckResult {
                    variant_only: true,
                    ..check("loads", 'f')
                },
                check("tests", letter),
            ];
        }
        comparison(record).lift
    };
    assert_eq!(
        ['P', 'f', 's', 'E'].map(with_shared),
        [Some(0.0), Some(-1.0), Some(-1.0), None]
    );
}

#[test]
fn the_plan_knows_the_smallest_lift() {
    let detectable = |runs, until_clear| {
        let mut eval = pair("P", "P").evals.remove(0);
        eval.runs = runs;
        stats::detectable_lift(&eval, until_clear)
    };
    assert_eq!(detectable(2, false), None);
    // Only 3 of 3 against 0 of 3 tells, and (0.5 + lift / 2)^6 must reach 0.8.
    assert!((detectable(3, false).unwrap() - 0.927).abs() < 0.001);
    assert!((0.19..0.22).contains(&detectable(100, false).unwrap()));
    assert!(detectable(100, true) > detectable(100, false));
    assert!((0.006..0.007).contains(&detectable(100_000, false).unwrap()));
}

#[test]
fn two_runs_are_compared_cell_by_cell() {
    let between =
        |before: Record, after: Record| stats::compare_runs(&before.attempts, &after.attempts, 0.1);
    let found = between(pair("ffffff", "PPPPPP"), pair("Pfffff", "ffffff"));
    let seen: Vec<_> = found
        .iter()
        .map(|it| (it.variant.as_str(), it.verdict))
        .collect();
    assert_eq!(seen, [(CONTROL, CantTell), ("with-skill", Hurt)]);
    assert!(between(pair("P", "P"), record(&[("other", CONTROL, "one", "P")])).is_empty());
}

#[test]
fn any_outcomes_give_a_sound_comparison_that_mirrors() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        let mut letters = || {
            (0..random.usize(1..12))
                .map(|_| {
                    random
                        .choice("PPPfffEsc".chars().collect::<Vec<_>>())
                        .unwrap()
                })
                .collect::<String>()
        };
        let arms: [[String; 3]; 2] = std::array::from_fn(|_| std::array::from_fn(|_| letters()));
        let [found, mirrored] = [[CONTROL, "with-skill"], ["with-skill", CONTROL]].map(|names| {
            let rows = [0, 1].map(|arm| {
                [0, 1, 2].map(|case| {
                    (
                        "agent",
                        names[arm],
                        ["a", "b", "c"][case],
                        &*arms[arm][case],
                    )
                })
            });
            comparison(record(rows.as_flattened()))
        });
        let Some((lift, [low, high])) = found.lift.zip(found.interval) else {
            continue;
        };
        assert!(
            -1.0 <= low && low <= lift && lift <= high && high <= 1.0,
            "{arms:?}"
        );
        assert_eq!(
            (found.verdict == Helped, found.verdict == Hurt),
            (low > 0.0, high < 0.0)
        );
        assert_near(mirrored.interval.unwrap(), [-high, -low]);
    }
}

#[test]
fn a_variant_that_evals_share_has_one_lift_over_them_all() {
    let mut benchmark = joined(vec![pair("f", "P"); 8]);
    let found = concluded(benchmark.clone());
    assert!(
        found
            .comparisons
            .iter()
            .all(|comparison| comparison.verdict == CantTell)
    );
    let [overall] = &found.overall[..] else {
        panic!("{:?}", found.overall)
    };
    assert_eq!(
        (
            overall.verdict,
            overall.lift,
            overall.cases[7].case.as_str()
        ),
        (Helped, Some(1.0), "task 7 / one")
    );

    benchmark.settings.until_clear = true;
    assert!(concluded(benchmark).overall.is_empty());
    assert!(concluded(pair("f", "P")).overall.is_empty());
}
