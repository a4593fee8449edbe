//! `evalctl analyze`: one model call over a run's facts, with every claim checked.

use anyhow::Result;
use clap::CommandFactory;
use evalctl_base::error::{Code, Error};
use evalctl_base::trust::Trust;
use evalctl_engine::plan::Plan;
use evalctl_engine::study::ask::ask_model;
use evalctl_gateway::model::Question;
use evalctl_record::store::{LATEST, Store, StoredRun};
use evalctl_record::{Analysis, FORMAT, Record, RunState, Usage};
use evalctl_report::View;
use evalctl_report::analysis::{self, Digest};
use evalctl_spec::{self as spec, Filter, Project};

use super::{Cli, Context, Output};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's id, a unique start of it, or `latest`
    #[arg(default_value = LATEST)]
    run: String,
    /// The model to ask [default: `analysis.model`, else `judge.model`]
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// Store the analysis beside the record
    #[arg(long)]
    save: bool,
    /// Print the facts that the model would get, and call none
    #[arg(long, conflicts_with_all = ["model", "save", "consent"])]
    context: bool,
    /// Let a key go to a provider that the project's files name
    #[arg(long, value_name = "VARIABLE=HOST")]
    consent: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let output = context.output;
    let (run, record) = context
        .store()?
        .find(&args.run, &|warning| output.warn(warning))?;
    if args.context {
        let digest = Digest::of(&record);
        output.result(&digest, || digest.text())?;
        return Ok(0);
    }
    let project = spec::load_project(&[], context.config.as_deref())?;
    let model =
        args.model.as_ref().or(project.analysis.model.as_ref()).or(project.judge.model.as_ref()).ok_or_else(|| {
            Error::new(Code::Usage, "no model is set for analysis").hint(
                "pass --model PROVIDER/MODEL, or set `model` under [analysis] in evalctl.toml; --context needs none",
            )
        })?;
    let analysis = ask(&project, model, &record, &args.consent, &context.trust).await?;
    // Printed first: it has been paid for, whether or not it can be saved.
    output.result(&analysis, || analysis::render(&analysis, View::stdout()))?;
    if args.save {
        match run.save_analysis(&analysis) {
            Ok(files) => files
                .iter()
                .for_each(|file| output.note(&format!("Saved {}", file.display()))),
            Err(error) => {
                Output {
                    json: false,
                    ..output
                }
                .fail(&Error::from_any(&error));
                return Ok(2);
            }
        }
    }
    Ok(0)
}

/// With `analysis.model` set, a few checked sentences on a run that has just ended. A failure is
/// only a warning.
pub async fn after_run(
    plan: &Plan,
    run: &StoredRun,
    record: &Record,
    consent: &[String],
    output: Output,
) -> Option<Analysis> {
    let is_result = !record.rehearsal
        && record.state == RunState::Finished
        && record.passed + record.failed > 0;
    if !is_result {
        return None;
    }
    let model = plan.project.analysis.model.as_ref()?;
    let budget = record.settings.budget;
    let spent = record.usage.unwrap_or(Usage::ZERO);
    if budget
        .usd
        .is_some_and(|most| spent.usd.is_none_or(|usd| usd >= most))
        || budget.tokens.is_some_and(|most| spent.tokens() >= most)
    {
        output.warn("there is no analysis, because the run's budget is spent");
        return None;
    }
    let warn = |error: &anyhow::Error| output.warn(&format!("the analysis failed: {error:#}"));
    let analysis = ask(&plan.project, model, record, consent, &plan.trust)
        .await
        .inspect_err(warn)
        .ok()?;
    let _ = run.save_analysis(&analysis).inspect_err(warn);
    Some(analysis)
}

async fn ask(
    project: &Project,
    model: &str,
    record: &Record,
    consent: &[String],
    trust: &Trust,
) -> Result<Analysis> {
    let digest = Digest::of(record);
    let question = Question {
        system: analysis::INSTRUCTIONS.into(),
        text: digest.text(),
        schema: Some(analysis::reply_schema()),
        ..Question::default()
    };
    let reply = ask_model(project, model, question, consent, trust).await?;
    let store = Store::new(&project.root);
    let (claims, dropped) = analysis::audit(&reply.text, &digest, record, &|words| {
        check_command(words, &store, record)
    })?;

    Ok(Analysis {
        format: FORMAT,
        run_id: record.run_id.clone(),
        timestamp: jiff::Timestamp::now(),
        model: model.to_owned(),
        claims,
        dropped,
        usage: reply.usage,
        results: Some(Analysis::hash_of_results(record)),
    })
}

/// The command must parse, and the runs, attempts, evals and environments that it names must exist.
fn check_command(words: &[String], store: &Store, record: &Record) -> Result<(), String> {
    let matches = Cli::command()
        .try_get_matches_from(words)
        .map_err(|error| error.kind().to_string())?;
    // Only the user can agree to what a project may do, or to publishing a credential.
    if words
        .iter()
        .any(|word| word == "--trust" || word == "--allow-credentials")
    {
        return Err("only the user may give that flag".into());
    }
    let Some((_, matches)) = matches.subcommand() else {
        return Ok(());
    };
    let given = |id: &str| -> Vec<String> {
        let values = matches.try_get_raw(id).ok().flatten().into_iter().flatten();
        values
            .map(|value| value.to_string_lossy().into_owned())
            .collect()
    };
    let is_run = |name: &str| name == LATEST || store.named(name).is_ok();
    let is_attempt = |id: &str| {
        record
            .attempts
            .iter()
            .any(|attempt| attempt.id.to_string() == id)
    };
    let is_eval = |name: &str| {
        let filter = Filter {
            names: vec![name.to_owned()],
            ..Filter::default()
        };
        record
            .evals
            .iter()
            .any(|eval| filter.matches(&eval.name, &eval.file, &eval.tags))
    };
    let is_environment = |name: &str| record.cells.iter().any(|cell| cell.environment == name);
    let is_path = |path: &str| store.root().join(path).exists();
    // Only the user can agree to where a key goes.
    let never = |_: &str| false;
    type Exists<'a> = &'a dyn Fn(&str) -> bool;
    let rules: [(&[&str], &str, Exists); 6] = [
        (&["run", "resume", "before", "after"], "run", &is_run),
        (&["attempt"], "attempt", &is_attempt),
        (&["filter", "names"], "eval", &is_eval),
        (&["env"], "environment", &is_environment),
        (&["paths"], "path", &is_path),
        (&["consent"], "consent", &never),
    ];
    for (ids, noun, exists) in rules {
        if ids
            .iter()
            .flat_map(|id| given(id))
            .any(|value| !exists(&value))
        {
            return Err(format!("there is no such {noun}"));
        }
    }
    Ok(())
}
