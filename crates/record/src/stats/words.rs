//! Statistics in words, the same wherever they are shown.

/// A rate as "80%". Only all is 100%, and only none is 0%.
pub fn percent(rate: f64) -> String {
    match rate * 100.0 {
        share if share > 0.0 && share < 0.5 => "<1%".to_owned(),
        share if (99.5..100.0).contains(&share) => ">99%".to_owned(),
        share => format!("{share:.0}%"),
    }
}

/// A lift as signed points: "+80". An end of an interval just past zero keeps the digits that show
/// it.
pub fn points(lift: f64) -> String {
    match lift * 100.0 {
        0.0 => "0".to_owned(),
        points if points.abs() < 0.095 => {
            format!("{:+.2}", points.abs().max(0.01).copysign(points))
        }
        points if points.abs() < 0.95 => format!("{points:+.1}"),
        points => format!("{points:+.0}"),
    }
}
