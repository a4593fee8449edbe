//! What the record and the checks know of each call, on a harness that reports none.

use serde_json::json;

use super::{call, first_attempt, outcomes, project, tool, with_server};

#[test]
fn checks_tell_a_failed_call_from_one_that_succeeded() {
    let prompt = [
        call("add", r#"{"text": 7}"#),
        call("add", r#"{"text": "milk"}"#),
        call("dump", "{}"),
    ]
    .join("\n");
    let project = with_server(&format!(
        r#"
        prompt = '''{prompt}'''
        measure = "score"
        checks = [
          {{ mcp = "notes/add", times = 2 }},
          {{ mcp = "notes/add", ok = true, times = 1, contains = "milk" }},
          {{ mcp = "notes/add", ok = false, result = "is required" }},
          {{ mcp = "notes/dump", result = {{ contains = "middle" }} }},
          {{ within = {{ tool_errors = 1 }} }},
          {{ mcp = "notes/add", ok = true, contains = "7" }},
          {{ mcp = "notes/add", result = {{ contains = "eggs" }} }},
          {{ within = {{ tool_errors = 0 }} }},
        ]"#
    ));

    let attempt = first_attempt(&project);

    let expected = [
        "pass", "pass", "pass", "pass", "pass", "fail", "fail", "fail",
    ];
    assert_eq!(outcomes(&attempt), expected, "{attempt:#}");
    assert_eq!(attempt["servers"][0]["version"], "1.2.3");
    assert_eq!(tool(&attempt, "dump")["result_bytes"], 400_006);
    project
        .evalctl(&["show", "latest"])
        .expect_stdout("add: 2 calls, 1 error")
        .expect_stdout("add failed once: text is required")
        .expect_stdout("add got arguments that break its schema once: at '/text'")
        .expect_stdout("never called: all (");
    let shown = project.evalctl(&["show", "latest", "1", "--json"]).json();
    assert_eq!(
        shown["servers"][0]["calls"][1]["arguments"],
        json!({ "text": "milk" })
    );
    assert_eq!(
        shown["servers"][0]["definitions"]["tools"][3]["name"],
        "dump"
    );
    project
        .evalctl(&[
            "query",
            "SELECT 'failed ' || errors FROM tool_calls WHERE tool = 'add'",
        ])
        .expect_stdout("failed 1");

    let rescored = project.evalctl(&["rescore", "latest", "--json"]).json();
    assert_eq!(outcomes(&rescored["attempts"][0]), expected, "{rescored:#}");
}

#[test]
fn a_tool_that_no_server_lists_is_an_error_before_any_agent_runs() {
    let project = with_server("prompt = 'ping'\nchecks = [{ mcp = 'notes/dumb', not = true }]");

    let attempt = first_attempt(&project);

    assert_eq!(
        (&attempt["outcome"], attempt.get("turns")),
        (&json!("error"), None)
    );
    let reason = attempt["reason"].as_str().unwrap();
    for part in ["a.eval.toml:3", "lists no tool `dumb`", "`dump`"] {
        assert!(reason.contains(part), "{reason}");
    }
}

#[test]
fn a_crash_is_named_and_its_log_is_kept() {
    let project = with_server(&format!(
        "prompt = '''{}'''\nchecks = [{{ reply = 'milk' }}]",
        call("crash", "{}")
    ));

    let attempt = first_attempt(&project);

    let exit = "exited with 1: fatal, the database is gone";
    assert_eq!(attempt["outcome"], "fail");
    assert!(
        attempt["reason"].as_str().unwrap().contains(exit),
        "{attempt}"
    );
    assert_eq!(tool(&attempt, "crash")["errors"], 1);
    project
        .evalctl(&["show", "latest"])
        .expect_stdout(&format!("once it {exit}"));
    project
        .evalctl(&["show", "latest", "1", "--logs"])
        .expect_stdout("called crash");
}

#[test]
fn a_failure_to_start_quotes_its_cause_however_much_follows_it() {
    let project = with_server("prompt = 'ping'\nchecks = [{ reply = 'a' }]");
    let noise = "import sys\nsys.exit('Cannot find left-out-package\\n' + 'at some frame\\n' * 30 + 'Node.js')";
    project.write("server/notes.py", noise);

    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stdout("Cannot find left-out-package");
}

#[test]
fn reading_a_resource_or_fetching_a_prompt_is_use() {
    for (request, count) in [
        (r#"resources/read {"uri": "notes://all"}"#, "reads"),
        (r#"prompts/get {"name": "all"}"#, "prompts"),
    ] {
        let attempt = first_attempt(&with_server(&format!(
            "prompt = '{request}'\nchecks = [{{ mcp = 'notes' }}, {{ mcp = 'notes/all', not = true }}]"
        )));

        assert_eq!(attempt["outcome"], "pass", "{attempt}");
        assert_eq!(attempt["servers"][0][count], 1);
        assert_eq!(attempt["exposure"][0]["used"], "yes");
    }
}

#[test]
fn a_server_lasts_the_conversation_and_is_greeted_once() {
    let [milk, eggs] =
        ["milk", "eggs"].map(|note| call("add", &format!(r#"{{"text": "{note}"}}"#)));
    let project = with_server(&format!(
        r#"
        [[turns]]
        prompt = '{milk}'
        checks = [{{ mcp = "notes/add", times = 1 }}]
        [[turns]]
        prompt = '{eggs}'
        checks = [
          {{ mcp = "notes/add", times = 1, result = '["milk", "eggs"]' }},
          {{ reply = '"id":1,' }},
        ]"#
    ));

    let attempt = first_attempt(&project);

    assert_eq!(attempt["outcome"], "pass", "{attempt:#}");
    assert_eq!(attempt["servers"][0].get("exits"), None);
}

#[test]
fn a_stateless_call_that_takes_two_rounds_is_one_call() {
    let meta = r#""_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}"#;
    let project = project(&format!(
        r#"
        environment.mcp.notes = {{ command = 'python3', args = ['server/notes.py'], env = {{ STATELESS = '1' }} }}
        prompt = '''
        tools/call {{"name": "all", {meta}}}
        tools/call {{"name": "all", "inputResponses": {{}}, {meta}}}'''
        checks = [{{ mcp = "notes/all", times = 1, ok = true }}, {{ within = {{ tool_errors = 0 }} }}]"#
    ));

    let attempt = first_attempt(&project);

    assert_eq!(attempt["outcome"], "pass", "{attempt:#}");
    let server = &attempt["servers"][0];
    assert_eq!(
        (&server["protocol"], &server["version"]),
        (&json!("2026-07-28"), &json!("1.2.3"))
    );
}

#[test]
fn a_solution_calls_tools_with_the_cases_own_values() {
    let project = with_server(
        r#"
        prompt = "Note down {item}."
        cases = [{ vars = { item = "milk" } }]
        solution.calls = [{ mcp = "notes/add", arguments = { text = "{item}" } }, { mcp = "notes/all" }]
        checks = [{ mcp = "notes/all", result = "milk" }]"#,
    );

    project
        .evalctl(&["run", "--harness", "solution"])
        .expect_exit(0);
}

#[test]
fn a_secret_that_a_server_echoes_is_in_no_stored_file() {
    let secret = "made-up-5e1c9a7b3d2f4680";
    let mut project = with_server(
        "environment.secrets.TOKEN = {}\nprompt = 'ping'\nchecks = [{ mcp = 'notes' }]",
    );
    project.set_variable("TOKEN", secret).write(
        "server/notes.py",
        super::NOTES
            .replace("json.dumps(NOTES)", "os.environ['TOKEN']")
            .replace("\"called\"", "os.environ['TOKEN']"),
    );
    let eval = project
        .read("a.eval.toml")
        .replace("ping", &call("all", "{}"));
    project.write("a.eval.toml", eval);

    assert_eq!(first_attempt(&project)["outcome"], "pass");

    for entry in walkdir::WalkDir::new(project.root().join(".evalctl")) {
        let content = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains(secret));
    }
}
