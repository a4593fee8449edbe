//! The driver for agents that speak the Agent Client Protocol.

use serde_json::json;

use super::provider::{KEY, Provider, Step, script};
use super::{MCP_SERVER, Ran};
use crate::support::{Project, repo_path};

const SERVER: &str = "environment.mcp.words = { command = 'python3', args = ['server/main.py'] }";

fn stand_in(command: &str, eval: &str) -> Ran {
    let project = Project::new();
    project.write(
        "evalctl.toml",
        format!("sandbox = 'local'\n[harnesses.mine]\ncommand = '{command}'\nacp = true"),
    );
    project
        .write("agent.py", include_str!("fixtures/acp_agent.py"))
        .write("server/main.py", MCP_SERVER);
    project.write("a.eval.toml", eval);
    Ran::of(&project, &["--harness", "mine:large"])
}

#[test]
fn one_session_gets_the_servers_the_model_and_every_turn() {
    let checks =
        "[{ reply = { equals = 'words large one two yes -32601' } }, { ran = 'ls', times = 2 }]";
    let eval = format!(
        "turns = [{{ prompt = 'one' }}, {{ prompt = 'two' }}]\n{SERVER}\nchecks = {checks}"
    );
    assert_eq!(
        stand_in("python3 agent.py", &eval).expect("pass").attempt["stop"],
        "finished"
    );
}

#[test]
fn messages_stay_apart_and_a_call_keeps_the_output_that_came_before_its_end() {
    let eval = "prompt = 'ponder'\nchecks = [{ reply = { equals = 'One file.' } }]";
    let ran = stand_in("python3 agent.py", eval).expect("pass");
    assert_eq!(ran.fields("tool_result", "output"), ["a.txt"]);
}

#[test]
fn a_model_option_needs_no_category() {
    let eval = "prompt = 'one'\nchecks = [{ reply = 'large' }]";
    stand_in("python3 agent.py uncategorised", eval).expect("pass");
}

#[test]
fn an_agent_that_asks_for_authentication_gets_it() {
    let eval = "prompt = 'one'\nchecks = [{ reply = 'by-key large' }]";
    stand_in("python3 agent.py locked", eval).expect("pass");
}

#[test]
fn another_version_of_the_protocol_is_an_error() {
    stand_in(
        "python3 agent.py newer",
        "prompt = 'Go'\nchecks = [{ run = 'true' }]",
    )
    .expect("error")
    .because("version 2");
}

#[test]
fn a_turn_that_goes_wrong_keeps_what_was_said() {
    for (prompt, stop, reason) in [
        ("crash", "failed", "exited with 9"),
        ("refuse", "failed", "out of ideas"),
        ("hang", "timeout", "timed out"),
    ] {
        let eval = format!("prompt = '{prompt}'\ntimeout = '5s'\nchecks = [{{ reply = 'Heard' }}]");
        assert_eq!(
            stand_in("python3 agent.py", &eval)
                .expect("pass")
                .because(reason)
                .attempt["stop"],
            stop
        );
    }
}

#[test]
fn a_program_that_speaks_no_acp_is_an_error() {
    stand_in("echo hello", "prompt = 'Go'\nchecks = [{ run = 'true' }]")
        .expect("error")
        .because("ACP session");
}

/// fx cannot be had everywhere, so its two traits are tried with Goose: ACP, and a loopback URL in
/// place of a proxy.
#[test]
#[ignore = "slow tier: scripts/test --all"]
fn a_real_agent_works_over_acp_and_without_a_proxy() {
    let mut file: toml::Table = std::fs::read_to_string(repo_path("harnesses/goose.toml"))
        .unwrap()
        .parse()
        .unwrap();
    file.remove("transcript");
    let run = r#"
        protocol = "acp"
        command = ["env", "-u", "HTTPS_PROXY", "-u", "https_proxy", "-u", "HTTP_PROXY", "-u", "http_proxy", "{{ dir }}/bin/goose", "acp", "--with-builtin=developer"]
        env = { GOOSE_PROVIDER = "anthropic", GOOSE_MODEL = "{{ model }}", GOOSE_MODE = "approve", ANTHROPIC_HOST = "{{ provider.local_origin }}" }
    "#;
    file["run"] = run.parse::<toml::Table>().unwrap().into();
    file["home"].as_table_mut().unwrap().remove("files");
    let mut project = Project::new();
    let call = Step::Mcp {
        server: "words".into(),
        tool: "define".into(),
        arguments: json!({ "word": "ebb" }),
    };
    let turns = script()
        .turn([Step::shell("echo one > a"), call])
        .turn([Step::shell("echo two >> a"), Step::say("Both.")]);
    let provider = Provider::start(turns).serve(&mut project);
    let checks = r#"[{ file = "a", equals = "one\ntwo\n" }, { ran = "echo two" }, { mcp = "words/define" }, { reply = "Both." }]"#;
    project
        .write("harnesses/over-acp.toml", file.to_string())
        .write("server/main.py", MCP_SERVER);
    project.write(
        "a.eval.toml",
        format!(
            "turns = [{{ prompt = 'One.' }}, {{ prompt = 'Two.' }}]\n{SERVER}\nchecks = {checks}"
        ),
    );

    let ran = Ran::of(&project, &["--harness", "over-acp:claude-sonnet-5"]).expect("pass");

    assert_eq!(
        ran.attempt["usage"]["output"],
        provider.tokens_sent().output
    );
    assert!(
        provider
            .requests()
            .iter()
            .all(|request| request.key() == Some(KEY))
    );
}
