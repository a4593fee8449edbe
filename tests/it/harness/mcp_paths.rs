//! Where the paths in an MCP server's settings lead in the sandbox.

use serde_json::json;

use super::{MCP_SERVER, Ran};
use crate::support::Project;

/// Appends to each file that it is given, and then serves.
const NOTING: &str = r#"
import sys
for word in sys.argv[1:]:
    with open(word.split("=")[-1], "a") as file:
        file.write("added\n")
del sys.argv[1:]
"#;

/// A project whose folder `app` holds notes, and a server that adds to them when it starts.
fn project() -> Project {
    let project = Project::new();
    project
        .write(
            "evalctl.toml",
            "harness = 'mine'\nsandbox = 'local'\n[harnesses.mine]\ncommand = 'true'",
        )
        .write("app/tools/server.py", format!("{NOTING}{MCP_SERVER}"))
        .write("app/my notes.txt", "first\n");
    project
}

fn run(project: &Project, file: &str, words: &[&str], check: &str) -> Ran {
    let server = json!({ "command": words[0], "args": words[1..] });
    let eval = format!(
        "prompt: Go\nenvironment: {{workspace: app, mcp: {{from: {file}}}}}\nchecks: [{check}]"
    );
    project
        .write(
            file,
            json!({ "mcpServers": { "notes": server } }).to_string(),
        )
        .write("a.eval.yaml", eval);
    Ran::of(project, &[])
}

const NOTED: &str = "{file: my notes.txt, contains: added}";

#[test]
fn a_server_works_on_the_workspaces_own_file() {
    for (file, script, notes) in [
        ("app/.mcp.json", "tools/server.py", "my notes.txt"),
        (
            "app/.mcp.json",
            "tools/server.py",
            "--to=${CLAUDE_PROJECT_DIR}/my notes.txt",
        ),
        (
            "app/.vscode/mcp.json",
            "${workspaceFolder}/tools/server.py",
            "${workspaceFolder}/my notes.txt",
        ),
        (".mcp.json", "app/tools/server.py", "app/my notes.txt"),
    ] {
        run(&project(), file, &["python3", script, notes], NOTED).expect("pass");
    }
    let words = [
        "python3",
        "tools/server.py",
        "${CLAUDE_PROJECT_DIR}/new.txt",
    ];
    run(&project(), "app/.mcp.json", &words, "{file: new.txt}").expect("pass");
}

#[test]
fn a_plugins_folder_is_found_anywhere_in_a_word_and_stays_out_of_the_workspace() {
    let in_script = "cd / && exec python3 ${CLAUDE_PLUGIN_ROOT}/tools/server.py \"$CLAUDE_PLUGIN_ROOT/my notes.txt\"";
    let in_flag = [
        "python3",
        "${CLAUDE_PLUGIN_ROOT}/tools/server.py",
        "--to=${CLAUDE_PLUGIN_ROOT}/my notes.txt",
    ];
    for words in [in_flag, ["sh", "-c", in_script]] {
        run(
            &project(),
            "app/.mcp.json",
            &words,
            "{file: my notes.txt, equals: \"first\\n\"}",
        )
        .expect("pass");
    }
}
