//! Holds a text against a matcher, and says what was expected and what was found.

use evalctl_spec::{JsonPath, Matcher};
use serde_json::Value;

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
    /// Part of it is missing.
    cut: bool,
}

impl<'a> CheckedText<'a> {
    pub fn new(name: &'a str, text: &'a str) -> Self {
        Self {
            name,
            searched: text,
            exact: text,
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

    pub fn cut(self, cut: bool) -> Self {
        Self { cut, ..self }
    }

    pub fn is_match(self, matcher: &Matcher) -> bool {
        self.mismatch(matcher).is_none()
    }

    pub fn against(self, matcher: &Matcher, evidence_store: &dyn EvidenceStore) -> CheckFinding {
        let only_searches = matcher.equals.is_none()
            && matcher.json_schema.is_none()
            && matcher.json_path.is_none();
        match self.mismatch(matcher) {
            // What a search found in a cut text is there, whatever the rest holds.
            None if !self.cut || only_searches => {
                CheckFinding::yes(format!("{} {}", self.name, describe(matcher)))
            }
            Some(_) if !self.cut => {
                // The message quotes part of the text, and part of a secret could not be redacted
                // afterwards.
                let searched = evidence_store.redact(self.searched);
                let exact = evidence_store.redact(self.exact);
                let mismatch = CheckedText {
                    searched: &searched,
                    exact: &exact,
                    ..self
                }
                .mismatch(matcher);
                CheckFinding::no(mismatch.unwrap_or_else(|| {
                    format!(
                        "expected that {} {}, found a secret in its place",
                        self.name,
                        describe(matcher)
                    )
                }))
            }
            _ => CheckFinding::new(
                Answer::Cut,
                format!(
                    "{} was cut, so nothing shows whether it {}",
                    self.name,
                    describe(matcher)
                ),
            ),
        }
    }

    fn mismatch(self, matcher: &Matcher) -> Option<String> {
        let name = self.name;
        let tidied = tidy(self.searched);
        // A condition may spell out the line ends, or leave them out.
        let forms = [self.searched, tidied.as_str()];
        let found = || quote(&tidied);
        if let Some(missing) = matcher
            .contains
            .iter()
            .find(|part| !forms.iter().any(|text| text.contains(*part)))
        {
            return Some(format!(
                "expected {name} to contain {}, found {}",
                quote(missing),
                found()
            ));
        }
        if let Some(regex) = matcher
            .matches
            .iter()
            .find(|regex| !forms.iter().any(|text| regex.is_match(text)))
        {
            return Some(format!(
                "expected {name} to match /{}/, found {}",
                line(regex.as_str(), QUOTED_CHARACTERS),
                found()
            ));
        }
        if let (Some(expected), None) = (&matcher.equals, &matcher.json_path)
            && tidy(expected) != tidy(self.exact)
        {
            return Some(format!(
                "expected {name} to equal {}",
                difference(&tidy(expected), &tidy(self.exact))
            ));
        }
        if matcher.json_schema.is_some() || matcher.json_path.is_some() {
            return self.check_json(matcher).err();
        }
        None
    }

    fn check_json(self, matcher: &Matcher) -> Result<(), String> {
        let name = self.name;
        let value: Value = serde_json::from_str(unfenced(self.exact)).map_err(|error| {
            format!(
                "expected {name} to be JSON, found {} ({error})",
                quote(self.exact)
            )
        })?;
        if let Some(schema) = &matcher.json_schema {
            schema
                .validate(&value)
                .map_err(|why| format!("expected {name} to fit the schema: {}", line(&why, 300)))?;
        }
        let Some(path) = &matcher.json_path else {
            return Ok(());
        };
        let selected = path.query.query(&value).all();
        if selected.is_empty() {
            return Err(format!(
                "expected {} in {name}, found {}",
                path.source,
                line(&value.to_string(), QUOTED_CHARACTERS)
            ));
        }
        for value in selected {
            if let Err(expected) = check_selected(value, path, matcher.equals.as_deref()) {
                let found = line(&value.to_string(), QUOTED_CHARACTERS);
                let query = &path.source;
                return Err(format!(
                    "expected {query} in {name} to be {expected}, found {found}"
                ));
            }
        }
        Ok(())
    }
}

/// The error says what was expected.
fn check_selected(value: &Value, path: &JsonPath, equals: Option<&str>) -> Result<(), String> {
    // A list is measured by its length.
    let number = match value {
        Value::Array(items) => Some(items.len() as f64),
        _ => value.as_f64(),
    };
    if let Some(min) = path.min
        && !number.is_some_and(|number| number >= min)
    {
        return Err(format!("at least {min}"));
    }
    if let Some(max) = path.max
        && !number.is_some_and(|number| number <= max)
    {
        return Err(format!("at most {max}"));
    }
    if let Some(expected) = equals
        && !json_equals(value, expected)
    {
        return Err(quote(expected));
    }
    Ok(())
}

/// A string is compared as it is written, and any other value as JSON, in which 1 equals 1.0.
fn json_equals(value: &Value, expected: &str) -> bool {
    match (value, serde_json::from_str::<Value>(expected)) {
        (Value::String(text), _) => text == expected,
        (Value::Number(found), Ok(Value::Number(expected)))
            if found.is_f64() || expected.is_f64() =>
        {
            found.as_f64() == expected.as_f64()
        }
        (_, parsed) => parsed.is_ok_and(|parsed| parsed == *value),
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
    use crate::score::tests::Discard;

    fn mismatch(matcher: &Matcher, text: &str) -> Option<String> {
        CheckedText::new("it", text).mismatch(matcher)
    }

    #[test]
    fn line_endings_do_not_matter() {
        let matcher = Matcher {
            equals: Some("a\nb".into()),
            matches: vec![regex::Regex::new("^a\nb$").unwrap()],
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
        let matcher = Matcher {
            contains: vec!["a".into()],
            ..Matcher::default()
        };
        assert_eq!(
            CheckedText::new("it", "a")
                .cut(true)
                .against(&matcher, &Discard)
                .answer,
            Answer::Yes
        );
        assert_eq!(
            CheckedText::new("it", "b")
                .cut(true)
                .against(&matcher, &Discard)
                .answer,
            Answer::Cut
        );
    }
}
