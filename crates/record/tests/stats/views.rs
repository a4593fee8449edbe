//! Scores, baselines, suites and reuse in SQL.

use evalctl_record::index::Index;
use evalctl_record::store::Store;
use evalctl_record::{CheckResult, LiftMeasure, Record, ReusedFrom};
use serde_json::json;

use super::made_up::{check, concluded, joined, pair};

#[test]
fn the_views_show_scores_suites_and_reuse() {
    let mut record = joined(vec![pair("f", "f"); 2]);
    record.run_id = Record::new_id(record.timestamp);
    record.note = Some("a trial".into());
    record.settings.suite = true;
    for eval in &mut record.evals {
        eval.measure = LiftMeasure::Score;
    }
    record.attempts[0].reused_from = Some(ReusedFrom {
        lost_tries: 0,
        run_id: "earlier".into(),
        attempt: 7,
        ..ReusedFrom::default()
    });
    record.attempts[1].checks = vec![CheckResult {
        weight: Some(2.0),
        credit: Some(0.5),
        ..check("half", 'f')
    }];
    let record = concluded(record);

    let project = tempfile::tempdir().unwrap();
    let store = Store::new(project.path());
    store.create(&record).unwrap().finish(&record, "").unwrap();
    let rows = |sql: &str| {
        let mut index = Index::open(&store, &|warning| panic!("{warning}")).unwrap();
        json!(index.query(sql).unwrap().rows)
    };

    assert_eq!(
        rows("SELECT note, suite FROM runs"),
        json!([["a trial", 1]])
    );
    assert_eq!(
        rows("SELECT DISTINCT measure FROM evals"),
        json!([["score"]])
    );
    assert_eq!(
        rows("SELECT score FROM cells WHERE eval = 'task 0' ORDER BY environment"),
        json!([[0.0], [0.5]])
    );
    assert_eq!(
        rows("SELECT weight, veto, credit FROM checks"),
        json!([[2.0, 0, 0.5]])
    );
    assert_eq!(
        rows(
            "SELECT score, reused_from, reused_attempt FROM attempts WHERE attempt <= 2 ORDER BY attempt"
        ),
        json!([[0.0, "earlier", 7], [0.5, null, null]])
    );
    assert_eq!(
        rows(
            "SELECT baseline, pass_lift, score_lift, provisional, in_suite FROM comparisons ORDER BY eval"
        ),
        json!([["control", 0.0, 0.5, 1, 1], ["control", 0.0, 0.0, 0, 1]])
    );
    assert_eq!(
        rows("SELECT measure, lift, no_worse = -low, date(expires) FROM overall"),
        json!([["score", 0.25, 1, "1970-01-31"]])
    );
}
