//! A server's `source`, from the working tree or from git, and its `build`.

use crate::read::environment::{follows_gitignore, local_path};
use crate::read::folders::Skip;
use crate::read::{Depth, Fields, Item, git};
use crate::{McpServer, keys};

pub(super) fn read(fields: Fields, server: &mut McpServer) -> Option<()> {
    let Some(source) = fields.get("source") else {
        return match fields.get("build") {
            Some(build) => build.refuse(
                "`build` needs a `source` to build",
                "name the server's folder with `source`, or move the commands to `setup`",
            ),
            None => Some(()),
        };
    };
    if let Some(files) = fields.get("files") {
        return files.refuse(
            "a server with a `source` gets that whole folder, and no `files`",
            "remove `files`, or name a `source` that holds them",
        );
    }
    server.has_source = true;
    let commands = fields.list("build").into_iter();
    server.build = commands.filter_map(Item::command).collect();

    let mut table = None;
    if source.is_table() {
        table = Some(source.table(&keys::SOURCE)?);
    }
    let skip = Skip {
        gitignore: table.is_none_or(follows_gitignore),
        ..Skip::nothing()
    };
    let folder = match table {
        Some(table) if table.get("git").is_some() => {
            // An outline, or a remote that was not fetched, has no files and is a server still.
            if let Some((files, origin)) = git::checkout(table, &skip) {
                server.files = files;
                server.origin = Some(origin);
            }
            return Some(());
        }
        Some(table) => local_path(table)?.host_folder()?,
        None => source.host_folder()?,
    };
    if source.reader.depth.get() != Depth::Outline {
        server.files = source.reader.visible_folder(&folder, &source.at(), &skip)?;
    }
    server.copied = vec![(String::new(), folder)];
    Some(())
}
