//! Plans made from files in a temporary folder. They need no engine, agent or key.

use std::collections::HashSet;

use evalctl_base::error::{Code, Error};
use evalctl_record::{DiagnosticArm, Role};
use evalctl_spec::Budget;
use tempfile::TempDir;

use super::*;

const SETTINGS: &str = r#"
sandbox = "local"
harness = "shell"
harnesses.shell.command = "sh"
harnesses.other.command = "sh -e"
"#;

pub const TWO_ARMS: &str = r#"
prompt = "touch done"
checks = [{ file = "done" }]
variants.with.skills = ["greet"]
"#;

const SKILL: &str =
    "---\nname: greet\ndescription: Use when greeting people.\n---\nSay AHOY to each of them.\n";

/// A project with one eval, whose agent runs its prompt as a shell script in the local sandbox.
pub struct TestProject(pub TempDir);

impl TestProject {
    pub fn new(more_settings: &str, eval: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("evalctl.toml", &format!("{SETTINGS}{more_settings}"));
        project.write("task.eval.toml", eval);
        project.write("greet/SKILL.md", SKILL);
        project
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn try_plan(&self, options: &PlanOptions) -> anyhow::Result<Plan> {
        let selection = Selection {
            config: Some(self.0.path().join("evalctl.toml")),
            ..Selection::default()
        };
        make_plan(selection.load(options)?, options)
    }

    pub fn plan(&self, options: &PlanOptions) -> Plan {
        self.try_plan(options).unwrap()
    }
}

fn harnesses(names: &[&str]) -> PlanOptions {
    PlanOptions {
        harnesses: names.iter().map(|name| name.parse().unwrap()).collect(),
        ..PlanOptions::default()
    }
}

fn diagnostics(kinds: &[DiagnosticArm]) -> PlanOptions {
    PlanOptions {
        diagnostics: kinds.to_vec(),
        ..PlanOptions::default()
    }
}

fn arm_names(plan: &Plan) -> Vec<String> {
    plan.arms()
        .map(|arm| format!("{} {}", arm.harness.id(), arm.name()))
        .collect()
}

#[test]
fn arms_come_harness_by_harness_in_the_order_of_the_record() {
    let plan = TestProject::new("", TWO_ARMS).plan(&harnesses(&["shell", "other", "shell"]));
    assert_eq!(
        arm_names(&plan),
        ["shell control", "shell with", "other control", "other with"]
    );

    let in_record = header(&plan).evals[0].arms();
    let in_record: Vec<_> = in_record
        .iter()
        .map(|arm| format!("{} {}", arm.harness, arm.environment))
        .collect();
    assert_eq!(in_record, arm_names(&plan));
}

#[test]
fn an_option_beats_the_profile_which_beats_the_eval_which_beats_the_project() {
    let runs = |settings: &str, eval: &str, options: PlanOptions| {
        TestProject::new(settings, &format!("{eval}\n{TWO_ARMS}"))
            .plan(&options)
            .evals[0]
            .runs
    };
    let with_profile = "runs = 2\nprofiles.ci.runs = 4";
    let in_ci = PlanOptions {
        in_ci: true,
        ..PlanOptions::default()
    };

    assert_eq!(runs(with_profile, "", PlanOptions::default()), 2);
    assert_eq!(runs(with_profile, "runs = 3", PlanOptions::default()), 3);
    assert_eq!(runs(with_profile, "runs = 3", in_ci.clone()), 4);
    assert_eq!(
        runs(
            with_profile,
            "runs = 3",
            PlanOptions {
                runs: Some(5),
                ..in_ci
            }
        ),
        5
    );
}

#[test]
fn a_profile_can_leave_out_the_control_or_the_variants() {
    let project = TestProject::new(
        "profiles.plain.compare = false\nprofiles.base.variants = false",
        TWO_ARMS,
    );
    let with_profile = |name: &str| {
        project.plan(&PlanOptions {
            profile: Some(name.into()),
            ..PlanOptions::default()
        })
    };

    assert_eq!(arm_names(&with_profile("plain")), ["shell with"]);
    assert_eq!(arm_names(&with_profile("base")), ["shell control"]);
    assert!(!with_profile("plain").evals[0].is_compared());
}

#[test]
fn stopping_early_raises_the_cap_only_where_something_is_compared() {
    let project = TestProject::new("", TWO_ARMS);
    project.write(
        "alone.eval.toml",
        "prompt = \"true\"\nchecks = [{ run = \"true\" }]",
    );
    let plan = project.plan(&PlanOptions {
        until_clear: true,
        ..PlanOptions::default()
    });

    let runs: Vec<_> = plan
        .evals
        .iter()
        .map(|planned| (planned.eval.name.as_str(), planned.runs))
        .collect();
    assert_eq!(runs, [("alone", 1), ("task", 100)]);
}

#[test]
fn a_placebo_has_the_skills_length_and_none_of_its_words() {
    let plan = TestProject::new("", TWO_ARMS).plan(&diagnostics(&[DiagnosticArm::Placebo]));
    let [_, real, placebo] = plan.evals[0].arms.as_slice() else {
        panic!("{:?}", arm_names(&plan))
    };
    let skill = &placebo.environment.skills[0];
    let text = evalctl_base::text::decode(skill.files.file("SKILL.md").unwrap());

    assert_eq!(
        (placebo.name(), placebo.role()),
        ("with+placebo", Role::Diagnostic)
    );
    assert_eq!(skill.body.len(), real.environment.skills[0].body.len());
    assert!(
        !text.contains("AHOY") && !text.contains("greeting"),
        "{text}"
    );
}

#[test]
fn the_other_diagnostic_arms_change_one_thing_each() {
    let kinds = [
        DiagnosticArm::Control,
        DiagnosticArm::Prompted,
        DiagnosticArm::AsRule,
    ];
    let plan = TestProject::new("", TWO_ARMS).plan(&diagnostics(&kinds));
    let [control, _, twin, prompted, as_rule] = plan.evals[0].arms.as_slice() else {
        panic!("{:?}", arm_names(&plan))
    };

    assert_eq!(
        (twin.name(), twin.environment.hash()),
        ("control+twin", control.environment.hash())
    );
    assert_eq!(
        prompted
            .prompt
            .rewrite(&plan.evals[0].eval.cases[0])
            .unwrap(),
        "touch done\n\nUse the `greet` skill for this task."
    );
    assert!(as_rule.environment.skills.is_empty());
    assert!(as_rule.environment.rules[0].text.contains("AHOY"));
}

#[test]
fn what_would_do_nothing_or_is_too_large_is_refused() {
    let project = TestProject::new("", TWO_ARMS);
    let only_variant = PlanOptions {
        environments: vec!["with".into()],
        ..PlanOptions::default()
    };
    let refused = [
        (
            PlanOptions {
                until_clear: true,
                ..only_variant.clone()
            },
            Code::Usage,
        ),
        (
            PlanOptions {
                diagnostics: vec![DiagnosticArm::Control],
                ..only_variant
            },
            Code::Usage,
        ),
        (
            PlanOptions {
                judge: Some("openai/any".into()),
                ..PlanOptions::default()
            },
            Code::Usage,
        ),
        (
            PlanOptions {
                keep_running: true,
                ..PlanOptions::default()
            },
            Code::Usage,
        ),
        (
            PlanOptions {
                environments: vec!["absent".into()],
                ..PlanOptions::default()
            },
            Code::NotFound,
        ),
        (
            PlanOptions {
                runs: Some(60_000),
                ..PlanOptions::default()
            },
            Code::Limit,
        ),
        (harnesses(&["solution"]), Code::InvalidInput),
    ];
    for (options, code) in refused {
        let error = project
            .try_plan(&options)
            .err()
            .unwrap_or_else(|| panic!("{options:?} was planned"));
        assert_eq!(Error::from_any(&error).code, code, "{options:?}");
    }
}

#[test]
fn a_dollar_budget_needs_a_price_unless_nothing_is_paid() {
    let project = TestProject::new("", TWO_ARMS);
    let budget = Budget {
        usd: Some(1.0),
        ..Budget::default()
    };
    let live = PlanOptions {
        budget,
        ..harnesses(&["claude-code:unheard-of"])
    };

    assert!(
        project
            .try_plan(&live)
            .is_err_and(|error| error.to_string().contains("no known price"))
    );
    assert!(
        project
            .try_plan(&PlanOptions {
                mode: Mode::Rehearsal,
                ..live
            })
            .is_ok()
    );
}

#[test]
fn regrading_needs_neither_an_agent_nor_a_solution() {
    let project = TestProject::new(
        "",
        "prompt = \"Say hello.\"\nharness = \"codex\"\nchecks = [{ ran = \"echo\" }]",
    );
    let plan = project.plan(&PlanOptions {
        mode: Mode::Regrade { ask_judge: true },
        ..PlanOptions::default()
    });

    assert_eq!(arm_names(&plan), ["solution control"]);
    assert!(plan.grants().unwrap().routes.is_empty());
}

const OTHER_ARMS: &str = r#"
prompt = "touch done"
checks = [{ file = "done" }]
variants.big.harness = { model = "big" }
variants.rival = { harness = "other:large", baselines = ["big"] }
"#;

#[test]
fn a_variant_changes_each_harness_or_replaces_all_with_one_arm() {
    let plan = TestProject::new("", OTHER_ARMS).plan(&harnesses(&["shell", "other"]));
    let expected = [
        "shell control",
        "shell:big big",
        "other:large rival",
        "other control",
        "other:big big",
    ];
    assert_eq!(arm_names(&plan), expected);

    let eval = &header(&plan).evals[0];
    assert_eq!(eval.arms(), plan.arms().map(Arm::id).collect::<Vec<_>>());
    let mut in_plan = Vec::new();
    for arm in plan.arms() {
        let baselines = plan.arms().filter(|other| arm.is_set_against(other));
        in_plan.extend(baselines.map(|baseline| (baseline.id(), arm.id())));
    }
    let pairs = eval
        .contrasts()
        .into_iter()
        .flat_map(|contrast| contrast.pairs);
    let in_record: HashSet<_> = pairs.map(|pair| (pair.baseline, pair.candidate)).collect();
    assert_eq!(in_record, in_plan.into_iter().collect());
}

#[test]
fn variants_are_compared_without_the_control_where_they_name_each_other() {
    let project = TestProject::new("", OTHER_ARMS);
    let with = |names: &[&str]| {
        let environments = names.iter().map(|name| name.to_string()).collect();
        project.plan(&PlanOptions {
            environments,
            ..PlanOptions::default()
        })
    };
    assert!(with(&["big", "rival"]).evals[0].is_compared());
    assert!(!with(&["control", "rival"]).evals[0].is_compared());
}

#[test]
fn the_solution_harness_runs_in_every_arm() {
    let project = TestProject::new("", &format!("solution.run = \"touch done\"\n{OTHER_ARMS}"));
    let plan = project.plan(&harnesses(&["solution"]));
    assert_eq!(
        arm_names(&plan),
        ["solution control", "solution big", "solution rival"]
    );
}
