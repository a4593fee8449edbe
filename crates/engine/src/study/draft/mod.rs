//! Has a model write evals for a skill, a rule file or an MCP server, and keeps those that hold up.

mod case;

use std::path::{Path, PathBuf};

use anyhow::Result;
use case::{Draft, Drafts};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::cut_middle;
use evalctl_base::trust::Trust;
use evalctl_gateway::model::Question;
use evalctl_record::Outcome;
use evalctl_record::store::Store;
use evalctl_spec::scaffold::{Scaffold, new_project, quoted, slug};
use evalctl_spec::{self as spec, CONFIG_FILE, Environment, Filter, Loaded, Project, SandboxKind};
use serde::Serialize;

use super::ask::ask_model;
use super::servers;
use super::verify::{Trial, Verification, Verified, VerifyOptions};
use crate::plan::PlanOptions;
use crate::run::{Event, RuntimeOptions};

const SUBJECT_BYTES: usize = 60_000;
const MOST_CASES: usize = 20;

pub struct Drafting {
    pub project: Project,
    /// The real path of the skill's folder, the rule file or the MCP file.
    pub subject: PathBuf,
    /// As `provider/model`.
    pub model: String,
    pub sandbox: Option<SandboxKind>,
    pub jobs: Option<usize>,
    pub trust: Trust,
}

#[derive(Default, Serialize)]
pub struct Drafted {
    /// The evals, from the project's root.
    pub evals: Vec<String>,
    pub written: Vec<String>,
    /// Each case or criterion that was left out, with the reason.
    pub dropped: Vec<String>,
}

impl Drafting {
    pub async fn run(mut self, options: RuntimeOptions) -> Result<Drafted> {
        let name = slug(
            &self
                .subject
                .file_name()
                .unwrap_or_default()
                .to_string_lossy(),
        );
        let folder = format!("evals/{name}");
        if self.project.root.join(&folder).exists() {
            let error = Error::new(
                Code::Usage,
                format!("{folder} exists already, so nothing was written"),
            );
            return Err(error.hint("edit it, or move it away first").into());
        }
        let mut drafted = Drafted::default();
        if self.project.config.is_none() {
            let more = format!("suite = true\n\n[judge]\nmodel = {}\n", quoted(&self.model));
            self.project = new_project(&self.project.root, "evals", &more)?;
            drafted.written.push(CONFIG_FILE.to_owned());
        }
        // The drafts are tried as deep in the project as they will lie, so that their paths hold.
        let scratch = Store::new(&self.project.root).scratch()?;
        let (environment, text) = Box::pin(self.read_subject(scratch.path(), &options)).await?;

        (options.observer)(Event::Preparing(&format!(
            "Asking {} for cases",
            self.model
        )));
        let Drafts { cases, near_misses } = self.ask(text.clone(), &options).await?;
        let (mut kept, faulty) =
            Box::pin(self.screen(cases, scratch.path(), &options, &mut drafted.dropped)).await?;
        if !faulty.is_empty() {
            let faulty = serde_json::to_string(&faulty)?;
            let again = format!(
                "{text}\n\nThese cases, each with its fault, did not hold. Give only these again, mended:\n{faulty}"
            );
            let mut mended = self
                .ask(again, &options)
                .await
                .map(|it| it.cases)
                .unwrap_or_default();
            mended.retain(|case| kept.iter().all(|own: &Draft| own.prompt != case.prompt));
            kept.extend(
                Box::pin(self.screen(mended, scratch.path(), &options, &mut drafted.dropped))
                    .await?
                    .0,
            );
        }
        for (case, why) in faulty
            .iter()
            .filter(|(case, _)| kept.iter().all(|it| it.name != case.name))
        {
            drafted
                .dropped
                .push(format!("the case `{}`: {why}", case.name));
        }

        let mut scaffold = Scaffold::default();
        for (case, number) in kept.iter().zip(1..) {
            let eval = case.as_eval(
                &format!("{name} {number}: {}", case.name),
                &self.model,
                &self.way_to_subject(),
            );
            scaffold.files.add_file(
                format!("{folder}/{number}-{}.eval.toml", slug(&case.name)),
                eval,
            );
        }
        if let Some(eval) = self.near_misses(&name, near_misses, &environment, scratch.path()) {
            scaffold
                .files
                .add_file(format!("{folder}/near-misses.eval.toml"), eval);
        }
        drafted.evals = scaffold.write(&self.project.root)?;
        drafted.written.extend(drafted.evals.clone());
        Ok(drafted)
    }

    /// From a folder two below the project's root.
    fn way_to_subject(&self) -> String {
        let path = match self.subject.strip_prefix(&self.project.root) {
            Ok(below) => Path::new("../..").join(below),
            Err(_) => self.subject.clone(),
        };
        path.to_string_lossy().replace('\\', "/")
    }

    fn load(&self, eval: &str, scratch: &Path) -> Result<Loaded> {
        let file = scratch.join("draft.eval.toml");
        std::fs::write(&file, eval)?;
        spec::load(
            &[file],
            self.project.config.as_deref(),
            &Filter::default(),
            &self.trust,
        )
    }

    /// The environment that has the subject, and the subject as the model is to read it. A server
    /// is started and asked for its tools.
    async fn read_subject(
        &self,
        scratch: &Path,
        options: &RuntimeOptions,
    ) -> Result<(Environment, String)> {
        let probe = format!(
            "prompt = 'Look.'\nsolution = 'true'\nchecks = [{{ run = 'true' }}]\nvariants.with.try = {}",
            quoted(&self.way_to_subject())
        );
        let loaded = self.load(&probe, scratch)?;
        let environment = loaded.evals[0].variants[0].clone();
        let mut text = String::new();
        for rule in &environment.rules {
            text += &format!("The rule file {}:\n{}\n", rule.name, rule.text);
        }
        for skill in &environment.skills {
            text += &format!(
                "The skill {}, for use as follows: {}\n{}\n",
                skill.name, skill.description, skill.body
            );
        }
        if !environment.mcp.is_empty() {
            let plan_options = PlanOptions {
                sandbox: self.sandbox,
                trust: self.trust.clone(),
                ..PlanOptions::default()
            };
            let listing =
                servers::definitions(&loaded.project, &environment, &plan_options, options);
            for (name, definitions) in listing.await? {
                text += &format!("The MCP server {name}:\n{definitions}\n");
            }
        }
        Ok((environment, cut_middle(&text, SUBJECT_BYTES)))
    }

    async fn ask(&self, text: String, options: &RuntimeOptions) -> Result<Drafts> {
        let question = Question {
            system: case::RULES.to_owned(),
            text,
            schema: Some(case::reply_schema()),
            images: Vec::new(),
        };
        let asked = ask_model(
            &self.project,
            &self.model,
            question,
            &options.consent,
            &self.trust,
        );
        let Some(answer) = options.interrupt.unless_interrupted(Box::pin(asked)).await else {
            anyhow::bail!(crate::run::INTERRUPTED);
        };
        let drafts = crate::reply::object(&answer?.text, "a list of cases");
        Ok(drafts.map_err(|why| {
            Error::new(
                Code::Provider,
                format!("{} wrote no cases: {why}", self.model),
            )
        })?)
    }

    /// The cases that hold, without their useless criteria; and the others, each with its fault.
    async fn screen(
        &self,
        cases: Vec<Draft>,
        scratch: &Path,
        options: &RuntimeOptions,
        dropped: &mut Vec<String>,
    ) -> Result<(Vec<Draft>, Vec<(Draft, String)>)> {
        let (mut valid, mut faulty) = (Vec::new(), Vec::new());
        let mut loaded = Loaded {
            project: self.project.clone(),
            ..Loaded::default()
        };
        for (number, mut case) in cases.into_iter().take(MOST_CASES).enumerate() {
            for check in case
                .checks
                .extract_if(.., |check| check.is_given_away_by(&case.prompt))
            {
                dropped.push(format!(
                    "`{}` of `{}`: the prompt gives it away",
                    check.describe(),
                    case.name
                ));
            }
            match self.load(
                &case.as_eval(&number.to_string(), &self.model, &self.way_to_subject()),
                scratch,
            ) {
                Ok(own) => {
                    loaded.evals.extend(own.evals);
                    valid.push(case);
                }
                Err(_) if case.checks.is_empty() => {
                    faulty.push((case, "the prompt gives all its criteria away".into()))
                }
                Err(error) => faulty.push((case, Error::from_any(&error).message)),
            }
        }
        if valid.is_empty() {
            return Ok((valid, faulty));
        }
        let names = Vec::from_iter(loaded.evals.iter().map(|eval| {
            (
                eval.name.clone(),
                Vec::from_iter(eval.checks().map(|check| check.name.clone())),
            )
        }));
        let verify_options = VerifyOptions {
            repeats: 1,
            environment: None,
            strict: false,
            sandbox: self.sandbox,
            jobs: self.jobs,
            trust: self.trust.clone(),
        };
        let summary = Verification::plan(loaded, &verify_options)?
            .run(options.clone())
            .await?;
        anyhow::ensure!(
            options.interrupt.exit_code().is_none(),
            crate::run::INTERRUPTED
        );
        let mut kept = Vec::new();
        for (mut case, (eval, checks)) in valid.into_iter().zip(names) {
            let verified = summary.cases.iter().find(|it| it.eval == eval);
            match verified.and_then(|it| fault_of(&mut case, &checks, it, dropped)) {
                Some(fault) => faulty.push((case, fault)),
                None => kept.push(case),
            }
        }
        Ok((kept, faulty))
    }

    fn near_misses(
        &self,
        name: &str,
        mut prompts: Vec<String>,
        environment: &Environment,
        scratch: &Path,
    ) -> Option<String> {
        let skills = Vec::from_iter(environment.skills.iter().map(|it| it.name.clone()));
        let servers = Vec::from_iter(environment.mcp.iter().map(|it| it.name.clone()));
        prompts.retain(|prompt| !prompt.trim().is_empty());
        let name = format!("{name}: near misses");
        let eval = case::near_misses(
            &name,
            &self.model,
            &self.way_to_subject(),
            &prompts,
            [&skills, &servers],
        );
        (!prompts.is_empty() && self.load(&eval, scratch).is_ok()).then_some(eval)
    }
}

/// Drops the criteria that pass with no work, and says what else is wrong. `names` are those of the
/// case's checks, in order.
fn fault_of(
    case: &mut Draft,
    names: &[String],
    verified: &Verified,
    dropped: &mut Vec<String>,
) -> Option<String> {
    // A case that only a judge or an agent can grade has no trials.
    if verified.trials.is_empty() {
        return None;
    }
    let idle = verified
        .trials
        .iter()
        .filter(|tried| tried.trial == Trial::Nothing);
    let passed = Vec::from_iter(
        idle.flat_map(|tried| &tried.checks)
            .filter(|it| it.outcome == Outcome::Pass),
    );
    let mut names = names.iter();
    let passes_idly = |_: &mut _| {
        names
            .next()
            .is_some_and(|name| passed.iter().any(|it| it.name == *name))
    };
    for check in case.checks.extract_if(.., passes_idly) {
        dropped.push(format!(
            "`{}` of `{}`: it passes with no work",
            check.describe(),
            case.name
        ));
    }
    if case.checks.is_empty() {
        return Some("all its criteria pass with no work".into());
    }
    let has_solution = verified
        .trials
        .iter()
        .any(|tried| tried.trial == Trial::Solution);
    let others = verified
        .findings
        .iter()
        .filter(|finding| finding.kind != "nothing-passes");
    let mut faults = verified
        .errors
        .iter()
        .cloned()
        .chain(others.map(|it| it.message.clone()));
    faults
        .next()
        .or((!has_solution).then(|| "it has no solution".into()))
}
