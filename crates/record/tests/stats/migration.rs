//! Records of format 1, opened through the store.

use std::fs;
use std::path::Path;

use evalctl_record::ComparisonVerdict::{Helped, Hurt};
use evalctl_record::store::{LATEST, Store};
use evalctl_record::{CONTROL, CheckResult, CheckType, FORMAT, Record};
use serde_json::Value;

use super::made_up::{check, concluded, pair};

const SAMPLE: &str = "20261225T070933Z_9b890c1f-38b3-4a34-ac5a-9086ae117ec3.json";

fn sample() -> Value {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/it/records/format-1");
    serde_json::from_slice(&fs::read(folder.join(SAMPLE)).unwrap()).unwrap()
}

fn open(project: &Path) -> Record {
    Store::new(project)
        .find(LATEST, &|warning| panic!("{warning}"))
        .unwrap()
        .1
}

fn opened(stored: &Value) -> Record {
    let project = tempfile::tempdir().unwrap();
    fs::create_dir(project.path().join(".history")).unwrap();
    fs::write(
        project.path().join(".history").join(SAMPLE),
        stored.to_string(),
    )
    .unwrap();
    open(project.path())
}

#[test]
fn the_sample_gains_scores_and_both_lifts() {
    let record = opened(&sample());
    assert!(
        record
            .attempts
            .iter()
            .all(|attempt| attempt.score.is_some())
    );
    assert!(record.cells.iter().all(|cell| cell.score.is_some()));
    let comparison = &record.comparisons[0];
    let passes = comparison.pass_lift.unwrap();
    assert_eq!(
        (comparison.baseline.as_str(), comparison.no_worse),
        (CONTROL, Some(0.0))
    );
    assert_eq!(
        (Some(passes.lift), Some(passes.interval), passes.verdict),
        (comparison.lift, comparison.interval, Helped)
    );
    assert!(comparison.score_lift.unwrap().lift > 0.0);
}

#[test]
fn stored_verdicts_stand_even_where_today_would_differ() {
    let mut stored = sample();
    stored["verdict"] = "FAIL".into();
    stored["comparisons"][0]["verdict"] = "hurt".into();
    let record = opened(&stored);
    assert_eq!((record.format, record.verdict.as_str()), (1, "FAIL"));
    assert_eq!(
        (
            record.comparisons[0].verdict,
            record.comparisons[0].pass_lift.unwrap().verdict
        ),
        (Hurt, Hurt)
    );
}

#[test]
fn a_migrated_record_that_is_stored_again_opens_the_same() {
    let once = opened(&sample());
    assert_eq!(opened(&serde_json::to_value(&once).unwrap()), once);
}

/// A run of format 1 whose four attempts each pass one check, and fail one of these.
fn failing_four_ways() -> Record {
    let mut record = Record {
        format: 1,
        total: 4,
        ..pair("ff", "ff")
    };
    record.run_id = Record::new_id(record.timestamp);
    let failures = [
        (CheckType::Frozen, None),
        (CheckType::Scorer, Some(0.5)),
        (CheckType::Reward, Some(0.2)),
        (CheckType::Judge, Some(0.6)),
    ];
    for (attempt, (kind, score)) in record.attempts.iter_mut().zip(failures) {
        attempt.checks = vec![
            check("passes", 'P'),
            CheckResult {
                kind,
                score,
                ..check("fails", 'f')
            },
        ];
    }
    record
}

fn scores(record: &Record) -> Vec<f64> {
    record
        .attempts
        .iter()
        .map(|attempt| attempt.score.unwrap())
        .collect()
}

#[test]
fn frozen_is_a_veto_and_stated_scores_are_credit_in_format_1_only() {
    let mut record = failing_four_ways();
    record.migrate();
    assert_eq!(scores(&record), [0.0, 0.75, 0.6, 0.5]);

    let mut today = Record {
        format: FORMAT,
        ..failing_four_ways()
    };
    today.migrate();
    assert_eq!(scores(&concluded(today)), [0.5; 4]);
}

#[test]
fn a_killed_run_of_format_1_keeps_its_scores_through_a_resume() {
    let project = tempfile::tempdir().unwrap();
    let store = Store::new(project.path());
    let mut header = failing_four_ways();
    let attempts = std::mem::take(&mut header.attempts);
    let writer = store.create(&header).unwrap();
    for attempt in &attempts {
        writer.save_attempt(attempt).unwrap();
    }
    let killed = open(project.path());
    assert_eq!(scores(&killed), [0.0, 0.75, 0.6, 0.5]);

    // A resume writes a header of today's format, and leaves the old journal in place.
    writer.save_header(&killed).unwrap();
    assert_eq!(
        (killed.format, scores(&open(project.path()))),
        (FORMAT, scores(&killed))
    );
}
