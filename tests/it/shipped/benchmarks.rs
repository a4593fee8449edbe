//! SkillsBench's tasks, and the parts of Harbor's that need more than one container.

use evalctl_spec::{Filter, ImageSource};

use super::*;
use crate::run::column;

const IMAGE: &str = "FROM debian:bookworm-slim\nWORKDIR /app\n";

/// A verifier that gives 1 if `test` holds.
fn verifier(test: &str) -> String {
    format!("#!/bin/bash\nif {test}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n")
}

fn harbor_task(settings: &str, solution: &str, test: &str) -> Project {
    let project = Project::new();
    project
        .write("evalctl.toml", "retries = 0\nharness = ['solution']")
        .write("t/task.toml", settings)
        .write("t/instruction.md", "Do it.")
        .write("t/environment/Dockerfile", IMAGE)
        .write("t/solution/solve.sh", format!("#!/bin/bash\n{solution}\n"))
        .write("t/tests/test.sh", verifier(test));
    project
}

fn load(project: &Project) -> anyhow::Result<evalctl_spec::Loaded> {
    evalctl_spec::load(
        &[project.root()],
        None,
        &Filter::default(),
        &Default::default(),
    )
}

fn assert_passes(project: &Project, more: &[&str]) -> Value {
    let record = project.evalctl(&[&["run", "--json"], more].concat()).json();
    assert_eq!(record["attempts"][0]["outcome"], "pass", "{record:#}");
    record
}

#[test]
fn a_task_that_never_copies_its_skills_has_one_image_for_both_arms() {
    let project = harbor_task("", "", "true");
    project.write("t/environment/skills/tips/SKILL.md", skill("tips", SECRET));
    project.append("t/environment/Dockerfile", "COPY . /app\n");
    let eval = load(&project).unwrap().evals.remove(0);
    let ImageSource::Dockerfile(build) = &eval.control.image else {
        panic!()
    };
    assert_eq!(
        Vec::from_iter(build.context.files().map(|(path, _)| path)),
        ["Dockerfile"]
    );
    assert_eq!(eval.variants[0].image.hash(), eval.control.image.hash());
    assert_eq!(eval.variants[0].skills[0].name, "tips");
}

#[test]
fn a_document_that_needs_more_than_one_agent_or_a_judge_is_refused_by_name() {
    let project = harbor_task("", "", "true");
    project.write("t/task.md", "---\nscenes: [{name: plan}]\n---\nDo it.");
    assert!(format!("{:#}", load(&project).unwrap_err()).contains("`scenes` in a task"));
    project.write("t/task.md", "---\nagent: {timeout_sec: 9}\n---\nDo it.");
    project.write(
        "t/verifier/verifier.md",
        "---\nverifier: {strategies: {a: {type: llm-judge}}}\n---",
    );
    assert!(format!("{:#}", load(&project).unwrap_err()).contains("other than `test.sh`"));
}

mod with_engine {
    use super::*;
    use crate::gateway::server::{Server, reply};

    #[test]
    fn a_task_md_runs_and_only_the_variant_has_its_skills_in_its_image() {
        let project = Project::new();
        let copies = "COPY skills /opt/skills\nCOPY skills/tips/run.sh /opt/run.sh\n";
        let document = "---\nsandbox: {cpus: 1, env: {WORD: given}}\n---\n\n## prompt\n\nDo it.\n";
        project
            .write("t/task.md", document)
            .write("t/environment/Dockerfile", format!("{IMAGE}{copies}"))
            .write("t/environment/skills/tips/SKILL.md", skill("tips", SECRET))
            .write("t/environment/skills/tips/run.sh", "echo quokka")
            .write(
                "t/oracle/solve.sh",
                "#!/bin/bash\ntest -d /oracle && grep -r quokka /opt/skills /opt/run.sh > $WORD",
            )
            .write(
                "t/verifier/test.sh",
                verifier("test -s given -a -d /verifier"),
            );
        let record = project
            .evalctl(&["run", "--json", "--harness", "solution"])
            .json();
        assert_eq!(column(&record, "environment"), ["control", "with-skills"]);
        assert_eq!(record["evals"][0]["cases"][0]["prompts"][0], "Do it.");
        assert_full_lift(&record);
    }

    #[test]
    fn a_separate_verifier_gets_the_artifacts_and_nothing_else() {
        let settings = "artifacts = ['/app/one', { source = '/app/out', exclude = ['*.tmp'] }]\n\
                        [verifier]\nenvironment_mode = 'separate'\ncollect = [{ command = 'date > /logs/artifacts/log' }]";
        let work = "mkdir -p out/deep /logs/artifacts; touch one other out/deep/two out/deep/x.tmp";
        let arrived = "test -f /app/one -a -f /app/out/deep/two -a -s /logs/artifacts/log";
        let test = format!("{arrived} -a ! -e /app/other -a ! -e /app/out/deep/x.tmp");
        let project = harbor_task(settings, work, &test);
        assert_passes(&project, &[]);

        project.write(
            "t/tests/Dockerfile",
            format!("{IMAGE}COPY . /tests\nRUN touch /own\n"),
        );
        project.write("t/tests/test.sh", verifier(&format!("{test} -a -f /own")));
        assert_passes(&project, &[]);
        assert_eq!(
            column(
                &project.evalctl(&["rescore", "latest", "--json"]).json(),
                "outcome"
            ),
            ["pass"]
        );
        assert_eq!(
            column(
                &project
                    .evalctl(&["run", "--json", "--harness", "none"])
                    .json(),
                "outcome"
            ),
            ["fail"]
        );
    }

    #[test]
    fn the_score_is_the_mean_over_the_steps_that_ran() {
        let steps = "steps = [{ name = 'a' }, { name = 'b', min_reward = 0.9 }, { name = 'c' }]";
        let project = harbor_task(steps, "true", "true");
        for step in ["a", "b", "c"] {
            project.write(&format!("t/steps/{step}/instruction.md"), "Go on.");
        }
        project.write(
            "t/steps/b/tests/test.sh",
            "#!/bin/sh\necho 0.5 > /logs/verifier/reward.txt",
        );
        let attempt = project.evalctl(&["run", "--json"]).json()["attempts"][0].take();
        assert_eq!(
            (attempt["outcome"].as_str(), attempt["score"].as_f64()),
            (Some("fail"), Some(0.75))
        );
    }

    #[test]
    fn the_settings_of_main_hold_and_so_do_the_names_that_it_adds() {
        let solution = "grep -q shop.test <<< \"$no_proxy\" && cat /data/seed /built > made && echo $FROM_FILE >> made";
        let project = harbor_task(
            "",
            solution,
            "test \"$(cat made)\" = \"$(printf 'one\\ntwo\\nthree')\"",
        );
        let main = "build: {context: ., args: {WORD: two}}, env_file: main.env, mem_limit: 512m, \
                    volumes: ['./data:/data:ro', '${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}'], \
                    command: [sh, -c, 'echo 127.0.0.1 shop.test >> /etc/hosts; sleep 999']";
        project
            .write(
                "t/environment/docker-compose.yaml",
                format!("services:\n  main: {{{main}}}\n"),
            )
            .append(
                "t/environment/Dockerfile",
                "ARG WORD\nRUN echo $WORD > /built\n",
            )
            .write("t/environment/data/seed", "one\n")
            .write("t/environment/main.env", "FROM_FILE=three\n");
        let record = assert_passes(&project, &[]);
        assert_eq!(
            record["evals"][0]["environments"][0]["limits"]["memory_bytes"],
            512 << 20
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_sidecar_has_the_tasks_network_and_a_secret_that_it_never_holds() {
        let allowed =
            Server::https("127.0.0.1", "127.0.0.1", |_, _| reply(200, &[], "welcome")).await;
        let mut project = harbor_task(
            "[environment]\nnetwork_mode = 'no-network'",
            "test -z \"$HELPER_KEY\" && touch made",
            "test -f made",
        );
        // The listener is on the host's loopback, which only the gateway can reach.
        let script = format!(
            r#"get() {{ curl -si --noproxy '' -H "Authorization: Bearer $HELPER_KEY" "$1"; }}
            get https://127.0.0.1:{port}/ | grep -q welcome && get http://other.invalid/ | grep -q ' 403 ' &&
              test "${{HELPER_KEY#made-up}}" = "$HELPER_KEY" && touch /ready
            sleep 999"#,
            port = allowed.port
        );
        let helper = "build: helper, environment: ['HELPER_KEY=${HELPER_KEY}'], \
                      volumes: ['./helper.sh:/helper.sh'], command: [bash, /helper.sh], \
                      healthcheck: {test: 'test -f /ready', interval: 1s, retries: 10}";
        let with_curl =
            "RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends curl";
        let roots = project.home().join("roots.pem");
        let of_host = std::env::var("SSL_CERT_FILE").map(std::fs::read_to_string);
        std::fs::write(
            &roots,
            of_host.map_or(String::new(), Result::unwrap) + &allowed.ca_pem,
        )
        .unwrap();
        project.set_variable("SSL_CERT_FILE", roots.to_str().unwrap());
        project
            .append("evalctl.toml", "\ndocker.build_network = 'host'")
            .write(
                "t/environment/helper/Dockerfile",
                format!("{IMAGE}{with_curl}"),
            );
        project.write("t/environment/helper.sh", script).write(
            "t/environment/docker-compose.yaml",
            format!("services:\n  helper: {{{helper}}}\n"),
        );
        project.set_variable("HELPER_KEY", "made-up-helper-key-4417");
        project
            .evalctl(&["run"])
            .expect_exit(2)
            .expect_stderr("HELPER_KEY");

        let consent = format!("HELPER_KEY=127.0.0.1:{}", allowed.port);
        assert_passes(&project, &["--consent", &consent]);
        assert_eq!(
            allowed.seen()[0].headers()["authorization"],
            "Bearer made-up-helper-key-4417"
        );
    }
}
