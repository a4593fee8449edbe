//! Puts each MCP server in the sandbox and in the agent's settings, and tries it over its
//! transport.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evalctl_record::transcript::McpTool;
use evalctl_sandbox::{Role, Sandbox};
use evalctl_spec::{McpServer, McpTransport};
use futures_util::future::join_all;

use super::connection::within;
use super::http::{self, SandboxNetwork};
use super::stdio;
use crate::harness::context::{TemplateContext, mcp_entry};
use crate::harness::setup::Setup;

const DEFAULT_STARTUP: Duration = Duration::from_secs(60);

/// Uploads the servers' files, puts their settings in the context, and returns all their tools.
pub(in crate::harness) async fn prepare(
    harness: &crate::harness::Harness,
    sandbox: &Sandbox,
    setup: &Setup<'_>,
    context: &mut TemplateContext,
) -> Result<Vec<McpTool>> {
    let servers = &setup.environment.mcp;
    let mut variables = setup.variables.clone();
    variables.insert(
        McpServer::WORKSPACE_VARIABLE.into(),
        sandbox.paths().workspace.clone(),
    );
    let mut transports = Vec::new();
    for server in servers {
        let folder = format!("{}/.evalctl/mcp/{}", sandbox.paths().home, server.name);
        if !server.files.is_empty() {
            sandbox.put(&folder, &server.files, Role::Agent).await?;
        }
        let mut transport = server.resolved(&folder, &variables);
        if let McpTransport::Stdio { env, .. } = &mut transport {
            // Some agents hand a server almost none of their own variables, not even the way to the
            // network.
            let mut merged = setup.variables.clone();
            merged.append(env);
            *env = merged;
        }
        context
            .mcp
            .insert(harness.name_of_server(server), mcp_entry(&transport));
        context.mcp_seconds = context
            .mcp_seconds
            .max(startup(server).max(DEFAULT_STARTUP).as_secs());
        transports.push(transport);
    }
    let network = SandboxNetwork {
        sandbox,
        proxy_port: setup.proxy_port,
        variables: &setup.variables,
    };
    let lists = servers
        .iter()
        .zip(&transports)
        .map(|(server, transport)| tools_of(network, server, transport));
    let began = Instant::now();
    let lists = join_all(lists)
        .await
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    context.mcp_took_seconds = began.elapsed().as_secs();
    Ok(lists.concat())
}

fn startup(server: &McpServer) -> Duration {
    server.startup_timeout.unwrap_or(DEFAULT_STARTUP)
}

async fn tools_of(
    network: SandboxNetwork<'_>,
    server: &McpServer,
    transport: &McpTransport,
) -> Result<Vec<McpTool>> {
    let names = match transport {
        McpTransport::Stdio { command, args, env } => {
            stdio::list(network.sandbox, command, args, env, startup(server)).await
        }
        McpTransport::Http { url, headers, sse } => {
            within(startup(server), http::list(network, url, headers, *sse)).await
        }
    };
    let names = names.with_context(|| format!("MCP server `{}` failed to start", server.name))?;
    Ok(names
        .into_iter()
        .map(|tool| McpTool {
            server: server.name.clone(),
            tool,
        })
        .collect())
}
