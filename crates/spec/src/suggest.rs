//! Guesses what a mistyped name was meant to be.

const MOST_CHOICES: usize = 30;
/// Names whose lengths differ by this many bytes are not compared, which is slow for long texts.
const HOPELESS_LENGTH_GAP: usize = 12;

/// The known name that `typed` is a likely slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let typed = plain(typed);
    // A longer word has room for more slips.
    let most_edits = (typed.chars().count() / 3).clamp(1, 3);
    let mut best = None;
    let mut fewest_edits = most_edits + 1;
    for name in known {
        let candidate = plain(name);
        if candidate.len().abs_diff(typed.len()) >= HOPELESS_LENGTH_GAP {
            continue;
        }
        let edits = strsim::osa_distance(&typed, &candidate);
        if edits < fewest_edits {
            fewest_edits = edits;
            best = Some(name);
        }
    }
    best
}

/// A hint for an unknown name: the nearest known one, else all of them. `None` when none is known.
pub fn choices<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let known: Vec<_> = known.into_iter().collect();
    if let Some(name) = nearest(typed, known.iter().copied()) {
        return Some(format!("did you mean `{name}`?"));
    }
    if known.is_empty() {
        return None;
    }
    let quoted: Vec<_> = known.iter().map(|name| format!("`{name}`")).collect();
    Some(format!(
        "choose from {}",
        evalctl_base::text::some_of(&quoted, MOST_CHOICES)
    ))
}
