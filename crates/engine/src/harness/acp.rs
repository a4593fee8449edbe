//! A client of the Agent Client Protocol, version 1. It grants every permission, and lends no files
//! or terminals.

use anyhow::Result;
use evalctl_sandbox::{Command, Sandbox};
use serde_json::{Value, json};

use super::chosen::Harness;
use super::collector::Collector;
use super::context::Context;
use super::filter::{Filter, Signal};
use super::lines::Line;
use super::peer::{Peer, answer_to, is_request};
use super::turn::{Halt, Ran, Stop, last_words};

const PROTOCOL_VERSION: u32 = 1;

pub(super) struct AcpAgent {
    peer: Peer,
    /// The parameters of `session/new`.
    opening: Value,
    /// By the category of the agent's option: the values that would do, the likeliest last.
    wanted: Vec<(&'static str, Vec<String>)>,
    session: Option<Value>,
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
        context: &Context,
    ) -> Result<AcpAgent> {
        let servers: Vec<_> = context
            .mcp
            .iter()
            .map(|(name, entry)| mcp_server(name, entry))
            .collect();
        let model = harness.model().map(|model| {
            let qualified = harness
                .providers()
                .iter()
                .map(|provider| format!("{provider}/{model}"));
            ("model", qualified.chain([model.to_owned()]).collect())
        });
        let effort = harness
            .effort()
            .map(|effort| ("thought_level", vec![effort.to_owned()]));
        Ok(AcpAgent {
            peer: Peer::spawn(sandbox, command).await?,
            opening: json!({ "cwd": sandbox.paths().workspace, "mcpServers": servers }),
            wanted: model.into_iter().chain(effort).collect(),
            session: None,
        })
    }

    pub async fn turn(
        &mut self,
        prompt: &str,
        filter: &Filter,
        halt: &Halt<'_>,
        log: &mut Collector<'_>,
    ) -> Result<Ran> {
        let outcome = tokio::select! {
            biased;
            outcome = self.prompt(prompt, filter, log) => Ok(outcome),
            stop = halt.reached() => Err(stop),
        };
        let (stop, ending) = match outcome {
            Ok(Ok(())) => return Ok(Ran::without_process(Stop::Finished)),
            Ok(Err(Failure::Refused(text))) if self.session.is_some() => {
                log.apply(Signal::Error { text, fatal: true });
                return Ok(Ran::without_process(Stop::Finished));
            }
            Ok(Err(Failure::Refused(text))) => (
                Stop::Broken(format!("the agent opened no ACP session: {text}")),
                None,
            ),
            Ok(Err(Failure::Gone)) => tokio::select! {
                ending = self.peer.process.wait() => (Stop::Failed("the agent left in mid-turn".into()), Some(ending?)),
                stop = halt.reached() => (stop, None),
            },
            Err(stop) => (stop, None),
        };
        self.peer.stop_listening();
        if ending.is_none() {
            halt.end(&mut self.peer.process, &stop).await?;
        }
        let stderr = self.peer.stderr().await;
        let stop = match (&stop, &ending, &self.session) {
            (Stop::Failed(_), Some(ending), None) => {
                let detail = last_words(&stderr).map(|text| format!(": {text}"));
                Stop::Broken(format!(
                    "the agent {ending} before it opened an ACP session{}",
                    detail.unwrap_or_default()
                ))
            }
            _ => stop,
        };
        Ok(Ran {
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
        log: &mut Collector<'_>,
    ) -> Result<(), Failure> {
        if self.session.is_none() {
            self.session = Some(self.open(filter, log).await?);
        }
        let params =
            json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": text }] });
        let result = self.call("session/prompt", params, filter, log).await?;
        match result["stopReason"].as_str() {
            Some("end_turn") | None => Ok(()),
            Some(reason) => Err(Failure::Refused(format!(
                "it stopped for the reason `{reason}`"
            ))),
        }
    }

    async fn open(&mut self, filter: &Filter, log: &mut Collector<'_>) -> Result<Value, Failure> {
        let client = json!({ "name": "evalctl", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client });
        let agent = self.call("initialize", hello, filter, log).await?;
        let transports = self.opening["mcpServers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|s| s["type"].as_str());
        if let Some(transport) =
            { transports }.find(|kind| agent["agentCapabilities"]["mcpCapabilities"][kind] != true)
        {
            return Err(Failure::Refused(format!(
                "it takes no MCP server over {transport}"
            )));
        }
        let opened = self
            .call("session/new", self.opening.clone(), filter, log)
            .await?;
        let (session, mut options) = (opened["sessionId"].clone(), opened["configOptions"].clone());
        for (category, values) in self.wanted.clone() {
            if let Some((option, value)) = option_to_set(&options, category, &values) {
                let params = json!({ "sessionId": session, "configId": option, "value": value });
                options = self
                    .call("session/set_config_option", params, filter, log)
                    .await?["configOptions"]
                    .take();
            }
        }
        Ok(session)
    }

    /// Sends a request, and serves the agent until it answers.
    async fn call(
        &mut self,
        method: &str,
        params: Value,
        filter: &Filter,
        log: &mut Collector<'_>,
    ) -> Result<Value, Failure> {
        let id = self.peer.ask(method, params);
        loop {
            let mut message = match self.peer.next().await.ok_or(Failure::Gone)? {
                Line::Json(message) => message,
                text => {
                    log.read(text, filter);
                    continue;
                }
            };
            if let Some(answer) = answer_to(id, &message) {
                return answer.map_err(Failure::Refused);
            } else if is_request(&message) {
                let permission = message["method"] == "session/request_permission";
                self.peer.answer(
                    &message,
                    permission.then(|| grant(&message["params"]["options"])),
                );
            } else if let Some(update) = message.pointer_mut("/params/update").map(Value::take)
                && message["method"] == "session/update"
            {
                log.read(Line::Json(update), filter);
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
    let option = options
        .as_array()?
        .iter()
        .find(|option| option["category"] == category)?;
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

fn grant(options: &Value) -> Value {
    let of_kind = |kind: &str| {
        options
            .as_array()?
            .iter()
            .find(|option| option["kind"] == kind)
    };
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
        entry[key]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| json!({ "name": name, "value": value }))
            .collect()
    };
    if entry["type"] == "stdio" {
        json!({ "name": name, "command": entry["command"], "args": entry["args"], "env": pairs("env") })
    } else {
        json!({ "name": name, "type": entry["type"], "url": entry["url"], "headers": pairs("headers") })
    }
}
