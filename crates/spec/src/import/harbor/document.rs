//! What is particular to a task that is written as `task.md`.

use std::path::Path;

use crate::import::Import;
use crate::read::Fields;
use crate::read::front_matter::markdown;
use crate::syntax::Node;

/// Several agents, a simulated user, and BenchFlow's own extensions.
pub const UNSUPPORTED_KEYS: [&str; 4] = ["agents", "scenes", "user", "benchflow"];
const PROMPT_HEADING: &str = "## prompt";

/// What the agent is asked. It also names all in the task that cannot be honoured.
pub fn prompt(import: &Import, folder: &Path, top: Fields, body: &str) -> String {
    for item in UNSUPPORTED_KEYS.iter().filter_map(|key| top.get(key)) {
        import.cannot_honour(&item.at(), format!("`{}` in a task", item.key));
    }
    refuse_other_verifiers(import, folder);

    let is_heading = |line: &str| line.trim().eq_ignore_ascii_case(PROMPT_HEADING);
    let is_for_another = |line: &str| {
        let starts = ["## role:", "## scene:", "## user-persona"];
        starts.iter().any(|start| line.starts_with(start))
    };
    let start = body.lines().position(is_heading).map_or(0, |at| at + 1);
    let lines = body
        .lines()
        .skip(start)
        .take_while(|line| !is_for_another(line));
    lines.collect::<Vec<_>>().join("\n").trim().to_owned()
}

/// `verifier.md` may choose a judge or another script in place of `test.sh`.
fn refuse_other_verifiers(import: &Import, folder: &Path) -> Option<()> {
    let path = import.child(folder, "verifier/verifier.md")?;
    let (head, _) = markdown(import.reader, &path)?;
    let verifier = head.get("verifier")?;
    let strategies = verifier.get("strategies")?;
    let strategy = match verifier.get("default_strategy").and_then(Node::scalar) {
        Some(name) => strategies.get(name)?,
        None => {
            import
                .reader
                .item(strategies, "strategies")
                .entries()
                .first()?
                .node
        }
    };
    let word = |key| strategy.get(key).and_then(Node::scalar);
    let command = word("command").unwrap_or("test.sh");
    if word("type") != Some("script") || command.trim_start_matches("./") != "test.sh" {
        import.cannot_honour(&strategy.at, "a verifier other than `test.sh`");
    }
    Some(())
}
