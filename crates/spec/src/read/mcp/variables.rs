//! The variables in a server's settings, as Claude Code, VS Code and Cursor write them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::environment::WORKSPACE_DIR;
use crate::problem::Severity;
use crate::read::Reader;
use crate::syntax::Node;
use crate::{Environment, FILES_DIR, McpServer, McpTransport};

/// `${NAME}`, `${NAME:-default}`, and an editor's `${kind:name}`, `${kind.name}` or `${/}`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?<name>/|\w+(?:[:.][A-Za-z_][\w.-]*)?)(?::-(?<default>[^}]*))?\}")
        .expect("a valid regex")
});

/// Each text of the settings, and how grave it is if a plain variable in it is not set.
fn texts(transport: &mut McpTransport) -> Vec<(&mut String, Severity)> {
    let mut texts = Vec::new();
    match transport {
        McpTransport::Stdio { command, args, env } => {
            // A word may be a shell script with variables of its own.
            let words = args.iter_mut().chain([command]);
            texts.extend(words.map(|word| (word, Severity::Warning)));
            texts.extend(env.values_mut().map(|value| (value, Severity::Error)));
        }
        McpTransport::Http { url, headers, .. } => {
            let values = headers.values_mut().chain([url]);
            texts.extend(values.map(|value| (value, Severity::Error)));
        }
    }
    texts
}

/// VS Code asks the user for each of a file's `inputs`, and offers its `default`.
pub(super) fn take_defaults_of_inputs(server: &mut McpServer, file: &Node) {
    let inputs = file.get("inputs").map(Node::to_json).unwrap_or_default();
    for input in inputs.as_array().into_iter().flatten() {
        let (Some(id), Some(default)) = (input["id"].as_str(), input["default"].as_str()) else {
            continue;
        };
        let with_default = format!("${{input:{id}:-{default}}}");
        for (text, _) in texts(&mut server.transport) {
            *text = text.replace(&format!("${{input:{id}}}"), &with_default);
        }
    }
}

/// Fills in all but what is known only once the sandbox is there, such as a secret's placeholder.
pub(super) fn fill(reader: &Reader, server: &mut McpServer, environment: &Environment) {
    let mut problems = Vec::new();
    for (text, if_unset) in texts(&mut server.transport) {
        let value = |found: &Captures| match value_of(found, environment) {
            Ok(value) => value,
            Err((message, hint)) => {
                let mut problem = server.at.problem(message).hint(hint);
                // No shell has a variable of the editors' kinds.
                if !found["name"].contains([':', '.']) {
                    problem.severity = if_unset;
                }
                problems.push((found[0].to_owned(), problem));
                found[0].to_owned()
            }
        };
        *text = VARIABLE.replace_all(text, value).into_owned();
    }
    for (variable, problem) in problems {
        // A plugin lists servers for accounts that most of its users lack.
        if server.plugin.is_some() && problem.severity == Severity::Error {
            server.unusable = Some(format!("`{variable}` is not set"));
        } else {
            reader.report(problem);
        }
    }
}

/// The error is a message and its hint.
fn value_of(found: &Captures, environment: &Environment) -> Result<String, (String, String)> {
    let written = &found[0];
    let name = match found["name"].split_once([':', '.']) {
        None => found["name"].to_owned(),
        Some(("env", name)) => name.to_owned(),
        Some(("input" | "user_config", id)) => id.replace(['-', '.'], "_").to_uppercase(),
        Some(_) => return Err(only_in_editor(written)),
    };
    let is_secret = environment.secrets.iter().any(|secret| secret.name == name);
    if is_secret || [FILES_DIR, WORKSPACE_DIR, McpServer::HOME].contains(&written) {
        return Ok(format!("${{{name}}}"));
    }
    if let Some(value) = environment.env.get(&name) {
        return Ok(value.clone());
    }
    match (name.as_str(), found.name("default")) {
        (_, Some(default)) => Ok(default.as_str().to_owned()),
        ("/" | "pathSeparator", _) => Ok("/".into()),
        ("userHome", _) => Ok(McpServer::HOME.into()),
        ("workspaceFolder" | "workspaceRoot" | "cwd", _) => Ok(WORKSPACE_DIR.into()),
        ("workspaceFolderBasename", _) => {
            let workdir = environment.workdir.as_deref().unwrap_or("/workspace");
            Ok(workdir.rsplit('/').next().unwrap_or_default().to_owned())
        }
        _ => Err((
            format!(
                "`{written}` is not set in the sandbox, and the host's variables are not passed in"
            ),
            format!("add `{name}` to the environment's `secrets` or `env`"),
        )),
    }
}

fn only_in_editor(written: &str) -> (String, String) {
    (
        format!("`{written}` has a value only in an editor"),
        "write the value, or a `${NAME}` that is in the environment's `secrets` or `env`".into(),
    )
}
