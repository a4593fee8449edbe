//! A client of the Agent Client Protocol, version 1. It grants every permission, and lends no files
//! or terminals.

use anyhow::Result;
use evalctl_sandbox::{Command, Sandbox};
use serde_json::{Value, json};

use super::chosen::Harness;
use super::collector::Collector;
use super::context::TemplateContext;
use super::filter::{Filter, Signal};
use super::lines::Line;
use super::peer::{Peer, answer_to, is_request, items};
use super::turn::{Interruption, ProcessResult, Stop, last_lines_joined};

const PROTOCOL_VERSION: u32 = 1;
/// The code of the error with which an agent asks for `authenticate`.
const AUTH_REQUIRED: i64 = -32000;

pub(super) struct AcpAgent {
    peer: Peer,
    /// The parameters of `session/new`.
    session_params: Value,
    wanted: Vec<WantedOption>,
    session: Option<Value>,
    /// The code of the error in the latest answer, if it had one.
    error_code: Option<i64>,
}

/// A setting that the agent is asked to take, if it has an option of that category.
#[derive(Clone)]
struct WantedOption {
    category: &'static str,
    /// The values that would do. The last is tried if the agent lists none of them.
    values: Vec<String>,
}

enum Failure {
    /// It answered with an error.
    Refused(String),
    /// Its output ended.
    Gone,
}

impl AcpAgent {
    pub async fn spawn(
        sandbox: &Sandbox,
        command: Command,
        harness: &Harness,
        context: &TemplateContext,
    ) -> Result<AcpAgent> {
        let servers: Vec<_> = context
            .mcp
            .iter()
            .map(|(name, entry)| mcp_server(name, entry))
            .collect();
        let mut wanted = Vec::new();
        if let Some(model) = harness.model() {
            // Some agents name a model together with its provider.
            let mut values: Vec<_> = harness
                .providers()
                .iter()
                .map(|provider| format!("{provider}/{model}"))
                .collect();
            values.push(model.to_owned());
            wanted.push(WantedOption {
                category: "model",
                values,
            });
        }
        if let Some(effort) = harness.effort() {
            wanted.push(WantedOption {
                category: "thought_level",
                values: vec![effort.to_owned()],
            });
        }
        Ok(AcpAgent {
            peer: Peer::spawn(sandbox, command).await?,
            session_params: json!({ "cwd": sandbox.paths().workspace, "mcpServers": servers }),
            wanted,
            session: None,
            error_code: None,
        })
    }

    pub async fn turn(
        &mut self,
        prompt: &str,
        filter: &Filter,
        interruption: &Interruption<'_>,
        collector: &mut Collector<'_>,
    ) -> Result<ProcessResult> {
        let outcome = tokio::select! {
            biased;
            outcome = self.prompt(prompt, filter, collector) => Ok(outcome),
            stop = interruption.reached() => Err(stop),
        };
        let (stop, ending) = match outcome {
            Ok(Ok(())) => return Ok(ProcessResult::without_process(Stop::Finished)),
            Ok(Err(Failure::Refused(text))) if self.session.is_some() => {
                collector.apply(Signal::Error { text, fatal: true });
                return Ok(ProcessResult::without_process(Stop::Finished));
            }
            Ok(Err(Failure::Refused(text))) => (
                Stop::Broken(format!("the agent opened no ACP session: {text}")),
                None,
            ),
            Ok(Err(Failure::Gone)) => tokio::select! {
                ending = self.peer.process.wait() => {
                    (Stop::Failed("the agent left in mid-turn".into()), Some(ending?))
                }
                stop = interruption.reached() => (stop, None),
            },
            Err(stop) => (stop, None),
        };
        self.peer.stop_listening();
        if ending.is_none() {
            interruption.end(&mut self.peer.process, &stop).await?;
        }
        let stderr = self.peer.stderr().await;
        // An agent that left before it had a session never got a fair try.
        let stop = match (&stop, &ending, &self.session) {
            (Stop::Failed(_), Some(ending), None) => {
                let detail = last_lines_joined(&stderr).map(|text| format!(": {text}"));
                Stop::Broken(format!(
                    "the agent {ending} before it opened an ACP session{}",
                    detail.unwrap_or_default()
                ))
            }
            _ => stop,
        };
        Ok(ProcessResult {
            stop,
            ending,
            stdout: String::new(),
            stderr,
        })
    }

    /// Ends the agent's own process. What it started is left to the sandbox.
    pub async fn close(mut self) {
        self.peer.stop_listening();
        self.peer.process.kill().await.ok();
    }

    async fn prompt(
        &mut self,
        text: &str,
        filter: &Filter,
        collector: &mut Collector<'_>,
    ) -> Result<(), Failure> {
        if self.session.is_none() {
            self.session = Some(self.open(filter, collector).await?);
        }
        let params =
            json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": text }] });
        let result = self
            .call("session/prompt", params, filter, collector)
            .await?;
        match result["stopReason"].as_str() {
            Some("end_turn") | None => Ok(()),
            Some(reason) => Err(Failure::Refused(format!(
                "it stopped for the reason `{reason}`"
            ))),
        }
    }

    async fn open(
        &mut self,
        filter: &Filter,
        collector: &mut Collector<'_>,
    ) -> Result<Value, Failure> {
        let client = json!({ "name": "evalctl", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {},
            "clientInfo": client,
        });
        let agent = self.call("initialize", hello, filter, collector).await?;
        // In a later version, the answer to a prompt no longer means that the work is done.
        if let Some(version) = agent["protocolVersion"].as_u64()
            && version != u64::from(PROTOCOL_VERSION)
        {
            return Err(Failure::Refused(format!(
                "it speaks version {version} of the protocol, and evalctl version {PROTOCOL_VERSION}"
            )));
        }
        let supported = &agent["agentCapabilities"]["mcpCapabilities"];
        for server in items(&self.session_params["mcpServers"]) {
            // A server without a `type` speaks over stdio, which every agent must support.
            if let Some(transport) = server["type"].as_str()
                && supported[transport] != true
            {
                return Err(Failure::Refused(format!(
                    "it takes no MCP server over {transport}"
                )));
            }
        }
        let opened = self
            .new_session(&agent["authMethods"], filter, collector)
            .await?;
        let session = opened["sessionId"].clone();
        let mut options = opened["configOptions"].clone();
        for WantedOption { category, values } in self.wanted.clone() {
            if let Some((option, value)) = option_to_set(&options, category, &values) {
                let params = json!({ "sessionId": session, "configId": option, "value": value });
                // Setting the model may change which efforts are offered.
                options = self
                    .call("session/set_config_option", params, filter, collector)
                    .await?["configOptions"]
                    .take();
            }
        }
        Ok(session)
    }

    /// Signs in first only if the agent asks for that, since a method may open a browser.
    async fn new_session(
        &mut self,
        auth_methods: &Value,
        filter: &Filter,
        collector: &mut Collector<'_>,
    ) -> Result<Value, Failure> {
        let params = self.session_params.clone();
        let mut opened = self
            .call("session/new", params.clone(), filter, collector)
            .await;
        if self.error_code != Some(AUTH_REQUIRED) {
            return opened;
        }
        // A terminal method needs a person. Of the others, one that takes a key is likeliest to work.
        let mut methods: Vec<_> = items(auth_methods)
            .filter(|method| method["type"] != "terminal")
            .collect();
        methods.sort_by_key(|method| !method.to_string().to_lowercase().contains("key"));
        for method in methods {
            let choice = json!({ "methodId": method["id"] });
            if self
                .call("authenticate", choice, filter, collector)
                .await
                .is_ok()
            {
                opened = self
                    .call("session/new", params.clone(), filter, collector)
                    .await;
                if self.error_code != Some(AUTH_REQUIRED) {
                    break;
                }
            }
        }
        opened
    }

    /// Sends a request, and serves the agent until it answers.
    async fn call(
        &mut self,
        method: &str,
        params: Value,
        filter: &Filter,
        collector: &mut Collector<'_>,
    ) -> Result<Value, Failure> {
        let id = self.peer.ask(method, params);
        loop {
            let mut message = match self.peer.next().await.ok_or(Failure::Gone)? {
                Line::Json(message) => message,
                text => {
                    collector.read(text, filter);
                    continue;
                }
            };
            if let Some(answer) = answer_to(id, &message) {
                self.error_code = message["error"]["code"].as_i64();
                return answer.map_err(Failure::Refused);
            } else if is_request(&message) {
                let result = match message["method"].as_str() {
                    Some("session/request_permission") => {
                        Some(grant(&message["params"]["options"]))
                    }
                    _ => None,
                };
                self.peer.answer(&message, result);
            } else if let Some(update) = message.pointer_mut("/params/update").map(Value::take)
                && message["method"] == "session/update"
            {
                collector.read(Line::Json(update), filter);
            }
        }
    }
}

/// The id of the agent's option of this category and the value to give it, unless it already has
/// one that will do.
fn option_to_set<'a>(
    options: &Value,
    category: &str,
    values: &'a [String],
) -> Option<(Value, &'a String)> {
    // A category is optional, so an option without one is known by its id.
    let is_named = |option: &&Value| {
        option["category"].is_null() && wanted_ids(category).iter().any(|id| option["id"] == *id)
    };
    let option = items(options)
        .find(|option| option["category"] == category)
        .or_else(|| items(options).find(is_named))?;
    if values
        .iter()
        .any(|value| option["currentValue"] == value.as_str())
    {
        return None;
    }
    let offered = option["options"].to_string();
    let value = values
        .iter()
        .find(|value| offered.contains(&json!(value).to_string()))
        .or(values.last())?;
    Some((option["id"].clone(), value))
}

fn wanted_ids(category: &str) -> &'static [&'static str] {
    match category {
        "model" => &["model"],
        _ => &["thought_level", "effort", "reasoning_effort"],
    }
}

fn grant(options: &Value) -> Value {
    let of_kind = |kind: &str| items(options).find(|option| option["kind"] == kind);
    match of_kind("allow_once").or_else(|| of_kind("allow_always")) {
        Some(option) => {
            json!({ "outcome": { "outcome": "selected", "optionId": option["optionId"] } })
        }
        None => json!({ "outcome": { "outcome": "cancelled" } }),
    }
}

/// An entry of `.mcp.json` in the protocol's form, which lists variables and headers as pairs.
fn mcp_server(name: &str, entry: &Value) -> Value {
    let pairs = |key: &str| -> Vec<Value> {
        let Some(fields) = entry[key].as_object() else {
            return Vec::new();
        };
        fields
            .iter()
            .map(|(name, value)| json!({ "name": name, "value": value }))
            .collect()
    };
    if entry["type"] == "stdio" {
        json!({
            "name": name,
            "command": entry["command"],
            "args": entry["args"],
            "env": pairs("env"),
        })
    } else {
        json!({
            "name": name,
            "type": entry["type"],
            "url": entry["url"],
            "headers": pairs("headers"),
        })
    }
}
