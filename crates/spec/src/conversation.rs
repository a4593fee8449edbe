//! Who else speaks in a case: a simulated user, and a conversation that came before.

use evalctl_base::tree::Tree;
use serde::Serialize;

use crate::{Location, hash};

/// Answers the agent after the case's last prompt.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SimulatedUser {
    /// The facts that only it has.
    pub knows: Option<String>,
    /// As `provider/model`. With neither this nor a command, the judge's model plays it.
    pub model: Option<String>,
    /// A shell command. Words that name files of the project start with [`crate::FILES_DIR`].
    pub command: Option<String>,
    /// The command's files.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
    /// The most messages that it sends.
    pub max_turns: u32,
    #[serde(skip)]
    pub at: Location,
}

impl SimulatedUser {
    pub const DEFAULT_MAX_TURNS: u32 = 4;
}

/// A saved conversation, of which a prompt is the next turn.
#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    /// The file, in the format of Claude Code's sessions.
    pub saved: String,
    /// Its messages as plain text, for an agent that cannot read that format.
    #[serde(skip)]
    pub text: String,
}
