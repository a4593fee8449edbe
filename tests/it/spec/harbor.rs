//! Harbor tasks.

use std::time::Duration;

use evalctl_spec::{CheckKind, ImageSource, McpTransport, Phase, RewardCheck};
use serde_json::json;

use super::*;
use crate::support::repo_path;

fn add_task(project: &Project, folder: &str, toml: &str) {
    project
        .write(&format!("{folder}/task.toml"), toml)
        .write(&format!("{folder}/instruction.md"), "Do it.\n");
    project.write(
        &format!("{folder}/environment/Dockerfile"),
        "FROM debian:bookworm-slim\n",
    );
    project.write(
        &format!("{folder}/tests/test.sh"),
        "#!/bin/bash\r\necho 1 > /logs/verifier/reward.txt\r\n",
    );
}

fn task(toml: &str) -> Project {
    let project = project();
    add_task(&project, "task", toml);
    project
}

fn reward(eval: &Eval, turn: usize) -> &RewardCheck {
    match &eval.cases[0].turns[turn].checks[0].kind {
        CheckKind::Reward(reward) => reward,
        other => panic!("{other:?}"),
    }
}

#[test]
fn steps_become_turns() {
    let loaded = spec::load(
        &[repo_path("tests/it/spec/fixtures/ledger")],
        None,
        &Filter::default(),
        &Default::default(),
    )
    .unwrap();
    let eval = &loaded.evals[0];
    let turns = &loaded.evals[0].cases[0].turns;
    assert_eq!(
        (eval.name.as_str(), eval.settings.timeout),
        ("evalctl/ledger", Some(Duration::from_secs(240)))
    );
    assert_eq!(prompt(&turns[0]), "Start ledger.txt with the currency.\n");
    assert_eq!(
        turns
            .iter()
            .map(|turn| turn.prelude.commands.len())
            .collect::<Vec<_>>(),
        [1, 2, 0, 0]
    );
    assert!(!turns[0].new_conversation && turns[1].new_conversation);
    assert_eq!(paths(&reward(eval, 1).files), ["reward.sh", "test.sh"]);
    assert_eq!(
        reward(eval, 1).min_reward,
        [("format".into(), 1.0), ("reward".into(), 0.5)].into()
    );
}

#[test]
fn the_environment_is_honoured() {
    let project = task(
        r#"
[agent]
user = 1000
network_mode = "allowlist"
allowed_hosts = ["*.example.com"]
[verifier]
timeout_sec = 30.5
env = { GRADER_KEY = "${TASK_GRADER_KEY}" }
[environment]
memory = "4G"
cpus = 1
allow_internet = false
skills_dir = "/skills"
env = { REGION = "${TASK_REGION:-north}" }
mcp_servers = [{ name = "files", url = "http://files:8000/sse" }]
"#,
    );
    project
        .write("task/environment/Dockerfile", "FROM x\nCOPY kit /skills\n")
        .write("task/environment/kit/s/SKILL.md", skill("s"));
    project.write(
        "task/environment/docker-compose.yaml",
        "services: {main: {depends_on: [files], environment: [A=1]}, files: {image: x}}",
    );
    project
        .write("task/tests/.harborignore", "*.bak\n")
        .write("task/tests/old.bak", "");
    let eval = only_eval(&project);
    let control = &eval.control;
    assert_eq!(
        (control.limits.memory, control.user.as_deref()),
        (Some(4 << 30), Some("1000"))
    );
    assert_eq!(
        (&*control.allow[0], control.checks_allow.as_deref()),
        ("*.example.com", Some(&[][..]))
    );
    assert_eq!(
        (
            &*control.env["REGION"],
            &*control.env["A"],
            &*control.skills[0].name
        ),
        ("north", "1", "s")
    );
    assert_eq!(
        (
            &*control.secrets[0].from_env,
            &control.secrets[0].phases[..]
        ),
        ("TASK_GRADER_KEY", &[Phase::Checks][..])
    );
    assert!(matches!(
        control.mcp[0].transport,
        McpTransport::Http { sse: true, .. }
    ));
    assert_eq!(control.compose.as_ref().unwrap().services, ["files"]);
    let verifier = reward(&eval, 0);
    assert_eq!(
        (verifier.user.as_deref(), verifier.timeout),
        (Some("root"), Duration::from_millis(30_500))
    );
    assert!(
        verifier.files.get("old.bak").is_none()
            && !verifier.files.file("test.sh").unwrap().contains(&b'\r')
    );
}

#[test]
fn a_named_image_gets_the_environment_folder_as_its_workspace() {
    let project = task("[environment]\ndocker_image = \"python:3.13\"");
    std::fs::remove_file(project.root().join("task/environment/Dockerfile")).unwrap();
    let control = only_eval(project.write("task/environment/data.csv", "")).control;
    assert!(matches!(control.image, ImageSource::Named(name) if name == "python:3.13"));
    assert_eq!(
        (paths(&control.workspace), &*control.allow[0]),
        (vec!["data.csv"], "*")
    );
}

#[test]
fn what_harbor_refuses_or_we_cannot_honour_is_named() {
    let refused = [
        ("[task]\nname = \"plain\"", "must be `org/name`"),
        (
            "[environment]\nmemory = \"1G\"\nmemory_mb = 512",
            "disagree",
        ),
        (
            "[environment]\nallowed_hosts = [\"a.test\"]",
            "needs network_mode",
        ),
        ("[environment]\ngpus = 1", "does not support GPUs"),
        (
            "[environment]\nos = \"windows\"",
            "does not support Windows",
        ),
        (
            "[verifier]\nenvironment_mode = \"shared\"\nenvironment = { cpus = 1 }",
            "a shared verifier cannot have an environment",
        ),
        ("[[steps]]\nname = \"one\"", "`steps/one` is missing"),
    ];
    for (toml, expected) in refused {
        assert_lines(&errors(&task(toml), &["task"]), &[expected]);
    }
    let idle = task("artifacts = [\"/a\"]\n[environment]\nstorage_mb = 9\nimage = \"x\"");
    assert_lines(
        &warnings(&idle, &["task/task.toml"]),
        &[
            "`artifacts` has no effect",
            "`storage_mb` has no",
            "`image` in [environment]",
        ],
    );
}

#[test]
fn a_folder_of_tasks_takes_the_projects_variants_and_skips_what_cannot_run() {
    let project = project();
    project
        .write("evalctl.toml", "[variants.with-skill]\nskills = [\"s\"]")
        .write("s/SKILL.md", skill("s"));
    add_task(&project, "bench/a", "[metadata]\ndifficulty = \"easy\"");
    add_task(&project, "bench/deep/b", "");
    add_task(&project, "bench/gpu", "[environment]\ngpus = 1");
    let evals = load(&project, "bench").evals;
    let described = evals.iter().map(|eval| {
        format!(
            "{} {:?} {}",
            eval.name, eval.tags, eval.variants[0].skills[0].name
        )
    });
    assert_eq!(described.collect::<Vec<_>>(), ["a [\"easy\"] s", "b [] s"]);
    assert_lines(
        &warnings(&project, &["bench"]),
        &["GPUs or TPUs, so `gpu` is left out"],
    );
    assert_lines(
        &errors(&project, &["bench", "--filter", "gpu"]),
        &["does not support GPUs"],
    );

    project.write("bench/a/environment/kit/s/SKILL.md", skill("s"));
    assert_lines(
        &errors(&project, &["bench"]),
        &["the control already holds the skill `s`"],
    );
}

fn with_main(toml: &str, main: Value) -> Project {
    let project = task(toml);
    let compose = json!({ "services": { "main": main } });
    project.write("task/environment/docker-compose.yaml", compose.to_string());
    project
}

/// `docker compose config` gives each of these the same value.
#[test]
fn variables_on_main_are_filled_as_compose_fills_them() {
    let toml = "environment.env = { OWN = 'own', EMPTY = '' }";
    for (written, filled) in [
        ("db:${TASK_UNSET:-5432}/app", "db:5432/app"),
        ("pa$$word $ $${OWN}", "pa$word $ ${OWN}"),
        ("$OWN/${OWN}s", "own/owns"),
        ("${EMPTY-a}|${EMPTY:-b}|${EMPTY+c}|${EMPTY:+d}", "|b|c|"),
        ("${TASK_UNSET:-${OWN:?set it}}", "own"),
        ("${FILED}", "from a file"),
    ] {
        let project = with_main(
            toml,
            json!({ "environment": { "A": written, "OWN": "lost" } }),
        );
        project.write("task/environment/.env", "FILED='from a file'");
        let env = only_eval(&project).control.env;
        assert_eq!((&*env["A"], &*env["OWN"]), (filled, "own"));
    }
    for listed in [
        json!(["A=${TASK_KEY:?set it}"]),
        json!({ "A": "$TASK_KEY" }),
        json!({ "TASK_KEY": null }),
    ] {
        let control = only_eval(&with_main("", json!({ "environment": listed }))).control;
        assert!(control.env.is_empty() && control.secrets[0].from_env == "TASK_KEY");
    }
}

#[test]
fn main_sets_the_working_folder_and_what_would_change_its_image_is_named() {
    let main =
        json!({ "working_dir": "/srv", "build": ".", "command": ["sh", "-c", "sleep infinity"] });
    for (toml, workdir) in [("", "/srv"), ("environment.workdir = '/own'", "/own")] {
        let control = only_eval(&with_main(toml, main.clone())).control;
        assert_eq!(control.workdir.as_deref(), Some(workdir));
    }
    for (main, named) in [
        (
            json!({ "build": { "context": ".", "target": "test" } }),
            "this `build`",
        ),
        (
            json!({ "environment": ["URL=db://${TASK_KEY}@db"] }),
            "`TASK_KEY` as a part",
        ),
    ] {
        assert_lines(&errors(&with_main("", main), &["task"]), &[named]);
    }
}

#[test]
fn a_here_document_in_the_dockerfile_hides_no_skill() {
    for document in [
        "RUN cat > /q.sql <<END\nFROM users\nEND",
        "COPY <<-'E' /q.py\n\tfrom a import b\n\tE",
    ] {
        let project = task("environment.skills_dir = '/skills'");
        project
            .write(
                "task/environment/Dockerfile",
                format!("FROM x\nCOPY kit /skills\n{document}\n"),
            )
            .write("task/environment/kit/s/SKILL.md", skill("s"));
        assert_eq!(only_eval(&project).control.skills.len(), 1);
    }
}

mod with_engine {
    use super::*;

    #[test]
    fn work_that_stops_the_verifier_is_a_failure_and_a_boolean_is_a_reward() {
        let project = project();
        project.write("evalctl.toml", "retries = 0\nharnesses.a.command = 'true'");
        let verifiers = [
            (
                "#!/bin/bash\nset -e\ntest -f ok\necho 1 > /logs/verifier/reward.txt",
                "fail",
            ),
            (
                "#!/bin/bash\ncat score > /logs/verifier/reward.txt; true",
                "fail",
            ),
            (
                "#!/bin/bash\necho '{\"reward\": true}' > /logs/verifier/reward.json",
                "pass",
            ),
            ("#!/no/such/shell\n", "error"),
        ];
        for (index, (script, _)) in verifiers.iter().enumerate() {
            add_task(&project, &format!("tasks/t{index}"), "");
            project.write(&format!("tasks/t{index}/tests/test.sh"), script);
        }
        let record = project
            .evalctl(&["run", "tasks", "--harness", "a", "--json"])
            .json();
        let attempts = record["attempts"].as_array().unwrap();
        for (index, (script, outcome)) in verifiers.iter().enumerate() {
            let attempt = attempts
                .iter()
                .find(|attempt| attempt["eval"] == format!("t{index}"));
            assert_eq!(attempt.unwrap()["outcome"], *outcome, "{script}");
        }
    }

    /// Harbor 0.26.0 gives this task's oracle the same rewards, and stops at the same step.
    #[test]
    fn the_oracle_earns_what_it_earns_in_harbor() {
        let project = project();
        let copied = project
            .program("cp")
            .arg("-R")
            .arg(repo_path("tests/it/spec/fixtures/ledger"))
            .arg(".")
            .status();
        assert!(copied.unwrap().success());
        let record = project
            .evalctl(&["run", "ledger", "--harness", "solution", "--json"])
            .expect_exit(1)
            .json();
        let rewards: Vec<_> = record["attempts"][0]["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|check| &check["rewards"])
            .collect();
        assert_eq!(
            json!(rewards),
            json!([{ "reward": 1.0 }, { "format": 1.0, "reward": 0.5 }, { "reward": 0.25 }, null]),
            "{record:#}"
        );
    }

    #[test]
    fn a_health_check_that_the_agent_may_have_broken_is_a_failure() {
        let steps = "[[steps]]\nname = \"a\"\n[[steps]]\nname = \"b\"\nhealthcheck = { command = \"test -f made\", retries = 1 }";
        let project = task(steps);
        project
            .write("task/steps/a/instruction.md", "Make it.")
            .write("task/steps/b/instruction.md", "Use it.");
        let run = || project.evalctl(&["run", "task", "--harness", "none", "--retries", "0"]);
        run()
            .expect_exit(1)
            .expect_stdout("the health check failed");
        project.append(
            "task/task.toml",
            "[environment.healthcheck]\ncommand = \"false\"\nretries = 2\ninterval_sec = 0",
        );
        run()
            .expect_exit(2)
            .expect_stdout("the health check failed");
    }

    #[test]
    fn a_host_variable_needs_consent_and_reaches_only_its_phase() {
        let mut project = task("[verifier.env]\nKEY = \"${TASK_KEY}\"");
        project
            .set_variable("TASK_KEY", "made-up-value-0123")
            .write("task/solution/solve.sh", "echo \"${KEY:-none}\" > seen");
        project.write(
            "task/tests/test.sh",
            "[ \"$(cat seen) ${#KEY}\" = 'none 18' ] && echo 1 > /logs/verifier/reward.txt",
        );
        let run = ["run", "task", "--harness", "solution"];
        project
            .evalctl(&run)
            .expect_exit(2)
            .expect_stderr("--consent 'TASK_KEY=sandbox'");
        project
            .evalctl(&[&run[..], &["--consent", "TASK_KEY=sandbox"]].concat())
            .expect_exit(0);
    }
}
