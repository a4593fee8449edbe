//! The rule that a project's files alone reach nothing past the sandbox.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use crate::error::{Code, Error};
use crate::folders::settings_file;
use crate::settings::{TrustedProject, UserSettings};

/// One thing that a project wants to do beyond its sandbox, in words that follow "it may".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Ask(String);

impl Ask {
    /// The project wrote a part of the text, and must not be able to repaint the question with it.
    pub fn new(words: impl AsRef<str>) -> Self {
        let mut shown = String::new();
        for character in words.as_ref().chars() {
            if matches!(character, '\\' | '"' | '\'') {
                shown.push(character);
            } else {
                shown.extend(character.escape_debug());
            }
        }
        Self(shown)
    }

    pub fn to_run_on_host() -> Self {
        Self::new("run commands on this machine, as you")
    }

    pub fn to_read(path: &Path) -> Self {
        Self::new(format!("read {}, outside the project", path.display()))
    }

    pub fn to_reach(host: &str) -> Self {
        Self::new(format!(
            "reach {host}, on this machine or its private network"
        ))
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Puts a question to the user, and gives whether the answer was yes.
pub type Confirm = fn(&str) -> bool;

/// The user's say. By default it is only what their settings hold. Clones share all answers.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    is_given: bool,
    confirm: Option<Confirm>,
    agreed: Arc<Mutex<BTreeSet<(PathBuf, Ask)>>>,
}

impl Trust {
    /// For `--trust`: every project may do all that it asks.
    pub fn given() -> Self {
        Self {
            is_given: true,
            ..Self::default()
        }
    }

    /// For a terminal: what the settings do not allow is asked, and a yes is kept in them.
    pub fn asking(confirm: Confirm) -> Self {
        Self {
            confirm: Some(confirm),
            ..Self::default()
        }
    }

    pub fn is_given(&self) -> bool {
        self.is_given
    }

    /// Whether an earlier [`Self::require`] has let this through.
    pub fn has_agreed(&self, project: &Path, ask: &Ask) -> bool {
        self.is_given || self.agreed().contains(&(project.to_owned(), ask.clone()))
    }

    /// Those of `asks` that the user has yet to agree to.
    pub fn missing(&self, project: &Path, asks: &[Ask]) -> Result<Vec<Ask>, Error> {
        let mut missing = asks.to_vec();
        missing.retain(|ask| !self.has_agreed(project, ask));
        if !missing.is_empty() {
            let mut trusted = UserSettings::load()?.trust;
            trusted.retain(|entry| entry.project == project);
            missing.retain(|ask| !trusted.iter().any(|entry| entry.may.contains(&ask.0)));
        }
        Ok(missing)
    }

    /// Fails unless the user has let the project at this root do each of `asks`.
    pub fn require(&self, project: &Path, asks: &[Ask]) -> Result<(), Error> {
        let missing = self.missing(project, asks)?;
        if !missing.is_empty() {
            let question = format!(
                "The project at {project:?} wants to:{}\nAllow that?",
                listed(&missing)
            );
            if !self.confirm.is_some_and(|confirm| confirm(&question)) {
                return Err(refusal(&missing));
            }
            remember(project, missing)?;
        }
        let agreed = asks.iter().map(|ask| (project.to_owned(), ask.clone()));
        self.agreed().extend(agreed);
        Ok(())
    }

    fn agreed(&self) -> MutexGuard<'_, BTreeSet<(PathBuf, Ask)>> {
        self.agreed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn remember(project: &Path, asks: Vec<Ask>) -> Result<(), Error> {
    let Some(path) = settings_file() else {
        return Ok(());
    };
    let entry = TrustedProject {
        project: project.to_owned(),
        may: asks.into_iter().map(|ask| ask.0).collect(),
    };
    entry.append_to(&path).map_err(|error| {
        let message = format!("cannot keep your answer in {}: {error:#}", path.display());
        Error::new(Code::System, message).hint("mend that file, or pass --trust")
    })
}

fn listed(asks: &[Ask]) -> String {
    asks.iter().map(|ask| format!("\n  - {ask}")).collect()
}

/// The error for a project that may not yet do these.
pub fn refusal(asks: &[Ask]) -> Error {
    let mut hint = "if you trust it, pass --trust, or in CI set EVALCTL_TRUST=1".to_owned();
    if asks.contains(&Ask::to_run_on_host()) {
        hint +=
            "; --sandbox docker keeps it off this machine, and --sandbox local allows only that";
    }
    let message = format!("this project is not trusted, and wants to:{}", listed(asks));
    Error::new(Code::NeedsTrust, message).hint(hint)
}
