//! A skill among others, and expectations that only its arm can meet.

use evalctl_spec::Filter;

use super::*;

#[test]
fn an_expectation_about_the_skill_itself_applies_only_where_it_is() {
    let only_with_it = [
        "The agent read SKILL.md",
        "The agent read the tidy SKILL.md before acting",
        "Uses the `tidy` skill",
        "The skill was invoked",
        "Runs scripts/tidy.py",
    ];
    let for_both = [
        "Writes a SKILL.md for the new tool",
        "The output uses the skill's date format",
        "Shows skill in writing",
        "Updates README.md",
    ];
    let project = Project::new();
    let all = [&only_with_it[..], &for_both].concat();
    let evals = serde_json::json!([{ "prompt": "Tidy.", "expectations": all }]);
    project
        .write("tidy/SKILL.md", skill("tidy", "Tidy up."))
        .write("tidy/README.md", "")
        .write("tidy/scripts/tidy.py", "")
        .write("tidy/evals/evals.json", evals.to_string());

    let loaded = evalctl_spec::load(
        &[project.root()],
        None,
        &Filter::default(),
        &Default::default(),
    )
    .unwrap();

    let marked = loaded.evals[0]
        .checks()
        .filter(|check| check.needs_skill.is_some());
    assert_eq!(
        Vec::from_iter(marked.map(|check| check.name.as_str())),
        only_with_it
    );
}

#[test]
fn such_an_expectation_stays_out_of_the_lift() {
    let project = crate::run::shell_project("");
    std::fs::remove_file(project.root().join("task.eval.toml")).unwrap();
    let assertions = r#"["The agent read SKILL.md", {"type": "contains", "value": "tidy"}]"#;
    project
        .write("tidy/SKILL.md", skill("tidy", "Tidy up."))
        .write(
            "tidy/evals/evals.json",
            format!(r#"[{{"prompt": "echo tidy", "assertions": {assertions}}}]"#),
        );
    let record = project.evalctl(&["run", "--json", "--rehearse"]).json();
    assert_eq!(
        record["attempts"][0]["checks"][0]["variant_only"], true,
        "{record:#}"
    );
    assert_eq!(record["comparisons"][0]["lift"], 0.0);
}

mod with_engine {
    use super::*;

    #[test]
    fn the_result_says_which_skill_was_loaded_in_its_place() {
        let mut project = Project::new();
        for name in ["api", "http", "mail"] {
            let body = format!("The {name} way is to check twice, and then to write about {name}.");
            project.write(&format!("skills/{name}/SKILL.md"), skill(name, &body));
        }
        let arms = "environment.skills = [{ path = 'skills', except = ['api'] }]\nvariants.ours.skills = ['skills/api']";
        project.write("a.eval.toml", format!("{TASK}{arms}"));
        let _provider = Provider::start(script().skill("http").turn([Step::say("done right")]))
            .serve(&mut project);
        project
            .evalctl(&["run", "--harness", "claude-code:claude-sonnet-5"])
            .expect_stdout("2 other skills")
            .expect_stdout("http was loaded in place of api in 1 of 1");
    }
}
