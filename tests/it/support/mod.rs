//! Drives the built binary as a user would: in a project folder, with a cleared environment and a
//! fresh home.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// The engine and the way to packages: all that evalctl may learn from the machine that runs the
/// tests.
const PASSED_ON: [&str; 7] = [
    "PATH",
    "DOCKER_HOST",
    "DOCKER_CONFIG",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "NO_PROXY",
];

/// A path in this repository.
pub fn repo_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A temporary project folder, with a home beside it.
pub struct Project {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("evalctl-test-")
            .tempdir()
            .unwrap();
        for name in ["project", "home"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        Self {
            folder,
            variables: Vec::new(),
        }
    }

    /// A copy of `examples/<name>`.
    pub fn example(name: &str) -> Self {
        let project = Self::new();
        project.copy_in(&repo_path("examples").join(name), "");
        project
    }

    /// Copies a folder to `destination` in the project, without any runs that were made in it.
    pub fn copy_in(&self, source: &Path, destination: &str) -> &Self {
        for entry in walkdir::WalkDir::new(source)
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".evalctl")
        {
            let entry = entry.unwrap();
            let copy = self
                .root()
                .join(destination)
                .join(entry.path().strip_prefix(source).unwrap());
            if entry.file_type().is_dir() {
                fs::create_dir_all(copy).unwrap();
            } else {
                fs::copy(entry.path(), copy).unwrap();
            }
        }
        self
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("project")
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn append(&self, path: &str, content: &str) -> &Self {
        let before = fs::read_to_string(self.root().join(path)).unwrap_or_default();
        self.write(path, format!("{before}\n{content}"))
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Sets a variable for every later command.
    pub fn set_variable(&mut self, name: &str, value: &str) -> &mut Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Any program, in the project and with its cleared environment.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.root())
            .stdin(Stdio::null())
            .env_clear()
            .env("HOME", self.home())
            // Most projects here run on this machine or call a provider on loopback.
            .env("EVALCTL_TRUST", "1");
        command.envs(
            PASSED_ON
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_evalctl"));
        command.args(args);
        command
    }

    /// Runs evalctl to its end.
    pub fn evalctl(&self, args: &[&str]) -> Finished {
        self.command(args).output().unwrap().into()
    }

    /// Runs git, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let settings = [
            "user.name=evalctl tests",
            "user.email=tests@example.com",
            "init.defaultBranch=main",
        ];
        let mut git = self.program("git");
        git.args(settings.iter().flat_map(|setting| ["-c", setting]))
            .args(args);
        Finished::from(git.output().unwrap())
            .expect_exit(0)
            .stdout
            .trim()
            .to_owned()
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn expect_exit(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.all());
        self
    }

    /// Asserts that standard output, where results go, holds `text`.
    #[track_caller]
    pub fn expect_stdout(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "expected {text:?} on stdout in\n{}",
            self.all()
        );
        self
    }

    /// Asserts that standard error, where progress, warnings and errors go, holds `text`.
    #[track_caller]
    pub fn expect_stderr(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} on stderr in\n{}",
            self.all()
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in\n{}", self.all()))
    }

    pub fn all(&self) -> String {
        format!("--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr)
    }
}
