//! Holds a text against a matcher, and says what was expected and what was found.

mod json;

use std::ops::Range;

use evalctl_base::text::cut_markers;
use evalctl_spec::{Matcher, Pattern, Search};

use super::EvidenceStore;
use super::finding::{Answer, CheckFinding};
use super::text::{QUOTED_CHARACTERS, line, quote};

/// A text to match.
#[derive(Clone, Copy)]
pub struct CheckedText<'a> {
    /// What messages call it, such as "the output".
    name: &'a str,
    /// For `contains` and `matches`.
    searched: &'a str,
    /// For `equals` and the JSON conditions.
    exact: &'a str,
    /// What `searched` says once its escapes are decoded. Empty unless it is JSON.
    decoded: &'a [String],
    /// Part of it is missing: where it holds a marker, or else at its end.
    cut: bool,
}

/// Why a condition is not shown to hold. Its answer is never `Yes`.
struct Miss {
    answer: Answer,
    message: String,
}

impl Miss {
    fn no(message: String) -> Self {
        Self {
            answer: Answer::No,
            message,
        }
    }
}

impl<'a> CheckedText<'a> {
    pub fn new(name: &'a str, text: &'a str) -> Self {
        Self {
            name,
            searched: text,
            exact: text,
            decoded: &[],
            cut: false,
        }
    }

    /// Searches `text` instead, which also holds what was printed on the side.
    pub fn searched(self, text: &'a str) -> Self {
        Self {
            searched: text,
            ..self
        }
    }

    /// Searches these forms of a JSON text, in which no escape passes for a letter or hides one.
    pub fn decoded(self, decoded: &'a [String]) -> Self {
        Self { decoded, ..self }
    }

    pub fn cut(self, cut: bool) -> Self {
        Self { cut, ..self }
    }

    pub fn answer(self, matcher: &Matcher) -> Answer {
        self.miss(matcher).map_or(Answer::Yes, |miss| miss.answer)
    }

    pub fn against(self, matcher: &Matcher, evidence_store: &dyn EvidenceStore) -> CheckFinding {
        let claim = format!("{} {}", self.name, describe(matcher));
        let Some(miss) = self.miss(matcher) else {
            return CheckFinding::yes(claim);
        };
        // The message quotes part of the text, and part of a secret could not be redacted
        // afterwards.
        let searched = evidence_store.redact(self.searched);
        let exact = evidence_store.redact(self.exact);
        if searched == self.searched && exact == self.exact {
            return CheckFinding::new(miss.answer, miss.message);
        }
        let redacted = CheckedText {
            searched: &searched,
            exact: &exact,
            ..self
        };
        let message = match redacted.miss(matcher) {
            Some(miss) => miss.message,
            None => format!("expected that {claim}, found a secret in its place"),
        };
        CheckFinding::new(miss.answer, message)
    }

    /// All conditions must hold, so one that is shown false settles it, whatever the others leave
    /// open.
    fn miss(self, matcher: &Matcher) -> Option<Miss> {
        if self.cut {
            return self.miss_in_cut_text(matcher);
        }
        let tidied = tidy(self.searched);
        let mut misses = Vec::new();
        misses.extend(
            matcher
                .contains
                .iter()
                .filter_map(|part| self.lacks(part, &tidied)),
        );
        misses.extend(
            matcher
                .matches
                .iter()
                .filter_map(|pattern| self.unmatched(pattern, &tidied)),
        );
        if let (Some(expected), None) = (&matcher.equals, &matcher.json_path)
            && tidy(expected) != tidy(self.exact)
        {
            let difference = difference(&tidy(expected), &tidy(self.exact));
            misses.push(Miss::no(format!(
                "expected {} to equal {difference}",
                self.name
            )));
        }
        if matcher.json_schema.is_some() || matcher.json_path.is_some() {
            misses.extend(json::check(self.name, self.exact, matcher).err());
        }
        misses
            .into_iter()
            .min_by_key(|miss| miss.answer != Answer::No)
    }

    /// The texts in which a condition may be found. It may spell out line ends and JSON's escapes,
    /// or leave them out.
    fn forms<'b>(self, tidied: &'b str, spells_escapes: bool) -> Vec<&'b str>
    where
        'a: 'b,
    {
        let mut forms: Vec<_> = self.decoded.iter().map(String::as_str).collect();
        if forms.is_empty() || spells_escapes {
            forms.extend([self.searched, tidied]);
        }
        forms
    }

    fn lacks(self, part: &str, tidied: &str) -> Option<Miss> {
        let forms = self.forms(tidied, part.contains('\\'));
        if forms.iter().any(|text| text.contains(part)) {
            return None;
        }
        Some(Miss::no(format!(
            "expected {} to contain {}, found {}",
            self.name,
            quote(part),
            quote(tidied)
        )))
    }

    fn unmatched(self, pattern: &Pattern, tidied: &str) -> Option<Miss> {
        // Another tool's pattern sees the text just as that tool would show it.
        let forms = if pattern.is_javascript() {
            vec![self.searched]
        } else {
            self.forms(tidied, pattern.as_str().contains(r"\\"))
        };
        let name = self.name;
        let shown = line(pattern.as_str(), QUOTED_CHARACTERS);
        for text in forms {
            match pattern.find(text) {
                Search::Found(_) => return None,
                Search::Absent => {}
                Search::GaveUp => {
                    return Some(Miss {
                        answer: Answer::Broken,
                        message: format!("/{shown}/ takes too many steps on {name}"),
                    });
                }
            }
        }
        Some(Miss::no(format!(
            "expected {name} to match /{shown}/, found {}",
            quote(tidied)
        )))
    }

    /// What a search finds in a cut text is there, whatever the rest holds. Nothing else is known.
    fn miss_in_cut_text(self, matcher: &Matcher) -> Option<Miss> {
        let only_searches = matcher.equals.is_none()
            && matcher.json_schema.is_none()
            && matcher.json_path.is_none();
        let forms = match self.decoded {
            [] => vec![self.searched],
            decoded => decoded.iter().map(String::as_str).collect(),
        };
        let has_part = |part: &String| forms.iter().any(|text| contains_clear_of_cuts(text, part));
        let has_match = |pattern| {
            forms
                .iter()
                .any(|text| matches_clear_of_cuts(text, pattern))
        };
        if only_searches
            && matcher.contains.iter().all(has_part)
            && matcher.matches.iter().all(has_match)
        {
            return None;
        }
        Some(Miss {
            answer: Answer::Cut,
            message: format!(
                "{} was cut, so nothing shows whether it {}",
                self.name,
                describe(matcher)
            ),
        })
    }
}

fn contains_clear_of_cuts(text: &str, part: &str) -> bool {
    let mut from = 0;
    for marker in cut_markers(text) {
        if text[from..marker.start.max(from)].contains(part) {
            return true;
        }
        from = marker.end;
    }
    text[from..].contains(part)
}

/// A match that reaches a cut may say what the text lacks, as `^[^x]*$` does.
fn matches_clear_of_cuts(text: &str, pattern: &Pattern) -> bool {
    if pattern.has_negative_look_around() {
        return false;
    }
    let Search::Found(found) = pattern.find(text) else {
        return false;
    };
    let touches = |cut: &Range<usize>| found.start <= cut.end && cut.start <= found.end;
    match &cut_markers(text)[..] {
        [] => found.end < text.len(),
        markers => !markers.iter().any(touches),
    }
}

/// Without carriage returns before newlines, or newlines at the end.
fn tidy(text: &str) -> String {
    text.replace("\r\n", "\n").trim_end_matches('\n').to_owned()
}

/// What is inside a Markdown code fence, when the fence is the whole text. Models answer with JSON
/// that way.
pub fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let inside = text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"))
        .and_then(|rest| rest.split_once('\n'));
    inside.map_or(text, |(_language, inside)| inside)
}

/// Quotes both texts from shortly before the place where they part.
fn difference(expected: &str, found: &str) -> String {
    let same = expected
        .bytes()
        .zip(found.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let from = if same < 100 {
        0
    } else {
        expected.floor_char_boundary(same - 40)
    };
    let dots = if from > 0 { "…" } else { "" };
    format!(
        "{dots}{}, found {dots}{}",
        quote(&expected[from..]),
        quote(&found[from..])
    )
}

/// What a matcher asks for, to follow a subject's name.
pub fn describe(matcher: &Matcher) -> String {
    let mut parts = Vec::new();
    for part in &matcher.contains {
        parts.push(format!("contains {}", quote(part)));
    }
    for regex in &matcher.matches {
        parts.push(format!(
            "matches /{}/",
            line(regex.as_str(), QUOTED_CHARACTERS)
        ));
    }
    if matcher.json_schema.is_some() {
        parts.push("fits the schema".to_owned());
    }
    if let Some(path) = &matcher.json_path {
        parts.push(format!("has {} as expected", path.source));
    } else if let Some(expected) = &matcher.equals {
        parts.push(format!("equals {}", quote(expected)));
    }
    if parts.is_empty() {
        "exists".to_owned()
    } else {
        parts.join(" and ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use evalctl_base::text::cut_middle;
    use evalctl_spec::JsonPath;

    fn mismatch(matcher: &Matcher, text: &str) -> Option<String> {
        CheckedText::new("it", text)
            .miss(matcher)
            .map(|miss| miss.message)
    }

    #[test]
    fn line_endings_do_not_matter() {
        let matcher = Matcher {
            equals: Some("a\nb".into()),
            matches: vec![regex::Regex::new("^a\nb$").unwrap().into()],
            ..Matcher::default()
        };
        assert_eq!(mismatch(&matcher, "a\r\nb\r\n"), None);
        assert!(mismatch(&matcher, "a\nb ").is_some());
    }

    #[test]
    fn a_difference_far_into_a_text_is_shown() {
        let start = "é".repeat(200);
        let matcher = Matcher {
            equals: Some(format!("{start}yes")),
            ..Matcher::default()
        };
        let message = mismatch(&matcher, &format!("{start}no")).unwrap();
        assert!(
            message.contains("éyes\"") && message.contains("éno\""),
            "{message}"
        );
    }

    #[test]
    fn every_selected_value_must_be_in_bounds() {
        let path = JsonPath {
            source: "$.n[*]".into(),
            query: "$.n[*]".parse().unwrap(),
            min: Some(1.0),
            max: Some(2.0),
        };
        let matcher = Matcher {
            json_path: Some(path),
            ..Matcher::default()
        };
        assert_eq!(
            mismatch(&matcher, "```json\n{\"n\": [1, 2, [0]]}\n```"),
            None
        );
        assert_eq!(
            mismatch(&matcher, r#"{"n": [1, 3]}"#).unwrap(),
            "expected $.n[*] in it to be at most 2, found 3"
        );
        for text in [r#"{"n": []}"#, r#"{"n": ["1"]}"#, "1 2"] {
            assert!(mismatch(&matcher, text).is_some(), "{text}");
        }
    }

    #[test]
    fn a_cut_text_shows_what_it_holds_and_never_what_it_lacks() {
        let text = cut_middle("abcd secret wxyz", 8);
        let answer = |matcher| CheckedText::new("it", &text).cut(true).answer(&matcher);
        let containing = |part: &str| Matcher {
            contains: vec![part.into()],
            ..Matcher::default()
        };
        let matching = |pattern| Matcher {
            matches: vec![pattern],
            ..Matcher::default()
        };
        let rust = |source| matching(regex::Regex::new(source).unwrap().into());

        assert_eq!(answer(containing("wxyz")), Answer::Yes);
        assert_eq!(answer(rust("^ab")), Answer::Yes);
        for matcher in [
            containing("secret"),
            containing("left out"),
            rust("^[^r]*$"),
            rust("(?m)d$"),
            matching(Pattern::javascript("^(?!.*secret)", "s").unwrap()),
        ] {
            assert_eq!(answer(matcher.clone()), Answer::Cut, "{matcher:?}");
        }
    }

    #[test]
    fn numbers_are_compared_by_every_digit() {
        let long = format!("1{}", "0".repeat(400));
        let answer = |found: &str, equals: Option<&str>, max| {
            let path = JsonPath {
                source: "$.n".into(),
                query: "$.n".parse().unwrap(),
                min: None,
                max,
            };
            let matcher = Matcher {
                json_path: Some(path),
                equals: equals.map(Into::into),
                ..Matcher::default()
            };
            CheckedText::new("it", &format!(r#"{{"n": {found}}}"#)).answer(&matcher)
        };
        for (found, expected, wanted) in [
            ("18446744073709551617", "18446744073709551616", Answer::No),
            ("9007199254740993", "9007199254740992.0", Answer::No),
            (
                "3.14159265358979323846",
                "3.14159265358979323847",
                Answer::No,
            ),
            (
                "[{\"a\": 36893488147419103233}]",
                "[{\"a\": 36893488147419103232}]",
                Answer::No,
            ),
            (
                "{\"a\": 1.0, \"b\": [1e2]}",
                "{\"b\": [100], \"a\": 1}",
                Answer::Yes,
            ),
            ("18446744073709551617", "18446744073709551617", Answer::Yes),
            (&long, &long, Answer::Yes),
            (&long, "1e399", Answer::No),
        ] {
            assert_eq!(
                answer(found, Some(expected), None),
                wanted,
                "{found} {expected}"
            );
        }
        assert_eq!(
            answer("100000000000000000001", None, Some(1e20)),
            Answer::No
        );
        assert_eq!(answer("0.1", None, Some(0.1)), Answer::Yes);
    }
}
