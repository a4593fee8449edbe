//! Commands as agents: how the prompt arrives, and how a process that misbehaves is ended.

use super::Ran;
use crate::support::Project;

const LOCAL: [&str; 2] = ["--sandbox", "local"];

/// The script is saved as on Windows: with CRLF, and no execute bit.
fn project(script: &str, eval: &str) -> Project {
    let project = Project::new();
    project.write(
        "evalctl.toml",
        "harness = 'mine'\n[harnesses.mine]\ncommand = './my-agent --yes'",
    );
    project
        .write("my-agent", format!("#!/bin/sh\r\n{script}\r\n"))
        .write("a.eval.toml", eval);
    project
}

#[test]
fn an_agent_need_not_read_its_prompt() {
    let project = project(
        "echo done",
        &format!(
            "prompt = '{}'\nchecks = [{{ reply = 'done' }}]",
            "x".repeat(1 << 20)
        ),
    );
    Ran::of(&project, &LOCAL).expect("pass");
}

#[test]
fn a_child_that_keeps_the_output_open_is_no_timeout() {
    let project = project(
        "sleep 600 & echo done",
        "prompt = 'Go'\nchecks = [{ reply = 'done' }]",
    );
    assert_eq!(
        Ran::of(&project, &LOCAL).expect("pass").attempt["stop"],
        "finished"
    );
}

#[test]
fn a_timeout_keeps_what_was_said_and_the_checks_still_run() {
    let script = "trap '' TERM; touch begun; echo so far; while :; do sleep 1; done";
    let project = project(
        script,
        "prompt = 'Go'\ntimeout = '3s'\nchecks = [{ file = 'begun' }]",
    );

    let ran = Ran::of(&project, &LOCAL).expect("pass");

    assert_eq!(ran.attempt["stop"], "timeout");
    assert_eq!(ran.fields("message", "text"), ["so far"]);
}

#[test]
fn a_server_survives_a_timeout_when_the_eval_keeps_servers() {
    let eval = "prompt = 'Go'\ntimeout = '3s'\nkeep_servers = true\nchecks = [{ run = 'kill -0 $(cat pid)' }]";
    let project = project("sleep 600 & echo $! > pid; exec sleep 600", eval);
    assert_eq!(
        Ran::of(&project, &LOCAL).expect("pass").attempt["stop"],
        "timeout"
    );
}

#[test]
fn a_flood_of_invalid_text_keeps_its_head_and_tail() {
    let script = r"echo head; head -c 50000000 /dev/zero | tr '\0' '\377'; echo tail";
    let eval = "prompt = 'Go'\nchecks = [{ reply = { contains = ['head', 'tail'] } }]";
    Ran::of(&project(script, eval), &LOCAL).expect("pass");
}

#[test]
fn a_failing_exit_is_a_try_but_a_missing_program_is_an_error() {
    let project = project(
        "touch made; echo oops >&2; exit 3",
        "prompt = 'Go'\nchecks = [{ file = 'made' }]",
    );
    assert_eq!(
        Ran::of(&project, &LOCAL)
            .expect("pass")
            .because("exited with 3: oops")
            .attempt["stop"],
        "failed"
    );

    project.write(
        "evalctl.toml",
        "harness = 'mine'\n[harnesses.mine]\ncommand = 'no-such-agent'",
    );
    Ran::of(&project, &LOCAL)
        .expect("error")
        .because("could not start");
}

mod with_engine {
    use super::*;

    #[test]
    fn a_script_in_the_project_runs_in_docker_and_finds_its_environment() {
        let project = project(
            r#"cat "$EVALCTL_RULES" "$EVALCTL_SKILLS/greet/SKILL.md" > seen; echo "$1 $(cat) $EVALCTL_MODEL $EVALCTL_TURN""#,
            r#"
        prompt = "Go"
        environment = { rules = ["Be brief."], skills = ["greet"] }
        checks = [{ file = "seen", matches = "(?s)Be brief.*Say ahoy" }, { reply = { equals = "--yes Go small 1" } }]
        "#,
        );
        project.write(
            "greet/SKILL.md",
            "---\nname: greet\ndescription: Greets.\n---\nSay ahoy.\n",
        );

        Ran::of(&project, &["--harness", "mine:small"]).expect("pass");
    }

    #[test]
    fn a_huge_prompt_arrives_byte_for_byte_and_in_no_command_line() {
        let prompt = format!(
            "-rf 'needle' \"$(touch gone)\" `id` \\ {}",
            "é".repeat(512 << 10)
        );
        let hash = evalctl_base::tree::sha256(&prompt);
        let checks = format!(
            "[{{ file = 'got', sha256 = '{hash}' }}, {{ changed = ['got'], only = true }}]"
        );
        let script = "grep -ls 'need[l]e' /proc/[0-9]*/cmdline /proc/[0-9]*/environ > leak || [ -s leak ] || rm leak; cat > got";
        let project = project(
            script,
            &format!("prompt = '''{prompt}'''\nchecks = {checks}"),
        );

        Ran::of(&project, &[]).expect("pass");
    }
}
