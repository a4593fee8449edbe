//! One `run` over several projects. Each has its own settings and record, and they share the budget
//! that the flags give.

use std::time::Duration;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_record::{Record, RunState};

use super::flags::RunFlags;
use super::{Args, Planned, make_plan, run_project};
use crate::Context;
use crate::projects::{Part, Results, chose_nothing};

/// Their documents cannot stand one after another.
const FOR_ONE_RUN: [&str; 3] = ["junit", "slack", "html"];

pub async fn run(args: &Args, parts: Vec<Part>, context: &Context) -> Result<u8> {
    let args_for = |part: &Part, flags: &RunFlags| Args {
        flags: RunFlags {
            paths: part.paths.clone(),
            ..flags.clone()
        },
        ..args.clone()
    };
    let template = args.template.as_deref().unwrap_or_default();
    if let Some(name) = &args.resume {
        let root = context.store_holding(name)?.root().to_owned();
        let holds_it = |part: &&Part| part.context.store().is_ok_and(|store| store.root() == root);
        let part = parts.iter().find(holds_it);
        return Ok(
            run_project(args, part.map_or(context, |part| &part.context))
                .await?
                .0,
        );
    }
    if FOR_ONE_RUN.contains(&template) {
        if let [only] = &parts[..] {
            return Ok(run_project(&args_for(only, &args.flags), &only.context)
                .await?
                .0);
        }
        let message = format!("`{template}` shows one project's run, and there are several");
        let hint = format!(
            "run them without it, and then `evalctl report --config PROJECT --template {template}`"
        );
        return Err(Error::new(Code::Usage, message).hint(hint).into());
    }

    // A mistake in the last project must show before the first is paid for.
    for part in &parts {
        match make_plan(&args_for(part, &args.flags), &part.context) {
            Ok(Planned::Run { plan, .. }) if !args.dry_run => {
                plan.require_permission(&args.consent)?
            }
            Err(error) if !chose_nothing(&error) => {
                context.output.note(&format!("In {}/:", part.name));
                return Err(error);
            }
            _ => {}
        }
    }

    let mut results = Results::new(context.output, template == "github");
    let mut left = Ok(args.flags.clone());
    for part in &parts {
        let one = async |context: &Context| {
            let flags = left.clone().map_err(|why: &str| {
                Error::new(Code::Usage, format!("it was not run, since {why}"))
            })?;
            let (exit_code, record) = run_project(&args_for(part, &flags), context).await?;
            if let Some(record) = record {
                left = what_is_left(flags, &record);
            }
            Ok(exit_code)
        };
        results.add(part, one).await;
    }
    results.finish()
}

/// The flags for the next project, or why there is to be none.
fn what_is_left(mut flags: RunFlags, record: &Record) -> Result<RunFlags, &'static str> {
    if record.state != RunState::Finished {
        return Err("the run was interrupted");
    }
    if flags.fail_fast && record.exit_code != 0 {
        return Err("an earlier project failed");
    }
    let usage = record.usage.unwrap_or(evalctl_record::Usage::ZERO);
    let tries = record.attempts.iter().chain(&record.retried);
    let started = tries
        .filter(|it| it.started.is_some() && it.reused_from.is_none())
        .count();
    let time = Duration::try_from_secs_f64(record.duration_seconds).unwrap_or_default();
    flags.shared.budget_attempts = flags
        .shared
        .budget_attempts
        .map(|most| most.saturating_sub(started as u64));
    flags.shared.budget_tokens = flags
        .shared
        .budget_tokens
        .map(|most| most.saturating_sub(usage.tokens()));
    flags.shared.budget_time = flags
        .shared
        .budget_time
        .map(|most| most.saturating_sub(time));
    // A cost that is unknown may have been all of it.
    let usd = if usage.tokens() == 0 {
        Some(0.0)
    } else {
        usage.usd
    };
    flags.shared.budget_usd = flags
        .shared
        .budget_usd
        .map(|most| most - usd.unwrap_or(most));
    let is_spent = [flags.shared.budget_attempts, flags.shared.budget_tokens].contains(&Some(0))
        || flags.shared.budget_time == Some(Duration::ZERO)
        || flags.shared.budget_usd.is_some_and(|usd| usd <= 0.0);
    if is_spent {
        Err("the budget is spent")
    } else {
        Ok(flags)
    }
}
