//! `services`: commands in the sandbox.

use crate::run::{attempts, blob, shell_project};

const SERVER: &str =
    "echo booting; echo up > started.txt; sleep 0.3; touch \"$HOME/ready\"; exec sleep 600";

#[test]
fn a_services_log_is_kept_when_the_attempt_fails() {
    let service = format!("db = {{ run = {SERVER:?}, ready = 'test -f \"$HOME/ready\"' }}");
    let project = shell_project(&format!(
        "prompt = 'true'\nchecks = [{{ run = 'false' }}]\n[environment.services]\n{service}"
    ));
    let record = project.evalctl(&["run", "--json"]).expect_exit(1).json();
    let log = &attempts(&record)[0]["logs"][0];
    assert_eq!(
        (
            log["name"].as_str(),
            blob(&project, &record, &log["content"]).trim()
        ),
        (Some("service db"), "booting")
    );
}

#[test]
fn a_service_that_never_comes_up_is_an_error_with_its_last_words() {
    for (service, words) in [
        (
            "run = 'echo no such table >&2; exit 3', ready = 'false'",
            "it exited with 3",
        ),
        (
            "run = 'echo no such table; sleep 600', ready = 'sleep 1; false', timeout = '2s'",
            "after 2s",
        ),
    ] {
        let eval = format!(
            "prompt = 'true'\nchecks = [{{ run = 'true' }}]\nenvironment.services.db = {{ {service} }}"
        );
        let record = shell_project(&eval)
            .evalctl(&["run", "--json", "--retries", "0"])
            .expect_exit(2)
            .json();
        let attempt = &attempts(&record)[0];
        let reason = attempts(&record)[0]["reason"].as_str().unwrap();
        assert!(
            attempt["cause"] == "setup"
                && reason.contains(words)
                && reason.contains("no such table"),
            "{attempt:#}"
        );
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn a_service_is_ready_before_the_agent_and_outlives_it() {
        let project = shell_project(
            r#"
prompt = "curl -fsS localhost:8000/started.txt > seen.txt"
checks = [{ http = "http://localhost:8000/seen.txt", contains = "up" }, { changed = ["seen.txt"], only = true }]

[environment.services]
web = { run = "echo up > started.txt; sleep 0.3; python -m http.server 8000", ready = "http://localhost:8000/" }
"#,
        );
        let record = project
            .evalctl(&["run", "--json", "--sandbox", "docker"])
            .expect_exit(0)
            .json();
        assert!(attempts(&record)[0]["logs"].is_null());
    }
}
