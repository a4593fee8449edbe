//! The evals of evalctl's own skill, which need a container engine.

use crate::support::{Project, repo_path};

mod with_engine {
    use super::*;

    #[test]
    fn the_skills_own_evals_pass_verify() {
        let project = Project::new();
        let mut copy = project.program("cp");
        copy.arg("-R")
            .args(["evals", "skills", "evalctl.toml"].map(repo_path))
            .arg(".");
        assert!(copy.status().unwrap().success());
        project.evalctl(&["verify"]).expect_exit(0);
    }
}
