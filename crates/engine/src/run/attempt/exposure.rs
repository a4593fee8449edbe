//! Joins what the gateway and the transcript saw of each skill, rule and MCP server.

use evalctl_gateway::Session;
use evalctl_record::{Exposure, ExposureKind, Fact, ToolUse};

use crate::harness::Kind;
use crate::plan::PlannedAttempt;

/// Call it only once the agent has started, which is what installs them.
pub fn observe(
    planned: PlannedAttempt,
    session: &Session,
    tools: Option<&[ToolUse]>,
) -> Vec<Exposure> {
    if matches!(planned.harness().kind(), Kind::None | Kind::Solution) {
        return Vec::new();
    }
    let complete = |seen: Exposure| {
        let used = match (seen.kind, tools) {
            (ExposureKind::Mcp, None) => Fact::Unknown,
            (ExposureKind::Mcp, Some(tools)) => {
                let is_call =
                    |tool: &ToolUse| tool.calls > 0 && tool.server.as_ref() == Some(&seen.name);
                if tools.iter().any(is_call) {
                    Fact::Yes
                } else {
                    Fact::No
                }
            }
            _ => seen.used,
        };
        // What the model used, it was offered, even where the gateway missed the offer.
        let offered = if used == Fact::Yes {
            Fact::Yes
        } else {
            seen.offered
        };
        Exposure {
            installed: Fact::Yes,
            offered,
            used,
            ..seen
        }
    };
    session.exposure().into_iter().map(complete).collect()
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
    let missing = exposure.iter().find(|item| {
        item.offered == Fact::No && !(item.kind == ExposureKind::Skill && is_manual(&item.name))
    })?;
    let kind = match missing.kind {
        ExposureKind::Skill => "skill",
        ExposureKind::Rule => "rule",
        ExposureKind::Mcp => "MCP server",
    };
    Some(format!(
        "{kind} `{}` was installed, but no request offered it to the model",
        missing.name
    ))
}
