//! The layer that an MCP server's `build` makes, or that holds the package that it runs from.

use anyhow::{Context, Result};
use evalctl_base::tree::PartsHasher;
use evalctl_sandbox::{Image, Role, Sandbox};
use evalctl_spec::{Environment, McpServer};

use super::{Images, Layer, name_of, run_as_root};
use crate::mcp::fetch::{Runner, is_prepared};
use crate::run::Event;
use crate::run::uplink::{Uplink, session_for};

impl Images {
    /// They go above `setup`, which may install what a build needs.
    pub(super) async fn with_servers(
        &self,
        mut image: Image,
        environment: &Environment,
    ) -> Result<Image> {
        for server in environment.mcp.iter().filter(|server| is_prepared(server)) {
            image = self.with_server(&image, environment, server).await?;
        }
        Ok(image)
    }

    async fn with_server(
        &self,
        parent: &Image,
        environment: &Environment,
        server: &McpServer,
    ) -> Result<Image> {
        // Neither the server's own arguments nor its wording shape the layer.
        let commands = commands(server);
        let layer = Layer {
            workspace: Default::default(),
            commit: false,
            files: server.files.clone(),
            system_files: Default::default(),
            setup: &commands,
            replaces: None,
            environment,
        };
        let key = PartsHasher::default()
            .with("server")
            .with(&server.name)
            .with(layer.key(parent))
            .finish();
        let build = async {
            if let Some(image) = self.backend.find(&key).await? {
                if self.is_fresh(&image, &format!("the MCP server `{}`", server.name)) {
                    return Ok(image);
                }
                self.backend.discard(&key);
            }
            let sandbox = self
                .backend
                .start(parent, &layer.sandbox_spec(parent))
                .await?;
            let built = self.build_server(&sandbox, environment, server).await;
            let built = built.with_context(|| format!("preparing MCP server `{}`", server.name));
            self.save(&sandbox, &key, built).await
        };
        self.built.get(&key, Box::pin(build)).await
    }

    async fn build_server(
        &self,
        sandbox: &Sandbox,
        environment: &Environment,
        server: &McpServer,
    ) -> Result<()> {
        let folder = server.folder(&sandbox.paths().home);
        sandbox.put(&folder, &server.files, Role::Setup).await?;
        let session = session_for(environment, &self.keys)?;
        let _uplink = Uplink::open(&self.gateway, session, sandbox, Vec::new()).await?;

        if let Some(runner) = Runner::of(&server.transport).filter(|_| !server.has_source) {
            (self.observer)(Event::Preparing(&format!(
                "fetching MCP server {}",
                server.name
            )));
            let path = sandbox.var(Role::Setup, "PATH").unwrap_or_default();
            sandbox.set_env(Role::Setup, runner.variables(&folder, &path));
            return run_as_root(sandbox, &crate::shell::strict(&runner.fetching(&folder))).await;
        }
        let go_there = format!("cd {} || exit", shlex::try_quote(&folder)?);
        for command in &server.build {
            let name = name_of(command);
            (self.observer)(Event::Preparing(&format!(
                "building MCP server {}: {name}",
                server.name
            )));
            run_as_root(
                sandbox,
                &format!("{go_there}\n{}", crate::shell::strict(command)),
            )
            .await
            .with_context(|| format!("build `{name}`"))?;
        }
        Ok(())
    }
}

fn commands(server: &McpServer) -> Vec<String> {
    match Runner::of(&server.transport) {
        Some(runner) if !server.has_source => vec![runner.fetching("")],
        _ => server.build.clone(),
    }
}
