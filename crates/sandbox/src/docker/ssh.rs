//! Reaches an engine as `docker` does for `ssh://`: through `docker system dial-stdio` on the other
//! host.
//!
//! The user's own `ssh` and its settings decide about keys and known hosts. Connections share one
//! login.

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use http::{HeaderValue, Response, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tempfile::TempDir;
use tokio::process::Command;
use url::Url;

use super::endpoint::ANSWER_TIMEOUT_SECONDS;
use crate::Captured;

struct SshCommand {
    arguments: Vec<String>,
    /// Holds the socket of the shared login.
    _control: Option<TempDir>,
}

pub fn client(address: &str) -> Result<Docker> {
    // A socket's path may have about 100 bytes, which macOS's own temporary folder nearly uses up.
    let control = if cfg!(unix) {
        tempfile::Builder::new()
            .prefix("evalctl-ssh-")
            .tempdir_in("/tmp")
            .ok()
    } else {
        None
    };
    let mut options = vec![
        "BatchMode=yes".to_owned(),
        "ConnectTimeout=20".into(),
        "ServerAliveInterval=30".into(),
    ];
    if let Some(control) = &control {
        let path = format!("ControlPath={}/login", control.path().display());
        options.extend([
            path,
            "ControlMaster=auto".into(),
            "ControlPersist=20".into(),
        ]);
    }
    let options = options.into_iter().map(|option| format!("-o{option}"));
    let ssh_command = Arc::new(SshCommand {
        arguments: options.chain(destination(address)?).collect(),
        _control: control,
    });
    let transport = move |request| send(ssh_command.clone(), request);
    Ok(Docker::connect_with_custom_transport(
        transport,
        Some("http://docker"),
        ANSWER_TIMEOUT_SECONDS,
        API_DEFAULT_VERSION,
    )?)
}

/// The arguments of `ssh` for `ssh://[user@]host[:port][/socket]`.
fn destination(address: &str) -> Result<Vec<String>> {
    let url = Url::parse(address)?;
    ensure!(
        url.password().is_none(),
        "an ssh:// address cannot hold a password"
    );
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut arguments = vec!["-T".to_owned()];
    if !url.username().is_empty() {
        arguments.push(format!("-l{}", decoded(url.username())));
    }
    if let Some(port) = url.port() {
        arguments.push(format!("-p{port}"));
    }
    let host = url
        .host_str()
        .context("the address names no host")?
        .trim_matches(['[', ']']);
    arguments.extend(["--", host, "docker"].map(String::from));
    if url.path().len() > 1 {
        // The other host's shell reads this argument.
        arguments.push(
            shlex::try_quote(&format!("--host=unix://{}", decoded(url.path())))?.into_owned(),
        );
    }
    arguments.extend(["system", "dial-stdio"].map(String::from));
    Ok(arguments)
}

async fn send(
    ssh_command: Arc<SshCommand>,
    mut request: BollardRequest,
) -> Result<Response<Incoming>, ApiError> {
    let mut command = Command::new("ssh");
    command
        .args(&ssh_command.arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // Ctrl-C must not cut the way by which containers are then removed.
    #[cfg(unix)]
    command.process_group(0);
    let mut ssh = command
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run ssh: {error}")))?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take())
    else {
        return Err(io::Error::other("ssh has no pipes").into());
    };
    let complaints =
        tokio::spawn(async move { tokio::join!(Captured::read(stderr, 2000), ssh.wait()).0 });

    *request.uri_mut() = request
        .uri()
        .path_and_query()
        .map_or("/", |path| path.as_str())
        .parse()?;
    request
        .headers_mut()
        .insert(header::HOST, HeaderValue::from_static("docker"));
    let exchange = async {
        let pipes = TokioIo::new(tokio::io::join(stdout, stdin));
        let (mut sender, connection) = hyper::client::conn::http1::handshake(pipes).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    };
    match exchange.await {
        Ok(response) => Ok(response),
        Err(error) => {
            let said = tokio::time::timeout(std::time::Duration::from_secs(2), complaints).await;
            // What `ssh` said, such as a refused key, explains more than a closed pipe does.
            let reason = match said {
                Ok(Ok(said)) if !said.text().is_empty() => said.text(),
                _ => error.to_string(),
            };
            Err(io::Error::other(reason.trim().to_owned()).into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_an_address_becomes_an_option_or_a_command() {
        let line = |address| destination(address).unwrap().join(" ");
        assert_eq!(
            line("ssh://ci@builder:2222"),
            "-T -lci -p2222 -- builder docker system dial-stdio"
        );
        assert_eq!(
            line("ssh://-oX=y/a%20b;c"),
            "-T -- -oX=y docker '--host=unix:///a b;c' system dial-stdio"
        );
    }
}
