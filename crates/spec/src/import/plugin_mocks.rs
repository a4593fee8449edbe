//! Finds the mocked MCP servers of a plugin's case.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::Import;
use crate::read::mcp::respelt;
use crate::read::mocks::tools;
use crate::read::paths::{children, file_name};
use crate::{McpMock, McpServer, McpTransport};

/// Those of the suite's `mocks/`, with the case's own laid over them.
pub fn servers(import: &Import, case: &Path) -> Vec<McpServer> {
    let suite = case
        .ancestors()
        .skip(1)
        .find(|above| file_name(above) == "evals");
    let mut by_server: IndexMap<String, Vec<PathBuf>> = IndexMap::new();
    for owner in suite.into_iter().chain([case]) {
        let Some(mocks) = import.child(owner, "mocks") else {
            continue;
        };
        for path in children(&mocks) {
            let name = file_name(&path);
            let folder = import.child(&mocks, name);
            if let Some(folder) = folder.filter(|it| it.is_dir() && !name.starts_with('.')) {
                by_server.entry(respelt(name)).or_default().push(folder);
            }
        }
    }
    let server = |(name, folders): (String, Vec<PathBuf>)| {
        Some(McpServer {
            mock: Some(McpMock::Tools(tools::in_folders(import.reader, &folders)?)),
            ..McpServer::new(name, McpTransport::none(), import.reader.place(&folders[0]))
        })
    };
    by_server.into_iter().filter_map(server).collect()
}
