//! What a journal holds so far, as checks and the record take it.

use evalctl_base::text::{cut_middle, shorten};
use evalctl_base::tree::sha256;
use evalctl_record::{CallKind, Counted, ServerCall, ServerTool, ServerUse};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::journal::Journal;

/// No agent cuts a result of fewer letters than this, and its own wrapping could hide a cut.
const SHORTEST_CUT: usize = 2000;
const BYTES_PER_TOKEN: usize = 4;
const MOST_MESSAGES: usize = 3;
const MESSAGE_CHARACTERS: usize = 200;
const STORED_BYTES: usize = 64 << 10;
const HASH_DIGITS: usize = 12;

/// All that one server has seen. Nothing in it has been cut or redacted yet.
#[derive(Clone, Debug, Default)]
pub struct SeenServer {
    /// With no figures for its calls; see [`SeenServer::count_calls`].
    pub server: ServerUse,
    /// The name of every tool that it lists, with those that are hidden.
    pub listed: Vec<String>,
    pub definitions: Value,
    pub calls: Vec<ServerCall>,
    pub log: String,
}

impl Journal {
    pub(super) fn seen(&self) -> SeenServer {
        let (notes, watcher) = (self.notes(), self.session.watcher());
        let mut tools = Vec::new();
        for (name, definition) in &notes.definitions {
            let for_model = ["name", "description", "inputSchema"].map(|key| &definition[key]);
            let for_model = json!(for_model).to_string();
            tools.push(ServerTool {
                name: name.clone(),
                definition: Some(sha256(&for_model)[..HASH_DIGITS].to_owned()),
                reworded: self.edits.descriptions.contains_key(name),
                tokens: for_model.len().div_ceil(BYTES_PER_TOKEN) as u64,
                described: watcher.was_described(&self.name, name),
                ..ServerTool::default()
            });
        }
        let calls = notes.calls.iter().map(|noted| ServerCall {
            cut_by_agent: noted.to_follow.is_some_and(|(length, earlier)| {
                length >= SHORTEST_CUT && watcher.was_cut(length, earlier)
            }),
            ..noted.call.clone()
        });
        SeenServer {
            server: ServerUse {
                name: self.name.clone(),
                version: notes.version.clone(),
                protocol: notes.protocol.clone(),
                tools,
                exits: notes.exits.clone(),
                gap: notes.gap.clone(),
                ..ServerUse::default()
            },
            listed: Vec::from_iter(notes.listed.clone()),
            definitions: json!({
                "instructions": notes.instructions,
                "tools": Vec::from_iter(notes.definitions.values()),
            }),
            calls: calls.collect(),
            log: notes.log.clone(),
        }
    }
}

impl SeenServer {
    /// The server with the figures of `calls`. They must have been redacted, since messages are
    /// shortened here.
    pub fn count_calls(&self, calls: &[ServerCall]) -> ServerUse {
        let mut server = self.server.clone();
        let by_name = server.tools.drain(..).map(|tool| (tool.name.clone(), tool));
        let mut tools: IndexMap<_, _> = by_name.collect();
        for call in calls {
            match call.kind {
                CallKind::Resource => server.reads += 1,
                CallKind::Prompt => server.prompts += 1,
                CallKind::Tool => add_call(tools.entry(call.name.clone()).or_default(), call),
            }
        }
        for (_, mut tool) in tools {
            tool.error_messages = Counted::commonest(tool.error_messages, MOST_MESSAGES);
            tool.bad_arguments = Counted::commonest(tool.bad_arguments, MOST_MESSAGES);
            tool.seconds = (tool.seconds * 1000.0).round() / 1000.0;
            server.tools.push(tool);
        }
        server
    }

    /// A redacted call, cut to the size at which it is stored.
    pub fn shortened(mut call: ServerCall) -> ServerCall {
        let arguments = call.arguments.to_string();
        if arguments.len() > STORED_BYTES {
            call.arguments = cut_middle(&arguments, STORED_BYTES).into();
        }
        call.result = cut_middle(&call.result, STORED_BYTES);
        call.error = call.error.map(|error| cut_middle(&error, STORED_BYTES));
        call
    }
}

fn add_call(tool: &mut ServerTool, call: &ServerCall) {
    let once = |text: &String| {
        let words = Vec::from_iter(text.split_whitespace().take(MESSAGE_CHARACTERS));
        Counted {
            text: shorten(words.join(" ").trim_start_matches("- "), MESSAGE_CHARACTERS),
            count: 1,
        }
    };
    tool.name = call.name.clone();
    tool.calls += 1;
    tool.errors += u32::from(call.error.is_some());
    tool.result_bytes += call.bytes;
    tool.seconds += call.seconds;
    tool.cut_results += u32::from(call.cut_by_agent);
    tool.error_messages.extend(call.error.as_ref().map(once));
    tool.bad_arguments
        .extend(call.bad_arguments.as_ref().map(once));
}
