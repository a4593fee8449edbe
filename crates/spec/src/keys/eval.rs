//! The keys of an eval.

use super::Shape::{Bool, Either, List, Map, Number, Table as Of, Text, Word};
use super::check::CHECK;
use super::environment::{ENVIRONMENT, VARIANT};
use super::project::RUN_SETTINGS;
use super::{FILES, FRACTION, FROM, Key, Shape, TEXT_OR_FILE, TEXTS, Table, VARIABLES};

static CHECKS: Shape = List(&Of(&CHECK));
static ONE_SOLUTION: Shape = Either(&[&Text, &Of(&SOLUTION)]);
static ENVIRONMENT_OR_NAME: Shape = Either(&[&Text, &Of(&ENVIRONMENT)]);
pub(super) static VARIANTS: Shape = Map(&Either(&[&Text, &Of(&VARIANT)]));
pub(super) static MEASURE: Shape = Word(&["pass", "score"]);

static TASK: [Key; 5] = [
    Key(
        "prompt",
        &TEXT_OR_FILE,
        "What the agent is asked. An eval with no prompt is a plain test run.",
    ),
    Key(
        "turns",
        &List(&Either(&[&Text, &Of(&TURN)])),
        "Several prompts in one conversation, in place of `prompt`.",
    ),
    Key(
        "solution",
        &List(&ONE_SOLUTION),
        "A known good answer, or one for each turn. A string is a shell command.",
    ),
    Key(
        "simulated_user",
        &Of(&SIMULATED_USER),
        "A model or a command that answers the agent after the last prompt.",
    ),
    Key("checks", &CHECKS, "What must hold after the last turn."),
];

pub(super) static FORMERLY: [Key; 1] = [Key(
    "formerly",
    &TEXTS,
    "Its earlier names, under which its history is kept.",
)];

static EVAL_ONLY: [Key; 13] = [
    Key(
        "name",
        &Text,
        "Unique in the project. By default, the file's name.",
    ),
    Key(
        "description",
        &Text,
        "A note for readers. No agent or judge sees it.",
    ),
    Key(
        "origin",
        &Of(&ORIGIN),
        "Where a generated eval came from. Results say so.",
    ),
    Key("tags", &TEXTS, "For `--tag`."),
    Key(
        "cases",
        &Either(&[&Text, &Of(&FROM), &List(&Of(&CASE))]),
        "Several tasks that share the rest of the eval: a list, \
         or a JSON Lines, JSON, YAML or CSV file.",
    ),
    Key(
        "environment",
        &ENVIRONMENT_OR_NAME,
        "What the agent finds: the control. Or a name from evalctl.toml.",
    ),
    Key(
        "variants",
        &VARIANTS,
        "What each variant changes in the control, by name.",
    ),
    Key(
        "measure",
        &MEASURE,
        "What decides a comparison: the pass rate, or the weighted share of checks.",
    ),
    Key(
        "ignore",
        &TEXTS,
        "Globs of paths to leave out of the captured changes.",
    ),
    Key(
        "questions",
        &TEXTS,
        "Asked of the judge about pairs of attempts.",
    ),
    Key(
        "gate",
        &Of(&GATE),
        "What the eval must reach for the run to pass.",
    ),
    Key(
        "keep_servers",
        &Bool,
        "Leave the agent's processes running for the checks.",
    ),
    Key(
        "grade",
        &Word(&["same", "fresh"]),
        "`fresh` grades in a new container that gets only the workspace's changes.",
    ),
];

pub static EVAL: Table = Table {
    noun: "an eval",
    groups: &[&TASK, &EVAL_ONLY, &FORMERLY, &RUN_SETTINGS],
};

pub static EVAL_FILE: Table = Table {
    noun: "an eval file",
    groups: &[
        &TASK,
        &EVAL_ONLY,
        &FORMERLY,
        &RUN_SETTINGS,
        &[Key(
            "evals",
            &List(&Of(&EVAL)),
            "Several evals, which share the file's other keys.",
        )],
    ],
};

pub static CASE: Table = Table {
    noun: "a case",
    groups: &[
        &TASK,
        &FORMERLY,
        &[
            Key(
                "name",
                &Text,
                "Unique in the eval. By default, `case-1`, `case-2` and so on.",
            ),
            Key(
                "vars",
                &VARIABLES,
                "Values for each `{name}` in the prompts, checks, files and solution.",
            ),
            Key(
                "files",
                &FILES,
                "Files put in the workspace after `setup`, by path.",
            ),
        ],
    ],
};

pub static TURN: Table = Table {
    noun: "a turn",
    groups: &[&[
        Key("prompt", &TEXT_OR_FILE, "What the agent is asked."),
        Key(
            "checks",
            &CHECKS,
            "What must hold after this turn. A failure skips later turns.",
        ),
        Key(
            "solution",
            &ONE_SOLUTION,
            "A known good answer to this turn.",
        ),
    ]],
};

pub static ORIGIN: Table = Table {
    noun: "an origin",
    groups: &[&[
        Key("commit", &Text, "The commit that it was mined from."),
        Key(
            "date",
            &Text,
            "When that was committed, as in 2026-03-01T12:00:00Z.",
        ),
        Key("model", &Text, "The model that wrote it."),
    ]],
};

pub static SIMULATED_USER: Table = Table {
    noun: "a simulated user",
    groups: &[&[
        Key(
            "knows",
            &TEXT_OR_FILE,
            "The facts and wishes that only it has.",
        ),
        Key(
            "model",
            &Text,
            "The model that plays it, as `provider/model`. By default, the judge's.",
        ),
        Key(
            "command",
            &Text,
            "In place of a model, a shell command that reads the conversation and prints the next message.",
        ),
        Key(
            "max_turns",
            &Shape::Count(1),
            "The most messages that it sends. By default, 4.",
        ),
    ]],
};

pub static SOLUTION: Table = Table {
    noun: "a solution",
    groups: &[&[
        Key(
            "files",
            &FILES,
            "Files put in the workspace, by path, or a folder of them.",
        ),
        Key(
            "run",
            &Text,
            "A shell command, run after the files are in place.",
        ),
        Key(
            "calls",
            &List(&Of(&SOLUTION_CALL)),
            "Calls of MCP tools, made before the files are put in place.",
        ),
        Key("reply", &Text, "The final message."),
    ]],
};

pub static SOLUTION_CALL: Table = Table {
    noun: "a call",
    groups: &[&[
        Key("mcp", &Text, "The `server/tool` to call."),
        Key("arguments", &Map(&Shape::Any), "Its arguments."),
    ]],
};

pub static GATE: Table = Table {
    noun: "a gate",
    groups: &[&[
        Key(
            "min_pass_rate",
            &FRACTION,
            "The least pass rate of each cell but a compared control.",
        ),
        Key(
            "min_lift",
            &Number(-1.0, 1.0),
            "The least lower end of each lift's interval.",
        ),
        Key(
            "max_loss",
            &FRACTION,
            "The most by which a variant may be worse than its baseline.",
        ),
        Key(
            "margin",
            &FRACTION,
            "An interval within plus or minus this much is \"no effect\". By default, 0.1.",
        ),
    ]],
};
