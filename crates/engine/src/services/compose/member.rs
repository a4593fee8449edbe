//! One service of a Compose project, and all that it would have read from the host.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::tree::Tree;
use evalctl_gateway::model::Redactor;
use evalctl_spec::{Compose, Dockerfile, ImageSource};
use serde_json::Value;

use super::rewrite::{self, Bind, keys, literal};

/// One service, as the sandbox sees it.
pub(super) struct Member {
    /// Its own name first.
    pub names: Vec<String>,
    /// Where those names lead in the sandbox.
    pub address: IpAddr,
    pub ports: BTreeSet<u16>,
    /// The service whose network it uses: itself, unless `network_mode` names another.
    pub network_of: String,
    /// The files that it mounts from outside the workspace, from `/`.
    pub copies: Tree,
    /// Its mounts of the workspace, with sources relative to that.
    pub mounts: Vec<Bind>,
}

impl Member {
    /// Takes on all that `service` would read from the host, and says where its image comes from.
    pub fn take_over(
        &mut self,
        service: &mut Value,
        file: &Value,
        compose: &Compose,
        redactor: &Redactor,
    ) -> Result<ImageSource> {
        if let Some(setting) = rewrite::way_out(service) {
            let error = Error::new(
                Code::InvalidInput,
                format!("`{setting}` would open a way out of its container"),
            );
            return Err(error
                .hint("remove it, leave the service out with `compose.services`, or use --attach")
                .into());
        }
        refuse_keys(
            redactor,
            "its environment or another setting",
            service.to_string().replace("$$", "$").as_bytes(),
        )?;
        for bind in rewrite::take_binds(service, file) {
            self.mount(bind, compose)?;
        }
        let source = image_source(service, compose)?;
        if let ImageSource::Dockerfile(build) = &source {
            for (path, content) in build.context.files() {
                refuse_keys(redactor, path, content)?;
            }
        }
        for (path, content) in self.copies.files() {
            refuse_keys(redactor, path, content)?;
        }
        Ok(source)
    }

    fn mount(&mut self, bind: Bind, compose: &Compose) -> Result<()> {
        // The clock of a container needs no help, and many files offer it.
        if ["/etc/localtime", "/etc/timezone"].contains(&bind.target.as_str()) {
            return Ok(());
        }
        let workspace = compose.source_dir.as_deref();
        if let Some(inside) =
            workspace.and_then(|workspace| bind.source.strip_prefix(workspace).ok())
        {
            self.mounts.push(Bind {
                source: inside.to_owned(),
                ..bind
            });
        } else if workspace.is_some_and(|workspace| workspace.starts_with(&bind.source)) {
            let message = format!(
                "it mounts a folder that holds the workspace at {}",
                bind.target
            );
            return Err(Error::new(Code::InvalidInput, message)
                .hint("make that folder the eval's `workspace`")
                .into());
        } else {
            self.copies.mount(
                "",
                &compose.read_mount(&bind.source, bind.target.trim_matches('/'))?,
            );
        }
        Ok(())
    }
}

pub(super) fn refuse_keys(redactor: &Redactor, place: &str, content: &[u8]) -> Result<(), Error> {
    if !redactor.holds_secret(content) {
        return Ok(());
    }
    Err(Error::new(
        Code::SecretExposed,
        format!("{place} holds a loaded key or secret"),
    )
    .hint(
        "keep keys out of the files that Compose reads, such as an `env_file`; export them instead",
    ))
}

fn image_source(service: &Value, compose: &Compose) -> Result<ImageSource> {
    let build = &service["build"];
    let Some(context) = literal(&build["context"]).map(PathBuf::from) else {
        return Ok(ImageSource::Named(
            literal(&service["image"]).context("it has neither `image` nor `build`")?,
        ));
    };
    let unsupported = [
        "ssh",
        "secrets",
        "additional_contexts",
        "dockerfile_inline",
        "privileged",
        "entitlements",
    ];
    let mut found = unsupported.into_iter().find(|key| !build[key].is_null());
    // Compose makes every local context absolute, so any other is a URL.
    if found.is_none() && !context.is_absolute() {
        found = Some("context");
    }
    if let Some(key) = found {
        let error = Error::new(
            Code::InvalidInput,
            format!("evalctl cannot build with this `build.{key}`"),
        );
        return Err(error
            .hint("build the image yourself, and name it in `image` alone")
            .into());
    }
    let file = context.join(literal(&build["dockerfile"]).unwrap_or_else(|| "Dockerfile".into()));
    let args = keys(&build["args"])
        .filter_map(|name| Some((name.to_owned(), literal(&build["args"][name])?)));
    let mut dockerfile = Dockerfile {
        args: args.collect(),
        ..compose.read_build(&file, &context)?
    };
    if let Some(target) = literal(&build["target"])
        && let Some(text) = dockerfile.context.file(&dockerfile.file).cloned()
    {
        // A last stage that only names the target builds the same image.
        dockerfile.context.add_file(
            dockerfile.file.clone(),
            [&text, format!("\nFROM {target}\n").as_bytes()].concat(),
        );
    }
    Ok(ImageSource::Dockerfile(dockerfile))
}
