//! Makes what a server or a sandbox said fit for a message or a record.

use evalctl_base::text::shorten;

const MAX_CHARS: usize = 300;

/// A short line of plain text.
pub(super) fn one_line(text: &str) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    let first_words: Vec<&str> = words.take(MAX_CHARS).collect();
    shorten(&first_words.join(" "), MAX_CHARS)
}
