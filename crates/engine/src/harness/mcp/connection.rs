//! What is said to an MCP server, whichever transport carries it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::harness::peer::items;

const HANDSHAKE_VERSION: &str = "2025-06-18";
/// The revision without a handshake.
pub(super) const STATELESS_VERSION: &str = "2026-07-28";
const MOST_PAGES: usize = 100;

#[async_trait]
pub(super) trait Connection: Send {
    /// The inner error is the server's own answer; the outer one means that there was none.
    async fn call(&mut self, method: &str, params: Value) -> Result<Result<Value, String>>;
    async fn notify(&mut self, method: &str) -> Result<()>;
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || {
        anyhow!(
            "it did not answer within {} s; set its `startup_timeout` if it needs longer",
            limit.as_secs()
        )
    };
    tokio::time::timeout(limit, work)
        .await
        .map_err(|_| late())?
}

pub(super) async fn list_tools(connection: &mut dyn Connection) -> Result<Vec<String>> {
    let client = json!({ "name": "evalctl", "version": env!("CARGO_PKG_VERSION") });
    let hello =
        json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client });
    let greeting = connection.call("initialize", hello).await?;
    // A server of the stateless revision refuses the handshake, and wants the same facts in each
    // request.
    let mut params = match &greeting {
        Ok(_) => {
            connection.notify("notifications/initialized").await?;
            json!({})
        }
        Err(_) => json!({ "_meta": {
            "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
            "io.modelcontextprotocol/clientInfo": client,
            "io.modelcontextprotocol/clientCapabilities": {},
        } }),
    };
    let mut names = Vec::new();
    for _ in 0..MOST_PAGES {
        let page = match (
            connection.call("tools/list", params.clone()).await,
            &greeting,
        ) {
            (Ok(Ok(page)), _) => page,
            (_, Err(refusal)) => anyhow::bail!("it refused `initialize`: {refusal}"),
            // A server may offer only resources or prompts.
            (Ok(Err(_)), Ok(greeting)) if greeting["capabilities"]["tools"].is_null() => break,
            (Ok(Err(refusal)), _) => anyhow::bail!("it refused `tools/list`: {refusal}"),
            (Err(error), _) => return Err(error),
        };
        for tool in items(&page["tools"]) {
            if let Some(name) = tool["name"].as_str() {
                names.push(name.to_owned());
            }
        }
        match page["nextCursor"].as_str() {
            Some(cursor) if !cursor.is_empty() => params["cursor"] = cursor.into(),
            _ => break,
        }
    }
    Ok(names)
}

pub(super) fn notification(method: &str) -> Value {
    json!({ "jsonrpc": "2.0", "method": method })
}
