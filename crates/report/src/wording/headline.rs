//! The one sentence that a result opens with: what was found, and what to do about it.

use evalctl_base::text::plural;
use evalctl_record::ComparisonVerdict::{CantTell, Helped, Hurt, NoEffect};
use evalctl_record::{
    Comparison, EvalInfo, LiftMeasure, Provisional, Reason, ReasonKind, Record, RunState, Verdict,
};
use jiff::Timestamp;

use super::comparison::{at_worst, how_to_tell, measure_name};
use super::names::{ArmNames, has_usual_baseline, is_overall};
use crate::note::Note;
use crate::page::Tone;
use crate::text::percent;

/// Up to this many comparisons are named one by one. More are counted.
const MOST_NAMED: usize = 2;

/// Keeps a loss that equals the gate from missing it by a rounding error.
const SLACK: f64 = 1e-9;

/// The answer for the whole run. It reads no attempts, so a record without them will do.
pub fn run_headline(record: &Record) -> Note {
    let mut headline = match super::StudyWords::of(record) {
        Some(words) => words.headline,
        None => headline_of_what_ran(record),
    };
    if let Some(share) = record.share_that_ran() {
        headline.text = format!("Only {share}. {}", headline.text);
    }
    if let Some(left_out) = super::server::servers_left_out(&record.evals) {
        headline.text = format!("{} {left_out}", headline.text);
    }
    headline
}

fn headline_of_what_ran(record: &Record) -> Note {
    let scored = (record.passed + record.failed) as usize;
    let passes = format!(
        "{} of {} passed",
        record.passed,
        plural(scored, "scored attempt")
    );
    let text = if record.state == RunState::Running {
        // A verdict that is watched as it forms does not hold its error rate.
        let done =
            record.passed + record.failed + record.errors + record.skipped + record.cancelled;
        format!(
            "{done} of {} done so far.",
            plural(record.total as usize, "attempt")
        )
    } else if let Some(headline) = without_verdict(record, None) {
        return headline;
    } else if scored == 0 {
        "No attempt was scored.".to_owned()
    } else if record.rehearsal {
        format!("In rehearsal, {passes}.")
    } else if let Some(headline) = of_gates(&Vec::from_iter(&record.comparisons)) {
        return headline;
    } else if let Some(headline) = headline_of(record, &deciding(record)) {
        return headline;
    } else {
        format!("{passes}.")
    };
    Note::new("", text, Tone::Strong)
}

/// The answer for one eval, unless it compares nothing or leaves its verdict to a suite.
pub fn eval_headline(record: &Record, eval: &EvalInfo) -> Option<Note> {
    if record.rehearsal || record.state == RunState::Running {
        return None;
    }
    if let Some(headline) = without_verdict(record, Some(eval)) {
        return Some(headline);
    }
    let own: Vec<_> = record
        .comparisons
        .iter()
        .filter(|comparison| comparison.eval == eval.name && !comparison.in_suite)
        .collect();
    of_gates(&own).or_else(|| headline_of(record, &own))
}

/// What regression gates found, unless a clear lift says more than that no case broke.
fn of_gates(comparisons: &[&Comparison]) -> Option<Note> {
    let gates = comparisons.iter().filter_map(|it| it.regression.as_ref());
    gates.clone().next()?;
    let text = match gates.map(|gate| gate.broken.len()).sum() {
        0 if comparisons.iter().any(|it| it.verdict.has_direction()) => return None,
        0 => "No case was shown to be broken by the change.".to_owned(),
        count => format!(
            "The change broke {}: mend it, or undo it.",
            plural(count, "case")
        ),
    };
    Some(Note::new("", text, Tone::Strong))
}

/// Why a verdict of the run, or of one eval, is withheld. That comes before any finding.
fn without_verdict(record: &Record, eval: Option<&EvalInfo>) -> Option<Note> {
    let reason = record.reasons.iter().find(|reason| {
        reason.kind == ReasonKind::Withheld
            && eval.is_none_or(|eval| reason.eval.as_ref() == Some(&eval.name))
    })?;
    let mut text = reason.message.as_str();
    if let Some(name) = &reason.eval
        && (eval.is_some() || record.evals.len() == 1)
    {
        text = text.strip_prefix(&format!("{name}: ")).unwrap_or(text);
    }
    let text = match text.strip_prefix("no ") {
        Some(rest) => format!("No {rest}."),
        None => format!("{text}."),
    };
    Some(Note::new("", text, Tone::Unsure))
}

/// The comparisons that the run's headline speaks of, the gravest first.
pub fn leading(record: &Record) -> Vec<&Comparison> {
    widest(&deciding(record))
}

/// Those over all evals, and an eval's own where none of those covers it or it shows harm.
fn deciding(record: &Record) -> Vec<&Comparison> {
    let mut deciding: Vec<_> = record.overall.iter().collect();
    for own in &record.comparisons {
        let is_covered = record
            .overall
            .iter()
            .any(|overall| same_environments(overall, own));
        if !own.in_suite && (!is_covered || shows_harm(own)) {
            deciding.push(own);
        }
    }
    deciding
}

/// A pooled comparison speaks for its harnesses, but must not hide harm on one of them.
fn widest<'a>(comparisons: &[&'a Comparison]) -> Vec<&'a Comparison> {
    let mut widest = Vec::new();
    for &own in comparisons {
        let pooled = comparisons
            .iter()
            .find(|other| other.pooled && other.eval == own.eval && same_environments(other, own));
        let is_spoken_for = match pooled {
            Some(pooled) if !own.pooled => shows_harm(pooled) || !shows_harm(own),
            _ => false,
        };
        if !is_spoken_for && own.lift.is_some() && own.diagnostic.is_none() {
            widest.push(own);
        }
    }
    // The advice is about the first, so of several that helped or hurt it must be the one that did most.
    let size = |it: &Comparison| {
        let clear = it.lift.filter(|_| it.verdict.has_direction());
        clear.map_or(0.0, f64::abs)
    };
    widest.sort_by(|a, b| {
        let by_size = size(b).total_cmp(&size(a));
        Conclusion::of(a).cmp(&Conclusion::of(b)).then(by_size)
    });
    widest
}

fn same_environments(a: &Comparison, b: &Comparison) -> bool {
    a.variant == b.variant && a.baseline == b.baseline
}

fn shows_harm(comparison: &Comparison) -> bool {
    Conclusion::of(comparison) == Conclusion::Hurt
}

/// What a comparison found, in the order in which a reader should hear of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Conclusion {
    Hurt,
    Helped,
    HurtByChance,
    CantTell,
    NoEffect,
}

impl Conclusion {
    fn of(comparison: &Comparison) -> Self {
        match comparison.verdict {
            Hurt if comparison.likely_chance => Self::HurtByChance,
            Hurt => Self::Hurt,
            Helped => Self::Helped,
            CantTell => Self::CantTell,
            NoEffect => Self::NoEffect,
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Hurt => "hurt",
            Self::Helped => "helped",
            Self::HurtByChance => "hurt, likely by chance",
            Self::CantTell => "can't be judged yet",
            Self::NoEffect => "made no difference",
        }
    }
}

/// One sentence for these comparisons, or `None` if none of them has a lift.
pub fn headline_of(record: &Record, comparisons: &[&Comparison]) -> Option<Note> {
    let withheld = comparisons
        .iter()
        .filter(|it| it.diagnostic.is_none())
        .find_map(|it| it.withheld.as_ref());
    if let Some(cause) = withheld {
        return Some(Note::new("", format!("No verdict: {cause}."), Tone::Unsure));
    }
    let leading = widest(comparisons);
    let gravest = *leading.first()?;
    let mut found = if leading.len() <= MOST_NAMED {
        let clauses: Vec<_> = leading.iter().map(|it| clause(record, it)).collect();
        clauses.join("; ")
    } else {
        format!(
            "{}; for example, {}",
            counted(&leading),
            clause(record, gravest)
        )
    };
    // Only a word of ours may be capitalised, since a variant's name must stay as it is written.
    if gravest.verdict == CantTell && leading.len() <= MOST_NAMED {
        found.replace_range(..1, "C");
    }
    let advice = advice(record, gravest, leading.len() == 1);
    let mut headline = Note::new("", format!("{found}: {advice}."), Tone::Strong);
    // A sentence with several verdicts must not vouch for any one of them in an analysis.
    if leading.len() == 1 {
        headline.verdict = Some(gravest.verdict);
    }

    let reused = leading
        .iter()
        .filter_map(|comparison| comparison.provisional);
    if let Some(first_to_expire) = reused.min_by_key(|provisional| provisional.expires) {
        let now = Timestamp::now();
        let label = if first_to_expire.has_expired(now) {
            "Provisional, and expired: "
        } else {
            "Provisional: "
        };
        headline.text.insert_str(0, label);
        headline.details.push(reuse(record, first_to_expire, now));
    }
    Some(headline)
}

/// `with-rule helped (pass rate from 0% with the control to 100%)`.
fn clause(record: &Record, comparison: &Comparison) -> String {
    let names = ArmNames::of(record, comparison);
    let variant = names.variant(comparison);
    let mut clause = match Conclusion::of(comparison) {
        Conclusion::CantTell => format!("can't tell yet whether {variant} helps"),
        conclusion => format!("{variant} {}", conclusion.verb()),
    };
    if is_overall(record, comparison) {
        clause += if record.settings.suite {
            " over the suite"
        } else {
            " over all evals"
        };
    } else if record.evals.len() > 1 {
        clause += &format!(" in “{}”", comparison.eval);
    }
    let [before, after] =
        figures(comparison).map(|figure| figure.map_or("unknown".into(), percent));
    // Variants are often named `with-` something.
    let baseline = names.baseline(comparison);
    let joint = if baseline.starts_with("with") {
        "in"
    } else {
        "with"
    };
    let measure = measure_name(comparison.measure);
    format!("{clause} ({measure} from {before} {joint} {baseline} to {after})")
}

/// The baseline's figure and the variant's, in the measure that decides.
fn figures(comparison: &Comparison) -> [Option<f64>; 2] {
    let lift = match comparison.measure {
        LiftMeasure::Pass => comparison.pass_lift,
        LiftMeasure::Score => comparison.score_lift,
    };
    match lift {
        Some(lift) => [Some(lift.baseline), Some(lift.variant)],
        // A record of format 1 holds only the counts.
        None => [comparison.control_arm.rate(), comparison.variant_arm.rate()],
    }
}

/// `Of 5 comparisons, 1 hurt, 4 helped`. They come sorted by conclusion.
fn counted(comparisons: &[&Comparison]) -> String {
    let counts: Vec<_> = comparisons
        .chunk_by(|a, b| Conclusion::of(a) == Conclusion::of(b))
        .map(|alike| format!("{} {}", alike.len(), Conclusion::of(alike[0]).verb()))
        .collect();
    format!(
        "Of {} comparisons, {}",
        comparisons.len(),
        counts.join(", ")
    )
}

/// What to do. Whatever casts doubt on a verdict comes before acting on it.
fn advice(record: &Record, comparison: &Comparison, is_alone: bool) -> String {
    let reasons = reasons_about(record, comparison);
    if reasons
        .iter()
        .any(|reason| reason.kind == ReasonKind::LeftOut)
    {
        return "run what was left out before you act on it".to_owned();
    }
    if reasons
        .iter()
        .any(|reason| reason.kind.verdict() == Verdict::Error)
    {
        return "some attempts were not scored, so finish the run before you act on it".to_owned();
    }
    let conclusion = Conclusion::of(comparison);
    if conclusion != Conclusion::Helped
        && is_within_max_loss(record, comparison)
        && let Some(at_worst) = at_worst(comparison)
    {
        return format!("it is {at_worst}, which gate.max_loss allows");
    }
    let names = ArmNames::of(record, comparison);
    let variant = names.variant(comparison);
    let baseline = names.baseline(comparison);
    let it = if is_alone { "it" } else { &variant };
    let misses_a_gate = reasons.iter().any(|reason| {
        matches!(
            reason.kind,
            ReasonKind::MinLift | ReasonKind::MinPassRate | ReasonKind::MaxLoss
        )
    });
    match conclusion {
        // The figure that decides may hide what the other one shows, as a pass rate of 0 hides a
        // better score.
        _ if comparison.lifts_disagree => {
            "the pass rate and the score disagree, so read both before you act on it".to_owned()
        }
        Conclusion::CantTell => how_to_tell(record, comparison),
        _ if comparison.provisional.is_some() => "confirm it on fresh attempts".to_owned(),
        _ if !comparison.warnings.is_empty() => "read its warning before you act on it".to_owned(),
        Conclusion::HurtByChance => "run that eval by itself before you act on it".to_owned(),
        Conclusion::Hurt if has_usual_baseline(comparison) => format!("fix {it} or leave it out"),
        Conclusion::Hurt => format!("prefer {baseline} to {variant}"),
        _ if misses_a_gate => "a gate is not met, so see by how much it is missed".to_owned(),
        Conclusion::Helped if has_usual_baseline(comparison) => format!("keep {it}"),
        Conclusion::Helped => format!("prefer {variant} to {baseline}"),
        Conclusion::NoEffect => "choose the cheaper or simpler of the two".to_owned(),
    }
}

/// The reasons of the comparison's eval and of the run as a whole.
fn reasons_about<'a>(record: &'a Record, comparison: &Comparison) -> Vec<&'a Reason> {
    let is_overall = is_overall(record, comparison);
    let mut reasons = Vec::new();
    for reason in &record.reasons {
        let is_its = is_overall
            || reason
                .eval
                .as_ref()
                .is_none_or(|eval| *eval == comparison.eval);
        // Gates are about the planned comparisons only.
        let applies = !comparison.after_the_fact || reason.kind.verdict() == Verdict::Error;
        if is_its && applies {
            reasons.push(reason);
        }
    }
    reasons
}

fn is_within_max_loss(record: &Record, comparison: &Comparison) -> bool {
    if comparison.after_the_fact {
        return false;
    }
    // In a suite, the strictest gate of its evals holds.
    let is_suite = record.settings.suite && is_overall(record, comparison);
    let gated = record.evals.iter().filter(|eval| {
        eval.name == comparison.eval
            || (is_suite && eval.environment(&comparison.variant).is_some())
    });
    let max_loss = gated.filter_map(|eval| eval.gate.max_loss).reduce(f64::min);
    match (comparison.no_worse, max_loss) {
        (Some(loss), Some(max_loss)) => loss <= max_loss + SLACK,
        _ => false,
    }
}

/// What a provisional verdict reused, how long it holds, and how to make it final.
fn reuse(record: &Record, provisional: Provisional, now: Timestamp) -> String {
    const SECONDS_IN_A_DAY: f64 = 24.0 * 60.0 * 60.0;
    let age = match (provisional.age_seconds / SECONDS_IN_A_DAY) as usize {
        0 => "less than a day".to_owned(),
        days => plural(days, "day"),
    };
    let expires = if provisional.has_expired(now) {
        "expired"
    } else {
        "expires"
    };
    let confirm = match &record.confirm_command {
        Some(command) => format!("run `{command}`"),
        None => "run it again without --reuse".to_owned(),
    };
    format!(
        "It rests on reused attempts, of which the oldest was {age} old, and {expires} on {}. \
         To confirm it, {confirm}.",
        provisional.expires.strftime("%Y-%m-%d")
    )
}
