//! Whether a cell has fallen below a level that its earlier runs established.
//!
//! Each night's fall may be too small to show. So the last few runs together are set against the
//! best earlier stretch, and the evidence must be as strong as that choice among many demands.

use std::ops::Range;

/// How many of the last runs are taken together.
const RECENT: [usize; 6] = [1, 2, 4, 8, 16, 32];
/// The evidence that a fall needs, as twice the log of a likelihood ratio, before what is added for
/// the number of stretches. It was set by simulation, for a year of nightly runs.
const NEEDED: f64 = 13.5;
/// The same for a fall since the last run, against the runs that led up to that.
const NEEDED_FOR_ONE_NIGHT: f64 = 14.0;
/// How many runs say what a usual night is: at least, and at most.
const USUAL: [usize; 2] = [3, 16];

/// The scored attempts at one case, and the sum of their values from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub attempts: f64,
    pub sum: f64,
}

/// One cell's runs, oldest first. Each has a count for every case, in the same order.
pub struct Series {
    /// The totals before each run, and after the last.
    totals: Vec<Vec<Count>>,
    /// The same over all cases, each less its own mean, so that a change of cases moves nothing.
    centred: Vec<Count>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fall {
    pub level: f64,
    pub now: f64,
    /// The runs that established `level`.
    pub established_by: Range<usize>,
    /// How many runs `now` is the mean of, the latest included.
    pub recent: usize,
}

/// Two means over the cases that both sides have.
struct Gap {
    higher: f64,
    lower: f64,
    evidence: f64,
}

impl Series {
    pub fn new(runs: &[Vec<Count>]) -> Series {
        let mut totals = vec![vec![Count::default(); runs.first().map_or(0, Vec::len)]];
        for (index, run) in runs.iter().enumerate() {
            totals.push(combined(&totals[index], run, 1.0));
        }
        let overall = &totals[runs.len()];
        let centre = |counts: &Vec<Count>| {
            let mut centred = Count::default();
            for (count, all) in counts
                .iter()
                .zip(overall)
                .filter(|(it, _)| it.attempts > 0.0)
            {
                centred.attempts += count.attempts;
                centred.sum += count.sum - count.attempts * all.sum / all.attempts;
            }
            centred
        };
        let centred = totals.iter().map(centre).collect();
        Series { totals, centred }
    }

    /// How `latest`, with the last of the first `earlier` runs, lies below a level among those. A
    /// fall within `margin` is none.
    pub fn fall(&self, earlier: usize, latest: &[Count], margin: f64) -> Option<Fall> {
        let needed = NEEDED + 2.0 * ((2 * earlier).saturating_sub(1) as f64).ln();
        let recent = |count: usize| combined(&self.over(earlier + 1 - count..earlier), latest, 1.0);
        let mut strongest = (needed, None);
        for count in RECENT.into_iter().filter(|count| *count <= earlier) {
            let together = recent(count);
            for stretch in self.best_stretches(earlier + 1 - count) {
                let level = self.over(stretch.clone());
                let Some(gap) = Gap::between(&level, &together) else {
                    continue;
                };
                let size = gap.higher - gap.lower;
                if size <= margin || gap.evidence < strongest.0 {
                    continue;
                }
                // A cell that has recovered is nearer to its level than to its bad runs.
                let is_still_low = |fewer: &usize| {
                    Gap::between(&level, &recent(*fewer))
                        .is_some_and(|it| it.higher - it.lower > size / 2.0)
                };
                if !RECENT.iter().filter(|it| **it < count).all(is_still_low) {
                    // More runs would only thin out the same bad ones.
                    return strongest.1;
                }
                let fall = Fall {
                    level: gap.higher,
                    now: gap.lower,
                    established_by: stretch,
                    recent: count,
                };
                strongest = (gap.evidence, Some(fall));
            }
        }
        strongest.1
    }

    /// Whether `latest` and the last run are both within what the runs before them make usual. A
    /// steady cell differs clearly from its last run on several nights a year.
    pub fn is_usual(&self, latest: &[Count]) -> bool {
        let Some(last) = self
            .totals
            .len()
            .checked_sub(2)
            .filter(|it| *it >= USUAL[0])
        else {
            return false;
        };
        let first = last.saturating_sub(USUAL[1]);
        let is_clear = |higher: &[Count], lower: &[Count]| {
            Gap::between(higher, lower).is_none_or(|gap| gap.evidence >= NEEDED_FOR_ONE_NIGHT)
        };
        !is_clear(&self.over(last..last + 1), &self.over(first..last))
            && !is_clear(&self.over(first..last + 1), latest)
    }

    fn over(&self, runs: Range<usize>) -> Vec<Count> {
        combined(&self.totals[runs.end], &self.totals[runs.start], -1.0)
    }

    /// Among the first `end` runs: all of them, and the best stretch of 1, of 2, of 4 and so on.
    fn best_stretches(&self, end: usize) -> Vec<Range<usize>> {
        // A stretch of few attempts may be high by luck, so its size counts as it does in a z score.
        let height = |runs: &Range<usize>| {
            let (from, to) = (self.centred[runs.start], self.centred[runs.end]);
            (to.sum - from.sum) / (to.attempts - from.attempts).max(1.0).sqrt()
        };
        let mut best = Vec::from_iter(std::iter::once(0..end));
        let mut length = 1;
        while length < end {
            let stretches = (0..end / length).map(|nth| nth * length..(nth + 1) * length);
            let heights = stretches.map(|stretch| (height(&stretch), stretch));
            best.extend(
                heights
                    .max_by(|one, other| one.0.total_cmp(&other.0))
                    .map(|it| it.1),
            );
            length *= 2;
        }
        best
    }
}

fn combined(one: &[Count], other: &[Count], sign: f64) -> Vec<Count> {
    let add = |(one, other): (&Count, &Count)| Count {
        attempts: one.attempts + sign * other.attempts,
        sum: one.sum + sign * other.sum,
    };
    one.iter().zip(other).map(add).collect()
}

impl Gap {
    /// The evidence is 0 unless `higher` is higher. Values are taken for passes and failures of one
    /// rate, which understates the evidence of scores and of cases that differ.
    fn between(higher: &[Count], lower: &[Count]) -> Option<Gap> {
        let (mut weights, mut sums, mut spreads) = (0.0, [0.0; 2], [0.0; 2]);
        for (one, other) in higher.iter().zip(lower) {
            if one.attempts < 0.5 || other.attempts < 0.5 {
                continue;
            }
            let weight = one.attempts * other.attempts / (one.attempts + other.attempts);
            weights += weight;
            for (side, count) in [one, other].into_iter().enumerate() {
                sums[side] += weight * count.sum / count.attempts;
                spreads[side] += weight * weight / count.attempts;
            }
        }
        if weights == 0.0 {
            return None;
        }
        let means = sums.map(|sum| (sum / weights).clamp(0.0, 1.0));
        let sizes = spreads.map(|spread| weights * weights / spread);
        let common = (means[0] * sizes[0] + means[1] * sizes[1]) / (sizes[0] + sizes[1]);
        let mut evidence = 0.0;
        if means[0] > means[1] {
            evidence = 2.0
                * (sizes[0] * divergence(means[0], common)
                    + sizes[1] * divergence(means[1], common));
        }
        Some(Gap {
            higher: means[0],
            lower: means[1],
            evidence,
        })
    }
}

/// Kullback and Leibler's, between two rates.
fn divergence(rate: f64, from: f64) -> f64 {
    let term = |own: f64, other: f64| {
        if own > 0.0 && other > 0.0 {
            own * (own / other).ln()
        } else {
            0.0
        }
    };
    term(rate, from) + term(1.0 - rate, 1.0 - from)
}
