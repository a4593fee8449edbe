//! One comparison in words: its own line, and what must be read with it.

use evalctl_base::text::{plural, some_of};
use evalctl_record::{
    Comparison, ComparisonVerdict, Lift, LiftMeasure, Record, Regression, StopCause, ToTell,
};
use indexmap::IndexMap;

use super::names::{ArmNames, is_overall};
use crate::note::Note;
use crate::page::Tone;
use crate::text::{points, usd};

/// Leads the line of a comparison that rests on reused attempts.
pub const PROVISIONAL: &str = "(provisional) ";

/// Stands in the place of a verdict that is withheld.
pub const WITHHELD: &str = "no verdict";

/// A list of cases names this many, and counts the rest.
const MOST_CASES: usize = 6;

/// `with-rule helped: +100 points (95% interval +24 to +100)`, with its details.
pub fn comparison_note(record: &Record, comparison: &Comparison) -> Note {
    let names = ArmNames::of(record, comparison);
    let mut subject = names.variant(comparison);
    if is_overall(record, comparison) {
        subject += " over all evals";
    }
    if comparison.provisional.is_some() {
        subject.insert_str(0, PROVISIONAL);
    }
    if let Some(cause) = &comparison.withheld {
        let text = format!("{WITHHELD}{}", names.against(comparison));
        let mut note = Note::new(subject, text, Tone::Unsure);
        note.details.push(cause.clone());
        return note;
    }
    if let Some(note) = gate_note(&subject, comparison) {
        return note;
    }
    let is_detail =
        comparison.in_suite || comparison.likely_chance || comparison.diagnostic.is_some();
    Note {
        subject,
        text: own_line(names, comparison),
        tone: if is_detail {
            Tone::Plain
        } else {
            comparison.verdict.into()
        },
        details: details(record, comparison),
        attempts: Vec::new(),
        verdict: Some(comparison.verdict),
    }
}

/// A regression gate asks whether a case broke, so that comes before the lift.
fn gate_note(subject: &str, comparison: &Comparison) -> Option<Note> {
    let Regression { broken, unsettled } = comparison.regression.as_ref()?;
    let lift = lift_with_interval(comparison.lift?, comparison.interval?);
    let (text, tone) = if !broken.is_empty() {
        let count = plural(broken.len(), "case");
        (
            format!("broke {count}: {}", some_of(broken, MOST_CASES)),
            ComparisonVerdict::Hurt.into(),
        )
    } else if comparison.verdict.has_direction() {
        return None;
    } else {
        ("no case was shown to be broken".to_owned(), Tone::Plain)
    };
    let mut note = Note::new(subject, text, tone);
    note.details = comparison.warnings.clone();
    note.details.push(format!(
        "over the first two runs of each case, {lift}; --runs N measures that better"
    ));
    if !unsettled.is_empty() {
        note.tone = if broken.is_empty() {
            Tone::Unsure
        } else {
            note.tone
        };
        let names = some_of(unsettled, MOST_CASES);
        note.details.push(format!(
            "it still did worse in {names}, but chance could explain that"
        ));
    }
    Some(note)
}

fn own_line(names: ArmNames, comparison: &Comparison) -> String {
    let verdict = comparison.verdict;
    let (Some(lift), Some(interval)) = (comparison.lift, comparison.interval) else {
        let against = names.against(comparison);
        return format!("{verdict}{against}: no case was scored on both sides");
    };
    let mut line = format!("{verdict}: {}", lift_with_interval(lift, interval));
    line += &terms(names, comparison);
    if let Some(remark) = stopping_remark(comparison) {
        line += &format!("; {remark}");
    }
    if comparison.in_suite {
        line += "; a part of the suite, which decides nothing by itself";
    }
    if comparison.likely_chance {
        line += "; likely chance among this many evals, so it fails no run";
    }
    line
}

/// ` in mean score against BASELINE`, without what is usual: the pass rate, and the control.
pub fn terms(names: ArmNames, comparison: &Comparison) -> String {
    let measure = match comparison.measure {
        LiftMeasure::Pass => "",
        LiftMeasure::Score => " in mean score",
    };
    format!("{measure}{}", names.against(comparison))
}

fn details(record: &Record, comparison: &Comparison) -> Vec<String> {
    let mut details = comparison.warnings.clone();
    if comparison.in_suite || comparison.diagnostic.is_some() {
        return details;
    }
    details.extend(disagreement(comparison));
    details.extend(at_worst(comparison));
    if comparison.verdict == ComparisonVerdict::CantTell && comparison.lift.is_some() {
        details.push(how_to_tell(record, comparison));
    }
    if is_overall(record, comparison)
        && let Some(across) = comparison.across_tasks
    {
        details.push(format!(
            "that interval is for these tasks; for other tasks like them, {}",
            reading(across)
        ));
    }
    details.extend(cases_that_cannot_tell(comparison));
    details
}

/// `+24 to +100`.
pub fn interval_range([low, high]: [f64; 2]) -> String {
    format!("{} to {}", points(low), points(high))
}

fn lift_with_interval(lift: f64, interval: [f64; 2]) -> String {
    format!(
        "{} points (95% interval {})",
        points(lift),
        interval_range(interval)
    )
}

fn reading(lift: Lift) -> String {
    format!(
        "{}: {}",
        lift.verdict,
        lift_with_interval(lift.lift, lift.interval)
    )
}

pub fn measure_name(measure: LiftMeasure) -> &'static str {
    match measure {
        LiftMeasure::Pass => "pass rate",
        LiftMeasure::Score => "mean score",
    }
}

/// What keeps a verdict from being taken as it stands.
pub fn qualifiers(comparison: &Comparison) -> Vec<&'static str> {
    let mut qualifiers = Vec::new();
    if let Some(gate) = &comparison.regression {
        qualifiers.push(if gate.broken.is_empty() {
            "no case shown broken"
        } else {
            "broke cases"
        });
    }
    if comparison.provisional.is_some() {
        qualifiers.push("provisional");
    }
    if comparison.likely_chance {
        qualifiers.push("likely chance");
    }
    if comparison.in_suite {
        qualifiers.push("part of the suite");
    }
    qualifiers
}

/// `helped`, or that there is no verdict.
pub fn verdict_word(comparison: &Comparison) -> String {
    match comparison.withheld {
        Some(_) => WITHHELD.to_owned(),
        None => comparison.verdict.to_string(),
    }
}

/// The verdict for a cell of a table: `helped`, or `(provisional) helped`.
pub fn verdict_label(comparison: &Comparison) -> String {
    let qualifiers = qualifiers(comparison);
    if qualifiers.is_empty() {
        return verdict_word(comparison);
    }
    format!("({}) {}", qualifiers.join(", "), verdict_word(comparison))
}

/// Where `--until-clear` left it.
pub fn stopping_remark(comparison: &Comparison) -> Option<String> {
    let stopping = comparison.stopping?;
    let rounds = format!(
        "{} of {}",
        stopping.rounds,
        plural(stopping.cap as usize, "round")
    );
    if stopping.reason == StopCause::Unlikely {
        return Some(format!(
            "stopped after {rounds}, as the rest were unlikely to tell more"
        ));
    }
    Some(format!("after {rounds}"))
}

fn disagreement(comparison: &Comparison) -> Option<String> {
    if !comparison.lifts_disagree {
        return None;
    }
    let (other_measure, other_lift) = match comparison.measure {
        LiftMeasure::Pass => (LiftMeasure::Score, comparison.score_lift?),
        LiftMeasure::Score => (LiftMeasure::Pass, comparison.pass_lift?),
    };
    Some(format!(
        "the {} decides, and the {} disagrees with it; by that measure, {}",
        measure_name(comparison.measure),
        measure_name(other_measure),
        reading(other_lift)
    ))
}

/// `at worst 4 points worse`. A variant that helped cannot be worse.
pub fn at_worst(comparison: &Comparison) -> Option<String> {
    let loss = comparison.no_worse?;
    if loss <= 0.0 {
        return None;
    }
    Some(format!(
        "at worst {} points worse",
        points(loss).trim_start_matches('+')
    ))
}

/// The flag that would give a verdict, with the attempts and the cost that it adds.
pub fn how_to_tell(record: &Record, comparison: &Comparison) -> String {
    if record.study.is_some() {
        return "a study with a larger --budget-attempts may tell".to_owned();
    }
    let Some(to_tell) = to_tell(record, comparison) else {
        return "add cases on which the arms differ, as more runs of these are unlikely to tell"
            .to_owned();
    };
    let cost = match to_tell.usd {
        Some(cost) => format!("and about {}", usd(cost)),
        None => "at an unknown cost".to_owned(),
    };
    format!(
        "try --runs {} to tell, which adds {} {cost}",
        to_tell.runs,
        plural(to_tell.attempts as usize, "attempt")
    )
}

fn to_tell(record: &Record, comparison: &Comparison) -> Option<ToTell> {
    if comparison.to_tell.is_some() {
        return comparison.to_tell;
    }
    // A record of format 1 holds only the number of further runs.
    let more_runs = comparison.more_runs?;
    let mut runs = 0;
    let mut attempts_in_a_run = 0;
    for eval in &record.evals {
        let is_compared = eval.name == comparison.eval
            || (is_overall(record, comparison) && eval.environment(&comparison.variant).is_some());
        if is_compared {
            runs = runs.max(eval.runs);
            attempts_in_a_run += eval.arms().len() * eval.cases.len();
        }
    }
    if let Some(stopping) = comparison.stopping {
        runs = stopping.rounds;
    }
    Some(ToTell {
        runs: runs.saturating_add(more_runs),
        attempts: attempts_in_a_run as u64 * u64::from(more_runs),
        usd: None,
    })
}

fn cases_that_cannot_tell(comparison: &Comparison) -> Vec<String> {
    // With one case, the counts of the two arms say this already.
    if comparison.cases.is_empty() {
        return Vec::new();
    }
    let ran_once = comparison
        .cases
        .iter()
        .all(|case| case.variant_arm.scored <= 1);
    let caution = if ran_once {
        " (one run of each says little)"
    } else {
        ""
    };
    let mut lines = Vec::new();
    for (cases, outcome) in [
        (&comparison.always_pass, "passed"),
        (&comparison.always_fail, "failed"),
    ] {
        if !cases.is_empty() {
            lines.push(format!(
                "{} cannot tell the arms apart, as both always {outcome}{caution}",
                case_list(cases)
            ));
        }
    }
    lines
}

/// `no change in cases 2, 3; +100 points in case 1`. The worst come first, so that none hides
/// behind the rest.
pub fn case_lifts(comparison: &Comparison) -> Option<String> {
    let mut measured: Vec<(f64, &str)> = Vec::new();
    for case in &comparison.cases {
        if let Some(lift) = case.lift {
            measured.push((lift, &case.case));
        }
    }
    if measured.len() <= 1 {
        return None;
    }
    measured.sort_by(|(a, _), (b, _)| a.total_cmp(b));

    let mut by_change: IndexMap<String, Vec<&str>> = IndexMap::new();
    for (lift, case) in measured {
        let change = if lift == 0.0 {
            "no change".to_owned()
        } else {
            format!("{} points", points(lift))
        };
        by_change.entry(change).or_default().push(case);
    }
    let groups: Vec<_> = by_change
        .iter()
        .map(|(change, cases)| format!("{change} in {}", case_list(cases)))
        .collect();
    Some(groups.join("; "))
}

fn case_list(cases: &[impl AsRef<str>]) -> String {
    let noun = if cases.len() == 1 { "case" } else { "cases" };
    format!("{noun} {}", some_of(cases, MOST_CASES))
}
