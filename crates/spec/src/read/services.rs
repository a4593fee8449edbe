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
    if !item.is_table() {
        return compose_file(item);
    }
    let fields = item.table(&keys::COMPOSE)?;
    let file = compose_file(fields.require("file", "name the Compose file, or its folder")?)?;
    Some(Compose {
        services: fields.words("services"),
        ready: fields.get("ready").and_then(ready),
        timeout: fields.duration("timeout"),
        attach: fields.flag("attach"),
        at: item.at(),
        ..file
    })
}

fn compose_file(written: Item) -> Option<Compose> {
    let mut file = written.host_path()?;
    if file.is_dir() {
        file = find_compose_file(&file).or_else(|| {
            written.refuse("this folder has no Compose file", "name the file itself")
        })?;
    }
    written.reader.note_compose_reads(&file);
    let file_hash = sha256(&written.reader.source(&file)?.text);
    Some(Compose {
        file,
        file_hash,
        at: written.at(),
        ..Compose::default()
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
    if text.starts_with("http://") || text.starts_with("https://") {
        if url::Url::parse(&text).is_err() {
            return item.expected("a URL", "check its port");
        }
        return Some(Ready::Url(text));
    }
    // Text that is neither `port` nor `host:port` is a command.
    let (host, port) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
    let is_number = !port.is_empty() && port.chars().all(|c| c.is_ascii_digit());
    if !is_number || host.contains(' ') {
        return Some(Ready::Run {
            command: text,
            service: None,
        });
    }
    let Ok(port @ 1..) = port.parse::<u16>() else {
        return item.expected("a port", "ports go from 1 to 65535");
    };
    let host = match host {
        "" | "localhost" | "127.0.0.1" => None,
        service => Some(service.to_owned()),
    };
    Some(Ready::Port { host, port })
}
