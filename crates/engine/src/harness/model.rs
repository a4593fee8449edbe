//! Settles which model and provider a harness calls, and refuses what its agent would not send.

use evalctl_base::template::render;
use evalctl_gateway::model::{Provider, Providers, Wire};
use evalctl_spec::{Environment, HarnessChoice, Problem};
use regex::Regex;

use super::agent::{Agent, Kind};
use super::chosen::Harness;
use super::context::TemplateContext;

pub(super) fn check_settings(agent: &Agent, choice: &HarnessChoice) -> Result<(), Problem> {
    let name = agent.name();
    let efforts = &agent.file.model.efforts;
    if matches!(agent.kind(), Kind::None | Kind::Solution) && choice.model.is_some() {
        return Err(choice
            .at
            .problem(format!("`{name}` takes no model"))
            .hint(format!("write just `{name}`")));
    }
    match &choice.effort {
        Some(_) if !agent.abilities().effort => Err(choice
            .at
            .problem(format!("`{name}` has no effort setting"))
            .hint("leave the effort out")),
        Some(effort) if !efforts.is_empty() && !efforts.contains(effort) => {
            let hint = format!("use one of {}", efforts.join(", "));
            Err(choice
                .at
                .problem(format!("`{name}` has no effort `{effort}`"))
                .hint(hint))
        }
        _ => Ok(()),
    }
}

/// The name of the provider to call, and the model as that provider names it.
pub(super) fn provider_and_model(
    agent: &Agent,
    choice: &HarnessChoice,
    known: &Providers,
) -> Result<(Option<String>, Option<String>), Problem> {
    let name = agent.name();
    let settings = &agent.file.model;
    let model = choice.model.clone().or_else(|| settings.default.clone());
    // A model's own name may hold a slash, so the part before it must be a known provider.
    if !settings.wires.is_empty()
        && let Some((first, rest)) = model.as_deref().and_then(|model| model.split_once('/'))
        && let Ok(provider) = known.get(first)
    {
        if shared_wire(agent, provider).is_some() {
            return Ok((Some(provider.name.clone()), Some(rest.to_owned())));
        }
        let hint = format!(
            "set that provider's `api` to one of {}, if it serves that",
            serde_json::json!(settings.wires)
        );
        return Err(choice
            .at
            .problem(format!(
                "`{name}` cannot speak to provider `{}`",
                provider.name
            ))
            .hint(hint));
    }
    let starts = |(prefix, _): &(&String, &String)| {
        model
            .as_ref()
            .is_some_and(|model| model.starts_with(*prefix))
    };
    let by_prefix = settings
        .provider_by_prefix
        .iter()
        .find(starts)
        .map(|(_, provider)| provider);
    let provider = by_prefix.or(settings.provider.as_ref()).cloned();
    let needs_provider = !settings.wires.is_empty() || !settings.provider_by_prefix.is_empty();
    if provider.is_none() && needs_provider {
        let names: Vec<_> = known
            .iter()
            .map(|provider| provider.name.as_str())
            .collect();
        let hint = format!(
            "write `{name}:PROVIDER/MODEL`; the providers are {}",
            names.join(", ")
        );
        return Err(choice
            .at
            .problem(format!("`{choice}` does not say which provider to call"))
            .hint(hint));
    }
    Ok((provider, model))
}

/// The format in which the agent speaks to the provider: its usual one, or else another that it
/// serves.
pub(super) fn shared_wire(agent: &Agent, provider: &Provider) -> Option<Wire> {
    let mut served = provider.wire.iter().chain(&provider.other_wires);
    served
        .find(|wire| agent.file.model.wires.contains(wire))
        .copied()
}

/// A pattern of `known`, which must match a model's whole name.
pub(super) fn pattern(written: &str) -> Result<Regex, regex::Error> {
    Regex::new(&format!("^(?:{written})$"))
}

/// Whether the harness file lists its model under `known`.
pub(super) fn is_known(harness: &Harness) -> bool {
    let model = harness.model().unwrap_or_default();
    let mut patterns = harness.agent.file.model.known.iter();
    patterns.any(|written| pattern(written).is_ok_and(|pattern| pattern.is_match(model)))
}

/// Refuses a model or an effort in whose place the agent would send another.
pub(super) fn check_sent_as_named(harness: &Harness) -> Result<(), Problem> {
    let Some(template) = &harness.agent.file.model.refusal else {
        return Ok(());
    };
    let choice = harness.choice();
    let values = TemplateContext::planned(harness, &Environment::default()).values();
    let why = render(template, &values).map_err(|error| {
        let message = format!("`model.refusal` of `{}` failed: {error}", choice.agent);
        choice.at.problem(message).hint("mend its harness file")
    })?;
    if why.trim().is_empty() {
        return Ok(());
    }
    let message = format!("`{choice}` would not run as it is named");
    Err(choice.at.problem(message).hint(why.trim()))
}
