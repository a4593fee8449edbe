//! Follows the messages between an agent and one server, whichever transport carries them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use evalctl_gateway::Session;
use evalctl_gateway::exposure::Watcher;
use evalctl_record::{CallKind, ServerCall};
use evalctl_spec::{Exchange, JsonSchema, McpServer, ToolEdits};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::answer::{Answer, is_answer, is_request, items, messages_in};

const MOST_CALLS: usize = 20_000;
/// Of all the arguments and results of one server. Calls past it keep only their size.
const MOST_BYTES: usize = 128 << 20;
const LONGEST_LOG: usize = 1 << 20;
/// The code with which servers answer a call of a tool that they lack.
const INVALID_PARAMS: i32 = -32602;
const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub(super) const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";

pub(super) struct Journal {
    pub name: String,
    pub edits: ToolEdits,
    pub session: Session,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub turn: u32,
    pub version: Option<String>,
    pub protocol: Option<String>,
    pub instructions: Option<String>,
    /// The name of every tool that the server lists, hidden or not.
    pub listed: IndexSet<String>,
    /// The tools as the agent is given them.
    pub definitions: IndexMap<String, Value>,
    pub calls: Vec<NotedCall>,
    pub exits: Vec<String>,
    pub log: String,
    pub gap: Option<String>,
    /// Set while a recording is made of the server.
    pub recorded: Option<Vec<Exchange>>,
    /// The requests that have no answer yet, by their link and id.
    waiting: HashMap<(String, String), Request>,
    /// The calls that the server has put off, by the id of their task.
    tasks: HashMap<String, usize>,
    bytes: usize,
}

pub(super) struct NotedCall {
    pub call: ServerCall,
    /// What [`Watcher::was_cut`] needs: the result's length, and the requests made before it came.
    pub to_follow: Option<(usize, usize)>,
    began: Instant,
    asks_for_input: bool,
}

struct Request {
    method: String,
    /// The call that its answer would settle.
    call: Option<usize>,
    /// Set while a recording is made.
    asked: Option<Exchange>,
}

/// Stands until an answer comes.
const NO_ANSWER: &str = "the server gave no answer";

impl Journal {
    pub fn new(server: &McpServer, session: &Session) -> Journal {
        let is_recorded = server.mock.is_some() && server.mocked_by().is_none();
        Journal {
            name: server.name.clone(),
            edits: server.edits.clone(),
            session: session.clone(),
            notes: Mutex::new(Notes {
                recorded: is_recorded.then(Vec::new),
                ..Notes::default()
            }),
        }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether some answers of the server are changed on their way.
    pub fn edits_tools(&self) -> bool {
        self.edits.tools().next().is_some()
    }

    /// Notes what the agent sent. Ids are unique within one `link`. It gives our own answer if the
    /// message is for a hidden tool, and must then not be passed on.
    pub fn sent(&self, link: &str, batch: &Value) -> Option<Value> {
        let mut refusal = None;
        for message in messages_in(batch).iter().filter(|it| is_request(it)) {
            self.notes().add_request(link, message);
            let name = message["params"]["name"].as_str().unwrap_or_default();
            if message["method"] == "tools/call" && self.edits.hide.iter().any(|it| it == name) {
                let error =
                    json!({ "code": INVALID_PARAMS, "message": format!("Unknown tool: {name}") });
                refusal = Some(json!({ "jsonrpc": "2.0", "id": message["id"], "error": error }));
            }
        }
        let mut refusal = refusal?;
        self.received(link, &mut refusal);
        Some(refusal)
    }

    /// Notes what the server sent, and says whether it was changed for the agent.
    pub fn received(&self, link: &str, batch: &mut Value) -> bool {
        if let Value::Array(messages) = batch {
            let changed = messages.iter_mut().map(|it| self.received(link, it));
            return changed.filter(|changed| *changed).count() > 0;
        }
        let mut notes = self.notes();
        if batch["method"] == "notifications/message" {
            let data = &batch["params"]["data"];
            let line = data.as_str().map_or(data.to_string(), str::to_owned);
            notes.add_to_log(&format!("{line}\n"));
        }
        let key = (link.to_owned(), batch["id"].to_string());
        let Some(request) = is_answer(batch)
            .then(|| notes.waiting.remove(&key))
            .flatten()
        else {
            return false;
        };
        if let (Some(recorded), Some(asked)) = (&mut notes.recorded, request.asked) {
            let part = if batch["error"].is_null() {
                "result"
            } else {
                "error"
            };
            let reply = json!({ part: batch[part] });
            recorded.push(Exchange { reply, ..asked });
        }
        notes.add_greeting(&request.method, &batch["result"]);
        if let Some(call) = request.call {
            notes.add_answer(call, &request.method, batch, self.session.watcher());
        }
        let listed = batch
            .pointer_mut("/result/tools")
            .and_then(Value::as_array_mut);
        match listed {
            Some(tools) if request.method == "tools/list" => {
                self.add_tools(&mut notes, tools);
                self.edits_tools()
            }
            _ => false,
        }
    }

    fn add_tools(&self, notes: &mut Notes, tools: &mut Vec<Value>) {
        tools.retain_mut(|tool| {
            let Some(name) = tool["name"].as_str().map(str::to_owned) else {
                return true;
            };
            notes.listed.insert(name.clone());
            if self.edits.hide.contains(&name) {
                return false;
            }
            if let Some(description) = self.edits.descriptions.get(&name) {
                tool["description"] = description.as_str().into();
            }
            let description = tool["description"].as_str().unwrap_or_default();
            let watcher = self.session.watcher();
            watcher.seek_tool(&self.name, &name, description);
            notes.definitions.insert(name, tool.clone());
            true
        });
    }

    /// The requests in `batch` will get no answer, for this reason.
    pub fn failed(&self, link: &str, batch: &Value, why: &str) {
        for message in messages_in(batch) {
            let error = json!({ "message": why });
            self.received(link, &mut json!({ "id": message["id"], "error": error }));
        }
    }

    /// The process behind `link` has ended by itself.
    pub fn exited(&self, link: &str, how: &str) {
        let notes = &mut *self.notes();
        for (_, request) in notes.waiting.extract_if(|(own, _), _| own == link) {
            if let Some(index) = request.call {
                let noted = &mut notes.calls[index];
                noted.call.error = Some(format!("the server {how}"));
                noted.call.seconds = seconds_since(noted.began);
            }
        }
        if notes.exits.len() < MOST_CALLS {
            notes.exits.push(how.to_owned());
        }
    }
}

impl Notes {
    pub fn add_to_log(&mut self, text: &str) {
        // Whole lines are dropped, so that no secret is left in halves.
        if self.log.len() > 2 * LONGEST_LOG {
            let from = self.log.ceil_char_boundary(self.log.len() - LONGEST_LOG);
            let from = self.log[from..]
                .find('\n')
                .map_or(self.log.len(), |at| from + at);
            self.log
                .replace_range(..from, "[... earlier lines left out ...]");
        }
        self.log.push_str(text);
    }

    fn add_request(&mut self, link: &str, message: &Value) {
        let (method, params) = (
            message["method"].as_str().unwrap_or_default(),
            &message["params"],
        );
        if let Some(version) = params["_meta"][PROTOCOL_VERSION].as_str()
            && method != "server/discover"
        {
            self.protocol = Some(version.to_owned());
        }
        let call = match method {
            "tools/call" => self.add_call(CallKind::Tool, &params["name"], params),
            "prompts/get" => self.add_call(CallKind::Prompt, &params["name"], params),
            "resources/read" => self.add_call(CallKind::Resource, &params["uri"], params),
            "tasks/get" | "tasks/result" => {
                let task = params["taskId"].as_str().unwrap_or_default();
                self.tasks.get(task).copied()
            }
            _ => None,
        };
        if self.waiting.len() < MOST_CALLS {
            let method = method.to_owned();
            let key = (link.to_owned(), message["id"].to_string());
            // A replay speaks the revision with a handshake, which every agent falls back to.
            let is_recorded = self.recorded.is_some() && method != "server/discover";
            let asked = is_recorded.then(|| super::mocked::asked(message));
            self.waiting.insert(
                key,
                Request {
                    method,
                    call,
                    asked,
                },
            );
        }
    }

    fn add_call(&mut self, kind: CallKind, name: &Value, params: &Value) -> Option<usize> {
        let name = name.as_str().unwrap_or_default();
        // A call for which the server wanted more input is sent again, and is one call still.
        let is_again = ["inputResponses", "requestState"].map(|key| params.get(key).is_some());
        let earlier = self
            .calls
            .iter()
            .rposition(|it| it.asks_for_input && it.call.name == name);
        if let Some(index) = earlier.filter(|_| is_again.contains(&true)) {
            self.calls[index].asks_for_input = false;
            return Some(index);
        }
        let arguments = params.get("arguments").cloned().unwrap_or(json!({}));
        self.bytes += arguments.to_string().len();
        if self.calls.len() >= MOST_CALLS || self.bytes > MOST_BYTES {
            self.gap = Some("the server's calls passed the limit of what is kept".into());
            return None;
        }
        let schema = self
            .definitions
            .get(name)
            .filter(|_| kind == CallKind::Tool);
        let schema = schema.and_then(|tool| JsonSchema::new(tool["inputSchema"].clone()).ok());
        self.calls.push(NotedCall {
            call: ServerCall {
                turn: self.turn,
                kind,
                name: name.to_owned(),
                bad_arguments: schema.and_then(|schema| schema.validate(&arguments).err()),
                arguments,
                error: Some(NO_ANSWER.into()),
                ..ServerCall::default()
            },
            to_follow: None,
            began: Instant::now(),
            asks_for_input: false,
        });
        Some(self.calls.len() - 1)
    }

    fn add_greeting(&mut self, method: &str, result: &Value) {
        let text = |value: &Value| {
            value
                .as_str()
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
        };
        let info = result
            .get("serverInfo")
            .unwrap_or(&result["_meta"][SERVER_INFO]);
        self.version = text(&info["version"]).or(self.version.take());
        if matches!(method, "initialize" | "server/discover") {
            self.instructions = text(&result["instructions"]).or(self.instructions.take());
            self.protocol = text(&result["protocolVersion"]).or(self.protocol.take());
        }
    }

    fn add_answer(&mut self, index: usize, method: &str, message: &Value, watcher: &Watcher) {
        let result = &message["result"];
        let noted = &mut self.calls[index];
        noted.call.seconds = seconds_since(noted.began);
        let task = result.get("task").unwrap_or(result);
        let answer = if method == "tasks/get" {
            // The task holds the call's own `result` or `error`, once it has one.
            if result.get("result").or(result.get("error")).is_none() {
                return;
            }
            Answer::of(result)
        } else if result["resultType"] == "input_required" {
            noted.asks_for_input = true;
            noted.call.error = Some("the server asked for input, and got none".into());
            return;
        } else if let Some(id) = task["taskId"].as_str()
            && items(&result["content"]).len() == 0
            && method != "tasks/result"
        {
            self.tasks.insert(id.to_owned(), index);
            return;
        } else {
            Answer::of(message)
        };
        self.bytes += answer.text.len();
        let length = Watcher::length_of_result(&answer.shortest_form);
        noted.to_follow = Some((length, watcher.requests()));
        noted.call.error = answer.error;
        noted.call.bytes = answer.bytes;
        noted.call.result = answer.text;
    }
}

fn seconds_since(began: Instant) -> f64 {
    began.elapsed().as_millis() as f64 / 1000.0
}
