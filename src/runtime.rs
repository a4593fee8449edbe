//! Joins the engine's runtime to this process: its signals, its log and its terminal.

use std::sync::Arc;

use anyhow::Result;
use evalctl_engine::plan::Plan;
use evalctl_engine::run::{Event, Interrupt, Observer, RuntimeOptions};
use evalctl_report as report;

use super::Output;

/// It takes over the process's signals, so call it once, when the work is about to start.
pub fn options(consent: &[String], observer: Observer) -> Result<RuntimeOptions> {
    Ok(RuntimeOptions {
        consent: consent.to_vec(),
        observer,
        interrupt: Interrupt::on_signals()?,
        summarize: report::summary_markdown,
    })
}

/// Keeps the plan's keys and secrets out of what `-v` prints.
pub fn hide_secrets_from_log(plan: &Plan) -> Result<()> {
    super::logging::redact_with(plan.grants()?.redactor.clone());
    Ok(())
}

/// Tells of images being built and of warnings, and of no attempt.
pub fn slow_steps(output: Output) -> Observer {
    Arc::new(move |event| match event {
        Event::Preparing(step) => output.note(step),
        Event::Warning(warning) => output.warn(warning),
        _ => {}
    })
}
