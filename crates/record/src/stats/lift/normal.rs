//! The standard normal distribution.

pub fn density(x: f64) -> f64 {
    (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}

/// The chance of a value under `x`, to about 1e-15, by the series x + x³/3 + x⁵/15 + ….
pub fn below(x: f64) -> f64 {
    if x.abs() > 8.0 {
        return if x > 0.0 { 1.0 } else { 0.0 };
    }
    let (mut sum, mut term, mut divisor) = (x, x, 1.0);
    while term.abs() > sum.abs() * f64::EPSILON {
        divisor += 2.0;
        term *= x * x / divisor;
        sum += term;
    }
    0.5 + sum * density(x)
}

/// The distance from zero that a value exceeds, on either side, with chance `alpha`.
pub fn critical(alpha: f64) -> f64 {
    least(0.0, 8.0, 40, |z| 2.0 * below(-z) <= alpha)
}

/// The least value in a range for which `holds`, by bisection. It must hold for all greater values.
pub fn least(mut low: f64, mut high: f64, steps: u32, holds: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..steps {
        let middle = (low + high) / 2.0;
        if holds(middle) {
            high = middle
        } else {
            low = middle
        }
    }
    high
}
