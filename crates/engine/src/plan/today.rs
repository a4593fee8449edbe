//! Describes the evals as their files are today, so that `history` can tell which results are
//! stale.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::trust::Trust;
use evalctl_gateway::model::Providers;
use evalctl_record::HarnessId;
use evalctl_record::Today;
use evalctl_record::trend::PastEval;
use evalctl_spec::{self as spec, Eval, Filter, HarnessChoice, Project};

use super::arms::ArmMaker;
use super::{header, planner};
use crate::harness::{Catalog, Harness};

/// The evals that the project includes, and those of `past` that were run by their path and are
/// still there.
pub fn evals_today(config: Option<&Path>, past: &[PastEval], trust: &Trust) -> Result<Vec<Today>> {
    let project = spec::load_project(&[], config)?;
    let catalog = Catalog::load(&project)?;
    let providers = Providers::of(&project)?;
    let arm_maker = ArmMaker {
        catalog: &catalog,
        providers: &providers,
        diagnostics: &[],
    };
    let mut described = Vec::new();
    for mut eval in load_evals(&project, config, past, trust)? {
        let own_past = past.iter().find(|past| past.name == eval.name);
        if let Some(path) = own_past.and_then(|past| past.tried.as_ref()) {
            eval.try_again(path, &project);
        }
        let in_files = if eval.has_prompt() {
            eval.settings.or(&project.settings).harness
        } else {
            Vec::new()
        };
        let in_profiles = project
            .profiles
            .values()
            .flat_map(|profile| profile.settings.harness.clone());
        let past_names = past
            .iter()
            .filter(|past| past.name == eval.name)
            .flat_map(|past| &past.harnesses);
        let by_name = past_names.filter_map(|name| name.parse::<HarnessChoice>().ok());

        // Later entries win, since the files know settings that a name does not carry.
        let mut harnesses = HashMap::new();
        for choice in by_name.chain(in_profiles).chain(in_files.iter().cloned()) {
            if let Ok(harness) = catalog.resolve(&choice, &providers) {
                harnesses.insert(harness.id(), harness);
            }
        }

        let named = in_files
            .iter()
            .map(|choice| HarnessId::from(choice.to_string().as_str()))
            .filter(|name| harnesses.contains_key(name))
            .collect();

        // A harness of the last run may have been a variant's own, to which that variant's change
        // does not apply.
        let takes_every_change = |harness: &Harness| {
            eval.variant_settings
                .values()
                .all(|settings| arm_maker.changed_harness(harness, settings).is_ok())
        };
        let harnesses: Vec<_> = harnesses.into_values().filter(takes_every_change).collect();
        let has_arms = !harnesses.is_empty();
        let plan = planner::describe_only(&project, &arm_maker, eval, harnesses)?;
        let mut info = header::eval_info(&plan, &plan.evals[0]);
        if !has_arms {
            info.environments = plan.evals[0]
                .eval
                .environments()
                .map(header::environment_info)
                .collect();
        }
        let harness_hashes = plan
            .harnesses()
            .into_iter()
            .map(|harness| (harness.id(), harness.hash()))
            .collect();
        info.harnesses = named;
        described.push(Today {
            eval: info,
            harness_hashes,
        });
    }
    Ok(described)
}

fn load_evals(
    project: &Project,
    config: Option<&Path>,
    past: &[PastEval],
    trust: &Trust,
) -> Result<Vec<Eval>> {
    let load = |paths: &[PathBuf]| match spec::load(paths, config, &Filter::default(), trust) {
        Ok(loaded) => Ok(loaded.evals),
        Err(error) if Error::from_any(&error).code == Code::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    };
    let mut evals = load(&[])?;
    let mut files_read: HashSet<String> = evals.iter().map(|eval| eval.path.clone()).collect();
    for wanted in past {
        let path = project.root.join(&wanted.file);
        let is_loaded = evals.iter().any(|eval| eval.name == wanted.name);
        if !is_loaded && path.exists() && files_read.insert(wanted.file.clone()) {
            let has_results = |eval: &Eval| past.iter().any(|past| past.name == eval.name);
            evals.extend(load(&[path])?.into_iter().filter(has_results));
        }
    }
    Ok(evals)
}
