//! A project's files alone reach nothing past the sandbox, and spend nothing without a bound.

use serde_json::{Value, json};

use crate::harness::provider::{Provider, script};
use crate::run::shell_project;
use crate::support::{Finished, Project, repo_path};

const TOUCH: &str = "prompt = 'touch MARK'\nchecks = [{ run = 'true' }]";
const USER_SETTINGS: &str = "../home/.config/evalctl/settings.toml";

/// Its agent leaves a mark outside its sandbox.
fn cloned() -> Project {
    let mut project = shell_project("");
    let mark = project.home().join("mark");
    project.write(
        "task.eval.toml",
        TOUCH.replace("MARK", mark.to_str().unwrap()),
    );
    project
        .set_variable("EVALCTL_TRUST", "")
        .set_variable("DOCKER_HOST", "unix:///nowhere.sock");
    project
}

fn has_run(project: &Project) -> bool {
    std::fs::remove_file(project.home().join("mark")).is_ok()
}

fn asks(project: &Project) -> Value {
    let plan = project.evalctl(&["run", "--dry-run", "--json", "--sandbox", "docker"]);
    plan.expect_exit(0).json()["asks"].take()
}

/// Runs evalctl at a terminal, and types `answer` if it asks.
fn at_a_terminal(project: &Project, answer: &str) -> Finished {
    let script = "import os, pty, sys
process, terminal = pty.fork()
if not process:
    os.execv(sys.argv[2], sys.argv[2:])
try:
    while text := os.read(terminal, 4096):
        os.write(1, text)
        if b'[y/N]' in text:
            os.write(terminal, sys.argv[1].encode() + b'\\n')
except OSError:
    pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))";
    let mut python = project.program("python3");
    python.args(["-c", script, answer, env!("CARGO_BIN_EXE_evalctl"), "run"]);
    python.output().unwrap().into()
}

#[test]
fn running_on_the_host_takes_a_flag_or_the_variable_and_never_a_file_of_the_project() {
    let mut project = cloned();
    project.write(".env", "EVALCTL_TRUST=1");
    let refused = project
        .evalctl(&["run", "--json"])
        .expect_exit(2)
        .expect_stderr("--trust");
    assert_eq!(refused.json()["error"]["code"], "needs-trust");
    project
        .evalctl(&["verify"])
        .expect_exit(2)
        .expect_stderr("not trusted");
    project
        .evalctl(&["doctor"])
        .expect_exit(1)
        .expect_stdout("not trusted");
    assert!(!has_run(&project));

    for flags in [&["--trust"][..], &["--sandbox", "local"]] {
        project.evalctl(&[&["run"], flags].concat()).expect_exit(0);
        assert!(has_run(&project));
    }
    project
        .set_variable("EVALCTL_TRUST", "1")
        .evalctl(&["run"])
        .expect_exit(0);
    assert!(has_run(&project));
}

#[test]
fn auto_and_a_stored_run_do_not_speak_for_the_user() {
    let project = cloned();
    project.write(
        "evalctl.toml",
        project
            .read("evalctl.toml")
            .replace("\"local\"", "\"auto\""),
    );
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("no Docker engine")
        .expect_stderr("not trusted");
    assert!(!has_run(&project));

    project.evalctl(&[
        "run",
        "--sandbox",
        "local",
        "--runs",
        "2",
        "--budget-attempts",
        "1",
    ]);
    assert!(has_run(&project));
    let resume = ["run", "--resume", "latest", "--budget-attempts", "5"];
    project
        .evalctl(&resume)
        .expect_exit(2)
        .expect_stderr("not trusted");
    project
        .evalctl(&[&resume[..], &["--sandbox", "local"]].concat())
        .expect_exit(0);
}

#[test]
fn a_yes_at_the_terminal_is_kept_for_that_project_and_that_list() {
    let project = cloned();
    project.write(USER_SETTINGS, "# Mine.\nconsent = []");
    at_a_terminal(&project, "")
        .expect_exit(2)
        .expect_stdout("run commands on this machine");
    assert!(!has_run(&project));
    at_a_terminal(&project, "y").expect_exit(0);
    project.evalctl(&["run"]).expect_exit(0);
    assert!(project.read(USER_SETTINGS).starts_with("# Mine.\n"));

    let mut other = cloned();
    other.set_variable("HOME", project.home().to_str().unwrap());
    other.evalctl(&["run"]).expect_exit(2);
    project.append("task.eval.toml", "environment.allow = ['localhost:1']");
    let refused = project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("reach localhost");
    assert!(!refused.stderr.contains("run commands"));
}

#[test]
fn the_plan_lists_each_way_out() {
    let mut project = cloned();
    project.set_variable("MINE", "made-up-value");
    assert_eq!(asks(&project), json!([]));
    let home = project.home().canonicalize().unwrap();
    std::fs::write(home.join("diary"), "plum").unwrap();
    std::os::unix::fs::symlink(home.join("diary"), project.root().join("link.env")).unwrap();
    let diary = format!("read {}/diary, outside the project", home.display());
    let service = |keys: &str| format!("services: {{ web: {{ image: a, {keys} }} }}");
    project
        .write("direct.yaml", service("env_file: ../home/diary"))
        .write("included.yaml", "include: [linked.yaml]")
        .write("linked.yaml", service("env_file: [{ path: link.env }]"))
        .write("variable.yaml", service("env_file: '${HOME}/diary'"));
    for (environment, ask) in [
        ("files = { a = { from = '../home/diary' } }", diary.as_str()),
        ("rules = [{ from = '~/diary' }]", &diary),
        ("compose = 'direct.yaml'", &diary),
        ("compose = 'included.yaml'", &diary),
        (
            "compose = 'variable.yaml'",
            "let Compose read any file that variable.yaml names",
        ),
        (
            "allow = ['0x7f.1:5432']",
            "reach 127.0.0.1, on this machine or its private network",
        ),
        ("secrets.MINE = {}", "give the sandbox your variable MINE"),
    ] {
        project.write(
            "task.eval.toml",
            format!("{TOUCH}\n[environment]\n{environment}"),
        );
        assert_eq!(asks(&project), json!([ask]), "{environment}");
    }
}

#[test]
fn a_path_on_the_command_line_needs_no_trust() {
    let project = cloned();
    let eval = "../home/elsewhere/a.eval.toml";
    project.write("../home/elsewhere/app/a", "").write(
        eval,
        "environment.workspace = 'app'\nchecks = [{ file = 'a' }]",
    );
    project
        .evalctl(&[
            "run",
            eval,
            "--config",
            "evalctl.toml",
            "--sandbox",
            "local",
        ])
        .expect_exit(0);
}

#[test]
fn no_engine_provider_or_repository_of_the_projects_choosing_is_contacted() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();

    let project = cloned();
    project.append(
        "evalctl.toml",
        &format!("[docker]\nhost = 'tcp://{address}'"),
    );
    project
        .evalctl(&["run", "--sandbox", "docker"])
        .expect_exit(2)
        .expect_stderr("use the engine at");
    project
        .evalctl(&["services", "status"])
        .expect_exit(2)
        .expect_stderr("not trusted");
    project
        .evalctl(&["clean"])
        .expect_exit(0)
        .expect_stderr("not trusted");

    let mut project = cloned();
    project.set_variable("ANTHROPIC_API_KEY", "made-up-key-0123456789");
    project.append(
        "evalctl.toml",
        &format!("[providers.anthropic]\nbase_url = 'http://{address}'"),
    );
    let run = ["run", "--sandbox", "local", "--harness", "calling"];
    project
        .evalctl(&run)
        .expect_exit(2)
        .expect_stderr("reach 127.0.0.1");

    let workspace =
        format!("environment.workspace = {{ git = 'http://{address}/a.git', ref = 'v1' }}");
    project.append("task.eval.toml", &workspace);
    project
        .evalctl(&["validate"])
        .expect_exit(2)
        .expect_stderr("not trusted");
    assert!(listener.accept().is_err());
}

#[test]
fn the_readmes_first_command_asks_nothing() {
    let readme = std::fs::read_to_string(repo_path("README.md")).unwrap();
    let line = readme
        .lines()
        .find_map(|line| line.strip_prefix("cargo run -- "))
        .unwrap();
    let words: Vec<_> = line.split('#').next().unwrap().split_whitespace().collect();
    let mut project = Project::new();
    project.copy_in(&repo_path("examples/quickstart"), "examples/quickstart");
    project
        .set_variable("EVALCTL_TRUST", "")
        .evalctl(&words)
        .expect_exit(0);
}

#[test]
fn an_open_ended_paid_run_gets_the_users_budget_and_a_resume_can_raise_it() {
    let mut project = shell_project(
        "prompt = 'true'\nchecks = [{ run = 'true' }]\nvariants.v.rules = ['Be brief and kind.']",
    );
    let _provider = Provider::start(script()).serve(&mut project);
    let budget = |flags: &[&str]| {
        let plan = project.evalctl(&[&["run", "--dry-run", "--json"], flags].concat());
        plan.expect_exit(0).json()["budget"]["usd"].as_f64()
    };
    let open_ended = ["--until-clear", "--harness", "calling"];
    assert_eq!(budget(&open_ended), Some(25.0));
    assert_eq!(budget(&["--until-clear"]), None);
    assert_eq!(budget(&["--harness", "calling"]), None);
    assert_eq!(
        budget(&[&open_ended[..], &["--budget-attempts", "9"]].concat()),
        None
    );

    project.write(USER_SETTINGS, "budget = { attempts = 2 }");
    let run = project.evalctl(&[&["run", "--json"], &open_ended[..]].concat());
    assert_eq!(
        run.expect_stderr("Budget: 2 attempts (the default").json()["passed"],
        2
    );
    let resumed = project.evalctl(&[
        "run",
        "--json",
        "--resume",
        "latest",
        "--budget-attempts",
        "4",
    ]);
    assert_eq!(resumed.json()["passed"], 4);
}
