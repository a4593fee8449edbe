//! Least squares, with a penalty on each coefficient.

pub struct Fit {
    pub coefficients: Vec<f64>,
    /// Each coefficient's variance, if the noise has a variance of one.
    pub variances: Vec<f64>,
    pub residuals: Vec<f64>,
}

pub fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

impl Fit {
    /// Every penalty must be above zero, which makes sure that there is one answer.
    pub fn of(columns: &[Vec<f64>], targets: &[f64], penalties: &[f64]) -> Self {
        let products = |column: &Vec<f64>| Vec::from_iter(columns.iter().map(|it| dot(it, column)));
        let mut matrix = Vec::from_iter(columns.iter().map(products));
        for (at, penalty) in penalties.iter().enumerate() {
            matrix[at][at] += penalty;
        }
        invert(&mut matrix);
        let sums = Vec::from_iter(columns.iter().map(|column| dot(column, targets)));
        let coefficients = Vec::from_iter(matrix.iter().map(|row| dot(row, &sums)));
        let mut residuals = targets.to_vec();
        for (column, coefficient) in columns.iter().zip(&coefficients) {
            for (residual, value) in residuals.iter_mut().zip(column) {
                *residual -= coefficient * value;
            }
        }
        Self {
            variances: Vec::from_iter((0..columns.len()).map(|at| matrix[at][at])),
            coefficients,
            residuals,
        }
    }

    pub fn squares(&self) -> f64 {
        dot(&self.residuals, &self.residuals)
    }
}

/// Gauss-Jordan elimination in place. A positive definite matrix needs no pivoting.
fn invert(matrix: &mut [Vec<f64>]) {
    for at in 0..matrix.len() {
        let pivot = std::mem::replace(&mut matrix[at][at], 1.0);
        let own = Vec::from_iter(matrix[at].iter().map(|value| value / pivot));
        for row in matrix.iter_mut() {
            let factor = std::mem::take(&mut row[at]);
            for (value, part) in row.iter_mut().zip(&own) {
                *value -= factor * part;
            }
        }
        matrix[at] = own;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_textbook_line() {
        let columns = [vec![1.0; 4], vec![1.0, 2.0, 3.0, 4.0]];
        let fit = Fit::of(&columns, &[6.0, 5.0, 7.0, 10.0], &[1e-12; 2]);
        let found = [
            fit.coefficients[0],
            fit.coefficients[1],
            fit.squares(),
            fit.variances[1],
        ];
        for (found, expected) in found.into_iter().zip([3.5, 1.4, 4.2, 0.2]) {
            assert!((found - expected).abs() < 1e-6, "{found} is not {expected}");
        }
    }
}
