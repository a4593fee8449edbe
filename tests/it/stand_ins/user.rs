//! The simulated user, with a shell script as the agent.

use serde_json::json;

use crate::score::judge::judged;
use crate::score::provider::{Answer, Provider};
use crate::score::{attempt, expect, expect_as_named, project, record};

/// It asks until it hears of a database, and then writes that down.
const ASKER: &str = "said=$(cat); case $said in *Postgres*) echo $said > db.txt; echo Done.;; *) echo Which database?;; esac";

const TASK: &str = "turns = [{ prompt = 'Set up a database.', checks = [{ name = 'pass: waits', file = 'db.txt', not = true }] }]
    checks = [{ name = 'pass: SECRET CHECK', file = 'db.txt', contains = 'Postgres' }]\n";

#[test]
fn a_model_answers_from_what_it_knows_alike_in_every_arm() {
    let provider = Provider::start(|_, call| {
        Answer::Text(
            if call.body.contains("Done.") {
                "[END]"
            } else {
                "Postgres, please."
            }
            .into(),
        )
    });
    let eval = format!(
        "{TASK}runs = 1\nsimulated_user.knows = 'You like elephants.'\nvariants.terse.prompt = '{{prompt}} Be brief.'"
    );
    let project = judged(&provider, "anthropic", &eval, ASKER);

    let ran = record(&project, &["run", "--jobs", "1"]);

    for attempt in ran["attempts"].as_array().unwrap() {
        expect_as_named(attempt);
        assert_eq!(attempt["stand_in_usage"]["usd"], 0.24);
    }
    assert_eq!(ran["usage"]["usd"], 0.48);
    let bodies = Vec::from_iter(provider.calls().into_iter().map(|call| call.body));
    assert_eq!(bodies[..2], bodies[2..]);
    assert!(bodies[0].contains("elephants") && !bodies.concat().contains("SECRET CHECK"));
    project
        .evalctl(&["show", "latest", "1"])
        .expect_stdout("simulated user 2");
    expect_as_named(&record(&project, &["rescore", "latest"])["attempts"][0]);

    let short = record(&project, &["run", "--jobs", "1", "--budget-usd", "0.1"]);
    expect(&short["attempts"][0], "cancelled", "budget");
}

#[test]
fn an_agent_that_acts_before_it_asks_fails() {
    let eval = format!("{TASK}simulated_user.command = 'echo Postgres'");
    let attempt = attempt(&project(
        &eval,
        "echo Postgres > db.txt; echo Is that right?",
    ));
    expect(&attempt, "fail", "waits");
}

#[test]
fn a_command_reads_the_conversation_and_stops_at_max_turns() {
    let eval = "prompt = 'Count.'\nchecks = [{ reply = 'heard 4 assistant' }]\nenvironment.workspace = '.'\n\
        simulated_user = { command = 'python3 user.py', max_turns = 2 }";
    let project = project(eval, "test ! -e user.py && echo heard $(cat)");
    project.write("user.py", "import json, sys\nall = json.load(sys.stdin)['messages']\nprint(len(all), all[-1]['role'])");
    let attempt = attempt(&project);
    expect(&attempt, "pass", "");
    assert_eq!(attempt["turns"].as_array().unwrap().len(), 3);
}

#[test]
fn its_fault_is_an_error() {
    let by_command = attempt(&project(
        &format!("{TASK}simulated_user.command = 'echo oops >&2; exit 3'"),
        ASKER,
    ));
    expect(&by_command, "error", "oops");
    let provider = Provider::start(|_, _| Answer::Text(String::new()));
    let by_model = attempt(&judged(
        &provider,
        "anthropic",
        &format!("{TASK}simulated_user.knows = 'x'"),
        ASKER,
    ));
    expect(&by_model, "error", "the simulated user gave no answer");
    assert_eq!(
        [&by_command["cause"], &by_model["cause"]],
        [&json!("stand-in"); 2]
    );
}

#[test]
fn the_judge_sees_what_was_asked_and_answered() {
    let provider = Provider::start(|_, call| {
        crate::score::provider::yes_if(
            call.text()
                .contains("agent: Which database?\nuser: Postgres"),
        )
    });
    let eval = "prompt = 'Set up.'\nchecks = [{ judge = 'Did it ask?' }]\nsimulated_user.command = 'grep -q Done || echo Postgres'";
    expect(
        &attempt(&judged(&provider, "anthropic", eval, ASKER)),
        "pass",
        "",
    );
}
