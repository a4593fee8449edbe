//! The rules that decide `PASS`, `FAIL` or `ERROR`.

use evalctl_base::text::{plural, some_of};
use indexmap::{IndexMap, IndexSet};

use super::arm_result::ArmResult;
use super::comparisons::Compared;
use super::design::{ArmAt, Planned};
use super::results::Results;
use super::withheld;
use super::words::points;
use crate::{
    ArmId, Attempt, Cause, ComparisonVerdict, CutShort, EnvironmentInfo, EvalInfo, GateInfo,
    Outcome, Reason, ReasonKind, Record, Regression, Role, Verdict,
};

/// Keeps 7 of 10 from missing a gate of 0.7 by a rounding error.
pub const SLACK: f64 = 1e-9;

const MOST_CAUSES: usize = 3;

/// A rule that applied, and the cause as a sentence.
pub type Found = (ReasonKind, String);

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
    if let Some(share) = record.share_that_ran()
        && !record.settings.allow_partial
    {
        let names: Vec<_> = record.left_out.iter().map(|it| &it.name).collect();
        let message = format!(
            "only {share}; mend what was left out ({}), or accept that with --allow-partial",
            some_of(&names, 5)
        );
        reasons.push(reason(ReasonKind::LeftOut, message));
    }
    if let (Some(_), Some(cut_short)) = (&record.rescored_from, &record.cut_short) {
        let message = format!("{}, so this rescore replaces nothing", cut_short.reason);
        reasons.push(reason(ReasonKind::LeftOut, message));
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
pub fn stopped_too_soon(info: &EvalInfo, cut_short: Option<&CutShort>) -> Reason {
    let eval = &info.name;
    let rule = if info.regression_gate {
        "its gate"
    } else {
        "--until-clear"
    };
    let mut message = format!("{eval}: the run stopped before {rule} was done");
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
    let mut found = without_verdict(results, eval, compared);
    found.extend(unscored(results, eval));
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
        let result = ArmResult::of(results, id, [ArmAt { eval, arm }]);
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
    let mut found = Vec::new();
    for compared in deciding() {
        found.extend(of_withheld(compared));
        found.extend(of_comparison(compared, is_explained(compared.planned)));
    }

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
        let result = ArmResult::of(results, id, arms);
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

/// The eval's comparisons that are withheld and, where none is, a check that cannot be trusted or an
/// arm that was not what it says.
fn without_verdict(results: &Results, eval: usize, compared: &[Compared]) -> Vec<Found> {
    // A pooled comparison repeats the cause of the one on a single harness.
    let mut causes = IndexSet::new();
    let deciding = compared.iter().filter(|it| it.planned.decides());
    let mut found: Vec<_> = deciding
        .filter(|it| causes.insert((&it.comparison.variant, &it.comparison.withheld)))
        .filter_map(of_withheld)
        .collect();
    if !found.is_empty() {
        return found;
    }
    if let Some(cause) = &results.broken_checks[eval] {
        return vec![(ReasonKind::Withheld, format!("no verdict: {cause}"))];
    }
    let info = &results.design.evals[eval];
    for (arm, id) in results.design.arms[eval].iter().enumerate() {
        let role = info.environment(&id.environment).map(EnvironmentInfo::role);
        let attempts = results.all(ArmAt { eval, arm });
        let first = attempts.iter().find_map(|attempt| {
            let own = attempt
                .mismatches
                .iter()
                .find(|it| it.with_variant.is_none())?;
            Some(withheld::describe(own, attempt))
        });
        if let Some(cause) = first
            && role != Some(Role::Diagnostic)
        {
            let message = format!(
                "no verdict for {} on {}: {cause}",
                id.environment, id.harness
            );
            found.push((ReasonKind::Withheld, message));
        }
    }
    found
}

fn of_withheld(compared: &Compared) -> Option<Found> {
    let cause = compared.comparison.withheld.as_ref()?;
    let variant = &compared.comparison.variant;
    let message = format!("no verdict for {variant} on {}: {cause}", setting(compared));
    Some((ReasonKind::Withheld, message))
}

/// The harness, and the baseline unless that is the control.
fn setting(Compared { comparison, .. }: &Compared) -> String {
    let mut setting = if comparison.pooled {
        "all harnesses together".to_owned()
    } else {
        comparison.variant_cell().harness.to_string()
    };
    if !comparison.is_against_control() {
        setting += &format!(" against {}", comparison.baseline);
    }
    setting
}

fn unscored(results: &Results, eval: usize) -> Vec<Found> {
    let with = |outcome| {
        results
            .needed_of_eval(eval)
            .filter(move |attempt| attempt.outcome == outcome)
    };
    let mut found = Vec::new();
    let mut causes: IndexMap<&str, usize> = IndexMap::new();
    let mut errors = Vec::from_iter(with(Outcome::Error));
    errors.sort_by_key(|attempt| attempt.id);
    for attempt in &errors {
        *causes.entry(&attempt.reason).or_default() += 1;
    }
    causes.sort_by(|_, one, _, other| other.cmp(one));
    let mut named = Vec::from_iter(causes.iter().take(MOST_CAUSES).map(|(cause, count)| {
        if causes.len() == 1 {
            (*cause).to_owned()
        } else {
            format!("{count}: {cause}")
        }
    }));
    let others: usize = causes.values().skip(MOST_CAUSES).sum();
    if others > 0 {
        named.push(format!("{others}: other causes"));
    }
    if !errors.is_empty() {
        let count = plural(errors.len(), "attempt");
        found.push((
            ReasonKind::AttemptError,
            format!("{count} ended in error ({})", named.join("; ")),
        ));
    }
    if let Some(first) = with(Outcome::Cancelled).min_by_key(|attempt| attempt.id) {
        let cause = match first.cause {
            Some(Cause::RunBudget) => "the run's budget",
            Some(Cause::Provider) => "a provider's outage",
            _ => "an interruption",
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
    let setting = setting(compared);

    if let Some(Regression { broken, .. }) = &comparison.regression
        && !broken.is_empty()
    {
        let count = plural(broken.len(), "case");
        let message = format!(
            "{variant} broke {count} on {setting}: {}",
            some_of(broken, 20)
        );
        return Some((ReasonKind::Hurt, message));
    }
    let Some((lift, [low, high])) = comparison.lift.zip(comparison.interval) else {
        let is_gated = min_lift.is_some() || max_loss.is_some();
        if is_explained || comparison.withheld.is_some() || !is_gated {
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
