//! `-v` and `-vv`: this crate's log lines on standard error, without secrets or escapes.

use std::sync::{LazyLock, OnceLock};

use evalctl_gateway::model::Redactor;
use evalctl_report::text::clean;
use indicatif::MultiProgress;
use log::{LevelFilter, Log, Metadata, Record};

use super::Output;

static REDACTOR: OnceLock<Redactor> = OnceLock::new();

struct Logger;

pub fn start(verbosity: u8) {
    log::set_max_level(
        [LevelFilter::Warn, LevelFilter::Info, LevelFilter::Debug][usize::from(verbosity.min(2))],
    );
    // This fails only when a logger is set already.
    let _ = log::set_logger(&Logger);
}

/// From now on, these secrets are kept out of the log, and of all else on standard error.
pub fn redact_with(redactor: Redactor) {
    REDACTOR.get_or_init(|| redactor);
}

pub fn redact(text: &str) -> String {
    match REDACTOR.get() {
        Some(redactor) => redactor.redact(text).into_owned(),
        None => text.to_owned(),
    }
}

/// The process's progress bars, which log lines must step around.
pub fn bars() -> &'static MultiProgress {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    &BARS
}

impl Log for Logger {
    /// Other crates log whole requests, headers included.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let message = clean(&redact(&record.args().to_string()));
            let level = record.level().as_str().to_lowercase();
            bars().suspend(|| Output::default().note(&format!("{level}: {}", message.trim_end())));
        }
    }

    fn flush(&self) {}
}
