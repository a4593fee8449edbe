//! A command to run in a sandbox, and how it ended.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;

/// On whose behalf a command runs. That sets its user, its `HOME`, and the group that it is ended
/// with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Root: agent install and `setup`.
    Setup,
    /// The agent's user, in the agent's home.
    Agent,
    /// The agent's user, in the checks' home.
    Check,
    /// Like the agent, but spared when the agent's processes are ended.
    Service,
}

/// A program with its arguments. Its stdin is closed once `stdin` has been sent.
#[derive(Clone, Debug)]
pub struct Command {
    pub role: Role,
    pub argv: Vec<String>,
    /// Absolute, or relative to the workspace, which is the default.
    pub cwd: Option<String>,
    /// Over the variables of the image, the sandbox and the role.
    pub env: BTreeMap<String, String>,
    /// Runs as this user (a name, `uid` or `uid:gid`) instead of the role's. The local sandbox
    /// ignores it.
    pub user: Option<String>,
    /// For `exec`. With `spawn`, write to the process instead.
    pub stdin: Bytes,
    /// When it passes, the command and all that it started are ended.
    pub timeout: Option<Duration>,
    /// For `exec`: how many bytes of each of stdout and stderr are kept, half from each end.
    pub output_limit: usize,
}

impl Command {
    /// A program that is looked up on `PATH`.
    pub fn new<S: Into<String>>(role: Role, argv: impl IntoIterator<Item = S>) -> Self {
        Self {
            role,
            argv: argv.into_iter().map(Into::into).collect(),
            cwd: None,
            env: BTreeMap::new(),
            user: None,
            stdin: Bytes::new(),
            timeout: None,
            output_limit: 1 << 20,
        }
    }

    /// A script for `bash`, or for `sh` where the image has no `bash`.
    pub fn shell(role: Role, script: impl Into<String>) -> Self {
        Self::new(
            role,
            [
                crate::relay::message::SHELL.to_owned(),
                "-c".to_owned(),
                script.into(),
            ],
        )
    }

    pub fn cwd(mut self, dir: impl Into<String>) -> Self {
        self.cwd = Some(dir.into());
        self
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub fn envs<K: Into<String>, V: Into<String>>(
        mut self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.env.extend(
            vars.into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        self
    }

    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    pub fn stdin(mut self, bytes: impl Into<Bytes>) -> Self {
        self.stdin = bytes.into();
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    pub fn output_limit(mut self, bytes: usize) -> Self {
        self.output_limit = bytes;
        self
    }
}

/// How a command ended. A sandbox that broke is an `Err` instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    /// It failed, and the kernel killed a process for memory while it ran. `limit` is in bytes.
    OutOfMemory {
        limit: u64,
    },
    /// It never ran, for this reason: no such program, folder or user, or no free process.
    NotStarted(String),
}

impl Ending {
    pub fn success(&self) -> bool {
        *self == Self::Exited(0)
    }

    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(*code),
            _ => None,
        }
    }
}

/// Reads after "the command".
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with {code}"),
            Self::Signalled(signal) => write!(f, "was ended by signal {signal}"),
            Self::TimedOut => write!(f, "timed out"),
            Self::OutOfMemory { limit } => {
                write!(f, "ran out of memory (the limit is {} MiB)", limit >> 20)
            }
            Self::NotStarted(reason) => write!(f, "could not start: {reason}"),
        }
    }
}
