//! A plan in the record's terms: all that is known of a run before its first attempt.

use jiff::Timestamp;

use super::{Arm, EvalPlan, Plan};
use crate::harness::Harness;
use crate::record::store::git_state;
use crate::record::{
    self, BudgetInfo, CaseInfo, Content, EnvironmentInfo, EvalInfo, GateInfo, HarnessInfo, JudgeInfo, Record, Settings,
};
use crate::spec::{Budget, Environment, Eval, GitOrigin, ImageSource};
use crate::tree::Fingerprint;

/// Transcripts hold whole prompts; the record itself only needs enough to know them by.
const PROMPT_CHARACTERS: usize = 500;

impl Plan {
    /// A new run's record, with no attempts. The sandbox, its limits and the images are filled in once they are known.
    pub fn header(&self) -> Record {
        let timestamp = Timestamp::now();
        let judge = self.judge_models().first().map(|model| JudgeInfo {
            model: self.project.judge.model.as_ref().unwrap_or(model).clone(),
            threshold: self.project.judge.threshold.unwrap_or(crate::score::DEFAULT_THRESHOLD),
            votes: self.project.judge.votes.unwrap_or(1),
        });
        Record {
            format: record::FORMAT,
            run_id: Record::new_id(timestamp),
            timestamp,
            rehearsal: self.rehearse,
            total: self.slots.len() as u32,
            evalctl_version: env!("CARGO_PKG_VERSION").into(),
            git: git_state(&self.project.root),
            settings: Settings {
                jobs: self.jobs as u32,
                profile: self.profile.clone(),
                until_clear: self.evals.iter().any(|eval| eval.until_clear),
                fail_fast: self.fail_fast,
                budget: budget_info(self.budget),
                judge,
            },
            warnings: self.warnings.clone(),
            harnesses: self.harnesses().into_iter().map(harness_info).collect(),
            evals: self.evals.iter().map(EvalPlan::info).collect(),
            ..Record::default()
        }
    }
}

impl EvalPlan {
    fn info(&self) -> EvalInfo {
        let eval = &self.eval;
        let cases = eval.cases.iter().map(|case| CaseInfo {
            name: case.name.clone(),
            prompts: case
                .turns
                .iter()
                .flat_map(|turn| &turn.prompt)
                .map(|text| record::excerpt(text, PROMPT_CHARACTERS))
                .collect(),
        });
        EvalInfo {
            name: eval.name.clone(),
            file: eval.path.clone(),
            tags: eval.tags.clone(),
            hash: eval_hash(eval),
            runs: self.runs,
            timeout_seconds: self.timeout.as_secs_f64(),
            budget: budget_info(self.attempt_budget),
            compared: self.is_compared(),
            margin: eval.gate.margin(),
            gate: GateInfo { min_pass_rate: eval.gate.min_pass_rate, min_lift: eval.gate.min_lift },
            harnesses: self.harnesses.iter().map(Harness::name).collect(),
            cases: cases.collect(),
            environments: self.arms.iter().map(Arm::info).collect(),
            ..EvalInfo::default()
        }
    }
}

impl Arm {
    fn info(&self) -> EnvironmentInfo {
        EnvironmentInfo {
            diagnostic: self.diagnostic,
            explains: self.explains.clone(),
            ..environment_info(&self.environment)
        }
    }
}

/// Covers an eval's cases and how they are graded, and none of its environments.
pub fn eval_hash(eval: &Eval) -> String {
    let graded = Fingerprint::default().with(eval.grading_hash());
    eval.cases.iter().fold(graded, |hash, case| hash.with(&case.name).with(case.hash())).finish()
}

pub fn environment_info(environment: &Environment) -> EnvironmentInfo {
    let content = |name: &str, hash: String, origin: Option<&GitOrigin>| Content {
        name: name.to_owned(),
        hash,
        commit: origin.map(|origin| origin.commit.clone()),
    };
    let origin = environment.workspace_origin.as_ref();
    let mut workspace = environment.workspace.clone();
    workspace.mount("", &environment.files);
    EnvironmentInfo {
        name: environment.name.clone(),
        hash: environment.hash(),
        image: Some(match &environment.image {
            ImageSource::Stock => "stock".into(),
            ImageSource::Named(name) => name.clone(),
            ImageSource::Dockerfile(dockerfile) => dockerfile.file.clone(),
        }),
        workspace: content(origin.map_or("workspace", |origin| &origin.url), workspace.hash(), origin),
        skills: environment
            .skills
            .iter()
            .map(|skill| content(&skill.name, skill.hash(), skill.origin.as_ref()))
            .collect(),
        rules: environment.rules.iter().map(|rule| content(&rule.name, rule.hash(), None)).collect(),
        mcp: environment.mcp.iter().map(|server| content(&server.name, server.hash(), None)).collect(),
        allow: environment.allow.clone(),
        ..EnvironmentInfo::default()
    }
}

fn harness_info(harness: &Harness) -> HarnessInfo {
    HarnessInfo {
        id: harness.name(),
        agent: harness.agent().name().to_owned(),
        version: harness.agent().version().map(str::to_owned),
        model: harness.model().map(str::to_owned),
        effort: harness.effort().map(str::to_owned),
        provider: harness.providers().first().cloned(),
        web_search: harness.web_search(),
        hash: harness.hash(),
    }
}

fn budget_info(budget: Budget) -> BudgetInfo {
    BudgetInfo {
        attempts: budget.attempts.map(|most| u32::try_from(most).unwrap_or(u32::MAX)),
        tokens: budget.tokens,
        usd: budget.usd,
        seconds: budget.time.map(|time| time.as_secs_f64()),
    }
}
