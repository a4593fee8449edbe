//! The paths of the project that an MCP server's settings name, and where each is in the sandbox.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use evalctl_base::tree::{Entry, Tree};
use regex::{Captures, Regex};

use super::Written;
use crate::environment::WORKSPACE_DIR;
use crate::read::Item;
use crate::read::paths::{file_name, is_within, relative};
use crate::read::shipped::ShippedFiles;
use crate::{Environment, FILES_DIR, McpServer, McpTransport};

/// What a `.mcp.json` calls its own folder. A shell script may leave the braces out.
static OWN_FOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let names = "CLAUDE_PLUGIN_ROOT|CLAUDE_PROJECT_DIR";
    Regex::new(&format!(
        r"\$\{{(?:{names}|workspaceFolder)\}}|\$(?:{names})\b"
    ))
    .expect("a valid regex")
});

/// Folders in which an editor keeps its `mcp.json`, one below the project that it means.
const EDITOR_FOLDERS: [&str; 2] = [".vscode", ".cursor"];

/// A path of the project that a server names, and that the workspace may turn out to hold.
#[derive(Clone, Debug)]
pub struct NamedPath {
    /// What stands for it in the server's settings: the path of its copy.
    placed: String,
    /// Its place on this host, unless it is the server's own whatever the workspace holds.
    on_host: Option<PathBuf>,
    /// As it was written, for a relative path to a file that the server works on.
    data: Option<String>,
}

pub(super) struct ServerPaths<'a> {
    server: Item<'a>,
    written: Written,
    pub shipped: ShippedFiles,
    pub named: Vec<NamedPath>,
}

impl<'a> ServerPaths<'a> {
    pub fn new(server: Item<'a>, written: Written) -> Self {
        Self {
            server,
            written,
            shipped: ShippedFiles::default(),
            named: Vec::new(),
        }
    }

    /// Ships whatever `word` names of the project, and rewrites the word to where that will be.
    pub fn ship_from(&mut self, word: &mut String, may_be_file: bool) {
        if self.written == Written::ByPlugin {
            return;
        }
        let folder = self.server.at().dir().to_owned();
        if may_be_file && Path::new(&*word).is_relative() && folder.join(&*word).is_file() {
            // The first file is the program, whose copy is safe from the agent. The servers of a
            // `.mcp.json` run where that file lies.
            let is_program = self.named.is_empty();
            let may_move = !is_program || self.written == Written::InMcpFile;
            let data = Some(word.trim_start_matches("./").to_owned()).filter(|_| !is_program);
            if let Some(placed) = self.ship(word, may_move, data) {
                *word = placed;
            }
            return;
        }
        let mut rewritten = String::new();
        let mut rest = word.as_str();
        while let Some(variable) = OWN_FOLDER.find(rest) {
            let is_plugin = variable.as_str().contains("PLUGIN");
            let is_below = !is_plugin && EDITOR_FOLDERS.contains(&file_name(&folder));
            let own = if is_below { ".." } else { "." };
            let after = &rest[variable.end()..];
            let path = match path_at_start(after, &folder.join(own)) {
                Some(path) => path,
                // A plugin's files are all there, so this reports what is missing.
                None if is_plugin => after.split(ends_path).next().unwrap_or_default(),
                // The server may be about to make it.
                None => "",
            };
            let Some(placed) = self.ship(&format!("{own}{path}"), !is_plugin, None) else {
                return;
            };
            rewritten.push_str(&rest[..variable.start()]);
            rewritten.push_str(&placed);
            rest = &after[path.len()..];
        }
        *word = rewritten + rest;
    }

    fn ship(&mut self, written: &str, may_move: bool, data: Option<String>) -> Option<String> {
        let (reader, at) = (self.server.reader, self.server.at());
        let placed = self.shipped.add_with_folder(reader, written, &at)?;
        self.named.push(NamedPath {
            placed: placed.clone(),
            on_host: reader.resolve(written, &at).filter(|_| may_move),
            data,
        });
        Some(placed)
    }
}

/// Gives a plugin's server all the plugin's files, if its settings name any.
pub(super) fn point_at_plugin(server: &mut McpServer, files: &Tree) {
    let McpTransport::Stdio { command, args, env } = &mut server.transport else {
        return;
    };
    let places = [
        ("CLAUDE_PLUGIN_ROOT", FILES_DIR),
        ("PLUGIN_ROOT", FILES_DIR),
        ("CLAUDE_PLUGIN_DATA", FILES_DIR),
        ("PLUGIN_DATA", FILES_DIR),
        ("CLAUDE_PROJECT_DIR", WORKSPACE_DIR),
    ];
    for word in args.iter_mut().chain(env.values_mut()).chain([command]) {
        let path = word.trim_start_matches("./");
        if word.contains(['/', '.']) && files.file(path).is_some() {
            *word = format!("{FILES_DIR}/{path}");
        }
        for (name, place) in places {
            *word = word.replace(&format!("${{{name}}}"), place);
            *word = word.replace(&format!("${name}"), place);
        }
        if word.contains(FILES_DIR) {
            server.files = files.clone();
        }
    }
}

impl McpServer {
    /// Gives each of its own files the content that `read` has for its path on this host, and drops
    /// those that have none. It must not have been finished yet.
    pub(crate) fn replace_files(&mut self, read: &dyn Fn(&Path) -> Option<Entry>) {
        let mut files = Tree::new();
        for named in &self.paths {
            let placed = named.placed.trim_start_matches(FILES_DIR).trim_matches('/');
            let Some(mut on_host) = named.on_host.clone() else {
                continue;
            };
            // A script is sent with its folder.
            let mut folder = placed;
            if on_host.is_file() {
                on_host.pop();
                folder = placed.rsplit_once('/').map_or("", |(folder, _)| folder);
            }
            for (path, _) in self
                .files
                .iter()
                .filter(|(path, _)| is_within(path, folder))
            {
                let below = path[folder.len()..].trim_start_matches('/');
                if let Some(entry) = read(&on_host.join(below)) {
                    files.insert(path, entry);
                }
            }
        }
        self.files = files;
    }
}

fn ends_path(c: char) -> bool {
    c.is_whitespace() || "\"'`:;,|&<>()$*".contains(c)
}

/// The longest start of `text` that is a path below `folder`. A name may hold a space, so only the
/// disk can tell where the path ends.
fn path_at_start<'a>(text: &'a str, folder: &Path) -> Option<&'a str> {
    if !text.starts_with('/') {
        return Some("");
    }
    let ends = text.match_indices(ends_path).map(|(at, _)| at);
    ends.chain([text.len()])
        .rev()
        .map(|end| text[..end].trim_end_matches('/'))
        .find(|path| folder.join(path.trim_start_matches('/')).exists())
}

/// A server that worked on a copy of one of the workspace's files would change nothing that the
/// agent or a check sees.
pub(super) fn prefer_workspace(environment: &mut Environment) {
    let holds = |path: &String| {
        let mut held = environment.workspace.iter().chain(environment.files.iter());
        path.is_empty() || held.any(|(held, _)| is_within(held, path))
    };
    let in_workspace = |path: &NamedPath| {
        let by_place = path
            .on_host
            .as_ref()
            .zip(environment.workspace_dir.as_ref());
        let by_place = by_place.and_then(|(path, workspace)| relative(path, workspace));
        by_place.into_iter().chain(path.data.clone()).find(holds)
    };
    for server in &mut environment.mcp {
        let mut paths = std::mem::take(&mut server.paths);
        let McpTransport::Stdio { command, args, env } = &mut server.transport else {
            continue;
        };
        if !paths.iter().any(|path| in_workspace(path).is_some()) {
            continue;
        }
        // One path may start with another, so the longest is tried first.
        paths.sort_by_key(|path| std::cmp::Reverse(path.placed.len()));
        let copies: Vec<_> = paths
            .iter()
            .map(|path| regex::escape(&path.placed))
            .collect();
        let Ok(copies) = Regex::new(&copies.join("|")) else {
            continue;
        };
        let moved = |copy: &Captures| {
            let named = paths.iter().find(|path| path.placed == copy[0]);
            match named.and_then(in_workspace) {
                Some(path) => format!("{WORKSPACE_DIR}/{path}")
                    .trim_end_matches('/')
                    .to_owned(),
                None => copy[0].to_owned(),
            }
        };
        let mut uses_copies = false;
        for word in args.iter_mut().chain(env.values_mut()).chain([command]) {
            *word = copies.replace_all(word, moved).into_owned();
            uses_copies |= word.contains(FILES_DIR);
        }
        if !uses_copies {
            server.files = Default::default();
        }
    }
}
