//! Makes text fit in a message or a record.

/// At most about `limit` bytes of `text`: its two ends, with a marker between them.
pub fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(limit / 2);
    let tail = text.ceil_char_boundary(text.len() - limit / 2);
    format!("{}\n[... {} bytes left out ...]\n{}", &text[..head], tail - head, &text[tail..])
}

/// The start of `text`, on one line.
pub fn line(text: &str, limit: usize) -> String {
    let start = console::strip_ansi_codes(&text[..text.floor_char_boundary(limit * 8)]);
    let words = start.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    if line.len() <= limit { line } else { format!("{}…", &line[..line.floor_char_boundary(limit)]) }
}

/// The start of `text` in quotes, with whatever is invisible spelled out.
pub fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(160)];
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}

/// The first few items, and how many more there are.
pub fn list<S: AsRef<str>>(items: &[S]) -> String {
    const SHOWN: usize = 3;
    let shown = items.iter().take(SHOWN).map(|item| line(item.as_ref(), 160)).collect::<Vec<_>>().join(", ");
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}

/// Such as "1 test" or "2 tests".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// One word for a shell.
pub fn shell_word(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(cut("ééééé", 6), "é\n[... 6 bytes left out ...]\né");
        assert_eq!(line("\x1b[31méé\n\x07é", 5), "éé …");
    }
}
