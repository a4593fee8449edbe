//! Running sums of one arm's values at one case, so that a look costs the same after any number of
//! rounds.

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    count: u32,
    ones: u32,
    zeros: u32,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
    /// The sum of the cubed distances from the mean.
    cubes: f64,
}

impl Tally {
    /// As if `passed` ones and then zeros had been added, `count` in all. It takes at least one.
    pub fn of_passes(passed: u32, count: u32) -> Self {
        let rate = f64::from(passed) / f64::from(count);
        let squares = f64::from(passed) * (1.0 - rate);
        Self {
            count,
            ones: passed,
            zeros: count - passed,
            mean: rate,
            squares,
            cubes: squares * (1.0 - 2.0 * rate),
        }
    }

    pub fn add(&mut self, value: f64) {
        self.add_many(value, 1);
    }

    /// Welford's update, for `times` equal values at once. It leaves no rounding noise when all
    /// values are equal.
    pub fn add_many(&mut self, value: f64, times: u32) {
        if times == 0 {
            return;
        }
        let before = f64::from(self.count);
        let added = f64::from(times);
        let count = before + added;
        self.count = self.count.saturating_add(times);
        if value == 1.0 {
            self.ones = self.ones.saturating_add(times);
        } else if value == 0.0 {
            self.zeros = self.zeros.saturating_add(times);
        }

        let step = (value - self.mean) / count;
        let square = step * step * count * before * added;
        self.mean += (value - self.mean) * added / count;
        self.cubes += square * step * (before - added) - 3.0 * step * added * self.squares;
        self.squares += square;
    }

    /// Takes out one value that is typical of the rest: the mean, or among passes and failures the
    /// commoner of the two.
    pub fn remove_one(&mut self) {
        if self.count <= 1 {
            *self = Self::default();
        } else if self.ones + self.zeros == self.count {
            let passed = self.ones - u32::from(self.ones > self.zeros);
            *self = Self::of_passes(passed, self.count - 1);
        } else {
            // A value at the mean adds nothing to the distances from it.
            self.count -= 1;
        }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// How many values are 1, which is a pass or full marks.
    pub fn ones(&self) -> u32 {
        self.ones
    }

    pub fn zeros(&self) -> u32 {
        self.zeros
    }

    /// The mean, or `None` of no values.
    pub fn mean(&self) -> Option<f64> {
        if self.count == 0 {
            None
        } else {
            Some(self.mean)
        }
    }

    /// The variance of the mean, without bias. It takes two values.
    pub(super) fn variance_of_mean(&self) -> f64 {
        let count = f64::from(self.count);
        self.squares / (count * (count - 1.0))
    }

    /// The third central moment of the mean, without bias. It takes three values.
    pub(super) fn skew_of_mean(&self) -> f64 {
        let count = f64::from(self.count);
        self.cubes / (count * (count - 1.0) * (count - 2.0))
    }
}

impl FromIterator<f64> for Tally {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut tally = Self::default();
        for value in values {
            tally.add(value);
        }
        tally
    }
}

/// Both arms' values at one case on one harness.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct TallyPair {
    pub baseline: Tally,
    pub candidate: Tally,
}

impl TallyPair {
    /// Whether both arms have a value. Other cases are left out of a lift.
    pub fn is_paired(&self) -> bool {
        self.baseline.count > 0 && self.candidate.count > 0
    }

    pub(super) fn is_all_or_nothing(&self) -> bool {
        [self.baseline, self.candidate]
            .iter()
            .all(|arm| arm.ones + arm.zeros == arm.count)
    }

    pub(super) fn difference(&self) -> f64 {
        self.candidate.mean - self.baseline.mean
    }
}

/// An arm's mean over cases, each of which weighs the same.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct ArmMean {
    pub mean: f64,
    /// The number of attempts that the mean is worth. It is under their count when cases have
    /// unequal numbers.
    pub attempts: f64,
}

impl ArmMean {
    /// Every case must have a value.
    pub fn of<'a>(cases: impl Iterator<Item = &'a Tally>) -> Self {
        let mut count = 0.0;
        let mut means = 0.0;
        let mut shares = 0.0;
        for case in cases {
            count += 1.0;
            means += case.mean;
            shares += 1.0 / f64::from(case.count);
        }
        Self {
            mean: means / count,
            attempts: count * count / shares,
        }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self {
            attempts: self.attempts * factor,
            ..self
        }
    }
}
