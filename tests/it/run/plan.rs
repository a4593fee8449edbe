use super::{column, shell_project};
use crate::support::Project;

const TWO_ARMS: &str = r#"
prompt = "touch done"
tags = ["quick"]
runs = 3
variants.ruled.rules = ["Always finish the work that you begin."]
checks = [{ file = "done" }]
"#;

#[track_caller]
fn refusal(project: &Project, args: &[&str]) -> (String, String) {
    let error = project
        .evalctl(&[&["run", "--json"], args].concat())
        .expect_exit(2)
        .json()["error"]
        .clone();
    assert!(
        !project.root().join(".evalctl/runs").exists(),
        "a run began"
    );
    (
        error["code"].as_str().unwrap().into(),
        format!("{} {}", error["message"], error["hint"]),
    )
}

#[test]
fn a_dry_run_shows_cells_and_where_each_key_goes_and_runs_nothing() {
    let mut project = Project::example("skill");
    project.write(
        ".env",
        "\u{feff}ANTHROPIC_API_KEY=\"made-up-key-0123456789\"\r\n",
    );
    project.set_variable("DOCKER_HOST", "unix:///nowhere.sock");

    let shown = project.evalctl(&["run", "--dry-run"]).expect_exit(0);
    let shown = shown
        .expect_stdout("20 attempts in 4 cells")
        .expect_stdout("ANTHROPIC_API_KEY goes to api.anthropic.com");
    let shown = shown
        .expect_stdout("OPENAI_API_KEY (not set) goes to api.openai.com")
        .expect_stdout("smallest lift");
    assert!(!shown.all().contains("made-up-key"));
    assert_eq!(
        project
            .evalctl(&["run", "--dry-run", "--json", "--harness", "codex"])
            .json()["cells"][0]["harness"],
        "codex:gpt-6.3-astra"
    );
    assert!(!project.root().join(".evalctl").exists());
}

#[test]
fn all_missing_keys_are_named_before_anything_starts() {
    let (code, text) = refusal(&Project::example("skill"), &[]);
    assert_eq!(code, "missing-key");
    assert!(
        text.contains("ANTHROPIC_API_KEY") && text.contains("OPENAI_API_KEY"),
        "{text}"
    );
}

#[test]
fn what_matches_nothing_or_would_do_nothing_is_refused() {
    let project = shell_project(TWO_ARMS);
    for (args, says) in [
        (&["--filter", "absent"][..], "absent"),
        (&["--tag", "absent"], "absent"),
        (&["--env", "absent"], "control, ruled"),
        (&["--harness", "absent"], "absent"),
        (&["--profile", "absent"], "absent"),
        (&["--runs", "0"], "--runs"),
        (&["--runs", "99999"], "limit"),
        (&["--until-clear", "--env", "ruled"], "no effect"),
        (&["--placebo"], "no effect"),
        (&["--harness", "solution"], "no `solution`"),
    ] {
        let (_, text) = refusal(&project, args);
        assert!(text.contains(says), "{args:?} gave {text}");
    }
}

#[test]
fn a_key_in_anything_that_would_be_uploaded_stops_the_run() {
    const KEY: &str = "made-up-key-0123456789";
    for eval in [
        format!("environment.env.COPY = \"{KEY}\""),
        "environment.workspace = \"app\"".into(),
    ] {
        let mut project = shell_project(&format!("{eval}\n{TWO_ARMS}"));
        project
            .set_variable("OPENAI_API_KEY", KEY)
            .write("app/settings.py", KEY);
        let (code, text) = refusal(&project, &[]);
        assert!(
            code == "secret-exposed" && !text.contains(KEY),
            "{code}: {text}"
        );
    }
}

#[test]
fn a_project_file_alone_cannot_send_a_key_somewhere_new() {
    let mut project = shell_project(TWO_ARMS);
    project.append(
        "evalctl.toml",
        "[providers.anthropic]\nbase_url = \"https://models.invalid\"",
    );
    project.set_variable("ANTHROPIC_API_KEY", "made-up-key-0123456789");
    assert_eq!(
        refusal(&project, &["--harness", "calling"]).0,
        "needs-consent"
    );
}

#[test]
fn a_secret_without_hosts_draws_a_warning_and_needs_consent_only_with_a_way_out() {
    let with = |line: &str| {
        let mut project = shell_project(&format!(
            "environment.secrets.TOKEN = {{}}\n{line}\n{TWO_ARMS}"
        ));
        project.set_variable("TOKEN", "made-up-token-0123");
        project
    };
    with("")
        .evalctl(&["run", "--runs", "1"])
        .expect_exit(0)
        .expect_stderr("TOKEN has no `hosts`");
    for way_out in [
        "environment.allow = [\"example.invalid\"]",
        "variants.more.setup = [\"true\"]",
    ] {
        assert_eq!(refusal(&with(way_out), &[]).0, "needs-consent", "{way_out}");
    }
}

#[test]
fn auto_never_runs_an_agent_with_a_key_unisolated() {
    let mut project = shell_project(TWO_ARMS);
    project
        .set_variable("ANTHROPIC_API_KEY", "made-up-key-0123456789")
        .set_variable("DOCKER_HOST", "unix:///nowhere.sock");
    let (code, text) = refusal(&project, &["--harness", "calling", "--sandbox", "auto"]);
    assert!(
        code == "sandbox" && text.contains("does not fall back"),
        "{code}: {text}"
    );
}

#[test]
fn a_flag_beats_the_profile_which_beats_the_eval() {
    let mut project = shell_project(TWO_ARMS);
    project.append(
        "evalctl.toml",
        "[profiles.ci]\nruns = 2\ncompare = false\nrecord = true\n[profiles.base]\nvariants = false",
    );
    let total = |project: &Project, args: &[&str]| {
        project
            .evalctl(&[&["run", "--dry-run", "--json"], args].concat())
            .json()["total"]
            .clone()
    };
    assert_eq!(
        (
            total(&project, &[]),
            total(&project, &["--profile", "base"])
        ),
        (6.into(), 3.into())
    );

    project.set_variable("CI", "true");
    assert_eq!(total(&project, &["--runs", "7"]), 7);
    let record = project.evalctl(&["run", "--json"]).expect_exit(0).json();
    assert_eq!(column(&record, "environment"), ["ruled", "ruled"]);
    assert!(
        project
            .root()
            .join(format!(
                ".history/{}.json",
                record["run_id"].as_str().unwrap()
            ))
            .exists()
    );
}

#[test]
fn earlier_runs_give_an_estimate() {
    let project = shell_project(TWO_ARMS);
    let estimate = || project.evalctl(&["run", "--dry-run", "--json"]).json()["estimate"].clone();
    assert!(estimate().is_null());
    project.evalctl(&["run", "--runs", "1"]).expect_exit(0);
    assert_eq!(
        (&estimate()["attempts"], &estimate()["usd"]),
        (&6.into(), &0.0.into())
    );
}
