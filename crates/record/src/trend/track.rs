//! One cell in the runs that came before.

use jiff::Timestamp;
use serde::Serialize;

use super::{CellDigest, Digest, EvalDigest};
use crate::stats::level::{Count, Series};
use crate::{CONTROL, LiftMeasure};

/// A cell as one run measured it.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub run: &'a Digest,
    pub eval: &'a EvalDigest,
    pub cell: &'a CellDigest,
}

pub struct Track<'a> {
    /// Oldest first.
    pub points: Vec<Point<'a>>,
    /// The eval whose cases and measure the counts are in.
    eval: &'a EvalDigest,
    series: Series,
}

/// A cell's recent runs lie clearly below a level that earlier ones established.
#[derive(Clone, Debug, Serialize)]
pub struct Decline {
    pub measure: LiftMeasure,
    pub level: f64,
    pub now: f64,
    /// How many runs `now` is the mean of.
    pub recent_runs: usize,
    /// How many runs `level` is the mean of, and the last of them.
    pub level_runs: usize,
    pub level_run_id: String,
    pub level_timestamp: Timestamp,
}

impl<'a> Track<'a> {
    /// `runs` are nearest first. Only those that are recorded count, if any of them has the cell,
    /// and none before one whose results were accepted as the level.
    pub fn of(eval: &'a EvalDigest, cell: &CellDigest, runs: &[&'a Digest]) -> Track<'a> {
        let accepted = runs
            .iter()
            .position(|run| run.accepted.contains(&eval.name));
        let runs = &runs[..accepted.map_or(runs.len(), |at| at + 1)];
        let mut points = Vec::new();
        for run in runs.iter().filter(|run| !run.superseded) {
            let Some(then) = run.eval(&eval.name) else {
                continue;
            };
            // Under `--try`, the control lacks what is tried.
            let is_same = |other: &&CellDigest| {
                other.environment == cell.environment
                    && (cell.environment != CONTROL
                        || then.tried == eval.tried
                        || other.content == cell.content)
                    && (other.harness == cell.harness
                        || (then.harnesses == 1 && eval.harnesses == 1))
            };
            if let Some(cell) = then
                .cells
                .iter()
                .find(is_same)
                .filter(|it| it.is_measured())
            {
                points.push(Point {
                    run,
                    eval: then,
                    cell,
                });
            }
        }
        points.retain(|point| counts(eval, *point).iter().any(|it| it.attempts > 0.0));
        if points.iter().any(|point| point.run.recorded) {
            points.retain(|point| point.run.recorded);
        }
        // Another harness stands for this one only before its own first run, as after a change of
        // model. A trial on a cheap model in between is no baseline.
        if let Some(first) = points
            .iter()
            .rposition(|it| it.cell.harness == cell.harness)
        {
            let own_runs = points
                .drain(..=first)
                .filter(|it| it.cell.harness == cell.harness);
            points = [own_runs.collect(), points].concat();
        }
        points.reverse();
        let series = Series::new(&Vec::from_iter(points.iter().map(|it| counts(eval, *it))));
        Track {
            points,
            eval,
            series,
        }
    }

    /// The nearest run with half as many attempts as `latest`, and half of its cases. One that was
    /// cut short would hide any fall. With no such run, the one with the most.
    pub fn baseline(&self, latest: Point) -> Option<Point<'a>> {
        let latest = counts(self.eval, latest);
        let size = |counts: &[Count]| {
            let shared = counts
                .iter()
                .zip(&latest)
                .filter(|(then, now)| then.attempts * now.attempts > 0.0);
            let sizes = Vec::from_iter(shared.map(|(then, _)| then.attempts as usize));
            (sizes.iter().sum::<usize>(), sizes.len())
        };
        let whole = size(&latest);
        let nearest_first = self.points.iter().rev();
        let mut sized = nearest_first.map(|point| (size(&counts(self.eval, *point)), *point));
        let largest = sized.clone().rev().max_by_key(|(size, _)| *size);
        let enough = sized.find(|(size, _)| 2 * size.0 >= whole.0 && 2 * size.1 >= whole.1);
        enough
            .or(largest)
            .filter(|(size, _)| size.0 > 0)
            .map(|(_, point)| point)
    }

    /// How `latest` has fallen, given the first `earlier` points.
    pub fn decline(&self, earlier: usize, latest: Point, margin: f64) -> Option<Decline> {
        let fall = self
            .series
            .fall(earlier, &counts(self.eval, latest), margin)?;
        let last = self.points[fall.established_by.end - 1].run;
        Some(Decline {
            measure: self.eval.measure,
            level: fall.level,
            now: fall.now,
            recent_runs: fall.recent,
            level_runs: fall.established_by.len(),
            level_run_id: last.run_id.clone(),
            level_timestamp: last.timestamp,
        })
    }

    /// Whether `latest` and the last point are both what the points before them make usual.
    pub fn is_usual(&self, latest: Point) -> bool {
        // A fall in the pass rate need not show in the scores.
        self.eval.measure == LiftMeasure::Pass && self.series.is_usual(&counts(self.eval, latest))
    }
}

/// What `point` has for each case of `eval`.
fn counts(eval: &EvalDigest, point: Point) -> Vec<Count> {
    let count = |position: Option<usize>| {
        let (scored, passed, scores) = position.map_or((0, 0, 0.0), |at| point.cell.counts[at]);
        Count {
            attempts: scored.into(),
            sum: match eval.measure {
                LiftMeasure::Pass => passed.into(),
                LiftMeasure::Score => scores,
            },
        }
    };
    eval.cases_in(point.eval).into_iter().map(count).collect()
}
