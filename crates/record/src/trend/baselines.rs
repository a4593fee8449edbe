//! What each cell of a run is compared with, and which cells are compared with nothing.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::{CellDigest, Decline, Digest, EvalDigest, Lineage, Point, Track};
use crate::{Attempt, HarnessId, Record};

/// A run, and all that `compare` sets it against.
pub struct Baselines {
    pub after: Record,
    /// The runs that some cell has as its baseline, the nearest first. Never empty.
    pub before: Vec<Record>,
    /// How the first of them was chosen, when the user did not name it.
    pub why: Option<String>,
    pub cells: Vec<CellBaseline>,
    pub lost: Vec<LostCell>,
    /// The evals whose results in `after` were accepted as their level.
    pub accepted: Vec<String>,
}

/// A cell that the run scored.
#[derive(Debug, Serialize)]
pub struct CellBaseline {
    pub eval: String,
    pub harness: HarnessId,
    pub environment: String,
    /// Null for a cell with no earlier result.
    pub baseline: Option<Baseline>,
    pub decline: Option<Decline>,
    /// It and its baseline are both within what the runs before them make usual.
    #[serde(skip)]
    pub is_usual: bool,
}

/// The same cell in an earlier run, with the names that it had there.
#[derive(Debug, Serialize)]
pub struct Baseline {
    pub run_id: String,
    pub eval: String,
    pub harness: HarnessId,
    pub environment: String,
    /// Today's name of each of its cases.
    #[serde(skip)]
    cases: HashMap<String, String>,
}

/// A cell that had results, and is now compared with nothing.
#[derive(Debug, Serialize)]
pub struct LostCell {
    pub eval: String,
    pub harness: HarnessId,
    pub environment: String,
    /// The nearest run that measured it.
    pub run_id: String,
    /// What happened, and the fix.
    pub why: String,
}

/// A name that has gone while another came, which may be a rename that nobody declared.
pub struct Replaced<'a> {
    /// What had results.
    pub gone: Point<'a>,
    /// The eval that has the new name, or the variant with it.
    pub eval: &'a str,
    pub advice: String,
}

impl Baselines {
    /// Two runs, with no others and no files to go by.
    pub fn between(before: &Record, after: &Record, margin: f64) -> Baselines {
        let mut digests = [before, after].map(Digest::of);
        Lineage::apply(&mut digests, None);
        let [earlier, later] = &digests;
        let mut baselines = Baselines::find(after.clone(), later, &[earlier], None, margin);
        baselines.before.push(before.clone());
        baselines
    }

    /// Leaves `before` and `why` to the caller. `ancestors` are nearest first. Without `today`, no
    /// cell is known to have been removed on purpose.
    pub(super) fn find(
        after: Record,
        digest: &Digest,
        ancestors: &[&Digest],
        today: Option<&Digest>,
        margin: f64,
    ) -> Baselines {
        let mut cells = Vec::new();
        let mut is_compared = IndexSet::new();
        for eval in &digest.evals {
            for cell in eval.cells.iter().filter(|cell| cell.scored() > 0) {
                let latest = Point {
                    run: digest,
                    eval,
                    cell,
                };
                let track = Track::of(eval, cell, ancestors);
                let baseline = track.baseline(latest);
                if baseline.is_some() {
                    is_compared.insert(key_of(eval, cell));
                    is_compared.extend(track.points.iter().map(|it| key_of(it.eval, it.cell)));
                }
                cells.push(CellBaseline {
                    eval: eval.stored_name.clone(),
                    harness: cell.harness.clone(),
                    environment: cell.stored_environment.clone(),
                    baseline: baseline.map(|point| Baseline::of(point, eval)),
                    decline: track.decline(track.points.len(), latest, margin),
                    is_usual: track.is_usual(latest),
                });
            }
        }

        let measured = newest_points(ancestors);
        let mut lost = Vec::new();
        for (_, point) in measured
            .iter()
            .filter(|(key, _)| !is_compared.contains(*key))
        {
            lost.extend(why_lost(*point, digest, today).map(|why| LostCell::of(*point, why)));
        }
        // With no files to go by, the run itself says which names there are.
        let present = today.filter(|it| !it.evals.is_empty()).unwrap_or(digest);
        for Replaced { gone, advice, .. } in replaced(ancestors, present) {
            lost.retain(|it| {
                (it.eval.as_str(), &it.harness, it.environment.as_str())
                    != key_of(gone.eval, gone.cell)
            });
            lost.push(LostCell::of(gone, advice));
        }
        Baselines {
            after,
            before: Vec::new(),
            why: None,
            cells,
            lost,
            accepted: digest.accepted.clone(),
        }
    }

    /// Each baseline's attempts, under the names that the later run has for them.
    pub fn earlier_attempts(&self) -> Vec<Attempt> {
        let mut wanted = HashMap::new();
        for cell in &self.cells {
            if let Some(then) = &cell.baseline {
                wanted.insert(
                    (&then.run_id, &then.eval, &then.harness, &then.environment),
                    (cell, then),
                );
            }
        }
        let mut attempts = Vec::new();
        for record in &self.before {
            for attempt in &record.attempts {
                let key = (
                    &record.run_id,
                    &attempt.eval,
                    &attempt.harness,
                    &attempt.environment,
                );
                if let Some((cell, then)) = wanted.get(&key)
                    && let Some(case) = then.cases.get(&attempt.case)
                {
                    attempts.push(Attempt {
                        eval: cell.eval.clone(),
                        case: case.clone(),
                        harness: cell.harness.clone(),
                        environment: cell.environment.clone(),
                        ..attempt.clone()
                    });
                }
            }
        }
        attempts
    }
}

impl Baseline {
    fn of(point: Point, later: &EvalDigest) -> Baseline {
        let mut cases = HashMap::new();
        for (case, position) in later.cases.iter().zip(later.cases_in(point.eval)) {
            cases.extend(position.map(|at| (point.eval.cases[at].name.clone(), case.name.clone())));
        }
        Baseline {
            run_id: point.run.run_id.clone(),
            eval: point.eval.stored_name.clone(),
            harness: point.cell.harness.clone(),
            environment: point.cell.stored_environment.clone(),
            cases,
        }
    }
}

impl LostCell {
    fn of(point: Point, why: String) -> LostCell {
        LostCell {
            eval: point.eval.name.clone(),
            harness: point.cell.harness.clone(),
            environment: point.cell.environment.clone(),
            run_id: point.run.run_id.clone(),
            why,
        }
    }
}

type Key<'a> = (&'a str, &'a HarnessId, &'a str);

fn key_of<'a>(eval: &'a EvalDigest, cell: &'a CellDigest) -> Key<'a> {
    (&eval.name, &cell.harness, &cell.environment)
}

/// Each cell's nearest result since its eval's level was last accepted. Where any run is recorded,
/// the others are somebody's experiments.
fn newest_points<'a>(runs: &[&'a Digest]) -> IndexMap<Key<'a>, Point<'a>> {
    let has_recorded = runs.iter().any(|run| run.recorded);
    let mut accepted = IndexSet::new();
    let mut points = IndexMap::new();
    for run in runs.iter().filter(|run| run.recorded == has_recorded) {
        for eval in run
            .evals
            .iter()
            .filter(|eval| !accepted.contains(&eval.name))
        {
            for cell in eval.cells.iter().filter(|cell| cell.is_measured()) {
                points
                    .entry(key_of(eval, cell))
                    .or_insert(Point { run, eval, cell });
            }
        }
        accepted.extend(&run.accepted);
    }
    points
}

/// `None` for a cell that is no longer in the files, or whose harness is not.
fn why_lost(then: Point, after: &Digest, today: Option<&Digest>) -> Option<String> {
    let Point { eval, cell, .. } = then;
    let cells_in = |run: &'_ Digest| {
        run.eval(&eval.name)
            .map(|it| it.cells.clone())
            .unwrap_or_default()
    };
    let planned = cells_in(after);
    let is_it = |other: &&CellDigest| {
        other.environment == cell.environment && other.harness == cell.harness
    };
    if let Some(now) = planned.iter().find(is_it) {
        return match now.scored() {
            0 => Some("this run scored none of its attempts; mend that, and run it again".into()),
            _ if after.eval(&eval.name)?.tried != eval.tried => None,
            _ => Some("it has no case in common with its earlier runs; give each renamed case its `formerly`".into()),
        };
    }
    let is_expected = today.is_none_or(|today| {
        let in_files = cells_in(today);
        // A harness that the files do not name counts once a run uses it.
        let harnesses = in_files
            .iter()
            .chain(after.evals.iter().flat_map(|it| &it.cells));
        in_files.iter().any(|it| it.environment == cell.environment)
            && harnesses.into_iter().any(|it| it.harness == cell.harness)
    });
    is_expected
        .then(|| "this run left it out; run it, or say which cells to compare with --filter".into())
}

/// The evals and variants that the nearest runs measured and that `present` lacks, where it has one
/// with no results in their place. `runs` are nearest first.
pub fn replaced<'a>(runs: &[&'a Digest], present: &'a Digest) -> Vec<Replaced<'a>> {
    let points = newest_points(runs);
    let has_results = |eval: &str, environment: Option<&str>| {
        let evals = runs.iter().filter_map(|run| run.eval(eval));
        let mut cells = evals
            .flat_map(|eval| &eval.cells)
            .filter(|cell| cell.scored() > 0);
        cells.any(|cell| environment.is_none_or(|name| name == cell.environment))
    };
    let is_present = |point: &Point| {
        let cells = present.eval(&point.eval.name).map(|eval| &eval.cells);
        cells.is_some_and(|cells| {
            cells
                .iter()
                .any(|it| it.environment == point.cell.environment)
        })
    };
    // What went long ago is in no run that is still the nearest for something.
    let mut current: IndexSet<_> = points
        .values()
        .filter(|it| is_present(it))
        .map(|it| &it.run.run_id)
        .collect();
    current.extend(points.values().next().map(|nearest| &nearest.run.run_id));

    let mut found = Vec::new();
    for gone in points
        .values()
        .filter(|it| !is_present(it) && current.contains(&it.run.run_id))
    {
        let (eval, old, new) = match present.eval(&gone.eval.name) {
            // `--try` and `--against` make variants of their own.
            Some(eval) if eval.tried != gone.eval.tried => continue,
            Some(eval) => {
                let mut names = eval.cells.iter().map(|cell| &cell.environment);
                let Some(new) = names.find(|name| !has_results(&eval.name, Some(name))) else {
                    continue;
                };
                (eval, &gone.cell.environment, new)
            }
            None => match present
                .evals
                .iter()
                .find(|eval| !has_results(&eval.name, None))
            {
                Some(eval) => (eval, &gone.eval.name, &eval.name),
                None => continue,
            },
        };
        found.push(Replaced {
            gone: *gone,
            eval: &eval.name,
            advice: format!(
                "`{old}` is gone, and `{new}` has no earlier result. If it was renamed, give it \
                 formerly = {old:?}; if not, record a run of `{new}`"
            ),
        });
    }
    found
}
