//! What only an engine has: labels and leftovers, registries, BuildKit, and the ways to reach it.

use std::process::Stdio;

use evalctl_sandbox::{Backend, Command, ImageSource, Kind, Owner, Role, silent};

use super::{Place, eventually, settings, sh};
use crate::support::{Finished, Project};

fn docker(project: &Project, arguments: &[&str]) -> String {
    Finished::from(project.program("docker").args(arguments).output().unwrap())
        .expect_exit(0)
        .stdout
        .trim()
        .to_owned()
}

/// The containers whose owner is the process `pid`.
fn containers_of(project: &Project, pid: u32) -> usize {
    let owners = docker(
        project,
        &[
            "ps",
            "--all",
            "--format",
            "{{.Label \"evalctl.owner\"}} {{.State}}",
        ],
    );
    owners
        .lines()
        .filter(|owner| owner.contains(&format!("-{pid}-")))
        .count()
}

#[tokio::test]
async fn clean_bounds_the_caches_and_keeps_paid_runs_unless_told() {
    let mut project = Project::new();
    project.set_variable(
        "DOCKER_HOST",
        &format!("unix://{}/none.sock", project.home().display()),
    );
    project.write(
        "a.eval.toml",
        "[environment]\nsetup = ['touch made']\n[[checks]]\nfile = 'made'",
    );
    let run = || {
        project
            .evalctl(&["run", "--sandbox", "local"])
            .expect_exit(0)
    };
    let removed = |flags: &[&str]| {
        let result = project
            .evalctl(&[&["clean", "--json"], flags].concat())
            .expect_exit(0)
            .json();
        let kinds = result["removed"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["kind"].as_str().unwrap().to_owned());
        kinds.filter(|kind| kind != "folder").collect::<Vec<_>>()
    };
    run();
    run();
    assert!(removed(&[]).is_empty());
    assert_eq!(removed(&["--keep-runs", "1"]), ["run"]);
    let expected = ["image", "image", "baseline", "relay", "note"];
    assert_eq!(
        [removed(&["--all", "--dry-run"]), removed(&["--all"])],
        [expected, expected]
    );
    assert!(removed(&["--all"]).is_empty());
    run();
}

mod with_engine {
    use super::*;

    #[tokio::test]
    async fn clean_takes_what_dead_runs_left_and_nothing_else() {
        let place = Place::new(Kind::Docker).await;
        let project = Project::new();
        let live = place.start().await;
        // This process's id, with another start time.
        let dead = format!("{}0", Owner::current());
        let tag = uuid::Uuid::new_v4().simple().to_string();
        for (name, label) in [
            ("dead", format!("{}={dead}", Owner::LABEL)),
            ("remote", format!("{}=elsewhere-1-1", Owner::LABEL)),
            ("other", "a=b".into()),
        ] {
            docker(
                &project,
                &[
                    "create",
                    "--network=none",
                    "--name",
                    &format!("{name}-{tag}"),
                    "--label",
                    &label,
                    "debian:bookworm-slim",
                ],
            );
            docker(
                &project,
                &[
                    "volume",
                    "create",
                    "--label",
                    &label,
                    &format!("{name}-{tag}"),
                ],
            );
        }

        project
            .evalctl(&["clean", "--unused-days", "36500", "--max-gb", "1000000"])
            .expect_exit(0)
            .expect_stderr("a run is in progress");

        let filter = format!("name={tag}");
        let containers = docker(
            &project,
            &["ps", "--all", "--filter", &filter, "--format", "{{.Names}}"],
        );
        let volumes = docker(
            &project,
            &["volume", "ls", "--filter", &filter, "--format", "{{.Name}}"],
        );
        docker(
            &project,
            &[vec!["rm"], containers.lines().collect()].concat(),
        );
        docker(
            &project,
            &[vec!["volume", "rm"], volumes.lines().collect()].concat(),
        );
        for left in [containers, volumes] {
            assert_eq!(
                (left.lines().count(), left.contains("dead")),
                (2, false),
                "{left}"
            );
        }
        assert_eq!(sh(&live, Role::Agent, "echo alive").await, "alive");
        place.backend.shutdown().await;
    }

    #[tokio::test]
    async fn a_sandbox_whose_host_is_killed_ends_itself() {
        let _place = Place::new(Kind::Docker).await;
        let project = Project::new();
        let marker = format!("sleep 600.{}", std::process::id());
        project.write(
            "a.eval.toml",
            format!("[[checks]]\nrun = 'exec {marker}'\ntimeout = '10m'"),
        );
        let is_running = || {
            project
                .program("pgrep")
                .args(["-xf", &marker])
                .output()
                .unwrap()
                .status
                .success()
        };
        for sandbox in ["docker", "local"] {
            let mut host = project
                .command(&["run", "--sandbox", sandbox])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            eventually("the check runs", async || is_running()).await;
            host.kill().unwrap();
            host.wait().unwrap();
            eventually("the sandbox has gone", async || {
                !is_running() && containers_of(&project, host.id()) == 0
            })
            .await;
        }
    }

    #[tokio::test]
    async fn a_container_that_dies_is_an_error_and_never_an_exit_code() {
        let place = Place::new(Kind::Docker).await;
        let project = Project::new();
        let sandbox = place.start().await;
        let mut process = sandbox
            .spawn(Command::new(Role::Agent, ["sleep", "600"]))
            .await
            .unwrap();
        let mounts = sh(
            &sandbox,
            Role::Agent,
            "cat /proc/self/mountinfo /proc/self/cgroup",
        )
        .await;
        let ours = docker(
            &project,
            &[
                "ps",
                "--quiet",
                "--no-trunc",
                "--filter",
                &format!("label={}={}", Owner::LABEL, Owner::current()),
            ],
        );
        docker(
            &project,
            &["kill", ours.lines().find(|id| mounts.contains(id)).unwrap()],
        );
        assert!(
            process
                .wait()
                .await
                .unwrap_err()
                .to_string()
                .starts_with("the sandbox died")
        );
        sandbox.stop().await.unwrap();
    }

    #[test]
    fn a_dockerfile_may_use_buildkit_and_trusts_the_hosts_cas() {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let pem = authority
            .self_signed(&rcgen::KeyPair::generate().unwrap())
            .unwrap()
            .pem();
        // The last whole line is part of the signature, so no other certificate has it.
        let signature = pem.lines().rfind(|line| line.len() == 64).unwrap();

        let mut project = Project::new();
        let bundle = project.home().join("ca.pem");
        std::fs::write(&bundle, &pem).unwrap();
        project.set_variable("SSL_CERT_FILE", bundle.to_str().unwrap());
        let step = format!(
            "RUN --mount=type=tmpfs,target=/x grep -cF '{signature}' \"$SSL_CERT_FILE\" >/found"
        );
        project.write(
            "image/Dockerfile",
            format!("FROM debian:bookworm-slim\n{step}\n"),
        );
        project.write(
            "a.eval.toml",
            "environment.dockerfile = 'image'\nchecks = [{ run = 'cat /found', equals = '1' }]",
        );

        project
            .evalctl(&["run", "--sandbox", "docker"])
            .expect_exit(0);
    }

    #[tokio::test]
    async fn a_missing_engine_or_image_is_named_with_its_fix() {
        let mut settings = settings();
        let folder = tempfile::tempdir().unwrap();
        let backend = Backend::connect(Kind::Docker, &settings).await.unwrap();
        let error = backend
            .base(&ImageSource::Named("../containers/json?".into()), &silent())
            .await
            .unwrap_err();
        assert!(
            error.to_string().ends_with("is not the name of an image"),
            "{error}"
        );
        assert!(
            Backend::diagnose(
                Kind::Docker,
                &settings,
                &ImageSource::Stock,
                &Default::default()
            )
            .await
            .iter()
            .all(|fact| !fact.fatal)
        );

        settings.docker.host = Some(format!("unix://{}/none.sock", folder.path().display()));
        let facts = Backend::diagnose(
            Kind::Docker,
            &settings,
            &ImageSource::Stock,
            &Default::default(),
        )
        .await;
        assert!(
            facts[0].fatal
                && facts[0].detail.contains("none.sock")
                && facts[0].fix.as_ref().unwrap().contains("start Docker")
        );
    }
}
