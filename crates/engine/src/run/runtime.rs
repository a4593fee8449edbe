//! What all the plans of one command share: one gateway, one engine with its images, one budget and
//! one interrupt.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use evalctl_base::host::is_private_as_written;
use evalctl_base::trust::Ask;
use evalctl_gateway::{Gateway, Halt, Network};
use evalctl_record::store::{Store, StoredRun};
use evalctl_record::{HarnessId, Record, SandboxInfo};
use evalctl_sandbox::{Backend, Sweep};
use evalctl_spec::Budget;
use tokio::sync::OnceCell;

use super::sandboxes::Sandboxes;
use super::{ActiveRun, FinishedRun, Interrupt, Observer, resume};
use crate::harness::Harness;
use crate::plan::{self, Plan};

/// How a runtime meets the program around it.
#[derive(Clone)]
pub struct RuntimeOptions {
    /// Where the user has let host variables go, as `VARIABLE=HOST`.
    pub consent: Vec<String>,
    pub observer: Observer,
    pub interrupt: Interrupt,
    /// Writes the `summary.md` that is stored beside each record.
    pub summarize: fn(&Record) -> String,
}

/// Runs plans, one after another. Clones share everything.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    options: RuntimeOptions,
    /// Its ledger counts tokens and dollars against the budget.
    gateway: Gateway,
    budget: Budget,
    tries_started: AtomicU64,
    /// The time that finished plans took.
    time_used: Mutex<Duration>,
    /// The harnesses whose provider stayed down in this plan, each with the reason.
    outages: Mutex<HashMap<HarnessId, String>>,
    /// Connected when a plan first needs a sandbox, since grading stored work may need none.
    sandboxes: OnceCell<Arc<Sandboxes>>,
}

impl Runtime {
    /// Gives `work` a runtime, and afterwards removes all that it left running, however `work`
    /// ended.
    ///
    /// The prices and the budget of `first_plan` hold for every later plan too.
    pub async fn with<T>(
        first_plan: &Plan,
        options: RuntimeOptions,
        work: impl AsyncFnOnce(&Runtime) -> Result<T>,
    ) -> Result<T> {
        let (trust, root) = (first_plan.trust.clone(), first_plan.project.root.clone());
        // The plan has asked for each such address that the project wrote, and the rest are ours.
        let is_trusted_with = move |host: &str| {
            is_private_as_written(host) || trust.has_agreed(&root, &Ask::to_reach(host))
        };
        let runtime = Self(Arc::new(Shared {
            options,
            gateway: Gateway::new(
                Network::of_host().private_only_if(is_trusted_with),
                first_plan.prices.clone(),
                first_plan.budget,
            )?,
            budget: first_plan.budget,
            tries_started: AtomicU64::new(0),
            time_used: Mutex::default(),
            outages: Mutex::default(),
            sandboxes: OnceCell::new(),
        }));
        let result = Box::pin(work(&runtime)).await;
        if let Some(sandboxes) = runtime.0.sandboxes.get() {
            sandboxes.shut_down().await;
        }
        result
    }

    /// Checks that the plan's keys are set and may go where it sends them, and connects to its back
    /// end. Running a plan does so too; this lets a caller say where it will run.
    pub async fn connect(&self, plan: &Plan) -> Result<Backend> {
        Ok(self.sandboxes(plan).await?.backend.clone())
    }

    /// Runs the plan as a new run in `store`.
    ///
    /// `request` is whatever the caller needs to make the same plan again. With it, the run can be
    /// resumed.
    pub async fn run(
        &self,
        plan: Arc<Plan>,
        store: &Store,
        request: Option<&str>,
    ) -> Result<FinishedRun> {
        let sandboxes = self.sandboxes(&plan).await?;
        let header = header(&plan, &sandboxes.backend);
        let run = ActiveRun::begin(self, plan, || store.create(&header))?;
        if let Some(request) = request {
            resume::save_request(&run.archive.writer, request)?;
        }
        run.attempt_all(sandboxes, header).await
    }

    /// Runs those of an earlier run's attempts that were not scored.
    pub async fn resume(
        &self,
        plan: Arc<Plan>,
        store: &Store,
        stored: &StoredRun,
        request: &str,
    ) -> Result<FinishedRun> {
        let sandboxes = self.sandboxes(&plan).await?;
        let (writer, earlier) = store.reopen(stored)?;
        let header = resume::continued(&earlier, header(&plan, &sandboxes.backend))?;
        let run = ActiveRun::begin(self, plan, || Ok(writer))?;
        resume::save_request(&run.archive.writer, request)?;
        self.charge_earlier_spending(&header);

        // A kill leaves Compose projects, and containers that had not started.
        if let Err(error) = sandboxes.backend.clean(Sweep::default()).await {
            log::warn!("what the run left was not removed, which `evalctl clean` does: {error:#}");
        }
        run.attempt_all(sandboxes, header).await
    }

    /// The request that was stored with a run, if it ran in this project.
    pub fn stored_request(stored: &StoredRun) -> Option<Vec<u8>> {
        resume::read_request(stored)
    }

    /// A budget is for the whole run, so what was spent before a resume counts.
    pub(crate) fn charge_earlier_spending(&self, earlier: &Record) {
        // The record's total will not do: it holds no estimates, and one unknown cost hides the rest.
        let mut spent = vec![earlier.probe_usage];
        spent.extend(earlier.questions.iter().map(|question| question.usage));
        for attempt in earlier.attempts.iter().chain(&earlier.retried) {
            spent.push(attempt.judge_usage);
            if attempt.reused_from.is_none() {
                spent.push(attempt.traffic.counted().or(attempt.usage));
                spent.push(attempt.stand_in_usage);
                self.charge_try();
            }
        }
        for usage in spent.iter().flatten() {
            self.0.gateway.ledger().charge(usage);
        }
        self.charge_time(Duration::from_secs_f64(earlier.duration_seconds));
    }

    /// Nothing of a plan enters a sandbox before this has let it.
    pub(super) async fn sandboxes(&self, plan: &Plan) -> Result<Arc<Sandboxes>> {
        plan.require_permission(&self.0.options.consent)?;
        let grants = plan.grants()?;
        let connect = async || {
            let sandboxes =
                Sandboxes::connect(plan, &grants.keys, &self.0.gateway, self.observer()).await?;
            anyhow::Ok(Arc::new(sandboxes))
        };
        let sandboxes = self.0.sandboxes.get_or_try_init(connect).await?;
        sandboxes.refuse_if_unisolated(plan)?;
        if let Some(capacity) = sandboxes.backend.capacity().await {
            plan.fit_jobs_to(capacity);
        }
        Ok(sandboxes.clone())
    }

    /// Takes note that an attempt of `harness` has waited for its provider in vain.
    pub(super) fn note_outage(&self, harness: &Harness, outage: &Halt) {
        self.outages()
            .entry(harness.id())
            .or_insert_with(|| format!("{outage}; once it is back, use --resume"));
    }

    /// Why no further attempt of `harness` should start, if its provider has stayed down.
    pub(super) fn outage(&self, harness: &Harness) -> Option<String> {
        self.outages().get(&harness.id()).cloned()
    }

    fn outages(&self) -> MutexGuard<'_, HashMap<HarnessId, String>> {
        let outages = self.0.outages.lock();
        outages.unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets the next plan try again what could not be built, or reached, for this one.
    pub(super) fn forget_failures(&self) {
        self.outages().clear();
        if let Some(sandboxes) = self.0.sandboxes.get() {
            sandboxes.forget_failures();
        }
    }

    pub(crate) fn options(&self) -> &RuntimeOptions {
        &self.0.options
    }

    pub(super) fn observer(&self) -> &Observer {
        &self.0.options.observer
    }

    pub(crate) fn interrupt(&self) -> &Interrupt {
        &self.0.options.interrupt
    }

    pub(crate) fn gateway(&self) -> &Gateway {
        &self.0.gateway
    }

    pub(super) fn time_budget(&self) -> Option<Duration> {
        self.0.budget.time
    }

    /// `None` when the budget sets no time.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let used = *self
            .0
            .time_used
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        Some(self.time_budget()?.saturating_sub(used))
    }

    pub(super) fn charge_time(&self, time: Duration) {
        *self
            .0
            .time_used
            .lock()
            .unwrap_or_else(PoisonError::into_inner) += time;
    }

    pub(super) fn charge_try(&self) {
        self.0.tries_started.fetch_add(1, Ordering::Relaxed);
    }

    /// Which of the budgets in attempts, tokens and dollars is spent, in words.
    pub(crate) fn spent_budget(&self) -> Option<String> {
        if let Some(most) = self.0.budget.attempts
            && self.0.tries_started.load(Ordering::Relaxed) >= most
        {
            return Some(format!("the run's budget of {most} attempts is spent"));
        }
        self.0
            .gateway
            .ledger()
            .check()
            .err()
            .map(|halt| halt.to_string())
    }
}

fn header(plan: &Plan, backend: &Backend) -> Record {
    let engine = if backend.kind() == evalctl_sandbox::Kind::Local {
        None
    } else {
        Some(backend.describe())
    };
    let sandbox = SandboxInfo {
        kind: backend.kind().to_string(),
        isolated: backend.isolated(),
        engine,
    };
    Record {
        sandbox,
        ..plan::header(plan)
    }
}
