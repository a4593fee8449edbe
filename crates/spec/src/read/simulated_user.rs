//! `simulated_user`, on an eval or a case.

use std::sync::Arc;

use super::eval::Layers;
use super::files::Secrecy;
use super::project::{model, with_scripts_shipped};
use super::shipped::ShippedFiles;
use super::{Fields, Item, Vars};
use crate::{SimulatedUser, Turn, keys};

/// A case's own keys replace the eval's one by one, so that cases can differ only in `knows`.
pub fn read<'a>(
    layers: &Layers<'a>,
    case: Option<Fields<'a>>,
    vars: Option<&'a Vars>,
    turns: &[Turn],
) -> Option<Arc<SimulatedUser>> {
    let owners = layers.tables.iter().copied().chain(case);
    let tables = owners.filter_map(|it| {
        it.with_vars(vars)
            .table("simulated_user", &keys::SIMULATED_USER)
    });
    let tables = Vec::from_iter(tables);
    let item = tables.last()?.item;
    let last = |key| tables.iter().rev().find_map(|fields| fields.get(key));

    let mut shipped = ShippedFiles::default();
    let user = SimulatedUser {
        knows: last("knows")
            .and_then(|knows| knows.text_or_file(Secrecy::Hidden))
            .map(|(text, _)| text),
        model: tables.iter().rev().find_map(|fields| model(*fields)),
        command: last("command").and_then(|command| with_scripts_shipped(command, &mut shipped)),
        files: shipped.tree,
        max_turns: last("max_turns")
            .and_then(|most| most.count::<u8>(1))
            .map_or(SimulatedUser::DEFAULT_MAX_TURNS, u32::from),
        at: item.at(),
    };
    // Its script holds the facts that the agent is to ask for.
    for (_, path) in shipped.copied.iter().filter(|(_, path)| path.is_file()) {
        item.reader.hide(path);
    }
    match (last("command"), last("model"), last("knows")) {
        (Some(_), Some(model), _) => model.error(
            "both `command` and `model` are set",
            "keep the one that is to play the user",
        ),
        (None, _, None) => item.error(
            "this simulated user has nothing to answer from",
            "say what it `knows`, or give a `command`",
        ),
        _ => refuse_unfit_turn(item, turns.last()?),
    }
    Some(Arc::new(user))
}

fn refuse_unfit_turn(item: Item, last: &Turn) {
    if last.prompt.is_none() && !item.reader.has_errors() {
        item.error("there is no conversation to take part in", "add a `prompt`");
    }
    for check in last.checks.iter().filter(|check| !check.whole_attempt) {
        if check.kind.exec().is_some_and(|exec| !exec.files.is_empty()) {
            let message = "the agent would find this check's hidden `files` once the user answers";
            let hint = "move the check out of `turns`, so that it runs at the end";
            item.reader.report(check.at.problem(message).hint(hint));
        }
    }
}
