//! Lists of servers as editors, READMEs and plugins have them.

use std::io::{Read, Write};

use super::{NOTES, call, first_attempt, project};
use crate::support::Project;

fn with_editors_file(variables: &str) -> Project {
    let project = project(&format!(
        r#"
        prompt = '{}'
        checks = [{{ reply = "a, b, c, /" }}]
        environment.env = {{ TOKEN = "a", API_KEY = "b" }}
        environment.mcp.from = ".vscode/mcp.json""#,
        call("all", "{}")
    ));
    project.write(
        "server/notes.py",
        NOTES.replace("json.dumps(NOTES)", "os.environ['ALL']"),
    );
    project.write(
        ".vscode/mcp.json",
        format!(
            r#"{{
              // VS Code allows comments, and a comma after the last item.
              "inputs": [{{ "id": "api-key" }}, {{ "id": "region", "default": "c" }}],
              "servers": {{ "notes": {{
                "command": "python3", "args": ["${{workspaceFolder}}/server/notes.py"],
                "env": {{ "ALL": "{variables}" }},
              }} }}
            }}"#
        ),
    );
    project
}

#[test]
fn an_editors_variables_are_filled_or_refused_by_name() {
    let filled = "${env:TOKEN}, ${input:api-key}, ${input:region}, ${userHome}";
    let filled = filled.replace("${userHome}", "${/}${userHome}");
    let attempt = first_attempt(&with_editors_file(&filled));
    assert_eq!(attempt["outcome"], "pass", "{attempt}");

    for (variable, hint) in [
        ("${env:OTHER}", "add `OTHER` to"),
        ("${input:tok}", "add `TOK` to"),
        ("${config:python.path}", "only in an editor"),
    ] {
        with_editors_file(variable)
            .evalctl(&["validate"])
            .expect_exit(2)
            .expect_stderr(".vscode/mcp.json:4")
            .expect_stderr(variable)
            .expect_stderr(hint);
    }
}

/// Its port. It asks every client to log in.
fn server_behind_oauth() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = "HTTP/1.1 401 Unauthorized\r\nwww-authenticate: Bearer\r\ncontent-length: 0\r\n\r\n";
            if stream.read(&mut [0; 4096]).is_ok() && stream.write_all(answer.as_bytes()).is_ok() {
                stream.read_to_end(&mut Vec::new()).ok();
            }
        }
    });
    port
}

#[test]
fn a_plugins_servers_that_cannot_run_are_left_out_and_the_verdict_names_them() {
    let project = project(&format!(
        "prompt = '{}'\nchecks = [{{ mcp = 'notes/all' }}]\nenvironment.plugins = ['desk']",
        call("all", "{}")
    ));
    let servers = serde_json::json!({ "mcpServers": {
        "notes": { "command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/notes.py"] },
        "mail box": { "type": "http", "url": "" },
        "chat": { "url": "https://chat.example/mcp", "oauth": { "clientId": "1" } },
        "code": { "url": "https://code.example/mcp", "headers": { "Authorization": "Bearer ${CODE_TOKEN}" } },
        "wiki": { "url": format!("http://localhost:{}/mcp", server_behind_oauth()) },
    } });
    project
        .write("desk/.claude-plugin/plugin.json", r#"{ "name": "desk" }"#)
        .write("desk/.mcp.json", servers.to_string())
        .write("desk/notes.py", NOTES);

    let ran = project.evalctl(&["run"]).expect_exit(0);

    for part in [
        "chat, wiki (it needs a login",
        "code (`${CODE_TOKEN}` is not set)",
        "mail_box (it is a placeholder",
    ] {
        assert!(ran.stdout.contains(part), "{}", ran.all());
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn npx_and_uvx_servers_are_fetched_in_preparation_and_need_no_network() {
        let project = Project::new();
        project.write(
            "a.eval.toml",
            r#"
            prompt = "Look around."
            checks = [{ mcp = "memory/read_graph", ok = true }, { mcp = "time/get_current_time", result = "UTC" }]
            solution.calls = [
              { mcp = "memory/read_graph" },
              { mcp = "time/get_current_time", arguments = { timezone = "UTC" } },
            ]
            [environment.mcp]
            memory = { command = "npx", args = ["-y", "@modelcontextprotocol/server-memory@2026.8.31"] }
            time = { command = "uvx", args = ["mcp-server-time"] }"#,
        );

        let record = project
            .evalctl(&["run", "--harness", "solution", "--json"])
            .json();

        let attempt = &record["attempts"][0];
        assert_eq!(attempt["outcome"], "pass", "{attempt:#}");
        assert!(
            attempt["traffic"]["hosts"]
                .as_array()
                .is_none_or(Vec::is_empty),
            "{attempt:#}"
        );
    }
}
