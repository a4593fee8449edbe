//! Asks an environment's MCP servers what they offer, with no agent and at no cost.

use std::sync::Arc;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::decode;
use evalctl_record::store::Store;
use evalctl_spec::{
    Budget, Case, CommandHarness, Environment, Eval, HarnessChoice, Loaded, Project, Turn,
};

use crate::plan::{self, PlanOptions};
use crate::run::{Runtime, RuntimeOptions};

/// Servers are started only for an agent that could call them, so this one stands in.
const IDLE_AGENT: &str = "idle";

/// Each server's name, and its `instructions` and `tools` in JSON. Of `options`, only the sandbox
/// and the user's say on it count.
pub async fn definitions(
    project: &Project,
    environment: &Environment,
    options: &PlanOptions,
    runtime_options: &RuntimeOptions,
) -> Result<Vec<(String, String)>> {
    let turn = Turn {
        prompt: Some("Look.".to_owned().into()),
        ..Turn::default()
    };
    let eval = Eval {
        name: "the servers' tools".into(),
        cases: vec![Case {
            turns: vec![turn],
            ..Case::default()
        }],
        control: Environment {
            name: evalctl_spec::CONTROL.into(),
            ..environment.clone()
        },
        ..Eval::default()
    };
    let idle = CommandHarness {
        command: "echo done".into(),
        ..CommandHarness::default()
    };
    let loaded = Loaded {
        project: Project {
            budget: Budget::default(),
            harnesses: [(IDLE_AGENT.to_owned(), idle)].into(),
            ..project.clone()
        },
        evals: vec![eval],
        ..Loaded::default()
    };
    let options = PlanOptions {
        harnesses: vec![HarnessChoice {
            agent: IDLE_AGENT.into(),
            ..HarnessChoice::default()
        }],
        runs: Some(1),
        sandbox: options.sandbox,
        has_stored_choices: options.has_stored_choices,
        trust: options.trust.clone(),
        ..PlanOptions::default()
    };
    let plan = Arc::new(plan::make_plan(loaded, &options)?);
    let scratch = Store::new(&project.root).scratch()?;
    let store = Store::new(scratch.path());
    let run = async |runtime: &Runtime| runtime.run(plan.clone(), &store, None).await;
    let finished = Runtime::with(&plan, runtime_options.clone(), run).await?;
    let mut found = Vec::new();
    for attempt in &finished.record.attempts {
        if attempt.cause.is_some() {
            return Err(Error::new(Code::Setup, attempt.reason.clone()).into());
        }
        for server in &attempt.servers {
            if let Some(blob) = &server.definitions {
                found.push((
                    server.name.clone(),
                    decode(&finished.stored.bytes(blob)?).into_owned(),
                ));
            }
        }
    }
    Ok(found)
}
