//! A plan in the record's terms: all that is known of a run before its first attempt.

use std::collections::BTreeMap;

use evalctl_base::text::shorten;
use evalctl_base::tree::PartsHasher;
use evalctl_record::store::git_state;
use evalctl_record::{
    self as record, BudgetInfo, CaseInfo, Content, EnvironmentInfo, EvalInfo, GateInfo,
    HarnessInfo, JudgeInfo, LeftOut, LiftMeasure, Majority, Record, Settings,
};
use evalctl_spec::{
    Budget, Case, Environment, Eval, EvalFormat, GitOrigin, ImageSource, Measure, TRIGGERS,
};
use jiff::Timestamp;

use super::{Arm, EvalPlan, Plan, fingerprint};
use crate::harness::Harness;
use crate::score::DEFAULT_THRESHOLD;

/// Transcripts hold whole prompts. The record keeps this much of each, and an ellipsis.
const PROMPT_CHARACTERS: usize = 500;

/// A new run's record, with no attempts. The sandbox, its limits and the images are filled in once
/// they are known.
pub fn header(plan: &Plan) -> Record {
    let timestamp = Timestamp::now();
    // A warning may quote the project's path, which means nothing on another machine.
    let root = format!("{}/", plan.project.root.to_string_lossy());
    // The note and the command are the user's own words, in which a key may have slipped.
    let redactor = plan.grants().ok().map(|grants| &grants.redactor);
    let as_stored = |text: &String| Some(redactor?.redact(&text.replace(&root, "")).into_owned());
    Record {
        format: record::FORMAT,
        run_id: Record::new_id(timestamp),
        timestamp,
        rehearsal: plan.is_rehearsal(),
        note: plan.note.as_ref().and_then(as_stored),
        confirm_command: plan
            .reuse
            .as_ref()
            .and_then(|reuse| as_stored(&reuse.confirm_command)),
        study: plan.study.clone().map(Box::new),
        total: plan.attempt_count() as u32,
        evalctl_version: env!("CARGO_PKG_VERSION").into(),
        git: git_state(&plan.project.root),
        settings: Settings {
            jobs: plan.jobs() as u32,
            profile: plan.profile.clone(),
            until_clear: plan.evals.iter().any(|planned| planned.until_clear),
            fail_fast: plan.fail_fast,
            suite: plan.suite,
            allow_partial: plan.allow_partial,
            budget: budget_info(plan.budget),
            judge: judge_info(plan),
        },
        left_out: plan
            .left_out
            .iter()
            .map(|left_out| LeftOut {
                name: left_out.name.clone(),
                cases: u32::try_from(left_out.cases).unwrap_or(u32::MAX),
                reason: as_stored(&left_out.reason).unwrap_or_default(),
            })
            .collect(),
        warnings: plan
            .warnings
            .iter()
            .map(|warning| warning.replace(&root, ""))
            .collect(),
        harnesses: plan.harnesses().into_iter().map(harness_info).collect(),
        evals: plan
            .evals
            .iter()
            .map(|planned| eval_info(plan, planned))
            .collect(),
        ..Record::default()
    }
}

fn judge_info(plan: &Plan) -> Option<JudgeInfo> {
    let settings = &plan.project.judge;
    let first_model = plan.judge_models().into_iter().next()?;
    Some(JudgeInfo {
        model: settings.model.clone().unwrap_or(first_model),
        threshold: settings.threshold.unwrap_or(DEFAULT_THRESHOLD),
        votes: settings.votes.unwrap_or(1),
    })
}

pub(super) fn eval_info(plan: &Plan, planned: &EvalPlan) -> EvalInfo {
    let eval = &planned.eval;
    EvalInfo {
        name: eval.name.clone(),
        formerly: eval.formerly.clone(),
        file: eval.path.clone(),
        tags: eval.tags.clone(),
        hash: eval_hash(eval),
        runs: planned.runs,
        timeout_seconds: planned.timeout.as_secs_f64(),
        budget: budget_info(planned.attempt_budget),
        compared: planned.is_compared(),
        tried: eval.tried.clone(),
        compares_versions: eval.compares_versions,
        regression_gate: planned.regression_gate,
        measure: match eval.measure {
            Measure::Pass => LiftMeasure::Pass,
            Measure::Score => LiftMeasure::Score,
        },
        margin: eval.gate.margin(),
        gate: GateInfo {
            min_pass_rate: eval.gate.min_pass_rate,
            min_lift: eval.gate.min_lift,
            max_loss: eval.gate.max_loss,
        },
        harnesses: planned.own_harnesses.iter().map(Harness::id).collect(),
        cases: eval
            .cases
            .iter()
            .map(|case| case_info(eval, case))
            .collect(),
        environments: planned
            .distinct_arms()
            .into_iter()
            .map(|arm| arm_info(planned, arm))
            .collect(),
        fingerprints: Some(fingerprint::of_eval(plan, planned)),
        ..EvalInfo::default()
    }
}

fn case_info(eval: &Eval, case: &Case) -> CaseInfo {
    let prompts = case.turns.iter().flat_map(|turn| &turn.prompt);
    CaseInfo {
        name: case.name.clone(),
        formerly: case.formerly.clone(),
        prompts: prompts
            .map(|text| shorten(&text.to_string(), PROMPT_CHARACTERS + 1))
            .collect(),
        task: Some(fingerprint::of_assignment(case)),
        majority: majority(eval, case),
    }
}

/// As in the tool that trigger sets come from, a skill that loads in half the runs has triggered.
fn majority(eval: &Eval, case: &Case) -> Option<Majority> {
    if eval.format != EvalFormat::TriggerSet {
        None
    } else if case.checks().any(|check| check.name == TRIGGERS) {
        Some(Majority::AtLeastHalf)
    } else {
        Some(Majority::MoreThanHalf)
    }
}

/// Describes all the arms of `arm`'s name, which differ only in their harness.
fn arm_info(planned: &EvalPlan, arm: &Arm) -> EnvironmentInfo {
    let mut runs_on = BTreeMap::new();
    let mut not_taken = BTreeMap::new();
    for namesake in planned
        .arms
        .iter()
        .filter(|other| other.name() == arm.name())
    {
        let harness = namesake.harness.id();
        let parts = namesake.harness.not_taken(&arm.environment);
        if !parts.is_empty() {
            not_taken.insert(harness.clone(), parts);
        }
        for replaced in namesake.stands_for.iter().filter(|own| **own != harness) {
            runs_on.insert(replaced.clone(), harness.clone());
        }
    }
    EnvironmentInfo {
        runs_on,
        not_taken,
        baselines: arm.baselines.clone(),
        prompt: arm.prompt.template.clone(),
        diagnostic: arm.diagnostic,
        explains: arm.explains.clone(),
        ..environment_info(&arm.environment)
    }
}

/// Covers an eval's cases and how they are graded, and none of its environments.
fn eval_hash(eval: &Eval) -> String {
    let mut hash = PartsHasher::default().with(eval.grading_hash());
    for case in &eval.cases {
        hash = hash.with(&case.name).with(case.hash());
    }
    hash.finish()
}

pub fn environment_info(environment: &Environment) -> EnvironmentInfo {
    let origin = environment.workspace_origin.as_ref();
    let mut workspace = environment.workspace.clone();
    workspace.mount("", &environment.files);
    let image = match &environment.image {
        ImageSource::Stock => "stock".into(),
        ImageSource::Named(name) => name.clone(),
        ImageSource::Dockerfile(dockerfile) => dockerfile.file.clone(),
    };
    let skills = environment
        .skills
        .iter()
        .map(|skill| content(&skill.name, skill.hash(), skill.origin.as_ref()));
    EnvironmentInfo {
        name: environment.name.clone(),
        formerly: environment.formerly.clone(),
        hash: environment.hash(),
        image: Some(image),
        workspace: content(
            origin.map_or("workspace", |origin| &origin.url),
            workspace.hash(),
            origin,
        ),
        skills: skills.collect(),
        rules: environment
            .rules
            .iter()
            .map(|rule| content(&rule.name, rule.hash(), None))
            .collect(),
        mcp: environment
            .mcp
            .iter()
            .map(|server| content(&server.name, server.hash(), server.origin.as_ref()))
            .collect(),
        servers_left_out: environment.servers_left_out.clone(),
        plugins: environment
            .plugins
            .iter()
            .map(|plugin| content(&plugin.name, plugin.hash(), plugin.origin.as_ref()))
            .collect(),
        allow: environment.allow.clone(),
        ..EnvironmentInfo::default()
    }
}

fn content(name: &str, hash: String, origin: Option<&GitOrigin>) -> Content {
    Content {
        name: name.to_owned(),
        hash,
        commit: origin.map(|origin| origin.commit.clone()),
        text: None,
    }
}

fn harness_info(harness: &Harness) -> HarnessInfo {
    HarnessInfo {
        id: harness.id(),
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
        attempts: budget
            .attempts
            .map(|most| u32::try_from(most).unwrap_or(u32::MAX)),
        tokens: budget.tokens,
        usd: budget.usd,
        seconds: budget.time.map(|time| time.as_secs_f64()),
    }
}
