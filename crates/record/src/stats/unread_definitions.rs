//! Two wordings of a tool are the same to a model that is sent neither.

use evalctl_base::text::some_of;

use super::sample::Sample;
use crate::{Attempt, Fact, ServerTool, ServerUse};

/// Why the comparison shows nothing, if its arms differ in definitions that no request held. To
/// load a definition only in some attempts is part of the result, so one such attempt is enough.
pub fn objection(sample: &Sample) -> Option<String> {
    let baseline = sample.cases.iter().flat_map(|case| &case.baseline);
    let candidate = sample.cases.iter().flat_map(|case| &case.candidate);
    let baseline = with_servers(baseline.map(|graded| graded.attempt));
    let candidate = with_servers(candidate.map(|graded| graded.attempt));
    let all = [&baseline[..], &candidate[..]].concat();

    for server in &candidate.first()?.servers {
        let Some(other) = baseline.first()?.server(&server.name) else {
            continue;
        };
        let seen = || all.iter().filter_map(|it| it.server(&server.name));
        let changed = changed_tools(server, other)?;
        // Two releases may also differ in what a call does.
        let is_only_wording = changed
            .iter()
            .all(|(own, old)| own.reworded || old.reworded);
        if changed.is_empty() || (!is_only_wording && seen().any(ServerUse::was_used)) {
            continue;
        }
        let names = Vec::from_iter(changed.iter().map(|(tool, _)| tool.name.as_str()));
        let mut uses = seen().flat_map(|server| names.iter().filter_map(|name| server.tool(name)));
        if !uses.all(|tool| tool.described == Fact::No) {
            return None;
        }
        return Some(format!(
            "the arms differ in the definition of `{}/{}`, which the model was never sent: the \
             agent loads a definition only once the model asks for that tool. Give it a task for \
             which it does, or change the tool's name",
            server.name,
            some_of(&names, 3)
        ));
    }
    None
}

fn with_servers<'a>(attempts: impl Iterator<Item = &'a Attempt>) -> Vec<&'a Attempt> {
    attempts
        .filter(|attempt| attempt.outcome.is_scored() && !attempt.servers.is_empty())
        .collect()
}

/// `None` where one has a tool that the other lacks, since the model sees that by the names alone.
fn changed_tools<'a>(
    one: &'a ServerUse,
    other: &'a ServerUse,
) -> Option<Vec<(&'a ServerTool, &'a ServerTool)>> {
    let listed = |server: &'a ServerUse| server.tools.iter().filter(|it| it.definition.is_some());
    if listed(one).count() != listed(other).count() {
        return None;
    }
    let mut changed = Vec::new();
    for tool in listed(one) {
        let counterpart = other.tool(&tool.name)?;
        if counterpart.definition != tool.definition {
            changed.push((tool, counterpart));
        }
    }
    Some(changed)
}
