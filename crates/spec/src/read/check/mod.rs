//! Checks. One key says the kind, and the others are its options.

mod idle_globs;

use super::files::Secrecy;
use super::{Fields, Item, abridged, matcher, test_runner, untaken};
use crate::keys::{self, Table};
use crate::{
    ChangedCheck, Check, CheckKind, DiffCheck, Exec, FileCheck, FrozenCheck, HttpCheck, JudgeCheck,
    JudgeSettings, Matcher, McpCheck, RanCheck, RunCheck, ScorerCheck, Times, ToolCall, ToolCheck,
    WithinCheck, nearest,
};

const LONGEST_NAME: usize = 60;

/// Reads the checks of one case, keeping their names apart.
#[derive(Default)]
pub struct CheckReader {
    names: Vec<String>,
}

impl CheckReader {
    pub fn read(&mut self, item: Item) -> Option<Check> {
        if !item.is_table() {
            return item.expected(
                "a list of tables",
                r#"a check is a table, such as { run = "make test" }"#,
            );
        }
        let fields = item.open_table()?;
        let main = kind_key(fields)?;
        let mut known = keys::check_options(main.key);
        known.push(main.key);
        fields.refuse_others(&format!("a `{}` check", main.key), &known);

        let not = fields.flag("not");
        // A name is the same in every case, so no variable is filled into it.
        let given = fields
            .get("name")
            .and_then(|name| name.with_vars(None).word());
        if given.as_ref().is_some_and(|name| self.names.contains(name)) {
            fields
                .get("name")?
                .error("another check has this name", "give each check its own");
        }
        let name = self.claim(&given.unwrap_or_else(|| default_name(main, fields, not)));
        let advisory = fields.flag("advisory");
        let weight = scoring_key(fields, "weight", advisory).and_then(weight);
        let veto = scoring_key(fields, "veto", advisory).and_then(Item::bool);
        let mut check = Check {
            advisory,
            not,
            weight,
            at: main.at(),
            ..Check::new(name, kind(main, fields)?)
        };
        // A default that is written out is left unset, so that it does not change the hash.
        if veto != Some(check.is_veto()) {
            check.veto = veto;
        }
        Some(check)
    }

    /// `name`, numbered if a check has it already.
    pub fn claim(&mut self, name: &str) -> String {
        let name = untaken(name, |name| self.names.iter().any(|taken| taken == name));
        self.names.push(name.clone());
        name
    }
}

/// A key that shapes the attempt's score, in which an advisory check has no part.
fn scoring_key<'a>(fields: Fields<'a>, key: &str, advisory: bool) -> Option<Item<'a>> {
    let item = fields.get(key)?;
    if advisory {
        return item.refuse(
            format!("`{key}` has no effect on an advisory check"),
            format!("remove `{key}` or `advisory`"),
        );
    }
    Some(item)
}

/// `None` for the default of 1, so that writing it out does not change the hash.
fn weight(item: Item) -> Option<f64> {
    let weight = item.number()?;
    if weight <= 0.0 {
        return item.expected(
            "above 0",
            "for a check that should not count, set `advisory`",
        );
    }
    if weight > Check::MAX_WEIGHT {
        return item.expected(
            &format!("at most {}", Check::MAX_WEIGHT),
            "for a check that must hold, set `veto`",
        );
    }
    if weight == 1.0 { None } else { Some(weight) }
}

/// The one key that says the check's kind.
fn kind_key(fields: Fields) -> Option<Item> {
    let mut kinds = fields.items();
    kinds.retain(|item| is_kind(item.key));
    match kinds[..] {
        [only] => Some(only),
        [first, second, ..] => {
            let message = format!("this check is both `{}` and `{}`", first.key, second.key);
            let hint = "one key says a check's kind; \
                start a new check with `[[checks]]` in TOML, or `-` in YAML";
            second.refuse(message, hint)
        }
        [] => {
            report_missing_kind(fields);
            None
        }
    }
}

fn is_kind(key: &str) -> bool {
    keys::check_kinds().any(|kind| kind == key)
}

fn report_missing_kind(fields: Fields) {
    let kinds = keys::check_kinds().collect::<Vec<_>>().join("`, `");
    let list_of_kinds = format!("one key says the kind, as in run = \"make test\": `{kinds}`");
    let Some(stray) = fields
        .items()
        .into_iter()
        .find(|item| !keys::CHECK.has(item.key))
    else {
        return fields
            .item
            .error("this check does not say its kind", list_of_kinds);
    };
    // Other tools name the kind under `type`.
    if stray.key == "type" {
        let value = stray.node.scalar().unwrap_or_default();
        return stray.error(
            format!("a check has no `type`, here `{value}`"),
            list_of_kinds,
        );
    }
    let synonym = super::fields::synonym(stray.key).filter(|ours| is_kind(ours));
    let hint = match synonym.or_else(|| nearest(stray.key, keys::check_kinds())) {
        Some(kind) => format!("did you mean `{kind}`?"),
        None => list_of_kinds,
    };
    stray.error(format!("unknown kind of check `{}`", stray.key), hint);
}

/// Made from the text as written, so that it is the same in every case.
fn default_name(main: Item, fields: Fields, not: bool) -> String {
    let scalars = |item: Item| {
        let texts: Vec<_> = item
            .list()
            .iter()
            .filter_map(|item| item.node.scalar())
            .collect();
        texts.join(", ")
    };
    // A condition stands inside the kind's own table, or beside it.
    let condition = |key: &'static str| match main.node.get(key) {
        Some(node) => Some(Item { node, key, ..main }),
        None => fields.get(key),
    };
    let mut subject = scalars(main);
    if subject.is_empty() {
        let first = ["contains", "matches", "equals", "json_path"]
            .into_iter()
            .find_map(condition);
        subject = first.map(scalars).unwrap_or_default();
    }
    let negation = if not { "not " } else { "" };
    let name = format!("{negation}{}", main.key);
    if subject.trim().is_empty() {
        return name;
    }
    format!("{name}: {}", abridged(&subject, LONGEST_NAME))
}

fn kind(main: Item, fields: Fields) -> Option<CheckKind> {
    Some(match main.key {
        "run" => {
            let exit = fields.count::<u8>("exit", 0).unwrap_or(0).into();
            let matcher = matcher::of(fields);
            let mut exec = exec(fields);
            let command = main.command_line()?.script(&mut exec.env);
            CheckKind::Run(RunCheck {
                command,
                exit,
                matcher,
                exec,
            })
        }
        "tests" => CheckKind::Tests(test_runner::tests(main, fields)?),
        "file" => CheckKind::File(FileCheck {
            matcher: matcher::of(fields),
            sha256: fields.get("sha256").and_then(sha256),
            path: file_path(main)?,
        }),
        "frozen" => CheckKind::Frozen(FrozenCheck {
            except: fields.globs("except"),
            globs: main.globs()?,
        }),
        "changed" => CheckKind::Changed(ChangedCheck {
            only: fields.flag("only"),
            created: None,
            globs: main.globs()?,
        }),
        "diff" => CheckKind::Diff(diff(main, fields)?),
        "reply" => CheckKind::Reply(required_matcher(main, fields)?),
        "ran" => CheckKind::Ran(RanCheck {
            times: times(fields),
            matcher: required_matcher(main, fields)?,
        }),
        "tool" => CheckKind::Tool(ToolCheck {
            times: times(fields),
            before: fields.get("before").and_then(later_call),
            call: ToolCall {
                matcher: matcher::of(fields),
                name: main.word()?,
            },
        }),
        "skill" => CheckKind::Skill(main.word()?),
        "mcp" => {
            let call = call(fields);
            let name = main.word()?;
            let (server, tool) = match name.split_once('/') {
                Some((server, tool)) => (server, Some(tool.to_owned())),
                None => (name.as_str(), None),
            };
            CheckKind::Mcp(McpCheck {
                server: server.to_owned(),
                tool,
                ..call
            })
        }
        "request" => {
            let call = call(fields);
            let (server, request) = super::mocks::request_pattern(main)?;
            CheckKind::Request(crate::RequestCheck {
                request,
                call: McpCheck { server, ..call },
            })
        }
        "within" => CheckKind::Within(within(main)?),
        "http" => CheckKind::Http(http(main, fields)?),
        "scorer" => {
            let mut exec = exec(fields);
            let command = main.command_line()?.script(&mut exec.env);
            CheckKind::Scorer(ScorerCheck { command, exec })
        }
        _ => CheckKind::Judge(judge(main, fields)?),
    })
}

/// Which calls of a server or a mocked host count, and how many there must be.
fn call(fields: Fields) -> McpCheck {
    McpCheck {
        matcher: matcher::of(fields),
        ok: fields.get("ok").and_then(Item::bool),
        result: fields.get("result").and_then(result_matcher),
        times: times(fields),
        ..McpCheck::default()
    }
}

pub(super) fn exec(fields: Fields) -> Exec {
    Exec {
        files: fields
            .get("files")
            .map(|files| files.workspace_files(Secrecy::Hidden))
            .unwrap_or_default(),
        dir: fields
            .get("dir")
            .and_then(Item::workspace_path)
            .filter(|dir| !dir.is_empty()),
        env: fields.variables("env"),
        timeout: fields.duration("timeout"),
        service: fields.word("service"),
    }
}

fn file_path(item: Item) -> Option<String> {
    let path = item.word()?;
    if path.contains('*') {
        return item.refuse(
            "`file` takes one path, and would look for a file with `*` in its name",
            "for a glob, use `changed`",
        );
    }
    item.sandbox_path(&path)
}

fn sha256(item: Item) -> Option<String> {
    let hash = item.word()?.to_lowercase();
    let is_hash = hash.len() == 64 && hash.chars().all(|c| c.is_ascii_hexdigit());
    if is_hash {
        Some(hash)
    } else {
        item.expected("64 hex digits", "`sha256sum FILE` prints them")
    }
}

/// The conditions inside the kind's own value and beside it. A string alone is `contains`.
fn nested_matcher<'a>(
    main: Item<'a>,
    fields: Fields,
    table: &Table,
) -> Option<(Matcher, Option<Fields<'a>>)> {
    let mut conditions = matcher::of(fields);
    if !main.is_table() && !main.is_null() {
        conditions.contains.push(matcher::needle(main)?);
        return Some((conditions, None));
    }
    let inner = main.table(table)?;
    for twice in inner
        .items()
        .into_iter()
        .filter(|item| fields.get(item.key).is_some())
    {
        twice.error(
            format!("`{}` is set twice in this check", twice.key),
            "keep one of the two",
        );
    }
    matcher::add(&mut conditions, inner);
    Some((conditions, Some(inner)))
}

/// Whether the check's keys try to set a condition, even one that has been refused.
fn has_condition(main: Item, fields: Fields) -> bool {
    let beside = |key: &str| fields.get(key).is_some_and(|item| !item.list().is_empty());
    main.node.scalar().is_some()
        || keys::DIFF.names().any(beside)
        || main
            .entries()
            .iter()
            .any(|item| !item.list().is_empty() || item.is_null())
}

fn required_matcher(main: Item, fields: Fields) -> Option<Matcher> {
    let (matcher, _) = nested_matcher(main, fields, &keys::MATCHER)?;
    if !has_condition(main, fields) {
        return main.refuse(
            "this check has no condition, so anything would pass",
            "add `contains`, `matches` or `equals`",
        );
    }
    Some(matcher)
}

/// What a call's result must match. A string alone is `contains`.
fn result_matcher(item: Item) -> Option<Matcher> {
    let mut conditions = Matcher::default();
    if item.is_table() {
        matcher::add(&mut conditions, item.table(&keys::MATCHER)?);
    } else {
        conditions.contains.push(matcher::needle(item)?);
    }
    if conditions.is_empty() && !item.reader.has_errors() {
        return item.refuse(
            "`result` has no condition, so any result would do",
            "add `contains`, `matches` or `equals`",
        );
    }
    Some(conditions)
}

fn diff(main: Item, fields: Fields) -> Option<DiffCheck> {
    let (matcher, inner) = nested_matcher(main, fields, &keys::DIFF)?;
    if !has_condition(main, fields) {
        let hint = "add `contains`, `matches`, `max_files` or `max_lines`";
        return main.refuse("this check has no condition, so anything would pass", hint);
    }
    let limit = |key| {
        inner
            .and_then(|inner| inner.count(key, 0))
            .or(fields.count(key, 0))
    };
    Some(DiffCheck {
        matcher,
        max_files: limit("max_files"),
        max_lines: limit("max_lines"),
    })
}

fn times(fields: Fields) -> Times {
    fields
        .get("times")
        .and_then(written_times)
        .unwrap_or_default()
}

fn written_times(item: Item) -> Option<Times> {
    if !item.is_table() {
        let exactly = item.count(0)?;
        return Some(Times {
            min: exactly,
            max: Some(exactly),
        });
    }
    let bounds = item.table(&keys::TIMES)?;
    let max = bounds.count("max", 0);
    // "At most three times" allows none.
    let usual_min = if max.is_some() { 0 } else { 1 };
    let min = bounds.count("min", 0).unwrap_or(usual_min);
    if max.is_some_and(|max| min > max) {
        return item.refuse("`min` is above `max`, so nothing could pass", "swap them");
    }
    if min == 0 && max.is_none() {
        return item.refuse(
            "`min = 0` with no `max` allows any number, so anything would pass",
            "for never, write times = 0",
        );
    }
    Some(Times { min, max })
}

fn later_call(item: Item) -> Option<ToolCall> {
    if !item.is_table() {
        return Some(ToolCall {
            name: item.word()?,
            ..ToolCall::default()
        });
    }
    let fields = item.table(&keys::LATER_CALL)?;
    Some(ToolCall {
        matcher: matcher::of(fields),
        name: fields.require("tool", "name the later tool")?.word()?,
    })
}

fn within(main: Item) -> Option<WithinCheck> {
    let fields = main.table(&keys::WITHIN)?;
    if fields.items().is_empty() {
        return main.refuse(
            "this check has no limit, so anything would pass",
            "add `tokens`, `usd`, `tool_calls`, `tool_errors` or `time`",
        );
    }
    Some(WithinCheck {
        tokens: fields.count("tokens", 0),
        usd: fields
            .get("usd")
            .and_then(|usd| usd.number_in(0.0, f64::INFINITY)),
        tool_calls: fields.count("tool_calls", 0),
        tool_errors: fields.count("tool_errors", 0),
        time: fields.duration("time"),
    })
}

fn http(main: Item, fields: Fields) -> Option<HttpCheck> {
    let method = fields.get("method").and_then(|item| {
        item.one_of(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
    });
    let status = |item: Item| {
        item.count(100)
            .filter(|status| *status < 600)
            .or_else(|| item.expected("an HTTP status", "write one such as 200"))
    };
    let header = |item: Item| {
        let value = item.text()?;
        if http::HeaderName::try_from(item.key).is_err()
            || http::HeaderValue::try_from(&value).is_err()
        {
            return item.refuse(
                format!("`{}` is not a valid header", item.key),
                "keep its value to one line",
            );
        }
        Some((item.key.to_owned(), value))
    };
    let check = HttpCheck {
        method: method.unwrap_or("GET").to_owned(),
        headers: fields
            .entries("headers")
            .into_iter()
            .filter_map(header)
            .collect(),
        body: fields.get("body").and_then(Item::text),
        status: fields.get("status").and_then(status).unwrap_or(200),
        matcher: matcher::of(fields),
        timeout: fields.duration("timeout"),
        url: main.word()?,
    };
    if !url::Url::parse(&check.url).is_ok_and(|url| url.scheme() == "http") {
        return main.expected(
            "a plain HTTP address in the sandbox",
            "write one such as http://localhost:8000/health",
        );
    }
    Some(check)
}

fn judge(main: Item, fields: Fields) -> Option<JudgeCheck> {
    let JudgeSettings {
        model,
        threshold,
        votes,
    } = super::project::judge(fields);
    if threshold == Some(0.0) {
        fields.get("threshold")?.error(
            "every score reaches a threshold of 0, so anything would pass",
            "raise it; for a check that should only be reported, set `advisory`",
        );
    }
    Some(JudgeCheck {
        model,
        threshold,
        votes,
        transcript: fields.flag("transcript"),
        files: fields.globs("files"),
        reference: fields
            .get("reference")
            .and_then(|item| item.text_or_file(Secrecy::Hidden))
            .map(|(text, _)| text),
        question: main.prose()?,
    })
}
