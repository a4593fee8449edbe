//! Readies an environment's MCP servers. Agents go on without a server that fails, most of them silently, so each
//! server is first started once here, from where the agent will stand, and asked for its tools.

mod http;
mod stdio;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::{Value, json};

use self::http::Road;
use super::Setup;
use super::context::{Context, mcp_entry};
use crate::record::transcript::McpTool;
use crate::sandbox::{Role, Sandbox};
use crate::spec::{McpServer, McpTransport};

const DEFAULT_STARTUP: Duration = Duration::from_secs(60);
const HANDSHAKE_VERSION: &str = "2025-06-18";
/// The revision without a handshake.
const STATELESS_VERSION: &str = "2026-07-28";
const MOST_PAGES: usize = 100;

#[async_trait]
trait Connection: Send {
    /// The inner error is the server's own answer; the outer one means that there was none.
    async fn call(&mut self, method: &str, params: Value) -> Result<Result<Value, String>>;
    async fn notify(&mut self, method: &str) -> Result<()>;
}

/// Uploads the servers' files, puts their settings in the context, and returns all their tools.
pub(super) async fn prepare(sandbox: &Sandbox, setup: &Setup<'_>, context: &mut Context) -> Result<Vec<McpTool>> {
    let (servers, mut transports) = (&setup.environment.mcp, Vec::new());
    for server in servers {
        let folder = format!("{}/.evalctl/mcp/{}", sandbox.paths().home, server.name);
        if !server.files.is_empty() {
            sandbox.put(&folder, &server.files, Role::Agent).await?;
        }
        let mut transport = server.resolved(&folder, &setup.variables);
        if let McpTransport::Stdio { env, .. } = &mut transport {
            // Some agents hand a server almost none of their own variables, not even the way to the network.
            *env = setup.variables.clone().into_iter().chain(std::mem::take(env)).collect();
        }
        context.mcp.insert(server.name.clone(), mcp_entry(&transport));
        context.mcp_seconds = context.mcp_seconds.max(startup(server).max(DEFAULT_STARTUP).as_secs());
        transports.push(transport);
    }
    let road = Road { sandbox, proxy_port: setup.proxy_port, variables: &setup.variables };
    let lists = servers.iter().zip(&transports).map(|(server, transport)| tools_of(road, server, transport));
    let began = Instant::now();
    let lists = join_all(lists).await.into_iter().collect::<Result<Vec<_>>>()?;
    context.mcp_took_seconds = began.elapsed().as_secs();
    Ok(lists.concat())
}

fn startup(server: &McpServer) -> Duration {
    server.startup_timeout.unwrap_or(DEFAULT_STARTUP)
}

async fn tools_of(road: Road<'_>, server: &McpServer, transport: &McpTransport) -> Result<Vec<McpTool>> {
    let names = match transport {
        McpTransport::Stdio { command, args, env } => {
            stdio::list(road.sandbox, command, args, env, startup(server)).await
        }
        McpTransport::Http { url, headers, sse } => within(startup(server), http::list(road, url, headers, *sse)).await,
    };
    let names = names.with_context(|| format!("MCP server `{}` failed to start", server.name))?;
    Ok(names.into_iter().map(|tool| McpTool { server: server.name.clone(), tool }).collect())
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        || anyhow!("it did not answer within {} s; set its `startup_timeout` if it needs longer", limit.as_secs());
    tokio::time::timeout(limit, work).await.map_err(|_| late())?
}

async fn list_tools(connection: &mut dyn Connection) -> Result<Vec<String>> {
    let client = json!({ "name": "evalctl", "version": env!("CARGO_PKG_VERSION") });
    let hello = json!({ "protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client });
    let greeting = connection.call("initialize", hello).await?;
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
        let page = match (connection.call("tools/list", params.clone()).await, &greeting) {
            (Ok(Ok(page)), _) => page,
            (_, Err(refusal)) => anyhow::bail!("it refused `initialize`: {refusal}"),
            // A server may offer only resources or prompts.
            (Ok(Err(_)), Ok(greeting)) if greeting["capabilities"]["tools"].is_null() => break,
            (Ok(Err(refusal)), _) => anyhow::bail!("it refused `tools/list`: {refusal}"),
            (Err(error), _) => return Err(error),
        };
        let tools = page["tools"].as_array().into_iter().flatten();
        names.extend(tools.filter_map(|tool| tool["name"].as_str()).map(str::to_owned));
        match page["nextCursor"].as_str() {
            Some(cursor) if !cursor.is_empty() => params["cursor"] = cursor.into(),
            _ => break,
        }
    }
    Ok(names)
}

fn notification(method: &str) -> Value {
    json!({ "jsonrpc": "2.0", "method": method })
}
