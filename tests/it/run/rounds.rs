//! Stopping early, and the arms that explain a result.

use super::{attempts, column, shell_project};

#[test]
fn until_clear_stops_a_settled_comparison_and_goes_on_with_the_rest() {
    let project = shell_project(
        r#"prompt = "[ $WORKS = 1 ] && touch done"
        environment.env.WORKS = "0"
        variants.good.env.WORKS = "1"
        variants.useless.env.WORKS = "2"
        gate.min_pass_rate = 0
        checks = [{ file = "done" }]"#,
    );
    let record = project
        .evalctl(&["run", "--json", "--until-clear", "--runs=30", "--jobs=1"])
        .expect_exit(0)
        .json();
    let ran = |environment: &str| {
        attempts(&record)
            .iter()
            .filter(|a| a["environment"] == environment)
            .count()
    };

    let good = &record["comparisons"][0];
    let useless = &record["comparisons"][1];
    assert_eq!(
        (&good["verdict"], &good["stopping"]["reason"]),
        (&"helped".into(), &"clear".into())
    );
    assert_ne!(useless["verdict"], "helped");
    assert_eq!(
        (&good["stopping"]["rounds"], &useless["stopping"]["rounds"]),
        (&ran("good").into(), &ran("useless").into())
    );
    assert!(ran("good") < 12);
    assert_eq!(ran("control"), ran("good").max(ran("useless")));
    assert_eq!(
        (&record["total"], &record["errors"], &record["cancelled"]),
        (&attempts(&record).len().into(), &0.into(), &0.into())
    );
}

#[test]
fn diagnostic_arms_tell_a_bad_description_from_a_bad_body() {
    let project = shell_project(
        r#"prompt = "Write the password."
        runs = 9
        harness = "reader"
        variants.with-skill.skills = ["secret"]
        checks = [{ reply = { contains = "swordfish" } }]"#,
    );
    // This agent follows its rules, and opens a skill only when it is told to.
    let command = r#"cat "$EVALCTL_RULES"; if grep -q 'Use the .secret. skill'; then cat "$EVALCTL_SKILLS"/*/SKILL.md; fi; true"#;
    project.append(
        "evalctl.toml",
        &format!("[harnesses.reader]\ncommand = '''{command}'''"),
    );
    project.write(
        "secret/SKILL.md",
        "---\nname: secret\ndescription: Things.\n---\nThe password is swordfish.\n",
    );

    let record = project
        .evalctl(&[
            "run",
            "--json",
            "--twin",
            "--placebo",
            "--prompted",
            "--as-rule",
        ])
        .expect_exit(1)
        .json();
    let arms = [
        "control",
        "with-skill",
        "control+twin",
        "with-skill+placebo",
        "with-skill+prompted",
        "with-skill+as-rule",
    ];
    assert_eq!(column(&record, "environment")[..6], arms);
    assert_eq!(
        column(&record, "outcome")[..6],
        ["fail", "fail", "fail", "fail", "pass", "pass"]
    );
    assert_eq!(record["diagnoses"][0]["finding"], "bad-description");
}
