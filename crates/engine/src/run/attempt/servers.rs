//! Puts what the MCP servers and the mocked hosts saw into an attempt's entry.

use evalctl_base::text::{cut_middle, shorten};
use evalctl_record::{Attempt, Counted, Log, MockUse, ServerCall, ServerUse, ToolUse};

use crate::mcp::SeenServer;
use crate::mock::SeenHost;
use crate::run::archive::{Aliases, Archive};

const LOG_BYTES: usize = 64 << 10;
const EXIT_CHARACTERS: usize = 300;
const MOST_EXITS: usize = 10;
const MOST_UNMATCHED: usize = 10;

/// It blocks.
pub fn store(entry: &mut Attempt, seen: &SeenServer, archive: &Archive, aliases: &Aliases) {
    // Text must be cleaned before it is cut, since half a secret would no longer be found.
    let cleaned = seen.calls.iter().map(|call| archive.clean(call, aliases));
    let calls: Vec<ServerCall> = cleaned.flatten().collect();
    let mut server = seen.count_calls(&calls);
    if calls.len() < seen.calls.len() {
        server.gap = Some("a call could not be stored without revealing a secret".into());
    }
    server.exits.truncate(MOST_EXITS);
    for exit in &mut server.exits {
        *exit = shorten(&archive.clean_text(exit, aliases), EXIT_CHARACTERS);
    }

    if !calls.is_empty() {
        let calls = Vec::from_iter(calls.into_iter().map(SeenServer::shortened));
        server.calls = archive.put_lines(&calls, aliases);
    }
    server.definitions = archive.put_lines(std::slice::from_ref(&seen.definitions), aliases);
    let log = cut_middle(&archive.clean_text(&seen.log, aliases), LOG_BYTES);
    if !log.trim().is_empty()
        && let Some(content) = archive.put_text(&log, aliases)
    {
        let name = format!("MCP server {}", server.name);
        entry.logs.push(Log { name, content });
    }

    if let Some(exit) = server.exits.first() {
        entry.reason += &format!("; MCP server `{}` {exit}", server.name);
    }
    if let Some(tools) = &mut entry.tools {
        take_servers_figures(tools, &server);
    }
    entry.servers.push(server);
}

/// It blocks.
pub fn of_host(seen: SeenHost, archive: &Archive, aliases: &Aliases) -> MockUse {
    let cleaned = seen
        .calls
        .iter()
        .flat_map(|call| archive.clean(call, aliases));
    let calls = Vec::from_iter(cleaned.map(SeenServer::shortened));
    let once = |request: &String| Counted {
        text: shorten(&archive.clean_text(request, aliases), EXIT_CHARACTERS),
        count: 1,
    };
    let is_short = calls.len() < seen.calls.len();
    MockUse {
        host: seen.host,
        requests: seen.calls.len() as u32,
        unmatched: Counted::commonest(seen.unmatched.iter().map(once), MOST_UNMATCHED),
        gap:
            seen.gap
                .or(is_short
                    .then(|| "a request could not be stored without revealing a secret".into())),
        calls: if calls.is_empty() {
            None
        } else {
            archive.put_lines(&calls, aliases)
        },
    }
}

/// An agent tells of a result only after it has cut it, so the server's figures replace its own.
fn take_servers_figures(tools: &mut Vec<ToolUse>, server: &ServerUse) {
    let is_its = |tool: &mut ToolUse| tool.server.as_ref() == Some(&server.name);
    let mut reported = Vec::from_iter(tools.extract_if(.., is_its));
    for mut tool in ToolUse::all_of(server) {
        let own = reported.extract_if(.., |it| it.name == tool.name).next();
        // Calls that the agent made and the server never got have failed on the way.
        let lost = own.map_or(0, |own| own.calls.saturating_sub(tool.calls));
        tool.calls += lost;
        tool.errors += lost;
        tools.push(tool);
    }
    // What is left are the agent's own tools for resources, which some report under the server.
    tools.extend(reported.into_iter().map(|tool| ToolUse {
        server: None,
        ..tool
    }));
}
