//! Finds the engine that the `docker` command would use.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bollard::{API_DEFAULT_VERSION, Docker};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::decode_strictly;
use evalctl_base::tree::sha256;
use evalctl_spec::DockerSettings;
use serde_json::Value;

/// Saving or uploading a large image is answered only when it is done.
pub const ANSWER_TIMEOUT_SECONDS: u64 = 3600;

/// Where an engine is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Such as `unix:///var/run/docker.sock`, `tcp://host:2376` or `ssh://user@host`.
    pub host: String,
    /// A folder with `ca.pem`, `cert.pem` and `key.pem`.
    tls: Option<PathBuf>,
    /// What chose it, for messages.
    origin: String,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Endpoint {
    pub(super) fn find(settings: &DockerSettings) -> Result<Self> {
        Self::resolve(settings, &own_variable)
    }

    fn resolve(settings: &DockerSettings, var: Variables<'_>) -> Result<Self> {
        let config = docker_folder_by(var);
        let direct = |host: String, origin: &str| {
            let wants_tls = var("DOCKER_TLS_VERIFY")
                .or_else(|| var("DOCKER_TLS"))
                .is_some()
                || host.starts_with("https://");
            let certificates =
                var("DOCKER_CERT_PATH").map_or_else(|| config.clone(), PathBuf::from);
            let tls = if wants_tls { Some(certificates) } else { None };
            let host = if host.contains("://") {
                host
            } else {
                format!("tcp://{host}")
            };
            Self {
                host,
                tls,
                origin: origin.to_owned(),
            }
        };
        if let Some(host) = &settings.host {
            return Ok(direct(host.clone(), "`host` under [docker]"));
        }
        let current = || {
            read_json(&config.join("config.json"))?["currentContext"]
                .as_str()
                .map(str::to_owned)
        };
        // DOCKER_HOST beats the user's own context, though not one that the project names.
        let mut context = settings.context.clone();
        if context.is_none() && var("DOCKER_HOST").is_none() {
            context = var("DOCKER_CONTEXT").or_else(current);
        }
        if let Some(name) = context
            && !name.is_empty()
            && name != "default"
        {
            return Self::of_context(&config, &name);
        }
        if let Some(host) = var("DOCKER_HOST") {
            return Ok(direct(host, "DOCKER_HOST"));
        }
        Ok(Self {
            host: usual_socket(var),
            tls: None,
            origin: "the default".into(),
        })
    }

    fn of_context(config: &Path, name: &str) -> Result<Self> {
        let folder = |kind: &str| config.join("contexts").join(kind).join(sha256(name));
        let meta = read_json(&folder("meta").join("meta.json")).unwrap_or_default();
        let Some(host) = meta["Endpoints"]["docker"]["Host"].as_str() else {
            let problem = Error::new(
                Code::Sandbox,
                format!("there is no Docker context named `{name}`"),
            );
            return Err(problem.hint("`docker context ls` lists them").into());
        };
        let tls = Some(folder("tls").join("docker")).filter(|tls| tls.is_dir());
        Ok(Self {
            host: host.to_owned(),
            tls,
            origin: format!("the Docker context `{name}`"),
        })
    }

    /// Variables that send the `docker` command to this engine.
    pub fn cli_env(&self) -> Vec<(String, String)> {
        let certificates = self
            .tls
            .as_ref()
            .map(|tls| tls.display().to_string())
            .unwrap_or_default();
        let verify = if self.tls.is_some() { "1" } else { "" };
        [
            ("DOCKER_HOST", &*self.host),
            ("DOCKER_CONTEXT", ""),
            ("DOCKER_TLS_VERIFY", verify),
            ("DOCKER_CERT_PATH", &certificates),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
    }

    pub(super) fn describe(&self) -> String {
        format!("{}, from {}", self.host, self.origin)
    }

    pub(super) fn client(&self) -> Result<Docker> {
        let host = &self.host;
        let timeout = ANSWER_TIMEOUT_SECONDS;
        let version = API_DEFAULT_VERSION;
        let scheme = host.split("://").next().unwrap_or_default();
        let client = match (scheme, &self.tls) {
            ("unix" | "npipe", _) => Docker::connect_with_local(host, timeout, version)?,
            ("ssh", _) => super::ssh::client(host)?,
            ("tcp" | "https", Some(tls)) => {
                // The client uses the process's default cryptography, which this call installs.
                evalctl_base::tls::provider();
                let [key, certificate, ca] =
                    ["key.pem", "cert.pem", "ca.pem"].map(|name| tls.join(name));
                Docker::connect_with_ssl(host, &key, &certificate, &ca, timeout, version)?
            }
            ("tcp" | "http", _) => Docker::connect_with_http(host, timeout, version)?,
            _ => bail!("an address must start with unix://, npipe://, tcp:// or ssh://"),
        };
        Ok(client)
    }

    pub(super) fn unreachable(&self, error: &anyhow::Error) -> Error {
        let cause = error.root_cause().to_string();
        let hint = if self.host.starts_with("ssh://") {
            "see that `ssh` reaches that host without a prompt, and that `docker version` \
             works there"
        } else if cause.contains("ermission denied") {
            "add your user to the `docker` group and log in again, or use rootless Docker"
        } else if self.host.starts_with("tcp://") {
            "check the address; for TLS, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH, or use \
             a Docker context"
        } else {
            "start Docker, or Podman's socket; or pass `--sandbox local`, which isolates nothing"
        };
        Error::new(
            Code::Sandbox,
            format!("no Docker engine answers at {}: {cause}", self.describe()),
        )
        .hint(hint)
    }
}

fn own_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where the `docker` command keeps its settings, contexts and logins.
pub(super) fn docker_folder() -> PathBuf {
    docker_folder_by(&own_variable)
}

fn docker_folder_by(var: Variables<'_>) -> PathBuf {
    // With no home, a relative path would lead to the current project's files.
    let home = var("HOME")
        .or_else(|| var("USERPROFILE"))
        .unwrap_or("/".into());
    var("DOCKER_CONFIG").map_or_else(|| Path::new(&home).join(".docker"), PathBuf::from)
}

fn read_json(path: &Path) -> Option<Value> {
    let bytes = fs::read(path).ok()?;
    serde_json::from_str(&decode_strictly(&bytes).ok()?).ok()
}

/// Docker's socket; or, where that is missing, the one of rootless Docker or of Podman.
fn usual_socket(var: Variables<'_>) -> String {
    if cfg!(windows) {
        return "npipe:////./pipe/docker_engine".into();
    }
    let runtime = var("XDG_RUNTIME_DIR").unwrap_or_else(|| "/run".into());
    let docker = "/var/run/docker.sock".to_owned();
    let others = [
        format!("{runtime}/docker.sock"),
        format!("{runtime}/podman/podman.sock"),
        "/run/podman/podman.sock".into(),
    ];
    let found = [docker.clone()]
        .into_iter()
        .chain(others)
        .find(|socket| Path::new(socket).exists());
    format!("unix://{}", found.unwrap_or(docker))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_beat_variables_which_beat_the_current_context() {
        let config = tempfile::tempdir().unwrap();
        fs::write(
            config.path().join("config.json"),
            r#"{"currentContext": "a"}"#,
        )
        .unwrap();
        for name in ["a", "b"] {
            let meta = config.path().join("contexts/meta").join(sha256(name));
            fs::create_dir_all(&meta).unwrap();
            fs::write(
                meta.join("meta.json"),
                format!(r#"{{"Endpoints": {{"docker": {{"Host": "ssh://{name}"}}}}}}"#),
            )
            .unwrap();
        }
        let host = |host: Option<&str>, context: Option<&str>, vars: &[(&str, &str)]| {
            let settings = DockerSettings {
                host: host.map(Into::into),
                context: context.map(Into::into),
                ..Default::default()
            };
            let vars = [vars, &[("DOCKER_CONFIG", config.path().to_str().unwrap())]].concat();
            let var = |name: &str| {
                vars.iter()
                    .find(|(known, _)| *known == name)
                    .map(|(_, value)| value.to_string())
            };
            Endpoint::resolve(&settings, &var)
                .map_or_else(|error| error.to_string(), |endpoint| endpoint.host)
        };
        let both = [("DOCKER_CONTEXT", "b"), ("DOCKER_HOST", "unix:///env")];
        assert_eq!(host(None, None, &[]), "ssh://a");
        assert_eq!(host(None, None, &both[..1]), "ssh://b");
        assert_eq!(host(None, None, &both), "unix:///env");
        assert_eq!(host(None, Some("a"), &both), "ssh://a");
        assert_eq!(host(Some("engine:2375"), None, &both), "tcp://engine:2375");
        assert_eq!(
            host(None, Some("c"), &[]),
            "there is no Docker context named `c`"
        );
    }
}
