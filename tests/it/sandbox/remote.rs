//! Engines that are not behind the usual socket, and a registry that wants a login. Each server is
//! the test's own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use evalctl_base::tls::provider;
use evalctl_base::tree::sha256;
use evalctl_sandbox::Kind;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixStream};

use super::{Place, eventually};
use crate::support::{Finished, Project};

/// Files go in, an image is saved, and changes come out, all without a shared folder.
const EVAL: &str = "prompt = 'Edit.'\nharness = 'solution'\nsolution = 'echo edit >>given'\n\
    [environment]\nfiles = { given = 'text' }\nsetup = ['touch made']\n[[checks]]\nchanged = ['given']\nonly = true\n";

/// A project that knows of no engine yet, and the path of the real engine's socket.
async fn project() -> (Project, String) {
    let place = Place::new(Kind::Docker).await;
    let socket = place
        .backend
        .endpoint()
        .unwrap()
        .host
        .strip_prefix("unix://")
        .expect("a local engine")
        .to_owned();
    let mut project = Project::new();
    project.set_variable(
        "DOCKER_HOST",
        &format!("unix://{}/none.sock", project.home().display()),
    );
    project.write("a.eval.toml", EVAL);
    (project, socket)
}

fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn run(project: &Project, program: &str, arguments: &[&str]) -> String {
    Finished::from(project.program(program).args(arguments).output().unwrap())
        .expect_exit(0)
        .stdout
}

/// A program that listens on loopback until this is dropped.
struct Server(Child);

impl Server {
    fn free_port() -> u16 {
        std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port()
    }

    async fn start(command: &mut std::process::Command, port: u16) -> Self {
        let server = Self(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("the server listens", async || {
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Serves the engine's socket over TLS to those with the client certificate, whose files go in
/// `folder`.
async fn serve_tls(socket: String, folder: &Path) -> u16 {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let [(server_key, server), (client_key, client)] = [(); 2].map(|()| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        (key, certificate)
    });
    for (name, pem) in [
        ("ca.pem", authority.pem()),
        ("cert.pem", client.pem()),
        ("key.pem", client_key.serialize_pem()),
    ] {
        write(&folder.join(name), pem);
    }
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .unwrap();
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config.with_client_cert_verifier(clients);
    let config = config.with_single_cert(
        vec![server.der().clone()],
        server_key.serialize_der().try_into().unwrap(),
    );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let client = acceptor.accept(client);
            let socket = socket.clone();
            tokio::spawn(async move {
                copy_bidirectional(&mut client.await?, &mut UnixStream::connect(socket).await?)
                    .await
            });
        }
    });
    port
}

#[tokio::test]
#[ignore = "slow tier: scripts/test --all"]
async fn an_engine_is_reached_over_ssh() {
    let (mut project, socket) = project().await;
    let home = project.home();
    let port = Server::free_port();
    let at = |name: &str| home.join(name).display().to_string();
    for key in ["host", "user"] {
        run(
            &project,
            "ssh-keygen",
            &["-q", "-t", "ed25519", "-N", "", "-f", &at(key)],
        );
    }
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {}\nAuthorizedKeysFile {}\nPidFile none\nStrictModes no\nUsePAM yes\n\
        AuthenticationMethods publickey\n",
        at("host"),
        at("user.pub")
    );
    write(&home.join("sshd_config"), server);
    // As root, sshd wants this folder.
    let _ = fs::create_dir("/run/sshd");
    let _sshd = Server::start(
        project
            .program("/usr/sbin/sshd")
            .args(["-D", "-f", &at("sshd_config")]),
        port,
    )
    .await;

    // ssh finds its settings by the user's account and not by HOME, so a wrapper gives it the
    // test's.
    write(
        &home.join("ssh_config"),
        format!(
            "IdentityFile {}\nIdentitiesOnly yes\nUserKnownHostsFile {}\n",
            at("user"),
            at("known")
        ),
    );
    write(
        &home.join("bin/ssh"),
        format!(
            "#!/bin/sh\nexec /usr/bin/ssh -F {} \"$@\"\n",
            at("ssh_config")
        ),
    );
    fs::set_permissions(at("bin/ssh"), fs::Permissions::from_mode(0o755)).unwrap();
    project.set_variable(
        "PATH",
        &format!("{}:{}", at("bin"), std::env::var("PATH").unwrap()),
    );
    project.write(
        "evalctl.toml",
        format!("[docker]\nhost = 'ssh://127.0.0.1:{port}{socket}'"),
    );
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("Host key verification failed");

    write(
        &home.join("known"),
        format!(
            "[127.0.0.1]:{port} {}",
            fs::read_to_string(at("host.pub")).unwrap()
        ),
    );
    project
        .evalctl(&["run", "--runs", "12", "--jobs", "12"])
        .expect_exit(0);
}

#[tokio::test]
#[ignore = "slow tier: scripts/test --all"]
async fn a_private_musl_image_is_pulled_with_the_users_login() {
    let mut project = Project::new();
    let port = Server::free_port();
    let home = project.home();
    let server = format!("127.0.0.1:{port}");
    let at = |name: &str| home.join(name).display().to_string();
    write(
        &home.join("logins"),
        run(&project, "htpasswd", &["-Bbn", "tester", "made-up"]),
    );
    let config = json!({
        "version": "0.1",
        "http": { "addr": server },
        "storage": { "filesystem": { "rootdirectory": at("registry") } },
        "auth": { "htpasswd": { "realm": "test", "path": at("logins") } },
    });
    write(&home.join("registry.yaml"), config.to_string());
    let _registry = Server::start(
        project
            .program("docker-registry")
            .args(["serve", &at("registry.yaml")]),
        port,
    )
    .await;
    let login =
        json!({ "auths": { &server: { "auth": BASE64_STANDARD.encode("tester:made-up") } } });
    write(&home.join("docker/config.json"), login.to_string());

    // Like Alpine: BusyBox and musl, with neither bash nor glibc.
    let image = format!("{server}/small");
    let make = format!(
        "mkdir -p root/bin root/lib root/tmp; cp $(command -v busybox) root/bin; cp -L /lib/ld-musl-* root/lib
         for tool in sh cat id touch; do ln -s busybox root/bin/$tool; done
         tar -C root -c . | docker import - {image}; docker --config {} push {image}; docker image rm {image}; rm -r root",
        at("docker")
    );
    run(&project, "sh", &["-ec", &make]);
    project.write(
        "a.eval.toml",
        EVAL.replace(
            "[environment]",
            &format!("[environment]\nimage = '{image}'"),
        ),
    );
    project.set_variable("DOCKER_CONFIG", &at("empty"));
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("docker login");
    project.set_variable("DOCKER_CONFIG", &at("docker"));
    project.evalctl(&["run"]).expect_exit(0);
    run(&project, "docker", &["image", "rm", &image]);
}

mod with_engine {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn an_engine_is_reached_over_tls_by_variables_and_by_context() {
        let (mut project, socket) = project().await;
        let config = project.home().join("docker");
        let tls = config.join(format!("contexts/tls/{}/docker", sha256("far")));
        let host = format!("tcp://127.0.0.1:{}", serve_tls(socket, &tls).await);
        let meta = json!({ "Name": "far", "Endpoints": { "docker": { "Host": host } } });
        write(
            &config.join(format!("contexts/meta/{}/meta.json", sha256("far"))),
            meta.to_string(),
        );
        project
            .set_variable("DOCKER_CONFIG", config.to_str().unwrap())
            .write("evalctl.toml", "[docker]\ncontext = 'far'");
        project.evalctl(&["run"]).expect_exit(0);

        project
            .set_variable("DOCKER_HOST", &host)
            .write("evalctl.toml", "");
        project
            .evalctl(&["run"])
            .expect_exit(2)
            .expect_stderr("DOCKER_TLS_VERIFY");
        project
            .set_variable("DOCKER_TLS_VERIFY", "1")
            .set_variable("DOCKER_CERT_PATH", tls.to_str().unwrap());
        project.evalctl(&["run"]).expect_exit(0);
    }
}
