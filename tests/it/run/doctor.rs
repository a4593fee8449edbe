use crate::support::Project;

#[test]
fn doctor_names_a_fix_for_each_problem() {
    let mut project = Project::example("skill");
    project.set_variable("DOCKER_HOST", "unix:///nowhere.sock");
    let report = project.evalctl(&["doctor", "--json"]).expect_exit(1).json();

    let problems: Vec<_> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|found| found["status"] == "problem")
        .collect();
    assert_eq!(
        problems
            .iter()
            .map(|found| found["name"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["keys", "sandbox"]
    );
    assert!(
        problems
            .iter()
            .all(|found| found["fix"].as_str().is_some_and(|fix| fix.len() > 10)),
        "{report:#}"
    );
}

#[test]
fn doctor_finds_a_working_project_ready() {
    Project::example("quickstart")
        .evalctl(&["doctor"])
        .expect_exit(0)
        .expect_stdout("Docker")
        .expect_stdout("Ready to run");
}
