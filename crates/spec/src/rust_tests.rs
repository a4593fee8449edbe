//! Parts a Rust source file into its code and its tests.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The source without its tests, and those tests. They are the items at the top level that are
/// marked `#[test]` or `#[cfg(test)]`. A source that cannot be read has none.
pub fn split_rust_tests(source: &str) -> (String, String) {
    let (mut code, mut tests) = (String::new(), String::new());
    let stream = source.parse::<TokenStream>().unwrap_or_default();
    let tokens = Vec::from_iter(stream);
    let mut start = 0;
    let mut is_test = false;
    for (index, token) in tokens.iter().enumerate() {
        let follows = |position: usize, mark: char| {
            let earlier = index.checked_sub(position).map(|at| &tokens[at]);
            matches!(earlier, Some(TokenTree::Punct(it)) if it.as_char() == mark)
        };
        let ends_item = match token {
            TokenTree::Punct(mark) => mark.as_char() == ';',
            // What follows the braces of `use a::{b};` still belongs to it.
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                !matches!(tokens.get(index + 1), Some(TokenTree::Punct(it)) if it.as_char() != '#')
            }
            TokenTree::Group(group) if follows(1, '#') => {
                is_test |= marks_a_test(&group.stream().to_string().replace(' ', ""));
                false
            }
            // An attribute of the whole file is an item of its own.
            TokenTree::Group(_) => follows(1, '!') && follows(2, '#'),
            _ => false,
        };
        if ends_item {
            let end = token.span().byte_range().end.clamp(start, source.len());
            let part = if is_test { &mut tests } else { &mut code };
            part.push_str(&source[start..end]);
            (start, is_test) = (end, false);
        }
    }
    drop(tokens);
    // The library keeps every source that it has read, until it is told to forget them.
    proc_macro2::extra::invalidate_current_thread_spans();
    (code + &source[start..], tests)
}

fn marks_a_test(attribute: &str) -> bool {
    let name = attribute.split('(').next().unwrap_or_default();
    let is_test = ["test", "rstest", "test_case"].contains(&name) || name.ends_with("::test");
    is_test || attribute == "cfg(test)" || attribute.starts_with("cfg(all(test,")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_found_between_code_whatever_their_strings_hold() {
        let code = [
            "//! é\nuse a::{b, c};",
            "\n#[cfg(not(test))]\nconst S: S = S { a: 1 };\n",
        ];
        let tests = [
            "\n/// Why.\n#[test]\nfn one() { r#\"\n}\n\"#; }\n#[cfg(test)]\nuse d::{e};",
            "\n#[cfg(test)] mod tests { #[test] fn two() {} }",
        ];
        let source = [code[0], tests[0], code[1].trim_end(), tests[1], "\n"].concat();
        assert_eq!(split_rust_tests(&source), (code.concat(), tests.concat()));
        assert_eq!(
            split_rust_tests("fn broken( {"),
            ("fn broken( {".into(), String::new())
        );
    }
}
