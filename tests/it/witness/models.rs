//! The named model did the work, at the named effort.

use super::*;

fn run_with(harness: &str, variables: &str) -> Value {
    let project = project(&format!("environment.env = {{ {variables} }}"));
    run(&project, &["--harness", harness])
}

#[test]
fn an_agent_that_swaps_its_model_or_drops_its_effort_makes_the_run_an_error() {
    for (harness, variables, cause) in [
        (
            "own:claude-opus-5",
            "MODEL = 'claude-opus-5-5'",
            "own gave the work to claude-opus-5-5, and not to claude-opus-5",
        ),
        (
            "own:claude-fable-5-2",
            "LATER_MODEL = 'claude-opus-4-8', TOOLS = ''",
            "own gave the work to claude-opus-4-8, and not to claude-fable-5-2",
        ),
        (
            "own:opus",
            "MODEL = 'claude-opus-5-5', LATER_MODEL = 'claude-opus-4-8'",
            "own gave the work to claude-opus-4-8, and not to claude-opus-5-5",
        ),
        (
            "own:claude-opus-5@high",
            "EFFORT = ''",
            "own sent claude-opus-5 no effort, and not effort high",
        ),
        (
            "own:claude-opus-5@max",
            "EFFORT = 'high'",
            "own sent claude-opus-5 effort high, and not effort max",
        ),
    ] {
        let record = run_with(harness, variables);
        assert_eq!(causes(&record), [cause]);
        assert_eq!(record["verdict"], "ERROR");
    }
}

#[test]
fn aliases_titles_and_subagents_are_no_swap() {
    for (harness, variables) in [
        ("own:claude-opus-5@high", "SIDE_MODEL = 'claude-haiku-4-5'"),
        (
            "own:claude-opus-5@high",
            "SIDE_MODEL = 'claude-opus-5', TOOLS = ''",
        ),
        ("own:sonnet", "MODEL = 'claude-sonnet-5'"),
        (
            "own:auto",
            "MODEL = 'claude-sonnet-5', LATER_MODEL = 'claude-opus-5'",
        ),
        ("own:claude-opus-5@off", "EFFORT = ''"),
        ("own", "LATER_MODEL = 'claude-opus-5'"),
    ] {
        assert_sound(&run_with(harness, variables));
    }
}

#[test]
fn a_provider_that_serves_another_model_gives_no_verdict_even_after_a_rescore() {
    let served_as = |model: &'static str| {
        let eval = "variants.v.harness = 'own:claude-opus-5'";
        project_served_by(eval, move |request| {
            match request["model"] == "claude-opus-5" {
                true => reply(&model.into(), say("Done.")),
                false => reply(&request["model"], say("Done.")),
            }
        })
    };
    assert_sound(&run(&served_as("anthropic/claude-5-opus-20260301"), &[]));

    let project = served_as("claude-sonnet-5");
    let cause = "provider anthropic served claude-sonnet-5 in place of claude-opus-5";
    assert_withheld(&run(&project, &[]), cause);
    assert_withheld(
        &project.evalctl(&["rescore", "latest", "--json"]).json(),
        cause,
    );
}
