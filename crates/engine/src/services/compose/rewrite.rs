//! Plain functions over a resolved Compose file: which services run, and what is taken out of each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use evalctl_base::error::{Code, Error};
use evalctl_sandbox::Limits;
use evalctl_spec::choices;
use serde_json::{Map, Value, json};

/// Wider ranges are for passive FTP and the like, and would each cost a listener.
const MAX_PORTS_IN_A_RANGE: usize = 32;

/// Settings that tie a service to the host, to another project, or to a network of its own.
const DROPPED: [&str; 11] = [
    "ports",
    "container_name",
    "build",
    "profiles",
    "networks",
    "develop",
    "logging",
    "pull_policy",
    "env_file",
    "mac_address",
    "label_file",
];

/// Settings that reach the host whenever they are on.
const HOST_ACCESS_SETTINGS: [&str; 6] = [
    "privileged",
    "devices",
    "device_cgroup_rules",
    "external_links",
    "provider",
    "use_api_socket",
];
/// Settings that can share a namespace with the host, or with a container outside the project.
const NAMESPACE_SETTINGS: [&str; 6] =
    ["network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup"];
const ESCAPING_CAPABILITIES: [&str; 5] = [
    "ALL",
    "SYS_ADMIN",
    "SYS_MODULE",
    "SYS_RAWIO",
    "DAC_READ_SEARCH",
];

/// A shell script that keeps a container running, and does nothing.
pub(super) const IDLE_SCRIPT: &str = "while sleep 3600; do :; done";

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn keys(table: &Value) -> impl Iterator<Item = &str> {
    table
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str)
}

/// A text as it is meant: Compose prints `$` doubled.
pub(super) fn literal(value: &Value) -> Option<String> {
    value.as_str().map(|text| text.replace("$$", "$"))
}

/// Reads `80`, `80/tcp` or `8000-8002`.
pub(super) fn tcp_ports(text: &str) -> Vec<u16> {
    let range = text.strip_suffix("/tcp").unwrap_or(text);
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (Ok(first), Ok(last)) = (first.parse::<u16>(), last.parse::<u16>()) else {
        return Vec::new();
    };
    (first..=last)
        .filter(|port| *port > 0)
        .take(MAX_PORTS_IN_A_RANGE)
        .collect()
}

/// The services to start: those `chosen`, or else all without a profile; those `needed`; and all
/// that they depend on.
pub(super) fn select(
    all: &Value,
    chosen: &[String],
    needed: &[String],
    left_out: Option<&str>,
) -> Result<BTreeSet<String>, Error> {
    let mut open: Vec<&str> = Vec::new();
    if chosen.is_empty() {
        open.extend(keys(all).filter(|name| items(&all[name]["profiles"]).next().is_none()));
    }
    open.extend(chosen.iter().chain(needed).map(String::as_str));
    let mut selected = BTreeSet::new();
    while let Some(name) = open.pop() {
        let Some(service) = all.get(name) else {
            let error = Error::new(Code::InvalidInput, format!("it has no service `{name}`"));
            return Err(Error {
                hint: choices(name, keys(all)),
                ..error
            });
        };
        if Some(name) != left_out && selected.insert(name.to_owned()) {
            open.extend(keys(&service["depends_on"]).filter(|name| all.get(name).is_some()));
        }
    }
    Ok(selected)
}

/// The names by which `name` is reached, its own first.
pub(super) fn names_of(all: &Value, name: &str) -> Vec<String> {
    let service = &all[name];
    let aliases = keys(&service["networks"])
        .flat_map(|network| items(&service["networks"][network]["aliases"]));
    let others = aliases
        .chain([&service["container_name"], &service["hostname"]])
        .filter_map(Value::as_str);
    let is_name = |name: &&str| {
        *name != "localhost"
            && name
                .bytes()
                .all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
    };
    let names: indexmap::IndexSet<_> = [name]
        .into_iter()
        .chain(others.filter(is_name))
        .map(str::to_owned)
        .collect();
    names.into_iter().collect()
}

pub(super) fn declared_ports(service: &Value) -> BTreeSet<u16> {
    let published = items(&service["ports"])
        .filter(|port| port["protocol"] != "udp")
        .map(|port| &port["target"]);
    let as_text = |port: &Value| {
        port.as_str()
            .map_or_else(|| port.to_string(), str::to_owned)
    };
    published
        .chain(items(&service["expose"]))
        .flat_map(|port| tcp_ports(&as_text(port)))
        .collect()
}

/// A setting with which a service, and so the agent's code in it, would reach the host or the
/// outside.
pub(super) fn way_out(service: &Value) -> Option<String> {
    for key in HOST_ACCESS_SETTINGS {
        let value = &service[key];
        let is_off = value.is_null() || *value == false || *value == json!([]);
        if !is_off {
            return Some(key.to_owned());
        }
    }
    for key in NAMESPACE_SETTINGS {
        if let Some(mode) = service[key].as_str()
            && (mode == "host" || mode.starts_with("container:"))
        {
            return Some(key.to_owned());
        }
    }
    for name in items(&service["cap_add"]).filter_map(Value::as_str) {
        let capability = name.to_ascii_uppercase();
        if ESCAPING_CAPABILITIES.contains(&capability.trim_start_matches("CAP_")) {
            return Some(format!("cap_add: {name}"));
        }
    }
    let mut sources = items(&service["volumes_from"]).filter_map(Value::as_str);
    if sources.any(|source| source.starts_with("container:")) {
        return Some("volumes_from".to_owned());
    }
    None
}

/// A file or folder of the host that a service mounts.
#[derive(Debug, PartialEq)]
pub(super) struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}

/// Takes out of `service` all that it mounts from the host, secrets and configs from files
/// included.
pub(super) fn take_binds(service: &mut Value, file: &Value) -> Vec<Bind> {
    let mut binds = Vec::new();
    for list in ["volumes", "secrets", "configs"] {
        let Some(Value::Array(mounts)) = service.get_mut(list) else {
            continue;
        };
        for mount in std::mem::take(mounts) {
            match as_bind(list, &mount, file) {
                Some(bind) => binds.push(bind),
                None => mounts.push(mount),
            }
        }
    }
    binds
}

/// Reads one entry of a service's `volumes`, `secrets` or `configs`, if it comes from the host.
fn as_bind(list: &str, mount: &Value, file: &Value) -> Option<Bind> {
    let source = match list {
        "volumes" if mount["type"] == "bind" => literal(&mount["source"])?,
        "volumes" => return None,
        // A secret or config names a definition at the top of the Compose file.
        _ => literal(&file[list][mount["source"].as_str()?]["file"])?,
    };
    let mut target = literal(&mount["target"])
        .or_else(|| literal(&mount["source"]))
        .unwrap_or_default();
    if !target.starts_with('/') {
        let folder = if list == "secrets" {
            "/run/secrets"
        } else {
            ""
        };
        target = format!("{folder}/{target}");
    }
    Some(Bind {
        source: source.into(),
        target,
        read_only: list != "volumes" || mount["read_only"] == true,
    })
}

/// Cuts a service's ties to the host, and puts it on the project's one network under `names`.
pub(super) fn isolate(service: &mut Value, names: &[String], selected: &BTreeSet<String>) {
    let Some(fields) = service.as_object_mut() else {
        return;
    };
    fields.retain(|key, value| !DROPPED.contains(&key.as_str()) && !value.is_null());
    if let Some(Value::Object(needs)) = fields.get_mut("depends_on") {
        needs.retain(|name, _| selected.contains(name));
    }
    // With these policies, a service would come back with the engine, and a job that is done would
    // never count as done.
    if fields
        .get("restart")
        .is_some_and(|policy| policy == "always" || policy == "unless-stopped")
    {
        fields.insert("restart".into(), json!("on-failure"));
    }
    let mode = fields.get("network_mode").and_then(Value::as_str);
    let stays_in_project = mode.is_some_and(|mode| mode == "none" || mode.starts_with("service:"));
    if !stays_in_project {
        fields.shift_remove("network_mode");
        fields.insert(
            "networks".into(),
            json!({ "default": { "aliases": names } }),
        );
    }
    let log = json!({ "driver": "json-file", "options": { "max-size": "10m" } });
    fields.extend([
        ("logging".to_owned(), log),
        ("pull_policy".to_owned(), json!("never")),
    ]);
}

/// Gives a service each limit that it does not set itself.
pub(super) fn limit(service: &mut Value, limits: Limits) {
    let defaults = [
        ("mem_limit", "memory", json!(limits.memory.to_string())),
        ("cpus", "cpus", json!(limits.cpus)),
        ("pids_limit", "pids", json!(limits.pids)),
    ];
    for (key, deploy_key, default) in defaults {
        // Compose takes each limit under two names, and refuses a file in which they differ.
        let is_set = |value: &Value| !value.is_null() && *value != 0 && *value != -1;
        let has_deploy_limits = service["deploy"]["resources"]["limits"].is_object();
        if is_set(&service[key]) || is_set(&service["deploy"]["resources"]["limits"][deploy_key]) {
            continue;
        }
        if has_deploy_limits {
            service["deploy"]["resources"]["limits"][deploy_key] = default.clone();
        }
        service[key] = default;
    }
}

/// Whether these words start a test runner, which the eval's check will start itself.
pub(super) fn runs_tests<'a>(command: impl Iterator<Item = &'a Value>) -> bool {
    let runners = [
        "pytest",
        "py.test",
        "tox",
        "jest",
        "vitest",
        "playwright",
        "unittest",
        "--test",
        "nextest",
    ];
    let launchers = [
        "npm",
        "yarn",
        "pnpm",
        "run",
        "cargo",
        "go",
        "make",
        "manage.py",
    ];
    let words = command
        .filter_map(Value::as_str)
        .flat_map(str::split_whitespace);
    let words: Vec<_> = words
        .map(|word| word.rsplit('/').next().unwrap_or(word))
        .collect();
    words.iter().any(|word| runners.contains(word))
        || words
            .windows(2)
            .any(|pair| launchers.contains(&pair[0]) && pair[1] == "test")
}

/// Makes a service wait for commands, and run none of its own.
pub(super) fn idle(service: &mut Value) {
    service["entrypoint"] = json!(["sh", "-c", IDLE_SCRIPT]);
    service["command"] = json!([]);
    service["healthcheck"] = json!({ "disable": true });
}

/// The named volumes that `services` use, each as a fresh one of the project's own.
pub(super) fn fresh_volumes(
    services: &BTreeMap<String, Value>,
    labels: &Value,
) -> Map<String, Value> {
    let mounts = services
        .values()
        .flat_map(|service| items(&service["volumes"]))
        .filter(|mount| mount["type"] == "volume");
    mounts
        .filter_map(|mount| mount["source"].as_str())
        .map(|name| (name.to_owned(), json!({ "labels": labels })))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> Vec<String> {
        names.iter().map(|name| name.to_string()).collect()
    }

    #[test]
    fn a_subset_brings_what_it_depends_on() {
        let all = json!({
            "web": { "depends_on": { "db": {}, "main": {} } },
            "db": {},
            "mail": {},
            "main": {},
            "debug": { "profiles": ["x"] },
        });
        let select = |chosen: &[&str], needed: &[&str]| {
            select(&all, &names(chosen), &names(needed), Some("main")).map(Vec::from_iter)
        };
        assert_eq!(select(&[], &[]).unwrap(), ["db", "mail", "web"]);
        assert_eq!(
            select(&["web"], &["debug"]).unwrap(),
            ["db", "debug", "web"]
        );
        assert!(
            select(&["wbe"], &[])
                .unwrap_err()
                .hint
                .unwrap()
                .contains("web")
        );
    }

    #[test]
    fn a_service_keeps_its_names_and_loses_its_ties_to_the_host() {
        let file = json!({ "secrets": { "pass": { "file": "/p/pass$$" } }, "services": { "db": {
            "container_name": "my-db",
            "networks": { "back": { "aliases": ["pg"] } },
            "restart": "always",
            "ports": [{ "target": 5432, "published": "5433" }, { "target": 53, "protocol": "udp" }],
            "expose": ["80-81"],
            "volumes": [{
                "type": "bind",
                "source": "/p/sql",
                "target": "/sql",
            }, { "type": "volume", "source": "data" }],
            "secrets": [{ "source": "pass" }],
        } } });
        let mut service = file["services"]["db"].clone();
        let names = names_of(&file["services"], "db");
        assert_eq!(Vec::from_iter(declared_ports(&service)), [80, 81, 5432]);
        let binds: Vec<_> = take_binds(&mut service, &file)
            .into_iter()
            .map(|bind| (bind.source, bind.target))
            .collect();
        assert_eq!(
            binds,
            [
                ("/p/sql".into(), "/sql".into()),
                ("/p/pass$".into(), "/run/secrets/pass".into())
            ]
        );
        isolate(&mut service, &names, &BTreeSet::new());
        assert_eq!(
            service["networks"],
            json!({ "default": { "aliases": ["db", "pg", "my-db"] } })
        );
        assert_eq!(
            service["volumes"],
            json!([{ "type": "volume", "source": "data" }])
        );
        assert!(
            service["ports"].is_null()
                && service["container_name"].is_null()
                && service["restart"] == "on-failure"
        );
    }

    #[test]
    fn ways_out_are_named() {
        assert_eq!(
            way_out(&json!({
                "privileged": false,
                "network_mode": "service:db",
                "cap_add": ["IPC_LOCK"],
            })),
            None
        );
        for (key, value) in [
            ("privileged", json!(true)),
            ("network_mode", json!("host")),
            ("cap_add", json!(["cap_sys_admin"])),
        ] {
            assert!(way_out(&json!({ key: value })).unwrap().starts_with(key));
        }
    }

    #[test]
    fn a_test_command_is_told_from_a_server() {
        let runs = |command: &str| runs_tests([json!(command)].iter());
        assert!(
            runs("uv run pytest -x") && runs("python ./manage.py test") && runs("npm run test")
        );
        assert!(!runs("rails server -e test") && !runs("postgres"));
    }
}
