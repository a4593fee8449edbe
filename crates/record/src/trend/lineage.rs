//! What each eval and variant of an earlier run is called today.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;

use super::Digest;
use crate::{CONTROL, Record};

#[derive(Debug, Default)]
pub struct Lineage {
    evals: HashMap<String, String>,
    /// By the eval's name today.
    variants: HashMap<String, HashMap<String, String>>,
}

/// All that was ever said under one name.
#[derive(Default)]
struct Named<'a> {
    /// The positions of the runs that have it.
    runs: BTreeSet<usize>,
    contents: HashSet<&'a str>,
    formerly: HashSet<&'a str>,
}

type Names<'a> = IndexMap<&'a str, Named<'a>>;

impl Lineage {
    /// `digests` are oldest first, and today's files may be the last.
    pub fn of<'a>(digests: impl Iterator<Item = &'a Digest> + Clone) -> Lineage {
        let all_evals = || {
            let runs = digests.clone().enumerate();
            runs.flat_map(|(run, digest)| digest.evals.iter().map(move |eval| (run, eval)))
        };
        let mut names = Names::new();
        for (run, eval) in all_evals() {
            names
                .entry(&eval.stored_name)
                .or_default()
                .add(run, &eval.hash, &eval.formerly);
        }
        let mut lineage = Lineage {
            evals: successors(&names),
            variants: HashMap::new(),
        };

        let mut by_eval: HashMap<String, Names> = HashMap::new();
        for (run, eval) in all_evals() {
            let names = by_eval
                .entry(lineage.eval(&eval.stored_name).to_owned())
                .or_default();
            for cell in eval
                .cells
                .iter()
                .filter(|it| it.stored_environment != CONTROL)
            {
                let named = names.entry(&cell.stored_environment).or_default();
                named.add(run, &cell.content, &cell.formerly);
            }
        }
        let variants = by_eval
            .into_iter()
            .map(|(eval, names)| (eval, successors(&names)));
        lineage.variants = variants.collect();
        lineage
    }

    /// Finds the lineage of `digests` and `today`, and gives all of `digests` today's names.
    pub fn apply(digests: &mut [Digest], today: Option<&Digest>) -> Lineage {
        let lineage = Lineage::of(digests.iter().chain(today));
        for digest in digests {
            for name in &mut digest.accepted {
                *name = lineage.eval(name).to_owned();
            }
            for eval in &mut digest.evals {
                eval.name = lineage.eval(&eval.stored_name).to_owned();
                for cell in &mut eval.cells {
                    let name = lineage.environment(&eval.stored_name, &cell.stored_environment);
                    cell.environment = name.to_owned();
                }
            }
        }
        lineage
    }

    pub fn eval<'a>(&'a self, stored: &'a str) -> &'a str {
        self.evals.get(stored).map_or(stored, String::as_str)
    }

    /// Both are names as a record has them.
    pub fn environment<'a>(&'a self, eval: &str, stored: &'a str) -> &'a str {
        let renamed = self
            .variants
            .get(self.eval(eval))
            .and_then(|it| it.get(stored));
        renamed.map_or(stored, String::as_str)
    }

    /// Gives today's names to a record that has no attempts.
    pub fn rename(&self, record: &mut Record) {
        let rename =
            |eval: &str, name: &mut String| *name = self.environment(eval, name).to_owned();
        for eval in &mut record.evals {
            for environment in &mut eval.environments {
                rename(&eval.name, &mut environment.name);
            }
            for work in eval.fingerprints.iter_mut().flat_map(|it| &mut it.work) {
                rename(&eval.name, &mut work.environment);
            }
            eval.name = self.eval(&eval.name).to_owned();
        }
        for cell in &mut record.cells {
            rename(&cell.eval, &mut cell.environment);
            cell.eval = self.eval(&cell.eval).to_owned();
        }
        for comparison in &mut record.comparisons {
            rename(&comparison.eval, &mut comparison.variant);
            rename(&comparison.eval, &mut comparison.baseline);
            comparison.eval = self.eval(&comparison.eval).to_owned();
        }
    }
}

impl<'a> Named<'a> {
    fn add(&mut self, run: usize, content: &'a str, formerly: &'a [String]) {
        self.runs.insert(run);
        self.contents.insert(content);
        self.formerly.extend(formerly.iter().map(String::as_str));
    }

    /// Two names that one run has are two things.
    fn may_follow(&self, old: &Named) -> bool {
        self.runs.last() > old.runs.last() && self.runs.is_disjoint(&old.runs)
    }
}

/// For each name that was given up, the one that it has in the end.
fn successors(names: &Names) -> HashMap<String, String> {
    let mut next: IndexMap<&str, &str> = IndexMap::new();
    let mut declared = HashSet::new();
    for (&old_name, old) in names {
        let later = names.iter().filter(|(_, new)| new.may_follow(old));
        if let Some((name, _)) = later
            .clone()
            .find(|(_, new)| new.formerly.contains(old_name))
        {
            next.insert(old_name, name);
            declared.insert(old_name);
            continue;
        }
        let mut alike = Vec::from_iter(later.filter(|(_, new)| {
            new.runs.first() > old.runs.first() && !new.contents.is_disjoint(&old.contents)
        }));
        let earliest = alike.iter().map(|(_, new)| new.runs.first()).min();
        alike.retain(|(_, new)| Some(new.runs.first()) == earliest);
        if let [(name, _)] = alike[..] {
            next.insert(old_name, name);
        }
    }
    // Of two that ran side by side, content cannot say which one went on.
    let has_rival = |old: &str, new: &str| {
        let mut rivals = next
            .iter()
            .filter(|(other, its)| **other != old && **its == new);
        rivals.any(|(other, _)| !names[other].runs.is_disjoint(&names[old].runs))
    };
    let mut sure = next.clone();
    sure.retain(|old, new| declared.contains(old) || !has_rival(old, new));

    // Each step leads to a name that was seen later, so there is no circle.
    let mut last = HashMap::new();
    for (old, mut name) in &sure {
        while let Some(later) = sure.get(name) {
            name = later;
        }
        last.insert((*old).to_owned(), (*name).to_owned());
    }
    last
}
