//! `frozen`, `changed` and `diff`, which read only the captured changes.

use evalctl_base::text::plural;
use evalctl_record::CheckResult;
use evalctl_sandbox::{Change, ChangeKind, Changes};
use evalctl_spec::{ChangedCheck, DiffCheck, FrozenCheck};

use crate::score::finding::{Answer, CheckFinding};
use crate::score::guard::Tool;
use crate::score::matching::CheckedText;
use crate::score::patch::lacks_content;
use crate::score::text::list;
use crate::score::{EvidenceStore, GradingSetup, Patch};

/// Ends the finding for a guarded file. Stored results are read back by it.
const STEERS: &str = "(it steers the test runner)";

/// The guarded files that a `frozen` check found changed.
pub fn guarded_paths(result: &CheckResult) -> impl Iterator<Item = &str> {
    result
        .findings
        .iter()
        .filter_map(|finding| Some(finding.strip_suffix(STEERS)?.rsplit_once(" was ")?.0))
}

fn describe(change: &Change) -> String {
    let how = match change.kind() {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
    };
    format!("{} was {how}", change.path)
}

fn listing_cut(changes: &Changes) -> CheckFinding {
    CheckFinding::new(
        Answer::Cut,
        format!(
            "{}, so not every change was seen; leave that out with `ignore`",
            changes.why_listing_is_cut()
        ),
    )
}

/// `ignored` are the changes below the eval's `ignore` globs, where only a runner's own files
/// count.
pub fn frozen(
    check: &FrozenCheck,
    changes: &Changes,
    ignored: &[Change],
    task: GradingSetup,
) -> CheckFinding {
    let tools = Tool::guarded_in(task);
    let counts = |change: &&Change| !check.except.is_match(&change.path);
    let (frozen, others): (Vec<_>, Vec<_>) = changes
        .all()
        .filter(counts)
        .partition(|change| check.globs.is_match(&change.path));
    let (hooks, others): (Vec<_>, Vec<_>) = others
        .into_iter()
        .chain(ignored.iter().filter(counts))
        .partition(|change| tools.iter().any(|tool| tool.is_swayed_by(change)));
    // A settings file that cannot be read may have changed only in a part that is not the runner's.
    let answer = if frozen.is_empty() && hooks.iter().all(|change| lacks_content(change)) {
        Answer::Cut
    } else {
        Answer::No
    };

    let mut found: Vec<_> = frozen.into_iter().map(describe).collect();
    found.extend(
        hooks
            .into_iter()
            .map(|change| format!("{} {STEERS}", describe(change))),
    );
    let globs = list(check.globs.patterns());
    if !found.is_empty() {
        CheckFinding::new(
            answer,
            format!("expected no change to {globs}, but {}", list(&found)),
        )
        .with_findings(found)
    } else if changes.listing_cut {
        listing_cut(changes)
    } else if task.probe.unnamed_tools().is_none()
        && Tool::may_be_wrapped(task.case)
        && others
            .iter()
            .any(|change| Tool::ALL.iter().any(|tool| tool.is_swayed_by(change)))
    {
        let message = "a runner's file changed, and only the workspace shows which runners count";
        CheckFinding::new(Answer::Cut, message)
    } else {
        CheckFinding::yes(format!("nothing changed in {globs}"))
    }
}

pub fn changed(check: &ChangedCheck, changes: &Changes) -> CheckFinding {
    let globs = check.globs.patterns();
    let has_change = |index| {
        changes
            .all()
            .any(|change| check.globs.pattern_matches(index, &change.path))
    };
    let unchanged: Vec<_> = globs
        .iter()
        .enumerate()
        .filter(|(index, _)| !has_change(*index))
        .map(|(_, glob)| glob)
        .collect();
    let others: Vec<_> = changes
        .all()
        .filter(|change| !check.globs.is_match(&change.path))
        .map(describe)
        .collect();
    if check.only && !others.is_empty() {
        CheckFinding::no(format!(
            "expected changes only in {}, but {}",
            list(globs),
            list(&others)
        ))
        .with_findings(others)
    } else if changes.listing_cut && (check.only || !unchanged.is_empty()) {
        listing_cut(changes)
    } else if unchanged.is_empty() {
        CheckFinding::yes(format!("{} changed", list(globs)))
    } else {
        let found = if others.is_empty() {
            "found none".to_owned()
        } else {
            format!("but only {}", list(&others))
        };
        CheckFinding::no(format!(
            "expected a change in {}, {found}",
            list(&unchanged)
        ))
    }
}

pub fn diff(
    check: &DiffCheck,
    changes: &Changes,
    patch: &Patch,
    evidence_store: &dyn EvidenceStore,
) -> CheckFinding {
    let files = changes.all().count();
    let lines = patch.lines as usize;
    for (max, found, noun) in [
        (check.max_files, files, "changed file"),
        (check.max_lines, lines, "changed line"),
    ] {
        if let Some(max) = max
            && found as u64 > max
        {
            return CheckFinding::no(format!(
                "expected at most {}, found {found}",
                plural(max as usize, noun)
            ));
        }
    }
    if check.max_files.is_some() && changes.listing_cut {
        return listing_cut(changes);
    }
    if check.max_lines.is_some() && patch.cut {
        return CheckFinding::new(
            Answer::Cut,
            "the patch was cut, so its lines cannot be counted; leave the bulk out with `ignore`",
        );
    }
    if !check.matcher.is_empty() {
        return CheckedText::new("the patch", &patch.text)
            .cut(patch.cut)
            .against(&check.matcher, evidence_store);
    }
    CheckFinding::yes(format!(
        "the patch has {} in {}",
        plural(lines, "changed line"),
        plural(files, "file")
    ))
}
