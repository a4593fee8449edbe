//! Several plans on one runtime, in the local sandbox.

use std::sync::Arc;

use evalctl_record::store::Store;
use evalctl_record::{Cause, Record};
use evalctl_spec::Budget;

use super::*;
use crate::plan::PlanOptions;
use crate::plan::tests::TestProject;

const PASSING: &str = "prompt = \"touch done\"\nruns = 2\nchecks = [{ file = \"done\" }]";

fn quiet() -> RuntimeOptions {
    RuntimeOptions {
        consent: Vec::new(),
        observer: Arc::new(|_| {}),
        interrupt: Interrupt::default(),
        summarize: |_| String::new(),
    }
}

/// Runs the project's plan twice on one runtime, with `between` in between.
async fn run_twice(
    project: &TestProject,
    options: &PlanOptions,
    between: impl FnOnce(),
) -> [Record; 2] {
    let trusted = PlanOptions {
        trust: evalctl_base::trust::Trust::given(),
        ..options.clone()
    };
    let plan = Arc::new(project.plan(&trusted));
    let store = Store::new(project.0.path());
    let both = async |runtime: &Runtime| {
        let first = runtime.run(plan.clone(), &store, None).await?;
        between();
        let second = runtime.run(plan.clone(), &store, None).await?;
        Ok([first.record, second.record])
    };
    Runtime::with(&plan, quiet(), both).await.unwrap()
}

fn causes(record: &Record) -> Vec<Option<Cause>> {
    record
        .attempts
        .iter()
        .map(|attempt| attempt.cause)
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn plans_share_one_budget() {
    let budget = Budget {
        attempts: Some(3),
        ..Budget::default()
    };
    let options = PlanOptions {
        budget,
        jobs: Some(1),
        ..PlanOptions::default()
    };
    let [first, second] = run_twice(&TestProject::new("", PASSING), &options, || {}).await;

    assert_eq!(first.passed, 2);
    assert_eq!(causes(&second), [None, Some(Cause::RunBudget)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_that_failed_in_one_plan_is_tried_again_in_the_next() {
    let project = TestProject::new("", PASSING);
    let marker = project.0.path().join("mended");
    project.write(
        "task.eval.toml",
        &format!(
            "{PASSING}\nenvironment.setup = [\"test -e {}\"]",
            marker.display()
        ),
    );
    let [first, second] = run_twice(&project, &PlanOptions::default(), || {
        project.write("mended", "")
    })
    .await;

    assert_eq!(causes(&first), [Some(Cause::Setup); 2]);
    assert_eq!(second.passed, 2);
}
