//! What a result must say of evals that were generated.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use evalctl_base::git::{Repository, nearest_top};
use evalctl_base::text::{plural, some_of};
use evalctl_spec::{Environment, Eval};
use jiff::Timestamp;

use super::Plan;

pub(super) fn warnings(plan: &Plan) -> Vec<String> {
    let evals = || plan.evals.iter().map(|planned| &planned.eval);
    let mut warnings = Vec::new();
    let models = BTreeSet::from_iter(evals().filter_map(|eval| eval.origin.model.as_ref()));
    if !models.is_empty() {
        let cases = evals()
            .filter(|it| it.origin.model.is_some())
            .map(|it| it.cases.len());
        warnings.push(format!(
            "model-written: {} by {}, from the file under test. They measure whether agents obey it, \
             not whether it is useful",
            plural(cases.sum(), "case"),
            some_of(&Vec::from_iter(models), 3),
        ));
    }

    let dated = evals()
        .filter_map(|eval| Some((eval, eval.origin.date.as_ref()?.parse::<Timestamp>().ok()?)));
    let dated = Vec::from_iter(dated);
    let root = &plan.project.root;
    for file in BTreeSet::from_iter(
        dated
            .iter()
            .flat_map(|(eval, _)| files_under_test(eval, root)),
    ) {
        let changed = last_change(&file).unwrap_or(Timestamp::MAX);
        let older = dated.iter().filter(|(_, date)| *date <= changed).count();
        if older > 0 {
            let name = file
                .strip_prefix(root)
                .ok()
                .or(file.file_name().map(Path::new));
            warnings.push(format!(
                "{older} of {} older than the last change to {}, which may hold their answers",
                plural(dated.len(), "mined task") + if older == 1 { " is" } else { " are" },
                name.unwrap_or(&file).display(),
            ));
        }
    }
    warnings
}

fn files_under_test(eval: &Eval, root: &Path) -> Vec<PathBuf> {
    if let Some(tried) = &eval.tried {
        return vec![nearest_top(root).unwrap_or(root).join(tried)];
    }
    let sources = |environment: &Environment| {
        let rules = environment.rules.iter().map(|rule| &rule.source);
        let skills = environment.skills.iter().map(|skill| &skill.source_dir);
        let plugins = environment.plugins.iter().map(|plugin| &plugin.source_dir);
        Vec::from_iter(rules.chain(skills).chain(plugins).flatten().cloned())
    };
    let shared = sources(&eval.control);
    let own = eval.variants.iter().flat_map(sources);
    own.filter(|path| !shared.contains(path)).collect()
}

/// `None` for what has changes that are not committed.
fn last_change(path: &Path) -> Option<Timestamp> {
    let repository = Repository::holding(path.parent()?).ok()??;
    let path = path.to_str()?;
    if !repository
        .line(&["status", "--porcelain", "--", path])?
        .is_empty()
    {
        return None;
    }
    repository
        .line(&["log", "-1", "--format=%cI", "--", path])?
        .parse()
        .ok()
}
