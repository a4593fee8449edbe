//! Cuts a stream of bytes into JSON lines, in bounded memory.

use std::sync::LazyLock;

use evalctl_base::text::{cut_marker, decode};
use regex::{Captures, Regex};
use serde_json::Value;

/// Of a longer line only the start is kept, and it is not read as JSON.
const LONGEST_LINE: usize = 16 << 20;

/// One line that is not blank.
#[derive(Debug, PartialEq)]
pub(super) enum Line {
    Json(Value),
    Text(String),
    /// It holds JSON that cannot be read, or is too long to tell, so it may stand for any event.
    Damaged(String),
}

#[derive(Default)]
pub(super) struct Lines {
    pending: Vec<u8>,
    omitted: usize,
}

impl Lines {
    /// The lines that this chunk completes.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n").unwrap_or(piece);
            let kept = text.len().min(LONGEST_LINE - self.pending.len());
            self.pending.extend_from_slice(&text[..kept]);
            self.omitted += text.len() - kept;
            if text.len() < piece.len() {
                lines.extend(self.finish());
            }
        }
        lines
    }

    /// What is left when the stream ends without a newline.
    pub fn finish(&mut self) -> Option<Line> {
        let Lines { pending, omitted } = std::mem::take(self);
        let text = decode(&pending);
        let text = text.trim_end();
        if omitted > 0 {
            return Some(Line::Damaged(format!(
                "{text}{}",
                cut_marker(omitted as u64).trim_end()
            )));
        }
        if text.is_empty() {
            return None;
        }
        match parse_json(text).filter(Value::is_object) {
            Some(value) => Some(Line::Json(value)),
            None if text.contains("{\"") => Some(Line::Damaged(text.to_owned())),
            None => Some(Line::Text(text.to_owned())),
        }
    }
}

/// JavaScript programs that cut a string in two can print half a surrogate pair, which strict JSON
/// forbids.
pub fn parse_json(text: &str) -> Option<Value> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        // An escaped backslash and a whole pair match first, so that only a lone half is captured.
        let pattern =
            r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})";
        Regex::new(pattern).expect("the pattern is valid")
    });
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mend = |found: &Captures| {
        if found.get(1).is_some() {
            "\u{fffd}".to_owned()
        } else {
            found[0].to_owned()
        }
    };
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&ESCAPES.replace_all(text, mend)))
        .ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn read(bytes: &[u8], chunk_size: usize) -> Vec<Line> {
        let mut lines = Lines::default();
        let mut read: Vec<_> = bytes
            .chunks(chunk_size)
            .flat_map(|chunk| lines.push(chunk))
            .collect();
        read.extend(lines.finish());
        read
    }

    #[test]
    fn odd_lines_stay_text_and_reading_goes_on() {
        let lines = read(b"banner\r\n\n\xff\n{\"a\":\"\\ud83d\"}\n{\"b\":", 3);
        let text = |text: &str| Line::Text(text.into());
        assert_eq!(
            lines,
            [
                text("banner"),
                text("\u{fffd}"),
                Line::Json(json!({"a": "\u{fffd}"})),
                Line::Damaged("{\"b\":".into())
            ]
        );
    }

    #[test]
    fn an_endless_line_is_cut_and_the_next_is_read() {
        let lines = read(
            &[&vec![b'x'; LONGEST_LINE + 7][..], b"\n{}"].concat(),
            1 << 20,
        );
        let ending = "x\n[... 7 bytes left out ...]";
        assert!(matches!(&lines[0], Line::Damaged(text) if text.ends_with(ending)));
        assert_eq!(lines[1], Line::Json(json!({})));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn chunk_borders_change_nothing(
            texts in prop::collection::vec(any::<String>(), 0..5),
            size in 1..9usize,
        ) {
            let values: Vec<_> = texts.iter().map(|text| json!({ "text": text })).collect();
            let stream: String = values.iter().map(|value| format!("{value}\n")).collect();
            let expected: Vec<_> = values.into_iter().map(Line::Json).collect();
            prop_assert_eq!(read(stream.as_bytes(), size), expected);
        }
    }
}
