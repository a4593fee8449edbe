//! `cargo install` gives a binary that needs nothing of this repository.

use std::process::Command;

use crate::support::{Finished, Project, repo_path};

fn install_and_use(source: &[&str]) {
    let mut project = Project::new();
    let root = project.home().join("installed");
    // Unoptimised and in a folder that is kept, since a release build takes many minutes and proves
    // no more.
    let mut install = Command::new(env!("CARGO"));
    install
        .args(["install", "--locked", "--debug"])
        .args(source)
        .arg("--root")
        .arg(&root);
    install.arg("--target-dir").arg(repo_path("target/install"));
    Finished::from(install.output().unwrap()).expect_exit(0);

    project.set_variable("DOCKER_HOST", "unix:///nowhere.sock");
    for command in ["init", "run"] {
        let output = project
            .program(root.join("bin/evalctl").to_str().unwrap())
            .arg(command)
            .output();
        Finished::from(output.unwrap()).expect_exit(0);
    }
    assert!(
        project
            .root()
            .join(".evalctl/runs")
            .read_dir()
            .unwrap()
            .next()
            .is_some()
    );
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn from_a_path_and_from_git() {
    let repository = env!("CARGO_MANIFEST_DIR");
    install_and_use(&["--path", repository]);
    install_and_use(&["--git", &format!("file://{repository}"), "evalctl"]);
}
