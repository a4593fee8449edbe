//! Cached images: finding and saving them, and adding the relay or an agent to one.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bollard::models::{ContainerConfig, ContainerCreateBody, ImageInspect};
use bollard::query_parameters::{
    CommitContainerOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use bytes::Bytes;
use evalctl_base::error::{Code, Error};
use futures_util::{Stream, TryStreamExt};

use super::archive::Archive;
use super::container::CONNECTION_LABEL;
use super::{Engine, build, container, reason, status};
use crate::driver::{AGENT, RELAY};
use crate::{Image, Owner, Progress, cache, names, relay_binary};

/// Every image that evalctl makes is a tag of this repository, and carries the label.
pub const REPOSITORY: &str = "evalctl-cache";
pub const CACHE_LABEL: &str = "evalctl.cache";
/// What the original image said, which the relay's container overrides.
const DIGEST_LABEL: &str = "evalctl.digest";
const WORKDIR_LABEL: &str = "evalctl.workdir";
const USER_LABEL: &str = "evalctl.user";
const ARCH_LABEL: &str = "evalctl.arch";

pub fn tag(name: &str) -> String {
    format!("{REPOSITORY}:{name}")
}

pub fn image(found: ImageInspect) -> Image {
    let created = created(&found);
    let labels = found
        .config
        .and_then(|config| config.labels)
        .unwrap_or_default();
    let label = |name: &str| labels.get(name).filter(|value| !value.is_empty()).cloned();
    Image {
        id: found.id.unwrap_or_default(),
        digest: label(DIGEST_LABEL).unwrap_or_default(),
        workdir: label(WORKDIR_LABEL).filter(|workdir| workdir != "/"),
        user: label(USER_LABEL),
        arch: label(ARCH_LABEL).or(found.architecture).unwrap_or_default(),
        created,
    }
}

pub(super) fn created(image: &ImageInspect) -> Option<SystemTime> {
    let timestamp: jiff::Timestamp = image.created.as_ref()?.parse().ok()?;
    let seconds = timestamp.as_second().try_into().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

/// The containerd store describes an image by the engine's own platform, so it gives one that it
/// holds only for others no architecture.
pub(super) fn arch(image: &ImageInspect) -> Option<&str> {
    image
        .architecture
        .as_deref()
        .filter(|arch| !arch.is_empty())
}

/// What the image says of how it starts, where only a container made from it shows that.
async fn config_by_container(
    engine: &Engine,
    image: &str,
) -> Result<(Option<String>, Option<String>)> {
    let body = ContainerCreateBody {
        user: None,
        working_dir: None,
        ..container::relay_container(engine, image)
    };
    let id = container::create(engine, body).await?;
    let inspected = engine.api().inspect_container(&id, None).await;
    container::remove_container(engine, &id).await?;
    let config = inspected?.config.unwrap_or_default();
    Ok((config.working_dir, config.user))
}

pub(super) async fn inspect(engine: &Engine, reference: &str) -> Result<Option<ImageInspect>> {
    match engine.api().inspect_image(reference).await {
        Ok(found) => Ok(Some(found)),
        Err(error) if status(&error) == Some(404) => Ok(None),
        Err(error) => Err(Error::new(
            Code::Sandbox,
            format!("cannot look up {reference}: {}", reason(error)),
        )
        .into()),
    }
}

pub(super) async fn find_cached(engine: &Engine, name: &str) -> Result<Option<ImageInspect>> {
    let found = inspect(engine, &tag(name)).await?;
    if found.is_some() {
        engine.connection.cache.mark_used(name);
    }
    Ok(found)
}

pub(super) async fn commit(engine: &Engine, container: &str, name: &str) -> Result<Image> {
    // An image inherits its container's labels, unless it has its own.
    let labels = [
        (Owner::LABEL, ""),
        (CONNECTION_LABEL, ""),
        (CACHE_LABEL, name),
    ];
    let options = CommitContainerOptions {
        container: Some(container.to_owned()),
        repo: Some(REPOSITORY.into()),
        tag: Some(name.to_owned()),
        pause: false,
        // Podman reads only these.
        changes: Some(
            labels
                .map(|(label, value)| format!("LABEL {label}=\"{value}\""))
                .join("\n"),
        ),
        ..Default::default()
    };
    let committed = engine
        .api()
        .commit_container(options, ContainerConfig::default())
        .await;
    let id = committed
        .map_err(|error| Error::new(Code::Sandbox, reason(error)))?
        .id;
    engine.connection.cache.mark_used(name);
    inspect(engine, &id)
        .await?
        .map(image)
        .context("the engine lost the image that it had just made")
}

/// With the relay in the image, no attempt has to upload it.
pub(super) async fn add_relay(
    engine: &Engine,
    plain: ImageInspect,
    progress: &Progress,
) -> Result<Image> {
    let id = plain.id.clone().unwrap_or_default();
    let known_arch = arch(&plain).map(str::to_owned);
    let arch = known_arch
        .clone()
        .unwrap_or_else(|| engine.image_arch().to_owned());
    let engine = &engine.for_arch(&arch);
    // In the containerd store, all platforms of an image share one id.
    let name = cache::name(&["relay", &id, &arch]);
    if let Some(found) = find_cached(engine, &name).await? {
        return Ok(image(found));
    }
    let relay = match relay_binary::for_linux(&arch) {
        Some(embedded) => Bytes::from_static(embedded),
        None => build::build_relay(engine, &arch, progress).await?,
    };
    let mut archive = Archive::new()?;
    archive.add(&RELAY[1..], 0o755, &relay)?;

    let (workdir, user) = match (known_arch, plain.config) {
        (Some(_), Some(config)) => (config.working_dir, config.user),
        _ => config_by_container(engine, &id).await?,
    };
    let pulled = plain
        .repo_digests
        .into_iter()
        .flatten()
        .find(|digest| !digest.contains(REPOSITORY));
    let digest = pulled
        .and_then(|digest| Some(digest.split_once('@')?.1.to_owned()))
        .unwrap_or_else(|| id.clone());
    let labels = [
        (DIGEST_LABEL, Some(digest)),
        (WORKDIR_LABEL, workdir),
        (USER_LABEL, user),
        (ARCH_LABEL, Some(arch)),
    ];
    let mut body = container::relay_container(engine, &id);
    let labels: HashMap<_, _> = labels
        .map(|(label, value)| (label.to_owned(), value.unwrap_or_default()))
        .into();
    body.labels.get_or_insert_default().extend(labels);
    add_files(engine, body, "/", archive.finish()?.stream(), &name)
        .await
        .context("cannot add the relay to the image")
}

pub(super) async fn copy_agent(
    engine: &Engine,
    agent: &Image,
    onto: &Image,
    name: &str,
) -> Result<Image> {
    let engine = &engine.for_arch(&onto.arch);
    let source = container::create(engine, container::relay_container(engine, &agent.id)).await?;
    let grafted = add_files(
        engine,
        container::relay_container(engine, &onto.id),
        names::parent(AGENT),
        download(engine, &source, AGENT),
        name,
    )
    .await;
    container::remove_container(engine, &source).await?;
    grafted
}

/// A path in a container, as a tar archive.
pub(super) fn download(
    engine: &Engine,
    container: &str,
    path: &str,
) -> impl Stream<Item = io::Result<Bytes>> + Send + use<> {
    let api = engine.api().clone();
    let container = container.to_owned();
    let options = DownloadFromContainerOptions {
        path: path.to_owned(),
    };
    let (sender, mut receiver) = tokio::sync::mpsc::channel(4);
    // The client's stream borrows it, and an upload needs one that owns its source.
    tokio::spawn(async move {
        let mut chunks = std::pin::pin!(api.download_from_container(&container, Some(options)));
        while let Some(chunk) = chunks.try_next().await.transpose() {
            let chunk = chunk.map_err(|error| io::Error::other(reason(error)));
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
    });
    futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))
}

/// Unpacks a tar archive in a container that never runs, and saves that. It needs nothing from
/// the image.
async fn add_files(
    engine: &Engine,
    container: ContainerCreateBody,
    folder: &str,
    archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    name: &str,
) -> Result<Image> {
    let id = container::create(engine, container).await?;
    let options = UploadToContainerOptions {
        path: folder.to_owned(),
        ..Default::default()
    };
    let body = bollard::body_try_stream(archive);
    let uploaded = engine
        .api()
        .upload_to_container(&id, Some(options), body)
        .await;
    let saved = match uploaded {
        Ok(()) => commit(engine, &id, name).await,
        Err(error) => Err(Error::new(Code::Sandbox, reason(error)).into()),
    };
    container::remove_container(engine, &id).await?;
    saved
}
