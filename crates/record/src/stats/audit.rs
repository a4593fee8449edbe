//! Sets the judge against a person's labels, and finds the verdicts that its errors could explain.

use std::borrow::Cow;

use indexmap::IndexMap;

use super::grade::compared_value;
use super::lift::{Interval, Look, Rule, wilson};
use super::sample::{Graded, PairedCase, Sample};
use super::withheld::Sides;
use super::{ends, points};
use crate::{
    Agreement, Attempt, ComparisonVerdict, JudgesCompared, Label, LiftMeasure, Outcome, Record,
};

/// The normal distribution's two-sided 5% point.
const CRITICAL: f64 = 1.96;

pub(super) fn agreement(record: &Record) -> Vec<Agreement> {
    let mut arms: IndexMap<_, Agreement> = IndexMap::new();
    for (attempt, check) in record.judged_checks() {
        let Some(agrees) = Label::agrees(&record.labels, attempt, check) else {
            continue;
        };
        let arm = arms
            .entry((&attempt.eval, attempt.arm()))
            .or_insert_with(|| Agreement {
                eval: attempt.eval.clone(),
                harness: attempt.harness.clone(),
                environment: attempt.environment.clone(),
                ..Agreement::default()
            });
        arm.labelled += 1;
        match (agrees, check.outcome) {
            (true, _) => arm.agreed += 1,
            (false, Outcome::Pass) => arm.too_kind += 1,
            (false, _) => arm.too_harsh += 1,
        }
        arm.interval = wilson(arm.agreed, arm.labelled).map_or([0.0, 1.0], ends);
    }
    arms.into_values().collect()
}

/// `None` unless some labelled check was decided anew.
pub fn compare_judges(earlier: &Record, now: &Record) -> Option<JudgesCompared> {
    let mut compared = JudgesCompared::default();
    let mut differing = 0;
    for (attempt, check) in now.judged_checks().filter(|(_, it)| !it.not_redone) {
        let mut before = earlier.judged_checks();
        let Some((_, then)) =
            before.find(|(it, own)| it.id == attempt.id && own.name == check.name)
        else {
            continue;
        };
        let [Some(agreed_then), Some(agrees)] =
            [then, check].map(|check| Label::agrees(&now.labels, attempt, check))
        else {
            continue;
        };
        compared
            .earlier_judge
            .clone_from(&then.judge.as_ref()?.model);
        compared.judge.clone_from(&check.judge.as_ref()?.model);
        compared.labelled += 1;
        compared.earlier_agreed += u32::from(agreed_then);
        compared.agreed += u32::from(agrees);
        differing += u32::from(agreed_then != agrees);
    }
    // This is McNemar's test, with the correction for continuity.
    let lead = f64::from(compared.agreed.abs_diff(compared.earlier_agreed));
    compared.is_clear = lead - 1.0 > CRITICAL * f64::from(differing).sqrt();
    (compared.labelled > 0).then_some(compared)
}

/// By how much the judge raises one arm's mean, as the labelled attempts estimate it.
#[derive(Default)]
struct Bias {
    mean: f64,
    variance: f64,
}

impl Bias {
    fn of<'a>(
        sample: &'a Sample,
        arm: impl Fn(&'a PairedCase) -> &'a Vec<Graded<'a>>,
        labels: &[Label],
    ) -> Bias {
        let (mut scored, mut judged) = (0.0, 0.0);
        let mut errors = Vec::new();
        for case in &sample.cases {
            for graded in arm(case)
                .iter()
                .filter(|it| it.value(case.measure).is_some())
            {
                let mut checks = graded.attempt.checks.iter();
                scored += 1.0;
                judged += f64::from(u8::from(checks.any(|it| it.judge_said_yes().is_some())));
                errors.extend(error_of(graded.attempt, case.measure, labels));
            }
        }
        if errors.is_empty() {
            return Bias::default();
        }
        let count = errors.len() as f64;
        let mean = errors.iter().sum::<f64>() / count;
        // The spread is taken around 0, so that a few equal errors do not look certain.
        let spread = errors.iter().map(|error| error * error).sum::<f64>() / count;
        // Nothing is uncertain about the attempts that were labelled.
        let unlabelled = 1.0 - count / judged;
        let share = judged / scored;
        Bias {
            mean: share * mean,
            variance: share * share * unlabelled * spread / count,
        }
    }
}

/// An attempt's value by the judge, less its value by the labels. `None` if it has no label.
fn error_of(attempt: &Attempt, measure: LiftMeasure, labels: &[Label]) -> Option<f64> {
    let mut mended = Cow::Borrowed(attempt);
    let (mut judged, mut labelled) = (0.0, 0.0);
    for (index, check) in attempt.checks.iter().enumerate() {
        judged += f64::from(u8::from(check.judge_said_yes().is_some()));
        let Some(agrees) = Label::agrees(labels, attempt, check) else {
            continue;
        };
        labelled += 1.0;
        if !agrees {
            let own = &mut mended.to_mut().checks[index];
            own.credit = None;
            own.outcome = match check.outcome {
                Outcome::Pass => Outcome::Fail,
                _ => Outcome::Pass,
            };
        }
    }
    if labelled == 0.0 {
        return None;
    }
    if let Cow::Owned(mended) = &mut mended {
        let mut deciding = mended.checks.iter().filter(|check| !check.advisory);
        let passes = deciding.all(|check| check.outcome == Outcome::Pass);
        mended.outcome = if passes { Outcome::Pass } else { Outcome::Fail };
    }
    let error = compared_value(attempt, measure)? - compared_value(&mended, measure)?;
    Some(match measure {
        LiftMeasure::Pass => error,
        // The checks with no label are taken to be wrong as often as those with one.
        LiftMeasure::Score => (error * judged / labelled).clamp(-1.0, 1.0),
    })
}

/// Why the judge's errors leave `look` in doubt, if they do. The interval is moved by the errors
/// that the labels show, and widened by how little the labels say of the other attempts.
pub(super) fn objection(
    sample: &Sample,
    rule: &Rule,
    look: &Look,
    labels: &[Label],
    [baseline, candidate]: Sides,
) -> Option<String> {
    if labels.is_empty() || look.verdict == ComparisonVerdict::CantTell {
        return None;
    }
    let of_baseline = Bias::of(sample, |case| &case.baseline, labels);
    let of_candidate = Bias::of(sample, |case| &case.candidate, labels);
    let shift = of_candidate.mean - of_baseline.mean;
    let doubt = CRITICAL * (of_baseline.variance + of_candidate.variance).sqrt();
    let lift = look.estimate.lift();
    let mended = Interval {
        low: lift - shift - (lift - look.interval.low).hypot(doubt),
        high: lift - shift + (look.interval.high - lift).hypot(doubt),
    };
    if rule.read(mended) == look.verdict {
        return None;
    }
    Some(format!(
        "the judge's errors could explain it: against the labels, it is off by {} points in \
         {candidate} and {} in {baseline}. Label more, or run `evalctl rescore` with another \
         --judge or a clearer question",
        points(of_candidate.mean),
        points(of_baseline.mean),
    ))
}
