//! Marks an eval's runs with what changed since the run before, and with each decline.

use std::collections::HashMap;

use anyhow::Result;
use evalctl_record::stats::DEFAULT_MARGIN;
use evalctl_record::trend::{CellDigest, Digest, EvalDigest, Point, Track};
use evalctl_record::{ArmId, eval_differences};
use indexmap::IndexSet;

use super::{EvalHistory, Summaries};

/// `newest_first` are all the runs, shown or not.
pub fn add(
    history: &mut EvalHistory,
    newest_first: &[&Digest],
    summaries: &mut Summaries,
) -> Result<()> {
    let own = |run: &&'_ Digest| run.eval(&history.eval).is_some();
    let runs = Vec::from_iter(newest_first.iter().copied().filter(own));
    // Each accepted level starts a track of its own. A track is made for its newest run that is
    // shown, and serves the older ones too.
    let mut tracks: HashMap<ArmId, Track> = HashMap::new();
    for shown in &mut history.runs {
        let Some(position) = runs.iter().position(|run| run.run_id == shown.run_id) else {
            continue;
        };
        let (run, earlier) = (runs[position], &runs[position + 1..]);
        let Some(eval) = run.eval(&history.eval) else {
            continue;
        };
        let mut changes = IndexSet::new();
        for cell in &eval.cells {
            let latest = Point { run, eval, cell };
            if let Some(before) = point_before(latest, earlier) {
                changes.extend(changes_between(before, latest, summaries)?);
            }
            let arm = ArmId::new(&cell.harness, &cell.environment);
            let shown_cell = shown.cells.iter_mut().find(|it| it.arm() == arm);
            if let Some(shown_cell) = shown_cell.filter(|_| cell.is_measured() && !shown.accepted) {
                let track = tracks
                    .entry(arm)
                    .or_insert_with(|| Track::of(eval, cell, earlier));
                let count = track
                    .points
                    .partition_point(|it| it.run.timestamp < run.timestamp);
                shown_cell.decline = track.decline(count, latest, DEFAULT_MARGIN);
            }
        }
        shown.changes = changes.into_iter().collect();
        if shown.accepted {
            tracks.clear();
        }
    }
    Ok(())
}

/// The same environment in the nearest earlier run that has it: on the same harness, or on the only
/// one.
fn point_before<'a>(latest: Point, earlier: &[&'a Digest]) -> Option<Point<'a>> {
    earlier.iter().find_map(|run| {
        let eval: &EvalDigest = run.eval(&latest.eval.name)?;
        let is_same = |cell: &&CellDigest| {
            cell.environment == latest.cell.environment
                && (cell.harness == latest.cell.harness
                    || eval.harnesses + latest.eval.harnesses == 2)
        };
        Some(Point {
            run,
            eval,
            cell: eval.cells.iter().find(is_same)?,
        })
    })
}

fn changes_between(before: Point, after: Point, summaries: &mut Summaries) -> Result<Vec<String>> {
    let mut changes = Vec::new();
    let mut name_change = |what: &str, then: &str, now: &str| {
        if then != now && !then.is_empty() && !now.is_empty() {
            changes.push(format!("{what} {then} → {now}"));
        }
    };
    let [then, now] = [before.cell, after.cell];
    let version = |cell: &CellDigest| cell.agent_version.clone().unwrap_or_default();
    name_change("harness", &then.harness, &now.harness);
    name_change("agent version", &version(then), &version(now));
    name_change(
        "served model",
        &then.served_models.join(", "),
        &now.served_models.join(", "),
    );
    name_change("name", &before.eval.stored_name, &after.eval.stored_name);
    name_change("name", &then.stored_environment, &now.stored_environment);

    if before.eval.hash != after.eval.hash || then.content != now.content {
        let records = [
            summaries.of(&before.run.run_id)?,
            summaries.of(&after.run.run_id)?,
        ];
        if let [Some(one), Some(other)] = records.each_ref().map(|it| it.eval(&after.eval.name)) {
            let differences = eval_differences(one, other, &now.environment);
            if differences.is_empty() {
                changes.push(format!("the prompt or harness of {}", now.environment));
            }
            changes.extend(differences.into_iter().map(|difference| difference.what));
        }
    }
    Ok(changes)
}
