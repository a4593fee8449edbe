//! The settings of the Compose service `main`, as the sandbox's own.

use super::HarborTask;
use super::compose::{MAIN, written_variables};
use super::interpolation::{Filled, Variables};
use crate::read::environment::{user, workdir};
use crate::read::{Fields, Item};
use crate::syntax::Node;
use crate::{Environment, ImageSource, Service, units};

/// These change nothing that an agent or a verifier can see.
const IDLE_KEYS: [&str; 15] = [
    "depends_on",
    "container_name",
    "ports",
    "expose",
    "networks",
    "tty",
    "stdin_open",
    "init",
    "restart",
    "labels",
    "logging",
    "pull_policy",
    "stop_grace_period",
    "stop_signal",
    "hostname",
];
const KEEP_ALIVE: [&str; 2] = ["sleep infinity", "tail -f /dev/null"];

impl HarborTask<'_> {
    /// What `[environment]` has set in `control` already wins.
    pub fn main_service(self, main: Fields, variables: &Variables, control: &mut Environment) {
        let mut items = main.items();
        // What `environment` sets wins over the files.
        items.sort_by_key(|item| item.key != "env_file");
        for item in items {
            if self.main_setting(item, variables, control).is_none() {
                let what = format!("this `{}` on the Compose service `{MAIN}`", item.key);
                self.import.cannot_honour(&item.at(), what);
            }
        }
        start_beside(main, control);
    }

    /// `None` if it cannot be honoured.
    fn main_setting(
        self,
        item: Item,
        variables: &Variables,
        control: &mut Environment,
    ) -> Option<()> {
        let is_literal = !item.node.scalar().is_some_and(|text| text.contains('$'));
        match item.key {
            "build" => build(item, variables, control)?,
            // Where the image is built, this only names the result.
            "image" => {
                if let ImageSource::Named(name) = &control.image
                    && ![name, "${PREBUILT_IMAGE_NAME}"].contains(&item.node.scalar()?)
                {
                    return None;
                }
            }
            "working_dir" if is_literal => {
                control.workdir = control.workdir.take().or_else(|| workdir(item));
            }
            "user" if is_literal => control.user = control.user.take().or_else(|| user(item)),
            "environment" => self.main_variables(item, variables, control),
            "env_file" => {
                for file in item.list() {
                    let path = file.node.get("path").unwrap_or(file.node).scalar()?;
                    for (name, value) in self.variables_in(&format!("environment/{path}")) {
                        control.env.entry(name).or_insert(value);
                    }
                }
            }
            "cpus" | "mem_limit" | "pids_limit" => limit(item.key, item.node, control)?,
            "deploy" => {
                let resources = item.node.get("resources")?;
                let reserved = resources.get("reservations");
                if reserved.is_some_and(|it| it.get("devices").is_some()) {
                    return None;
                }
                for key in ["cpus", "memory", "pids"] {
                    if let Some(value) = resources.get("limits").and_then(|it| it.get(key)) {
                        limit(key, value, control)?;
                    }
                }
            }
            "volumes" => {
                for mount in item.list() {
                    self.main_mount(mount, control)?;
                }
            }
            "command" | "entrypoint" => {}
            key if IDLE_KEYS.contains(&key) || key.starts_with("x-") => {}
            _ => return None,
        }
        Some(())
    }

    /// A file or folder of the task is copied in. A volume that a sidecar shares cannot be.
    fn main_mount(self, mount: Item, control: &mut Environment) -> Option<()> {
        let (source, target) = match mount.node.scalar() {
            Some(text) => {
                // Harbor mounts its own folders of logs, and the sandbox has those.
                if text.starts_with("${HOST_") && text.contains("_PATH}") {
                    return Some(());
                }
                let mut parts = text.split(':');
                (parts.next()?, parts.next()?)
            }
            None => (
                mount.node.get("source")?.scalar()?,
                mount.node.get("target")?.scalar()?,
            ),
        };
        if source.starts_with("${HOST_") {
            return Some(());
        }
        let folder = self.import.child(self.folder, "environment")?;
        let path = self.import.child(&folder, source.strip_prefix("./")?)?;
        if !path.starts_with(&folder) || target.contains('$') {
            return None;
        }
        let target = mount.sandbox_path(target)?;
        let files = self
            .import
            .reader
            .copy(&path, target.strip_prefix('/')?, &mount.at())?;
        control.system_files.mount("", &files);
        Some(())
    }
}

/// It must build the Dockerfile in `environment/`, as Harbor's own file does.
fn build(build: Item, variables: &Variables, control: &mut Environment) -> Option<()> {
    let is_one_of = |item: Item, known: &[&str]| known.contains(&item.node.scalar()?).then_some(());
    let own_folder = [".", "./", "${CONTEXT_DIR}"];
    if !build.is_table() {
        return is_one_of(build, &own_folder);
    }
    for item in build.entries() {
        match (item.key, &mut control.image) {
            ("context", _) => is_one_of(item, &own_folder)?,
            ("dockerfile", _) => is_one_of(item, &["Dockerfile", "./Dockerfile"])?,
            ("args", ImageSource::Dockerfile(dockerfile)) => {
                for (name, template, _) in written_variables(item) {
                    let Ok(Filled::Text(value)) = variables.fill(&template) else {
                        return None;
                    };
                    dockerfile.args.insert(name, value);
                }
            }
            ("network" | "args", _) => {}
            _ => return None,
        }
    }
    Some(())
}

fn limit(key: &str, value: &Node, control: &mut Environment) -> Option<()> {
    let text = value.scalar()?;
    // Harbor fills these two in from `[environment]`.
    if text.starts_with("${CPUS") || text.starts_with("${MEMORY") {
        return Some(());
    }
    let limits = &mut control.limits;
    match key {
        "cpus" => {
            limits.cpus = limits
                .cpus
                .or(Some(text.parse().ok().filter(|it| *it > 0.0)?))
        }
        "mem_limit" | "memory" => limits.memory = limits.memory.or(Some(units::parse_bytes(text)?)),
        _ => limits.pids = Some(text.parse().ok()?),
    }
    Some(())
}

/// The sandbox starts its own process, so what `main` would start runs beside that.
fn start_beside(main: Fields, control: &mut Environment) {
    let words_of = |key| {
        let item = main.get(key)?;
        let words = match item.node.scalar() {
            Some(line) => shlex::split(line)?,
            None => item.list().into_iter().filter_map(Item::text).collect(),
        };
        Some(Vec::from_iter(
            words.iter().map(|word| word.replace("$$", "$")),
        ))
    };
    let only_waits = |words: &Vec<String>| {
        let line = words.join(" ");
        KEEP_ALIVE
            .iter()
            .any(|idle| line == *idle || line.ends_with(&format!("sh -c {idle}")))
    };
    let quoted =
        |words: Vec<String>| shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let command = words_of("command")
        .filter(|words| !only_waits(words))
        .map(quoted);
    let entrypoint = words_of("entrypoint").map(quoted);
    if command.is_none() && entrypoint.is_none() {
        return;
    }
    let keep_alive = "sh -c 'sleep infinity'";
    let of_image = control.services.pop().map(|service| service.run);
    let of_image = of_image.map(|run| run.trim_end_matches(keep_alive).to_owned());
    let entrypoint = entrypoint.or(of_image).unwrap_or_default();
    control.services.push(Service {
        name: "entrypoint".into(),
        run: format!("{entrypoint} {}", command.as_deref().unwrap_or(keep_alive)),
        ..Service::default()
    });
}
