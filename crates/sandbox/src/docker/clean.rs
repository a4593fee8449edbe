//! Removes what dead runs left on the engine, and bounds the cached images. It goes by our labels
//! alone.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as State, ImageSummary};
use bollard::query_parameters::{
    ListContainersOptions, ListImagesOptions, ListNetworksOptions, ListVolumesOptions,
    RemoveImageOptions, RemoveVolumeOptions,
};

use super::container::CONNECTION_LABEL;
use super::images::{CACHE_LABEL, REPOSITORY};
use super::{Engine, container, reason, status};
use crate::cache::Cached;
use crate::{Cleaned, Owner, Sweep};

/// Another machine's container that has not been running for this long is not about to be.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

fn labelled(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([(
        "label".to_owned(),
        vec![label.to_owned()],
    )]))
}

fn owner(labels: Option<&HashMap<String, String>>) -> Option<Owner> {
    Owner::parse(labels?.get(Owner::LABEL)?)
}

fn has_dead_owner(labels: Option<&HashMap<String, String>>) -> bool {
    owner(labels).and_then(|owner| owner.is_alive()) == Some(false)
}

fn time(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0))
}

fn is_leftover(container: &ContainerSummary) -> bool {
    let idle = container.state != Some(State::RUNNING);
    let old = container.created.is_some_and(|created| {
        time(created)
            .elapsed()
            .is_ok_and(|age| age > ABANDONED_AFTER)
    });
    let Some(owner) = owner(container.labels.as_ref()) else {
        return false;
    };
    match owner.is_alive() {
        Some(is_alive) => !is_alive,
        None => idle && old,
    }
}

async fn containers_labelled(engine: &Engine, label: &str) -> Result<Vec<ContainerSummary>> {
    let options = ListContainersOptions {
        all: true,
        filters: labelled(label),
        ..Default::default()
    };
    match engine.api().list_containers(Some(options)).await {
        // Podman has states of its own, such as `stopped`, which the client's types refuse.
        Err(bollard::errors::Error::JsonDataError { contents, .. }) => {
            let mut listed: Vec<serde_json::Map<_, _>> = serde_json::from_str(&contents)?;
            for container in &mut listed {
                container.retain(|name, value| name != "State" || value == "running");
            }
            Ok(serde_json::from_value(listed.into())?)
        }
        listed => Ok(listed?),
    }
}

pub(super) async fn remove_own_containers(engine: &Engine) -> Result<()> {
    let label = format!("{CONNECTION_LABEL}={}", engine.id());
    for container in containers_labelled(engine, &label).await? {
        container::remove_container(engine, &container.id.unwrap_or_default()).await?;
    }
    Ok(())
}

pub(super) async fn has_live_containers(engine: &Engine) -> Result<bool> {
    let is_live = |container: &ContainerSummary| {
        owner(container.labels.as_ref()).is_some() && !is_leftover(container)
    };
    Ok(containers_labelled(engine, Owner::LABEL)
        .await?
        .iter()
        .any(is_live))
}

pub(super) async fn sweep_leftovers(engine: &Engine, sweep: Sweep) -> Result<Vec<Cleaned>> {
    let api = engine.api();
    let filters = labelled(Owner::LABEL);
    let (containers, networks, volumes) = tokio::join!(
        containers_labelled(engine, Owner::LABEL),
        api.list_networks(Some(ListNetworksOptions {
            filters: filters.clone()
        })),
        api.list_volumes(Some(ListVolumesOptions { filters })),
    );
    // Containers go first, since the engine keeps a network or volume that one of them uses.
    let mut leftovers = Vec::new();
    for container in containers? {
        if is_leftover(&container)
            && let Some(name) = container.names.unwrap_or_default().first()
        {
            leftovers.push(("container", name.trim_start_matches('/').to_owned()));
        }
    }
    for network in networks? {
        if has_dead_owner(network.labels.as_ref())
            && let Some(name) = network.name
        {
            leftovers.push(("network", name));
        }
    }
    for volume in volumes?.volumes.unwrap_or_default() {
        if has_dead_owner(Some(&volume.labels)) {
            leftovers.push(("volume", volume.name));
        }
    }

    let mut cleaned = Vec::new();
    for (kind, name) in leftovers {
        let removed = match kind {
            _ if sweep.dry_run => Ok(()),
            "container" => {
                container::remove_container(engine, &name).await?;
                Ok(())
            }
            "network" => api.remove_network(&name).await,
            _ => api.remove_volume(&name, None::<RemoveVolumeOptions>).await,
        };
        match removed {
            Ok(()) => cleaned.push(Cleaned {
                kind,
                name,
                bytes: None,
            }),
            // It has gone meanwhile, or something of another's uses it.
            Err(error) if matches!(status(&error), Some(403 | 404 | 409)) => {}
            Err(error) => bail!("cannot remove the {kind} {name}: {}", reason(error)),
        }
    }
    Ok(cleaned)
}

/// Our images, each as the references to remove it by, and with the bytes that it adds to its
/// parent.
pub(super) async fn cached_images(engine: &Engine) -> Result<Vec<Cached<Vec<String>>>> {
    let options = ListImagesOptions {
        filters: labelled(CACHE_LABEL),
        ..Default::default()
    };
    let images = engine.api().list_images(Some(options)).await?;
    let by_id: HashMap<&str, &ImageSummary> = images
        .iter()
        .map(|image| (image.id.as_str(), image))
        .collect();
    let own_use = |image: &ImageSummary| {
        image
            .labels
            .get(CACHE_LABEL)
            .and_then(|name| engine.connection.cache.last_used(name))
            .unwrap_or(time(image.created))
    };
    // An image is in use for as long as one that was made from it is.
    let mut used: HashMap<&str, SystemTime> = HashMap::new();
    for image in &images {
        let lineage = std::iter::successors(Some(image), |image| {
            by_id.get(image.parent_id.as_str()).copied()
        });
        for (depth, ancestor) in lineage.enumerate() {
            // Each ancestor counts as used a moment later, so that children are removed before
            // their parents.
            let at = own_use(image) + Duration::from_micros(depth as u64);
            used.entry(&ancestor.id)
                .and_modify(|latest| *latest = at.max(*latest))
                .or_insert(at);
        }
    }
    let cached = |image: &ImageSummary| {
        // A user's image that was built on one of ours has the label too, but a name of its
        // own.
        let mut item: Vec<String> = image
            .repo_tags
            .iter()
            .filter(|tag| !tag.starts_with("<none>"))
            .cloned()
            .collect();
        if item.is_empty() {
            item.push(image.id.clone());
        } else if !item
            .iter()
            .all(|tag| tag.contains(&format!("{REPOSITORY}:")))
        {
            return None;
        }
        let inherited = by_id
            .get(image.parent_id.as_str())
            .map_or(0, |parent| parent.size);
        Some(Cached {
            item,
            used: *used.get(image.id.as_str())?,
            bytes: (image.size - inherited).try_into().unwrap_or(0),
        })
    };
    Ok(images.iter().filter_map(cached).collect())
}

pub(super) async fn sweep_images(engine: &Engine, sweep: Sweep) -> Result<Vec<Cleaned>> {
    if !sweep.is_bounded() {
        return Ok(Vec::new());
    }
    let mut cleaned = Vec::new();
    let stale = sweep.select(cached_images(engine).await?);
    for Cached { item, bytes, .. } in stale.into_iter().rev() {
        let removed = if sweep.dry_run {
            Ok(())
        } else {
            remove_image(engine, &item).await
        };
        match removed {
            Ok(()) => cleaned.push(Cleaned {
                kind: "image",
                name: item.join(" "),
                bytes: Some(bytes),
            }),
            Err(error) if status(&error).is_some() => {
                log::debug!("keeping {item:?}: {}", reason(error))
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(cleaned)
}

/// Never forced, so the engine keeps an image that a container uses.
async fn remove_image(
    engine: &Engine,
    references: &[String],
) -> Result<(), bollard::errors::Error> {
    for reference in references {
        engine
            .api()
            .remove_image(reference, None::<RemoveImageOptions>, None)
            .await?;
        engine
            .connection
            .cache
            .forget(reference.rsplit(':').next().unwrap_or_default());
    }
    Ok(())
}
