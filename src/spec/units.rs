//! Lengths of time and sizes, as people write them.

use std::time::Duration;

/// Far above real use, and far below what would overflow a deadline.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Reads `90s`, `15m`, `1h 30m`, `2 minutes` or a number of seconds. It must be above zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.to_lowercase().parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok()),
    };
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or_else(|| format!("`{text}` is not a length of time above zero, such as 90s, 15m or 1h 30m"))
}

/// Reads `512m`, `2GB` or `1.5Gi`, all as powers of 1024, as Docker does. A bare number is bytes.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let shift = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * (1u64 << shift) as f64;
    (bytes >= 1.0 && bytes < i64::MAX as f64).then_some(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("15m", 900.0), ("1h 30m", 5400.0), ("2 Minutes", 120.0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        for text in ["0", "-5s", "soon", "", "nan", "1e30"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for text in ["1536m", "1.5G", "1.5 GiB", "1536MB", "1.5Gi"] {
            assert_eq!(parse_bytes(text), Some(1536 << 20), "{text}");
        }
        assert_eq!(parse_bytes("lots"), None);
        assert_eq!(parse_bytes("-1g"), None);
    }
}
