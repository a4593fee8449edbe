//! Paths inside a sandbox, which are Unix paths whatever the host is, and need not be UTF-8.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::relay::wire::Blob;

/// `path` from `base`, with no `.`, `..` or empty part.
pub fn absolute(base: &str, path: &str) -> String {
    let mut parts = Vec::new();
    let base = if path.starts_with('/') { "" } else { base };
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop();
            }
            part => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

/// `path` relative to `folder`, if it is that folder or lies below it.
pub fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('/')
    }
}

pub fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() {
        path.to_owned()
    } else {
        format!("{folder}/{path}")
    }
}

/// The folders above a relative path, outermost first.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The byte that `text` starts with an escape for.
fn escape_at(text: &[u8]) -> Option<u8> {
    let mut byte = [0];
    let digits = text.strip_prefix(br"\x")?.get(..2)?;
    hex::decode_to_slice(digits, &mut byte).ok()?;
    Some(byte[0])
}

/// Writes bytes that are not UTF-8 as `\xNN`, and so too a backslash that would read as such an
/// escape.
pub fn to_text(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for (index, character) in chunk.valid().char_indices() {
            if character == '\\' && escape_at(&chunk.valid().as_bytes()[index..]).is_some() {
                text.push_str(r"\x5c");
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, r"\x{byte:02x}");
        }
    }
    text
}

/// The reverse of [`to_text`], for a path that must stay below its folder.
pub fn to_blob(text: &str) -> Result<Blob> {
    let mut name = Vec::new();
    let mut rest = text.as_bytes();
    while let Some(first) = rest.first() {
        if let Some(byte) = escape_at(rest) {
            name.push(byte);
            rest = &rest[r"\xNN".len()..];
        } else {
            name.push(*first);
            rest = &rest[1..];
        }
    }
    relative(name)
}

/// Refuses a path that could lead out of the folder that it is relative to.
pub fn relative(path: Vec<u8>) -> Result<Blob> {
    let plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    ensure!(
        path.split(|byte| *byte == b'/').all(plain),
        "{:?} is not a plain relative path",
        to_text(&path)
    );
    Ok(Blob(path))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn paths_are_resolved_without_the_disk() {
        assert_eq!(absolute("/w", "a/./b/../c/"), "/w/a/c");
        assert_eq!(absolute("/w", "/../x"), "/x");
        assert_eq!(
            (below("/w", "/w/a"), below("/w", "/w"), below("/w", "/work")),
            (Some("a"), Some(""), None)
        );
        assert_eq!(below("/", "/a"), Some("a"));
        for path in ["", "/a", "a/../b", "a//b", r"\x2e\x2e/a"] {
            assert!(to_blob(path).is_err(), "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn every_name_has_a_text_of_its_own(
            name in prop::collection::vec(prop::sample::select(&b"\\x5cf\xff\xc3\xa9"[..]), 1..12),
        ) {
            prop_assert_eq!(to_blob(&to_text(&name)).unwrap().0, name);
        }
    }
}
