//! How a case joins the eval's own keys to make its turns: prompts, checks and solutions.

use evalctl_base::text::plural;

use super::check::CheckReader;
use super::eval::Layers;
use super::files::Secrecy;
use super::prompts::{PromptOwner, Prompts};
use super::{Fields, Item, Vars};
use crate::{Check, Solution, Turn, keys};

/// A case's own prompt, turns and solution replace the eval's. Its checks come before the eval's.
pub fn turns<'a>(
    layers: &Layers<'a>,
    case: Option<Fields<'a>>,
    vars: Option<&'a Vars>,
    prompts: &mut Prompts,
) -> Vec<Turn> {
    let mut all: Vec<_> = layers
        .tables
        .iter()
        .map(|table| table.with_vars(vars))
        .collect();
    if let Some(case) = case {
        all.push(case.with_vars(vars));
    }
    let mut checks = CheckReader::default();
    let asks = |fields: &Fields| fields.any(&["prompt", "turns"]).is_some();
    let asking = all.iter().copied().rfind(asks);
    let owner = match &case {
        Some(case) if asks(case) => PromptOwner::Case,
        Some(_) => PromptOwner::EvalWithCases,
        None => PromptOwner::EvalAlone,
    };
    let mut turns = asking
        .map(|fields| conversation(fields, owner, prompts, &mut checks))
        .unwrap_or_default();
    if turns.is_empty() {
        turns.push(Turn {
            at: layers.at(),
            ..Turn::default()
        });
    }
    let (shared, own) = all.split_at(layers.tables.len());
    let closing = own
        .iter()
        .chain(shared)
        .flat_map(|fields| fields.list("checks"));
    let closing: Vec<_> = closing.filter_map(|item| checks.read(item)).collect();
    if let Some(last) = turns.last_mut() {
        last.checks.extend(closing);
    }
    if let Some(item) = all.iter().rev().find_map(|fields| fields.get("solution")) {
        place_solutions(item, &mut turns);
    }
    let owner = case.map_or(layers.item(), |case| case.item);
    check_grading(&turns, all.iter().copied().any(mentions_checks), owner);
    // Spare room in these lists would be most of what a case takes in memory.
    turns.shrink_to_fit();
    for turn in &mut turns {
        turn.checks.shrink_to_fit();
    }
    turns
}

/// Whether a table tries to give checks, even ones that have been refused.
fn mentions_checks(fields: Fields) -> bool {
    let at_top = match fields.get("checks") {
        Some(checks) => !checks.list().is_empty(),
        None => fields.has_or_misspells("checks"),
    };
    let in_turn = |turn: &Item| turn.node.get("checks").is_some();
    at_top || fields.list("turns").iter().any(in_turn)
}

fn conversation(
    fields: Fields,
    owner: PromptOwner,
    prompts: &mut Prompts,
    checks: &mut CheckReader,
) -> Vec<Turn> {
    let mut asked = |item: Item| Turn {
        prompt: prompts.read(item, owner),
        at: item.at(),
        ..Turn::default()
    };
    let Some(listed) = fields.get("turns") else {
        return fields.get("prompt").map(asked).into_iter().collect();
    };
    if fields.get("prompt").is_some() {
        listed.error(
            "both `prompt` and `turns` are set",
            "make the prompt the first of the turns",
        );
    }
    if listed.list().is_empty() {
        listed.error("`turns` is empty", "list a turn with a `prompt`");
    }
    let turn = |item: Item| {
        if !item.is_table() {
            return Some(asked(item));
        }
        let fields = item.table(&keys::TURN)?;
        let checks = fields
            .list("checks")
            .into_iter()
            .filter_map(|item| checks.read(item));
        let checks = checks
            .map(|check| Check {
                whole_attempt: false,
                ..check
            })
            .collect();
        let solution = fields.get("solution").and_then(solution);
        Some(Turn {
            checks,
            solution,
            ..asked(fields.require("prompt", "each turn asks the agent something")?)
        })
    };
    listed.list().into_iter().filter_map(turn).collect()
}

/// A list has one solution for each turn. One alone answers the first turn that is checked.
fn place_solutions(item: Item, turns: &mut [Turn]) {
    let listed = item.list();
    let first = match listed.len() {
        1 => turns
            .iter()
            .position(|turn| !turn.checks.is_empty())
            .unwrap_or(turns.len() - 1),
        count if count == turns.len() => 0,
        count => {
            let message = format!(
                "there are {count} solutions for {}",
                plural(turns.len(), "turn")
            );
            return item.error(message, "give one for each turn; join commands with `&&`");
        }
    };
    for (turn, item) in turns[first..].iter_mut().zip(listed) {
        if turn.solution.is_some() {
            item.error(
                "a turn has a solution of its own too",
                "keep the solutions in one place",
            );
        }
        turn.solution = solution(item);
    }
}

fn solution(item: Item) -> Option<Solution> {
    if !item.is_table() {
        return Some(Solution {
            run: Some(item.script()?),
            ..Solution::default()
        });
    }
    let fields = item.table(&keys::SOLUTION)?;
    Some(Solution {
        files: fields
            .get("files")
            .map(|files| files.workspace_files(Secrecy::Hidden))
            .unwrap_or_default(),
        run: fields.get("run").and_then(Item::script),
        reply: fields.get("reply").and_then(Item::text),
        calls: fields.list("calls").into_iter().filter_map(call).collect(),
        ..Solution::default()
    })
}

fn call(item: Item) -> Option<crate::SolutionCall> {
    let fields = item.table(&keys::SOLUTION_CALL)?;
    let named = fields.require("mcp", r#"name a tool, as in mcp = "notes/add""#)?;
    let name = named.word()?;
    let Some((server, tool)) = name.split_once('/') else {
        return named.expected("a server and its tool", "write one such as notes/add");
    };
    let mut arguments = serde_json::json!({});
    if let Some(written) = fields.get("arguments") {
        written.open_table()?;
        arguments = filled_json(written);
    }
    Some(crate::SolutionCall {
        server: server.to_owned(),
        tool: tool.to_owned(),
        arguments: arguments.to_string(),
        at: named.at(),
    })
}

/// As JSON, with the case's variables filled into each text.
fn filled_json(item: Item) -> serde_json::Value {
    if item.is_table() {
        let entries = item.entries().into_iter();
        return entries
            .map(|entry| (entry.key, filled_json(entry)))
            .collect();
    }
    if item.is_list() {
        return item.list().into_iter().map(filled_json).collect();
    }
    match item.node.to_json() {
        serde_json::Value::String(text) => item.fill_text(&text).into(),
        other => other,
    }
}

fn check_grading(turns: &[Turn], has_checks: bool, item: Item) {
    let noun = if item.key == "cases" { "case" } else { "eval" };
    let mut checks = turns.iter().flat_map(|turn| &turn.checks).peekable();
    if !has_checks {
        item.error(
            format!("this {noun} has no checks"),
            r#"add one under `checks`, such as run = "make test""#,
        );
    } else if checks.peek().is_some()
        && checks.all(|check| check.advisory)
        && !item.reader.has_errors()
    {
        item.error(
            format!("every check of this {noun} is advisory, so anything would pass"),
            "let one of them decide",
        );
    }
    let early = turns.iter().rev().skip(1).flat_map(|turn| &turn.checks);
    for check in early.filter(|check| check.kind.exec().is_some_and(|exec| !exec.files.is_empty()))
    {
        let problem = check
            .at
            .problem("the agent would find this check's hidden `files` in its next turn");
        item.reader
            .report(problem.hint("move the check to the last turn"));
    }
}
