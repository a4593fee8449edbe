//! A verifier that runs in a container of its own, which gets only the task's artifacts.

use super::environment::KEYS;
use super::{HarborTask, NO_ARTIFACTS, section};
use crate::read::environment::{image_name, workdir};
use crate::read::{Fields, Item};
use crate::{Artifact, Environment, ImageSource, Phase, SeparateVerifier};

/// Harbor gathers this folder from every task.
const USUAL_ARTIFACTS: &str = "/logs/artifacts";

impl<'a> HarborTask<'a> {
    pub fn separate_verifier(self, control: &mut Environment) -> Option<()> {
        let verifier = self.top.get("verifier").and_then(Item::open_table);
        let Some(verifier) = verifier.filter(|verifier| is_separate(*verifier)) else {
            self.import
                .without_effect(self.top, &[("artifacts", NO_ARTIFACTS)]);
            self.import
                .without_effect(verifier?, &[("collect", NO_ARTIFACTS)]);
            return None;
        };
        let mut environment = Environment {
            as_image_says: true,
            image: control.image.clone(),
            workspace: control.workspace.clone(),
            workdir: control.workdir.clone(),
            limits: control.limits,
            env: control.env.clone(),
            ..Environment::default()
        };
        let own = section(verifier, own_table_key(verifier), &KEYS);
        if let Some(own) = own {
            environment.workdir = own.get("workdir").and_then(workdir);
            environment.limits = self.limits(own);
            environment.env = self.variables(own, &[Phase::Checks], &mut control.secrets);
            let hosts = self.network(verifier).or_else(|| self.network(own));
            control.checks_allow = Some(hosts.unwrap_or_else(|| vec!["*".into()]));
        }
        if let Some(image) = self.verifier_image(own) {
            environment.image = image;
            environment.workspace = Default::default();
        }

        let usual = Artifact {
            path: USUAL_ARTIFACTS.into(),
            ..Artifact::default()
        };
        let listed = self.top.list("artifacts").into_iter();
        let artifacts = listed.filter_map(|item| self.artifact(item)).chain([usual]);
        let collect = verifier.list("collect").into_iter();
        control.verifier = Some(Box::new(SeparateVerifier {
            environment,
            collect: collect
                .filter_map(|item| self.collect_command(item))
                .collect(),
            artifacts: artifacts.collect(),
        }));
        Some(())
    }

    /// Whether the verifier has an image of its own, which holds its files already.
    pub fn has_verifier_image(self, control: &Environment) -> bool {
        let verifier = control.verifier.as_ref();
        verifier.is_some_and(|it| it.environment.image.hash() != control.image.hash())
    }

    fn verifier_image(self, own: Option<Fields>) -> Option<ImageSource> {
        if let Some(name) = own.and_then(|own| own.get("docker_image")) {
            return image_name(name).map(ImageSource::Named);
        }
        let reader = self.import.reader;
        let folder = self
            .import
            .child(self.folder, self.folder_name("verifier", "tests"))?;
        if let Some(file) = self.import.child(&folder, "docker-compose.yaml") {
            self.import
                .cannot_honour(&reader.place(&file), "a Compose file for the verifier");
        }
        let file = self.import.child(&folder, "Dockerfile")?;
        let build = reader.build(&file, &folder, true, &self.top.item.at());
        build.map(ImageSource::Dockerfile)
    }

    fn artifact(self, item: Item) -> Option<Artifact> {
        if !item.is_table() {
            return Some(Artifact {
                path: item.sandbox_path(&item.word()?)?,
                ..Artifact::default()
            });
        }
        let fields = self.of_main(item)?;
        let source = fields.require("source", "give its path in the container")?;
        Some(Artifact {
            path: source.sandbox_path(&source.word()?)?,
            exclude: fields.globs("exclude"),
        })
    }

    fn collect_command(self, item: Item) -> Option<String> {
        self.of_main(item)?
            .require("command", "say what to run")?
            .command()
    }

    fn of_main(self, item: Item<'a>) -> Option<Fields<'a>> {
        let fields = item.open_table()?;
        if fields
            .word("service")
            .is_some_and(|service| service != "main")
        {
            self.import
                .cannot_honour(&item.at(), "artifacts from a sidecar");
        }
        Some(fields)
    }
}

fn own_table_key(verifier: Fields) -> &'static str {
    if verifier.get("sandbox").is_some() {
        "sandbox"
    } else {
        "environment"
    }
}

pub fn is_separate(verifier: Fields) -> bool {
    let mode = verifier.any(&["environment_mode", "sandbox_mode"]);
    let mode = mode.and_then(|mode| mode.one_of(&["shared", "separate"]));
    let own = verifier.get(own_table_key(verifier));
    if let (Some("shared"), Some(own)) = (mode, own) {
        own.error(
            "a shared verifier cannot have an environment of its own",
            "Harbor refuses it too; remove one of the two",
        );
    }
    mode == Some("separate") || own.is_some()
}
