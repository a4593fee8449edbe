//! The examples, with the real Claude Code and Codex in Docker. Only the model is scripted.

use std::path::Path;

use super::{Running, attempts, blob, column, docker, wait_until};
use crate::harness::provider::{KEY, Provider, Step, script};
use crate::support::Project;

const AGENTS: [&str; 2] = ["claude-code", "codex"];
const GREETING: &str = "Fair winds, NAME! The kettle is on.";

#[track_caller]
pub fn assert_in_no_file(folder: &Path, text: &str) {
    for entry in walkdir::WalkDir::new(folder)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let content = std::fs::read(entry.path()).unwrap();
        assert!(
            memchr::memmem::find(&content, text.as_bytes()).is_none(),
            "{text} is in {}",
            entry.path().display()
        );
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn the_provider_sees_the_real_key_and_the_skill_only_in_the_variant() {
        let write = |text: &str| vec![Step::shell(format!("echo '{text}' > greeting.txt"))];
        let greet = Step::If {
            request_has: GREETING.into(),
            then: write(&GREETING.replace("NAME", "World")),
            otherwise: write("Hello, World!"),
        };
        for agent in AGENTS {
            for (environment, has_skill) in [("control", false), ("with-skill", true)] {
                let mut project = Project::example("skill");
                let provider =
                    Provider::start(script().skill("house-greeting").turn([greet.clone()]))
                        .serve(&mut project);
                let finished = project.evalctl(&[
                    "run",
                    "--json",
                    "-vv",
                    "--runs",
                    "1",
                    "--harness",
                    agent,
                    "--env",
                    environment,
                ]);
                let finished = finished.expect_exit(i32::from(!has_skill));
                let (record, requests, sent) =
                    (finished.json(), provider.requests(), provider.tokens_sent());

                assert!(requests.iter().all(|request| request.key() == Some(KEY)));
                assert_eq!(
                    requests
                        .iter()
                        .any(|request| request.text().contains("house-greeting")),
                    has_skill,
                    "{agent}"
                );
                assert_eq!(
                    requests
                        .iter()
                        .any(|request| request.text().contains(GREETING)),
                    has_skill,
                    "{agent}"
                );
                let usage = &attempts(&record)[0]["usage"];
                assert_eq!(
                    [&usage["input"], &usage["cache_read"], &usage["output"]],
                    [sent.input, sent.cache_read, sent.output]
                );
                assert_eq!(
                    attempts(&record)[0]["exposure"][0]["used"] == "yes",
                    has_skill
                );
                assert!(!finished.all().contains(KEY));
                assert_in_no_file(&project.root(), KEY);
                assert_in_no_file(&project.home(), KEY);
            }
        }
    }

    #[test]
    fn a_rehearsal_needs_no_key_holds_two_turns_and_never_counts() {
        let project = Project::example("hello");
        let record = project
            .evalctl(&["run", "--json", "--rehearse"])
            .expect_exit(0)
            .json();

        assert_eq!(column(&record, "outcome"), ["pass", "pass"]);
        assert_eq!(
            (
                &record["rehearsal"],
                &record["usage"]["usd"],
                &record["tests"]["passed"]
            ),
            (&true.into(), &0.0.into(), &4.into())
        );
        for attempt in attempts(&record) {
            let transcript = blob(&project, &record, &attempt["transcript"]);
            let events: Vec<serde_json::Value> = transcript
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect();
            for turn in [1, 2] {
                assert!(
                    events
                        .iter()
                        .any(|event| event["turn"] == turn && event["command"].is_string()),
                    "{transcript}"
                );
            }
        }
        let counted = project
            .evalctl(&["query", "--json", "select count(*) as n from attempts"])
            .expect_exit(0);
        assert!(counted.stdout.contains("\"n\": 0"), "{}", counted.stdout);
    }

    #[test]
    fn the_second_turn_continues_the_first_and_every_token_is_counted() {
        let mut project = Project::example("hello");
        let write = |turn: &str| {
            let copy = |file: &str| {
                format!(
                    "cat > {file} <<'END'\n{}END\n",
                    project.read(&format!("evals/solutions/{turn}/{file}"))
                )
            };
            [Step::shell(copy("greet.py") + &copy("test_greet.py"))]
        };
        let script = script().turn(write("first")).turn(write("second"));
        let provider = Provider::start(script).serve(&mut project);
        let record = project.evalctl(&["run", "--json"]).expect_exit(0).json();

        let second_turns: Vec<_> = provider
            .requests()
            .iter()
            .map(|request| request.text())
            .filter(|text| text.contains("optional argument"))
            .collect();
        assert!(
            second_turns.len() >= 4
                && second_turns
                    .iter()
                    .all(|text| text.contains("Create greet.py"))
        );
        let usage = &record["usage"];
        let sent = provider.tokens_sent();
        assert_eq!(
            [&usage["input"], &usage["cache_read"], &usage["output"]],
            [sent.input, sent.cache_read, sent.output]
        );
    }

    #[test]
    fn the_key_is_nowhere_in_a_running_container() {
        for agent in AGENTS {
            let mut project = Project::example("skill");
            let wait = Step::shell("env > /tmp/ready; sleep 600");
            let _provider = Provider::start(script().turn([wait])).serve(&mut project);
            let mut running = Running::start(
                &project,
                &[
                    "run",
                    "--runs",
                    "1",
                    "--harness",
                    agent,
                    "--env",
                    "with-skill",
                ],
            );

            let is_ready = |id: &String| {
                project
                    .program("docker")
                    .args(["exec", id, "test", "-s", "/tmp/ready"])
                    .output()
                    .unwrap()
                    .status
                    .success()
            };
            let mut container = None;
            wait_until("the agent has run its command", || {
                container = running.containers().into_iter().find(is_ready);
                container.is_some()
            });
            let container = container.unwrap();

            // Every file that differs from the image, and every process of the agent's.
            let changed = docker(&project, &["diff", &container]);
            let files: Vec<_> = changed.lines().filter_map(|line| line.get(2..)).collect();
            let dump = "for f; do [ -f \"$f\" ] && cat \"$f\"; done; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true";
            let inside = docker(
                &project,
                &[
                    &["exec", "--user", "1000", &container, "sh", "-c", dump, "-"],
                    &files[..],
                ]
                .concat(),
            );
            assert!(
                inside.contains("_API_KEY=") && inside.contains("sleep"),
                "the search saw nothing"
            );
            for seen in [inside, docker(&project, &["inspect", &container])] {
                assert!(!seen.contains(KEY));
            }

            running.signal("INT");
            running.finish().expect_exit(130);
            assert_eq!(running.containers(), [""; 0]);
        }
    }
}
