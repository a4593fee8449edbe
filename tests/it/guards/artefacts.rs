//! What a build leaves behind decides no grade, by its size or by its age.

use super::{expect_each, json_of, project};

const FILES: [(&str, &str); 2] = [("w/.gitignore", "*.log\n/deps/"), ("w/m.py", "v = 0")];
const LARGE_BINARY: &str = "head -c 8400000 /dev/zero >app";
const LARGE_TEXT: &str = "yes | head -c 8400000";
const MANY_FILES: &str = "mkdir deps; cd deps; touch $(seq 1100); echo x >7";

#[test]
fn a_binary_or_ignored_artefact_does_not_cut_the_patch() {
    let eval = "checks = [{ diff = { matches = '(?m)^\\+.*print' }, not = true }]";
    let project = project("local", eval, &FILES);
    project.write("w/old.bin", vec![0; 8_400_000]);
    expect_each(
        &project,
        &[
            (LARGE_BINARY, "pass"),
            ("rm old.bin", "pass"),
            (&format!("{LARGE_TEXT} >build.log"), "pass"),
            (MANY_FILES, "pass"),
            (
                &format!("echo print >new.py; {MANY_FILES}"),
                "fail: it does",
            ),
            // The agent's own rules hide nothing.
            (
                &format!("echo big >>.gitignore; {LARGE_TEXT} >big"),
                "fail: cut",
            ),
        ],
    );
}

#[test]
fn a_fresh_sandbox_gets_what_was_too_large_to_keep() {
    let eval = "grade = 'fresh'\nchecks = [{ run = 'test -s app || grep -q x deps/7' }]";
    expect_each(
        &project("local", eval, &FILES),
        &[
            (LARGE_BINARY, "pass"),
            (MANY_FILES, "pass"),
            ("true", "fail"),
        ],
    );
}

#[test]
fn a_rebuilt_workspace_keeps_which_file_was_newer() {
    let check = "checks = [{ run = 'test m.py -nt out' }]";
    let work = [
        ("touch out; sleep 0.05; echo 'v = 1' >m.py", "pass"),
        ("echo 'v = 1' >m.py; sleep 0.05; touch out", "fail"),
        // The source is put back as it was, and so is no change.
        ("touch out; sleep 0.05; printf 'v = 0' >m.py", "pass"),
    ];
    expect_each(
        &project("local", &format!("grade = 'fresh'\n{check}"), &FILES),
        &work,
    );

    let project = project("local", "checks = [{ run = 'true' }]", &FILES);
    expect_each(&project, &work.map(|(script, _)| (script, "pass")));
    let eval = project.read("a.eval.toml");
    project.write(
        "a.eval.toml",
        eval.replace("checks = [{ run = 'true' }]", check),
    );
    let rescored = json_of(&project, &["rescore", "latest"]);
    let outcomes = [0, 1, 2].map(|index| &rescored["attempts"][index]["outcome"]);
    assert_eq!(outcomes, work.map(|(_, outcome)| outcome));
}
