//! Lets several runs of an agent use one process of a server, as if they were one client.
//!
//! An agent is started anew for each turn. It then greets the server again and counts its requests
//! from the start, and a revision with a handshake allows neither.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::answer::{is_answer, is_request, messages_in};

/// What one process has been told.
#[derive(Default)]
pub(super) struct Handshake {
    /// Its answer to `initialize`.
    greeting: Option<Value>,
    is_initialized: bool,
    used_ids: HashSet<String>,
    /// The requests with no answer yet, by the id that the server knows.
    open: HashMap<String, OpenRequest>,
}

struct OpenRequest {
    agents_id: Value,
    method: Value,
}

/// What becomes of a line from the agent.
pub(super) enum Inward {
    /// It goes to the server, as this line and with this meaning.
    Pass(Vec<u8>, Value),
    Answer(Value),
    Drop,
}

impl Handshake {
    pub fn inward(&mut self, mut line: Vec<u8>, mut message: Value) -> Inward {
        match (message["method"].as_str(), &self.greeting) {
            (Some("initialize"), Some(greeting)) => {
                let id = &message["id"];
                return Inward::Answer(json!({ "jsonrpc": "2.0", "id": id, "result": greeting }));
            }
            (Some("notifications/initialized"), _) if self.is_initialized => return Inward::Drop,
            (Some("notifications/initialized"), _) => self.is_initialized = true,
            (Some("notifications/cancelled"), _) => {
                let cancelled = message["params"]["requestId"].clone();
                let mut open = self.open.extract_if(|_, it| it.agents_id == cancelled);
                if let Some(id) = open.next().and_then(|(id, _)| id.parse::<Value>().ok())
                    && id != cancelled
                {
                    message["params"]["requestId"] = id;
                    line = line_of(&message);
                }
            }
            _ => {}
        }
        let agents_id = message["id"].clone();
        if is_request(&message) && self.greeting.is_some() && self.is_used(&agents_id) {
            let mut numbers = (self.used_ids.len()..).map(Value::from);
            message["id"] = numbers.find(|id| !self.is_used(id)).unwrap_or_default();
            line = with_id(line, &message["id"]);
        }
        for request in messages_in(&message).iter().filter(|it| is_request(it)) {
            let open = OpenRequest {
                agents_id: if message.is_array() {
                    &request["id"]
                } else {
                    &agents_id
                }
                .clone(),
                method: request["method"].clone(),
            };
            self.used_ids.insert(request["id"].to_string());
            self.open.insert(request["id"].to_string(), open);
        }
        Inward::Pass(line, message)
    }

    fn is_used(&self, id: &Value) -> bool {
        self.used_ids.contains(&id.to_string())
    }

    /// A line from the server, as the agent is to get it.
    pub fn outward(&mut self, mut line: Vec<u8>, message: &Value) -> Vec<u8> {
        for answer in messages_in(message).iter().filter(|it| is_answer(it)) {
            let Some(request) = self.open.remove(&answer["id"].to_string()) else {
                continue;
            };
            if request.method == "initialize" {
                self.greeting = answer.get("result").cloned();
            }
            if request.agents_id != answer["id"] {
                line = with_id(line, &request.agents_id);
            }
        }
        line
    }

    /// Whether an answer is still to come. A subscription is a request that never gets one.
    pub fn is_waiting(&self) -> bool {
        self.open
            .values()
            .any(|it| it.method != "subscriptions/listen")
    }

    /// The lines that end the subscriptions of an agent that has gone.
    pub fn farewells(&mut self) -> Vec<Vec<u8>> {
        let cancel = |(_, request): (String, OpenRequest)| {
            let params = json!({ "requestId": request.agents_id });
            line_of(
                &json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params }),
            )
        };
        self.open.drain().map(cancel).collect()
    }
}

pub(super) fn line_of(message: &Value) -> Vec<u8> {
    format!("{message}\n").into_bytes()
}

/// All else keeps its own bytes, such as a number that is too long for us.
fn with_id(line: Vec<u8>, id: &Value) -> Vec<u8> {
    let replace = || {
        let mut fields: IndexMap<String, Box<RawValue>> = serde_json::from_slice(&line)?;
        fields.insert("id".into(), to_raw_value(id)?);
        serde_json::to_string(&fields)
    };
    replace().map_or(line, |text| format!("{text}\n").into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(handshake: &mut Handshake, line: &str) -> Inward {
        handshake.inward(line.into(), serde_json::from_str(line).unwrap())
    }

    fn passed(inward: Inward) -> String {
        let Inward::Pass(line, _) = inward else {
            panic!("it was not passed on");
        };
        String::from_utf8(line).unwrap()
    }

    #[test]
    fn a_second_agent_is_greeted_from_memory_and_repeats_no_id() {
        let handshake = &mut Handshake::default();
        let hello = r#"{"id": 0, "method": "initialize"}"#;
        let ready = r#"{"method": "notifications/initialized"}"#;
        let call = r#"{"id": 1, "method": "tools/call", "params": {"n": 1.000000000000000000001}}"#;
        for line in [hello, ready, call] {
            assert_eq!(passed(send(handshake, line)), line);
        }
        assert!(handshake.is_waiting());
        for id in [0, 1] {
            handshake.outward(Vec::new(), &json!({ "id": id, "result": { "for": id } }));
        }
        assert!(!handshake.is_waiting());

        assert!(matches!(send(handshake, hello), Inward::Answer(it) if it["result"]["for"] == 0));
        assert!(matches!(send(handshake, ready), Inward::Drop));
        assert_eq!(
            passed(send(handshake, call)),
            "{\"id\":2,\"method\":\"tools/call\",\"params\":{\"n\": 1.000000000000000000001}}\n"
        );
        let answer = json!({ "id": 2, "result": {} });
        assert_eq!(
            handshake.outward(line_of(&answer), &answer),
            line_of(&json!({ "id": 1, "result": {} }))
        );
    }
}
