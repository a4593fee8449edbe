//! `evalctl rescore`.

use std::path::PathBuf;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::plural;
use evalctl_engine::study::rescore::Rescore;
use evalctl_record::store::{Store, short_id};
use evalctl_report::{self as report, View};
use evalctl_spec::{self as spec, Budget};

use super::flags::{CheckingFlags, dollars};
use super::{Context, runtime};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's id, a unique start of one, or `latest`
    run: String,
    /// Where its evals are today [default: where they were]
    paths: Vec<PathBuf>,
    /// Call no model: judge checks and questions keep their earlier answers
    #[arg(long)]
    no_judge: bool,
    /// Use this judge instead of the one in evalctl.toml
    #[arg(long, value_name = "PROVIDER/MODEL", conflicts_with = "no_judge")]
    judge: Option<String>,
    /// The most that the judge may cost
    #[arg(long, value_name = "USD", value_parser = dollars, conflicts_with = "no_judge")]
    budget_usd: Option<f64>,
    #[command(flatten)]
    checking: CheckingFlags,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let output = context.output;
    let store = Store::new(spec::load_project(&args.paths, context.config.as_deref())?.root);
    let warn = |warning: &str| output.warn(warning);
    let (mut stored, mut earlier) = store.find(&args.run, &warn)?;
    if let Some(study) = &earlier.study {
        let command = study.kind.command();
        let error = Error::new(
            Code::Usage,
            format!(
                "this run is a step of `evalctl {command}`, whose later steps followed from its grades"
            ),
        );
        return Err(error
            .hint(format!(
                "run `evalctl {command}` again with --reuse, which grades stored work anew"
            ))
            .into());
    }
    // A rescore that stopped short replaced nothing, so the next one starts from its original.
    if !earlier.is_result()
        && !earlier.rehearsal
        && let Some(original) = &earlier.rescored_from
    {
        (stored, earlier) = store.find(original, &warn)?;
    }
    let rescore = Rescore {
        stored,
        earlier,
        paths: args.paths,
        config: context.config.clone(),
        keep_judge: args.no_judge,
        judge: args.judge,
        budget: Budget {
            usd: args.budget_usd,
            ..Budget::default()
        },
        sandbox: args.checking.sandbox(),
        jobs: args.checking.jobs,
        trust: context.trust.clone(),
    };
    let plan = rescore.plan(&store)?;
    runtime::hide_secrets_from_log(&plan)?;

    let earlier = &rescore.earlier;
    output.note(&format!(
        "Grading {} of run {} again",
        plural(earlier.attempts.len(), "attempt"),
        short_id(&earlier.run_id)
    ));
    let options = runtime::options(&args.checking.consent, runtime::slow_steps(output))?;
    let record = Box::pin(rescore.run(plan, &store, options)).await?.record;

    let changed = record
        .attempts
        .iter()
        .zip(&earlier.attempts)
        .filter(|(now, then)| now.outcome != then.outcome);
    output.note(&format!(
        "The outcome of {} changed",
        plural(changed.count(), "attempt")
    ));
    output.result(&record, || report::results(&record, View::stdout()))?;
    Ok(record.exit_code)
}
