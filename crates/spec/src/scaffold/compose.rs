//! Infers from a Compose file where a project's tests run.

use std::path::Path;

use super::quoted;
use crate::Runner;
use crate::read::Reader;
use crate::read::paths::file_name;
use crate::read::services::find_compose_file;
use crate::syntax::{Node, Syntax, Value};

/// Where several services would do, these names win, in this order.
const LIKELY_NAMES: [&str; 7] = ["test", "tests", "web", "app", "django", "api", "backend"];

/// The service that is built from the source and has the source mounted.
pub struct TestService {
    pub name: String,
    file: String,
    /// The words of its `command`.
    command: Vec<String>,
    /// What it serves on, when the file gives it no health check.
    port: Option<u16>,
}

impl TestService {
    pub fn find(reader: &Reader, folder: &Path) -> Option<Self> {
        let path = find_compose_file(folder)?;
        let source = reader.source(&path)?;
        // Compose's own tags, such as `!reset`, are no concern here.
        let file = Syntax::Yaml.parse(&source, 0..source.text.len(), &mut Vec::new())?;
        let Value::Table(services) = &file.get("services")?.value else {
            return None;
        };
        let fit = services
            .iter()
            .filter(|service| service.node.get("build").is_some() && mounts_source(&service.node));
        let rank = |name: &str| {
            LIKELY_NAMES
                .iter()
                .position(|likely| *likely == name)
                .unwrap_or(LIKELY_NAMES.len())
        };
        let service = fit.min_by_key(|service| rank(&service.key))?;
        let command = match service.node.get("command") {
            Some(Node {
                value: Value::List(words),
                ..
            }) => words
                .iter()
                .filter_map(Node::scalar)
                .map(str::to_owned)
                .collect(),
            line => line
                .and_then(Node::scalar)
                .and_then(shlex::split)
                .unwrap_or_default(),
        };
        let port = match service.node.get("healthcheck") {
            Some(_) => None,
            None => served_port(&service.node),
        };
        Some(Self {
            name: service.key.clone(),
            file: file_name(&path).to_owned(),
            port,
            command,
        })
    }

    /// Whether its own command starts this runner.
    pub fn runs(&self, runner: &Runner) -> bool {
        self.command.iter().any(|word| word == runner.name())
    }

    /// The `compose` key of an environment.
    pub fn environment(&self) -> String {
        let ready = self
            .port
            .map(|port| format!(", ready = {}", quoted(&format!("{}:{port}", self.name))));
        format!(
            "compose = {{ file = {}{} }}\n",
            quoted(&format!("../{}", self.file)),
            ready.unwrap_or_default()
        )
    }

    /// The keys that put a `tests` check in this service, started the way that the service starts
    /// it.
    pub fn check_keys(&self, runner: &Runner) -> String {
        let mut keys = format!("service = {}\n", quoted(&self.name));
        // Words before `pytest`, such as `uv run`, choose the Python that has the dependencies.
        if *runner == Runner::Pytest
            && let Some(end) = self.command.iter().position(|word| word == runner.name())
            && end > 0
            && let Ok(launcher) = shlex::try_join(self.command[..=end].iter().map(String::as_str))
        {
            keys += &format!("command = {}\n", quoted(&launcher));
        }
        keys
    }
}

fn items<'a>(service: &'a Node, key: &str) -> &'a [Node] {
    match service.get(key) {
        Some(Node {
            value: Value::List(items),
            ..
        }) => items,
        _ => &[],
    }
}

fn mounts_source(service: &Node) -> bool {
    let source = |volume: &'_ Node| {
        volume
            .get("source")
            .unwrap_or(volume)
            .scalar()
            .map(|text| text.split(':').next().unwrap_or(text).to_owned())
    };
    items(service, "volumes")
        .iter()
        .filter_map(source)
        .any(|path| path == "." || path.starts_with("./") || path.contains("PWD"))
}

fn served_port(service: &Node) -> Option<u16> {
    let first = items(service, "ports")
        .iter()
        .chain(items(service, "expose"))
        .next()?;
    // A port is a table with `target`, or text such as `8080:80/tcp`, which ends with the service's
    // own.
    let written = first.get("target").unwrap_or(first).scalar()?;
    let port = written.rsplit(':').next()?;
    port.trim_end_matches("/tcp").parse().ok()
}
