//! The MCP servers of one sandbox, each behind its tap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use evalctl_gateway::Session;
use evalctl_gateway::model::Redactor;
use evalctl_sandbox::{Command, Role, Sandbox};
use evalctl_spec::{Exchange, McpMock, McpServer, McpTransport, SolutionCall};
use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::SeenServer;
use super::client::{Client, NeedsLogin};
use super::fetch::{Runner, is_prepared};
use super::http::HttpTap;
use super::journal::Journal;
use super::mocked::MockTap;
use super::network::SandboxNetwork;
use super::stdio::StdioTap;
use crate::harness::Variables;
use crate::stand_in::StandIn;

const DEFAULT_STARTUP: Duration = Duration::from_secs(60);
/// Of a longer log, a failure quotes the first and the last half.
const QUOTED_LINES: usize = 80;

/// Where servers run, and with what.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub sandbox: &'a Sandbox,
    pub session: &'a Session,
    /// Where the session is served, on the sandbox's loopback.
    pub proxy_port: u16,
    /// The environment's `env`, with the session's secrets, proxy and CA.
    pub variables: &'a Variables,
    pub keep_servers: bool,
    pub redactor: &'a Redactor,
    /// The model that plays mocked tools, in a run that calls models.
    pub player: Option<&'a StandIn>,
}

#[derive(Default)]
pub struct Servers {
    all: Vec<Server>,
    /// How long the slowest took to list its tools.
    pub took: Duration,
}

/// What an environment's servers said of themselves, before any agent ran.
#[derive(Clone, Default)]
pub struct Survey {
    /// By server, the name of every tool that it lists.
    pub tools: BTreeMap<String, Vec<String>>,
    /// A plugin's servers that turned out to need a login, each with that reason.
    pub left_out: BTreeMap<String, String>,
}

struct Server {
    spec: McpServer,
    journal: Arc<Journal>,
    tap: Tap,
    /// How the agent reaches the tap.
    for_agent: McpTransport,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Clone)]
enum Tap {
    Stdio(Arc<StdioTap>),
    Http(Arc<HttpTap>, Variables),
    Mock(Arc<MockTap>),
}

impl Servers {
    /// Readies each server, and makes sure that it starts.
    pub async fn start(specs: &[McpServer], place: Place<'_>) -> Result<Servers> {
        let all = try_join_all(specs.iter().map(|spec| Server::open(spec, place))).await?;
        let began = Instant::now();
        for tried in join_all(all.iter().map(Server::try_out)).await {
            tried?;
        }
        Ok(Servers {
            all,
            took: began.elapsed(),
        })
    }

    pub async fn survey(specs: &[McpServer], place: Place<'_>) -> Result<Survey> {
        let all = try_join_all(specs.iter().map(|spec| Server::open(spec, place))).await?;
        let mut survey = Survey::default();
        for (server, tried) in all
            .iter()
            .zip(join_all(all.iter().map(Server::try_out)).await)
        {
            let name = server.spec.name.clone();
            match tried {
                Err(error) if error.is::<NeedsLogin>() && server.spec.plugin.is_some() => {
                    survey.left_out.insert(name, NeedsLogin.to_string());
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    survey.tools.insert(name, server.journal.seen().listed);
                }
            }
        }
        Ok(survey)
    }

    /// Each server, and the settings by which the agent is to reach it.
    pub fn for_agent(&self) -> impl Iterator<Item = (&McpServer, &McpTransport)> {
        self.all
            .iter()
            .map(|server| (&server.spec, &server.for_agent))
    }

    /// The longest that any may take to start.
    pub fn startup(&self) -> Duration {
        let limits = self.all.iter().map(Server::startup);
        limits.fold(DEFAULT_STARTUP, Duration::max)
    }

    pub fn begin_turn(&self, turn: u32) {
        for server in &self.all {
            server.journal.notes().turn = turn;
        }
    }

    /// Makes those of a solution's calls whose server is here. A call that fails is on record.
    pub async fn call(&self, calls: &[SolutionCall]) -> Result<()> {
        for call in calls {
            let Some(server) = self.all.iter().find(|it| it.spec.name == call.server) else {
                continue;
            };
            let arguments: Value = serde_json::from_str(&call.arguments)?;
            let mut client = server.connect().await?;
            let params = json!({ "name": call.tool, "arguments": arguments });
            client.ask("tools/call", params).await.ok();
            client.close().await;
        }
        Ok(())
    }

    /// Ends the processes of the conversation so far. A later one gets new ones.
    pub async fn end(&self) {
        join_all(self.all.iter().map(Server::end)).await;
    }

    /// What the real servers answered, by the recording that it is for.
    pub fn take_recorded(&self) -> Vec<(std::path::PathBuf, Vec<Exchange>)> {
        let of_server = |server: &Server| match &server.spec.mock {
            Some(McpMock::Replay(recording)) => Some((
                recording.path.clone(),
                server.journal.notes().recorded.take()?,
            )),
            _ => None,
        };
        self.all.iter().filter_map(of_server).collect()
    }

    pub fn seen(&self) -> Vec<SeenServer> {
        self.all
            .iter()
            .map(|server| server.journal.seen())
            .collect()
    }
}

impl Server {
    async fn open(spec: &McpServer, place: Place<'_>) -> Result<Server> {
        let sandbox = place.sandbox;
        let paths = sandbox.paths();
        if !spec.files.is_empty() && !is_prepared(spec) {
            sandbox
                .put(&spec.folder(&paths.home), &spec.files, Role::Agent)
                .await?;
        }
        let mut variables = place.variables.clone();
        variables.insert(
            McpServer::WORKSPACE_VARIABLE.into(),
            paths.workspace.clone(),
        );
        let transport = spec.resolved(&paths.home, &variables);
        let journal = Arc::new(Journal::new(spec, place.session));
        let mut listener = sandbox.listen(0).await?;
        let port = listener.port();

        let through_relay = |env: &Variables| McpTransport::Stdio {
            command: paths.relay.clone(),
            args: vec!["connect".into(), port.to_string()],
            env: env.clone(),
        };
        let (tap, for_agent) = match (spec.mocked_by(), &transport) {
            (Some(mock), _) => {
                let tap =
                    MockTap::new(mock, journal.clone(), place.player.cloned(), place.redactor);
                (Tap::Mock(Arc::new(tap)), through_relay(&Variables::new()))
            }
            (None, McpTransport::Stdio { command, args, env }) => {
                let words = std::iter::once(command).chain(args);
                let command = Command::new(Role::Agent, words).envs(place.variables.clone());
                let command = in_own_folder(command, spec, &transport, sandbox).envs(env.clone());
                let tap = StdioTap::new(
                    sandbox.clone(),
                    command,
                    journal.clone(),
                    place.keep_servers,
                );
                (Tap::Stdio(Arc::new(tap)), through_relay(env))
            }
            (None, McpTransport::Http { url, headers, sse }) => {
                let network = SandboxNetwork {
                    sandbox: sandbox.clone(),
                    proxy_port: place.proxy_port,
                    variables: place.variables.clone(),
                };
                let tap = HttpTap::new(network, url.parse()?, *sse, journal.clone());
                let stand_in = McpTransport::Http {
                    url: format!("http://127.0.0.1:{port}{}", tap.path()),
                    headers: headers.clone(),
                    sse: *sse,
                };
                (Tap::Http(Arc::new(tap), headers.clone()), stand_in)
            }
        };
        let serving = tap.clone();
        let accepting = tokio::spawn(async move {
            // The set ends its connections when it is dropped.
            let mut connections = JoinSet::new();
            while let Ok(connection) = listener.accept().await {
                match &serving {
                    Tap::Stdio(tap) => tap.serve(connection),
                    Tap::Mock(tap) => drop(connections.spawn(tap.clone().serve(connection))),
                    Tap::Http(tap, _) => drop(connections.spawn(tap.clone().serve(connection))),
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Server {
            spec: spec.clone(),
            journal,
            tap,
            for_agent,
            _accepting: AbortOnDropHandle::new(accepting),
        })
    }

    fn startup(&self) -> Duration {
        self.spec.startup_timeout.unwrap_or(DEFAULT_STARTUP)
    }

    async fn connect(&self) -> Result<Client> {
        match &self.tap {
            Tap::Stdio(tap) => Client::over_lines(|pipe| tap.serve(pipe)).await,
            Tap::Mock(tap) => {
                Client::over_lines(|pipe| drop(tokio::spawn(tap.clone().serve(pipe)))).await
            }
            Tap::Http(tap, headers) => Client::over_http(tap, headers).await,
        }
    }

    async fn end(&self) {
        if let Tap::Stdio(tap) = &self.tap {
            tap.end().await;
        }
    }

    /// Asks for its tools. That process is not kept, since the agent's must know only the agent.
    async fn try_out(&self) -> Result<()> {
        let listing = async {
            let mut client = self.connect().await?;
            client.list_tools().await?;
            client.close().await;
            Ok(())
        };
        let seconds = self.startup().as_secs();
        let listed = match tokio::time::timeout(self.startup(), listing).await {
            Ok(listed) => listed,
            Err(_) => Err(anyhow!(
                "it did not answer within {seconds} s; set its `startup_timeout` if it needs longer"
            )),
        };
        self.end().await;

        let mut notes = self.journal.notes();
        let (exit, log) = (notes.exits.pop(), std::mem::take(&mut notes.log));
        notes.protocol = None;
        let failure = match (listed, exit) {
            (Ok(()), _) => return Ok(()),
            (Err(_), Some(exit)) => quoting(anyhow!("it {exit}"), &log),
            (Err(error), None) => quoting(error, &log),
        };
        Err(failure).with_context(|| format!("MCP server `{}` failed to start", self.spec.name))
    }
}

/// A server with a `source` runs in that, and a fetched one from its own cache.
fn in_own_folder(
    mut command: Command,
    spec: &McpServer,
    transport: &McpTransport,
    sandbox: &Sandbox,
) -> Command {
    let folder = spec.folder(&sandbox.paths().home);
    if spec.has_source {
        return command.cwd(folder);
    }
    let Some(runner) = Runner::of(transport) else {
        return command;
    };
    command.argv = runner.offline().into_iter().map(str::to_owned).collect();
    let path = sandbox.var(Role::Agent, "PATH").unwrap_or_default();
    command.envs(runner.variables(&folder, &path))
}

/// The cause of a crash may be on any line. Only whole lines are left out, so that no secret is cut
/// in two.
fn quoting(error: anyhow::Error, log: &str) -> anyhow::Error {
    let mut lines = Vec::from_iter(log.lines().filter(|line| !line.trim().is_empty()));
    if lines.len() > QUOTED_LINES {
        let middle = QUOTED_LINES / 2..lines.len() - QUOTED_LINES / 2;
        lines.splice(middle, ["..."]);
    }
    match lines[..] {
        [] => error,
        [only] if error.to_string().contains(only.trim()) => error,
        _ => anyhow!("{error:#}\n{}", lines.join("\n")),
    }
}
