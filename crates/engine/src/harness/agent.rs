//! One entry of the catalog: an agent, before a model is chosen.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use evalctl_base::text::decode_strictly;
use evalctl_base::tree::{PartsHasher, Tree};
use evalctl_gateway::model::scripted::Dialect;
use evalctl_record::transcript::Event;
use evalctl_spec::CommandHarness;

use super::collector::Collector;
use super::file::{HarnessFile, Protocol};
use super::filter::Filter;
use super::lines::Lines;
use super::tools::GivenTools;

const COMMAND_FILE: &str = include_str!("command.toml");
const ACP_FILTER: &str = include_str!("acp.jq");

/// What sort of thing an agent is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Does nothing, so that the eval is a plain test run.
    None,
    /// Applies the eval's solution.
    Solution,
    /// A command of `evalctl.toml`.
    Command,
    /// An agent with a harness file.
    File,
}

/// What an agent can be given, and what it lets us see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Abilities {
    pub effort: bool,
    /// It keeps one conversation over several turns.
    pub turns: bool,
    pub rules: bool,
    pub skills: bool,
    pub mcp: bool,
    /// Its transcript has tool calls, so `ran`, `tool`, `skill`, `mcp` and `within.tool_calls` can
    /// be checked.
    pub tool_calls: bool,
    /// The scripted model can drive it.
    pub rehearsal: bool,
}

pub struct Agent {
    name: String,
    kind: Kind,
    pub(super) file: HarnessFile,
    /// What goes with a harness file or a command.
    pub(super) files: Tree,
    pub(super) command: Option<CommandHarness>,
    /// Covers all of the above.
    pub(super) hash: String,
    filter: OnceLock<Result<Filter, String>>,
}

impl Agent {
    pub(super) fn from_file(name: &str, text: &str, file: HarnessFile, files: Tree) -> Agent {
        let files = runnable(&files);
        let hash = PartsHasher::default()
            .with(text)
            .with(files.hash())
            .finish();
        Agent {
            name: name.to_owned(),
            kind: Kind::File,
            file,
            files,
            command: None,
            hash,
            filter: OnceLock::new(),
        }
    }

    /// An agent that has no harness file of its own, and finds its environment where a command
    /// does.
    pub(super) fn plain(name: &str, kind: Kind, description: &str) -> Agent {
        let mut file: HarnessFile =
            toml::from_str(COMMAND_FILE).expect("the built-in file is valid");
        file.description = Some(description.to_owned());
        Agent {
            kind,
            hash: name.to_owned(),
            ..Agent::from_file(name, "", file, Tree::new())
        }
    }

    pub(super) fn from_command(name: &str, command: &CommandHarness) -> Agent {
        let description = command
            .description
            .as_deref()
            .unwrap_or("A command from evalctl.toml");
        let mut agent = Agent::plain(name, Kind::Command, description);
        agent.file.run.protocol = if command.acp {
            Protocol::Acp
        } else {
            Protocol::Stdin
        };
        Agent {
            files: runnable(&command.files),
            command: Some(command.clone()),
            hash: command.hash(),
            ..agent
        }
    }

    /// The same agent in another version. Its `hash` stays, since a harness's name has the version.
    pub(super) fn in_version(&self, version: &str) -> Agent {
        let mut file = self.file.clone();
        file.version = Some(version.to_owned());
        Agent {
            name: self.name.clone(),
            kind: self.kind,
            file,
            files: self.files.clone(),
            command: self.command.clone(),
            hash: self.hash.clone(),
            filter: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn description(&self) -> &str {
        self.file.description.as_deref().unwrap_or_default()
    }

    /// The version that the harness chose, or else the one that the harness file pins.
    pub fn version(&self) -> Option<&str> {
        self.file.version.as_deref()
    }

    pub fn abilities(&self) -> Abilities {
        let file = &self.file;
        Abilities {
            effort: self.kind == Kind::Command || !file.model.efforts.is_empty(),
            turns: file.run.turns,
            rules: file.home.rules.is_some(),
            skills: file.home.skills.is_some(),
            mcp: !file.home.mcp.is_empty(),
            tool_calls: self.filter_code().is_some(),
            rehearsal: file.rehearsal.is_some(),
        }
    }

    /// The model to try it with, for an agent that has no default.
    pub fn rehearsal_model(&self) -> Option<&str> {
        self.file.rehearsal.as_ref()?.model.as_deref()
    }

    /// How the scripted model calls its tools.
    pub fn dialect(&self) -> Option<Dialect> {
        Some(Dialect {
            calls: self.file.rehearsal.clone()?,
            skills_folder: self.file.home.skills.clone(),
        })
    }

    /// The events that its filter makes of `output`, which the agent has already printed; none if
    /// it has no filter.
    pub fn transcript_of(&self, output: &[u8]) -> Result<Vec<Event>> {
        let Some(filter) = self.filter()? else {
            return Ok(Vec::new());
        };
        let given = GivenTools::default();
        let mut lines = Lines::default();
        let mut collector = Collector::new(1, None, &given);
        for line in lines.push(output) {
            collector.read(line, filter);
        }
        if let Some(line) = lines.finish() {
            collector.read(line, filter);
        }
        Ok(collector.into_events())
    }

    fn filter_code(&self) -> Option<&str> {
        match (&self.file.transcript.filter, self.file.run.protocol) {
            (Some(code), _) => Some(code),
            (None, Protocol::Acp) => Some(ACP_FILTER),
            (None, Protocol::Stdin) => None,
        }
    }

    /// Compiled on first use, since most runs need one agent of many.
    pub(super) fn filter(&self) -> Result<Option<&Filter>> {
        let Some(code) = self.filter_code() else {
            return Ok(None);
        };
        match self
            .filter
            .get_or_init(|| Filter::compile(code).map_err(|mistake| mistake.message))
        {
            Ok(filter) => Ok(Some(filter)),
            Err(message) => Err(anyhow!(
                "the transcript filter of `{}` is wrong: {message}",
                self.name
            )),
        }
    }
}

/// Scripts as Linux needs them. A checkout on Windows has no execute bits, and may have other line
/// ends.
fn runnable(files: &Tree) -> Tree {
    let mut runnable = files.clone();
    for (path, content) in files.files() {
        if let Ok(script) = decode_strictly(content)
            && script.starts_with("#!")
        {
            runnable.add_script(path, script.replace("\r\n", "\n"));
        }
    }
    runnable
}
