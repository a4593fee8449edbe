//! The real bench: each step of a study is a plan for the runtime, and a run in the store.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{cut_middle, plural};
use evalctl_record::stats::parts::Trial;
use evalctl_record::store::{Store, StoredRun};
use evalctl_record::transcript::EventKind;
use evalctl_record::{Attempt, CONTROL, Comparison, Draw, RunState, Study, StudyKind, stats};
use evalctl_spec::{Environment, Eval, Loaded, VariantSettings};
use indexmap::IndexMap;

use super::bench::Bench;
use super::proposer::{FailedCheck, Failure};
use super::{FileStudy, cases::StudyCase};
use crate::plan::{self, Plan, PlanOptions};
use crate::run::{Event, FinishedRun, Runtime};

/// A step in which more attempts than one in this many gave no result stops the study.
const LOST_ONE_IN: usize = 10;
const REPLY_BYTES: usize = 4000;

pub struct Steps<'a> {
    pub file_study: &'a FileStudy,
    pub runtime: &'a Runtime,
    pub store: Store,
    pub request: &'a str,
    /// What the next step's record is to hold.
    pub study: Study,
    /// The steps of the study that is being resumed, which are gone through again.
    pub stored: VecDeque<FinishedRun>,
    pub done: Vec<FinishedRun>,
    /// How each trial so far fell short.
    pub failures: Vec<Failure>,
}

impl Steps<'_> {
    pub fn tell(&self, event: Event) {
        (self.runtime.options().observer)(event);
    }

    /// The case's environment with only these sections, or with these edits.
    fn environment(&self, case: &StudyCase, kept: &[usize], name: &str) -> Environment {
        let (subject, whole) = (&self.file_study.subject, &case.eval.variants[0]);
        let environment = match (self.study.kind, &subject.document) {
            (StudyKind::Improve, Some(document)) => {
                document.reworded(whole, &self.edited(kept).unwrap_or_default())
            }
            _ => subject.with_parts(whole, kept),
        };
        // A plugin of which nothing is left for the agent would be refused.
        let harness = self.file_study.plan.harnesses()[0];
        let mut plugins = environment.plugins.clone();
        plugins.retain(|plugin| !harness.takes_none_of(plugin, &environment));
        Environment {
            name: name.to_owned(),
            plugins,
            ..environment
        }
    }

    fn plan(&self, evals: Vec<Eval>, study: Study, options: PlanOptions) -> Result<Arc<Plan>> {
        let loaded = Loaded {
            project: self.file_study.plan.project.clone(),
            evals,
            left_out: self.file_study.plan.left_out.clone(),
            ..Loaded::default()
        };
        let options = PlanOptions {
            study: Some(study),
            ..options
        };
        Ok(Arc::new(plan::make_plan(loaded, &options)?))
    }

    fn search_plan(&self, draws: &[Draw]) -> Result<Arc<Plan>> {
        let mut evals: IndexMap<usize, Eval> = IndexMap::new();
        for (position, draw) in draws.iter().enumerate() {
            let (case, name) = (
                &self.file_study.cases[draw.case],
                Draw::environment(position),
            );
            let eval = evals.entry(draw.case).or_insert_with(|| {
                // A check that a skill was used decides nothing where the control lacks that skill.
                // Every draw has a document, so there the check is fair.
                let has_all = self.file_study.subject.document.is_some();
                self.without_variants(case, has_all)
            });
            eval.variants
                .push(self.environment(case, &draw.kept, &name));
            // The gateway looks for an arm's text in the requests of its baselines.
            let is_whole =
                self.study.kind == StudyKind::Ablate && self.done.is_empty() && position == 0;
            let settings = VariantSettings {
                baselines: Some(Vec::from_iter(is_whole.then(|| Draw::environment(1)))),
                ..VariantSettings::default()
            };
            eval.variant_settings.insert(name, settings);
        }
        let options = PlanOptions {
            environments: (0..draws.len()).map(Draw::environment).collect(),
            runs: Some(1),
            ..self.file_study.options.clone()
        };
        let study = Study {
            draws: draws.to_vec(),
            ..self.study.clone()
        };
        self.plan(evals.into_values().collect(), study, options)
    }

    fn without_variants(&self, case: &StudyCase, control_has_subject: bool) -> Eval {
        let mut eval = case.eval.clone();
        let whole = eval.variants.remove(0);
        if control_has_subject {
            eval.control = whole;
            eval.control.name = CONTROL.to_owned();
        }
        eval
    }

    /// Runs a step, or takes it from the study that is being resumed. Only that one's last step may run
    /// on, since each later step was made from the results before it.
    async fn run(&mut self, plan: Arc<Plan>) -> Result<&FinishedRun> {
        let finished = match self.stored.pop_front() {
            None => {
                self.runtime
                    .run(plan, &self.store, Some(self.request))
                    .await?
            }
            Some(last) if self.stored.is_empty() && fault_of(&last).is_some() => {
                let resuming = self
                    .runtime
                    .resume(plan, &self.store, &last.stored, self.request);
                resuming.await?
            }
            Some(earlier) => {
                self.runtime.charge_earlier_spending(&earlier.record);
                earlier
            }
        };
        let fault = fault_of(&finished);
        self.study.earlier_runs.push(finished.record.run_id.clone());
        self.done.push(finished);
        match fault {
            Some(fault) => Err(fault.into()),
            None => Ok(&self.done[self.done.len() - 1]),
        }
    }

    fn announce(&self, what: &str) {
        if self.stored.len() <= 1 {
            self.tell(Event::Step(&format!(
                "Step {}: {what}",
                self.done.len() + 1
            )));
        }
    }
}

/// Why the study cannot go on from this step.
fn fault_of(step: &FinishedRun) -> Option<Error> {
    let record = &step.record;
    if record.state != RunState::Finished {
        return Some(Error::new(Code::Record, "the study was interrupted"));
    }
    let is_search = record.study.as_ref().is_some_and(|it| it.is_search());
    if let Some(mismatch) = record.attempts.iter().find_map(|it| it.mismatches.first()) {
        // A comparison is withheld for it, and says why.
        if !is_search {
            return None;
        }
        let error = Error::new(
            Code::Setup,
            format!("there is no verdict: {}", mismatch.cause),
        );
        return Some(error.hint(format!("{}, and start again", mismatch.fix)));
    }
    let mut lost = Vec::from_iter(record.attempts.iter().filter(|it| !it.outcome.is_scored()));
    lost.sort_by_key(|attempt| attempt.outcome != evalctl_record::Outcome::Error);
    let first = lost
        .first()
        .filter(|_| lost.len() * LOST_ONE_IN > record.attempts.len())?;
    let all = plural(record.attempts.len(), "attempt");
    let message = format!("{} of {all} gave no result: {}", lost.len(), first.reason);
    Some(Error::new(Code::Limit, message))
}

fn comparison_in(step: &FinishedRun) -> Option<&Comparison> {
    step.record
        .overall
        .last()
        .or(step.record.comparisons.first())
}

/// The record has only the start of a final message, and the transcript all of it.
fn reply_of(attempt: &Attempt, run: &StoredRun) -> String {
    let events = run
        .events(attempt)
        .into_iter()
        .flatten()
        .map_while(Result::ok);
    let messages = events.filter_map(|event| match event.kind {
        EventKind::Message { text } => Some(text),
        _ => None,
    });
    let start = attempt.turns.last().map(|turn| turn.reply.clone());
    cut_middle(&messages.last().or(start).unwrap_or_default(), REPLY_BYTES)
}

fn failure_of(case: &StudyCase, attempt: &Attempt, run: &StoredRun) -> Failure {
    let failed = attempt
        .checks
        .iter()
        .filter(|it| !it.advisory && it.earned().is_some_and(|it| it < 1.0));
    let checks = failed.map(|check| FailedCheck {
        name: check.name.clone(),
        message: format!("{}\n{}", check.message, check.output)
            .trim()
            .to_owned(),
    });
    Failure {
        case: case.name.clone(),
        prompt: case.prompt(),
        reply: reply_of(attempt, run),
        checks: checks.collect(),
    }
}

impl Bench for Steps<'_> {
    fn attempts_left(&self) -> usize {
        let tries = |step: &FinishedRun| step.record.attempts.len() + step.record.retried.len();
        (self.study.most_attempts as usize).saturating_sub(self.done.iter().map(tries).sum())
    }

    async fn try_out(&mut self, mut draws: Vec<Draw>) -> Result<Vec<Trial>> {
        if let Some(study) = self.stored.front().and_then(|it| it.record.study.as_ref()) {
            draws = study.draws.clone();
        }
        self.announce(match self.study.kind {
            StudyKind::Ablate => "each attempt gets half of the parts",
            StudyKind::Improve if self.study.edits.is_empty() => "looking for failures",
            StudyKind::Improve => "each attempt gets some of the edits",
        });
        let file_study = self.file_study;
        let plan = self.search_plan(&draws)?;
        let FinishedRun { record, stored } = self.run(plan).await?;
        let (mut trials, mut failures) = (Vec::new(), Vec::new());
        for (position, draw) in draws.into_iter().enumerate() {
            let name = Draw::environment(position);
            let attempt = record.attempts.iter().find(|it| it.environment == name);
            let case = &file_study.cases[draw.case];
            failures.push(failure_of(
                case,
                attempt.unwrap_or(&Attempt::default()),
                stored,
            ));
            let value = attempt.and_then(|it| stats::compared_value(it, file_study.measure()));
            trials.push(Trial { draw, value });
        }
        self.failures.extend(failures);
        Ok(trials)
    }

    async fn compare(&mut self, kept: &[usize], cases: &[usize], runs: u32) -> Result<Comparison> {
        let (name, what) = match self.study.kind {
            StudyKind::Ablate => ("trimmed", "the trimmed version against the whole"),
            StudyKind::Improve => (
                "edited",
                "the new file against the old, on the sealed cases",
            ),
        };
        self.announce(what);
        let mut evals = Vec::new();
        for case in cases.iter().map(|at| &self.file_study.cases[*at]) {
            let mut eval = self.without_variants(case, true);
            eval.variants.push(self.environment(case, kept, name));
            evals.push(eval);
        }
        let options = PlanOptions {
            environments: vec![CONTROL.to_owned(), name.to_owned()],
            runs: Some(runs),
            suite: true,
            reuse: None,
            ..self.file_study.options.clone()
        };
        let plan = self.plan(evals, self.study.clone(), options)?;
        Ok(comparison_in(self.run(plan).await?)
            .cloned()
            .unwrap_or_default())
    }
}
