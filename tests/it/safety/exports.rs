//! Nothing leaks or is lost on the way out.

use crate::run::shell_project;

#[test]
fn no_export_holds_a_credential_unless_the_user_allows_it() {
    // It is put together here, so that this file holds nothing for a scanner to find.
    let tail = "a1B2c3D4e5F6".repeat(3);
    let project = shell_project(&format!(
        "prompt = \"echo ghp_''{tail}\"\nchecks = [{{ reply = 'no such text' }}]"
    ));
    project.evalctl(&["run"]).expect_exit(1);
    project.write("own.jinja", "{{ attempts | tojson }}");
    for export in [
        &["studio", "build", "--out", "out"][..],
        &["report", "--template", "html", "--out", "out"],
        &["report", "--template", "atif", "--out", "out"],
        &["report", "--template", "junit", "--out", "out"],
        &["report", "--template", "own.jinja", "--out", "out"],
    ] {
        project
            .evalctl(export)
            .expect_exit(2)
            .expect_stderr("a GitHub token");
        let out = project.root().join("out");
        assert!(!out.exists(), "{export:?}");
        project
            .evalctl(&[export, &["--allow-credentials"]].concat())
            .expect_exit(0);
        std::fs::remove_file(&out)
            .or_else(|_| std::fs::remove_dir_all(&out))
            .unwrap();
    }
    let printed = project
        .evalctl(&["run", "--template", "junit"])
        .expect_exit(2);
    assert!(!printed.stdout.contains(&tail));
    project
        .evalctl(&["report", "--template", "table"])
        .expect_exit(0);
}

#[test]
fn clean_keeps_a_run_that_grew_after_it_was_recorded() {
    let mut project = shell_project("prompt = 'true'\nchecks = [{ run = 'true' }]");
    project.set_variable("DOCKER_HOST", "unix:///nowhere.sock");
    let start = || {
        let record = project
            .evalctl(&["run", "--json", "--runs", "2", "--budget-attempts", "1"])
            .json();
        project.evalctl(&["record"]).expect_exit(0);
        record["run_id"].as_str().unwrap().to_owned()
    };
    let (whole, resumed) = (start(), start());
    project
        .evalctl(&["run", "--resume", &resumed, "--budget-attempts", "9"])
        .expect_exit(0);
    // Fifty newer runs push both out of those that always stay.
    for number in 0..50 {
        project.write(
            &format!(".evalctl/runs/99990101T0000{number:02}Z_a/record.json"),
            "",
        );
    }
    project.evalctl(&["clean"]).expect_exit(0);
    let is_kept = |id: &str| project.root().join(".evalctl/runs").join(id).exists();
    assert!(is_kept(&resumed) && !is_kept(&whole));
}

#[test]
fn a_rebuild_of_the_index_disturbs_no_reader() {
    let project = shell_project("prompt = 'true'\nchecks = [{ run = 'true' }]");
    project.evalctl(&["run", "--runs", "3"]).expect_exit(0);
    std::thread::scope(|scope| {
        for flags in [&["--rebuild"][..], &["--rebuild"], &[], &[]] {
            let query = [
                &[
                    "query",
                    "--format",
                    "csv",
                    "SELECT count(*) AS n FROM attempts",
                ],
                flags,
            ]
            .concat();
            let project = &project;
            scope.spawn(move || {
                for _ in 0..25 {
                    project.evalctl(&query).expect_exit(0).expect_stdout("\n3");
                }
            });
        }
    });
}
