//! Where a command's words go: results to standard output, all else to standard error.

use std::io::{self, Write};

use anyhow::Result;
use console::style;
use evalctl_base::error::Error;
use serde::Serialize;

/// How the caller wants to be spoken to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    /// Standard output holds one JSON document, and nothing else.
    pub json: bool,
    /// How many times `-v` was given.
    pub verbosity: u8,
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
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        // An agent pays for every token of indentation.
        let written = if evalctl_report::caller_is_agent() {
            serde_json::to_writer(&mut stdout, value)
        } else {
            serde_json::to_writer_pretty(&mut stdout, value)
        };
        let written = written.map_err(io::Error::from);
        forgive_closed_pipe(
            written
                .and_then(|()| writeln!(stdout))
                .and_then(|()| stdout.flush()),
        )
    }

    /// Prints text, ending it with a newline if it has none.
    pub fn print(&self, text: &str) -> Result<()> {
        let newline = if text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        forgive_closed_pipe(write!(io::stdout().lock(), "{text}{newline}"))
    }

    /// Prints progress or advice, which is no part of the result.
    pub fn note(&self, text: &str) {
        // With standard error gone there is nobody left to tell.
        let _ = writeln!(io::stderr().lock(), "{text}");
    }

    pub fn warn(&self, text: &str) {
        self.note(&format!(
            "{} {text}",
            style("warning:").yellow().bold().for_stderr()
        ));
    }

    /// Reports the error that ended a command.
    pub fn fail(&self, error: &Error) {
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

/// A reader such as `head` may stop early, and that is no failure of ours.
fn forgive_closed_pipe(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
