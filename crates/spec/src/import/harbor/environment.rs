//! A task's `[environment]`: image, limits, network, variables, MCP servers, skills and sidecars.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::{HarborTask, dockerfile, section};
use crate::import::Import;
use crate::read::environment::{host, image_name, user, workdir};
use crate::read::{Depth, Fields, Item, mcp};
use crate::{
    CONTROL, Environment, ImageSource, Instruction, Limits, McpServer, McpTransport, Phase, Secret,
    Service, Skill, units,
};

pub const KEYS: [&str; 19] = [
    "docker_image",
    "build_timeout_sec",
    "os",
    "workdir",
    "env",
    "skills_dir",
    "mcp_servers",
    "healthcheck",
    "network_mode",
    "allowed_hosts",
    "allow_internet",
    "cpus",
    "memory",
    "memory_mb",
    "storage",
    "storage_mb",
    "gpus",
    "gpu_types",
    "tpu",
];

impl<'a> HarborTask<'a> {
    pub fn environment_table(self) -> Option<Fields<'a>> {
        section(self.top, self.key_name("sandbox", "environment"), &KEYS)
    }

    pub fn environment(self) -> Environment {
        let mut control = Environment {
            name: CONTROL.into(),
            as_image_says: true,
            at: self.top.item.at(),
            ..Environment::default()
        };
        let fields = self.environment_table();
        let folder = self.import.child(self.folder, "environment");
        let stage = self.image(fields, folder.as_deref(), &mut control);
        // The sandbox starts its own process, so the image's ENTRYPOINT runs beside it.
        if let Some(run) = dockerfile::entrypoint(&stage) {
            control.services.push(Service {
                name: "entrypoint".into(),
                run,
                ..Service::default()
            });
        }
        let [agent, verifier] =
            ["agent", "verifier"].map(|key| self.top.get(key).and_then(Item::open_table));
        // In Harbor, the network is open unless the task says otherwise.
        let baseline = fields
            .and_then(|fields| self.network(fields))
            .unwrap_or_else(|| vec!["*".into()]);
        let [for_agent, for_checks] = [agent, verifier].map(|phase| {
            phase
                .and_then(|phase| self.network(phase))
                .unwrap_or(baseline.clone())
        });
        if for_checks != for_agent {
            control.checks_allow = Some(for_checks);
        }
        control.allow = for_agent;
        control.user = agent.and_then(|agent| agent.get("user")).and_then(user);

        if let Some(fields) = fields {
            control.workdir = fields.get("workdir").and_then(workdir);
            control.limits = self.limits(fields);
            control.env =
                self.variables(fields, &[Phase::Agent, Phase::Checks], &mut control.secrets);
            control.mcp = fields
                .list("mcp_servers")
                .into_iter()
                .filter_map(|item| mcp_server(self.import, item))
                .collect();
            // In a `task.md`, the skills are there only in the arm that is given them.
            if let Some(item) = fields.get("skills_dir").filter(|_| self.prompt.is_none()) {
                control.skills = self
                    .skills(item, &stage, folder.as_deref())
                    .unwrap_or_default();
            }
        }
        if let Some(file) = folder.and_then(|folder| self.compose_file(&folder)) {
            self.compose(file, &mut control);
        }
        control
    }

    /// Sets the image, and gives the instructions of the Dockerfile that it is built from, or was.
    fn image(
        self,
        fields: Option<Fields>,
        folder: Option<&Path>,
        control: &mut Environment,
    ) -> Vec<Instruction> {
        let reader = self.import.reader;
        let at = self.top.item.at();
        let file = folder.and_then(|folder| self.import.child(folder, "Dockerfile"));
        let has_compose = folder.is_some_and(|folder| self.compose_file(folder).is_some());
        match (
            fields.and_then(|fields| fields.get("docker_image")),
            file.as_ref().zip(folder),
        ) {
            (Some(name), _) => {
                control.image = image_name(name).map(ImageSource::Named).unwrap_or_default();
                // With nothing to build from it, `environment/` holds the files to work on.
                if let Some(folder) = folder
                    && file.is_none()
                    && !has_compose
                    && reader.depth.get() != Depth::Outline
                {
                    control.workspace = reader.whole_folder(folder, &at).unwrap_or_default();
                }
            }
            (None, Some((file, folder))) => {
                control.image = reader
                    .build(file, folder, true, &at)
                    .map(ImageSource::Dockerfile)
                    .unwrap_or_default()
            }
            (None, None) if has_compose => self
                .import
                .cannot_honour(&at, "a task whose image is named only in its Compose file"),
            (None, None) => {
                let problem = reader.place(self.folder).problem("this task has no image");
                reader.report(
                    problem.hint(
                        "add environment/Dockerfile, or set `docker_image` under [environment]",
                    ),
                );
            }
        }
        self.last_stage()
    }

    /// The instructions of the last stage of the task's Dockerfile, if it has one.
    pub fn last_stage(self) -> Vec<Instruction> {
        let file = self.import.child(self.folder, "environment/Dockerfile");
        let source = file.and_then(|file| self.import.reader.source(&file));
        source
            .map(|source| dockerfile::last_stage(&source.text))
            .unwrap_or_default()
    }

    fn compose_file(self, folder: &Path) -> Option<PathBuf> {
        self.import.child(folder, "docker-compose.yaml")
    }

    /// The `env` of a table. What it takes from the host becomes a secret, which needs the user's
    /// consent.
    pub fn variables(
        self,
        owner: Fields,
        phases: &[Phase],
        secrets: &mut Vec<Secret>,
    ) -> BTreeMap<String, String> {
        let read = |item: Item| {
            self.literal(
                item.variable_name(item.key)?,
                item.text()?,
                item,
                phases,
                secrets,
            )
        };
        owner.entries("env").into_iter().filter_map(read).collect()
    }

    /// The variable, if its value is known now. One that comes from the host goes to `secrets`
    /// instead.
    fn literal(
        self,
        name: String,
        value: String,
        item: Item,
        phases: &[Phase],
        secrets: &mut Vec<Secret>,
    ) -> Option<(String, String)> {
        static TEMPLATE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^\$\{([^}:]+)(?::-(.*))?\}$").expect("a valid regex"));
        let Some(template) = TEMPLATE.captures(&value) else {
            return Some((name, value));
        };
        if let Some(default) = template.get(2)
            && std::env::var_os(&template[1]).is_none()
        {
            return Some((name, default.as_str().to_owned()));
        }
        self.add_secret(name, &template[1], item, phases, secrets);
        None
    }

    /// Has `name` take the value of the host's `variable` in these phases.
    pub fn add_secret(
        self,
        name: String,
        variable: &str,
        item: Item,
        phases: &[Phase],
        secrets: &mut Vec<Secret>,
    ) {
        let Some(variable) = item.variable_name(variable) else {
            return;
        };
        match secrets.iter_mut().find(|secret| secret.name == name) {
            Some(secret) if secret.from_env != variable => self
                .import
                .cannot_honour(&item.at(), format!("two host variables for `{name}`")),
            Some(secret) => {
                let more: Vec<_> = phases
                    .iter()
                    .filter(|phase| !secret.phases.contains(phase))
                    .collect();
                secret.phases.extend(more);
            }
            None => secrets.push(Secret {
                name,
                from_env: variable,
                hosts: Vec::new(),
                phases: phases.to_vec(),
                at: item.at(),
            }),
        }
    }

    /// The hosts that a table allows, if it says.
    pub fn network(self, fields: Fields) -> Option<Vec<String>> {
        let mode = fields
            .get("network_mode")
            .and_then(|mode| mode.one_of(&["public", "no-network", "allowlist"]));
        let listed = fields.list("allowed_hosts");
        if mode != Some("allowlist")
            && let Some(first) = listed.first()
        {
            return first.refuse(
                "`allowed_hosts` needs network_mode = \"allowlist\"",
                "set it, or remove the hosts",
            );
        }
        let allowed = |item: Item| {
            if item
                .node
                .scalar()
                .is_some_and(|text| text.contains('/') && !text.contains("://"))
            {
                self.import
                    .cannot_honour(&item.at(), "address ranges in `allowed_hosts`");
                return None;
            }
            match item.node.scalar()?.parse::<std::net::Ipv6Addr>() {
                Ok(address) => Some(format!("[{address}]")),
                Err(_) => host(item),
            }
        };
        let is_public = mode
            .map(|mode| mode == "public")
            .or_else(|| fields.get("allow_internet")?.bool())?;
        Some(if is_public {
            vec!["*".into()]
        } else {
            listed.into_iter().filter_map(allowed).collect()
        })
    }

    pub fn limits(self, fields: Fields) -> Limits {
        let usual = "an attempt gets the usual disk allowance";
        let idle = [
            ("storage", usual),
            ("storage_mb", usual),
            ("build_timeout_sec", "a build takes as long as it needs"),
        ];
        self.import.without_effect(fields, &idle);
        let wants_gpu = fields
            .get("gpus")
            .filter(|gpus| gpus.count::<u32>(0).is_some_and(|count| count > 0));
        if let Some(item) = wants_gpu.or(fields.get("tpu")) {
            self.import.cannot_honour(&item.at(), "GPUs or TPUs");
        }
        if let Some(os) = fields
            .get("os")
            .filter(|os| os.one_of(&["linux", "windows"]) == Some("windows"))
        {
            self.import.cannot_honour(&os.at(), "Windows containers");
        }
        let size = |item: Item| {
            units::parse_bytes(&item.word()?)
                .filter(|bytes| *bytes >= 1 << 20)
                .or_else(|| item.expected("a size", "write one such as \"4G\""))
        };
        let older = fields.get("memory").and_then(size);
        let newer = fields
            .count::<u32>("memory_mb", 1)
            .map(|mb| u64::from(mb) << 20);
        if older.is_some()
            && newer.is_some()
            && older != newer
            && let Some(item) = fields.get("memory")
        {
            item.error("`memory` and `memory_mb` disagree", "keep `memory_mb`");
        }
        Limits {
            cpus: fields.get("cpus").and_then(Item::positive),
            memory: newer.or(older),
            ..Limits::default()
        }
    }

    /// `skills_dir` is a path in the image, so the Dockerfile says which folder of the task it is.
    fn skills(
        self,
        item: Item,
        stage: &[Instruction],
        folder: Option<&Path>,
    ) -> Option<Vec<Skill>> {
        let copied = dockerfile::copied_to(stage, &item.word()?);
        let Some(source) = folder
            .zip(copied)
            .and_then(|(folder, copied)| self.import.child(folder, &copied))
        else {
            self.import.cannot_honour(
                &item.at(),
                "a `skills_dir` that the Dockerfile does not COPY from a folder of the task",
            );
            return None;
        };
        Some(
            self.import
                .skills_in(&source)
                .iter()
                .filter_map(|folder| self.import.reader.skill_in(folder))
                .collect(),
        )
    }
}

fn mcp_server(import: &Import, item: Item) -> Option<McpServer> {
    let fields = item.open_table()?;
    fields.warn_of_others(
        "an MCP server",
        &["name", "transport", "url", "command", "args", "headers"],
    );
    let name = fields.require("name", "name the server")?;
    let kind = match fields.get("transport") {
        Some(kind) => kind.one_of(&["sse", "stdio", "streamable-http", "http"])?,
        None => "sse",
    };
    let is_template = |header: &Item| header.node.scalar().is_some_and(|text| text.contains("${"));
    if let Some(header) = fields.entries("headers").into_iter().find(is_template) {
        import.cannot_honour(&header.at(), "a host variable in an MCP server's header");
    }
    let transport = match kind {
        "stdio" => McpTransport::Stdio {
            command: fields
                .require("command", "a stdio server needs one")?
                .word()?,
            args: fields
                .list("args")
                .into_iter()
                .filter_map(Item::text)
                .collect(),
            env: BTreeMap::new(),
        },
        _ => McpTransport::Http {
            url: fields
                .require("url", "give its address, or set transport = \"stdio\"")?
                .word()?,
            headers: fields
                .get("headers")
                .map(Item::text_map)
                .unwrap_or_default(),
            sse: kind == "sse",
        },
    };
    let name = mcp::server_name(name, &name.word()?)?;
    Some(McpServer::new(name, transport, item.at()))
}
