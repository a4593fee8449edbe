//! The variables that a harness file's templates see, and what is made from them.

use anyhow::{Context, Result};
use evalctl_base::template::render;
use evalctl_gateway::Session;
use evalctl_gateway::model::{CredentialKind, Provider, Providers, Wire};
use evalctl_sandbox::{Role, Sandbox};
use evalctl_spec::{Environment, McpTransport, Plugin};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Value, json};

use super::chosen::Harness;
use super::file::Transport;
use super::model;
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
    known_model: bool,
    effort: String,
    version: String,
    web_search: bool,
    keep_servers: bool,
    provider: ProviderFacts,
    /// The servers by name, in the form of `.mcp.json`.
    pub mcp: IndexMap<String, Value>,
    /// The plugins' names. Each is in a folder of that name in `plugins_dir`.
    pub plugins: Vec<String>,
    plugins_dir: String,
    /// 0 for no limit.
    max_turns: u32,
    /// Permission rules, such as `Bash(git *)`. With none, all is allowed.
    allowed_tools: Vec<String>,
    /// The names of the agent's own tools in those rules.
    tools: Vec<String>,
    /// The longest that a server may take to start.
    pub mcp_seconds: u64,
    /// How long the slowest server took when it was tried, in whole seconds.
    pub mcp_took_seconds: u64,
    /// The agent's variables, before the harness file's own.
    pub env: Variables,
    pub turn: u32,
    /// The path of a saved session that the first prompt continues.
    pub history: String,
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
    /// `url` without the API's version, for clients that add that themselves.
    base: String,
    /// Stands for `origin` on the sandbox's loopback, for an agent that ignores proxies.
    local_origin: String,
    /// The placeholder.
    key: String,
    /// The variable that holds it.
    key_env: String,
}

impl ProviderFacts {
    /// All that is known before there is a session.
    fn planned(provider: &Provider) -> Self {
        let origin = provider.agent_origin();
        ProviderFacts {
            name: provider.name.clone(),
            custom: Providers::builtin().get(&provider.name).is_err(),
            wire: provider.wire,
            url: format!("{origin}{}", provider.api_path),
            base: format!("{origin}{}", provider.path_before_version()),
            origin,
            ..ProviderFacts::default()
        }
    }

    fn new(provider: &Provider, setup: &Setup) -> Self {
        let builtin = Providers::builtin();
        let builtin = builtin.get(&provider.name).ok();
        // Agents look in the usual variable, whichever one holds the real key on the host.
        let key_env = match setup.session.credential_kind(&provider.name) {
            Some(CredentialKind::Token) => provider.token_env.as_ref(),
            _ => builtin.unwrap_or(provider).key_env.first(),
        };
        ProviderFacts {
            local_origin: Session::base_url(setup.proxy_port, &provider.name),
            key: setup
                .session
                .placeholder(&provider.name)
                .unwrap_or_default()
                .to_owned(),
            key_env: key_env.cloned().unwrap_or_default(),
            ..ProviderFacts::planned(provider)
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
    /// All that is known before there is a sandbox. Paths and keys are empty.
    pub fn planned(harness: &Harness, environment: &Environment) -> TemplateContext {
        let servers = environment.mcp.iter();
        TemplateContext {
            model: harness.model().unwrap_or_default().to_owned(),
            known_model: model::is_known(harness),
            effort: harness.effort().unwrap_or_default().to_owned(),
            version: harness.agent().version().unwrap_or_default().to_owned(),
            web_search: harness.web_search(),
            provider: harness
                .providers
                .first()
                .map(ProviderFacts::planned)
                .unwrap_or_default(),
            mcp: servers
                .map(|server| (harness.name_of_server(server), mcp_entry(&server.transport)))
                .collect(),
            plugins: environment
                .plugins
                .iter()
                .map(|it| it.name.clone())
                .collect(),
            env: environment.env.clone(),
            ..TemplateContext::default()
        }
    }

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
        // The scripted model needs the shell, and a step for each skill, whatever a case allows.
        let mut limits = setup.environment.agent_limits.clone();
        if setup.rehearse {
            limits = Default::default();
        }
        let names = limits
            .allowed_tools
            .iter()
            .filter_map(|rule| rule.split('(').next());
        let tools: IndexSet<_> = names
            .filter(|name| !name.starts_with("mcp__"))
            .map(str::to_owned)
            .collect();
        TemplateContext {
            plugins_dir: format!("{}/{}", paths.home, Plugin::FOLDER),
            max_turns: limits.max_turns.unwrap_or(0),
            tools: tools.into_iter().collect(),
            allowed_tools: limits.allowed_tools,
            dir: paths.agent.clone(),
            home: paths.home.clone(),
            workspace: paths.workspace.clone(),
            path: env
                .get("PATH")
                .cloned()
                .or_else(|| sandbox.var(Role::Agent, "PATH"))
                .unwrap_or_default(),
            keep_servers: setup.keep_servers,
            provider: facts.into_iter().next().unwrap_or_default(),
            env,
            conversation: uuid::Uuid::new_v4().to_string(),
            ..TemplateContext::planned(harness, setup.environment)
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
