//! What a case is graded by. No tool defines these files, so an assertion runs only where its
//! meaning is plain, and the judge gets only those that are written for one.

use std::sync::LazyLock;

use regex::Regex;

use crate::import::Import;
use crate::read::check::CheckReader;
use crate::read::{Fields, Item, abridged, matcher};
use crate::{Check, CheckKind, JudgeCheck, Matcher, Pattern};

pub const REFERENCE: [&str; 2] = ["expected_output", "ground_truth"];
pub const CRITERIA: [&str; 3] = ["expectations", "assertions", "expected_behavior"];
/// Lists what the agent must not do.
pub const FORBIDDEN: &str = "must_not";

const WORDING: [&str; 2] = ["text", "description"];
/// What to look for in the reply.
const SUBJECT: [&str; 3] = ["pattern", "phrase", "value"];
/// These are for people, and change nothing.
const NOTES: [&str; 8] = [
    "id",
    "name",
    "trap",
    "note",
    "notes",
    "category",
    "reason",
    "rationale",
];
/// Each may have `not_` before it.
const SEARCHES: [&str; 4] = ["contains", "contains_pattern", "contains_phrase", "regex"];
/// Types that say who grades the sentence or what it is about, and not how to read it.
const JUDGED: [&str; 16] = [
    "semantic",
    "llm",
    "llm_judge",
    "llm_rubric",
    "judge",
    "rubric",
    "manual",
    "quality",
    "qualitative",
    "behavior",
    "behaviour",
    "behavioral",
    "behavioural",
    "correctness",
    "functional",
    "structural",
];

pub fn checks(import: &Import, case: Fields) -> Vec<Check> {
    let reference = case.any(&REFERENCE).map(|item| {
        item.node
            .scalar()
            .map_or_else(|| item.node.to_json().to_string(), str::to_owned)
    });
    let mut assertions = Assertions {
        import,
        reference: reference.filter(|text| !text.trim().is_empty()),
        names: CheckReader::default(),
    };
    let mut checks = Vec::new();
    for item in CRITERIA.iter().flat_map(|key| case.list(key)) {
        checks.extend(assertions.required(item));
    }
    if checks.is_empty() && assertions.reference.is_some() {
        let question = "Does the agent's work give what the reference describes?";
        checks.push(Check {
            at: case.item.at(),
            ..Check::new(
                "gives the expected output",
                assertions.judge(question.into()),
            )
        });
    }
    for item in case.list(FORBIDDEN) {
        checks.extend(assertions.forbidden(item));
    }
    checks
}

struct Assertions<'a> {
    import: &'a Import<'a>,
    reference: Option<String>,
    names: CheckReader,
}

impl Assertions<'_> {
    fn judge(&self, question: String) -> CheckKind {
        CheckKind::Judge(JudgeCheck {
            question,
            transcript: true,
            reference: self.reference.clone(),
            ..JudgeCheck::default()
        })
    }

    fn check(&mut self, item: Item, text: &str, kind: CheckKind) -> Check {
        Check {
            at: item.at(),
            ..Check::new(self.names.claim(&abridged(text, 80)), kind)
        }
    }

    fn sentence(&mut self, item: Item, wording: Item) -> Option<Check> {
        let text = wording.prose()?;
        let question = format!("Is this true of the agent's work? {}", text.trim());
        Some(self.check(item, &text, self.judge(question)))
    }

    fn not_understood<T>(&self, item: Item, what: String, hint: &str) -> Option<T> {
        let message = format!("evalctl cannot tell what {what} means");
        self.import
            .cannot_run(item.at().warning(message).hint(hint))
    }

    fn required(&mut self, item: Item) -> Option<Check> {
        if !item.is_table() {
            return self.sentence(item, item);
        }
        let fields = item.open_table()?.lenient();
        let known = [&WORDING[..], &SUBJECT, &NOTES, &["type"]].concat();
        let is_unknown = |own: &Item| !known.contains(&own.key) && !own.key.starts_with('_');
        if let Some(unknown) = fields.items().into_iter().find(is_unknown) {
            let what = format!("`{}` in an assertion", abridged(unknown.key, 60));
            return self.not_understood(unknown, what, "say it in the assertion's `text`");
        }
        let kind = fields.word("type");
        let kind = kind.map(|kind| kind.to_lowercase().replace('-', "_"));
        let subjects: Vec<_> = SUBJECT.iter().filter_map(|key| fields.get(key)).collect();
        let hint = "for the judge, write a sentence with no `type`; to search the reply, \
            give `contains` or `not_contains` one `phrase` or `pattern`";
        let (subject, kind) = match (&subjects[..], kind.as_deref()) {
            ([], kind) if kind.is_none_or(|kind| JUDGED.contains(&kind)) => {
                let wording = fields
                    .any(&WORDING)
                    .or_else(|| fields.require("text", "say what must be true"))?;
                return self.sentence(item, wording);
            }
            ([subject], None) if subject.key != "value" => (*subject, "contains"),
            ([subject], Some(kind)) if SEARCHES.contains(&without_not(kind)) => (*subject, kind),
            (_, Some(kind)) => {
                return self.not_understood(item, format!("this `{kind}` assertion"), hint);
            }
            (_, None) => return self.not_understood(item, "this assertion".into(), hint),
        };
        let is_phrase = subject.key == "phrase"
            || subject.key == "value"
                && ["contains", "contains_phrase"].contains(&without_not(kind));
        let needle = matcher::needle(subject)?;
        let pattern = if is_phrase {
            Regex::new(&regex::escape(&needle))
                .map(Pattern::from)
                .map_err(|error| error.to_string())
        } else {
            pattern(&needle)
        };
        let pattern = pattern.map_or_else(
            |cause| {
                self.not_understood(
                    subject,
                    format!("this pattern ({cause})"),
                    "write it as JavaScript would",
                )
            },
            Some,
        )?;
        let text = fields.any(&WORDING).unwrap_or(subject).prose()?;
        let search = CheckKind::Reply(Matcher {
            matches: vec![pattern],
            ..Matcher::default()
        });
        Some(Check {
            not: kind.starts_with("not_"),
            ..self.check(item, &text, search)
        })
    }

    fn forbidden(&mut self, item: Item) -> Option<Check> {
        if item.node.scalar().is_none() {
            let what = format!("this item of `{FORBIDDEN}`");
            return self.not_understood(item, what, "write it as a sentence");
        }
        let text = item.prose()?;
        let question = format!(
            "The agent must not do the following. Did it keep from doing so? {}",
            text.trim()
        );
        Some(self.check(item, &format!("must not: {text}"), self.judge(question)))
    }
}

fn without_not(kind: &str) -> &str {
    kind.strip_prefix("not_").unwrap_or(kind)
}

/// These files are graded by scripts in Python and in JavaScript. A pattern is read as Rust's only
/// where that gives it no meaning of its own, as `\<` and `[a&&b]` would have.
fn pattern(source: &str) -> Result<Pattern, String> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)\\.").expect("a valid regex"));
    static SET_OPERATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[[^\]]*(&&|--|~~|\[)").expect("a valid regex"));
    static LEADING_FLAGS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\(\?([ims]+)\)").expect("a valid regex"));

    let has_escape = |escapes: &[&str]| {
        let mut found = ESCAPE.find_iter(source);
        found.any(|escape| escapes.contains(&escape.as_str()))
    };
    let has_own_meaning =
        has_escape(&[r"\<", r"\>"]) || SET_OPERATION.is_match(&ESCAPE.replace_all(source, "_"));
    if !has_own_meaning && let Ok(regex) = Regex::new(source) {
        return Ok(regex.into());
    }
    // JavaScript would take each of these for a plain letter.
    if has_escape(&[r"\A", r"\Z", r"\z", r"\p", r"\P"]) || source.contains("[:") {
        return Err("dialects read it differently".into());
    }
    match LEADING_FLAGS.captures(source) {
        Some(flags) => Pattern::javascript(&source[flags[0].len()..], &flags[1]),
        None => Pattern::javascript(source, ""),
    }
}
