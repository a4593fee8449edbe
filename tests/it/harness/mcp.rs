//! MCP servers: each is tried before the agent starts, and then handed over in the agent's own
//! format.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use evalctl_gateway::Authority;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::provider::{Provider, Step, script};
use super::{MCP_SERVER, Ran};
use crate::support::Project;

/// An agent that would pass, whatever becomes of the server.
fn careless_agent(server: &str) -> Ran {
    careless_agent_in(&Project::new(), server)
}

fn careless_agent_in(project: &Project, server: &str) -> Ran {
    project.write(
        "evalctl.toml",
        "harness = 'mine'\nsandbox = 'local'\n[harnesses.mine]\ncommand = 'cat ~/.mcp.json'",
    );
    project.write(
        "a.eval.toml",
        format!(
            "prompt = 'Go'\nenvironment.mcp.words = {server}\nchecks = [{{ reply = 'words' }}]"
        ),
    );
    project.write("server/main.py", MCP_SERVER);
    Ran::of(project, &[])
}

#[test]
fn a_server_that_fails_to_start_is_an_error_that_says_why() {
    for (server, reason) in [
        (
            "{ command = 'sh', args = ['-c', 'echo no database >&2; exit 4'] }",
            "it exited with 4: no database",
        ),
        ("{ command = 'no-such-server' }", "it could not start"),
        (
            "{ command = 'sleep', args = ['600'], startup_timeout = '1s' }",
            "did not answer within 1 s",
        ),
    ] {
        careless_agent(server)
            .expect("error")
            .because("MCP server `words` failed to start")
            .because(reason);
    }
}

#[test]
fn a_slow_server_is_waited_for() {
    careless_agent(
        "{ command = 'python3', args = ['server/main.py'], env = { START_SECONDS = '2' } }",
    )
    .expect("pass");
}

struct EndedOnDrop(Child);

impl Drop for EndedOnDrop {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Serves `port` over TLS at an address that a sandbox reaches only through the gateway.
async fn serve_securely(listener: TcpListener, tls: TlsAcceptor, port: u16) {
    while let Ok((socket, _)) = listener.accept().await {
        let handshake = tls.accept(socket);
        tokio::spawn(async move {
            tokio::io::copy_bidirectional(
                &mut handshake.await?,
                &mut TcpStream::connect(("127.0.0.1", port)).await?,
            )
            .await
        });
    }
}

#[test]
fn a_remote_server_is_tried_through_the_gateway_with_its_headers() {
    let mut project = Project::new();
    project.write("server/main.py", MCP_SERVER);
    let mut python = project.program("python3");
    let mut server = EndedOnDrop(
        python
            .args(["server/main.py", "0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let port = BufReader::new(server.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .parse()
        .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let authority = Authority::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.2:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let mut tls = (*authority.server("127.0.0.2").unwrap()).clone();
    tls.alpn_protocols.clear();
    runtime.spawn(serve_securely(
        listener,
        std::sync::Arc::new(tls).into(),
        port,
    ));
    let ca = project
        .write("ca.pem", authority.pem())
        .root()
        .join("ca.pem");
    project.set_variable("SSL_CERT_FILE", ca.to_str().unwrap());

    let try_as = |team: &str, kind: &str, path: &str| {
        let entry = format!(
            "{{ type = '{kind}', url = 'https://{address}{path}', headers = {{ x-team = '{team}' }} }}"
        );
        careless_agent_in(
            &project,
            &format!("{entry}\nenvironment.allow = ['{address}']"),
        )
    };

    try_as("blue", "http", "/mcp").expect("pass");
    try_as("blue", "sse", "/sse").expect("pass");
    try_as("red", "http", "/mcp")
        .expect("error")
        .because("HTTP 403");
}

fn calls_a_server_over_http(harness: &str, path: &str, kind: &str) {
    let mut project = Project::new();
    let call = Step::Mcp {
        server: "words".into(),
        tool: "define".into(),
        arguments: json!({ "word": "ebb" }),
    };
    let _provider = Provider::start(script().turn([call])).serve(&mut project);
    let eval = format!(
        r#"
        prompt = "Look it up."
        checks = [{{ mcp = "words/define" }}]
        [environment]
        files."/opt/words.py" = {{ from = "server.py" }}
        services.words = {{ run = "python3 /opt/words.py 8123", env = {{ START_SECONDS = "1" }} }}
        mcp.words = {{ type = "{kind}", url = "http://localhost:8123{path}", headers = {{ x-team = "blue" }} }}
        "#
    );
    project
        .write("server.py", MCP_SERVER)
        .write("a.eval.toml", eval);

    let ran = Ran::of(&project, &["--harness", harness]).expect("pass");

    let results = ran.fields("tool_result", "output");
    assert!(
        results.iter().any(|output| *output == "ebb means nothing"),
        "{}",
        ran.describe()
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn the_other_agents_call_servers_over_http() {
    let opencode = "opencode:claude-sonnet-5";
    let gemini = "gemini-cli:gemini-3-pro-preview";
    for harness in [
        "claude-code",
        opencode,
        "goose:claude-sonnet-5",
        "pi:claude-sonnet-5",
        "grok-build",
        gemini,
        "antigravity",
    ] {
        calls_a_server_over_http(harness, "/mcp", "http");
    }
    for harness in [opencode, gemini] {
        calls_a_server_over_http(harness, "/sse", "sse");
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn claude_code_and_codex_call_servers_over_http() {
        calls_a_server_over_http("claude-code", "/sse", "sse");
        calls_a_server_over_http("codex", "/mcp", "http");
    }
}
