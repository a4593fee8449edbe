//! A skill's name that was listed is told from a description that was sent.

use super::*;

fn with_skill(eval: &str) -> Project {
    let project = project(eval);
    project.write(
        "status/SKILL.md",
        skill("Use when asked for a status file.", RULE),
    );
    project
}

#[test]
fn the_advice_blames_a_description_only_if_it_was_sent() {
    for (variable, described, finding, advice) in [
        (
            "OTHER",
            "yes",
            "bad-description",
            "never used: agents choose a skill by the `description`",
        ),
        (
            "NAMES_ONLY",
            "no",
            "undescribed",
            "offered 6 of 6, by name only in 6",
        ),
    ] {
        let project = with_skill(&format!(
            "environment.env.{variable} = '1'\nvariants.v.skills = ['status']"
        ));
        let record = run(&project, &["--runs", "6", "--prompted"]);
        assert_sound(&record);
        let exposure = &record["attempts"][1]["exposure"][0];
        assert_eq!(
            [&exposure["offered"], &exposure["described"]],
            ["yes", described]
        );
        assert_eq!(record["diagnoses"][0]["finding"], finding);
        let shown = project.evalctl(&["show", "latest"]).expect_stdout(advice);
        assert_eq!(shown.stdout.contains("never used"), described == "yes");
    }
}

#[test]
fn two_descriptions_are_not_compared_by_an_agent_that_sends_neither() {
    let compare = |variable: &str| {
        let project = with_skill(&format!(
            "environment = {{ skills = ['status'], env.{variable} = '1' }}\nvariants.v.skills = ['new/status']"
        ));
        project.write(
            "new/status/SKILL.md",
            skill("Read this before any deploy.", RULE),
        );
        run(&project, &[])
    };
    assert_sound(&compare("OTHER"));
    assert_withheld(
        &compare("NAMES_ONLY"),
        "in the description of skill `status`",
    );
}
