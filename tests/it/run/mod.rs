//! `evalctl run`, from the plan to the record.

mod agents;
mod arms;
mod budgets;
mod doctor;
mod host;
mod install;
mod interrupts;
mod left_out;
mod lost_tries;
mod outcomes;
mod plan;
mod preparation;
mod quickstart;
mod released;
mod reuse;
mod rounds;
mod secrets;
mod survival;

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Finished, Project};

/// An agent that sends its rules and its prompt to a provider, then runs the prompt as a shell
/// script.
const CALLING_AGENT: &str = r#"
import json, os, pathlib, subprocess, sys, urllib.request
prompt, rules = sys.stdin.read(), pathlib.Path(os.environ["EVALCTL_RULES"])
body = {"model": "test-model", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": prompt}]}
if rules.exists() and not os.environ.get("DROP_RULES"):
    body["system"] = rules.read_text()
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
for _ in range(int(os.environ.get("CALLS", 1))):
    try:
        urllib.request.urlopen(urllib.request.Request("https://api.anthropic.com/v1/messages", json.dumps(body).encode(), headers)).read()
    except Exception as error:
        print(error, file=sys.stderr)
subprocess.run(["sh", "-c", prompt])
print("All done.")
"#;

/// Every scripted reply from `test-model` costs $0.16.
const SETTINGS: &str = r#"
sandbox = "local"
harness = "shell"

[harnesses.shell]
command = "sh"

[harnesses.calling]
command = "python3 ./calling.py"
providers = ["anthropic"]

[prices.test-model]
input = 1000.0
output = 1000.0
"#;

/// A project with one eval, whose agent runs its prompt as a shell script in the local sandbox.
pub fn shell_project(eval: &str) -> Project {
    let project = Project::new();
    project
        .write("evalctl.toml", SETTINGS)
        .write("calling.py", CALLING_AGENT)
        .write("task.eval.toml", eval);
    project
}

pub fn attempts(record: &Value) -> &[Value] {
    record["attempts"]
        .as_array()
        .unwrap_or_else(|| panic!("no attempts in {record:#}"))
}

/// One text field of each attempt.
pub fn column<'a>(record: &'a Value, field: &str) -> Vec<&'a str> {
    attempts(record)
        .iter()
        .map(|attempt| attempt[field].as_str().unwrap_or_default())
        .collect()
}

/// Stored content that a record names.
pub fn blob(project: &Project, record: &Value, name: &Value) -> String {
    project.read(&format!(
        ".evalctl/runs/{}/blobs/{}",
        record["run_id"].as_str().unwrap(),
        name.as_str().unwrap()
    ))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(
            began.elapsed() < Duration::from_secs(300),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// An evalctl that runs in the background, with its output in files.
pub struct Running<'a> {
    project: &'a Project,
    child: Child,
    logs: tempfile::TempDir,
}

impl<'a> Running<'a> {
    pub fn start(project: &'a Project, args: &[&str]) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let file = |name| Stdio::from(std::fs::File::create(logs.path().join(name)).unwrap());
        let child = project
            .command(args)
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .spawn()
            .unwrap();
        Self {
            project,
            child,
            logs,
        }
    }

    fn log(&self, name: &str) -> String {
        std::fs::read_to_string(self.logs.path().join(name)).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&mut self, progress: &str) {
        wait_until(progress, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let log = self.log("stderr");
            assert!(
                log.contains(progress) || !has_ended,
                "it ended without {progress:?}:\n{log}"
            );
            log.contains(progress)
        });
    }

    pub fn signal(&self, name: &str) {
        let status = self
            .project
            .program("sh")
            .args(["-c", &format!("kill -s {name} {}", self.child.id())])
            .status();
        assert!(status.unwrap().success());
    }

    /// The part of an owner label that names this process.
    pub fn owner(&self) -> String {
        format!("-{}-", self.child.id())
    }

    /// The ids of this process's containers, in any state.
    pub fn containers(&self) -> Vec<String> {
        let format = r#"{{.ID}} {{.Label "evalctl.owner"}}"#;
        let listed = docker(
            self.project,
            &[
                "ps",
                "--all",
                "--filter",
                "label=evalctl.owner",
                "--format",
                format,
            ],
        );
        let ours = listed.lines().filter(|line| line.contains(&self.owner()));
        ours.filter_map(|line| line.split(' ').next())
            .map(str::to_owned)
            .collect()
    }

    pub fn finish(&mut self) -> Finished {
        let code = self.child.wait().unwrap().code();
        Finished {
            code,
            stdout: self.log("stdout"),
            stderr: self.log("stderr"),
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn docker(project: &Project, args: &[&str]) -> String {
    Finished::from(project.program("docker").args(args).output().unwrap())
        .expect_exit(0)
        .stdout
}
