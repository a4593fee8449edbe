//! The `atif` template before Harbor's validator, which must be installed.

use super::templates::hostile_project;
use crate::support::Finished;

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn harbors_own_validator_accepts_the_trajectories() {
    let project = hostile_project();
    project
        .evalctl(&["report", "-t", "atif", "--out", "atif"])
        .expect_exit(0);
    project.write(
        "broken.json",
        project
            .read("atif/1/trajectory.json")
            .replace("\"step_id\": 2", "\"step_id\": 7"),
    );
    let python =
        std::env::var("EVALCTL_TEST_HARBOR_PYTHON").expect("scripts/test --all installs Harbor");

    for (file, code) in [("atif/1/trajectory.json", 0), ("broken.json", 1)] {
        let validated = project
            .program(&python)
            .args(["-m", "harbor.utils.trajectory_validator", file])
            .output();
        Finished::from(validated.unwrap()).expect_exit(code);
    }
}
