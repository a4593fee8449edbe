//! A study's cases, taken from all its evals, and which of them are sealed.

use std::collections::BTreeSet;

use evalctl_base::tree::PartsHasher;
use evalctl_spec::{Case, DEFAULT_CASE, Eval, Gate};

use super::improve::SEALED_ONE_IN;

pub struct StudyCase {
    /// Its eval, with no other case. The control lacks the subject, and the one variant has it.
    pub eval: Eval,
    /// What a user calls it.
    pub name: String,
    /// A hash of what the agent is asked and given. Cases that repeat each other share it.
    pub task: String,
}

impl StudyCase {
    pub fn all_of(evals: &[Eval]) -> Vec<Self> {
        let mut all = Vec::new();
        for eval in evals {
            let mut alone = Eval {
                cases: Vec::new(),
                // A study asks its own question, and pays for no other.
                questions: Vec::new(),
                gate: Gate {
                    margin: eval.gate.margin,
                    ..Gate::default()
                },
                ..eval.clone()
            };
            for case in &eval.cases {
                let mut name = eval.name.clone();
                if eval.cases.len() > 1 {
                    alone.name = format!("{} / {}", eval.name, case.name);
                }
                if case.name != DEFAULT_CASE {
                    name = if evals.len() == 1 {
                        &case.name
                    } else {
                        &alone.name
                    }
                    .clone();
                }
                all.push(Self {
                    task: task_of(eval, case),
                    eval: Eval {
                        cases: vec![Case {
                            // The eval's name says which case it is.
                            name: DEFAULT_CASE.to_owned(),
                            ..case.clone()
                        }],
                        ..alone.clone()
                    },
                    name,
                });
            }
        }
        all
    }

    pub fn case(&self) -> &Case {
        &self.eval.cases[0]
    }

    pub fn prompt(&self) -> String {
        let prompts = self
            .case()
            .turns
            .iter()
            .filter_map(|turn| turn.prompt.as_ref());
        Vec::from_iter(prompts.map(ToString::to_string)).join("\n\n")
    }
}

fn task_of(eval: &Eval, case: &Case) -> String {
    let mut hasher = PartsHasher::default()
        .with(case.files.hash())
        .with(eval.control.files.hash());
    for prompt in case.turns.iter().filter_map(|turn| turn.prompt.as_ref()) {
        hasher = hasher.with(prompt.to_string());
    }
    let commit = eval.control.workspace_origin.as_ref().map(|it| &it.commit);
    hasher.with(commit.map_or("", |it| it)).finish()[..16].to_owned()
}

/// The positions of the open cases, and of the sealed ones. Going by hash, the same cases are sealed
/// every time, and a case is never sealed while a copy of it is open.
pub fn seal(cases: &[StudyCase]) -> (Vec<usize>, Vec<usize>) {
    let tasks = BTreeSet::from_iter(cases.iter().map(|case| &case.task));
    let sealed = Vec::from_iter(tasks.iter().take(tasks.len().div_ceil(SEALED_ONE_IN)));
    (0..cases.len()).partition(|at| !sealed.contains(&&&cases[*at].task))
}
