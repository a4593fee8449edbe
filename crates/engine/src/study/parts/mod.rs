//! `ablate` and `improve`: studies in which each attempt gets some of a file's sections, or of the
//! edits to it.

pub mod ablate;
pub mod bench;
mod cases;
mod copying;
mod edits;
mod finding;
pub mod improve;
mod proposer;
mod steps;

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use cases::StudyCase;
use copying::CaseTexts;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_base::tree::PartsHasher;
use evalctl_record::stats::lift::Rule;
use evalctl_record::store::{Store, short_id};
use evalctl_record::{LiftMeasure, Record, Study, StudyKind};
use evalctl_spec::subject::Subject;
use evalctl_spec::{Loaded, Measure};
use proposer::Proposer;
use serde::Serialize;
use steps::Steps;

use super::ask::{Model, any_model};
use super::servers;
use crate::plan::{self, Estimate, Plan, PlanOptions};
use crate::run::{FinishedRun, Runtime, RuntimeOptions, changed_since};

const USUAL_ATTEMPTS: usize = 300;
/// Each attempt of a search has an image of its own.
const MOST_ATTEMPTS: usize = 5000;
/// Attempts cost more or less than they did, and the closing comparison must still be paid for.
const SAFE_SHARE_OF_BUDGET: f64 = 0.9;

/// A study that is ready to run. Making one spends nothing.
pub struct FileStudy {
    /// Each case once, with the subject and without. It never runs: it holds the budget and the keys,
    /// and has met every refusal that a step could.
    pub plan: Arc<Plan>,
    /// As in the first step's record.
    pub study: Study,
    options: PlanOptions,
    subject: Subject,
    cases: Vec<StudyCase>,
    proposer: Option<Proposer>,
    usd_per_attempt: Option<f64>,
    stored: VecDeque<FinishedRun>,
    case_texts: OnceLock<CaseTexts>,
}

/// What a study will do.
#[derive(Serialize)]
pub struct Outline {
    /// The most attempts that it takes.
    pub total: u32,
    pub cases: usize,
    /// The titles of the parts that are ablated.
    pub sections: Vec<String>,
    pub sealed: Vec<String>,
    pub earlier_claims: u32,
    /// The smallest effect that it finds four times in five.
    pub detectable_lift: Option<f64>,
    /// What it costs if attempts cost what earlier ones did.
    pub usd: Option<f64>,
}

impl FileStudy {
    /// `loaded` has been made to try `path`. `resumed` is any run of the study to go on with.
    pub fn new(
        kind: StudyKind,
        path: &std::path::Path,
        loaded: Loaded,
        mut options: PlanOptions,
        resumed: Option<&Study>,
    ) -> Result<Self> {
        let mut subject = Subject::of(&loaded.evals[0]);
        let cases = StudyCase::all_of(&loaded.evals);
        let mut hash = PartsHasher::default();
        for eval in &loaded.evals {
            hash = hash.with(&eval.name).with(eval.hash());
        }
        let real = path.canonicalize()?;
        let real = match &subject.document {
            Some(document) if real.is_dir() => real.join(&document.file),
            _ => real,
        };
        let below = real.strip_prefix(&loaded.project.root).ok();
        let name = below
            .or(real.file_name().map(AsRef::as_ref))
            .unwrap_or(path);
        let study = Study {
            id: resumed.map_or_else(|| uuid::Uuid::new_v4().to_string(), |it| it.id.clone()),
            kind,
            path: name.to_string_lossy().replace('\\', "/"),
            hash: hash.finish(),
            ..Study::default()
        };
        if resumed.is_some_and(|earlier| earlier.hash != study.hash) {
            return Err(changed_since(&format!("{} or an eval", study.path)).into());
        }
        options.runs = Some(1);
        options.study = Some(study.clone());
        if loaded
            .evals
            .iter()
            .any(|eval| eval.measure == Measure::Score)
        {
            options.measure = Some(Measure::Score);
        }
        let plan = plan::make_plan(loaded, &options)?;
        if plan.harnesses().len() > 1 {
            let first = plan.harnesses()[0].id();
            let error = Error::new(
                Code::Usage,
                "a study is of one agent and model, and the evals name several",
            );
            return Err(error
                .hint(format!("choose one, as with --harness {first}"))
                .into());
        }
        let taken = plan.harnesses()[0].taken_parts(&cases[0].eval.variants[0]);
        subject.keep_plugin_parts(|part| {
            taken
                .iter()
                .any(|it| it.kind == part.kind && it.name == part.name)
        });
        let mut file_study = Self {
            plan: Arc::new(plan),
            study,
            options,
            subject,
            cases,
            proposer: None,
            usd_per_attempt: None,
            stored: VecDeque::new(),
            case_texts: OnceLock::new(),
        };
        file_study.read_records()?;
        // A finished step is taken as it is, so nothing else would notice that its agent was another.
        let harness = file_study.plan.harnesses()[0];
        let mut earlier = file_study.stored.iter().flat_map(|it| &it.record.harnesses);
        if earlier.any(|it| it.id != harness.id() || it.hash != harness.hash()) {
            return Err(changed_since("the harness").into());
        }
        Ok(file_study)
    }

    fn store(&self) -> Store {
        Store::new(&self.plan.project.root)
    }

    /// Finds this study's own earlier steps, the claims of others, and what an attempt costs.
    fn read_records(&mut self) -> Result<()> {
        if self.study.kind == StudyKind::Improve {
            let sealed = cases::seal(&self.cases).1.into_iter();
            self.study.sealed_tasks = sealed.map(|at| self.cases[at].task.clone()).collect();
        }
        let (mut results, mut claims) = (Vec::new(), HashSet::new());
        for (stored, record) in self.store().records(&|warning| log::info!("{warning}"))? {
            match &record.study {
                Some(own) if own.id == self.study.id => {
                    self.stored.push_front(FinishedRun { record, stored })
                }
                Some(other) if self.shares_claim_with(other, &record) => {
                    claims.insert(other.id.clone());
                    // A colleague's record may be the only trace of the claims before it.
                    self.study.earlier_claims =
                        self.study.earlier_claims.max(other.earlier_claims + 1);
                }
                None if record.is_result() && results.len() < 20 => results.push(record),
                _ => {}
            }
        }
        self.study.earlier_claims = self.study.earlier_claims.max(claims.len() as u32);
        let estimate = Estimate::of(&self.plan, results.into_iter(), &[])
            .filter(|_| !self.plan.is_rehearsal());
        self.usd_per_attempt = estimate.and_then(|it| Some(it.usd? / it.attempts as f64));

        let budget = self.plan.budget;
        let by_money = budget.usd.zip(self.usd_per_attempt);
        let by_money = by_money.map_or(f64::MAX, |(usd, each)| SAFE_SHARE_OF_BUDGET * usd / each);
        let by_count = budget.attempts.map_or(USUAL_ATTEMPTS, |most| most as usize);
        self.study.most_attempts = by_count.min(by_money as usize).min(MOST_ATTEMPTS) as u32;
        if let Some(last) = self.stored.back().and_then(|it| it.record.study.as_ref()) {
            self.study.most_attempts = last.most_attempts;
            self.study.earlier_claims = last.earlier_claims;
            self.study.proposer_usage = last.proposer_usage;
            if last.earlier_runs.len() + 1 != self.stored.len() {
                let error = Error::new(Code::Record, "some of this study's runs are gone");
                return Err(error.hint("start it again, without --resume").into());
            }
        }
        Ok(())
    }

    /// A claim counts from when it starts, or one could stop each that looked bad. A copy of the file
    /// under another path is the same file, so only its name counts.
    fn shares_claim_with(&self, other: &Study, record: &Record) -> bool {
        let is_same_name = other.path.rsplit('/').next() == self.study.path.rsplit('/').next();
        let is_shared = |task| self.study.sealed_tasks.contains(task);
        !other.is_search()
            && !record.rehearsal
            && is_same_name
            && other.sealed_tasks.iter().any(is_shared)
    }

    /// The last run of a study that has its finding already.
    pub fn take_if_finished(&mut self) -> Option<FinishedRun> {
        self.stored
            .back()?
            .record
            .study
            .as_ref()?
            .finding
            .as_ref()?;
        self.stored.pop_back()
    }

    /// With no command, a model proposes: `model`, or else the project's own.
    pub fn choose_proposer(
        &mut self,
        command: Option<String>,
        model: Option<String>,
        consent: &[String],
    ) -> Result<()> {
        if command.is_some() || self.plan.is_rehearsal() {
            self.proposer = command.map(Proposer::Command);
            return Ok(());
        }
        let project = &self.plan.project;
        let Some(name) = model.or(any_model(project)?) else {
            let error = Error::new(Code::Usage, "there is no model to propose edits");
            return Err(error
                .hint("name one with --model PROVIDER/MODEL, or a command with --proposer")
                .into());
        };
        let model = Model::permitted(project, &name, consent, &self.plan.trust)?;
        self.proposer = Some(Proposer::Model(Box::new(model)));
        Ok(())
    }

    /// A plugin's parts are known without its servers, whose tools only count towards the tokens.
    pub fn must_list_tools(&self, is_dry_run: bool) -> bool {
        self.study.kind == StudyKind::Ablate
            && self.subject.has_unlisted_servers()
            && !(is_dry_run && self.subject.is_plugin())
    }

    /// Starts the subject's servers, to learn which tools they have.
    pub async fn list_tools(&mut self, options: &RuntimeOptions) -> Result<()> {
        let whole = &self.cases[0].eval.variants[0];
        let listings =
            servers::definitions(&self.plan.project, whole, &self.options, options).await?;
        self.subject
            .keep_servers(|name| listings.iter().any(|(server, _)| server == name));
        for (server, listing) in listings {
            let listing: serde_json::Value = listing.parse()?;
            let tools = listing["tools"].as_array().into_iter().flatten();
            let named =
                tools.filter_map(|it| Some((it["name"].as_str()?.to_owned(), it.to_string())));
            self.subject.list_tools(&server, named.collect());
        }
        Ok(())
    }

    /// Refuses a study that could prove nothing.
    pub fn outline(&self) -> Result<Outline, Error> {
        let (path, attempts) = (&self.study.path, self.study.most_attempts as usize);
        let mut sections = Vec::new();
        let (fewest, detectable_lift) = match self.study.kind {
            StudyKind::Ablate => {
                sections.extend(self.subject.parts.iter().map(|part| part.title.clone()));
                if sections.len() < 2 {
                    let error = Error::new(Code::Usage, format!("{path} has only one part"));
                    return Err(error.hint(format!(
                        "`evalctl run --try {path}` says whether that helps"
                    )));
                }
                (
                    ablate::fewest_attempts(sections.len()),
                    Some(ablate::detectable_effect(attempts, sections.len())),
                )
            }
            StudyKind::Improve => self.reach_of_claim()?,
        };
        if attempts < fewest || detectable_lift.is_none() {
            let message = format!(
                "the budget allows {}, too few to prove anything",
                plural(attempts, "attempt")
            );
            return Err(Error::new(Code::Usage, message).hint(format!(
                "allow at least {} with --budget-attempts and --budget-usd; {USUAL_ATTEMPTS} is usual. \
                 For more or cheaper cases, see `evalctl mine` and `evalctl init {path}`",
                fewest.max(2 * attempts)
            )));
        }
        Ok(Outline {
            total: self.study.most_attempts,
            cases: self.cases.len(),
            sections,
            sealed: self.sealed_names(),
            earlier_claims: self.study.earlier_claims,
            detectable_lift,
            usd: self.usd_per_attempt.map(|each| each * attempts as f64),
        })
    }

    fn reach_of_claim(&self) -> Result<(usize, Option<f64>), Error> {
        let path = &self.study.path;
        if self.subject.document.is_none() {
            let error = Error::new(
                Code::Usage,
                format!("{path} is neither a rule file nor one skill"),
            );
            return Err(error.hint("name a file such as AGENTS.md, or one skill's folder"));
        }
        let tasks = HashSet::<_>::from_iter(self.cases.iter().map(|case| &case.task)).len();
        if tasks < improve::FEWEST_CASES {
            let message = format!(
                "there are too few cases to prove anything: {tasks}, where it takes {} different ones, and 30 are better",
                improve::FEWEST_CASES
            );
            return Err(Error::new(Code::Usage, message).hint(format!(
                "`evalctl mine` finds tasks in your git history, and `evalctl init {path}` has a model write some"
            )));
        }
        let sealed = cases::seal(&self.cases).1;
        let (cases, runs) = improve::claim_size(&sealed, self.study.most_attempts as usize);
        let rule = Rule::new(self.study.claim_family(), 0.0, None);
        let reach = (runs > 0).then(|| rule.detectable_lift(cases.len() as u32, runs));
        Ok((improve::FEWEST_ATTEMPTS, reach.flatten()))
    }

    fn sealed_names(&self) -> Vec<String> {
        let sealed = self
            .cases
            .iter()
            .filter(|case| self.study.sealed_tasks.contains(&case.task));
        sealed.map(|case| case.name.clone()).collect()
    }

    fn measure(&self) -> LiftMeasure {
        match self.options.measure {
            Some(Measure::Score) => LiftMeasure::Score,
            _ => LiftMeasure::Pass,
        }
    }

    fn case_texts(&self) -> &CaseTexts {
        let text = self.subject.document.as_ref().map_or("", |it| &it.text);
        self.case_texts
            .get_or_init(|| CaseTexts::of(self.cases.iter().map(StudyCase::case), text))
    }

    /// It gives the last run, which holds the finding. `request` is stored with each, for a resume.
    pub async fn run(mut self, runtime: &Runtime, request: &str) -> Result<FinishedRun> {
        let stored = std::mem::take(&mut self.stored);
        if let Some(usage) = &self.study.proposer_usage {
            runtime.gateway().ledger().charge(usage);
        }
        let mut steps = Steps {
            file_study: &self,
            runtime,
            store: self.store(),
            request,
            study: self.study.clone(),
            stored,
            done: Vec::new(),
            failures: Vec::new(),
        };
        let error = match Box::pin(self.search(&mut steps)).await {
            Ok(finished) => return Ok(finished),
            Err(error) => Error::from_any(&error),
        };
        match steps.done.last().filter(|_| error.hint.is_none()) {
            Some(last) => Err(error
                .hint(format!(
                    "nothing is lost: mend that or raise the budget, and repeat the command with --resume {}",
                    short_id(&last.record.run_id)
                ))
                .into()),
            None => Err(error.into()),
        }
    }

    async fn search(&self, steps: &mut Steps<'_>) -> Result<FinishedRun> {
        // The same file and cases give the same draws, which `--reuse` can then find again.
        let seed =
            u64::from_str_radix(&self.study.hash[..16], 16).context("a hash is in hexadecimal")?;
        let result = match self.study.kind {
            StudyKind::Ablate => {
                let (sections, margin) =
                    (self.subject.parts.len(), self.cases[0].eval.gate.margin());
                let ablated =
                    ablate::ablate(steps, sections, self.cases.len(), margin, seed).await?;
                steps.ablation(ablated)?
            }
            StudyKind::Improve => {
                let (open, sealed) = cases::seal(&self.cases);
                let improved = improve::improve(steps, &open, &sealed, seed).await?;
                steps.improvement(improved)?
            }
        };
        steps.conclude(result)
    }
}
