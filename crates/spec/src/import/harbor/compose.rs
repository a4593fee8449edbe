//! A task's `docker-compose.yaml`. Its service `main` is the sandbox, and every other is a sidecar.

use std::collections::BTreeMap;
use std::path::PathBuf;

use evalctl_base::tree::sha256;

use super::HarborTask;
use super::interpolation::{Filled, Variables};
use crate::read::Item;
use crate::syntax::Syntax;
use crate::{Compose, Environment, Phase, SidecarValue};

/// The Compose service that the agent and the verifier run in.
pub const MAIN: &str = "main";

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
        let variables = Variables {
            of_task: control.env.clone(),
            secrets: control.secrets.clone(),
            defaults: self.variables_in("environment/.env"),
        };
        if let Some(main) = main.first().and_then(|main| main.open_table()) {
            self.main_service(main, &variables, control);
        }
        if sidecars.is_empty() {
            return None;
        }
        let mut of_sidecars = BTreeMap::new();
        for sidecar in &sidecars {
            let own = self.sidecar_variables(*sidecar, &variables, control);
            of_sidecars.insert(sidecar.key.to_owned(), own);
        }
        control.compose = Some(Compose {
            file,
            variables: of_sidecars,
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

    /// What a file in the form of `.env` sets.
    pub fn variables_in(self, path: &str) -> BTreeMap<String, String> {
        let file = self.import.child(self.folder, path);
        let source = file.and_then(|file| self.import.reader.source(&file));
        let mut values = BTreeMap::new();
        for line in source.iter().flat_map(|source| source.text.lines()) {
            if let Some((name, value)) = line.trim().trim_start_matches("export ").split_once('=')
                && !name.starts_with('#')
            {
                let value = shlex::split(value).map_or(value.to_owned(), |words| words.join(" "));
                values.insert(name.trim().to_owned(), value);
            }
        }
        values
    }

    pub fn main_variables(self, listed: Item, variables: &Variables, control: &mut Environment) {
        for (name, template, item) in written_variables(listed) {
            if variables.is_set_by_task(&name) {
                continue;
            }
            match variables.fill(&template) {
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

    /// Compose is run with none of the host's variables, and none of the task's.
    fn sidecar_variables(
        self,
        sidecar: Item,
        variables: &Variables,
        control: &mut Environment,
    ) -> BTreeMap<String, SidecarValue> {
        let listed = sidecar.node.get("environment");
        let listed = listed.map(|node| self.import.reader.item(node, "environment"));
        let mut values = BTreeMap::new();
        for (name, template, item) in listed.map(written_variables).unwrap_or_default() {
            if !template.contains('$') {
                continue;
            }
            match variables.fill(&template) {
                Ok(Filled::Text(text)) => {
                    values.insert(name, SidecarValue::Text(text));
                }
                Ok(Filled::FromHost(variable)) => {
                    let secrets = &mut control.secrets;
                    self.add_secret(
                        variable.clone(),
                        &variable,
                        item,
                        &[Phase::Sidecars],
                        secrets,
                    );
                    values.insert(name, SidecarValue::Secret(variable));
                }
                Err(what) => self.import.cannot_honour(&item.at(), what),
            }
        }
        values
    }
}

/// Each variable of a list or a table, with its value as it is written.
pub fn written_variables(listed: Item) -> Vec<(String, String, Item)> {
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
    let mut variables = Vec::new();
    for (name, value, item) in written {
        if let Some(name) = item.variable_name(&name) {
            // A name alone takes the value of that name.
            let template = value.unwrap_or_else(|| format!("${{{name}}}"));
            variables.push((name, template, item));
        }
    }
    variables
}
