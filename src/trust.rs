//! Where the user's say comes from: a flag, a variable, or a question at the terminal.

use std::io::{self, IsTerminal, Write};

use evalctl_base::trust::Trust;

use crate::flags::is_in_ci;

/// The variable is read from this process alone, and never from a project's `.env`.
pub fn of_user(flag: bool) -> Trust {
    let by_variable =
        std::env::var("EVALCTL_TRUST").is_ok_and(|value| value == "1" || value == "true");
    if flag || by_variable {
        return Trust::given();
    }
    // An agent or a CI job may have a terminal too, with nobody at it to answer.
    let has_person = io::stdin().is_terminal()
        && io::stderr().is_terminal()
        && !is_in_ci()
        && !evalctl_report::caller_is_agent();
    if has_person {
        Trust::asking(confirm)
    } else {
        Trust::default()
    }
}

fn confirm(question: &str) -> bool {
    let mut answer = String::new();
    let asked =
        write!(io::stderr(), "{question} [y/N] ").and_then(|()| io::stdin().read_line(&mut answer));
    asked.is_ok() && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}
