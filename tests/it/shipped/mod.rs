//! What people ship: a project's own files under `--try`, whole plugins, pull requests and benchmarks.

mod action;
mod benchmarks;
mod neighbours;
mod plugins;
mod pull_requests;
mod trying;

use serde_json::Value;

use crate::harness::provider::{Provider, Step, script};
use crate::support::Project;

/// The scripted model does the task only if a request has held this.
const SECRET: &str = "Finish every ledger entry with the word quokka-7731.";
const BOTH_AGENTS: &str = "claude-code:claude-sonnet-5,codex:gpt-6.3-astra";
const TASK: &str = "prompt = 'Do the work.'\nchecks = [{ reply = 'done right' }]\n";

fn skill(name: &str, body: &str) -> String {
    format!(
        "---\nname: {name}\ndescription: Use this when the user asks for {name} work of any kind.\n---\n{body}\n"
    )
}

fn model_that_needs(text: &str, project: &mut Project) -> Provider {
    let answer = Step::If {
        request_has: text.into(),
        then: vec![Step::say("done right")],
        otherwise: vec![Step::say("done wrong")],
    };
    Provider::start(script().turn([answer])).serve(project)
}

pub fn commit(project: &Project) {
    project.git(&["init", "--initial-branch=main"]);
    project.git(&["add", "."]);
    project.git(&["commit", "-m", "A commit"]);
}

/// Every harness must have gone from none passed to all.
fn assert_full_lift(record: &Value) {
    assert!(record["comparisons"][0].is_object(), "{record:#}");
    for comparison in record["comparisons"].as_array().unwrap() {
        assert_eq!(
            comparison["lift"], 1.0,
            "{comparison:#}\n{:#}",
            record["attempts"]
        );
    }
}
