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
    )
    .unwrap();
    let eval = &loaded.evals[0];
    let turns = &loaded.evals[0].cases[0].turns;
    assert_eq!(
        (eval.name.as_str(), eval.settings.timeout),
        ("evalctl/ledger", Some(Duration::from_secs(240)))
    );
    assert_eq!(
        turns[0].prompt.as_deref(),
        Some("Start ledger.txt with the currency.\n")
    );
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
            "[verifier]\nenvironment_mode = \"separate\"",
            "a verifier in a separate environment",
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
        &["so this task is skipped"],
    );
    assert_lines(
        &errors(&project, &["bench", "--filter", "gpu"]),
        &["does not support GPUs"],
    );

    project.write("bench/a/environment/skills/s/SKILL.md", skill("s"));
    assert_lines(
        &errors(&project, &["bench"]),
        &["the control already holds the skill `s`"],
    );
}

mod with_engine {
    use super::*;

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
