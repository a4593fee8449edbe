//! Pulls and pushes images, with the user's own registry logins.

use std::collections::HashMap;
use std::fs::File;

use anyhow::{Context, Result};
use bollard::auth::DockerCredentials;
use bollard::models::ImageInspect;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::{CredentialRetrievalError as Missing, DockerCredential};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::ago;
use evalctl_base::tree::sha256;
use futures_util::TryStreamExt;

use super::endpoint::docker_folder;
use super::{Engine, images, reason};
use crate::Progress;
use crate::driver::Driver;

/// The name under which Docker keeps the login for images that name no registry.
const DEFAULT_LOGIN: &str = "https://index.docker.io/v1/";

/// Pulls an image that is missing, is of another platform, or has a tag that may have moved since.
pub(super) async fn pull_if_needed(
    engine: &Engine,
    name: &str,
    progress: &Progress,
) -> Result<ImageInspect> {
    // The name becomes part of a request's path, which it must not be able to redirect.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    if name.is_empty() || name.contains("..") || !name.chars().all(is_allowed) {
        return Err(Error::new(
            Code::InvalidInput,
            format!("{name:?} is not the name of an image"),
        )
        .into());
    }
    let fits = |found: &ImageInspect| match images::arch(found) {
        Some(arch) => engine.platform().is_none() || arch == engine.image_arch(),
        // Only a pull can tell which platforms the engine holds.
        None => false,
    };
    let Some(found) = images::inspect(engine, name).await?.filter(fits) else {
        return pull(engine, name, progress).await;
    };
    // A digest never moves, and an image that no registry gave cannot be had again.
    if name.contains('@') || found.repo_digests.as_ref().is_none_or(Vec::is_empty) {
        return Ok(found);
    }
    let Some(since) = engine
        .connection
        .cache
        .last_used(&pull_mark(name, &found))
        .or(images::created(&found))
    else {
        return Ok(found);
    };
    if !engine.has_expired(Some(since)) {
        progress(&format!("using {name} as it was {}", ago(since)));
        return Ok(found);
    }
    pull(engine, name, progress).await.or_else(|error| {
        log::warn!(
            "{name} is used as it was {}, and may have moved since: {error:#}",
            ago(since)
        );
        Ok(found)
    })
}

/// The name under which the cache notes when a tag was last seen to mean this image.
fn pull_mark(name: &str, image: &ImageInspect) -> String {
    format!("pulled-{}", sha256(format!("{name} {:?}", image.id)))
}

async fn pull(engine: &Engine, name: &str, progress: &Progress) -> Result<ImageInspect> {
    progress(&format!("pulling {name}"));
    // Without a tag, the engine would pull every one.
    let has_tag = name.rsplit('/').next().unwrap_or(name).contains(':');
    let tag = if has_tag {
        None
    } else {
        Some("latest".to_owned())
    };
    let options = CreateImageOptions {
        from_image: Some(name.to_owned()),
        tag,
        platform: engine.platform().unwrap_or_default().to_owned(),
        ..Default::default()
    };
    let mut events = std::pin::pin!(engine.api().create_image(
        Some(options),
        None,
        login(name).await
    ));
    let failed = |error| {
        let hint = "check the name, and `docker login` if the image is private";
        Error::new(
            Code::Setup,
            format!("cannot pull {name}: {}", reason(error)),
        )
        .hint(hint)
    };
    while let Some(event) = events.try_next().await.map_err(failed)? {
        // Events that only count bytes come many times a second.
        let counts_bytes = event
            .progress_detail
            .is_some_and(|detail| detail.current.is_some());
        if !counts_bytes && let Some(status) = event.status {
            progress(format!("{} {status}", event.id.unwrap_or_default()).trim());
        }
    }
    let mut pulled = images::inspect(engine, name)
        .await?
        .with_context(|| format!("the engine does not have {name} after pulling it"))?;
    engine.connection.cache.mark_used(&pull_mark(name, &pulled));
    // The containerd store describes the engine's own platform, if it holds that one too.
    if engine.platform().is_some() && images::arch(&pulled) != Some(engine.image_arch()) {
        pulled.architecture = None;
    }
    Ok(pulled)
}

#[cfg(feature = "kubernetes")]
/// Returns the image's name in the registry. Its tag is its id, so a name never comes to mean
/// another image.
pub async fn push(engine: &Engine, image: &crate::Image, registry: &str) -> Result<String> {
    use bollard::query_parameters::{PushImageOptions, TagImageOptions};

    let repository = format!("{registry}/{}", super::images::REPOSITORY);
    let tag = image.id.trim_start_matches("sha256:");
    let failed = |error| {
        let hint = "check `registry` under [kubernetes], and `docker login` to it";
        Error::new(
            Code::Sandbox,
            format!("cannot push to {repository}: {}", reason(error)),
        )
        .hint(hint)
    };
    let naming = TagImageOptions {
        repo: Some(repository.clone()),
        tag: Some(tag.to_owned()),
    };
    engine
        .api()
        .tag_image(&image.id, Some(naming))
        .await
        .map_err(failed)?;
    let options = PushImageOptions {
        tag: Some(tag.to_owned()),
        platform: None,
    };
    let events = engine.api().push_image(
        &repository,
        Some(options),
        Some(login(&repository).await.unwrap_or_default()),
    );
    events
        .try_for_each(|_| std::future::ready(Ok(())))
        .await
        .map_err(failed)?;
    Ok(format!("{repository}:{tag}"))
}

/// The name under which the login for `image` is stored.
fn server(image: &str) -> &str {
    let Some((first, _)) = image.split_once('/') else {
        return DEFAULT_LOGIN;
    };
    // The first part may also be a team's name, as in `team/app`.
    let is_host = first.contains(['.', ':']) || first == "localhost";
    let is_default = DEFAULT_LOGIN.ends_with(&format!(".{first}/v1/"));
    if is_host && !is_default {
        first
    } else {
        DEFAULT_LOGIN
    }
}

/// The login that `docker` or `podman` has stored for an image's registry.
pub async fn login(image: &str) -> Option<DockerCredentials> {
    let address = server(image).to_owned();
    let server = address.clone();
    // A credential helper is a program, and may ask the system's keychain.
    let look_up = move || {
        let config =
            File::open(docker_folder().join("config.json")).map_err(|_| Missing::ConfigNotFound);
        config
            .and_then(|config| docker_credential::get_credential_from_reader(config, &server))
            .or_else(|error| docker_credential::get_podman_credential(&server).or(Err(error)))
    };
    let empty = DockerCredentials {
        serveraddress: Some(address.clone()),
        ..Default::default()
    };
    match tokio::task::spawn_blocking(look_up).await.ok()? {
        Ok(DockerCredential::IdentityToken(token)) => Some(DockerCredentials {
            identitytoken: Some(token),
            ..empty
        }),
        Ok(DockerCredential::UsernamePassword(user, password)) => Some(DockerCredentials {
            username: Some(user),
            password: Some(password),
            ..empty
        }),
        Err(Missing::ConfigNotFound | Missing::NoCredentialConfigured) => None,
        // With these words, a helper says that it has no login for the registry.
        Err(Missing::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            None
        }
        Err(error) => {
            let cause = error
                .to_string()
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ");
            log::warn!("the stored login for {address} cannot be read, so none is sent: {cause}");
            None
        }
    }
}

/// The logins for a build's base images, by registry.
pub async fn logins(images: &[String]) -> HashMap<String, DockerCredentials> {
    let mut found = HashMap::new();
    for image in images {
        if let Some(login) = login(image).await {
            found.insert(server(image).to_owned(), login);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_the_registry_that_the_image_names() {
        assert_eq!(["debian:12", "team/app"].map(server), [DEFAULT_LOGIN; 2]);
        assert_eq!(
            ["images.example.com/a/b:1", "localhost/a", "r:5000/a"].map(server),
            ["images.example.com", "localhost", "r:5000"]
        );
    }
}
