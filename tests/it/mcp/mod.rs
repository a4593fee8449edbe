//! MCP servers, as their authors test them: every call is seen at the server.

mod calls;
mod configs;
mod real_agents;
mod versions;

use serde_json::Value;

use crate::support::Project;

const NOTES: &str = include_str!("fixtures/notes.py");
const SERVER: &str = "{ command = 'python3', args = ['server/notes.py'] }";

/// A project whose agent is a command that reports no calls, with the notes server in `server/`.
fn project(eval: &str) -> Project {
    let project = Project::new();
    project
        .write(
            "evalctl.toml",
            "harness = 'mine'\nsandbox = 'local'\nruns = 1\nretries = 0\n\
             [harnesses.mine]\ncommand = 'python3 agent/main.py'",
        )
        .write("agent/main.py", include_str!("fixtures/agent.py"))
        .write("server/notes.py", NOTES)
        .write("a.eval.toml", eval);
    project
}

/// The same, where the control has the server.
fn with_server(eval: &str) -> Project {
    project(&format!("environment.mcp.notes = {SERVER}\n{eval}"))
}

/// A line of a prompt that makes the agent call a tool.
fn call(tool: &str, arguments: &str) -> String {
    format!(r#"tools/call {{"name": "{tool}", "arguments": {arguments}}}"#)
}

fn first_attempt(project: &Project) -> Value {
    let ran = project.evalctl(&["run", "--json"]);
    let attempt = ran.json()["attempts"][0].clone();
    assert!(attempt.is_object(), "{}", ran.all());
    attempt
}

fn outcomes(attempt: &Value) -> Vec<&str> {
    let checks = attempt["checks"].as_array().unwrap().iter();
    checks.map(|it| it["outcome"].as_str().unwrap()).collect()
}

fn tool<'a>(attempt: &'a Value, name: &str) -> &'a Value {
    let mut tools = attempt["servers"][0]["tools"].as_array().unwrap().iter();
    tools.find(|tool| tool["name"] == name).unwrap()
}
