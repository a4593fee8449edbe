//! The keys of `evalctl.toml`.

use super::Shape::{Bool, Count, Duration, Either, List, Map, Table as Of, Text, Word};
use super::check::JUDGING;
use super::environment::ENVIRONMENT;
use super::eval::{GATE, MEASURE, VARIANTS};
use super::{AMOUNT, Key, Shape, TEXTS, Table, VARIABLES};

static SANDBOX: Shape = Word(&["docker", "local", "auto", "kubernetes"]);

pub(super) static RUN_SETTINGS: [Key; 5] = [
    Key(
        "harness",
        &List(&Either(&[&Text, &Of(&HARNESS_CHOICE)])),
        "Agents to run: `agent` or `agent:model`.",
    ),
    Key("runs", &Count(1), "Attempts of each case in each cell."),
    Key(
        "timeout",
        &Duration,
        "How long the agent may work in one attempt.",
    ),
    Key(
        "attempt_budget",
        &Of(&ATTEMPT_BUDGET),
        "The most that one attempt may spend.",
    ),
    Key(
        "retries",
        &Count(0),
        "More tries for an attempt that ends in `error`. A failed attempt is never retried.",
    ),
];

static WHOLE_RUN: [Key; 3] = [
    Key("sandbox", &SANDBOX, "Where attempts run."),
    Key("jobs", &Count(1), "Attempts at once."),
    Key(
        "budget",
        &Of(&BUDGET),
        "The most that the whole run may spend.",
    ),
];

pub static CONFIG: Table = Table {
    noun: "evalctl.toml",
    groups: &[
        &[Key(
            "include",
            &TEXTS,
            "Folders, files or globs that hold the evals to run when no path is given.",
        )],
        &RUN_SETTINGS,
        &WHOLE_RUN,
        &[
            Key(
                "gate",
                &Of(&GATE),
                "The default for each key of an eval's gate.",
            ),
            Key(
                "measure",
                &MEASURE,
                "The default for each eval's `measure`.",
            ),
            Key(
                "suite",
                &Bool,
                "The evals that share a variant give one verdict.",
            ),
            Key("docker", &Of(&DOCKER), "Which engine to use."),
            Key(
                "cache_days",
                &Shape::Number(0.0, 36_500.0),
                "How many days cached `setup` and moving image tags are used for.",
            ),
            Key("kubernetes", &Of(&KUBERNETES), "Which cluster to use."),
            Key(
                "judge",
                &Of(&JUDGE),
                "The model that answers `judge` checks and `questions`.",
            ),
            Key(
                "analysis",
                &Of(&ANALYSIS),
                "The model that explains results.",
            ),
            Key(
                "providers",
                &Map(&Of(&PROVIDER)),
                "Model providers to add or change, by name.",
            ),
            Key(
                "prices",
                &Map(&Of(&PRICE)),
                "Prices by model. They override the built-in table.",
            ),
            Key(
                "harnesses",
                &Map(&Of(&COMMAND_HARNESS)),
                "Commands to use as agents, by name.",
            ),
            Key(
                "environments",
                &Map(&Of(&ENVIRONMENT)),
                "Environments that evals can use or extend, by name.",
            ),
            Key(
                "variants",
                &VARIANTS,
                "Variants for every eval that has a prompt and none of its own.",
            ),
            Key(
                "profiles",
                &Map(&Of(&PROFILE)),
                "Sets of settings, chosen with `--profile`.",
            ),
            Key(
                "ci_profile",
                &Text,
                "The profile to use when `CI` is set. By default, the one named `ci`.",
            ),
        ],
    ],
};

pub static HARNESS_CHOICE: Table = Table {
    noun: "a harness",
    groups: &[&[
        Key("agent", &Text, "A built-in agent, or one of the project's."),
        Key(
            "version",
            &Text,
            "The agent's exact version, in place of the pinned one.",
        ),
        Key("model", &Text, "The model that it uses."),
        Key(
            "effort",
            &Text,
            "The reasoning effort, in the agent's own words.",
        ),
        Key(
            "web_search",
            &Bool,
            "Leave the provider's own web search and fetch tools on.",
        ),
    ]],
};

static SPEND: [Key; 3] = [
    Key("tokens", &Count(1), "Tokens of all kinds."),
    Key("usd", &AMOUNT, "US dollars."),
    Key("time", &Duration, "Elapsed time."),
];

pub static ATTEMPT_BUDGET: Table = Table {
    noun: "an attempt's budget",
    groups: &[&SPEND],
};

pub static BUDGET: Table = Table {
    noun: "a budget",
    groups: &[&[Key("attempts", &Count(1), "Attempts.")], &SPEND],
};

pub static DOCKER: Table = Table {
    noun: "[docker]",
    groups: &[&[
        Key("host", &Text, "The engine's address, as in `DOCKER_HOST`."),
        Key("context", &Text, "A Docker context."),
        Key(
            "build_network",
            &Text,
            "The network that image builds use, such as `default` or `host`.",
        ),
        Key(
            "platform",
            &Text,
            "The platform of all images, such as `linux/amd64`.",
        ),
    ]],
};

pub static KUBERNETES: Table = Table {
    noun: "[kubernetes]",
    groups: &[&[
        Key("context", &Text, "A context of the kubeconfig."),
        Key("namespace", &Text, "Where pods are made."),
        Key(
            "registry",
            &Text,
            "Where prepared images are pushed, for the cluster to pull.",
        ),
        Key(
            "image_pull_secret",
            &Text,
            "The secret that pods pull images with.",
        ),
        Key(
            "allow_open_network",
            &Bool,
            "Start even where the deny-all NetworkPolicy cannot be shown to hold.",
        ),
    ]],
};

pub static JUDGE: Table = Table {
    noun: "[judge]",
    groups: &[&JUDGING],
};

pub static ANALYSIS: Table = Table {
    noun: "[analysis]",
    groups: &[&[Key("model", &Text, "`provider/model`.")]],
};

pub static PROVIDER: Table = Table {
    noun: "a provider",
    groups: &[&[
        Key(
            "key_env",
            &Text,
            "The name of the host variable that holds its key.",
        ),
        Key(
            "base_url",
            &Text,
            "The address that is really called. Plain HTTP is for loopback only.",
        ),
        Key(
            "api",
            &Text,
            "What it speaks: `anthropic`, `openai-responses`, `openai-chat` or `gemini`.",
        ),
        Key(
            "header",
            &Text,
            "The header that carries the key, if not the usual one for its `api`.",
        ),
    ]],
};

pub static PRICE: Table = Table {
    noun: "a price",
    groups: &[&[
        Key("input", &AMOUNT, "USD for a million input tokens."),
        Key("output", &AMOUNT, "USD for a million output tokens."),
        Key(
            "cache_read",
            &AMOUNT,
            "USD for a million tokens read from the cache.",
        ),
        Key(
            "cache_write",
            &AMOUNT,
            "USD for a million tokens written to the cache.",
        ),
        Key(
            "cache_write_1h",
            &AMOUNT,
            "USD for a million tokens written to a cache that lasts an hour.",
        ),
    ]],
};

pub static COMMAND_HARNESS: Table = Table {
    noun: "a command harness",
    groups: &[&[
        Key(
            "command",
            &Text,
            "A shell command. It gets the prompt on standard input, and prints its final message.",
        ),
        Key("description", &Text, "What it is."),
        Key(
            "providers",
            &TEXTS,
            "It gets their placeholder keys, and may reach their hosts.",
        ),
        Key(
            "files",
            &TEXTS,
            "Files or folders that it needs, besides the script that `command` names.",
        ),
        Key("env", &VARIABLES, "Variables to set for it."),
        Key(
            "acp",
            &Bool,
            "It speaks the Agent Client Protocol on standard input and output instead.",
        ),
    ]],
};

pub static PROFILE: Table = Table {
    noun: "a profile",
    groups: &[
        &RUN_SETTINGS,
        &WHOLE_RUN,
        &[
            Key(
                "filter",
                &TEXTS,
                "Run only the evals whose name or path holds one of these.",
            ),
            Key("tags", &TEXTS, "Run only the evals with one of these tags."),
            Key("env", &TEXTS, "Run only these environments."),
            Key(
                "compare",
                &Bool,
                "`false` runs the variants without their control, as plain evals.",
            ),
            Key("variants", &Bool, "`false` runs only the control."),
            Key(
                "record",
                &super::Shape::Either(&[
                    &Bool,
                    &super::Shape::Word(&["results", "failures", "all"]),
                ]),
                "Copy the run to `.history/` when it ends: all of it, or only so much.",
            ),
            Key(
                "until_clear",
                &Bool,
                "Stop each comparison once its answer is clear.",
            ),
            Key(
                "fail_fast",
                &Bool,
                "Stop at the first failure outside a control.",
            ),
        ],
    ],
};
