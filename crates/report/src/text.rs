//! Makes untrusted text safe to print, and numbers easy to read.

use bytesize::ByteSize;
pub use evalctl_base::text::duration;
pub use evalctl_record::stats::{percent, points};

/// Text for a terminal: colour codes are dropped, and other control characters are shown. Newlines
/// and tabs stay.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '\n' | '\t' => cleaned.push(c),
            '\r' if rest.starts_with('\n') => {}
            '\x1b' if let Some(after) = after_colour_code(rest) => rest = after,
            // Unicode has a picture for each ASCII control character.
            '\0'..='\x1f' => cleaned.extend(char::from_u32(0x2400 + u32::from(c))),
            '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                cleaned.push(char::REPLACEMENT_CHARACTER);
            }
            _ => cleaned.push(c),
        }
    }
    cleaned
}

fn after_colour_code(text: &str) -> Option<&str> {
    text.strip_prefix('[')?
        .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
        .strip_prefix('m')
}

/// Like [`clean`], with each run of white space as one space.
pub fn one_line(text: &str) -> String {
    clean(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Parts the marks that CI runners obey when they see them in a log.
pub fn for_log(text: &str) -> String {
    let mut parted = String::with_capacity(text.len());
    for line in with_marks_as(text, "## ").split_inclusive('\n') {
        if line.trim_start().starts_with("::") {
            parted += &line.replacen("::", ": :", 1);
        } else {
            parted += line;
        }
    }
    parted
}

/// The same for JSON, whose value stays as it is.
pub fn json_for_log(json: &str) -> String {
    with_marks_as(json, r"#\u0023")
}

/// Writes the `##` of each mark that works anywhere in a line as `hashes`.
fn with_marks_as(text: &str, hashes: &str) -> String {
    let mut pieces = text.split("##");
    let mut written = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // An odd `#` makes a mark of its own with the one before it.
        let name = piece.strip_prefix('#').unwrap_or(piece);
        if ["[", "vso[", "teamcity["]
            .iter()
            .any(|mark| name.starts_with(mark))
        {
            written += &piece[..piece.len() - name.len()];
            written += hashes;
            written += name;
        } else {
            written += "##";
            written += piece;
        }
    }
    written
}

/// A spreadsheet runs a field that starts like a formula, unless an apostrophe comes first.
pub fn for_spreadsheet(text: &str) -> String {
    let text = clean(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}

/// `$1.25` or `$0.0006`. A cost is never rounded to nothing.
pub fn usd(usd: f64) -> String {
    match usd {
        0.0 => "$0".into(),
        ..0.00005 => "<$0.0001".into(),
        ..0.1 => format!("${usd:.4}"),
        _ => format!("${usd:.2}"),
    }
}

/// `2.5`, `950`, `12.3k` or `1.2M`.
pub fn quantity(count: f64) -> String {
    let (scaled, unit) = match count {
        ..100.0 => (count, ""),
        ..999.5 => (count.round(), ""),
        ..999_950.0 => (count / 1e3, "k"),
        _ => (count / 1e6, "M"),
    };
    format!("{}{unit}", format!("{scaled:.1}").trim_end_matches(".0"))
}

/// A score from 0 to 1. It is never rounded up, or one that missed a threshold could seem to meet it.
pub fn score(score: f64) -> String {
    let text = format!("{:.3}", (score * 1000.0 + 1e-6).floor() / 1000.0);
    text.strip_suffix('0').unwrap_or(&text).to_owned()
}

/// `512 B`, `9.4 KB` or `1.2 MB`, in powers of 1,000.
pub fn size(bytes: u64) -> String {
    // The library writes `kB`.
    ByteSize(bytes).display().si().to_string().to_uppercase()
}

/// The name that a unit enum of the record has in JSON.
pub fn json_name(value: &impl serde::Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|name| name.as_str().map(str::to_owned))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_reaches_the_terminal() {
        assert_eq!(clean("\x1b[1;31mred\x1b[0m\r\n"), "red\n");
        assert_eq!(
            clean("\x1b]0;title\x07\x1b[2J\rx\u{9b}\u{202e}"),
            "␛]0;title␇␛[2J␍x��"
        );
        assert_eq!(one_line(" a\n\tb "), "a b");
        assert_eq!(
            [for_log("  ::error::x"), for_log("a ##[error]x")],
            ["  : :error::x", "a ## [error]x"]
        );
    }

    #[test]
    fn rounding_hides_nothing() {
        assert_eq!(
            [usd(0.0), usd(0.00001), usd(0.0006), usd(1.254)],
            ["$0", "<$0.0001", "$0.0006", "$1.25"]
        );
        assert_eq!(
            [size(512), size(9_400), size(1_200_000)],
            ["512 B", "9.4 KB", "1.2 MB"]
        );
        assert_eq!(
            [duration(0.25), duration(59.7), duration(7800.0)],
            ["0.25s", "1m 00s", "2h 10m"]
        );
        assert_eq!(
            [
                quantity(2.5),
                quantity(950.2),
                quantity(12_340.0),
                quantity(999_999.0)
            ],
            ["2.5", "950", "12.3k", "1M"]
        );
    }
}
