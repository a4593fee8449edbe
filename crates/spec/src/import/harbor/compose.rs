//! A task's `docker-compose.yaml`. Its service `main` is the sandbox, and every other is a sidecar.

use std::collections::BTreeMap;
use std::path::PathBuf;

use evalctl_base::tree::sha256;

use super::HarborTask;
use super::interpolation::{Filled, Variables};
use crate::read::environment::workdir;
use crate::read::{Fields, Item};
use crate::syntax::Syntax;
use crate::{Compose, Environment, ImageSource, Phase};

/// The Compose service that the agent and the verifier run in.
const MAIN: &str = "main";

impl HarborTask<'_> {
    /// What `[environment]` has set in `control` already wins.
    pub fn compose(self, file: PathBuf, control: &mut Environment) -> Option<()> {
        let reader = self.import.reader;
        reader.note_compose_reads(&file);
        let source = reader.source(&file)?;
        let node = reader.parse(&source, Syntax::Yaml)?;
        let services = reader.item(node.get("services")?, "services").entries();
        let (main, sidecars): (Vec<Item>, Vec<Item>) = services
            .into_iter()
            .partition(|service| service.key == MAIN);
        if let Some(main) = main.first().and_then(|main| main.open_table()) {
            self.main_service(main, control);
        }
        if sidecars.is_empty() {
            return None;
        }
        control.compose = Some(Compose {
            file,
            file_hash: sha256(&source.text),
            services: sidecars
                .iter()
                .map(|service| service.key.to_owned())
                .collect(),
            sandbox_service: Some(MAIN.into()),
            at: node.at.clone(),
            ..Compose::default()
        });
        Some(())
    }

    fn main_service(self, main: Fields, control: &mut Environment) {
        let variables = Variables {
            of_task: control.env.clone(),
            secrets: control.secrets.clone(),
            defaults: self.dot_env(),
        };
        for item in main.items() {
            let is_honoured = match item.key {
                "depends_on" | "container_name" | "ports" | "expose" | "networks" => true,
                "build" => builds_as_harbor_does(item),
                // Where the image is built, this only names the result.
                "image" => match &control.image {
                    ImageSource::Named(name) => [name.as_str(), "${PREBUILT_IMAGE_NAME}"]
                        .contains(&item.node.scalar().unwrap_or_default()),
                    _ => true,
                },
                "command" => {
                    item.words()
                        .join(" ")
                        .replace(['"', '\''], "")
                        .trim_start_matches("sh -c ")
                        == "sleep infinity"
                }
                "working_dir" => {
                    control.workdir = control.workdir.take().or_else(|| workdir(item));
                    !item.node.scalar().is_some_and(|path| path.contains('$'))
                }
                "environment" => {
                    self.main_variables(item, &variables, control);
                    true
                }
                key => key.starts_with("x-"),
            };
            if !is_honoured {
                let what = format!("this `{}` on the Compose service `{MAIN}`", item.key);
                self.import.cannot_honour(&item.at(), what);
            }
        }
    }

    /// The `.env` beside the Compose file, which Compose reads too.
    fn dot_env(self) -> BTreeMap<String, String> {
        let file = self.import.child(self.folder, "environment/.env");
        let source = file.and_then(|file| self.import.reader.source(&file));
        let mut values = BTreeMap::new();
        for line in source.iter().flat_map(|source| source.text.lines()) {
            if let Some((name, value)) = line.trim().trim_start_matches("export ").split_once('=') {
                let value = shlex::split(value).map_or(value.to_owned(), |words| words.join(" "));
                values.insert(name.trim().to_owned(), value);
            }
        }
        values
    }

    fn main_variables(self, listed: Item, variables: &Variables, control: &mut Environment) {
        let mut written = Vec::new();
        if listed.is_list() {
            for item in listed.list() {
                let text = item.text().unwrap_or_default();
                written.push(match text.split_once('=') {
                    Some((name, value)) => (name.to_owned(), Some(value.to_owned()), item),
                    None => (text, None, item),
                });
            }
        } else {
            for item in listed.entries() {
                let value = if item.is_null() { None } else { item.text() };
                written.push((item.key.to_owned(), value, item));
            }
        }
        for (name, value, item) in written {
            let Some(name) = item.variable_name(&name) else {
                continue;
            };
            if variables.is_set_by_task(&name) {
                continue;
            }
            // A name alone takes the value of that name.
            match variables.fill(&value.unwrap_or_else(|| format!("${{{name}}}"))) {
                Ok(Filled::Text(text)) => {
                    control.env.insert(name, text);
                }
                Ok(Filled::FromHost(variable)) => {
                    let phases = [Phase::Agent, Phase::Checks];
                    self.add_secret(name, &variable, item, &phases, &mut control.secrets);
                }
                Err(what) => self.import.cannot_honour(&item.at(), what),
            }
        }
    }
}

/// Whether `build` says only what Harbor's own file does: the Dockerfile in `environment/`.
fn builds_as_harbor_does(build: Item) -> bool {
    let is_own_folder = |item: Item| {
        [".", "./", "${CONTEXT_DIR}"].contains(&item.node.scalar().unwrap_or_default())
    };
    if !build.is_table() {
        return is_own_folder(build);
    }
    build.entries().into_iter().all(|item| match item.key {
        "context" => is_own_folder(item),
        "dockerfile" => {
            ["Dockerfile", "./Dockerfile"].contains(&item.node.scalar().unwrap_or_default())
        }
        key => key == "network",
    })
}
