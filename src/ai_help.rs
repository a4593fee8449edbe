//! `evalctl ai-help`: the whole tool in one document, made from the real commands and schemas.

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, ValueEnum};
use evalctl_base::error::{Code, Error};
use evalctl_record::index::views;
use evalctl_report::TEMPLATES;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::query::describe_view;
use super::schema::Kind;
use super::{Cli, Context};

const GUIDE: &str = include_str!("ai_help.txt");

const EXIT_CODES: [(u8, &str); 5] = [
    (0, "PASS"),
    (
        1,
        "FAIL: a variant hurt, a gate was missed, or a check asked for found something",
    ),
    (
        2,
        "ERROR: bad input, nothing ran, an attempt had no fair try, the budget ran out, work was left out, or a verdict is withheld",
    ),
    (130, "interrupted by SIGINT"),
    (143, "ended by SIGTERM"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// `json` adds the whole JSON Schemas [default: text]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
struct CommandHelp {
    /// With its parent's in front.
    name: String,
    about: String,
    /// Absent for a command of a command.
    #[serde(skip_serializing_if = "Option::is_none")]
    example: Option<String>,
    arguments: Vec<ArgumentHelp>,
}

#[derive(Serialize)]
struct ArgumentHelp {
    /// `--flag`, or a positional argument's name.
    name: String,
    /// Null for a switch.
    value: Option<String>,
    required: bool,
    about: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    choices: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    match (args.format, context.output.json) {
        (Some(Format::Text), true) => {
            return Err(
                Error::new(Code::Usage, "--json and --format ask for different things")
                    .hint("give one")
                    .into(),
            );
        }
        (Some(Format::Json), _) | (None, true) => context.output.print_json(&as_json()?)?,
        _ => context.output.print(&as_text()?)?,
    }
    Ok(0)
}

fn as_json() -> Result<Value> {
    let name = |kind: &Kind| {
        kind.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    };
    let schemas: Map<_, _> = Kind::value_variants()
        .iter()
        .map(|kind| (name(kind), kind.schema()))
        .collect();
    let pairs = |key: &str, pairs: Vec<(Value, String)>| -> Value {
        pairs
            .into_iter()
            .map(|(name, about)| json!({ key: name, "about": about }))
            .collect()
    };
    Ok(json!({
        "name": "evalctl",
        "version": env!("CARGO_PKG_VERSION"),
        "guide": GUIDE,
        "global_options": arguments(&Cli::command()),
        "commands": commands(&Cli::command(), ""),
        "exit_codes": pairs("code", EXIT_CODES.iter().map(|(code, about)| (json!(code), (*about).into())).collect()),
        "error_codes": pairs("code", error_codes().into_iter().map(|(code, about)| (code.into(), about)).collect()),
        "templates": pairs("name", TEMPLATES.iter().map(|template| (template.name.into(), template.about.into())).collect()),
        "views": views()?,
        "schemas": schemas,
    }))
}

fn as_text() -> Result<String> {
    let mut text = format!(
        "# evalctl {}\n\n{GUIDE}\n## Commands\n\nEvery command takes:\n",
        env!("CARGO_PKG_VERSION")
    );
    text.extend(arguments(&Cli::command()).iter().map(ArgumentHelp::line));
    for command in commands(&Cli::command(), "") {
        text += &format!("evalctl {}: {}\n", command.name, command.about);
        text.extend(command.arguments.iter().map(ArgumentHelp::line));
    }
    let mut seen = Vec::new();
    text += &format!(
        "\n## Keys of an eval file\n\n{}",
        keys(&Kind::Eval.schema(), &mut seen)
    );
    text += &format!(
        "\n## Keys of evalctl.toml\n\n{}",
        keys(&Kind::Config.schema(), &mut seen)
    );
    text += "\n## SQL views\n\n";
    text.extend(views()?.iter().map(describe_view));
    text += "\n## Report templates\n\n";
    text.extend(
        TEMPLATES
            .iter()
            .map(|template| format!("{}: {}\n", template.name, template.about)),
    );
    text += "\n## Exit codes\n\n";
    text.extend(
        EXIT_CODES
            .iter()
            .map(|(code, about)| format!("{code}: {about}\n")),
    );
    text += "\n## Error codes\n\n";
    text.extend(
        error_codes()
            .iter()
            .map(|(code, about)| format!("{code}: {about}\n")),
    );
    Ok(text)
}

fn commands(parent: &Command, prefix: &str) -> Vec<CommandHelp> {
    let mut found = Vec::new();
    for command in parent
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        let name = format!("{prefix}{}", command.get_name());
        let about = command
            .get_about()
            .map(ToString::to_string)
            .unwrap_or_default();
        let below = commands(command, &format!("{name} "));
        found.push(CommandHelp {
            name,
            about,
            example: command
                .get_after_help()
                .map(|it| it.to_string().replace("Example: ", "")),
            arguments: arguments(command),
        });
        found.extend(below);
    }
    found
}

fn arguments(command: &Command) -> Vec<ArgumentHelp> {
    let shown = command
        .get_arguments()
        .filter(|argument| !argument.is_hide_set());
    shown.map(ArgumentHelp::of).collect()
}

impl ArgumentHelp {
    fn of(argument: &Arg) -> Self {
        let value_name = match argument.get_value_names() {
            Some([name, ..]) => name.to_string(),
            _ => argument.get_id().as_str().to_uppercase(),
        };
        let default = argument.get_default_values().first();
        let mut help = Self {
            name: argument
                .get_long()
                .map_or_else(|| value_name.clone(), |long| format!("--{long}")),
            value: None,
            required: argument.is_required_set(),
            about: argument
                .get_help()
                .map(ToString::to_string)
                .unwrap_or_default(),
            choices: Vec::new(),
            default: default.map(|value| value.to_string_lossy().into_owned()),
        };
        if argument.get_action().takes_values() {
            help.value = Some(value_name);
            if let Some(choices) = argument.get_value_parser().possible_values() {
                help.choices = choices.map(|choice| choice.get_name().to_owned()).collect();
            }
        }
        help
    }

    fn line(&self) -> String {
        let value = if self.choices.is_empty() {
            self.value.clone()
        } else {
            Some(self.choices.join("|"))
        };
        let usage = match value {
            Some(value) if self.name.starts_with("--") => format!("{} {value}", self.name),
            Some(value) if self.required => value,
            Some(value) => format!("[{value}]"),
            None => self.name.clone(),
        };
        let default = self
            .default
            .as_ref()
            .map(|default| format!(" [default: {default}]"))
            .unwrap_or_default();
        format!("  {usage}: {}{default}\n", self.about)
    }
}

/// A schema's keys, and those of each table that it defines and that is not among those `seen`.
fn keys(schema: &Value, seen: &mut Vec<Value>) -> String {
    let definitions = schema["definitions"].as_object().into_iter().flatten();
    let tables = std::iter::once(("top level", schema))
        .chain(definitions.map(|(name, table)| (name.as_str(), table)));
    let mut text = String::new();
    for (name, table) in tables {
        let fresh = |(key, field): &(&String, &Value)| {
            name != "eval" || schema["properties"][key.as_str()] != **field
        };
        let fields: Vec<_> = table["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(fresh)
            .collect();
        if fields.is_empty() || seen.contains(table) {
            continue;
        }
        seen.push(table.clone());
        text += &format!("{name}:\n");
        for (key, field) in fields {
            let see = reference(field)
                .map(|table| format!(" (see {table})"))
                .unwrap_or_default();
            text += &format!(
                "  {key}: {}{see}\n",
                field["description"].as_str().unwrap_or_default()
            );
        }
    }
    text
}

/// The first table that a field can hold.
fn reference(field: &Value) -> Option<&str> {
    match field {
        Value::Object(parts) => match parts.get("$ref") {
            Some(target) => target.as_str()?.rsplit('/').next(),
            None => parts.values().find_map(reference),
        },
        Value::Array(parts) => parts.iter().find_map(reference),
        _ => None,
    }
}

fn error_codes() -> Vec<(String, String)> {
    let schema = Value::from(schemars::schema_for!(Code));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    schema["oneOf"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|code| (text(&code["const"]), text(&code["description"])))
        .collect()
}
