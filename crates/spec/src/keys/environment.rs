//! The keys of an environment.

use super::Shape::{Bool, Count, Duration, Either, List, Map, Table as Of, Text, Word};
use super::project::HARNESS_CHOICE;
use super::{AMOUNT, FILES, Key, Shape, TEXT_OR_FILE, TEXTS, Table, VARIABLES};

static READY_WHEN: Shape = Either(&[&Text, &Of(&READY)]);

pub static ENVIRONMENT: Table = Table {
    noun: "an environment",
    groups: &[&ENVIRONMENT_KEYS],
};

pub static VARIANT: Table = Table {
    noun: "a variant",
    groups: &[&ENVIRONMENT_KEYS, &VARIANT_ONLY, &super::eval::FORMERLY],
};

static VARIANT_ONLY: [Key; 5] = [
    Key(
        "try",
        &Text,
        "A rule file, skill, folder of skills, plugin or MCP file that only this variant gets.",
    ),
    Key(
        "prompt",
        &TEXT_OR_FILE,
        "The first turn's prompt, in which `{prompt}` is the case's own.",
    ),
    Key(
        "harness",
        &Either(&[&Text, &Of(&HARNESS_CHOICE)]),
        "Another harness, or without `agent`, the parts of the eval's to change.",
    ),
    Key(
        "effort",
        &Text,
        "Another reasoning effort, in the agent's own words.",
    ),
    Key(
        "baselines",
        &TEXTS,
        "What to compare it with: `control` or other variants. By default, the control.",
    ),
];

static ENVIRONMENT_KEYS: [Key; 19] = [
    Key(
        "extends",
        &TEXTS,
        "Environments of evalctl.toml to start from.",
    ),
    Key("image", &Text, "An image to use in place of the stock one."),
    Key(
        "dockerfile",
        &Either(&[&Text, &Of(&DOCKERFILE)]),
        "A Dockerfile to build in place of the stock image.",
    ),
    Key(
        "workspace",
        &Either(&[&Text, &Of(&WORKSPACE)]),
        "The folder or git checkout that the agent works on.",
    ),
    Key(
        "workdir",
        &Text,
        "The workspace's absolute path in the sandbox.",
    ),
    Key(
        "user",
        &Text,
        "Who the agent runs as: a name, `uid` or `uid:gid`.",
    ),
    Key(
        "files",
        &FILES,
        "Files to add, by path in the workspace or by absolute path.",
    ),
    Key(
        "setup",
        &TEXTS,
        "Shell commands, run once as root in the workspace, and cached.",
    ),
    Key("env", &VARIABLES, "Variables to set."),
    Key(
        "secrets",
        &Map(&Of(&SECRET)),
        "Host variables to pass in, by their name in the sandbox.",
    ),
    Key(
        "rules",
        &List(&TEXT_OR_FILE),
        "Text that the agent always has in view.",
    ),
    Key(
        "skills",
        &List(&Either(&[&Text, &Of(&SKILLS)])),
        "Skill folders, or folders of skills.",
    ),
    Key(
        "plugins",
        &List(&Either(&[&Text, &Of(&PLUGIN)])),
        "Plugins to install whole: folders, or git sources.",
    ),
    Key(
        "mcp",
        &Either(&[
            &Text,
            &Of(&MCP_FILE),
            &Map(&Either(&[&TEXTS, &Of(&MCP_SERVER)])),
        ]),
        "MCP servers by name, or `from` a .mcp.json.",
    ),
    Key(
        "mocks",
        &Map(&Of(&super::MOCK)),
        "By host, what answers in place of it.",
    ),
    Key(
        "allow",
        &TEXTS,
        "Hosts that the agent may reach: `host`, `host:port`, `*.suffix` or `*`.",
    ),
    Key("limits", &Of(&LIMITS), "What the sandbox may use."),
    Key(
        "compose",
        &Either(&[&Text, &Of(&COMPOSE)]),
        "A Compose file to bring up for each attempt.",
    ),
    Key(
        "services",
        &Map(&Either(&[&Text, &Of(&SERVICE)])),
        "Commands to keep running in the sandbox, by name.",
    ),
];

pub(super) static PLACE: [Key; 3] = [
    Key(
        "git",
        &Text,
        "A repository: a URL, `github:owner/repo` or a path.",
    ),
    Key("ref", &Text, "A commit, tag or branch of it."),
    Key(
        "path",
        &Text,
        "A folder in the repository, or without `git`, relative to this file.",
    ),
];

static GITIGNORE: [Key; 1] = [Key(
    "gitignore",
    &Bool,
    "`false` also takes the files that git ignores.",
)];

pub static WORKSPACE: Table = Table {
    noun: "a workspace",
    groups: &[
        &PLACE,
        &[
            Key("exclude", &TEXTS, "Globs of paths to leave out."),
            Key(
                "setup_ref",
                &Text,
                "An earlier commit on which `setup` runs, so that several evals share its result.",
            ),
        ],
        &GITIGNORE,
    ],
};

pub static SKILLS: Table = Table {
    noun: "a source of skills",
    groups: &[
        &PLACE,
        &[
            Key("only", &TEXTS, "Take only the skills with these names."),
            Key(
                "except",
                &TEXTS,
                "Take all but the skills with these names.",
            ),
        ],
    ],
};

pub static PLUGIN: Table = Table {
    noun: "a source of a plugin",
    groups: &[&PLACE],
};

pub static DOCKERFILE: Table = Table {
    noun: "a Dockerfile",
    groups: &[
        &[
            Key("path", &Text, "The Dockerfile, relative to this file."),
            Key(
                "context",
                &Text,
                "The build context. By default, the Dockerfile's folder.",
            ),
            Key("args", &VARIABLES, "Build arguments."),
        ],
        &GITIGNORE,
    ],
};

pub static SECRET: Table = Table {
    noun: "a secret",
    groups: &[&[
        Key(
            "from_env",
            &Text,
            "The host variable. By default, the secret's own name.",
        ),
        Key(
            "hosts",
            &TEXTS,
            "The only hosts that get the real value. Without any, the sandbox holds it.",
        ),
        Key(
            "phases",
            &List(&Word(&["setup", "agent", "checks"])),
            "When it is set. By default, always.",
        ),
    ]],
};

pub static SOURCE: Table = Table {
    noun: "a server's source",
    groups: &[&PLACE, &GITIGNORE],
};

pub static MCP_FILE: Table = Table {
    noun: "a file of MCP servers",
    groups: &[&[
        Key("from", &Text, "A .mcp.json, relative to this file."),
        Key("only", &TEXTS, "Take only the servers with these names."),
    ]],
};

pub static MCP_SERVER: Table = Table {
    noun: "an MCP server",
    groups: &[&[
        Key(
            "command",
            &Text,
            "The program that speaks MCP on standard input and output.",
        ),
        Key(
            "args",
            &TEXTS,
            "Its arguments. A script of the project that is named here is \
             sent along, with its folder.",
        ),
        Key(
            "env",
            &VARIABLES,
            "Its variables. `${NAME}` stands for a secret.",
        ),
        Key("files", &TEXTS, "More files or folders that it needs."),
        Key(
            "source",
            &Either(&[&Text, &Of(&SOURCE)]),
            "Its source: a folder, or a git source. It is built and run there.",
        ),
        Key(
            "build",
            &TEXTS,
            "Shell commands that build its `source`, once, as root.",
        ),
        Key(
            "descriptions",
            &Map(&TEXT_OR_FILE),
            "By tool, a description to give the agent in place of the server's.",
        ),
        Key(
            "mock",
            &Text,
            "What answers in its place: a folder with a file for each tool, or a .jsonl recording.",
        ),
        Key("hide", &TEXTS, "Tools to keep from the agent."),
        Key("url", &Text, "The address of a server that speaks HTTP."),
        Key(
            "headers",
            &VARIABLES,
            "Headers to send it. `${NAME}` stands for a secret.",
        ),
        Key(
            "type",
            &Word(&["stdio", "http", "streamable-http", "sse"]),
            "The transport. Needed only for `sse`.",
        ),
        Key(
            "startup_timeout",
            &Duration,
            "How long it may take to start.",
        ),
    ]],
};

pub static LIMITS: Table = Table {
    noun: "a set of limits",
    groups: &[&[
        Key("cpus", &AMOUNT, "CPU cores."),
        Key("memory", &Text, "Memory, such as `512m` or `2g`."),
        Key(
            "disk",
            &Text,
            "How much an attempt may add to the disk, such as `20g`.",
        ),
        Key("pids", &Count(1), "Processes and threads."),
    ]],
};

pub static COMPOSE: Table = Table {
    noun: "a Compose project",
    groups: &[&[
        Key(
            "file",
            &Text,
            "The Compose file, or a folder that holds one under a usual name.",
        ),
        Key(
            "services",
            &TEXTS,
            "The services to start. By default, all.",
        ),
        Key(
            "ready",
            &READY_WHEN,
            "A health check of the eval's own: a URL, `service:port` or a command.",
        ),
        Key(
            "timeout",
            &Duration,
            "How long the services may take to become healthy.",
        ),
        Key(
            "attach",
            &Bool,
            "Use services that are already running, and never stop them. Only with `none`.",
        ),
    ]],
};

pub static SERVICE: Table = Table {
    noun: "a service",
    groups: &[&[
        Key("run", &Text, "A shell command, run in the workspace."),
        Key("env", &VARIABLES, "Its variables."),
        Key(
            "ready",
            &READY_WHEN,
            "What to wait for: a URL, a port or a command.",
        ),
        Key(
            "timeout",
            &Duration,
            "How long it may take to become ready.",
        ),
    ]],
};

pub static READY: Table = Table {
    noun: "a health check",
    groups: &[&[
        Key("run", &Text, "A shell command that exits 0 once all is up."),
        Key(
            "service",
            &Text,
            "The Compose service to run it in. By default, the sandbox.",
        ),
    ]],
};
