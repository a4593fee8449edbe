//! The variables that a harness file's templates see, and what is made from them.

use anyhow::{Context, Result};
use evalctl_base::template::render;
use evalctl_base::tree::Tree;
use evalctl_gateway::Session;
use evalctl_gateway::model::{CredentialKind, Provider, Providers, Wire};
use evalctl_sandbox::{Role, Sandbox};
use evalctl_spec::{Environment, McpTransport};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::chosen::Harness;
use super::file::{Home, Transport};
use super::setup::{Setup, Variables};

/// What is not set is empty text, so `{% if model %}` and `{{ model }}` both work.
#[derive(Debug, Default, Serialize)]
pub(super) struct TemplateContext {
    dir: String,
    home: String,
    workspace: String,
    /// The agent's `PATH`.
    path: String,
    model: String,
    effort: String,
    version: String,
    web_search: bool,
    provider: ProviderFacts,
    /// The servers by name, in the form of `.mcp.json`.
    pub mcp: IndexMap<String, Value>,
    /// The longest that a server may take to start.
    pub mcp_seconds: u64,
    /// How long the slowest server took when it was tried, in whole seconds.
    pub mcp_took_seconds: u64,
    /// The agent's variables, before the harness file's own.
    pub env: Variables,
    pub turn: u32,
    /// An id of our choosing, the same for every turn.
    conversation: String,
    /// The id that the agent reported.
    pub session: String,
}

#[derive(Debug, Default, Serialize)]
struct ProviderFacts {
    name: String,
    /// Not one of the built-in providers, which agents know by name.
    custom: bool,
    wire: Option<Wire>,
    origin: String,
    url: String,
    /// Stands for `origin` on the sandbox's loopback, for an agent that ignores proxies.
    local_origin: String,
    /// The placeholder.
    key: String,
    /// The variable that holds it.
    key_env: String,
}

impl ProviderFacts {
    fn new(provider: &Provider, setup: &Setup) -> Self {
        let builtin = Providers::builtin();
        let builtin = builtin.get(&provider.name).ok();
        // Agents look in the usual variable, whichever one holds the real key on the host.
        let key_env = match setup.session.credential_kind(&provider.name) {
            Some(CredentialKind::Token) => provider.token_env.as_ref(),
            _ => builtin.unwrap_or(provider).key_env.first(),
        };
        ProviderFacts {
            name: provider.name.clone(),
            custom: builtin.is_none(),
            wire: provider.wire,
            origin: provider.agent_origin(),
            url: format!("{}{}", provider.agent_origin(), provider.api_path),
            local_origin: Session::base_url(setup.proxy_port, &provider.name),
            key: setup
                .session
                .placeholder(&provider.name)
                .unwrap_or_default()
                .to_owned(),
            key_env: key_env.cloned().unwrap_or_default(),
        }
    }

    /// The placeholder, under the usual name and under the project's own.
    fn variables(&self, provider: &Provider) -> Variables {
        let mut names = vec![&self.key_env];
        // A subscription token must not also be offered as a key.
        let is_token = provider.token_env.as_ref() == Some(&self.key_env);
        if !is_token && let Some(own_name) = provider.key_env.first() {
            names.push(own_name);
        }
        names.retain(|name| !name.is_empty());
        names
            .into_iter()
            .map(|name| (name.clone(), self.key.clone()))
            .collect()
    }
}

impl TemplateContext {
    pub fn new(harness: &Harness, sandbox: &Sandbox, setup: &Setup) -> TemplateContext {
        let paths = sandbox.paths();
        let facts: Vec<_> = harness
            .providers
            .iter()
            .map(|provider| ProviderFacts::new(provider, setup))
            .collect();
        let mut env = setup.variables.clone();
        for (facts, provider) in facts.iter().zip(&harness.providers) {
            env.extend(facts.variables(provider));
        }
        TemplateContext {
            dir: paths.agent.clone(),
            home: paths.home.clone(),
            workspace: paths.workspace.clone(),
            path: env
                .get("PATH")
                .cloned()
                .or_else(|| sandbox.var(Role::Agent, "PATH"))
                .unwrap_or_default(),
            model: harness.model().unwrap_or_default().to_owned(),
            effort: harness.effort().unwrap_or_default().to_owned(),
            version: harness.agent().version().unwrap_or_default().to_owned(),
            web_search: harness.web_search(),
            provider: facts.into_iter().next().unwrap_or_default(),
            env,
            conversation: uuid::Uuid::new_v4().to_string(),
            ..TemplateContext::default()
        }
    }

    /// Makes the next turn the first of a new conversation.
    pub fn forget(&mut self) {
        self.turn = 0;
        self.session.clear();
        self.conversation = uuid::Uuid::new_v4().to_string();
    }

    pub fn values(&self) -> Value {
        json!(self)
    }

    /// The rules, skills and settings files, by their paths in the agent's home.
    pub fn home_tree(&self, home: &Home, environment: &Environment) -> Result<Tree> {
        let mut tree = Tree::new();
        let values = self.values();
        for (path, template) in &home.files {
            let text = render(template, &values)
                .with_context(|| format!("the harness's template for {path}"))?;
            if !text.trim().is_empty() {
                tree.add_file(path, text);
            }
        }
        if !environment.rules.is_empty()
            && let Some(path) = &home.rules
        {
            let rules: Vec<_> = environment
                .rules
                .iter()
                .map(|rule| rule.text.trim_end())
                .collect();
            tree.add_file(path, rules.join("\n\n") + "\n");
        }
        if let Some(folder) = &home.skills {
            for skill in &environment.skills {
                tree.mount(
                    &format!("{}/{}", folder.trim_end_matches('/'), skill.name),
                    &skill.files,
                );
            }
        }
        Ok(tree)
    }
}

/// A server's entry in `.mcp.json`.
pub(super) fn mcp_entry(transport: &McpTransport) -> Value {
    let kind = Transport::of(transport).name();
    match transport {
        McpTransport::Stdio { command, args, env } => {
            json!({ "type": kind, "command": command, "args": args, "env": env })
        }
        McpTransport::Http { url, headers, .. } => {
            json!({ "type": kind, "url": url, "headers": headers })
        }
    }
}

/// The words of a command, without those that come out empty.
pub(super) fn render_words(templates: &[String], values: &Value) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for template in templates {
        let word =
            render(template, values).with_context(|| format!("the harness's word {template}"))?;
        if !word.is_empty() {
            words.push(word);
        }
    }
    Ok(words)
}

/// Values of the right shape, with which a template is tried when its file is read.
pub(super) fn sample() -> Value {
    let stdio = McpTransport::Stdio {
        command: "server".into(),
        args: Vec::new(),
        env: Variables::new(),
    };
    let provider = ProviderFacts {
        wire: Some(Wire::Chat),
        ..ProviderFacts::default()
    };
    TemplateContext {
        mcp: [("name".into(), mcp_entry(&stdio))].into(),
        provider,
        turn: 1,
        ..TemplateContext::default()
    }
    .values()
}
