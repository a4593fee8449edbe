//! Every key that users write, with its shape and meaning. Both the reader and the JSON Schemas
//! come from here.

mod check;
mod environment;
mod eval;
mod mock;
mod project;

use Shape::{Bool, Either, List, Map, Number, Table as Of, Text};
pub use check::{
    CHECK, DIFF, LATER_CALL, MATCHER, SUITE, TIMES, WITHIN, check_kinds, check_options,
};
pub use environment::{
    COMPOSE, DOCKERFILE, ENVIRONMENT, LIMITS, MCP_FILE, MCP_SERVER, PLUGIN, READY, SECRET, SERVICE,
    SKILLS, SOURCE, VARIANT, WORKSPACE,
};
pub use eval::{
    CASE, EVAL, EVAL_FILE, GATE, ORIGIN, SIMULATED_USER, SOLUTION, SOLUTION_CALL, TURN,
};
pub use mock::{MOCK, ROUTE};
pub use project::{
    ANALYSIS, ATTEMPT_BUDGET, BUDGET, COMMAND_HARNESS, CONFIG, DOCKER, HARNESS_CHOICE, JUDGE,
    KUBERNETES, PRICE, PROFILE, PROVIDER,
};

/// What a value may look like. Readers check values themselves; this is for the schemas.
pub enum Shape {
    Text,
    Bool,
    /// A whole number, at least this much.
    Count(u64),
    /// A number within these bounds.
    Number(f64, f64),
    Duration,
    Word(&'static [&'static str]),
    /// A list, or one item alone.
    List(&'static Shape),
    /// A table whose keys the user chooses.
    Map(&'static Shape),
    Table(&'static Table),
    Either(&'static [&'static Shape]),
    Any,
}

/// A table with fixed keys.
pub struct Table {
    /// How messages name it, with its article.
    pub noun: &'static str,
    /// In groups, so that tables can share some.
    pub groups: &'static [&'static [Key]],
}

impl Table {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.groups.iter().copied().flatten()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.keys().map(|key| key.0)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }
}

/// A name, a shape and a description.
pub struct Key(pub &'static str, pub &'static Shape, pub &'static str);

static TEXTS: Shape = List(&Text);
static VARIABLES: Shape = Map(&Text);
static FRACTION: Shape = Number(0.0, 1.0);
static AMOUNT: Shape = Number(0.0, f64::INFINITY);
static TEXT_OR_FILE: Shape = Either(&[&Text, &Of(&FROM)]);
static FILES: Shape = Either(&[&Text, &Map(&Either(&[&Text, &Of(&FILE)]))]);

pub static FROM: Table = Table {
    noun: "a file reference",
    groups: &[&[Key("from", &Text, "A path, relative to this file.")]],
};

pub static FILE: Table = Table {
    noun: "a file",
    groups: &[&[
        Key(
            "from",
            &Text,
            "A file or folder to copy, relative to this file.",
        ),
        Key("text", &Text, "The file's content."),
        Key(
            "executable",
            &Bool,
            "Whether it can be run. By default, as on disk, or when the text starts with `#!`.",
        ),
    ]],
};

/// The tables that a stray key most likely belongs to, and how to put it there.
pub static HOMES: [(&Table, &str); 5] = [
    (
        &EVAL_FILE,
        "it is a key of the eval itself; in TOML, such keys go above the first [table]",
    ),
    (&ENVIRONMENT, "it belongs under `environment` or a variant"),
    (&VARIANT, "it is a key of a variant, under `variants`"),
    (&CONFIG, "it belongs at the top of evalctl.toml"),
    (&CHECK, "it belongs to a check, under `checks`"),
];

/// What people who know other tools write, and our key for it.
pub const SYNONYMS: &[(&str, &str)] = &[
    ("trials", "runs"),
    ("repeats", "runs"),
    ("repeat", "runs"),
    ("epochs", "runs"),
    ("attempts", "runs"),
    ("scorers", "checks"),
    ("graders", "checks"),
    ("assertions", "checks"),
    ("assert", "checks"),
    ("task", "prompt"),
    ("instruction", "prompt"),
    ("agent", "harness"),
    ("agents", "harness"),
    ("model", "harness"),
    ("fixture", "workspace"),
    ("regex", "matches"),
    ("pattern", "matches"),
    ("command", "run"),
    ("cmd", "run"),
    ("exit_code", "exit"),
    ("path", "file"),
    ("dataset", "cases"),
    ("concurrency", "jobs"),
    ("parallel", "jobs"),
    ("mcp_servers", "mcp"),
    ("mcpServers", "mcp"),
    ("allowed_hosts", "allow"),
    ("network", "allow"),
    ("branch", "ref"),
    ("tag", "ref"),
    ("rev", "ref"),
    ("commit", "ref"),
    ("api_key", "key_env"),
    ("dollars", "usd"),
    ("cost", "usd"),
];
