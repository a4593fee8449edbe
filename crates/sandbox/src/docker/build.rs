//! Builds images: the stock one, a user's own, and the relay for another architecture.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context as _, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bollard::models::ImageInspect;
use bollard::query_parameters::BuildImageOptions;
use bytes::Bytes;
use evalctl_base::error::{Code, Error};
use evalctl_base::text;
use evalctl_base::tree::{PartsHasher, sha256};
use evalctl_spec::Dockerfile;
use futures_util::TryStreamExt;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::archive::{Archive, Packed};
use super::images::{CACHE_LABEL, tag};
use super::{Engine, container, dockerfile, images, reason, registry};
use crate::driver::Driver;
use crate::{Progress, relay_binary};

const STOCK: &str = include_str!("../../../../images/stock/Dockerfile");
const RELAY: &str = include_str!("../../../../images/relay/Dockerfile");
/// The name under which a Dockerfile travels in its context.
const DOCKERFILE: &str = ".evalctl.Dockerfile";
const LINES_SHOWN: usize = 30;
const LONGEST_LINE: usize = 300;

/// One image to build.
struct Build {
    /// What to call it in messages.
    title: String,
    name: String,
    dockerfile: String,
    context: Packed,
    args: BTreeMap<String, String>,
    /// No step is taken from the builder's cache.
    afresh: bool,
}

impl Build {
    fn new(title: &str, dockerfile: &str, context: Packed) -> Self {
        let name = PartsHasher::default()
            .with(dockerfile)
            .with(&context.hash)
            .finish()[..32]
            .to_owned();
        Self {
            title: title.into(),
            name,
            dockerfile: dockerfile.into(),
            context,
            args: BTreeMap::new(),
            afresh: false,
        }
    }
}

pub fn stock_name(engine: &Engine) -> String {
    engine.name_for_arch(&format!("stock-{}", &sha256(STOCK)[..16]))
}

pub(super) async fn build_stock(engine: &Engine, progress: &Progress) -> Result<ImageInspect> {
    if let Some(found) = images::find_cached(engine, &stock_name(engine)).await? {
        return Ok(found);
    }
    let mut context = Archive::new()?;
    context.add("host-ca.crt", 0o644, host_cas().as_bytes())?;
    let build = Build {
        name: stock_name(engine),
        ..Build::new("the stock image", STOCK, context.finish()?)
    };
    run_build(engine, build, progress).await
}

pub(super) async fn build_own(
    engine: &Engine,
    own: &Dockerfile,
    progress: &Progress,
) -> Result<ImageInspect> {
    let mut hash = PartsHasher::default()
        .with(own.context.hash())
        .with(&own.file);
    for (name, value) in &own.args {
        hash = hash.with(name).with(value);
    }
    let name = engine.name_for_arch(&hash.finish()[..32]);
    let cached = images::find_cached(engine, &name).await?;
    let is_stale = cached.is_some();
    if let Some(found) = cached {
        // A build that changes nothing gives the old image back, with its old date.
        let built = engine
            .connection
            .cache
            .last_used(&built_mark(&name))
            .max(images::created(&found));
        if !engine.has_expired(built) {
            let when = built.map(text::ago).unwrap_or_default();
            progress(&format!("using {} as it was built {when}", own.file));
            return Ok(found);
        }
    }
    let text = own
        .context
        .file(&own.file)
        .with_context(|| format!("the build context has no {}", own.file))?;
    let text = text::decode_strictly(text).map_err(|fault| fault.in_file(&own.file))?;
    let mut files = own.context.clone();
    // The ignore file was applied when the context was read.
    files.retain(|path, _| path != ".dockerignore");
    let mut build = Build {
        name,
        args: own.args.clone(),
        afresh: is_stale,
        ..Build::new(&own.file, &text, Archive::of(&files)?)
    };
    if has_own_cas() {
        build.dockerfile = dockerfile::trusting(&text, &build_ca_image(engine).await?);
    }
    if is_stale {
        for base in dockerfile::base_images(&text) {
            // The builder pulls what the engine lacks, and a stage's name is no image at all.
            if !base.contains('$') && images::inspect(engine, &base).await?.is_some() {
                registry::pull_if_needed(engine, &base, progress).await?;
            }
        }
    }
    let mark = built_mark(&build.name);
    let built = run_build(engine, build, progress).await?;
    engine.connection.cache.mark_used(&mark);
    Ok(built)
}

/// The name under which the cache notes when an image was last built.
fn built_mark(name: &str) -> String {
    format!("built-{name}")
}

/// An image to copy the CAs from. In the context, they would be caught by a `COPY . .`.
async fn build_ca_image(engine: &Engine) -> Result<String> {
    let mut context = Archive::new()?;
    context.add(&dockerfile::CA_FILE[1..], 0o644, host_cas().as_bytes())?;
    let apt = format!("Acquire::https::CaInfo \"{}\";\n", dockerfile::CA_FILE);
    context.add(&dockerfile::APT_FILE[1..], 0o644, apt.as_bytes())?;
    let build = Build::new(
        "an image of the host's CAs",
        "FROM scratch\nCOPY opt /opt\n",
        context.finish()?,
    );
    let name = engine.name_for_arch(&build.name);
    if images::find_cached(engine, &name).await?.is_none() {
        run_build(
            engine,
            Build {
                name: name.clone(),
                ..build
            },
            &crate::silent(),
        )
        .await?;
    }
    Ok(tag(&name))
}

/// For an architecture that this evalctl has no relay for: a file that the user names, or else
/// a build on the engine.
pub(super) async fn build_relay(engine: &Engine, arch: &str, progress: &Progress) -> Result<Bytes> {
    let variable = format!("EVALCTL_RELAY_{}", arch.to_uppercase());
    if let Some(path) = env::var_os(&variable) {
        return Ok(fs::read(path)
            .with_context(|| format!("cannot read the file that {variable} names"))?
            .into());
    }
    let mut context = Archive::new()?;
    for (path, text) in relay_binary::SOURCES {
        context.add(path, 0o644, text.as_bytes())?;
    }
    let build = Build::new(&format!("the relay for {arch}"), RELAY, context.finish()?);
    let build = Build {
        name: format!("{}-{arch}", build.name),
        ..build
    };
    let built = match images::find_cached(engine, &build.name).await? {
        Some(found) => found,
        None => run_build(engine, build, progress).await.map_err(|error| {
            Error::from_any(&error).hint(format!(
                "or set {variable} to a relay that was built for linux/{arch}"
            ))
        })?,
    };
    let container = container::create(
        engine,
        container::relay_container(engine, &built.id.unwrap_or_default()),
    )
    .await?;
    let chunks: std::io::Result<Vec<Bytes>> = images::download(engine, &container, "/relay")
        .try_collect()
        .await;
    container::remove_container(engine, &container).await?;
    let archive = chunks?.concat();
    let mut relay = Vec::new();
    tar::Archive::new(&archive[..])
        .entries()?
        .next()
        .context("the build left no relay")??
        .read_to_end(&mut relay)?;
    Ok(relay.into())
}

async fn run_build(engine: &Engine, build: Build, progress: &Progress) -> Result<ImageInspect> {
    progress(&format!(
        "building {} (once; later runs reuse it)",
        build.title
    ));
    let title = build.title.clone();
    let name = build.name.clone();
    let network = build_network(engine).await?;
    let mut log = BuildLog {
        progress,
        last: VecDeque::new(),
    };
    // BuildKit runs stages side by side, and only it builds for another platform in the containerd
    // store.
    let buildx = docker_command(engine, &["buildx", "version"])
        .output()
        .await;
    let failure = if buildx.is_ok_and(|asked| asked.status.success()) && !engine.is_podman() {
        build_by_command(engine, build, &network, &mut log).await?
    } else {
        build_by_api(engine, build, &network, &mut log).await?
    };
    if let Some(failure) = failure {
        let lines: String = log.last.iter().map(|line| format!("\n  {line}")).collect();
        let hint = format!(
            "it had the network `{network}`; if it could not download, set \
             `build_network` under [docker]"
        );
        return Err(Error::new(
            Code::Setup,
            format!("cannot build {title}: {failure}{lines}"),
        )
        .hint(hint)
        .into());
    }
    images::find_cached(engine, &name)
        .await?
        .with_context(|| format!("the engine does not have {title} after building it"))
}

/// The setting; or else the default bridge, and the host's network on an engine that has none.
pub(super) async fn build_network(engine: &Engine) -> Result<String> {
    if let Some(network) = &engine.connection.settings.build_network {
        return Ok(network.clone());
    }
    let networks = engine.api().list_networks(None).await?;
    let bridged = networks
        .iter()
        .any(|network| matches!(network.name.as_deref(), Some("bridge" | "podman")));
    Ok(if bridged { "default" } else { "host" }.into())
}

/// Returns why the build failed, if it did.
async fn build_by_api(
    engine: &Engine,
    build: Build,
    network: &str,
    log: &mut BuildLog<'_>,
) -> Result<Option<String>> {
    let mut context = Archive::reopen(build.context)?;
    context.add(DOCKERFILE, 0o644, build.dockerfile.as_bytes())?;
    context.add(
        ".dockerignore",
        0o644,
        format!("{DOCKERFILE}\n.dockerignore\n").as_bytes(),
    )?;
    let options = BuildImageOptions {
        dockerfile: DOCKERFILE.into(),
        t: Some(tag(&build.name)),
        rm: true,
        forcerm: true,
        labels: Some(HashMap::from([(CACHE_LABEL.into(), build.name)])),
        buildargs: Some(proxies(network).into_iter().chain(build.args).collect()),
        networkmode: Some(network.into()),
        platform: engine.platform().unwrap_or_default().to_owned(),
        nocache: build.afresh,
        ..Default::default()
    };
    let logins = registry::logins(&dockerfile::base_images(&build.dockerfile)).await;
    let body = bollard::body_try_stream(context.finish()?.stream());
    let mut events = std::pin::pin!(engine.api().build_image(options, Some(logins), Some(body)));
    loop {
        match events.try_next().await {
            Ok(Some(event)) => log.add(&event.stream.unwrap_or_default()),
            Ok(None) => return Ok(None),
            Err(error) => return Ok(Some(reason(error))),
        }
    }
}

/// BuildKit, which newer Dockerfiles need, is in reach only through the `docker` command.
async fn build_by_command(
    engine: &Engine,
    build: Build,
    network: &str,
    log: &mut BuildLog<'_>,
) -> Result<Option<String>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("Dockerfile");
    let files = folder.path().join("context");
    fs::write(&file, &build.dockerfile)?;
    tar::Archive::new(build.context.file).unpack(&files)?;
    let label = format!("{CACHE_LABEL}={}", build.name);
    let mut command = docker_command(
        engine,
        &[
            "build",
            "--progress=plain",
            "--network",
            network,
            "--label",
            &label,
        ],
    );
    command.args(
        engine
            .platform()
            .map(|platform| format!("--platform={platform}")),
    );
    command.args(build.afresh.then_some("--no-cache"));
    // Docker takes these values from its environment, so a proxy's login shows in no process
    // list.
    for name in proxies(network).keys() {
        command.arg(format!("--build-arg={name}"));
    }
    for (name, value) in &build.args {
        command.arg(format!("--build-arg={name}={value}"));
    }
    command
        .arg("--tag")
        .arg(tag(&build.name))
        .arg("--file")
        .arg(file)
        .arg(files);
    let mut docker = command
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run docker")?;
    let mut lines =
        BufReader::new(docker.stderr.take().context("docker has no stderr")?).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        log.add(&text::decode(&line));
    }
    let status = docker.wait().await?;
    if status.success() {
        return Ok(None);
    }
    Ok(Some(format!("docker build ended with {status}")))
}

fn docker_command(engine: &Engine, arguments: &[&str]) -> Command {
    let mut command = Command::new("docker");
    // Another builder would neither see this engine's images nor leave its result there.
    command
        .args(arguments)
        .envs(engine.connection.endpoint.cli_env())
        .env("DOCKER_BUILDKIT", "1")
        .env_remove("BUILDX_BUILDER");
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Passes a build's output on, and keeps the end of it for an error.
struct BuildLog<'a> {
    progress: &'a Progress,
    last: VecDeque<String>,
}

impl BuildLog<'_> {
    fn add(&mut self, output: &str) {
        for line in console::strip_ansi_codes(output)
            .split(['\n', '\r'])
            .map(str::trim)
        {
            if !line.is_empty() && !line.starts_with("--->") {
                let line: String = line.chars().filter(|c| !c.is_control()).collect();
                let line = text::shorten(&line, LONGEST_LINE);
                (self.progress)(&line);
                self.last.push_back(line);
            }
        }
        self.last
            .drain(..self.last.len().saturating_sub(LINES_SHOWN));
    }
}

/// The host's proxy variables, which engines keep out of the image. One on loopback needs the
/// host's network.
fn proxies(network: &str) -> HashMap<String, String> {
    let names = [
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "NO_PROXY",
        "http_proxy",
        "https_proxy",
        "no_proxy",
    ];
    let on_loopback = |value: &str| {
        ["localhost:", "127.0.0.1:", "[::1]:"]
            .iter()
            .any(|host| value.contains(host))
    };
    let set = names
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), env::var(name).ok()?)));
    set.filter(|(_, value)| network == "host" || !on_loopback(value))
        .collect()
}

/// The host trusts more than the public CAs, as behind a company's proxy.
fn has_own_cas() -> bool {
    let has_files = |folder: &str| {
        Path::new(folder)
            .read_dir()
            .is_ok_and(|mut files| files.next().is_some())
    };
    let variables = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
    let folders = [
        "/usr/local/share/ca-certificates",
        "/etc/pki/ca-trust/source/anchors",
    ];
    variables.iter().any(|name| env::var_os(name).is_some()) || folders.into_iter().any(has_files)
}

/// Every CA that the host trusts, as PEM.
fn host_cas() -> String {
    let pem = |certificate: &[u8]| {
        let lines: Vec<String> = certificate
            .chunks(48)
            .map(|line| BASE64_STANDARD.encode(line))
            .collect();
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        )
    };
    rustls_native_certs::load_native_certs()
        .certs
        .iter()
        .map(|certificate| pem(certificate))
        .collect()
}
