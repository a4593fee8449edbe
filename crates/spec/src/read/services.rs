//! `compose` and `services`.

use std::path::{Path, PathBuf};

use evalctl_base::tree::sha256;

use super::Item;
use crate::{Compose, Ready, Service, keys};

/// The Compose file in `folder`, under one of its usual names.
pub fn find_compose_file(folder: &Path) -> Option<PathBuf> {
    let stems = [
        "docker-compose",
        "compose",
        "local",
        "dev",
        "docker-compose.local",
        "docker-compose.dev",
    ];
    let names = stems
        .into_iter()
        .flat_map(|stem| ["yml", "yaml"].map(|ending| format!("{stem}.{ending}")));
    names
        .map(|name| folder.join(name))
        .find(|path| path.is_file() && !path.is_symlink())
}

pub fn compose(item: Item) -> Option<Compose> {
    let fields = if item.is_table() {
        Some(item.table(&keys::COMPOSE)?)
    } else {
        None
    };
    let written = fields.map_or(Some(item), |fields| {
        fields.require("file", "name the Compose file, or its folder")
    })?;
    let mut file = written.host_path()?;
    if file.is_dir() {
        file = find_compose_file(&file).or_else(|| {
            written.refuse("this folder has no Compose file", "name the file itself")
        })?;
    }
    let file_hash = sha256(&item.reader.source(&file)?.text);
    let compose = Compose {
        file,
        file_hash,
        at: item.at(),
        ..Compose::default()
    };
    let Some(fields) = fields else {
        return Some(compose);
    };
    Some(Compose {
        services: fields.words("services"),
        ready: fields.get("ready").and_then(ready),
        timeout: fields.duration("timeout"),
        attach: fields.flag("attach"),
        ..compose
    })
}

pub fn service(item: Item) -> Option<Service> {
    let service = Service {
        name: super::environment::plain_name(item)?,
        at: item.at(),
        ..Service::default()
    };
    if !item.is_table() {
        return Some(Service {
            run: item.command()?,
            ..service
        });
    }
    let fields = item.table(&keys::SERVICE)?;
    Some(Service {
        env: fields.variables("env"),
        ready: fields.get("ready").and_then(ready),
        timeout: fields.duration("timeout"),
        run: fields
            .require("run", "give the command that starts it")?
            .command()?,
        ..service
    })
}

fn ready(item: Item) -> Option<Ready> {
    if item.is_table() {
        let fields = item.table(&keys::READY)?;
        let command = fields
            .require("run", "give a command that exits 0 once all is up")?
            .command()?;
        return Some(Ready::Run {
            command,
            service: fields.word("service"),
        });
    }
    let text = item.command()?;
    let (host, port) = text
        .trim()
        .rsplit_once(':')
        .map_or((None, text.trim()), |(host, port)| (Some(host), port));
    if text.starts_with("http://") || text.starts_with("https://") {
        return url::Url::parse(&text).map_or_else(
            |_| item.expected("a URL", "check its port"),
            |_| Some(Ready::Url(text.clone())),
        );
    }
    if port.is_empty()
        || !port.chars().all(|c| c.is_ascii_digit())
        || host.is_some_and(|host| host.contains(' '))
    {
        return Some(Ready::Run {
            command: text,
            service: None,
        });
    }
    let port = port
        .parse()
        .ok()
        .filter(|port| *port > 0)
        .or_else(|| item.expected("a port", "ports go from 1 to 65535"))?;
    let host = host
        .filter(|host| !["", "localhost", "127.0.0.1"].contains(host))
        .map(str::to_owned);
    Some(Ready::Port { host, port })
}
