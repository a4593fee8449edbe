//! Shows an agent's text inside a check's message, and quotes words for a check's commands.

use evalctl_base::text::{shorten, some_of};

pub(super) const QUOTED_CHARACTERS: usize = 160;
const LISTED_ITEMS: usize = 3;

/// The first `most` characters of `text`, on one line and without terminal colours.
pub fn line(text: &str, most: usize) -> String {
    let plain = console::strip_ansi_codes(text);
    let words = plain
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    shorten(&words.collect::<Vec<_>>().join(" "), most)
}

/// The start of `text` in quotes, with whatever is invisible spelled out.
pub fn quote(text: &str) -> String {
    format!("{:?}", shorten(text, QUOTED_CHARACTERS))
}

/// The first few items, each on one line, and how many more there are.
pub fn list<S: AsRef<str>>(items: &[S]) -> String {
    let lines: Vec<_> = items
        .iter()
        .map(|item| line(item.as_ref(), QUOTED_CHARACTERS))
        .collect();
    some_of(&lines, LISTED_ITEMS)
}

/// One word for a shell. A NUL is let through, since no process can be started with one in its
/// arguments.
pub fn shell_word(word: &str) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(word);
    quoted
        .expect("a NUL is all that shlex refuses")
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_no_colours_or_control_characters() {
        assert_eq!(line("\x1b[31méé\n\x07ééé", 5), "éé é…");
    }
}
