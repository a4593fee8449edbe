//! Engines that no test machine has, on a stand-in for their API.

use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::gateway::server::{Server, reply};
use crate::run::shell_project;
use crate::support::{Finished, Project};

const IMAGE: &str = "images.example.com/team/base:1";

/// A small Arm machine.
struct StandIn {
    server: Server,
    _runtime: tokio::runtime::Runtime,
}

impl StandIn {
    /// `before` is the image that it has before a pull, and `after` the one after.
    fn start(before: Value, after: Value) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let has_pulled = AtomicBool::new(false);
        let server = runtime.block_on(Server::http(move |request, _| {
            let is = |ending: &str| request.uri().path().ends_with(ending);
            let answer = if is("/version") {
                json!({ "ApiVersion": "1.45", "Version": "26.1.5", "Os": "linux", "Arch": "arm64" })
            } else if is("/info") {
                json!({ "NCPU": 4, "MemTotal": 2_u64 << 30 })
            } else if is("/images/create") {
                has_pulled.store(true, Ordering::SeqCst);
                json!({ "status": "Downloaded" })
            } else if is(&format!("{IMAGE}/json")) {
                if has_pulled.load(Ordering::SeqCst) {
                    after.clone()
                } else {
                    before.clone()
                }
            } else if is("/containers/json") {
                json!([{ "Id": "a", "Names": ["/a"], "State": "stopped", "Labels": {} }])
            } else if is("/networks") || is("/images/json") {
                json!([])
            } else if is("/volumes") {
                json!({ "Volumes": [] })
            } else {
                Value::Null
            };
            match answer {
                Value::Null => reply(404, &[], r#"{"message": "no such thing"}"#),
                answer => reply(200, &[], format!("{answer}\n")),
            }
        }));
        Self {
            server,
            _runtime: runtime,
        }
    }

    fn project(&self) -> Project {
        let mut project = shell_project(&format!(
            "prompt = 'true'\nretries = 0\nruns = 3\nenvironment.image = '{IMAGE}'\nchecks = [{{ run = 'true' }}]"
        ));
        let host = self.server.origin().replace("http:", "tcp:");
        project
            .set_variable("DOCKER_HOST", &host)
            .set_variable("DOCKER_CONFIG", "");
        project
    }

    /// The query of each call to a path with this ending.
    fn queries(&self, ending: &str) -> Vec<String> {
        let seen = self.server.seen();
        let calls = seen
            .iter()
            .filter(|call| call.uri().path().ends_with(ending));
        calls
            .map(|call| call.uri().query().unwrap_or_default().to_owned())
            .collect()
    }
}

fn run(project: &Project) -> Finished {
    project.evalctl(&["run", "--sandbox", "docker"])
}

fn image(arch: &str, created: &str) -> Value {
    let digest = "images.example.com/team/base@sha256:1";
    json!({ "Id": "sha256:1", "Architecture": arch, "Created": created, "RepoDigests": [digest] })
}

#[test]
fn a_platform_reaches_the_pull_and_the_container_though_the_store_names_no_architecture() {
    for by_variable in [true, false] {
        let now = jiff::Timestamp::now().to_string();
        let engine = StandIn::start(image("arm64", &now), image("", &now));
        let mut project = engine.project();
        if by_variable {
            project.set_variable("DOCKER_DEFAULT_PLATFORM", "linux/amd64");
        } else {
            project.append("evalctl.toml", "[docker]\nplatform = 'linux/amd64'");
        }
        run(&project).expect_stderr("1 at a time");
        for call in ["/images/create", "/containers/create"] {
            assert!(
                engine.queries(call)[0].contains("platform=linux%2Famd64"),
                "{call}"
            );
        }
    }
}

#[test]
fn a_tag_that_may_have_moved_is_pulled_again_and_then_shows_its_age() {
    let old = image("amd64", "2020-01-01T00:00:00Z");
    let engine = StandIn::start(old.clone(), old);
    let project = engine.project();
    run(&project).expect_stderr("pulling");
    run(&project).expect_stderr("as it was a moment ago");
    assert_eq!(engine.queries("/images/create").len(), 1);
}

#[test]
fn a_login_is_found_under_userprofile_and_a_failing_helper_is_quoted() {
    let engine = StandIn::start(Value::Null, Value::Null);
    let project = engine.project();
    let run_with = |config: Value| {
        project.write("../home/.docker/config.json", config.to_string());
        let mut command = project.command(&["run", "--sandbox", "docker"]);
        command
            .env_remove("HOME")
            .env("USERPROFILE", project.home());
        command.env("EVALCTL_CACHE_DIR", project.home().join("cache"));
        command.env(
            "PATH",
            format!("{}:/usr/bin:/bin", project.home().display()),
        );
        Finished::from(command.output().unwrap())
    };
    run_with(
        json!({ "auths": { "images.example.com": { "auth": BASE64_STANDARD.encode("me:made-up") } } }),
    );
    let seen = engine.server.seen();
    let login = seen
        .iter()
        .find_map(|call| call.headers().get("x-registry-auth"));
    let login = BASE64_STANDARD.decode(login.unwrap()).unwrap();
    assert!(String::from_utf8_lossy(&login).contains("made-up"));

    let helper = "../home/docker-credential-vault";
    project.write(
        helper,
        "#!/bin/sh\ncat >/dev/null; echo the keychain is locked; exit 1",
    );
    project
        .program("chmod")
        .args(["+x", helper])
        .status()
        .unwrap();
    run_with(json!({ "credsStore": "vault" })).expect_stderr("the keychain is locked");
}

#[test]
fn clean_takes_a_state_that_only_podman_has() {
    let engine = StandIn::start(Value::Null, Value::Null);
    let cleaned = engine
        .project()
        .evalctl(&["clean", "--json"])
        .expect_exit(0)
        .json();
    assert_eq!(cleaned["skipped"], json!([]));
}
