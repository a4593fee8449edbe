//! Derives the two fingerprints: of what shapes an agent's work, and of what grades it.
//!
//! Each struct is taken apart here with no `..`, and environments and cases are hashed through
//! `Serialize`. So a new field is either covered by itself, or does not compile until someone has
//! said where it belongs.

use evalctl_base::tree::sha256;
use evalctl_record::{ArmFingerprint, Attempt, Fingerprint, Fingerprints, Record};
use evalctl_sandbox::Kind;
use evalctl_spec::{self as spec, Case, Eval, Measure, Profile, SandboxKind};
use serde::Serialize;

use super::{Arm, EvalPlan, Mode, Plan, PlanOptions, PlannedAttempt, judge};
use crate::harness;

// These three cover every case at once. An attempt's own fingerprint has its one case in their
// place.
const CASES: &str = "prompts, case files or checks between turns";
const OWN_PROMPTS: &str = "variant's own prompt";
const SOLUTIONS: &str = "solutions";

const CHECKS: &str = "checks";
const QUESTIONS: &str = "questions";
const MEASURE: &str = "`measure`";
const TIMEOUT: &str = "timeout";
const ATTEMPT_BUDGET: &str = "attempt budget";
pub const JUDGE: &str = "judge";
const STAND_IN: &str = "model that plays the user or a tool";

/// The parts of an environment that make up the task, and that checks see. The others, such as
/// skills and limits, only help or hinder the agent.
const SCENE: [&str; 14] = [
    "image",
    "workspace",
    "setup_workspace",
    "files",
    "system_files",
    "workdir",
    "user",
    "as_image_says",
    "setup",
    "env",
    "compose",
    "services",
    "mocks",
    "verifier",
];

/// 64 bits tell a project's inputs apart, and keep records short.
const HEX_DIGITS: usize = 16;

pub(super) fn of_eval(plan: &Plan, planned: &EvalPlan) -> Fingerprints {
    // How many attempts run, and how often a broken one is tried again, changes none of them.
    let EvalPlan {
        eval,
        arms,
        timeout,
        attempt_budget,
        own_harnesses: _,
        runs: _,
        retries: _,
        until_clear: _,
        regression_gate: _,
    } = planned;
    let Eval {
        cases,
        ignore,
        keep_servers,
        questions,
        fresh_grading,
        measure,
        // These reach an attempt only through its arm and the limits above.
        settings: _,
        control: _,
        variants: _,
        variant_settings: _,
        // These name the eval, or read its results.
        name: _,
        formerly: _,
        path: _,
        dir: _,
        format: _,
        tags: _,
        origin: _,
        inputs: _,
        tried: _,
        compares_versions: _,

        gate: _,
        at: _,
    } = eval;

    let mut shared = Fingerprint::default();

    add(&mut shared, TIMEOUT, timeout);
    add(&mut shared, ATTEMPT_BUDGET, attempt_budget);
    add(&mut shared, "`ignore`", ignore);
    add(&mut shared, "`keep_servers`", keep_servers);

    if judge::stand_in_parts(eval)
        .iter()
        .any(|(model, _)| model.is_none())
    {
        add(&mut shared, STAND_IN, &plan.project.judge.model);
    }

    let mut grading = Fingerprint::default();
    let final_checks: Vec<_> = cases
        .iter()
        .map(|case| (&case.name, case.final_checks_hash()))
        .collect();
    add(&mut grading, CHECKS, &final_checks);
    // For a score, checks run on after one has failed, and so does a conversation.
    if *measure == Measure::Score {
        add(&mut grading, MEASURE, measure);
        if cases.iter().any(|case| case.turns.len() > 1) {
            add(&mut shared, MEASURE, measure);
        }
    }
    add(&mut grading, QUESTIONS, questions);
    add(&mut grading, "`fresh_grading`", fresh_grading);
    if plan.mode.asks_judge() && judge::needs_judge(eval) {
        add(&mut grading, JUDGE, &plan.project.judge);
    }

    let work = arms
        .iter()
        .map(|arm| of_arm(plan, cases, arm, shared.clone()))
        .collect();
    Fingerprints {
        work,
        grading,
        overridden: plan.overridden.clone(),
    }
}

fn of_arm(plan: &Plan, cases: &[Case], arm: &Arm, mut parts: Fingerprint) -> ArmFingerprint {
    let Arm {
        harness,
        environment,
        // It is hashed with the cases, since what it gives depends on each.
        prompt: _,
        // The agent never learns why its arm exists.
        stands_for: _,
        baselines: _,
        diagnostic: _,
        explains: _,
    } = arm;

    add(
        &mut parts,
        &format!("harness {}", harness.id()),
        &harness.hash(),
    );
    let providers = harness
        .providers()
        .iter()
        .filter_map(|name| plan.providers.get(name).ok());
    add(
        &mut parts,
        "provider's address",
        &providers
            .map(|provider| provider.api_url())
            .collect::<Vec<_>>(),
    );
    let named_cases: Vec<_> = cases
        .iter()
        .map(|case| (case.name.as_str(), case))
        .collect();
    add_cases(&mut parts, plan, arm, &named_cases);
    for (key, hash) in spec::hash::by_field(environment.as_ref()) {
        parts.0.insert(key, short(hash));
    }

    ArmFingerprint {
        harness: harness.id(),
        environment: arm.name().to_owned(),
        parts,
    }
}

/// What shapes an attempt and is known only once its image is there.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Machine {
    sandbox: String,
    image_digest: Option<String>,
}

impl Machine {
    pub fn of(record: &Record, attempt: &Attempt) -> Self {
        let environment = record
            .eval(&attempt.eval)
            .and_then(|eval| eval.environment(&attempt.environment));
        Self {
            sandbox: record.sandbox.kind.clone(),
            image_digest: environment.and_then(|environment| environment.image_digest.clone()),
        }
    }

    /// Whether the plan may come to run in this kind of sandbox.
    pub fn could_run(&self, plan: &Plan) -> bool {
        let kinds: &[Kind] = match plan.sandbox {
            SandboxKind::Docker => &[Kind::Docker],
            SandboxKind::Local => &[Kind::Local],
            SandboxKind::Kubernetes => &[Kind::Kubernetes],
            SandboxKind::Auto => &[Kind::Docker, Kind::Local],
        };
        kinds.iter().any(|kind| kind.to_string() == self.sandbox)
    }
}

/// One attempt's fingerprint: that of its arm, narrowed to its case.
pub(super) fn of_attempt(
    arm_parts: &Fingerprint,
    planned: PlannedAttempt,
    machine: &Machine,
) -> String {
    let mut parts = arm_parts.clone();
    for of_every_case in [CASES, OWN_PROMPTS, SOLUTIONS] {
        parts.0.remove(of_every_case);
    }
    add_cases(&mut parts, planned.plan, planned.arm, &[("", planned.case)]);
    add(&mut parts, "machine", machine);
    short(spec::hash::of(&parts))
}

/// What the agent is asked and given in one case, without any check.
pub fn of_assignment(case: &Case) -> String {
    let mut assignment = case.clone();
    for turn in &mut assignment.turns {
        turn.checks.clear();
    }
    short(spec::hash::of(&assignment))
}

/// The parts of an arm's task that differ between its stored fingerprint and today's `environment`.
pub fn changes_of_scene(then: &Fingerprint, environment: &spec::Environment) -> Vec<&'static str> {
    let now = spec::hash::by_field(environment);
    let has_changed =
        |part: &&str| then.0.get(*part) != now.get(*part).cloned().map(short).as_ref();
    SCENE.into_iter().filter(has_changed).collect()
}

/// Whether a part of the grading can differ while one attempt's own checks and judge are the same.
pub fn is_about_other_attempts(part: &str) -> bool {
    part == CHECKS || part == QUESTIONS
}

/// The parts that these options and this profile set in place of the files.
pub(super) fn overridden_parts(
    options: &PlanOptions,
    profile: &Profile,
    judge_is_from_files: bool,
) -> Vec<String> {
    let by_profile = &profile.settings;
    let mut parts = Vec::new();
    if options.timeout.is_some()
        || by_profile.timeout.is_some()
        || by_profile.attempt_budget.time.is_some()
    {
        parts.push(TIMEOUT.to_owned());
    }
    if by_profile.attempt_budget != spec::Budget::default() {
        parts.push(ATTEMPT_BUDGET.to_owned());
    }
    if !judge_is_from_files {
        parts.extend([JUDGE, STAND_IN].map(str::to_owned));
    }
    parts
}

/// Adds the parts that depend on the cases, each of which comes with the name to hash it under.
fn add_cases(parts: &mut Fingerprint, plan: &Plan, arm: &Arm, cases: &[(&str, &Case)]) {
    let tasks: Vec<_> = cases
        .iter()
        .map(|(name, case)| (name, case.task_hash()))
        .collect();
    add(parts, CASES, &tasks);
    let own_prompts: Vec<_> = cases
        .iter()
        .filter_map(|(_, case)| arm.prompt.rewrite(case))
        .map(sha256)
        .collect();
    add(parts, OWN_PROMPTS, &own_prompts);
    // No real agent sees a solution, but these two apply it.
    if plan.mode == Mode::Rehearsal || arm.harness.kind() == harness::Kind::Solution {
        let solutions: Vec<_> = cases.iter().map(|(_, case)| case.solution_hash()).collect();
        add(parts, SOLUTIONS, &solutions);
    }
}

fn add(fingerprint: &mut Fingerprint, part: &str, value: &impl Serialize) {
    if let Some(hash) = spec::hash::if_set(value) {
        fingerprint.0.insert(part.to_owned(), short(hash));
    }
}

fn short(mut hash: String) -> String {
    hash.truncate(HEX_DIGITS);
    hash
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{TWO_ARMS, TestProject};

    const TWO_TURNS: &str = r#"
turns = [{ prompt = "one", checks = [{ file = "first" }] }, { prompt = "two", checks = [{ file = "second" }] }]
variants.with.skills = ["greet"]
"#;

    fn fingerprints(project: &TestProject) -> Fingerprints {
        let plan = project.plan(&PlanOptions::default());
        of_eval(&plan, &plan.evals[0])
    }

    /// Which parts differ in the control's work, in the variant's work and in the grading.
    fn changes(before: &TestProject, after: &TestProject) -> [Vec<String>; 3] {
        let [before, after] = [before, after].map(fingerprints);
        let work = |arm: usize| {
            before.work[arm]
                .parts
                .differing_parts(&after.work[arm].parts)
        };
        [
            work(0),
            work(1),
            before.grading.differing_parts(&after.grading),
        ]
    }

    fn changes_of_edit(eval: &str, from: &str, to: &str) -> [Vec<String>; 3] {
        changes(
            &TestProject::new("", eval),
            &TestProject::new("", &eval.replace(from, to)),
        )
    }

    #[test]
    fn a_skill_shapes_only_its_own_arm() {
        let edited = TestProject::new("", TWO_ARMS);
        edited.write(
            "greet/SKILL.md",
            "---\nname: greet\ndescription: Use when greeting.\n---\nWave.\n",
        );
        assert_eq!(
            changes(&TestProject::new("", TWO_ARMS), &edited),
            [vec![], vec!["skills"], vec![]]
        );
    }

    #[test]
    fn a_check_between_turns_shapes_the_work_and_a_final_one_only_the_grades() {
        assert_eq!(
            changes_of_edit(TWO_TURNS, "first", "other"),
            [vec![CASES], vec![CASES], vec![]]
        );
        assert_eq!(
            changes_of_edit(TWO_TURNS, "second", "other"),
            [vec![], vec![], vec!["checks"]]
        );
    }

    #[test]
    fn limits_and_the_environment_shape_the_work_and_counts_do_not() {
        for (line, part) in [
            ("timeout = \"1m\"", TIMEOUT),
            ("attempt_budget.tokens = 9", ATTEMPT_BUDGET),
            ("ignore = [\"dist\"]", "`ignore`"),
            ("keep_servers = true", "`keep_servers`"),
            ("environment.env.A = \"b\"", "env"),
            ("environment.limits.cpus = 1", "limits"),
        ] {
            let changed = changes_of_edit(TWO_ARMS, "prompt =", &format!("{line}\nprompt ="));
            assert_eq!(changed, [vec![part], vec![part], vec![]], "{line}");
        }
        let counts = "runs = 9\nretries = 3\ngate.min_lift = 0.2\ntags = [\"a\"]\nprompt =";
        assert_eq!(changes_of_edit(TWO_ARMS, "prompt =", counts), [[""; 0]; 3]);
    }

    #[test]
    fn another_endpoint_is_another_agent() {
        let at = |port: u16| {
            let settings = format!("providers.openai.base_url = \"http://127.0.0.1:{port}\"");
            TestProject::new(&settings, &format!("harness = \"codex\"\n{TWO_ARMS}"))
        };
        assert_eq!(changes(&at(1), &at(2))[0], ["provider's address"]);
    }

    #[test]
    fn an_attempt_goes_by_its_own_case_and_its_image() {
        let of_first_case = |second_prompt: &str, image_digest: &str| {
            let eval = format!(
                "cases = [{{ name = 'a', prompt = 'a' }}, {{ name = 'b', prompt = '{second_prompt}' }}]"
            );
            let plan = TestProject::new("", &format!("{eval}\nchecks = [{{ run = 'true' }}]"))
                .plan(&PlanOptions::default());
            let machine = Machine {
                sandbox: "docker".into(),
                image_digest: Some(String::from(image_digest)),
            };
            let first = evalctl_record::stats::Slot {
                id: 1,
                eval: 0,
                case: 0,
                arm: 0,
                run: 1,
            };
            PlannedAttempt::of(&plan, first).fingerprint_on(&crate::plan::header(&plan), &machine)
        };
        assert_eq!(of_first_case("b", "one"), of_first_case("changed", "one"));
        assert_ne!(of_first_case("b", "one"), of_first_case("b", "two"));
    }
}
