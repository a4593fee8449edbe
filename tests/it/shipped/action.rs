//! The steps of the GitHub Action, as `action.yml` has them, with a stand-in for GitHub's API.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::pull_requests::{break_half, repository};
use super::*;
use crate::gateway::server::{Server, reply};
use crate::support::repo_path;

/// It pages its comments as GitHub does. With the token `read-only`, it refuses to write.
async fn github(comments: Arc<Mutex<Vec<Value>>>) -> Server {
    Server::http(move |request, _| {
        let mut comments = comments.lock().unwrap();
        let path = request.uri().to_string();
        let path = path.strip_prefix("/repos/team/skills/issues/").unwrap();
        if let Some(page) = path.strip_prefix("7/comments?per_page=100&page=") {
            let page = comments.chunks(100).nth(page.parse::<usize>().unwrap() - 1);
            return reply(200, &[], json!(page.unwrap_or_default()).to_string());
        }
        if request.headers()["authorization"] != "Bearer made-up" {
            return reply(403, &[], "{}");
        }
        let body = serde_json::from_slice::<Value>(request.body()).unwrap()["body"].take();
        match (request.method().as_str(), path.strip_prefix("comments/")) {
            ("PATCH", Some(id)) => comments[id.parse::<usize>().unwrap()]["body"] = body,
            ("POST", None) => {
                let id = comments.len();
                comments.push(json!({ "id": id, "body": body, "user": { "type": "Bot" } }));
            }
            other => panic!("{other:?}"),
        }
        reply(200, &[], "{}")
    })
    .await
}

/// Runs each `run:` step of the action in order, as on a runner whose cache holds the binary. It gives
/// the last exit code, and the job's summary.
fn run_action(project: &Project, api: &Server, token: &str) -> (i32, String) {
    let temp = project.home().join("runner");
    let _ = std::fs::remove_dir_all(&temp);
    std::fs::create_dir_all(temp.join("evalctl/bin")).unwrap();
    std::os::unix::fs::symlink(
        env!("CARGO_BIN_EXE_evalctl"),
        temp.join("evalctl/bin/evalctl"),
    )
    .unwrap();
    std::fs::write(temp.join("event"), r#"{"pull_request": {"number": 7}}"#).unwrap();
    let read = |name| std::fs::read_to_string(temp.join(name)).unwrap_or_default();

    let action = std::fs::read_to_string(repo_path("action.yml")).unwrap();
    let mut code = 0;
    for line in action
        .lines()
        .filter_map(|line| line.trim().strip_prefix("run: "))
    {
        assert_eq!(code, 0, "a step before `{line}` failed");
        let outputs = read("output");
        let exit_code = outputs
            .lines()
            .find_map(|line| line.strip_prefix("exit-code="));
        let variables = [
            ("GITHUB_API_URL", api.origin()),
            ("GITHUB_REPOSITORY", "team/skills".into()),
            ("GITHUB_JOB", "evals".into()),
            ("INPUT_PATHS", String::new()),
            ("INPUT_ARGS", String::new()),
            ("INPUT_AGAINST", "main".into()),
            ("INPUT_BUDGET_USD", "10".into()),
            ("INPUT_WORKING_DIRECTORY", ".".into()),
            ("INPUT_GITHUB_TOKEN", token.into()),
            ("EXIT_CODE", exit_code.unwrap_or_default().into()),
        ];
        let paths = [
            ("GITHUB_ACTION_PATH", repo_path("")),
            ("RUNNER_TEMP", temp.clone()),
            ("GITHUB_EVENT_PATH", temp.join("event")),
            ("GITHUB_OUTPUT", temp.join("output")),
            ("GITHUB_PATH", temp.join("path")),
            ("GITHUB_STEP_SUMMARY", temp.join("summary")),
        ];
        let mut step = project.program("bash");
        step.args(["-e", "-c", line]).envs(variables).envs(paths);
        code = step.status().unwrap().code().unwrap();
    }
    (code, read("summary"))
}

#[tokio::test(flavor = "multi_thread")]
async fn it_gates_a_pull_request_and_keeps_one_comment() {
    let comments = Arc::new(Mutex::new(Vec::new()));
    let api = github(comments.clone()).await;
    let project = repository();
    let run = || run_action(&project, &api, "made-up");
    let last_body = || {
        comments.lock().unwrap().last().unwrap()["body"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    let (code, summary) = run();
    assert_eq!(code, 0);
    assert!(
        summary.contains("nothing ran") && last_body().contains("nothing ran"),
        "{summary}"
    );

    // Strangers have copied the comment, and pushed it on to the second page.
    let own = comments.lock().unwrap().remove(0);
    let copy = json!({ "id": 0, "body": own["body"], "user": { "type": "User" }, "author_association": "NONE" });
    comments.lock().unwrap().extend(vec![copy; 100]);
    comments
        .lock()
        .unwrap()
        .push(json!({ "id": 100, "body": own["body"], "user": own["user"] }));
    break_half(&project);

    let (code, summary) = run();
    assert_eq!(code, 1);
    assert!(
        summary.contains("broke 3 cases") && last_body().contains("broke 3 cases"),
        "{summary}"
    );
    assert_eq!(comments.lock().unwrap().len(), 101);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_keys_it_runs_the_free_checks_and_says_so() {
    let api = github(Arc::default()).await;
    let mut project = repository();
    project.write("evalctl.toml", "harness = ['claude-code:claude-sonnet-5']");
    commit(&project);
    break_half(&project);
    // A secret that a fork may not have arrives as an empty variable.
    project.set_variable("ANTHROPIC_API_KEY", "");

    let (code, summary) = run_action(&project, &api, "read-only");
    assert_eq!(code, 0);
    assert!(
        summary.contains("only the free checks") && summary.contains("ANTHROPIC_API_KEY"),
        "{summary}"
    );

    project.write("skills/two/SKILL.md", "No front matter.");
    let (code, summary) = run_action(&project, &api, "read-only");
    assert_eq!(code, 2, "{summary}");
}
