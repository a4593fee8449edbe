//! Secrets stay out of records and errors, and an agent's text gives a CI runner no orders.

use super::shell_project;

const SECRET: &str = "qwzvkj-xplm-0-trnbgh-yfcd";

#[test]
fn no_piece_of_a_secret_survives_a_cut() {
    let mut project = shell_project(
        "prompt = 'yes $TOKEN | head -n 150000 | tee /dev/stderr; exit 1'\n\
         environment.secrets.TOKEN = {}\n\
         checks = [{ reply = { equals = 'x' } }, { run = 'yes $TOKEN | head -n 150000; exit 1' }]\n\
         measure = 'score'",
    );
    project.set_variable("TOKEN", SECRET);
    let run = project
        .evalctl(&["run", "--consent", "TOKEN=sandbox"])
        .expect_exit(1);

    let mut stored = run.all();
    for entry in walkdir::WalkDir::new(project.root().join(".evalctl/runs")) {
        stored += &std::fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
    }
    assert!(stored.contains("bytes left out"));
    for piece in (0..=SECRET.len() - 5).map(|at| &SECRET[at..at + 5]) {
        let place = stored.find(piece);
        assert_eq!(
            place.map(|at| &stored[at.saturating_sub(60)..at + 60]),
            None
        );
    }
}

#[test]
fn an_error_does_not_quote_a_key() {
    for (in_environment, line) in [
        (true, format!("unknown = '{SECRET}'")),
        (
            true,
            format!("unknown = ['{}', '{SECRET}', ", "long ".repeat(33)),
        ),
        (false, format!("api_key = '{SECRET}'")),
        (false, format!("key_env = '{SECRET}'")),
        (
            false,
            format!("base_url = 'http://user:{SECRET}@127.0.0.1:1'"),
        ),
    ] {
        let mut project = shell_project("prompt = 'true'\nchecks = [{ run = 'true' }]");
        project.append("evalctl.toml", &format!("[providers.anthropic]\n{line}"));
        if in_environment {
            project.set_variable("ANTHROPIC_API_KEY", SECRET);
        }
        let said = project
            .evalctl(&["validate", "--json"])
            .expect_exit(2)
            .all();
        assert!(
            said.contains("evalctl.toml") && !said.contains(&SECRET[..6]),
            "{said}"
        );
    }
}

#[test]
fn no_stream_passes_on_a_mark_that_a_runner_obeys() {
    let marks = "##[error]a ###[warning]b ##vso[task.complete]";
    let project = shell_project(&format!(
        "name = '##[group]'\nprompt = \"echo '{marks}'\"\nchecks = [{{ reply = {{ equals = 'x' }} }}]"
    ));
    for args in [
        &["run", "-v", "--output-logs"][..],
        &["run", "--json"],
        &["list"],
    ] {
        let said = project.evalctl(args).all();
        assert!(
            said.contains("[group]") && !said.contains("##[") && !said.contains("##vso["),
            "{said}"
        );
    }
    let record = project.evalctl(&["show", "--json"]).json();
    assert_eq!(
        record["attempts"][0]["turns"][0]["reply"]
            .as_str()
            .unwrap()
            .trim(),
        marks
    );
}
