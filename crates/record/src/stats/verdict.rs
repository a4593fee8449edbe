//! The rules that decide `PASS`, `FAIL` or `ERROR`.

use evalctl_base::text::plural;
use indexmap::{IndexMap, IndexSet};

use super::comparisons::Compared;
use super::design::{ArmAt, Planned};
use super::results::Results;
use super::words::{percent, points};
use crate::{
    ArmId, Attempt, Cause, ComparisonVerdict, CutShort, EnvironmentInfo, GateInfo, LiftMeasure,
    Outcome, Reason, ReasonKind, Record, Role, Verdict,
};

/// Keeps 7 of 10 from missing a gate of 0.7 by a rounding error.
const SLACK: f64 = 1e-9;

/// A rule that applied, and the cause as a sentence.
type Found = (ReasonKind, String);

pub fn gravest<'a>(reasons: impl IntoIterator<Item = &'a Reason>) -> Verdict {
    reasons
        .into_iter()
        .map(|reason| reason.kind.verdict())
        .max()
        .unwrap_or(Verdict::Pass)
}

/// The reasons that belong to no one eval. `missing` counts the attempts whose absence no eval's
/// reason explains.
pub fn run_reasons(record: &Record, missing: usize) -> Vec<Reason> {
    let reason = |kind, message| Reason {
        kind,
        eval: None,
        message,
    };
    let mut reasons = Vec::new();
    if record
        .attempts
        .iter()
        .all(|attempt| attempt.outcome == Outcome::Skipped)
    {
        reasons.push(reason(ReasonKind::NothingRan, "no attempt ran".to_owned()));
    }
    if missing > 0 {
        reasons.push(reason(
            ReasonKind::Unfinished,
            format!("{} did not finish", plural(missing, "planned attempt")),
        ));
    }
    // What is left was never tried, so the run cannot pass, whatever the rest would add up to.
    let cut = record
        .attempts
        .iter()
        .filter(|attempt| attempt.cause == Some(Cause::FailFast))
        .count();
    if cut > 0 {
        let message = format!(
            "--fail-fast stopped the run at a failure, and skipped {}",
            plural(cut, "attempt")
        );
        reasons.push(reason(ReasonKind::FailFast, message));
    }
    reasons
}

/// For an eval under `--until-clear` that lacks attempts of a round that was due.
pub fn stopped_too_soon(eval: &str, cut_short: Option<&CutShort>) -> Reason {
    let mut message = format!("{eval}: the run stopped before --until-clear was done");
    if let Some(cut_short) = cut_short {
        message += &format!(" ({})", cut_short.reason);
    }
    Reason {
        kind: ReasonKind::Unfinished,
        eval: Some(eval.to_owned()),
        message,
    }
}

/// The reasons of one eval, but for those that a suite gives in its place.
pub fn eval_reasons(results: &Results, eval: usize, compared: &[Compared]) -> Vec<Reason> {
    let design = results.design;
    let info = &design.evals[eval];
    let mut found = unscored(results, eval);
    let is_explained = is_incomplete(results, eval);
    let deciding = compared
        .iter()
        .filter(|compared| compared.planned.decides());
    found.extend(deciding.filter_map(|compared| of_comparison(compared, is_explained)));

    for (arm, id) in design.arms[eval].iter().enumerate() {
        let role = info.environment(&id.environment).map(EnvironmentInfo::role);
        if role == Some(Role::Diagnostic) {
            continue;
        }
        let result = ArmResult::of(id, results.needed(ArmAt { eval, arm }));
        if compared.is_empty() {
            found.extend(result.of_lone_arm(info.gate, is_explained));
        } else if answers_for_itself(&design.own[eval], id, role == Some(Role::Control)) {
            found.extend(result.of_variant(info.gate, info.measure, is_explained));
        }
    }
    let name = &info.name;
    let reason = |(kind, message)| Reason {
        kind,
        eval: Some(name.clone()),
        message: format!("{name}: {message}"),
    };
    found.into_iter().map(reason).collect()
}

/// Whether an arm of an eval that compares is held to a pass rate of its own. A mere baseline is
/// not, since its failures are the measurement, and a suite answers for its variants.
fn answers_for_itself(own: &[Planned], arm: &ArmId, is_control: bool) -> bool {
    let as_candidate: Vec<_> = own
        .iter()
        .filter(|planned| planned.candidate == arm.environment)
        .collect();
    if as_candidate.is_empty() {
        return !is_control
            && own
                .iter()
                .all(|planned| planned.baseline != arm.environment);
    }
    as_candidate
        .iter()
        .all(|planned| planned.in_suite.is_none())
}

/// The reasons of a suite, whose gates apply to all its evals' attempts together.
pub fn suite_reasons(results: &Results, compared: &[Compared]) -> Vec<Reason> {
    let deciding = || {
        compared
            .iter()
            .filter(|compared| compared.planned.decides())
    };
    let is_explained = |planned: &Planned| {
        planned
            .evals()
            .iter()
            .any(|&eval| is_incomplete(results, eval))
    };
    let mut found: Vec<_> = deciding()
        .filter_map(|compared| of_comparison(compared, is_explained(compared.planned)))
        .collect();

    // A variant with several baselines is in several comparisons, and is still judged once.
    let mut variants: IndexMap<&ArmId, (&Planned, IndexSet<ArmAt>)> = IndexMap::new();
    for Compared { planned, .. } in deciding().filter(|compared| compared.planned.harness.is_some())
    {
        for part in &planned.parts {
            let [_, candidate] = part.arms();
            let id = &results.design.arms[part.eval][part.candidate];
            let (_, arms) = variants
                .entry(id)
                .or_insert_with(|| (planned, IndexSet::new()));
            arms.insert(candidate);
        }
    }
    for (id, (planned, arms)) in variants {
        let result = ArmResult::of(id, arms.into_iter().flat_map(|arm| results.needed(arm)));
        found.extend(result.of_variant(planned.gate, planned.measure, is_explained(planned)));
    }
    let reason = |(kind, message)| Reason {
        kind,
        eval: None,
        message: format!("the suite: {message}"),
    };
    found.into_iter().map(reason).collect()
}

/// A gate with nothing to go by is not met. Where attempts broke or are still to come, another
/// reason says so already.
fn is_incomplete(results: &Results, eval: usize) -> bool {
    let is_lost =
        |attempt: &Attempt| matches!(attempt.outcome, Outcome::Error | Outcome::Cancelled);
    results.missing[eval] > 0 || results.needed_of_eval(eval).any(is_lost)
}

fn unscored(results: &Results, eval: usize) -> Vec<Found> {
    let with = |outcome| {
        results
            .needed_of_eval(eval)
            .filter(move |attempt| attempt.outcome == outcome)
    };
    let mut found = Vec::new();
    if let Some(first) = with(Outcome::Error).min_by_key(|attempt| attempt.id) {
        let count = plural(with(Outcome::Error).count(), "attempt");
        found.push((
            ReasonKind::AttemptError,
            format!("{count} ended in error ({})", first.reason),
        ));
    }
    if let Some(first) = with(Outcome::Cancelled).min_by_key(|attempt| attempt.id) {
        let cause = if first.cause == Some(Cause::RunBudget) {
            "the run's budget"
        } else {
            "an interruption"
        };
        let count = plural(with(Outcome::Cancelled).count(), "attempt");
        found.push((
            ReasonKind::Unfinished,
            format!("{cause} left {count} unscored"),
        ));
    }
    found
}

fn of_comparison(compared: &Compared, is_explained: bool) -> Option<Found> {
    let Compared {
        planned,
        comparison,
        ..
    } = compared;
    let GateInfo {
        min_lift, max_loss, ..
    } = planned.gate;
    let variant = &comparison.variant;
    let mut setting = if comparison.pooled {
        "all harnesses together".to_owned()
    } else {
        comparison.variant_cell().harness.to_string()
    };
    if !comparison.is_against_control() {
        setting += &format!(" against {}", comparison.baseline);
    }

    let Some((lift, [low, high])) = comparison.lift.zip(comparison.interval) else {
        if is_explained || (min_lift.is_none() && max_loss.is_none()) {
            return None;
        }
        let kind = if min_lift.is_some() {
            ReasonKind::MinLift
        } else {
            ReasonKind::MaxLoss
        };
        let message = format!(
            "the gate asks for a lift of {variant} on {setting}, and no case was scored in both arms"
        );
        return Some((kind, message));
    };
    // Whoever sets `max_loss` accepts a loss of that size, even a certain one.
    let is_accepted = max_loss.is_some_and(|most| -low <= most + SLACK);
    if comparison.verdict == ComparisonVerdict::Hurt && !comparison.likely_chance && !is_accepted {
        let size = format!(
            "{} points, interval {} to {}",
            points(lift),
            points(low),
            points(high)
        );
        return Some((
            ReasonKind::Hurt,
            format!("{variant} hurt on {setting} ({size})"),
        ));
    }
    let as_low_as = format!(
        "the lift of {variant} on {setting} may be as low as {} points",
        points(low)
    );
    if let Some(min) = min_lift
        && low < min - SLACK
    {
        return Some((
            ReasonKind::MinLift,
            format!("{as_low_as}, and the gate asks for {}", points(min)),
        ));
    }
    if let Some(most) = max_loss
        && !is_accepted
    {
        return Some((
            ReasonKind::MaxLoss,
            format!("{as_low_as}, and the gate allows {}", points(-most)),
        ));
    }
    None
}

/// How one arm did, in one eval or over a suite.
struct ArmResult {
    arm: ArmId,
    passed: u32,
    failed: u32,
    /// Whether any attempt earned a part of its score.
    has_credit: bool,
}

impl ArmResult {
    fn of<'a>(arm: &ArmId, attempts: impl Iterator<Item = &'a Attempt>) -> Self {
        let mut result = Self {
            arm: arm.clone(),
            passed: 0,
            failed: 0,
            has_credit: false,
        };
        for attempt in attempts {
            result.passed += u32::from(attempt.outcome == Outcome::Pass);
            result.failed += u32::from(attempt.outcome == Outcome::Fail);
            result.has_credit |= attempt.score.is_some_and(|score| score > 0.0);
        }
        result
    }

    /// With nothing to compare, a gate on the lift gates nothing, so it cannot excuse a failure.
    fn of_lone_arm(&self, gate: GateInfo, is_explained: bool) -> Option<Found> {
        match gate.min_pass_rate {
            Some(min) => self.under_gate(min, is_explained),
            None if self.failed > 0 => Some((ReasonKind::AttemptFailed, self.describe())),
            None => None,
        }
    }

    fn of_variant(
        &self,
        gate: GateInfo,
        measure: LiftMeasure,
        is_explained: bool,
    ) -> Option<Found> {
        if let Some(min) = gate.min_pass_rate {
            return self.under_gate(min, is_explained);
        }
        let is_gated = gate.min_lift.is_some() || gate.max_loss.is_some();
        // Where scores decide, a variant may help a lot without ever passing every check.
        let has_achieved = self.passed > 0 || (measure == LiftMeasure::Score && self.has_credit);
        if is_gated || has_achieved || self.failed == 0 {
            return None;
        }
        Some((ReasonKind::NeverPassed, self.describe()))
    }

    fn under_gate(&self, min: f64, is_explained: bool) -> Option<Found> {
        let is_missed = match self.passed + self.failed {
            0 => !is_explained,
            scored => f64::from(self.passed) / f64::from(scored) < min - SLACK,
        };
        if !is_missed {
            return None;
        }
        Some((
            ReasonKind::MinPassRate,
            format!(
                "{}, and the gate asks for {}",
                self.describe(),
                percent(min)
            ),
        ))
    }

    fn describe(&self) -> String {
        let ArmId {
            harness,
            environment,
        } = &self.arm;
        format!(
            "{environment} passed {} of {} on {harness}",
            self.passed,
            self.passed + self.failed
        )
    }
}
