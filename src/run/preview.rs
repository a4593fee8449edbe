//! The plan, as `--dry-run` shows it and as a run announces it.

use std::fmt::Write;

use anyhow::Result;
use console::style;
use evalctl_base::text::plural;
use evalctl_engine::plan::{self, Estimate, Plan, Route};
use evalctl_record::store::Store;
use evalctl_record::{ArmId, BudgetInfo, EvalInfo, stats};
use evalctl_report::text::{clean, duration, one_line, usd};
use evalctl_sandbox::Backend;
use evalctl_spec::SandboxKind;
use serde::Serialize;

use crate::Output;

#[derive(Serialize)]
pub struct Preview {
    /// How many attempts are planned; under `--until-clear`, the most that may run.
    total: usize,
    sandbox: SandboxKind,
    jobs: usize,
    profile: Option<String>,
    rehearsal: bool,
    until_clear: bool,
    budget: BudgetInfo,
    evals: Vec<EvalPreview>,
    cells: Vec<CellPreview>,
    keys: Vec<Route>,
    estimate: Option<Estimate>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct EvalPreview {
    name: String,
    file: String,
    cases: usize,
    runs: u32,
    attempts: usize,
    timeout_seconds: f64,
    compared: bool,
    /// The smallest lift that this many runs find four times in five; null when they can find none.
    detectable_lift: Option<f64>,
}

#[derive(Serialize)]
struct CellPreview {
    eval: String,
    harness: String,
    environment: String,
    attempts: usize,
}

impl Preview {
    pub fn of(plan: &Plan, store: &Store) -> Result<Self> {
        let header = plan::header(plan);
        let evals = plan
            .evals
            .iter()
            .zip(&header.evals)
            .map(|(eval, info)| EvalPreview {
                name: info.name.clone(),
                file: info.file.clone(),
                cases: info.cases.len(),
                runs: info.runs,
                attempts: eval.attempt_count(),
                timeout_seconds: info.timeout_seconds,
                compared: info.compared,
                detectable_lift: stats::detectable_lift(info, eval.until_clear),
            });
        let earlier = store.results(&|_| {})?.map(|(_, record)| record);
        Ok(Self {
            total: plan.attempt_count(),
            sandbox: plan.sandbox,
            jobs: plan.jobs,
            profile: plan.profile.clone(),
            rehearsal: plan.is_rehearsal(),
            until_clear: header.settings.until_clear,
            budget: header.settings.budget,
            evals: evals.collect(),
            cells: header.evals.iter().flat_map(cells).collect(),
            keys: plan.grants()?.routes.clone(),
            estimate: if plan.is_rehearsal() {
                None
            } else {
                Estimate::of(plan, earlier)
            },
            warnings: plan.warnings.clone(),
        })
    }

    pub fn warn(&self, output: Output) {
        self.warnings
            .iter()
            .for_each(|warning| output.warn(&clean(warning)));
    }

    /// What a run says before it starts.
    pub fn in_brief(&self, backend: &Backend) -> String {
        let place = if backend.isolated() {
            backend.describe()
        } else {
            format!("the {} sandbox, which isolates nothing", backend.kind())
        };
        let mut lines = vec![self.headline(&place)];
        lines.extend(
            self.keys
                .iter()
                .map(|route| format!("  {}", describe_route(route))),
        );
        if let [only] = self.evals.as_slice() {
            lines.extend(self.reach(only).map(|reach| format!("  {reach}")));
        }
        lines.extend(self.outlook().into_iter().map(|line| format!("  {line}")));
        lines.join("\n")
    }

    pub fn in_full(&self) -> String {
        let mut text = String::new();
        for eval in &self.evals {
            let (cases, runs) = (
                plural(eval.cases, "case"),
                plural(eval.runs as usize, "run"),
            );
            let _ = writeln!(
                text,
                "{} ({})",
                style(one_line(&eval.name)).bold(),
                one_line(&eval.file)
            );
            let _ = writeln!(
                text,
                "  {cases} × {runs} in each cell, with {} for the agent",
                duration(eval.timeout_seconds)
            );
            let cells: Vec<_> = self
                .cells
                .iter()
                .filter(|cell| cell.eval == eval.name)
                .collect();
            let width = |part: fn(&CellPreview) -> &String| {
                cells
                    .iter()
                    .map(|cell| part(cell).chars().count())
                    .max()
                    .unwrap_or(0)
            };
            let (harness, environment) =
                (width(|cell| &cell.harness), width(|cell| &cell.environment));
            for cell in &cells {
                let names = format!(
                    "{:harness$}  {:environment$}",
                    one_line(&cell.harness),
                    one_line(&cell.environment)
                );
                let _ = writeln!(text, "    {names}  {}", plural(cell.attempts, "attempt"));
            }
            text.extend(self.reach(eval).map(|reach| format!("  {reach}\n")));
            text.push('\n');
        }
        let place = match self.sandbox {
            SandboxKind::Docker => "Docker",
            SandboxKind::Kubernetes => "Kubernetes",
            SandboxKind::Local => "the local sandbox, which isolates nothing",
            SandboxKind::Auto => "Docker, or else the local sandbox, which isolates nothing",
        };
        let mut lines = vec![self.headline(place)];
        lines.extend(self.keys.iter().map(describe_route));
        lines.extend(
            self.keys
                .is_empty()
                .then(|| "No key leaves this machine.".to_owned()),
        );
        lines.extend(self.outlook());
        text + &lines.join("\n  ")
    }

    fn headline(&self, place: &str) -> String {
        let (most, kind) = (
            if self.until_clear { "up to " } else { "" },
            if self.rehearsal { "Rehearsal" } else { "Plan" },
        );
        let profile = self
            .profile
            .as_ref()
            .map(|name| format!(" (profile {})", one_line(name)))
            .unwrap_or_default();
        let (attempts, cells) = (
            plural(self.total, "attempt"),
            plural(self.cells.len(), "cell"),
        );
        format!(
            "{kind}{profile}: {most}{attempts} in {cells}, {} at a time, in {place}",
            self.jobs.min(self.total)
        )
    }

    /// What this many runs can tell.
    fn reach(&self, eval: &EvalPreview) -> Option<String> {
        (eval.compared && !self.rehearsal).then(|| match eval.detectable_lift {
            Some(lift) => format!(
                "The smallest lift that this can detect is about {:.0} points.",
                lift * 100.0
            ),
            None => {
                "These runs are too few to detect any lift; raise --runs, or use --until-clear."
                    .to_owned()
            }
        })
    }

    /// The budget, and what earlier runs suggest.
    fn outlook(&self) -> Vec<String> {
        let BudgetInfo {
            attempts,
            tokens,
            usd: dollars,
            seconds,
        } = self.budget;
        let caps = [
            attempts.map(|most| plural(most as usize, "attempt")),
            tokens.map(|most| plural(most as usize, "token")),
            dollars.map(usd),
            seconds.map(duration),
        ];
        let caps: Vec<_> = caps.into_iter().flatten().collect();
        let budget = (!caps.is_empty()).then(|| format!("Budget: {}.", caps.join(", ")));
        let estimate = self.estimate.as_ref().map(|estimate| {
            let cost = estimate.usd.map_or("an unknown cost".to_owned(), usd);
            let part = if estimate.attempts < self.total {
                format!(", for the {} that have run before", estimate.attempts)
            } else {
                String::new()
            };
            format!(
                "From earlier runs: about {} and {cost}{part}.",
                duration(estimate.seconds)
            )
        });
        budget.into_iter().chain(estimate).collect()
    }
}

fn cells(eval: &EvalInfo) -> Vec<CellPreview> {
    let cell = |arm: ArmId| CellPreview {
        eval: eval.name.clone(),
        harness: arm.harness,
        environment: arm.environment,
        attempts: eval.cases.len() * eval.runs as usize,
    };
    eval.arms().into_iter().map(cell).collect()
}

fn describe_route(route: &Route) -> String {
    let unset = if route.is_set { "" } else { " (not set)" };
    one_line(&format!(
        "{}{unset} goes to {}, for {}",
        route.variable, route.destination, route.used_by
    ))
}
