//! Turns bytes into text, and fits text into a message or a record.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use crate::error::{Code, Error};

/// Reads bytes as UTF-8, or as whatever their byte-order mark says, and drops the mark.
/// Nothing is guessed: bytes that do not decode become U+FFFD.
///
/// This is for what agents, commands and servers write, which cannot be refused.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    decode_noting_errors(bytes).0
}

/// Like [`decode`], for a file that the user wrote and can save again.
pub fn decode_strictly(bytes: &[u8]) -> Result<Cow<'_, str>, NotUnicode> {
    let (text, had_errors) = decode_noting_errors(bytes);
    // No text file holds a NUL, but UTF-16 without its mark is full of them and is valid UTF-8.
    let is_wrong = |c: char| c == '\0' || (had_errors && c == char::REPLACEMENT_CHARACTER);
    match text.find(is_wrong) {
        Some(offset) => Err(NotUnicode {
            line: text[..offset].matches('\n').count() + 1,
            offset,
        }),
        None => Ok(text),
    }
}

fn decode_noting_errors(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _encoding, had_errors) = encoding_rs::UTF_8.decode(bytes);
    (text, had_errors)
}

/// Where a file first holds something that is not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotUnicode {
    /// Counted from 1.
    pub line: usize,
    /// The place in the text that [`decode`] gives, in bytes.
    pub offset: usize,
}

impl NotUnicode {
    pub const HINT: &str = "save the file as UTF-8; in a spreadsheet, choose \"CSV UTF-8\"";

    /// The error for a file that is not read through the eval loader, which shows the line itself.
    pub fn in_file(self, file: impl fmt::Display) -> Error {
        Error::new(Code::InvalidInput, format!("{file}:{}: {self}", self.line)).hint(Self::HINT)
    }
}

impl fmt::Display for NotUnicode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("this line is not UTF-8 text")
    }
}

/// At most `most` characters, with an ellipsis where the end was cut.
pub fn shorten(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_none() {
        return text.to_owned();
    }
    text.chars()
        .take(most.saturating_sub(1))
        .chain(['…'])
        .collect()
}

/// About `most_bytes` of the text: its two ends, with a marker between them.
pub fn cut_middle(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    let head_end = text.floor_char_boundary(most_bytes / 2);
    let tail_start = text.ceil_char_boundary(text.len() - most_bytes / 2);
    let marker = cut_marker((tail_start - head_end) as u64);
    format!("{}{marker}{}", &text[..head_end], &text[tail_start..])
}

/// What stands in the place of bytes that were cut from the middle of a text.
pub fn cut_marker(omitted_bytes: u64) -> String {
    format!("\n[... {omitted_bytes} bytes left out ...]\n")
}

/// Where a text holds a [`cut_marker`]. The newlines at its ends may have been trimmed.
pub fn cut_markers(text: &str) -> Vec<Range<usize>> {
    let mut markers = Vec::new();
    for (at, ending) in text.match_indices(" bytes left out ...]") {
        let before_count = text[..at].trim_end_matches(|c: char| c.is_ascii_digit());
        if let Some(before) = before_count.strip_suffix("[... ") {
            let start = before.strip_suffix('\n').unwrap_or(before).len();
            let end = at + ending.len();
            markers.push(start..end + usize::from(text[end..].starts_with('\n')));
        }
    }
    markers
}

/// The last lines of a log, which is where its error usually is.
pub fn last_lines(text: &str, most: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    lines[lines.len().saturating_sub(most)..].join("\n")
}

/// `1 attempt` or `3 attempts`.
pub fn plural(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// `0.25s`, `12.3s`, `4m 05s` or `2h 10m`.
pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        // From 0.995 on, two decimals would round up to a whole second.
        _ if seconds < 0.995 => format!("{seconds:.2}s"),
        0..60 => format!("{seconds:.1}s"),
        60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        _ => format!("{}h {:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// How long ago something happened, in its largest unit, such as `3 days ago`.
pub fn ago(time: std::time::SystemTime) -> String {
    let minutes = time.elapsed().map_or(0, |age| age.as_secs() as usize / 60);
    let span = match minutes {
        0 => "a moment".to_owned(),
        1..60 => plural(minutes, "minute"),
        60..1440 => plural(minutes / 60, "hour"),
        _ => plural(minutes / 1440, "day"),
    };
    format!("{span} ago")
}

/// The first `most` items, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<_> = items.iter().take(most).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_is_dropped() {
        for bytes in [
            &b"h\xc3\xa9"[..],
            b"\xef\xbb\xbfh\xc3\xa9",
            b"\xff\xfeh\0\xe9\0",
            b"\xfe\xff\0h\0\xe9",
        ] {
            assert_eq!(decode(bytes), "hé");
            assert_eq!(decode_strictly(bytes).as_deref(), Ok("hé"));
        }
    }

    #[test]
    fn no_code_page_is_guessed() {
        assert_eq!(decode(b"caf\xe9"), "caf\u{fffd}");
        assert_eq!(
            decode_strictly(b"one\ncaf\xe9"),
            Err(NotUnicode { line: 2, offset: 7 })
        );
        assert_eq!(
            decode_strictly(b"h\0i\0"),
            Err(NotUnicode { line: 1, offset: 1 })
        );
        assert_eq!(
            decode_strictly("\u{fffd}".as_bytes()).as_deref(),
            Ok("\u{fffd}")
        );
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(cut_middle("ééééé", 6), "é\n[... 6 bytes left out ...]\né");
        assert_eq!([shorten("ééé", 3), shorten("éééé", 3)], ["ééé", "éé…"]);
        assert_eq!(last_lines("a\nb\nc\n\n", 2), "b\nc");
    }
}
