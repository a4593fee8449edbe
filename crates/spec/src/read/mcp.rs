//! MCP servers, written in place or taken from a `.mcp.json`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use evalctl_base::tree::Tree;
use regex::{Captures, Regex};

use super::files::{self, Skip};
use super::{Fields, Item, Reader};
use crate::syntax::Syntax;
use crate::{Environment, FILES_DIR, Location, McpServer, McpTransport, choices, keys};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)(?::-([^}]*))?\}").expect("a valid regex"));

/// What a `.mcp.json` calls its own folder.
const OWN_FOLDER: [&str; 3] = [
    "${CLAUDE_PLUGIN_ROOT}",
    "${CLAUDE_PROJECT_DIR}",
    "${workspaceFolder}",
];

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
    let from = fields.get("from").filter(|from| !from.is_table());
    let path = from.and_then(Item::host_path);
    let mut servers = path
        .map(|path| in_file(item.reader, &path, &fields.list("only")))
        .unwrap_or_default();
    for entry in fields
        .items()
        .into_iter()
        .filter(|entry| from.is_none() || !keys::MCP_FILE.has(entry.key))
    {
        servers.retain(|server| server.name != entry.key);
        servers.extend(entry.table(&keys::MCP_SERVER).and_then(server));
    }
    servers
}

/// The servers of a `.mcp.json`, with or without its `mcpServers` wrapper.
pub fn in_file(reader: &Reader, path: &Path, only: &[Item]) -> Vec<McpServer> {
    let Some(node) = reader.parse_file(path, Syntax::Json) else {
        return Vec::new();
    };
    let listed = node
        .get("mcpServers")
        .or(node.get("servers"))
        .unwrap_or(&node);
    let entries = reader.item(listed, "mcpServers").entries();
    if entries.is_empty() {
        reader.report(
            node.at
                .problem("this file lists no MCP server")
                .hint("add one under `mcpServers`"),
        );
    }
    let names = || entries.iter().map(|entry| entry.key);
    let wanted: Vec<_> = only
        .iter()
        .filter_map(|item| Some((item.word()?, item)))
        .collect();
    for (name, item) in wanted
        .iter()
        .filter(|(name, _)| !names().any(|known| known == name))
    {
        item.error(
            format!("the file has no server `{name}`"),
            choices(name, names()).unwrap_or_default(),
        );
    }
    let read = |entry: &Item| {
        let fields = entry.open_table()?.lenient();
        for item in ["headersHelper", "oauth"]
            .iter()
            .filter_map(|key| fields.get(key))
        {
            item.error(
                format!("`{}` cannot work in a sandbox", item.key),
                "send a token in `headers`, from a secret",
            );
        }
        let known: Vec<_> = keys::MCP_SERVER
            .names()
            .chain(["headersHelper", "oauth", "description", "disabled"])
            .collect();
        fields.warn_of_others("an MCP server", &known);
        if fields.flag("disabled") {
            None
        } else {
            server(fields)
        }
    };
    let is_wanted =
        |entry: &&Item| only.is_empty() || wanted.iter().any(|(name, _)| name == entry.key);
    entries.iter().filter(is_wanted).filter_map(read).collect()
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

fn server(fields: Fields) -> Option<McpServer> {
    let item = fields.item;
    let name = server_name(item, item.key)?;
    let kind = fields
        .get("type")
        .and_then(|kind| kind.one_of(&["stdio", "http", "streamable-http", "sse"]));
    let mut shipped = Shipped::default();
    let (transport, unfit): (_, &[&str]) = match (fields.get("command"), fields.get("url")) {
        (Some(command), None) if kind.is_none_or(|kind| kind == "stdio") => {
            (stdio(command, fields, &mut shipped)?, &["headers"])
        }
        (None, Some(url)) if kind != Some("stdio") => {
            let headers = fields
                .get("headers")
                .map(Item::text_map)
                .unwrap_or_default();
            (
                McpTransport::Http {
                    url: url.word()?,
                    headers,
                    sse: kind == Some("sse"),
                },
                &["args", "env", "files"],
            )
        }
        _ => {
            return item.refuse(
                format!("`{name}` needs `command` or `url`"),
                "give the one that fits its `type`",
            );
        }
    };
    for item in unfit.iter().filter_map(|key| fields.get(key)) {
        item.warn(
            format!("`{}` has no effect on this kind of server", item.key),
            "remove it",
        );
    }
    fields
        .list("files")
        .into_iter()
        .for_each(|item| shipped.add_listed(item));
    let startup_timeout = fields.duration("startup_timeout");
    Some(McpServer {
        name,
        transport,
        files: shipped.tree,
        startup_timeout,
        at: item.at(),
    })
}

fn stdio(command: Item, fields: Fields, shipped: &mut Shipped) -> Option<McpTransport> {
    let (reader, at) = (command.reader, command.at());
    let line = command.word()?;
    let is_line = fields.get("args").is_none() && !at.dir().join(&line).is_file();
    let mut words = is_line
        .then(|| shlex::split(&line))
        .flatten()
        .unwrap_or_else(|| vec![line]);
    words.extend(fields.list("args").into_iter().filter_map(Item::text));
    let mut place = |word: String, is_program: bool| {
        let own = OWN_FOLDER
            .iter()
            .find_map(|variable| word.strip_prefix(variable))
            .map(|rest| format!(".{rest}"));
        let path = at.dir().join(own.as_ref().unwrap_or(&word));
        let is_ours = own.is_some()
            || Path::new(&word).is_relative()
                && path.is_file()
                && (!is_program || word.contains('/'));
        is_ours
            .then(|| shipped.add_with_folder(reader, own.as_ref().unwrap_or(&word), &at))
            .flatten()
            .unwrap_or(word)
    };
    let mut words = words
        .into_iter()
        .enumerate()
        .map(|(index, word)| place(word, index == 0))
        .collect::<Vec<_>>()
        .into_iter();
    let place_own = |value: String| {
        if OWN_FOLDER.iter().any(|own| value.starts_with(own)) {
            place(value, false)
        } else {
            value
        }
    };
    let (names, values): (Vec<_>, Vec<_>) = fields.variables("env").into_iter().unzip();
    let env = names
        .into_iter()
        .zip(values.into_iter().map(place_own))
        .collect();
    Some(McpTransport::Stdio {
        command: words.next()?,
        args: words.collect(),
        env,
    })
}

/// Files of the project that travel with a program, laid out as they are in the project.
#[derive(Default)]
pub struct Shipped {
    pub tree: Tree,
}

impl Shipped {
    /// Adds a file or folder, and gives its path below [`FILES_DIR`].
    pub fn add(&mut self, reader: &Reader, path: &Path, at: &Location) -> Option<String> {
        let outside = || {
            path.iter()
                .rev()
                .take(if path.is_dir() { 1 } else { 2 })
                .collect::<Vec<_>>()
        };
        let outside = || {
            outside()
                .iter()
                .rev()
                .map(|part| part.to_string_lossy())
                .collect::<Vec<_>>()
                .join("/")
        };
        let below = files::relative(path, &reader.root)
            .unwrap_or_else(outside)
            .trim_start_matches('/')
            .to_owned();
        if path.is_dir() {
            self.tree
                .mount(&below, &reader.visible_folder(path, at, &Skip::nothing())?);
        } else if files::is_never_uploaded(files::file_name(path)) {
            let problem = at.problem(format!("`{below}` is never uploaded"));
            reader.report(problem.hint("pass a variable with `env` or `secrets`"));
        } else {
            self.tree.mount("", &reader.copy(path, &below, at)?);
        }
        Some(below)
    }

    pub fn add_listed(&mut self, item: Item) {
        item.host_path()
            .and_then(|path| self.add(item.reader, &path, &item.at()));
    }

    /// A script usually imports its neighbours, so its folder goes too, unless that also holds the file that names it.
    fn add_with_folder(&mut self, reader: &Reader, written: &str, at: &Location) -> Option<String> {
        let path = reader.resolve(written, at)?;
        if let Some(folder) = path
            .parent()
            .filter(|folder| path.is_file() && !at.dir().starts_with(folder))
        {
            self.add(reader, folder, at);
        }
        Some(format!("{FILES_DIR}/{}", self.add(reader, &path, at)?))
    }
}

/// Fills in each `${NAME}` but those of secrets, and lets the agent reach each server's host.
pub fn finish(reader: &Reader, environment: &mut Environment) {
    let Environment {
        mcp,
        secrets,
        env,
        allow,
        ..
    } = environment;
    for server in mcp {
        let at = &server.at;
        let fill = |text: &mut String, must_be_set: bool| {
            let value = |found: &Captures| {
                let (whole, name) = (&found[0], &found[1]);
                if whole == FILES_DIR || secrets.iter().any(|secret| secret.name == name) {
                    return format!("${{{name}}}");
                }
                let value = env
                    .get(name)
                    .map(String::as_str)
                    .or(found.get(2).map(|default| default.as_str()));
                if value.is_none() {
                    let message = format!(
                        "`{whole}` is not set in the sandbox, and the host's variables are not passed in"
                    );
                    let problem = if must_be_set {
                        at.problem(message)
                    } else {
                        at.warning(message)
                    };
                    reader.report(problem.hint(format!(
                        "add `{name}` to the environment's `secrets` or `env`"
                    )));
                }
                value.unwrap_or(whole).to_owned()
            };
            *text = VARIABLE.replace_all(text, value).into_owned();
        };
        let fill_values = |map: &mut BTreeMap<String, String>| {
            map.values_mut().for_each(|value| fill(value, true))
        };
        match &mut server.transport {
            McpTransport::Stdio { command, args, env } => {
                args.iter_mut()
                    .chain([command])
                    .for_each(|word| fill(word, false));
                fill_values(env);
            }
            McpTransport::Http { url, headers, .. } => {
                fill(url, true);
                fill_values(headers);
                allow.extend(outside_host(reader, url, at).filter(|host| !allow.contains(host)));
            }
        }
    }
}

/// The `allow` entry for a server, unless it is in the sandbox or is a Compose service.
fn outside_host(reader: &Reader, url: &str, at: &Location) -> Option<String> {
    let Some(url) = url::Url::parse(url)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
    else {
        reader.report(
            at.problem("this server's `url` is not an HTTP address")
                .hint("write one such as https://example.com/mcp"),
        );
        return None;
    };
    let host = url
        .host_str()
        .filter(|host| host.contains('.') && !super::project::is_loopback(&url))?;
    Some(
        url.port()
            .map_or_else(|| host.to_owned(), |port| format!("{host}:{port}")),
    )
}
