//! Holds what the gateway and the transcript saw of an attempt against what its arm says.

mod model_name;
mod models;
mod texts;

use evalctl_gateway::Session;
use evalctl_record::{Attempt, Exposure, ExposureKind, Fact, Mismatch};

use crate::harness::{Kind, Loading};
use crate::mcp::SeenServer;
use crate::plan::PlannedAttempt;

pub use texts::{markers, mismatches_of_stored};

/// The prompts of all turns, as the agent gets them.
pub fn prompts(planned: PlannedAttempt) -> Vec<String> {
    (0..planned.case.turns.len())
        .filter_map(|index| planned.turn(index).prompt.as_ref().map(ToString::to_string))
        .chain(planned.case.history.iter().map(|it| it.text.clone()))
        .chain(
            planned
                .case
                .simulated_user
                .iter()
                .filter_map(|it| it.knows.clone()),
        )
        .collect()
}

/// Call it only once the agent has started, which is what installs them.
pub fn observe(
    planned: PlannedAttempt,
    session: &Session,
    servers: &[SeenServer],
) -> Vec<Exposure> {
    if matches!(planned.harness().kind(), Kind::None | Kind::Solution) {
        return Vec::new();
    }
    let complete = |mut item: Exposure| {
        if item.kind == ExposureKind::Mcp {
            // A server that was left out was never installed.
            let seen = servers.iter().find(|it| it.server.name == item.name)?;
            item.used = use_of(seen);
            item.described = description_of(seen);
        }
        // What the model used, it was offered, even where the gateway missed the offer.
        if item.used == Fact::Yes || (item.kind == ExposureKind::Mcp && item.described == Fact::Yes)
        {
            item.offered = Fact::Yes;
        }
        item.installed = Fact::Yes;
        Some(item)
    };
    session
        .exposure()
        .into_iter()
        .filter_map(complete)
        .collect()
}

fn use_of(seen: &SeenServer) -> Fact {
    match (seen.calls.is_empty(), &seen.server.gap) {
        (false, _) => Fact::Yes,
        (true, None) => Fact::No,
        (true, Some(_)) => Fact::Unknown,
    }
}

/// Whether the model was sent the definition of any of its tools.
fn description_of(seen: &SeenServer) -> Fact {
    let facts = Vec::from_iter(seen.server.tools.iter().map(|tool| tool.described));
    if facts.contains(&Fact::Yes) {
        Fact::Yes
    } else if facts.is_empty() || facts.contains(&Fact::Unknown) {
        Fact::Unknown
    } else {
        Fact::No
    }
}

/// Why the attempt says nothing about its environment, if part of that is known not to have reached
/// the model.
pub fn not_offered(planned: PlannedAttempt, exposure: &[Exposure]) -> Option<String> {
    // A skill that only the user may load is not offered, by design.
    let is_manual = |name: &str| {
        planned
            .environment()
            .skills
            .iter()
            .any(|skill| skill.name == name && skill.manual_only)
    };
    let is_excused = |item: &Exposure| match item.kind {
        ExposureKind::Skill => is_manual(&item.name),
        ExposureKind::Rule => is_on_demand(planned, &item.name),
        // Agents list these only with some tools, and some only to the user.
        ExposureKind::Command | ExposureKind::Subagent => true,
        ExposureKind::Mcp | ExposureKind::Hook => false,
    };
    let missing = exposure
        .iter()
        .find(|item| item.offered == Fact::No && !is_excused(item))?;
    let fault = match missing.kind {
        ExposureKind::Hook => "it never ran, or the image lacks its program",
        _ => "no request offered it to the model",
    };
    Some(format!(
        "{} `{}` was installed, but {fault}",
        missing.kind.in_words(),
        missing.name
    ))
}

/// That the agent never came to load such a rule is part of the result.
fn is_on_demand(planned: PlannedAttempt, name: &str) -> bool {
    let environment = planned.environment();
    let rule = environment.rules.iter().find(|rule| rule.name == name);
    rule.is_some_and(|rule| planned.harness().loading_of(rule, environment) == Loading::OnDemand)
}

/// How the traffic of a try that has ended differs from what its arm says. A try that broke may
/// never have sent a whole request, so only `had_a_reply` lets what is missing count.
pub fn mismatches(
    planned: PlannedAttempt,
    session: &Session,
    attempt: &Attempt,
    had_a_reply: bool,
) -> Vec<Mismatch> {
    let (harness, watcher) = (planned.harness(), session.watcher());
    let named = models::Named {
        agent: harness.agent().name(),
        model: harness.model(),
        effort: harness.effort(),
        efforts: harness.efforts(),
        prices: &planned.plan.prices,
    };
    let mut mismatches = named.mismatches(&watcher.asked(), &attempt.traffic.calls);
    mismatches.extend(texts::mismatches(planned, watcher, attempt));
    if !had_a_reply {
        return mismatches;
    }

    let arm = planned.arm.name();
    if let Some(reason) = not_offered(planned, &attempt.exposure) {
        mismatches.push(Mismatch {
            cause: format!("in `{arm}`, {reason}"),
            fix: format!(
                "look for a setting or limit that hides it; `evalctl doctor --harness {}` shows what this agent passes on",
                named.agent
            ),
            with_variant: None,
        });
    } else {
        let mut cut_rules = watcher.cut_rules();
        cut_rules.retain(|(rule, _)| !is_on_demand(planned, rule));
        for (rule, percent) in cut_rules {
            mismatches.push(Mismatch {
                cause: format!(
                    "in `{arm}`, only {percent}% of the rule `{rule}` reached the model"
                ),
                fix: "shorten the rules, or raise the agent's limit on their size".into(),
                with_variant: None,
            });
        }
    }
    mismatches
}
