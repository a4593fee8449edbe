//! Runs a harness file's jq filter, which turns a line of an agent's output into signals.

use evalctl_record::transcript::McpTool;
use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars};
use jaq_json::Val;
use serde::Deserialize;
use serde_json::Value;

const PRELUDE: &str = include_str!("prelude.jq");
/// A filter that yields more than this for one line is taken to be looping.
const MOST_SIGNALS: usize = 10_000;

/// What a filter can say about a line.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Signal {
    /// The text continues the message before it if that has the same `id`, or else with `delta`.
    /// A blank one without `delta` only ends that message.
    Message {
        id: Option<String>,
        text: String,
        #[serde(default)]
        delta: bool,
    },
    /// The last message was broken off, and the next is the rest of it.
    Continue,
    Subagent {
        text: String,
    },
    Thinking {
        text: String,
        #[serde(default)]
        delta: bool,
    },
    ToolCall(CallReport),
    ToolResult(ResultReport),
    /// Events may be missing here. One with an `id` is filled by the harness's log, or by `Filled`.
    Gap {
        id: Option<String>,
        text: String,
    },
    Filled {
        id: String,
    },
    /// Where the log's next events belong: in a gap, or at a time in seconds by the agent's clock.
    Place {
        gap: Option<String>,
        at: Option<f64>,
    },
    /// With `fatal`, the turn has failed, unless the agent goes on to say or do more.
    Error {
        text: String,
        #[serde(default)]
        fatal: bool,
    },
    Raw {
        text: String,
    },
    /// What the next turn resumes.
    Session {
        id: String,
    },
    /// The agent is going on without an MCP server.
    McpFailed {
        server: String,
        text: Option<String>,
    },
    /// Tokens to add, in counts that do not overlap.
    Usage {
        input: Option<u64>,
        cache_read: Option<u64>,
        cache_write: Option<u64>,
        output: Option<u64>,
    },
    /// The turn is over. Without `text`, the last message is the final one.
    Done {
        text: Option<String>,
    },
}

/// A second report with the same id fills in the first. One with no id fills in the first partial
/// call of its name.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct CallReport {
    pub id: Option<String>,
    pub name: Option<String>,
    pub input: Value,
    pub command: Option<CommandLine>,
    pub skill: Option<String>,
    pub mcp: Option<McpTool>,
    /// The tool is a shell, though this report may lack its command.
    pub shell: bool,
    /// The call only looks up tools that the agent has deferred.
    pub finds_tools: bool,
    /// `input` or `command` is less than the tool was given.
    pub partial: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub(super) enum CommandLine {
    Source(String),
    Words(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResultReport {
    pub id: String,
    pub output: Option<String>,
    pub is_error: Option<bool>,
    pub exit_code: Option<i32>,
    /// The call goes on. Its output so far stands unless the last report has one.
    #[serde(default)]
    pub running: bool,
}

pub(super) struct Filter(jaq_core::Filter<JustLut<Val>>);

/// What is wrong with a filter, and how far into its text.
#[derive(Debug)]
pub(super) struct CompileError {
    pub offset: usize,
    pub message: String,
}

impl Filter {
    pub fn compile(code: &str) -> Result<Filter, CompileError> {
        let whole = format!("{PRELUDE}{code}");
        let mistake = |found: Option<(&str, String)>| {
            let (part, message) = found.unwrap_or(("", "it is not valid jq".into()));
            // jaq points at a problem with a slice of the source, so its address gives the offset.
            let start =
                (part.as_ptr() as usize).checked_sub(whole.as_ptr() as usize + PRELUDE.len());
            CompileError {
                offset: start.map_or(code.len(), |start| (start + 1).min(code.len())),
                message,
            }
        };
        let arena = Arena::default();
        let loader = Loader::new(
            jaq_core::defs()
                .chain(jaq_std::defs())
                .chain(jaq_json::defs()),
        );
        let modules = loader
            .load(
                &arena,
                File {
                    code: whole.as_str(),
                    path: (),
                },
            )
            .map_err(|errors| {
                mistake(errors.first().and_then(|(_, error)| first_problem(error)))
            })?;
        // A filter must not have `env`, since the host's variables hold the real keys.
        let functions = jaq_core::funs()
            .chain(jaq_std::funs())
            .chain(jaq_json::funs())
            .filter(|fun| fun.0 != "env");
        match Compiler::default().with_funs(functions).compile(modules) {
            Ok(compiled) => Ok(Filter(compiled)),
            Err(errors) => {
                let first = errors.first().and_then(|(_, undefined)| undefined.first());
                let found = first
                    .map(|(name, kind)| (*name, format!("there is no {} `{name}`", kind.as_str())));
                Err(mistake(found))
            }
        }
    }

    /// The signals for one line, or why there are none.
    pub fn run(&self, line: &Value) -> Result<Vec<Signal>, String> {
        let input = jaq_json::read::parse_single(line.to_string().as_bytes())
            .map_err(|error| error.to_string())?;
        let context = Ctx::<JustLut<Val>>::new(&self.0.lut, Vars::new([]));
        let outputs = self.0.id.run((context, input)).take(MOST_SIGNALS);
        let mut signals = Vec::new();
        for output in outputs {
            let value = output.map_err(|exception| match exception.get_err() {
                Ok(error) => error.to_string(),
                Err(_) => "it halted".to_owned(),
            })?;
            let signal = serde_json::from_str(&value.to_string());
            signals.push(signal.map_err(|error| error.to_string())?);
        }
        Ok(signals)
    }
}

fn first_problem<'a>(error: &load::Error<&'a str>) -> Option<(&'a str, String)> {
    match error {
        load::Error::Io(errors) => errors
            .first()
            .map(|(path, _)| (*path, "a filter cannot import files".into())),
        load::Error::Lex(errors) => errors
            .first()
            .map(|(want, at)| (*at, format!("expected {}", want.as_str()))),
        load::Error::Parse(errors) => errors
            .first()
            .map(|(want, at)| (*at, format!("expected {}", want.as_str()))),
    }
}
