//! A run's answer, in one sentence.

use evalctl_base::text::plural;
use evalctl_record::ComparisonVerdict::{CantTell, Helped, Hurt, NoEffect};
use evalctl_record::stats::points;
use evalctl_record::{Comparison, Record, RunState};

/// Up to this many comparisons are named one by one. More are counted.
const MOST_NAMED: usize = 3;

/// Each variant's widest comparison, and any harm on one harness or in one eval that pooling would hide.
pub fn leading(record: &Record) -> Vec<&Comparison> {
    let has_overall = |it: &Comparison| {
        record
            .overall
            .iter()
            .any(|overall| overall.variant == it.variant)
    };
    let by_eval = record
        .comparisons
        .iter()
        .filter(|it| it.diagnostic.is_none() && (it.verdict == Hurt || !has_overall(it)));
    let candidates: Vec<_> = record.overall.iter().chain(by_eval).collect();
    let deciding = || candidates.iter().copied();
    let leads = |own: &&Comparison| {
        let pooled =
            deciding().find(|it| it.pooled && it.eval == own.eval && it.variant == own.variant);
        own.pooled || pooled.is_none_or(|pooled| own.verdict == Hurt && pooled.verdict != Hurt)
    };
    let mut leading: Vec<_> = deciding()
        .filter(leads)
        .filter(|comparison| comparison.lift.is_some())
        .collect();
    leading.sort_by_key(|it| {
        [Hurt, Helped, NoEffect, CantTell]
            .iter()
            .position(|&verdict| verdict == it.verdict)
    });
    leading
}

pub fn headline(record: &Record) -> String {
    let scored = (record.passed + record.failed) as usize;
    let passes = format!(
        "{} of {} passed",
        record.passed,
        plural(scored, "scored attempt")
    );
    if record.state == RunState::Running {
        // A verdict that is watched as it forms does not hold its error rate.
        let done =
            record.passed + record.failed + record.errors + record.skipped + record.cancelled;
        return format!(
            "{done} of {} done so far.",
            plural(record.total as usize, "attempt")
        );
    }
    match &leading(record)[..] {
        _ if scored == 0 => "No attempt was scored.".into(),
        _ if record.rehearsal => format!("In rehearsal, {passes}."),
        [] => format!("{passes}."),
        [only] => alone(only),
        few if few.len() <= MOST_NAMED => {
            few.iter()
                .map(|it| clause(record, it))
                .collect::<Vec<_>>()
                .join("; ")
                + "."
        }
        many => counted(many),
    }
}

fn alone(comparison: &Comparison) -> String {
    let control = comparison.control_arm;
    let variant = comparison.variant_arm;
    let counts = format!(
        "{} of {} passed, against {} of {} in the control",
        variant.passed, variant.scored, control.passed, control.scored
    );
    match comparison.verdict {
        Helped | Hurt => format!("{} {}: {counts}.", comparison.variant, comparison.verdict),
        NoEffect => format!("{} had no effect: {counts}.", comparison.variant),
        CantTell => format!(
            "Can't tell yet whether {} helps: {counts}.",
            comparison.variant
        ),
    }
}

fn clause(record: &Record, comparison: &Comparison) -> String {
    let size = points(comparison.lift.unwrap_or_default().abs()).replace('+', "");
    let mut clause = match comparison.verdict {
        Helped | Hurt => format!(
            "{} {} by {size} points",
            comparison.variant, comparison.verdict
        ),
        NoEffect => format!("{} had no effect", comparison.variant),
        CantTell => format!("{} is not clear yet", comparison.variant),
    };
    if !comparison.pooled
        && record
            .eval(&comparison.eval)
            .is_some_and(|eval| eval.harnesses.len() > 1)
    {
        clause += &format!(" on {}", comparison.harness);
    }
    if record.eval(&comparison.eval).is_none() {
        clause += " over all evals";
    } else if record.evals.len() > 1 {
        clause += &format!(" in “{}”", comparison.eval);
    }
    clause
}

fn counted(comparisons: &[&Comparison]) -> String {
    let words = [
        (Hurt, "hurt"),
        (Helped, "helped"),
        (NoEffect, "had no effect"),
        (CantTell, "can't be told yet"),
    ];
    let counts = words.into_iter().filter_map(|(verdict, words)| {
        let count = comparisons
            .iter()
            .filter(|comparison| comparison.verdict == verdict)
            .count();
        if count > 0 {
            Some(format!("{count} {words}"))
        } else {
            None
        }
    });
    format!(
        "Of {} comparisons, {}.",
        comparisons.len(),
        counts.collect::<Vec<_>>().join(", ")
    )
}
