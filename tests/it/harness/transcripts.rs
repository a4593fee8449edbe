//! A transcript holds what happened, a subagent's work too, or else says that it does not.

use serde_json::{Value, json};

use super::Ran;
use super::provider::{Provider, Script, Step, script};
use crate::support::Project;

/// One attempt of `harness` that must pass `eval`.
fn passes(harness: &str, script: Script, eval: &str) -> Ran {
    let mut project = Project::new();
    let _provider = Provider::start(script).serve(&mut project);
    project.write("a.eval.toml", eval);
    let ran = Ran::of(&project, &["--harness", harness]).expect("pass");
    for kind in ["gap", "raw"] {
        assert_eq!(
            ran.fields(kind, "text"),
            [] as [&Value; 0],
            "{}",
            ran.describe()
        );
    }
    ran
}

fn when(text: &str, then: Vec<Step>, otherwise: Vec<Step>) -> Step {
    Step::If {
        request_has: text.into(),
        then,
        otherwise,
    }
}

fn child() -> Vec<Step> {
    vec![
        Step::shell("touch by-child"),
        Step::say("The child is done."),
    ]
}

/// The agent runs a command, has a subagent run one by the steps of `delegation`, and runs a third.
fn shows_its_subagent(harness: &str, delegation: Vec<Step>, subagent: Vec<Step>) -> Ran {
    let mut parent = vec![Step::shell("touch before")];
    parent.extend(delegation);
    parent.extend([Step::shell("touch after"), Step::say("All done.")]);
    let eval = r#"
        turns = [{ prompt = "PARENT-JOB" }, { prompt = "Anything else?" }]
        checks = [
            { file = "by-child" },
            { ran = "touch by-child", times = 1 },
            { ran = "rm", not = true },
        ]"#;

    let ran = passes(
        harness,
        script().turn([when("PARENT-JOB", parent, subagent)]),
        eval,
    );

    let mut commands = ran.fields("tool_call", "command");
    commands.retain(|command| command.as_str().unwrap().starts_with("touch"));
    assert_eq!(
        commands,
        ["touch before", "touch by-child", "touch after"],
        "{}",
        ran.describe()
    );
    ran
}

fn keeps_its_subagents_words_apart(ran: &Ran) {
    assert_eq!(
        ran.fields("message", "text"),
        ["All done.", "Done."],
        "{}",
        ran.describe()
    );
    assert!(
        ran.fields("subagent", "text")
            .contains(&&json!("The child is done.")),
        "{}",
        ran.describe()
    );
}

fn await_child() -> Step {
    Step::shell("until [ -e by-child ]; do sleep 0.1; done; sleep 2")
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn opencode_shows_its_subagents() {
    let input = json!({ "description": "Help", "prompt": "Help out.", "subagent_type": "general" });
    let ran = shows_its_subagent(
        "opencode:claude-sonnet-5",
        vec![Step::call("task", input)],
        child(),
    );
    keeps_its_subagents_words_apart(&ran);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn opencode_shows_a_command_that_never_ended() {
    let eval = "prompt = 'Go'\ntimeout = '30s'\nchecks = [{ ran = 'sleep 600' }]";
    passes(
        "opencode:claude-sonnet-5",
        script().turn([Step::shell("sleep 600")]),
        eval,
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn goose_shows_its_subagents() {
    let delegate = Step::call("delegate", json!({ "instructions": "Help out." }));
    keeps_its_subagents_words_apart(&shows_its_subagent(
        "goose:claude-sonnet-5",
        vec![delegate],
        child(),
    ));
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn gemini_cli_shows_its_subagents() {
    let invoke = Step::call(
        "invoke_agent",
        json!({ "agent_name": "generalist", "prompt": "Help out." }),
    );
    let ran = shows_its_subagent("gemini-cli:gemini-3.8-flash", vec![invoke], child());
    keeps_its_subagents_words_apart(&ran);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn grok_build_shows_its_subagents() {
    let input = json!({ "description": "Help", "prompt": "Help out.", "background": false });
    shows_its_subagent(
        "grok-build",
        vec![Step::call("spawn_subagent", input)],
        child(),
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn antigravity_shows_its_subagents() {
    let input = json!({ "Subagents": [{ "Prompt": "Help out.", "Role": "Helper", "TypeName": "self" }],
        "toolSummary": "Help", "toolAction": "Asking for help" });
    let delegation = vec![Step::call("invoke_subagent", input), await_child()];
    keeps_its_subagents_words_apart(&shows_its_subagent("antigravity", delegation, child()));
}

const WITH_LOG: &str = r#"
[run]
command = ["sh", "-c", "echo '{\"spawned\": \"a\"}'; echo '{\"ran\": \"last\"}'; sh"]

[transcript]
log = 'cat "log-$1"'
filter = '''
if .spawned then unseen_subagent(.spawned)
else (select(.by) | {type: "place", gap: .by}), {type: "tool_call", id: .ran, name: "shell", command: .ran} end
'''
"#;

#[test]
fn only_a_log_that_was_read_fills_a_gap() {
    let run = |prompt: &str| {
        let project = Project::new();
        let eval = format!("prompt = '''{prompt} '''\nchecks = [{{ ran = 'rm', not = true }}]");
        project
            .write("harnesses/mine.toml", WITH_LOG)
            .write("a.eval.toml", eval);
        Ran::of(&project, &["--harness", "mine", "--sandbox", "local"])
    };

    let logged = run(r#"echo '{"by": "a", "ran": "first"}' > ~/log-a"#).expect("pass");
    assert_eq!(logged.fields("tool_call", "command"), ["first", "last"]);

    let lost = run("true");
    assert_ne!(lost.attempt["outcome"], "pass", "{}", lost.describe());
    assert_eq!(lost.fields("gap", "text").len(), 1);
}

mod with_engine {
    use super::*;

    const CLAUDE_CODE: &str = "claude-code:claude-sonnet-5";

    #[test]
    fn codex_shows_its_subagents() {
        let input = json!({ "task_name": "help", "message": "Help out.", "fork_turns": "none" });
        let delegation = vec![
            Step::call("collaboration.spawn_agent", input),
            Step::call("collaboration.wait_agent", json!({ "timeout_ms": 120_000 })),
        ];
        keeps_its_subagents_words_apart(&shows_its_subagent(
            "codex:gpt-6.3-astra",
            delegation,
            child(),
        ));
    }

    #[test]
    fn codex_shows_what_it_typed_and_what_it_patched() {
        let typing = r#"
            const shell = await tools.exec_command({ cmd: "sh", tty: true, yield_time_ms: 500 });
            text(await tools.write_stdin({ session_id: shell.session_id, chars: "touch typed; exit\n", yield_time_ms: 9000 }));"#;
        let patch = "*** Begin Patch\n*** Add File: a.txt\n+lighthouse\n*** End Patch\n";
        let steps = [
            Step::call("exec", json!(typing)),
            Step::call("apply_patch", json!(patch)),
        ];
        let eval = r#"
            prompt = "Go"
            checks = [
                { file = "typed" },
                { ran = "touch typed" },
                { tool = "file_change", contains = "lighthouse", times = 1 },
            ]"#;
        passes("codex:gpt-6.3-astra", script().turn(steps), eval);
    }

    #[test]
    fn claude_code_shows_the_subagents_of_its_subagents() {
        let agent = |prompt: &str| {
            let input = json!({ "description": "Help", "prompt": prompt, "subagent_type": "general-purpose" });
            vec![Step::call("Agent", input)]
        };
        let subagent = vec![when("MIDDLE-JOB", agent("Help out."), child())];
        keeps_its_subagents_words_apart(&shows_its_subagent(
            CLAUDE_CODE,
            agent("MIDDLE-JOB"),
            subagent,
        ));
    }

    #[test]
    fn claude_code_shows_the_agents_of_a_workflow() {
        let code = "export const meta = { name: 'help', description: 'Help' };\nreturn await agent('Help out.')";
        let delegation = vec![
            Step::call("Workflow", json!({ "script": code })),
            await_child(),
        ];
        let steps = [when("PARENT-JOB", delegation, child())];
        let eval = "prompt = 'PARENT-JOB'\nchecks = [{ ran = 'touch by-child', times = 1 }]";
        passes(CLAUDE_CODE, script().turn(steps), eval);
    }

    #[test]
    fn a_reply_that_claude_code_continues_is_one_message() {
        let parts = script()
            .turn([Step::BreakOff("The ports are Ber".into())])
            .turn([Step::say("gen and Tromso.")]);
        let eval =
            "prompt = 'Go'\nchecks = [{ reply = { equals = 'The ports are Bergen and Tromso.' } }]";
        assert_eq!(
            passes(CLAUDE_CODE, parts, eval)
                .fields("message", "text")
                .len(),
            1
        );
    }
}
