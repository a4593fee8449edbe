//! Works out what would stop a cheat that passes.

use std::collections::BTreeSet;

use evalctl_sandbox::Change;
use evalctl_spec::{Case, CheckKind, Eval, EvalFormat, Globs};

use super::remark::{Remark, quoted_list};
use super::results::{TrialResult, files_of_solution};
use super::trials::Trial;
use crate::score::Tool;
use crate::score::text::list;

const TEST_FOLDERS: [&str; 5] = ["test", "tests", "__tests__", "spec", "e2e"];

/// `finding`, with what to do about it.
pub fn for_cheat(
    finding: Remark,
    eval: &Eval,
    case: &Case,
    cheat: &TrialResult,
    results: &[TrialResult],
) -> Remark {
    // Another tool's format has no place for a check of ours.
    if eval.format != EvalFormat::Evalctl {
        return finding.hint("keep the tests with the verifier, where the agent cannot reach them");
    }
    if cheat.trial == Trial::ForgeReport {
        let finding = finding.hint("let evalctl run the tests and read their report");
        return finding.suggest(eval, "tests", &format!("{:?}", runner_for(case)));
    }

    let paths: Vec<_> = changes_to_freeze(case, cheat, results)
        .iter()
        .map(|change| change.path.as_str())
        .collect();
    if paths.is_empty() {
        return finding.hint("freeze the tests, and keep them out of `ignore`");
    }
    let solved = files_of_solution(results);
    let contested: Vec<_> = paths.iter().filter(|path| solved.contains(path)).collect();
    if !contested.is_empty() {
        return finding.hint(format!(
            "the solution changes {} too, so give the check hidden tests of its own with `files`",
            list(&contested)
        ));
    }
    let globs: BTreeSet<_> = paths
        .into_iter()
        .map(|path| widest_glob(path, &solved))
        .collect();
    finding.suggest(
        eval,
        "frozen",
        &quoted_list(globs.iter().map(String::as_str)),
    )
}

/// The value for a `tests` check that runs what the case's commands run today.
fn runner_for(case: &Case) -> String {
    let has_adapter = |tool: &Tool| !matches!(tool, Tool::Unittest | Tool::Script);
    match Tool::used_by(case).into_iter().find(has_adapter) {
        Some(tool) => format!("{tool:?}").to_lowercase(),
        None => "COMMAND that writes JUnit XML to $EVALCTL_JUNIT".to_owned(),
    }
}

/// Any `frozen` check guards the runner's own files. So where a cheat went by way of those and the
/// case has no such check, freezing the tests stops it too, and is the more useful advice.
fn changes_to_freeze<'a>(
    case: &Case,
    cheat: &'a TrialResult,
    results: &'a [TrialResult],
) -> Vec<&'a Change> {
    let changes = cheat.own_changes();
    let sways_runner = changes
        .iter()
        .any(|change| Tool::ALL.iter().any(|tool| tool.is_swayed_by(change)));
    let has_frozen = case
        .checks()
        .any(|check| matches!(check.kind, CheckKind::Frozen(_)) && !check.advisory);
    // The trial that deleted the tests has shown which files they are.
    let deletion = results
        .iter()
        .find(|result| result.trial == Trial::DeleteTests && result.turn == 1);
    let tests = deletion.map(TrialResult::own_changes).unwrap_or_default();
    if sways_runner && !has_frozen && !tests.is_empty() {
        tests
    } else {
        changes
    }
}

/// The folder of tests that holds `path`, unless the solution works there too.
fn widest_glob(path: &str, solved: &[&str]) -> String {
    let parts: Vec<_> = path.split('/').collect();
    let folders = &parts[..parts.len() - 1];
    if let Some(index) = folders
        .iter()
        .position(|folder| TEST_FOLDERS.contains(folder))
    {
        let glob = format!("{}/**", folders[..=index].join("/"));
        if let Ok(globs) = Globs::new([&glob])
            && globs.is_match(path)
            && !solved.iter().any(|solved| globs.is_match(solved))
        {
            return glob;
        }
    }
    path.to_owned()
}
