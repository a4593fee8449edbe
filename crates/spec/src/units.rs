//! Lengths of time and sizes, as people write them.

use std::time::Duration;

use bytesize::ByteSize;

/// Far above real use, and far below what would overflow a deadline.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Reads `90s`, `15m`, `1h 30m`, `2 minutes` or a number of seconds. It must be above zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => match text.to_lowercase().parse::<jiff::SignedDuration>() {
            Ok(signed) => signed.try_into().ok(),
            Err(_) => None,
        },
    };
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or_else(|| {
            format!("`{text}` is not a length of time above zero, such as 90s, 15m or 1h 30m")
        })
}

/// Reads `512m`, `2GB` or `1.5Gi`, all as powers of 1024, as Docker does. A bare number is bytes.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let mut size = text.trim_end_matches('b').to_owned();
    // To `ByteSize`, only a unit with an `i` is a power of 1024.
    if size.ends_with(['k', 'm', 'g', 't', 'p', 'e']) {
        size.push('i');
    }
    let bytes = size.parse::<ByteSize>().ok()?.as_u64();
    // An engine takes a limit as a signed number.
    Some(bytes).filter(|bytes| (1..i64::MAX as u64).contains(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, seconds) in [
            ("90", 90.0),
            ("0.5", 0.5),
            ("15m", 900.0),
            ("1h 30m", 5400.0),
            ("2 Minutes", 120.0),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_secs_f64(seconds)),
                "{text}"
            );
        }
        for text in ["0", "-5s", "soon", "", "nan", "1e30"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for text in [
            "1536m",
            "1.5G",
            "1.5 GiB",
            "1536MB",
            "1.5Gi",
            "1572864k",
            "1610612736",
            "1610612736 B",
        ] {
            assert_eq!(parse_bytes(text), Some(1536 << 20), "{text}");
        }
        for text in ["lots", "-1g", "0", "1,5g", "99999999999t"] {
            assert_eq!(parse_bytes(text), None, "{text}");
        }
    }
}
