//! MCP servers, written in place or taken from a `.mcp.json`.

mod paths;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use evalctl_base::tree::Tree;
use regex::{Captures, Regex};

use super::{Fields, Item, Reader};
use crate::environment::WORKSPACE_DIR;
use crate::problem::Severity;
use crate::syntax::{Node, Syntax};
use crate::{Environment, FILES_DIR, Location, McpServer, McpTransport, Secret, choices, keys};
pub use paths::NamedPath;
use paths::ServerPaths;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)(?::-([^}]*))?\}").expect("a valid regex"));

/// Ways to log in that need the user's own machine.
const LOGIN_KEYS: [&str; 2] = ["headersHelper", "oauth"];

pub fn servers(item: Item) -> Vec<McpServer> {
    if item.node.scalar().is_some() {
        return item
            .host_path()
            .map(|path| in_file(item.reader, &path, &[]))
            .unwrap_or_default();
    }
    let Some(fields) = item.open_table() else {
        return Vec::new();
    };
    // A table under `from` is a server of that name.
    let from = fields.get("from").filter(|from| !from.is_table());
    let mut servers = Vec::new();
    if let Some(path) = from.and_then(Item::host_path) {
        servers = in_file(item.reader, &path, &fields.list("only"));
    }
    for entry in fields.items() {
        if from.is_some() && keys::MCP_FILE.has(entry.key) {
            continue;
        }
        // A server that is written here replaces the file's of the same name.
        servers.retain(|server| server.name != entry.key);
        let fields = entry.table(&keys::MCP_SERVER);
        servers.extend(fields.and_then(|fields| server(fields, Written::InEval)));
    }
    servers
}

/// The servers of a `.mcp.json`, with or without its `mcpServers` wrapper.
pub fn in_file(reader: &Reader, path: &Path, only: &[Item]) -> Vec<McpServer> {
    let Some(node) = reader.parse_file(path, Syntax::Json) else {
        return Vec::new();
    };
    in_node(reader, &node, path, only)
}

fn entries_of<'a>(reader: &'a Reader, file: &'a Node) -> Vec<Item<'a>> {
    let listed = file.get("mcpServers").or(file.get("servers"));
    reader.item(listed.unwrap_or(file), "mcpServers").entries()
}

/// The same for a version of the file at `path` that has been parsed.
pub fn in_node(reader: &Reader, node: &Node, path: &Path, only: &[Item]) -> Vec<McpServer> {
    let entries = entries_of(reader, node);
    if entries.is_empty() {
        reader.report(
            node.at
                .problem("this file lists no MCP server")
                .hint("add one under `mcpServers`"),
        );
    }
    let names: Vec<_> = entries.iter().map(|entry| entry.key).collect();
    let mut wanted = Vec::new();
    for item in only {
        let Some(name) = item.word() else { continue };
        if !names.contains(&name.as_str()) {
            let hint = choices(&name, names.iter().copied()).unwrap_or_default();
            item.error(format!("the file has no server `{name}`"), hint);
        }
        wanted.push(name);
    }
    let is_wanted = |entry: &Item| only.is_empty() || wanted.iter().any(|name| name == entry.key);
    entries
        .into_iter()
        .filter(is_wanted)
        .filter_map(|entry| server_in_file(entry, Written::InMcpFile))
        .map(|server| McpServer {
            source: Some(path.to_owned()),
            ..server
        })
        .collect()
}

/// The servers of one of a plugin's lists. Each that runs a program of the plugin gets its `files`.
pub fn of_plugin(reader: &Reader, list: &Node, plugin: &str, files: &Tree) -> Vec<McpServer> {
    let mut servers = Vec::new();
    for entry in entries_of(reader, list) {
        if entry.node.get("url").and_then(Node::scalar) == Some("") {
            entry.warn(
                format!("the server `{}` has no address, and is left out", entry.key),
                "to measure the plugin with it, fill in its `url`",
            );
            continue;
        }
        // Claude Code respells a name in the same way.
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        let parts: Vec<_> = entry
            .key
            .split(is_odd)
            .filter(|it| !it.is_empty())
            .collect();
        let key = &parts.join("_");
        if let Some(mut server) = server_in_file(Item { key, ..entry }, Written::ByPlugin) {
            paths::point_at_plugin(&mut server, files);
            server.plugin = Some(plugin.to_owned());
            servers.push(server);
        }
    }
    servers
}

/// Other tools read the same file, so a key that is unknown here draws only a warning.
fn server_in_file(entry: Item, written: Written) -> Option<McpServer> {
    let fields = entry.open_table()?.lenient();
    for item in LOGIN_KEYS.iter().filter_map(|key| fields.get(key)) {
        item.error(
            format!("`{}` cannot work in a sandbox", item.key),
            "send a token in `headers`, from a secret",
        );
    }
    let mut known: Vec<_> = keys::MCP_SERVER.names().collect();
    known.extend(LOGIN_KEYS);
    known.extend(["description", "disabled"]);
    fields.warn_of_others("an MCP server", &known);
    if fields.flag("disabled") {
        return None;
    }
    server(fields, written)
}

/// The name as every agent can spell it in a tool's name.
pub fn server_name(item: Item, name: &str) -> Option<String> {
    if name.is_empty()
        || name.contains("__")
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        return item.refuse(
            format!("`{name}` cannot name an MCP server"),
            "use letters, digits, `-` and single `_`",
        );
    }
    Some(name.to_owned())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Written {
    InEval,
    InMcpFile,
    ByPlugin,
}

fn server(fields: Fields, written: Written) -> Option<McpServer> {
    let item = fields.item;
    let name = server_name(item, item.key)?;
    let kind = fields
        .get("type")
        .and_then(|kind| kind.one_of(&["stdio", "http", "streamable-http", "sse"]));
    let mut paths = ServerPaths::new(item, written);
    let transport = match (fields.get("command"), fields.get("url")) {
        (Some(command), None) if kind.is_none_or(|kind| kind == "stdio") => {
            stdio(command, fields, &mut paths)?
        }
        (None, Some(url)) if kind != Some("stdio") => {
            let headers = fields
                .get("headers")
                .map(Item::text_map)
                .unwrap_or_default();
            McpTransport::Http {
                url: url.word()?,
                headers,
                sse: kind == Some("sse"),
            }
        }
        _ => {
            return item.refuse(
                format!("`{name}` needs `command` or `url`"),
                "give the one that fits its `type`",
            );
        }
    };
    let idle_keys: &[&str] = match transport {
        McpTransport::Stdio { .. } => &["headers"],
        McpTransport::Http { .. } => &["args", "env", "files"],
    };
    for item in idle_keys.iter().filter_map(|key| fields.get(key)) {
        let message = format!("`{}` has no effect on this kind of server", item.key);
        match written {
            Written::InEval => item.error(message, "remove it"),
            Written::InMcpFile | Written::ByPlugin => item.warn(message, "remove it"),
        }
    }
    for file in fields.list("files") {
        paths.shipped.add_listed(file);
    }
    let startup_timeout = fields.duration("startup_timeout");
    Some(McpServer {
        files: paths.shipped.tree,
        paths: paths.named,
        startup_timeout,
        ..McpServer::new(name, transport, item.at())
    })
}

fn stdio(command: Item, fields: Fields, paths: &mut ServerPaths) -> Option<McpTransport> {
    let line = command.word()?;
    // With no `args`, `command` may be a whole command line, unless it names a file with a space.
    let is_line = fields.get("args").is_none() && !command.at().dir().join(&line).is_file();
    let mut words = match shlex::split(&line) {
        Some(words) if is_line => words,
        _ => vec![line],
    };
    words.extend(fields.list("args").into_iter().filter_map(Item::text));
    for (index, word) in words.iter_mut().enumerate() {
        // A program without a slash is looked up on the sandbox's PATH.
        let may_be_file = index > 0 || word.contains('/');
        paths.ship_from(word, may_be_file);
    }
    let mut env = fields.variables("env");
    for value in env.values_mut() {
        paths.ship_from(value, false);
    }
    let (program, args) = words.split_first()?;
    Some(McpTransport::Stdio {
        command: program.clone(),
        args: args.to_vec(),
        env,
    })
}

/// Points each server at the workspace's own files, fills in each `${NAME}` but those of secrets,
/// and lets the agent reach each server's host.
pub fn finish(reader: &Reader, environment: &mut Environment) {
    paths::prefer_workspace(environment);
    for server in &mut environment.mcp {
        let variables = ServerVariables {
            reader,
            at: &server.at,
            secrets: &environment.secrets,
            env: &environment.env,
        };
        match &mut server.transport {
            McpTransport::Stdio { command, args, env } => {
                // A word may be a shell script with variables of its own.
                for word in args.iter_mut().chain([command]) {
                    variables.fill(word, Severity::Warning);
                }
                for value in env.values_mut() {
                    variables.fill(value, Severity::Error);
                }
            }
            McpTransport::Http { url, headers, .. } => {
                variables.fill(url, Severity::Error);
                for value in headers.values_mut() {
                    variables.fill(value, Severity::Error);
                }
                if let Some(host) = outside_host(reader, url, &server.at)
                    && !environment.allow.contains(&host)
                {
                    environment.allow.push(host);
                }
            }
        }
    }
}

/// What `${NAME}` may stand for in one server's settings.
struct ServerVariables<'a> {
    reader: &'a Reader,
    at: &'a Location,
    secrets: &'a [Secret],
    env: &'a BTreeMap<String, String>,
}

impl ServerVariables<'_> {
    fn fill(&self, text: &mut String, if_unset: Severity) {
        let value = |found: &Captures| self.value(found, if_unset);
        *text = VARIABLE.replace_all(text, value).into_owned();
    }

    fn value(&self, found: &Captures, if_unset: Severity) -> String {
        let written = &found[0];
        let name = &found[1];
        // These are known only once the sandbox is there.
        if [FILES_DIR, WORKSPACE_DIR].contains(&written)
            || self.secrets.iter().any(|secret| secret.name == name)
        {
            return format!("${{{name}}}");
        }
        if let Some(value) = self.env.get(name) {
            return value.clone();
        }
        if let Some(default) = found.get(2) {
            return default.as_str().to_owned();
        }
        let message = format!(
            "`{written}` is not set in the sandbox, and the host's variables are not passed in"
        );
        let hint = format!("add `{name}` to the environment's `secrets` or `env`");
        let mut problem = self.at.problem(message).hint(hint);
        problem.severity = if_unset;
        self.reader.report(problem);
        written.to_owned()
    }
}

/// The `allow` entry for a server, unless it is in the sandbox or is a Compose service.
fn outside_host(reader: &Reader, url: &str, at: &Location) -> Option<String> {
    let url = match url::Url::parse(url) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => url,
        _ => {
            let problem = at.problem("this server's `url` is not an HTTP address");
            reader.report(problem.hint("write one such as https://example.com/mcp"));
            return None;
        }
    };
    let host = url.host_str()?;
    // A name with no dot is a Compose service.
    if !host.contains('.') || super::project::is_loopback(&url) {
        return None;
    }
    match url.port() {
        Some(port) => Some(format!("{host}:{port}")),
        None => Some(host.to_owned()),
    }
}
