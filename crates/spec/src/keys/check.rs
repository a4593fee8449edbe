//! The keys of a check, and which of them go with each kind.

use super::Shape::{Any, Bool, Count, Duration, Either, Number, Table as Of, Text};
use super::{AMOUNT, FILES, FRACTION, Key, TEXT_OR_FILE, TEXTS, Table, VARIABLES};

static COMMON: [Key; 5] = [
    Key(
        "name",
        &Text,
        "How results name it. By default, it is made from the check.",
    ),
    Key("advisory", &Bool, "It is reported, and decides nothing."),
    Key(
        "not",
        &Bool,
        "It passes when its claim is shown to be false.",
    ),
    Key(
        "weight",
        &Number(0.0, crate::Check::MAX_WEIGHT),
        "How much it counts in the score: above 0. By default, 1.",
    ),
    Key(
        "veto",
        &Bool,
        "If it fails, the score is 0. By default, true only for `frozen`.",
    ),
];

static MATCHING: [Key; 7] = [
    Key("contains", &TEXTS, "The text holds each of these."),
    Key(
        "matches",
        &TEXTS,
        "The text matches each of these regular expressions.",
    ),
    Key("equals", &Text, "The text is this."),
    Key(
        "json_schema",
        &Any,
        "The text is JSON that fits this schema, given in place or as a file's path.",
    ),
    Key(
        "json_path",
        &Text,
        "The text is JSON in which this query selects something.",
    ),
    Key(
        "min",
        &Number(f64::NEG_INFINITY, f64::INFINITY),
        "The least for `json_path`; for `tests`, the fewest tests.",
    ),
    Key(
        "max",
        &Number(f64::NEG_INFINITY, f64::INFINITY),
        "The most for `json_path`.",
    ),
];

static EXECUTING: [Key; 5] = [
    Key(
        "files",
        &Either(&[&FILES, &TEXTS]),
        "Hidden files to add first; for `judge`, globs of files to show it.",
    ),
    Key("dir", &Text, "The folder of the workspace to run in."),
    Key("env", &VARIABLES, "Variables to set."),
    Key("timeout", &Duration, "How long the check may take."),
    Key(
        "service",
        &Text,
        "The Compose service to run in, instead of the sandbox.",
    ),
];

pub static SUITE: Table = Table {
    noun: "a suite of tests",
    groups: &[
        &super::environment::PLACE,
        &[Key(
            "paths",
            &TEXTS,
            "Globs of the files that make up the tests.",
        )],
    ],
};

static TESTING: [Key; 9] = [
    Key(
        "suite",
        &Of(&SUITE),
        "A commit whose tests replace those of the workspace, whatever the agent did to them.",
    ),
    Key(
        "may_fail",
        &TEXTS,
        "Tests whose failure is passed over, as if they were skipped.",
    ),
    Key("args", &TEXTS, "Extra arguments for the runner."),
    Key(
        "command",
        &Text,
        "A shell command that starts a built-in runner in place of the usual one.",
    ),
    Key(
        "report",
        &Text,
        "Where a command of your own writes JUnit XML, if not to `$EVALCTL_JUNIT`.",
    ),
    Key(
        "require",
        &TEXTS,
        "Tests that must be among those that pass.",
    ),
    Key(
        "may_skip",
        &TEXTS,
        "Tests or files that need not run, though they are hidden, frozen or failed before; \"*\" for all.",
    ),
    Key("coverage", &Bool, "Ask the runner to measure coverage."),
    Key(
        "min_coverage",
        &Number(0.0, 100.0),
        "The least coverage, in percent.",
    ),
];

static SIZING: [Key; 2] = [
    Key("max_files", &Count(0), "The most files changed."),
    Key("max_lines", &Count(0), "The most lines added and removed."),
];

static REQUESTING: [Key; 4] = [
    Key(
        "status",
        &Count(100),
        "The status to expect. By default, 200.",
    ),
    Key("method", &Text, "By default, GET."),
    Key("headers", &VARIABLES, "Headers to send."),
    Key("body", &Text, "A body to send."),
];

pub(super) static JUDGING: [Key; 3] = [
    Key("model", &Text, "The judge, as `provider/model`."),
    Key("threshold", &FRACTION, "The least score that passes."),
    Key("votes", &Count(1), "How many times the judge is asked."),
];

static KIND_KEYS: [Key; 16] = [
    Key(
        "run",
        &Text,
        "A shell command exits with `exit`, and its output matches.",
    ),
    Key(
        "tests",
        &Text,
        "Tests ran and none failed: pytest, jest, vitest, mocha, playwright, node, \
         cargo, go, or a command.",
    ),
    Key("file", &Text, "This file exists, and matches."),
    Key(
        "frozen",
        &TEXTS,
        "Nothing that matches these globs was changed, added or deleted.",
    ),
    Key("changed", &TEXTS, "Each of these globs has a change."),
    Key(
        "diff",
        &Either(&[&Text, &Of(&DIFF)]),
        "The patch matches, and is small enough.",
    ),
    Key(
        "reply",
        &Either(&[&Text, &Of(&MATCHER)]),
        "The final message matches.",
    ),
    Key(
        "ran",
        &Either(&[&Text, &Of(&MATCHER)]),
        "The agent ran a shell command that holds this, or matches.",
    ),
    Key(
        "tool",
        &Text,
        "The agent called this tool, with input that matches.",
    ),
    Key("skill", &Text, "The agent loaded this skill."),
    Key(
        "mcp",
        &Text,
        "The agent called this `server` or `server/tool`, with input that matches.",
    ),
    Key(
        "request",
        &Text,
        "A mocked host got this request, such as `POST api.example.com/v1/*`, with a body that matches.",
    ),
    Key(
        "within",
        &Of(&WITHIN),
        "The attempt spent no more than this.",
    ),
    Key(
        "http",
        &Text,
        "A server in the sandbox answers this URL with `status`, and its body matches.",
    ),
    Key(
        "scorer",
        &Text,
        "A shell command prints JSON with `ok` true.",
    ),
    Key(
        "judge",
        &Text,
        "A model's score for this question reaches the threshold.",
    ),
];

static OTHERS: [Key; 10] = [
    Key(
        "ok",
        &Bool,
        "Count only calls that succeeded, or with `false` only those that failed.",
    ),
    Key(
        "result",
        &Either(&[&Text, &Of(&MATCHER)]),
        "Count only calls whose result holds this, or matches.",
    ),
    Key("exit", &Count(0), "The exit code to expect. By default, 0."),
    Key("sha256", &Text, "The file's hash, in hex."),
    Key(
        "except",
        &TEXTS,
        "Globs of paths that may change all the same.",
    ),
    Key("only", &Bool, "Nothing else has a change."),
    Key(
        "times",
        &Either(&[&Count(0), &Of(&TIMES)]),
        "How many times: exactly, or `min` and `max`. By default, once or more.",
    ),
    Key(
        "before",
        &Either(&[&Text, &Of(&LATER_CALL)]),
        "A tool that was first called after this one.",
    ),
    Key("transcript", &Bool, "Show the judge the transcript too."),
    Key(
        "reference",
        &TEXT_OR_FILE,
        "What a good answer looks like, for the judge.",
    ),
];

pub static CHECK: Table = Table {
    noun: "a check",
    groups: &[
        &KIND_KEYS,
        &COMMON,
        &MATCHING,
        &EXECUTING,
        &TESTING,
        &SIZING,
        &REQUESTING,
        &JUDGING,
        &OTHERS,
    ],
};

pub static MATCHER: Table = Table {
    noun: "a matcher",
    groups: &[&MATCHING],
};

pub static DIFF: Table = Table {
    noun: "a diff check",
    groups: &[&MATCHING, &SIZING],
};

pub static LATER_CALL: Table = Table {
    noun: "a later call",
    groups: &[&[Key("tool", &Text, "Its name.")], &MATCHING],
};

pub static TIMES: Table = Table {
    noun: "a number of times",
    groups: &[&[
        Key("min", &Count(0), "The fewest."),
        Key("max", &Count(0), "The most."),
    ]],
};

pub static WITHIN: Table = Table {
    noun: "a within check",
    groups: &[&[
        Key("tokens", &Count(0), "Tokens of all kinds."),
        Key("usd", &AMOUNT, "US dollars."),
        Key("tool_calls", &Count(0), "Tool calls."),
        Key("tool_errors", &Count(0), "Tool calls that failed."),
        Key("time", &Duration, "The agent's time."),
    ]],
};

/// The keys that say a check's kind.
pub fn check_kinds() -> impl Iterator<Item = &'static str> {
    KIND_KEYS.iter().map(|key| key.0)
}

/// The keys that may stand beside a kind's own.
pub fn check_options(kind: &str) -> Vec<&'static str> {
    let (groups, single): (Vec<&[Key]>, &[&str]) = match kind {
        "run" => (vec![&MATCHING, &EXECUTING], &["exit"]),
        "tests" => (vec![&TESTING, &EXECUTING], &["min"]),
        "file" => (vec![&MATCHING], &["sha256"]),
        "frozen" => (vec![], &["except"]),
        "changed" => (vec![], &["only"]),
        "diff" => (vec![&MATCHING, &SIZING], &[]),
        "reply" => (vec![&MATCHING], &[]),
        "ran" => (vec![&MATCHING], &["times"]),
        "mcp" | "request" => (vec![&MATCHING], &["times", "ok", "result"]),
        "tool" => (vec![&MATCHING], &["times", "before"]),
        "http" => (vec![&REQUESTING, &MATCHING], &["timeout"]),
        "scorer" => (vec![&EXECUTING], &[]),
        "judge" => (vec![&JUDGING], &["transcript", "files", "reference"]),
        _ => (vec![], &[]),
    };
    let grouped = groups.into_iter().flatten().map(|key| key.0);
    single
        .iter()
        .copied()
        .chain(grouped)
        .chain(COMMON.iter().map(|key| key.0))
        .collect()
}
