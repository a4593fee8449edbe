//! MCP servers, written in place or taken from a `.mcp.json`.

mod paths;
mod source;
mod variables;

use std::path::Path;

use evalctl_base::tree::Tree;

use super::files::Secrecy;
use super::{Fields, Item, Reader, mocks};
use crate::syntax::{Node, Syntax};
use crate::{Environment, Location, McpMock, McpServer, McpTransport, ToolEdits, choices, keys};
pub use paths::NamedPath;
use paths::ServerPaths;

/// Ways to log in that need the user's own machine.
const LOGIN_KEYS: [&str; 2] = ["headersHelper", "oauth"];

/// The keys that change a server's tools, and not the server.
const EDIT_KEYS: [&str; 2] = ["descriptions", "hide"];

/// `inherited` are the servers that the environment has so far.
pub fn servers(item: Item, inherited: &[McpServer]) -> Vec<McpServer> {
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
        let Some(fields) = entry.table(&keys::MCP_SERVER) else {
            continue;
        };
        let mut keys = fields.items().into_iter().peekable();
        let known = [&servers, inherited].concat();
        let is_known = known.iter().any(|server| server.name == entry.key);
        let is_edit = |it: Item| EDIT_KEYS.contains(&it.key) || (is_known && it.key == "mock");
        let only_edits = keys.peek().is_some() && keys.all(is_edit);
        let written = if only_edits {
            edited(fields, &known)
        } else {
            server(fields, Written::InEval)
        };
        // A server that is written here replaces the file's of the same name.
        servers.retain(|server| server.name != entry.key);
        servers.extend(written);
    }
    servers
}

/// The first of `known` with this entry's name, with the entry's edits of its tools.
fn edited(fields: Fields, known: &[McpServer]) -> Option<McpServer> {
    let name = fields.item.key;
    let Some(server) = known.iter().find(|server| server.name == name) else {
        let hint = choices(name, known.iter().map(|server| server.name.as_str()));
        return fields.item.refuse(
            format!("there is no MCP server `{name}` whose tools this could change"),
            hint.unwrap_or_else(|| "give it a `command` or a `url`".into()),
        );
    };
    let mut server = McpServer {
        at: fields.item.at(),
        ..server.clone()
    };
    if let Some(mock) = fields.get("mock") {
        server.mock = mocks::mcp_mock(mock);
    }
    add_edits(fields, &mut server.edits);
    Some(server)
}

fn add_edits(fields: Fields, edits: &mut ToolEdits) {
    edits.hide.extend(fields.words("hide"));
    for item in fields.entries("descriptions") {
        if edits.hide.iter().any(|hidden| hidden == item.key) {
            item.error(
                format!("`{}` is hidden, so its description has no effect", item.key),
                "keep one of the two",
            );
        }
        if let Some((text, _)) = item.text_or_file(Secrecy::Visible) {
            edits.descriptions.insert(item.key.to_owned(), text);
        }
    }
}

/// The servers of a `.mcp.json`, with or without its `mcpServers` wrapper.
pub fn in_file(reader: &Reader, path: &Path, only: &[Item]) -> Vec<McpServer> {
    let node = reader
        .source(path)
        .and_then(|source| reader.parse(&source, Syntax::JsonWithComments));
    match node {
        Some(node) => in_node(reader, &node, path, only),
        None => Vec::new(),
    }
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
    let mut servers = Vec::new();
    for entry in entries.into_iter().filter(is_wanted) {
        let key = &respelt(entry.key);
        if let Some(mut server) = server_in_file(Item { key, ..entry }, Written::InMcpFile) {
            variables::take_defaults_of_inputs(&mut server, node);
            server.listed_in = Some(path.to_owned());
            servers.push(server);
        }
    }
    // To leave a server out is no answer to someone who asked for that one.
    if !only.is_empty() || servers.iter().all(|server| server.unusable.is_some()) {
        for server in &servers {
            if let Some(why) = &server.unusable {
                let message = format!("the server `{}` cannot run: {why}", server.name);
                reader.report(server.at.problem(message).hint(USABLE_HINT));
            }
        }
    }
    servers
}

const USABLE_HINT: &str = "give it a `url`, and send a token in `headers`, from a secret";

/// Claude Code respells a name in the same way.
pub fn respelt(name: &str) -> String {
    let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    if !name.contains(is_odd) {
        return name.to_owned();
    }
    let parts = name.split(|c| is_odd(c) || c == '_');
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("_")
}

/// The servers of one of a plugin's lists. Each that runs a program of the plugin gets its `files`.
pub fn of_plugin(reader: &Reader, list: &Node, plugin: &str, files: &Tree) -> Vec<McpServer> {
    let mut servers = Vec::new();
    for entry in entries_of(reader, list) {
        let key = &respelt(entry.key).replace("__", "_");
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
    let mut known: Vec<_> = keys::MCP_SERVER.names().collect();
    known.extend(LOGIN_KEYS);
    known.extend(["description", "disabled", "envFile", "cwd"]);
    fields.warn_of_others("an MCP server", &known);
    if fields.flag("disabled") {
        return None;
    }
    let unusable = if LOGIN_KEYS.iter().any(|key| fields.get(key).is_some()) {
        "it needs a login, such as OAuth"
    } else if entry.node.get("url").and_then(Node::scalar) == Some("") {
        "it is a placeholder, with no address"
    } else {
        if let Some(item) = fields.get("envFile") {
            item.error(
                "`envFile` cannot work, since such a file is never sent to a sandbox",
                "name each variable in `env`, and list it in the environment's `secrets` or `env`",
            );
        }
        let elsewhere =
            |item: &Item| !matches!(item.node.scalar(), Some("." | "${workspaceFolder}"));
        if let Some(item) = fields.get("cwd").filter(elsewhere) {
            item.warn(
                "`cwd` is not followed: the server runs in the workspace",
                "to run it in a folder of its own, write it in the eval, with `source`",
            );
        }
        return server(fields, written);
    };
    let nowhere = McpTransport::Http {
        url: String::new(),
        headers: Default::default(),
        sse: false,
    };
    Some(McpServer {
        unusable: Some(unusable.to_owned()),
        ..McpServer::new(server_name(entry, entry.key)?, nowhere, entry.at())
    })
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
    let mock = fields.get("mock").filter(|_| written == Written::InEval);
    let mut paths = ServerPaths::new(item, written);
    let transport = match (fields.get("command"), fields.get("url")) {
        (None, None) if mock.is_some() => McpTransport::none(),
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
        McpTransport::Http { .. } => &["args", "env", "files", "source", "build"],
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
    let mut server = McpServer {
        files: paths.shipped.tree,
        copied: paths.shipped.copied,
        paths: paths.named,
        startup_timeout: fields.duration("startup_timeout"),
        mock: mock.and_then(mocks::mcp_mock),
        ..McpServer::new(name, transport, item.at())
    };
    add_edits(fields, &mut server.edits);
    source::read(fields, &mut server)?;
    Some(server)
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
    let mut env = fields.variables("env");
    // The paths of a server with a `source` are in that, where `build` may yet have to make them.
    if fields.get("source").is_none() {
        for (index, word) in words.iter_mut().enumerate() {
            // A program without a slash is looked up on the sandbox's PATH.
            let may_be_file = index > 0 || word.contains('/');
            paths.ship_from(word, may_be_file);
        }
        for value in env.values_mut() {
            paths.ship_from(value, false);
        }
    }
    let (program, args) = words.split_first()?;
    Some(McpTransport::Stdio {
        command: program.clone(),
        args: args.to_vec(),
        env,
    })
}

/// Points each server at the workspace's own files, fills in its variables, and lets the agent
/// reach its host. Those that cannot run are left out.
pub fn finish(reader: &Reader, environment: &mut Environment) {
    paths::prefer_workspace(environment);
    for mut server in std::mem::take(&mut environment.mcp) {
        let needs_real_one =
            matches!(server.mock, Some(McpMock::Replay(_))) && server.unusable.is_none();
        if server.mock.is_some() && !needs_real_one {
            server.leave_to_mock();
        }
        if server.unusable.is_none() {
            variables::fill(reader, &mut server, environment);
        }
        if let Some(why) = server.unusable {
            let message = format!("the server `{}` is left out: {why}", server.name);
            reader.report(server.at.warning(message).hint(USABLE_HINT));
            environment.servers_left_out.insert(server.name, why);
            continue;
        }
        if let McpTransport::Http { url, .. } = &server.transport
            && let Some(host) = outside_host(reader, url, &server.at)
            && !environment.allow.contains(&host)
        {
            environment.allow.push(host);
        }
        environment.servers_left_out.remove(&server.name);
        environment.mcp.push(server);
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
