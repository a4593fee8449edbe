//! The same work with no evalctl.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ExecConfig, HostConfig};
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};
use evalctl_engine::harness::Catalog;
use evalctl_gateway::model::scripted::{Script, ScriptedModel, Step};
use evalctl_sandbox::{Backend, ImageSource, Kind, Owner, Settings, silent};
use futures_util::{StreamExt, stream};
use tokio::runtime::Runtime;

use crate::support::Project;
use crate::{ATTEMPTS, CHECK, JOBS, WRITE, measure};

pub struct Bare {
    runtime: Runtime,
    engine: Docker,
    /// The stock image, without the relay.
    pub image: String,
}

impl Bare {
    pub fn connect() -> Self {
        let runtime = Runtime::new().unwrap();
        let (engine, image) = runtime.block_on(async {
            let backend = Backend::connect(Kind::Docker, &Settings::default())
                .await
                .unwrap();
            let engine = Docker::connect_with_host(&backend.endpoint().unwrap().host).unwrap();
            (
                engine,
                backend
                    .plain_image(&ImageSource::Stock, None, &silent())
                    .await
                    .unwrap(),
            )
        });
        Self {
            runtime,
            engine,
            image,
        }
    }

    /// For each attempt: create, start, two execs, forced remove.
    pub fn attempts(&self) -> Duration {
        let started = Instant::now();
        self.runtime
            .block_on(stream::iter(0..ATTEMPTS).for_each_concurrent(JOBS, |_| self.attempt()));
        started.elapsed()
    }

    async fn attempt(&self) {
        let body = ContainerCreateBody {
            image: Some(self.image.clone()),
            cmd: Some(vec!["sleep".into(), "600".into()]),
            labels: Some(HashMap::from([(
                Owner::LABEL.into(),
                Owner::current().to_string(),
            )])),
            host_config: Some(HostConfig {
                network_mode: Some("none".into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let id = self.engine.create_container(None, body).await.unwrap().id;
        self.engine.start_container(&id, None).await.unwrap();
        for script in [WRITE, CHECK] {
            let cmd = Some(["sh", "-c", script].map(String::from).into());
            let exec = self
                .engine
                .create_exec(
                    &id,
                    ExecConfig {
                        cmd,
                        attach_stdout: Some(true),
                        ..Default::default()
                    },
                )
                .await
                .unwrap()
                .id;
            if let StartExecResults::Attached { output, .. } =
                self.engine.start_exec(&exec, None).await.unwrap()
            {
                output.count().await;
            }
            assert_eq!(
                self.engine.inspect_exec(&exec).await.unwrap().exit_code,
                Some(0)
            );
        }
        self.engine
            .remove_container(
                &id,
                Some(RemoveContainerOptions {
                    force: true,
                    ..Default::default()
                }),
            )
            .await
            .unwrap();
    }

    /// Watches a run of evalctl for the image that it starts last.
    pub fn image_used_by(&self, run: &mut Command) -> String {
        let (mut child, mut image) = (
            run.stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
            None,
        );
        let mark = format!("-{}-", child.id());
        while child.try_wait().unwrap().is_none() {
            let containers = self
                .runtime
                .block_on(self.engine.list_containers(None::<ListContainersOptions>))
                .unwrap();
            let owned = |labels: &HashMap<String, String>| {
                labels
                    .get(Owner::LABEL)
                    .is_some_and(|owner| owner.contains(&mark))
            };
            let found = containers
                .into_iter()
                .find(|container| container.labels.as_ref().is_some_and(owned));
            image = found.and_then(|container| container.image_id).or(image);
            std::thread::sleep(Duration::from_millis(20));
        }
        image.expect("the run started a container")
    }

    /// One turn with one tool call. The container shares the host's network, to reach the scripted
    /// model directly.
    pub fn agent_turn(&self, project: &Project, image: &str) -> Duration {
        let dialect = Catalog::builtin().get("claude-code").unwrap().dialect();
        let script = Script::new(Vec::from_iter(dialect))
            .turn([Step::shell(WRITE)])
            .keeping_requests();
        let model = self.runtime.block_on(ScriptedModel::start(script)).unwrap();
        let mut docker = project.program("docker");
        docker.args([
            "run",
            "--rm",
            "--network=host",
            "--user=1000",
            "--workdir=/workspace",
            "--entrypoint=/opt/evalctl/agent/claude",
        ]);
        let variables = [
            "HOME=/home/agent",
            "ANTHROPIC_API_KEY=made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
            "DISABLE_AUTOUPDATER=1",
        ];
        docker
            .args(variables.map(|variable| format!("--env={variable}")))
            .arg(format!("--env=ANTHROPIC_BASE_URL={}", model.url()));
        docker.args([
            image,
            "--print",
            "--output-format=stream-json",
            "--verbose",
            "--dangerously-skip-permissions",
        ]);
        let (time, _) = measure(docker.args(["--model=claude-sonnet-5", "Write."]));
        assert!(
            model
                .requests()
                .iter()
                .any(|request| request.body.to_string().contains("tool_result"))
        );
        time
    }
}
