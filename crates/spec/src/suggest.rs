//! Guesses what a mistyped name was meant to be.

const MOST_CHOICES: usize = 30;

/// The known name that `typed` is a likely slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let typed = plain(typed);
    let allowed = (typed.chars().count() / 3).clamp(1, 3);
    let near = known
        .into_iter()
        .map(|name| (plain(name), name))
        .filter(|(k, _)| k.len().abs_diff(typed.len()) < 12);
    near.map(|(plain, name)| (strsim::osa_distance(&typed, &plain), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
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
