//! Furnishes the agent's home, without undoing what the environment put there.

mod merge;

use anyhow::{Context, Result, bail};
use evalctl_base::template::render;
use evalctl_base::text::decode;
use evalctl_base::tree::Tree;
use evalctl_sandbox::{Found, Sandbox};
use evalctl_spec::{Environment, Plugin, Problem};
use serde_json::Value;

use super::chosen::Harness;
use super::context::TemplateContext;
use super::file::HarnessFile;
use merge::merged;

/// Where an environment's `files` find the home, from the root.
const CONTAINER_HOME: &str = "home/agent";
const LONGEST_FILE: u64 = 8 << 20;

/// The rules, skills, plugins and settings files, by their paths in the agent's home.
pub(super) async fn tree(
    sandbox: &Sandbox,
    file: &HarnessFile,
    environment: &Environment,
    values: &Value,
) -> Result<Tree> {
    let home = &file.home;
    let mut tree = Tree::new();
    for (path, template) in &home.files {
        let ours = render(template, values)
            .with_context(|| format!("the harness's template for {path}"))?;
        if ours.trim().is_empty() {
            continue;
        }
        let text = match present(sandbox, path).await? {
            Some(theirs) => merged(path, &ours, &theirs).map_err(anyhow::Error::msg)?,
            None => ours,
        };
        tree.add_file(path, text);
    }
    let mut rules = Vec::from_iter(&environment.rules);
    rules.retain(|rule| rule.in_workspace.is_none());
    if !rules.is_empty()
        && let Some(path) = &home.rules
    {
        let theirs = present(sandbox, path).await?;
        let rules = rules.iter().map(|rule| &rule.text);
        let texts: Vec<_> = theirs
            .iter()
            .chain(rules)
            .map(|text| text.trim_end())
            .collect();
        tree.add_file(path, texts.join("\n\n") + "\n");
    }
    if file.plugins.is_some() {
        for plugin in &environment.plugins {
            tree.mount(
                &format!("{}/{}", Plugin::FOLDER, plugin.name),
                &plugin.files,
            );
        }
    }
    for skill in &environment.skills {
        let folder = match (&skill.in_plugin, &file.plugins, &home.skills) {
            (Some(place), Some(_), _) => {
                format!("{}/{}/{}", Plugin::FOLDER, place.plugin, place.folder)
            }
            (_, _, Some(folder)) => format!("{}/{}", folder.trim_end_matches('/'), skill.name),
            _ => continue,
        };
        tree.mount(folder.trim_end_matches('/'), &skill.files);
    }
    Ok(tree)
}

/// The text that `files`, `setup` or the image left at this path of the home.
async fn present(sandbox: &Sandbox, path: &str) -> Result<Option<String>> {
    let whole_path = format!("{}/{path}", sandbox.paths().home);
    match sandbox.read(&whole_path, LONGEST_FILE).await? {
        Found::Missing => Ok(None),
        Found::File { bytes, size, .. } if size <= LONGEST_FILE => {
            Ok(Some(decode(&bytes).into_owned()))
        }
        _ => bail!(
            "the harness must add to the environment's ~/{path}; make that a plain file of at most 8 MiB"
        ),
    }
}

/// The environment's variables and files that the harness would have to overrule. What `setup` or
/// the image leaves is found only once there is a sandbox.
pub(super) fn clashes(harness: &Harness, environment: &Environment) -> Vec<Problem> {
    let agent = harness.agent();
    let values = TemplateContext::planned(harness, environment).values();
    let rendered = |template: &str| {
        render(template, &values)
            .ok()
            .filter(|text| !text.trim().is_empty())
    };
    let mut whys = Vec::new();
    for (name, theirs) in &environment.env {
        let of_command = agent.command.as_ref().and_then(|own| own.env.get(name));
        let of_file = agent.file.run.env.get(name).and_then(|text| rendered(text));
        if of_file
            .as_ref()
            .or(of_command)
            .is_some_and(|ours| ours != theirs)
        {
            whys.push(format!(
                "`env` sets `{name}`, which the harness sets otherwise"
            ));
        }
    }
    for (path, template) in &agent.file.home.files {
        let whole_path = format!("{CONTAINER_HOME}/{path}");
        if let Some(theirs) = environment.system_files.file(&whole_path)
            && let Some(ours) = rendered(template)
        {
            whys.extend(merged(path, &ours, &decode(theirs)).err());
        }
    }
    let problem = |why| {
        let (name, agent) = (&environment.name, agent.name());
        let message =
            format!("environment `{name}` would not reach `{agent}` as it is written: {why}");
        let hint = "change or remove that; a model, an effort and web search are set on the harness, \
                    and a harness of your own can change the rest";
        environment.at.problem(message).hint(hint)
    };
    whys.into_iter().map(problem).collect()
}
