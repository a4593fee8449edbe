//! A repository that an image or `setup` wound back to before a fix still holds that fix.

use anyhow::{Context, Result};
use evalctl_base::tree::PartsHasher;
use evalctl_sandbox::{Command, Image, Role};
use evalctl_spec::{Environment, ImageSource};

use super::{Images, Layer, SETUP_TIMEOUT, run_as_root, sandbox_spec};
use crate::run::Event;

const SCRIPT: &str = include_str!("later_commits.sh");

impl Images {
    pub(super) async fn without_later_commits(
        &self,
        image: Image,
        environment: &Environment,
    ) -> Result<Image> {
        // No `.git` is ever uploaded, so a history can come only from these two.
        if matches!(environment.image, ImageSource::Stock) && environment.setup.is_empty() {
            return Ok(image);
        }
        let spec = Layer::whole(environment).sandbox_spec(&image);
        let key = PartsHasher::default()
            .with(SCRIPT)
            .with(&image.id)
            .with(serde_json::json!([spec.workdir, spec.user]).to_string())
            .finish();
        let build = async {
            let mut must_remove = false;
            for line in self.look(&image, environment, &key).await?.lines() {
                let Some((kind, folder)) = line.split_once(' ') else {
                    continue;
                };
                must_remove |= kind == "wound-back";
                (self.observer)(Event::Warning(&describe(kind, folder)));
            }
            if !must_remove {
                return Ok(image.clone());
            }
            if let Some(image) = self.backend.find(&key).await? {
                return Ok(image);
            }
            let sandbox = self.backend.start(&image, &spec).await?;
            let removed = run_as_root(&sandbox, &format!("{SCRIPT}\neach_repository remove")).await;
            let removed = removed.context("removing the commits that come after HEAD");
            self.save(&sandbox, &key, removed).await
        };
        self.built.get(&key, Box::pin(build)).await
    }

    /// A line for each repository with commits after its HEAD: how that came about, and its folder.
    async fn look(&self, image: &Image, environment: &Environment, key: &str) -> Result<String> {
        if let Some(found) = self.backend.recall(image, key) {
            return Ok(found);
        }
        let sandbox = self
            .backend
            .start(image, &sandbox_spec(environment, image))
            .await?;
        let command = Command::shell(Role::Agent, format!("{SCRIPT}\neach_repository look"));
        let output = sandbox.exec(command.timeout(SETUP_TIMEOUT)).await;
        sandbox.stop().await?;
        let found = output?.stdout.text().to_string();
        self.backend.remember(image, key, &found);
        Ok(found)
    }
}

fn describe(kind: &str, folder: &str) -> String {
    let place = match folder {
        "." => "the workspace's repository".to_owned(),
        _ => format!("the repository in the workspace's `{folder}`"),
    };
    if kind == "wound-back" {
        format!("{place} was wound back, so the commits after its HEAD are kept from the agent")
    } else {
        format!(
            "{place} has commits after its HEAD, which the agent can read; if they hold the answer \
             and are no part of the task, run `git checkout --detach` in `setup` to have them removed"
        )
    }
}
