//! The keys of a mocked host.

use super::Shape::{Any, Count, List, Table as Of, Text};
use super::{Key, TEXT_OR_FILE, TEXTS, Table, VARIABLES};

pub static MOCK: Table = Table {
    noun: "a mock",
    groups: &[&[
        Key(
            "routes",
            &List(&Of(&ROUTE)),
            "Fixed replies. The first that fits answers.",
        ),
        Key(
            "service",
            &Text,
            "A service that answers in plain HTTP: its name, or `name:port`.",
        ),
        Key(
            "replay",
            &Text,
            "A .jsonl recording, which `run --record-mocks` makes.",
        ),
    ]],
};

pub static ROUTE: Table = Table {
    noun: "a route",
    groups: &[&[
        Key("method", &Text, "By default, any."),
        Key(
            "path",
            &Text,
            "The path, with `*` for any text, and any query that it needs.",
        ),
        Key(
            "contains",
            &TEXTS,
            "The request's body holds each of these.",
        ),
        Key(
            "times",
            &Count(1),
            "How often it answers in one attempt. By default, always.",
        ),
        Key("status", &Count(200), "By default, 200."),
        Key("headers", &VARIABLES, "The reply's headers."),
        Key("body", &TEXT_OR_FILE, "The reply, as text."),
        Key("json", &Any, "The reply, as JSON."),
    ]],
};
