//! What only a cluster has. `scripts/cluster` provides one, whose namespaces differ in their
//! network.

use evalctl_sandbox::{
    Backend, Command, ImageSource, Kind, Limits, Role, SandboxSpec, Settings, silent,
};
use serde_json::{Value, json};

use super::{Place, settings, sh};
use crate::run::{Running, column, shell_project, wait_until};
use crate::support::{Finished, Project};

fn in_namespace(namespace: &str) -> Settings {
    let mut settings = settings();
    assert!(
        settings.kubernetes.registry.is_some(),
        "run this under scripts/cluster"
    );
    settings.kubernetes.namespace = Some(namespace.into());
    settings
}

fn kubectl(arguments: &[&str]) -> String {
    Finished::from(
        std::process::Command::new("kubectl")
            .args(arguments)
            .output()
            .unwrap(),
    )
    .expect_exit(0)
    .stdout
}

fn evict(namespace: &str, pod: &str) {
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod }, "deleteOptions": { "gracePeriodSeconds": 1 } });
    let project = Project::new();
    project.write("eviction.json", eviction.to_string());
    let url = format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction");
    kubectl(&[
        "create",
        "--raw",
        &url,
        "-f",
        project.root().join("eviction.json").to_str().unwrap(),
    ]);
}

fn on_the_cluster(mut project: Project) -> Project {
    project.set_variable("KUBECONFIG", &std::env::var("KUBECONFIG").unwrap());
    project.append(
        "evalctl.toml",
        &format!(
            "[kubernetes]\nregistry = '{}'",
            settings().kubernetes.registry.unwrap()
        ),
    );
    project
}

async fn refusal(settings: &Settings) -> String {
    let backend = Backend::connect(Kind::Kubernetes, settings).await.unwrap();
    let error = backend
        .base(&ImageSource::Stock, &silent())
        .await
        .unwrap_err();
    backend.shutdown().await;
    format!("{error:#}")
}

#[tokio::test]
#[ignore = "slow tier: scripts/test --all"]
async fn a_cluster_that_ignores_the_policy_is_refused_unless_the_user_opts_out() {
    let mut settings = in_namespace("lax");
    assert!(
        refusal(&settings)
            .await
            .contains("in spite of a deny-all NetworkPolicy")
    );
    assert_eq!(kubectl(&["-n", "lax", "get", "pods", "-o", "name"]), "");

    settings.kubernetes.allow_open_network = true;
    let place = Place::with(Kind::Kubernetes, &settings).await;
    assert!(!place.backend.isolated() && place.start().await.has_interface());
    place.backend.shutdown().await;
}

#[tokio::test]
#[ignore = "slow tier: scripts/test --all"]
async fn another_policy_that_lets_pods_out_is_named() {
    let project = Project::new();
    let settings = in_namespace("leaky");
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "allow-dns" },
        "spec": { "podSelector": {}, "egress": [{ "ports": [{ "port": 53 }] }] },
    });
    project.write("policy.json", policy.to_string());
    kubectl(&[
        "-n",
        "leaky",
        "apply",
        "-f",
        project.root().join("policy.json").to_str().unwrap(),
    ]);
    assert!(
        refusal(&settings)
            .await
            .contains("`allow-dns` lets them out")
    );
}

#[tokio::test]
#[ignore = "slow tier: scripts/test --all"]
async fn a_pod_is_confined_keeps_no_log_and_its_eviction_is_an_error() {
    let place = Place::with(Kind::Kubernetes, &in_namespace("enforcing")).await;
    let sandbox = place.start().await;
    assert!(place.backend.isolated() && sandbox.has_interface());
    assert_eq!(
        sh(
            &sandbox,
            Role::Setup,
            "ls /run/secrets 2>/dev/null || echo no token"
        )
        .await,
        "no token"
    );

    let pods = kubectl(&[
        "-n",
        "enforcing",
        "get",
        "pods",
        "-l",
        "evalctl.purpose=sandbox",
        "-o",
        "json",
    ]);
    let pod = &serde_json::from_str::<Value>(&pods).unwrap()["items"][0];
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["limits"],
        json!({ "cpu": "2", "memory": "4294967296" })
    );
    assert!(pod["spec"]["activeDeadlineSeconds"].is_u64());
    let name = pod["metadata"]["name"].as_str().unwrap();
    assert_eq!(kubectl(&["-n", "enforcing", "logs", name]), "");

    let mut process = sandbox
        .spawn(Command::new(Role::Agent, ["sleep", "600"]))
        .await
        .unwrap();
    evict("enforcing", name);
    assert!(
        process
            .wait()
            .await
            .unwrap_err()
            .to_string()
            .starts_with("the sandbox died")
    );

    place.backend.shutdown().await;
    assert_eq!(
        kubectl(&["-n", "enforcing", "get", "pods", "-o", "name"]),
        ""
    );
}

#[tokio::test]
#[ignore = "slow tier: scripts/test --all"]
async fn a_pod_that_fits_no_node_is_an_error() {
    let place = Place::new(Kind::Kubernetes).await;
    let spec = SandboxSpec {
        limits: Limits {
            memory: 1 << 50,
            ..Limits::default()
        },
        ..SandboxSpec::default()
    };
    let error = format!(
        "{:#}",
        place
            .backend
            .start(&place.stock, &spec)
            .await
            .err()
            .unwrap()
    );
    assert!(
        error.contains("cannot be scheduled") && error.contains("Insufficient memory"),
        "{error}"
    );
    place.backend.shutdown().await;
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn a_real_agent_is_rehearsed_in_a_pod() {
    let project = on_the_cluster(Project::example("skill"));
    let flags = [
        "run",
        "--rehearse",
        "--runs",
        "1",
        "--sandbox",
        "kubernetes",
        "--harness",
        "claude-code:claude-sonnet-5",
        "--json",
    ];
    let record = project.evalctl(&flags).expect_exit(0).json();
    assert_eq!(
        (&record["sandbox"]["kind"], &record["sandbox"]["isolated"]),
        (&json!("kubernetes"), &json!(true))
    );
    assert!(record["passed"].as_u64().unwrap() > 0);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn an_evicted_attempt_is_tried_again() {
    let project = on_the_cluster(shell_project(
        "prompt = 'sleep 20; touch done'\nchecks = [{ file = 'done' }]",
    ));
    let mut running = Running::start(
        &project,
        &["run", "--json", "-v", "--sandbox", "kubernetes"],
    );
    running.wait_for("attempt 1: agent");
    let pods = kubectl(&[
        "get",
        "pods",
        "-l",
        "evalctl.purpose=sandbox",
        "--show-labels",
        "--no-headers",
    ]);
    let ours = pods
        .lines()
        .filter(|pod| pod.contains(&running.owner()) && pod.contains("Running"));
    ours.for_each(|pod| evict("default", pod.split(' ').next().unwrap()));

    let record = running.finish().expect_exit(0).json();
    assert_eq!(
        (column(&record, "outcome"), &record["retried"][0]["cause"]),
        (vec!["pass"], &json!("sandbox"))
    );
}

/// A project whose pods start in a new namespace, in which they have only loopback.
fn in_new_namespace(name: &str, eval: &str) -> (Project, String) {
    let namespace = format!("default-{name}");
    kubectl(&["create", "namespace", &namespace]);
    wait_until("the namespace has its account", || {
        kubectl(&["-n", &namespace, "get", "serviceaccounts"]).contains("default")
    });
    let environment = "environment = { image = 'debian:bookworm-slim', limits.memory = '128m' }";
    let project = on_the_cluster(shell_project(&format!(
        "{environment}\nchecks = [{{ run = 'true' }}]\n{eval}"
    )));
    project.append("evalctl.toml", &format!("namespace = '{namespace}'"));
    (project, namespace)
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn a_quota_slows_the_run_and_costs_no_try() {
    let (project, namespace) =
        in_new_namespace("quota", "prompt = 'sleep 3'\nruns = 5\nretries = 0");
    kubectl(&["-n", &namespace, "create", "quota", "team", "--hard=pods=2"]);
    wait_until("the quota is counted", || {
        kubectl(&["-n", &namespace, "get", "quota"]).contains("0/2")
    });
    let run = project.evalctl(&["run", "--json", "--sandbox", "kubernetes", "--jobs", "5"]);
    assert_eq!(run.expect_exit(0).json()["passed"], 5);
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn doctor_starts_a_pod() {
    let (project, namespace) = in_new_namespace("doctor", "prompt = 'true'");
    let doctor = ["doctor", "--sandbox", "kubernetes"];
    project
        .evalctl(&doctor)
        .expect_exit(0)
        .expect_stdout("one started");
    kubectl(&[
        "label",
        "namespace",
        &namespace,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    project
        .evalctl(&doctor)
        .expect_exit(1)
        .expect_stdout("PodSecurity");
}

#[test]
#[ignore = "slow tier: scripts/test --all"]
fn an_api_that_is_briefly_away_is_waited_for() {
    let (mut project, namespace) = in_new_namespace("away", "prompt = 'sleep 4'\nruns = 4");
    let config = std::fs::read_to_string(std::env::var("KUBECONFIG").unwrap()).unwrap();
    let (_, after_scheme) = config.split_once("https://").unwrap();
    let mut parts = after_scheme.split(|c: char| !c.is_ascii_digit() && !".:".contains(c));
    let api = parts.next().unwrap().to_owned();
    // All that passes through this forwarder is cut off when its runtime is dropped.
    let forward = |address: &str| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind(address))
            .unwrap();
        let (address, api) = (listener.local_addr().unwrap().to_string(), api.clone());
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut server = tokio::net::TcpStream::connect(&api).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        (runtime, address)
    };
    let (forwarder, address) = forward("127.0.0.1:0");
    project.write("../home/kubeconfig", config.replace(&api, &address));
    let own_config = project.home().join("kubeconfig");
    project.set_variable("KUBECONFIG", own_config.to_str().unwrap());

    let mut running = Running::start(
        &project,
        &["run", "--json", "--sandbox", "kubernetes", "--jobs", "2"],
    );
    wait_until("both attempts run", || {
        kubectl(&["-n", &namespace, "get", "pods"])
            .matches("Running")
            .count()
            == 2
    });
    drop(forwarder);
    std::thread::sleep(std::time::Duration::from_secs(8));
    let _back = forward(&address);
    assert_eq!(running.finish().expect_exit(0).json()["passed"], 4);
}
