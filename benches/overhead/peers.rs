//! The same work under two other runners, which `HARBOR` (its program) and `INSPECT_PYTHON` (a
//! Python that has it) name.
//!
//! Both get an init process and a stop grace of one second. Without those, each removal waits ten
//! seconds.

use crate::bare::Bare;
use crate::support::{Project, repo_path};
use crate::{ATTEMPTS, CHECK, JOBS, WRITE, evalctl, measure, project};

fn compose(service: &str, rest: &str) -> String {
    format!(
        "services:\n  {service}:\n    network_mode: none\n    init: true\n    stop_grace_period: 1s\n{rest}"
    )
}

pub fn compare(bare: &Bare) -> bool {
    let program = |name| std::env::var(name).unwrap_or_else(|_| panic!("set {name}"));
    let (attempts, jobs, folder) = (ATTEMPTS.to_string(), JOBS.to_string(), Project::new());
    folder.write(
        "task/task.toml",
        format!(
            "[environment]\ndocker_image = '{}'\nworkdir = '/tmp'",
            bare.image
        ),
    );
    folder
        .write("task/instruction.md", "Write.")
        .write("task/environment/docker-compose.yaml", compose("main", ""));
    folder.write("task/solution/solve.sh", format!("#!/bin/sh\n{WRITE}\n"));
    folder.write(
        "task/tests/test.sh",
        format!("#!/bin/sh\n{CHECK} && echo 1 > /logs/verifier/reward.txt\n"),
    );
    let mut harbor = folder.program(&program("HARBOR"));
    harbor.env("HARBOR_TELEMETRY", "0").args([
        "run",
        "--path",
        "task",
        "--agent",
        "oracle",
        "--jobs-dir",
        "jobs",
        "--quiet",
    ]);
    harbor.args([
        "--n-attempts",
        &attempts,
        "--n-concurrent",
        &jobs,
        "--no-delete",
    ]);

    let rest = format!(
        "    image: '{}'\n    x-local: true\n    command: sleep 600\n    working_dir: /tmp\n",
        bare.image
    );
    folder.write("compose.yaml", compose("default", &rest));
    let mut inspect = folder.program(&program("INSPECT_PYTHON"));
    inspect
        .arg(repo_path("benches/overhead/inspect_task.py"))
        .args([&attempts, &jobs, WRITE, CHECK]);

    let own = project(WRITE, "");
    measure(&mut evalctl(&own, 1, 1, "solution"));
    println!("the bare Engine API loop: {:.2?}", bare.attempts());
    let mut times = Vec::new();
    for (name, mut command) in [
        ("evalctl", evalctl(&own, ATTEMPTS, JOBS, "solution")),
        ("Harbor", harbor),
        ("Inspect AI", inspect),
    ] {
        let (time, memory) = measure(&mut command);
        println!("{name}: {time:.2?}, {} MB", memory / 1_000_000);
        times.push(time);
    }
    // Harbor exits 0 whatever became of its trials.
    let files = walkdir::WalkDir::new(folder.root().join("jobs"))
        .into_iter()
        .flatten();
    assert_eq!(
        files
            .filter(|file| file.file_name() == "reward.txt")
            .count(),
        ATTEMPTS
    );
    times.iter().min() == times.first()
}
