//! The reading of diagnostic arms.

use evalctl_record::{CONTROL, DiagnosticArm, Finding};

use super::made_up::{concluded, counts, record};

/// Passes out of `runs` in the control, the variant, the control again, the placebo, the prompted
/// arm and the rule.
fn finding(runs: usize, passed: [usize; 6]) -> Finding {
    let names = [
        CONTROL,
        "with-skill",
        "again",
        "placebo",
        "prompted",
        "as-rule",
    ];
    let letters = passed.map(|passed| counts(passed, runs));
    let mut record =
        record(&[0, 1, 2, 3, 4, 5].map(|arm| ("agent", names[arm], "one", letters[arm].as_str())));
    let kinds = [
        DiagnosticArm::Control,
        DiagnosticArm::Placebo,
        DiagnosticArm::Prompted,
        DiagnosticArm::AsRule,
    ];
    for (environment, kind) in record.evals[0].environments[2..].iter_mut().zip(kinds) {
        environment.diagnostic = Some(kind);
        environment.explains = (kind != DiagnosticArm::Control).then(|| "with-skill".into());
    }
    let diagnoses = concluded(record).diagnoses;
    assert_eq!(diagnoses.len(), 1);
    diagnoses[0].finding
}

#[test]
fn the_arms_tell_a_bad_description_from_a_bad_body() {
    assert_eq!(finding(10, [0, 0, 0, 0, 10, 10]), Finding::BadDescription);
    assert_eq!(finding(10, [0, 0, 0, 0, 0, 0]), Finding::BadBody);
    assert_eq!(finding(10, [0, 10, 0, 0, 10, 10]), Finding::Works);
    assert_eq!(finding(10, [0, 10, 0, 9, 10, 10]), Finding::Placebo);
    assert_eq!(finding(10, [0, 10, 10, 0, 10, 10]), Finding::Noisy);
}

#[test]
fn thin_evidence_blames_neither() {
    assert_eq!(finding(2, [0, 0, 0, 0, 0, 0]), Finding::Unclear);
    assert_eq!(finding(5, [0, 4, 0, 0, 5, 5]), Finding::Unclear);
    assert_eq!(finding(20, [20; 6]), Finding::Unclear);
}
