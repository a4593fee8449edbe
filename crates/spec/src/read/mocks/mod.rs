//! Mocked hosts, and the recordings that hosts and MCP servers are replayed from.

pub mod tools;

use std::sync::Arc;

use super::files::Secrecy;
use super::paths::without_dots;
use super::{Fields, Item, Reader};
use crate::{
    Environment, Exchange, HostAnswers, HostMock, McpMock, Ready, Recording, RequestPattern, Route,
    choices, keys,
};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub fn host_mock(item: Item) -> Option<HostMock> {
    let host = item.key.to_lowercase();
    let is_name = matches!(url::Host::parse(&host), Ok(url::Host::Domain(_)));
    if !is_name || !host.contains('.') || host.contains('*') {
        return item.refuse(
            format!("`{host}` is no host's name"),
            r#"write it in quotes, with no scheme or port: mocks."api.example.com""#,
        );
    }
    let fields = item.table(&keys::MOCK)?;
    let answers = match fields.items()[..] {
        [routes] if routes.key == "routes" => {
            HostAnswers::Routes(routes.list().into_iter().filter_map(route).collect())
        }
        [replay] if replay.key == "replay" => HostAnswers::Replay(recording(replay)?),
        [service] if service.key == "service" => {
            let written = service.word()?;
            let (name, port) = written.split_once(':').unwrap_or((&written, "0"));
            let Ok(port) = port.parse() else {
                return service.expected("`name` or `name:port`", "write one such as api:8080");
            };
            HostAnswers::Service {
                host: name.to_owned(),
                port,
            }
        }
        _ if item.reader.has_errors() => return None,
        _ => {
            return item.refuse(
                "a mock has one of `routes`, `service` and `replay`",
                "give exactly one",
            );
        }
    };
    Some(HostMock {
        host,
        answers,
        at: item.at(),
    })
}

fn route(item: Item) -> Option<Route> {
    let fields = item.table(&keys::ROUTE)?;
    let written = fields.require("path", "give one such as /v1/items/*")?;
    let path = written.word()?;
    if !path.starts_with(['/', '*']) {
        return written.expected(
            "a path",
            "start it with `/`, and give a method under `method`",
        );
    }
    let mut headers = fields
        .get("headers")
        .map(Item::text_map)
        .unwrap_or_default();
    let is_valid = |(name, value): (&String, &String)| {
        http::HeaderName::try_from(name).is_ok() && http::HeaderValue::try_from(value).is_ok()
    };
    if !headers.iter().all(is_valid) {
        return fields.get("headers")?.refuse(
            "one of these is no valid header",
            "keep each value to one line",
        );
    }
    let body = body(fields)?;
    let is_json = body.trim_start().starts_with(['{', '['])
        && serde_json::from_str::<serde::de::IgnoredAny>(&body).is_ok();
    let has_type = headers
        .keys()
        .any(|it| it.eq_ignore_ascii_case("content-type"));
    if is_json && !has_type {
        headers.insert("content-type".into(), "application/json".into());
    }
    let status = fields.count("status", 200).unwrap_or(200);
    if status > 599 {
        return fields
            .get("status")?
            .expected("an HTTP status", "write one such as 404");
    }
    let method = fields.get("method").and_then(|it| it.one_of(&METHODS));
    Some(Route {
        request: RequestPattern {
            method: method.map(str::to_owned),
            path,
        },
        contains: fields
            .list("contains")
            .into_iter()
            .filter_map(Item::text)
            .collect(),
        times: fields.count("times", 1),
        status,
        headers,
        body,
    })
}

fn body(fields: Fields) -> Option<String> {
    match (fields.get("body"), fields.get("json")) {
        (Some(_), Some(json)) => json.refuse("both `body` and `json` are set", "keep one"),
        (Some(body), None) if body.is_table() => Some(body.text_or_file(Secrecy::Hidden)?.0),
        (Some(body), None) => body.text(),
        (None, Some(json)) => Some(json.node.to_json().to_string()),
        (None, None) => Some(String::new()),
    }
}

/// The host of `POST api.example.com/v1/*`, and the rest.
pub fn request_pattern(item: Item) -> Option<(String, RequestPattern)> {
    let written = item.word()?;
    let (method, address) = match written.split_once(' ') {
        Some((method, rest)) if METHODS.contains(&method) => (Some(method), rest.trim()),
        _ => (None, written.as_str()),
    };
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, path) = address
        .find('/')
        .map_or((address, "*"), |at| address.split_at(at));
    if host.is_empty() || host.contains(' ') {
        let hint = "write one such as POST api.example.com/v1/refunds";
        return item.expected("a host, with any method and path", hint);
    }
    let pattern = RequestPattern {
        method: method.map(str::to_owned),
        path: path.to_owned(),
    };
    Some((host.to_lowercase(), pattern))
}

/// An MCP server's `mock`.
pub fn mcp_mock(item: Item) -> Option<McpMock> {
    if item.word()?.ends_with(".jsonl") {
        return recording(item).map(McpMock::Replay);
    }
    tools::in_folders(item.reader, &[item.host_folder()?]).map(McpMock::Tools)
}

fn recording(item: Item) -> Option<Recording> {
    let reader = item.reader;
    let written = item.word()?;
    let path = without_dots(&item.at().dir().join(written.replace('\\', "/")));
    // It will be written to, so it must not be some other file, or lead to one.
    let real = path
        .ancestors()
        .find(|it| it.symlink_metadata().is_ok())?
        .canonicalize();
    if !written.ends_with(".jsonl") || !real.is_ok_and(|real| real.starts_with(&reader.root)) {
        return item.expected(
            "a .jsonl file in the project",
            "write one such as mocks/api.jsonl",
        );
    }
    let mut recording = Recording {
        path,
        at: item.at(),
        ..Recording::default()
    };
    if !recording.path.exists() {
        return Some(recording);
    }
    let path = item.host_path()?;
    reader.hide(&path);
    let source = reader.data_source(&path)?;
    let mut exchanges = Vec::new();
    let mut start = 0;
    for line in source.text.split_inclusive('\n') {
        let at = crate::Location::new(&source, start..start + 1);
        start += line.len();
        match serde_json::from_str::<Exchange>(line) {
            Ok(exchange) => exchanges.push(exchange),
            Err(_) if line.trim().is_empty() => {}
            Err(error) => {
                let problem = at.problem(format!("this is no recorded request: {error}"));
                reader
                    .report(problem.hint("mend the line, or delete the file and record it again"));
                return None;
            }
        }
    }
    recording.exchanges = Some(Arc::new(exchanges));
    Some(recording)
}

/// Finds where each mock's service listens.
pub fn finish(reader: &Reader, environment: &mut Environment) {
    for mock in &mut environment.mocks {
        let HostAnswers::Service { host, port } = &mut mock.answers else {
            continue;
        };
        if let Some(service) = environment.services.iter().find(|it| it.name == *host) {
            *host = "localhost".to_owned();
            *port = match (*port, &service.ready) {
                (0, Some(Ready::Port { port, .. })) => *port,
                (0, Some(Ready::Url(url))) => {
                    let url = url::Url::parse(url).ok();
                    url.and_then(|url| url.port_or_known_default()).unwrap_or(0)
                }
                (port, _) => port,
            };
        } else if environment.compose.is_none() {
            let hint = choices(host, environment.services.iter().map(|it| it.name.as_str()));
            let problem = mock.at.problem(format!("there is no service `{host}`"));
            reader.report_once(
                problem.hint(hint.unwrap_or_else(|| "add it under `services`".into())),
            );
            continue;
        }
        if *port == 0 {
            let problem = mock
                .at
                .problem("nothing says on which port this mock's service listens");
            reader.report_once(
                problem.hint("write `name:port`, or give the service its port as `ready`"),
            );
        }
    }
}
