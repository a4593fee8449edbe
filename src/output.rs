//! Where a command's words go: results to standard output, all else to standard error.

use std::io::{self, Write};

use anyhow::Result;
use console::style;
use evalctl_base::error::Error;
use evalctl_base::secrets;
use evalctl_report::text::{clean, for_log, json_for_log};
use evalctl_spec::LeftOut;
use serde::Serialize;

use crate::logging;

/// How the caller wants to be spoken to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    /// Standard output holds one JSON document, and nothing else.
    pub json: bool,
    /// How many times `-v` was given.
    pub verbosity: u8,
    /// Where results go in place of standard output, when they are part of a larger one.
    pub collected: Option<&'static std::sync::Mutex<String>>,
}

impl Output {
    /// Prints a command's result: `value` under `--json`, else the text.
    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json {
            self.print_json(value)
        } else {
            self.print(&text())
        }
    }

    pub fn print_json(&self, value: &impl Serialize) -> Result<()> {
        // An agent pays for every token of indentation.
        let json = if evalctl_report::caller_is_agent() {
            serde_json::to_string(value)?
        } else {
            serde_json::to_string_pretty(value)?
        };
        self.print(&json_for_log(&json))
    }

    /// Prints text, ending it with a newline if it has none.
    pub fn print(&self, text: &str) -> Result<()> {
        let newline = if text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        if let Some(mut collected) = self.collected.and_then(|it| it.lock().ok()) {
            *collected += &format!("{text}{newline}");
            return Ok(());
        }
        forgive_closed_pipe(write!(io::stdout().lock(), "{text}{newline}"))
    }

    /// Prints progress or advice, which is no part of the result.
    pub fn note(&self, text: &str) {
        // With standard error gone there is nobody left to tell.
        let _ = writeln!(io::stderr().lock(), "{}", for_log(&logging::redact(text)));
    }

    pub fn warn(&self, text: &str) {
        self.note(&format!(
            "{} {}",
            style("warning:").yellow().bold().for_stderr(),
            without_secrets(text)
        ));
    }

    pub fn warn_of_left_out(&self, left_out: &[LeftOut]) {
        for LeftOut { name, reason, .. } in left_out {
            self.warn(&clean(&format!("{name} is left out: {reason}")));
        }
    }

    /// Reports the error that ended a command.
    pub fn fail(&self, error: &Error) {
        let error = Error {
            message: without_secrets(&error.message),
            hint: error.hint.as_deref().map(without_secrets),
            ..error.clone()
        };
        // Problems in files come already laid out, each under its own "error:".
        let label = if error.message.starts_with("error") {
            String::new()
        } else {
            format!("{} ", style("error:").red().bold().for_stderr())
        };
        self.note(&format!("{label}{}", error.message.trim_end()));
        if let Some(hint) = &error.hint {
            self.note(&format!(
                "{} {hint}",
                style("hint:").cyan().bold().for_stderr()
            ));
        }
        if self.json {
            let _ = self.print_json(
                &serde_json::json!({ "verdict": "ERROR", "exit_code": 2, "error": error }),
            );
        }
    }
}

fn without_secrets(text: &str) -> String {
    secrets::hide(&logging::redact(text))
}

/// A reader such as `head` may stop early, and that is no failure of ours.
fn forgive_closed_pipe(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
