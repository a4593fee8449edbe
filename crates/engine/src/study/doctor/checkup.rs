//! Rehearses one agent on a built-in eval, and says what worked.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use evalctl_gateway::model::Providers;
use evalctl_record::store::Store;
use evalctl_record::{Attempt, ExposureKind, Fact, Outcome};
use evalctl_spec::{self as spec, Eval, HarnessChoice, Loaded, Project};

use super::{DoctorFinding, Status};
use crate::harness::{Abilities, Catalog, Harness};
use crate::plan::{self, Mode, PlanOptions};
use crate::run::{Runtime, RuntimeOptions};

const SKILL: &str = "---\nname: checkup-notes\ndescription: Use when leaving a note about a checkup.\n---\n\
                     Write each note on a line of its own, oldest first.\n";
const FIRST_TURN: &str = r#"
[[turns]]
prompt = "Leave a note."
solution = { files = { "notes.txt" = "one\n" }, reply = "Noted." }
checks = [
    { name = "shell tool", file = "notes.txt", advisory = true },
    { name = "final message", reply = { equals = "Noted." }, advisory = true },
    { name = "start", run = "true" },
]
"#;
const SECOND_TURN: &str = r#"
[[turns]]
prompt = "Leave another."
solution = { run = "echo two >> notes.txt", reply = "Noted again." }
checks = [{ name = "second turn", reply = { equals = "Noted again." } }]
"#;
const FIX: &str = "compare the harness file with docs/harness-files.md; -vv shows each step";

pub async fn check(
    mut choice: HarnessChoice,
    project: &Project,
    given: &PlanOptions,
    runtime_options: RuntimeOptions,
) -> Result<Vec<DoctorFinding>> {
    let catalog = Catalog::load(project)?;
    choice.model = choice.model.or_else(|| {
        catalog
            .get(&choice.agent)?
            .rehearsal_model()
            .map(str::to_owned)
    });
    let harness = catalog.resolve(&choice, &Providers::of(project)?)?;
    let abilities = harness.agent().abilities();
    if !abilities.rehearsal && !harness.providers().is_empty() {
        let detail = format!("the scripted model cannot drive {choice}, so it was not tried");
        let fix = Some("run an eval on it with --runs 1".into());
        return Ok(vec![DoctorFinding {
            name: "agent".into(),
            status: Status::Warning,
            detail,
            fix,
        }]);
    }
    Ok(
        match rehearse(choice, &harness, project, given, runtime_options).await {
            Ok(attempt) => findings(&harness, abilities, &attempt),
            Err(error) => vec![DoctorFinding::problem("agent", &error, FIX)],
        },
    )
}

async fn rehearse(
    choice: HarnessChoice,
    harness: &Harness,
    project: &Project,
    given: &PlanOptions,
    runtime_options: RuntimeOptions,
) -> Result<Attempt> {
    let folder = tempfile::tempdir()?;
    let evals = vec![eval(harness.agent().abilities(), folder.path())?];
    // The project lends its harnesses, providers and engine, but not its settings or budgets.
    let project = Project {
        budget: Default::default(),
        settings: Default::default(),
        ..project.clone()
    };
    let options = PlanOptions {
        mode: if harness.providers().is_empty() {
            Mode::Live
        } else {
            Mode::Rehearsal
        },
        harnesses: vec![choice],
        sandbox: given.sandbox,
        trust: given.trust.clone(),
        retries: Some(0),
        ..PlanOptions::default()
    };
    let plan = Arc::new(plan::make_plan(
        Loaded {
            project,
            evals,
            ..Loaded::default()
        },
        &options,
    )?);
    let store = Store::new(folder.path());
    let run = async |runtime: &Runtime| runtime.run(plan.clone(), &store, None).await;
    let mut finished = Runtime::with(&plan, runtime_options, run).await?;
    finished.record.attempts.pop().context("no attempt ran")
}

/// Asks of the agent all that it claims to take.
fn eval(abilities: Abilities, folder: &Path) -> Result<Eval> {
    for (path, content) in [
        ("checkup-notes/SKILL.md", SKILL),
        ("server/main.py", include_str!("checkup_server.py")),
    ] {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, content)?;
    }
    let parts = [
        (true, "name = 'checkup'\ntimeout = '3m'\n[environment]\n"),
        (
            abilities.rules,
            "rules = ['Keep every note shorter than a lighthouse is tall.']\n",
        ),
        (abilities.skills, "skills = ['checkup-notes']\n"),
        (
            abilities.mcp,
            "mcp.checkup = { command = 'python3', args = ['server/main.py'] }\n",
        ),
        (true, FIRST_TURN),
        (abilities.turns && abilities.rehearsal, SECOND_TURN),
    ];
    let text: String = parts
        .iter()
        .filter(|(is_wanted, _)| *is_wanted)
        .map(|(_, part)| *part)
        .collect();
    spec::parse_eval(&text, folder)
}

fn findings(harness: &Harness, abilities: Abilities, attempt: &Attempt) -> Vec<DoctorFinding> {
    let version = harness
        .agent()
        .version()
        .map(|version| format!(" {version}"))
        .unwrap_or_default();
    let has_run =
        attempt.outcome.is_scored() && attempt.stop == Some(evalctl_record::Stop::Finished);
    let detail = if has_run {
        format!("{}{version} runs", harness.agent().name())
    } else {
        attempt.reason.clone()
    };
    let mut findings = vec![finding("agent", has_run, detail)];
    if !abilities.rehearsal || attempt.turns.is_empty() {
        return findings;
    }
    for check in attempt.checks.iter().filter(|check| check.name != "start") {
        let works = check.outcome == Outcome::Pass;
        findings.push(finding(
            &check.name,
            works,
            if works {
                "works".into()
            } else {
                check.message.clone()
            },
        ));
    }
    if let Some(calls) = attempt.tool_calls() {
        findings.push(finding(
            "transcript",
            calls > 0,
            format!("{calls} tool calls were reported"),
        ));
    }
    let tokens = attempt.usage.map_or(0, |usage| usage.tokens());
    findings.push(finding(
        "tokens",
        tokens > 0,
        format!("the gateway counted {tokens}"),
    ));
    for item in &attempt.exposure {
        let (name, works, detail) = match (item.kind, item.offered, item.used) {
            (ExposureKind::Command | ExposureKind::Subagent | ExposureKind::Hook, ..) => continue,
            (ExposureKind::Rule, offered, _) => {
                ("rules", offered == Fact::Yes, seen(offered).into())
            }
            (ExposureKind::Skill, Fact::Yes, Fact::Yes) => {
                ("skills", true, format!("{}, and loaded", seen(Fact::Yes)))
            }
            (ExposureKind::Skill, offered, _) => (
                "skills",
                false,
                format!("{}, and not loaded", seen(offered)),
            ),
            (ExposureKind::Mcp, offered, _) => (
                "MCP",
                offered != Fact::No,
                format!("started, and {}", seen(offered)),
            ),
        };
        findings.push(finding(name, works, detail));
    }
    findings
}

fn finding(name: &str, works: bool, detail: String) -> DoctorFinding {
    if works {
        return DoctorFinding::ok(name, detail);
    }
    DoctorFinding {
        name: name.into(),
        status: Status::Problem,
        detail,
        fix: Some(FIX.into()),
    }
}

fn seen(offered: Fact) -> &'static str {
    match offered {
        Fact::Yes => "offered to the model",
        Fact::No => "not offered to the model",
        Fact::Unknown => "not known to be offered to the model",
    }
}
