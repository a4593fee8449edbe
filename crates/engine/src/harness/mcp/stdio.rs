//! Tries an MCP server that speaks over standard input and output.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use evalctl_sandbox::{Command, Role, Sandbox};
use serde_json::{Value, json};

use super::connection::{Connection, list_tools, notification, within};
use crate::harness::lines::Line;
use crate::harness::peer::{Peer, answer_to, is_request};
use crate::harness::setup::Variables;
use crate::harness::turn::last_lines_joined;

/// Starts the server, lists its tools, and ends it again.
pub(super) async fn list(
    sandbox: &Sandbox,
    program: &str,
    args: &[String],
    env: &Variables,
    limit: Duration,
) -> Result<Vec<String>> {
    let words = std::iter::once(program).chain(args.iter().map(String::as_str));
    let mut peer = Peer::spawn(sandbox, Command::new(Role::Agent, words).envs(env.clone())).await?;
    let listed = within(limit, list_tools(&mut peer)).await;
    peer.stop_listening();
    peer.process.end().await?;
    match listed {
        Ok(names) => Ok(names),
        Err(error) => Err(match last_lines_joined(&peer.stderr().await) {
            Some(printed) => anyhow!("{error:#}: {printed}"),
            None => error,
        }),
    }
}

#[async_trait]
impl Connection for Peer {
    async fn call(&mut self, method: &str, params: Value) -> Result<Result<Value, String>> {
        let id = self.ask(method, params);
        while let Some(line) = self.next().await {
            let Line::Json(message) = line else { continue };
            if let Some(answer) = answer_to(id, &message) {
                return Ok(answer);
            } else if is_request(&message) {
                let result = match message["method"].as_str() {
                    Some("ping") => Some(json!({})),
                    _ => None,
                };
                self.answer(&message, result);
            }
        }
        bail!("it {}", self.process.wait().await?)
    }

    async fn notify(&mut self, method: &str) -> Result<()> {
        self.send(&notification(method));
        Ok(())
    }
}
