//! The names of tests, as reports give them and as people write them.

const SEPARATORS: [&str; 3] = ["::", " > ", "/"];

/// A test's name without its parameters, whose text may come from the code under test.
pub fn stem(name: &str) -> &str {
    if !name.ends_with(']') {
        return name;
    }
    // The path of the file may hold brackets too, so the search starts after it.
    let Some(file_end) = name.find("::").or(name.find(" > ")) else {
        return name;
    };
    match name[file_end..].find('[') {
        Some(bracket) => &name[..file_end + bracket],
        None => name,
    }
}

/// A test's own name, without its file, its groups or its parameters.
pub fn leaf(name: &str) -> &str {
    let name = stem(name);
    let name = name.rsplit("::").next().unwrap_or(name);
    let name = name.rsplit(" > ").next().unwrap_or(name);
    name.trim().trim_end_matches("()")
}

/// Whether `wanted` is a test's whole name, or whole parts of it, such as its file or its last
/// part. It may be written as the test's source has it, which a runner may report otherwise.
pub fn is_named_by(name: &str, wanted: &str) -> bool {
    let wanted = wanted.trim();
    if has_parts(name, wanted) {
        return true;
    }
    if wanted
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        return false;
    }
    // Go puts `_` for each space in a subtest, pytest escapes all but ASCII in parameters, and
    // Node's JUnit report escapes a quote twice.
    let spellings = [
        wanted.replace(' ', "_"),
        as_python_escapes(wanted),
        wanted.replace('"', "&quot;"),
    ];
    spellings.iter().any(|spelling| has_parts(name, spelling))
}

fn has_parts(name: &str, wanted: &str) -> bool {
    name.match_indices(wanted).any(|(at, _)| {
        // Space around a title is no part of what anyone would write.
        let before = name[..at].trim_end();
        let after = name[at + wanted.len()..].trim_start();
        let starts_a_part = before.is_empty()
            || SEPARATORS
                .iter()
                .any(|mark| before.ends_with(mark.trim_end()));
        let ends_a_part = after.is_empty()
            || after.starts_with('[')
            || after.starts_with("()")
            || SEPARATORS
                .iter()
                .any(|mark| after.starts_with(mark.trim_start()));
        starts_a_part && ends_a_part
    })
}

fn as_python_escapes(text: &str) -> String {
    text.chars()
        .map(|c| match u32::from(c) {
            0..0x80 => c.to_string(),
            code @ 0x80..0x100 => format!("\\x{code:02x}"),
            code @ 0x100..0x1_0000 => format!("\\u{code:04x}"),
            code => format!("\\U{code:08x}"),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_found_by_the_name_that_its_source_has() {
        for (reported, written) in [
            ("a.test.js > group  >  long lists ", "long lists"),
            ("m::TestA/long_lists", "TestA/long lists"),
            (r"t.py::test_a[caf\xe9]", "test_a[café]"),
            ("test::keeps &quot;day&quot;", "keeps \"day\""),
            ("com.example.ATest::adds()", "adds"),
        ] {
            assert!(is_named_by(reported, written), "{written}");
        }
        assert!(!is_named_by("a.test.js > very long lists", "long lists"));
        assert!(!is_named_by("a.test.js > x => y", "y"));
    }

    #[test]
    fn parameters_are_no_part_of_a_stem_but_brackets_in_a_path_are() {
        assert_eq!(stem("[id]/t.py::a[1]"), "[id]/t.py::a");
        assert_eq!(leaf("[id]/t.py::A::b[x::y]"), "b");
    }
}
