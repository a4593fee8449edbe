//! Repositories, read through the `git` command. No library opens all that it does, such as partial
//! clones and newer formats.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use crate::error::{Code, Error};
use crate::text::decode;

/// A few objects can describe a tree of any size, so a listing has to end somewhere.
const LONGEST_OUTPUT: u64 = 256 << 20;

/// A repository on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    git_dir: PathBuf,
    /// It differs from `git_dir` in a linked working tree.
    common_dir: PathBuf,
    top: Option<PathBuf>,
}

/// What a commit or the index holds at one path.
#[derive(Clone, Debug)]
pub struct GitEntry {
    pub path: String,
    pub mode: Mode,
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    File,
    Executable,
    Link,
    Submodule,
    Folder,
}

impl Mode {
    /// Reads the six digits that git prints.
    pub fn parse(digits: &str) -> Self {
        match digits {
            "100755" => Self::Executable,
            "120000" => Self::Link,
            "160000" => Self::Submodule,
            "040000" => Self::Folder,
            _ => Self::File,
        }
    }
}

impl Repository {
    /// The repository whose working tree holds `path`. It is an error if there is one, and git
    /// cannot open it.
    pub fn holding(path: &Path) -> Result<Option<Self>> {
        let Some(top) = nearest_top(path) else {
            return Ok(None);
        };
        let mut git = plain_git();
        // A clone can hold a folder that looks like a bare repository, with settings of its own.
        git.current_dir(top)
            .args(["-c", "safe.bareRepository=explicit", "rev-parse"])
            .args(["--show-toplevel", "--absolute-git-dir", "--git-common-dir"]);
        let printed = match output_of(git) {
            Ok(printed) => printed,
            // This is a stray folder named `.git`. A broken link to a repository is worded otherwise.
            Err(error) if error.to_string().starts_with("not a git repository (") => {
                return Ok(None);
            }
            Err(error) => return Err(unreadable(top, &error).into()),
        };
        let printed = decode(&printed);
        let mut paths = printed.lines().map(|line| top.join(line).canonicalize());
        let mut next = || {
            paths
                .next()
                .context("git named no folder")?
                .context("git named a missing folder")
        };
        Ok(Some(Self {
            top: Some(next()?),
            git_dir: next()?,
            common_dir: next()?,
        }))
    }

    /// The repository that `folder` is, or is in.
    pub fn open(folder: &Path) -> Result<Self> {
        if folder.join("HEAD").is_file() && folder.join("objects").is_dir() {
            return Ok(Self::bare(folder));
        }
        Self::holding(folder)?.context("it is not in a git repository")
    }

    pub fn bare(folder: &Path) -> Self {
        Self {
            git_dir: folder.to_owned(),
            common_dir: folder.to_owned(),
            top: None,
        }
    }

    /// The top of its working tree, with no link in it.
    pub fn top(&self) -> Option<&Path> {
        self.top.as_deref()
    }

    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub fn common_dir(&self) -> &Path {
        &self.common_dir
    }

    /// `git`, set to work on this repository from its top.
    pub fn command(&self) -> Command {
        let mut git = plain_git();
        match &self.top {
            Some(top) => git.current_dir(top),
            // A project may have shipped it, so its settings must not choose where to fetch from.
            None => git
                .arg("--git-dir")
                .arg(&self.git_dir)
                .env("GIT_ALLOW_PROTOCOL", "none"),
        };
        git
    }

    /// What a command prints. If it fails, git's own words are the error.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        let mut git = self.command();
        git.args(args);
        Ok(String::from_utf8_lossy(&output_of(git)?).into_owned())
    }

    /// The one line that a command prints, or `None` if it fails.
    pub fn line(&self, args: &[&str]) -> Option<String> {
        Some(self.run(args).ok()?.trim_end().to_owned())
    }

    /// The full hash of the commit that `reference` names.
    pub fn commit(&self, reference: &str) -> Option<String> {
        let verify =
            |name: &str| self.line(&["rev-parse", "--verify", "--quiet", "--end-of-options", name]);
        // Some names, such as `:/text`, would take an ending for a part of themselves.
        verify(&format!("{}^{{commit}}", verify(reference)?))
    }

    /// The value of a setting, with any spelling of a switch as `true` or `false`.
    pub fn setting(&self, name: &str) -> Option<String> {
        self.line(&["config", "--type=bool-or-str", "--get", name])
    }

    /// What `commit` holds at `path`, which is not empty.
    pub fn entry(&self, commit: &str, path: &str) -> Result<Option<GitEntry>> {
        let listed = self.run(&["ls-tree", "-z", "--full-tree", commit, "--", path])?;
        Ok(tree_entries(&listed).next())
    }

    /// All files, links and submodules below a folder of `commit`, with paths from that folder.
    pub fn entries_below(&self, commit: &str, folder: &str) -> Result<Vec<GitEntry>> {
        let tree = format!("{commit}:{folder}");
        let listed = self.run(&["ls-tree", "-r", "-z", "--full-tree", &tree])?;
        Ok(tree_entries(&listed).collect())
    }

    /// The content of each blob, in order. `None` if they hold more than `most_bytes` together.
    pub fn blobs(&self, ids: &[&str], most_bytes: u64) -> Result<Option<Vec<Vec<u8>>>> {
        if ids.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let request = ids.join("\n") + "\n";
        self.fetch_missing(&request);
        let mut git = self.command();
        git.args(["cat-file", "--batch"]);
        converse(git, &request, |output| {
            read_blobs(output, ids.len(), most_bytes)
        })
    }

    /// A partial clone would fetch the objects that it lacks one by one, each over a new
    /// connection. To pack them, it fetches them all at once. A failure shows when they are read.
    fn fetch_missing(&self, ids: &str) {
        if self
            .line(&["config", "--get-regexp", r"^remote\..*\.promisor$"])
            .is_none()
        {
            return;
        }
        let mut git = self.command();
        git.args([
            "pack-objects",
            "--stdout",
            "--quiet",
            "--window=0",
            "--compression=0",
        ]);
        let _ = converse(git, ids, |output| {
            Ok(Some(std::io::copy(output, &mut std::io::sink())?))
        });
    }
}

/// The nearest folder at or above `path` that has a `.git`. It starts no process.
pub fn nearest_top(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

fn plain_git() -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "--no-optional-locks"]);
    // Inside a hook of git's, these name the repository that the hook belongs to.
    for name in [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_COMMON_DIR",
    ] {
        git.env_remove(name);
    }
    git.env("GIT_LITERAL_PATHSPECS", "1")
        .env("GIT_TERMINAL_PROMPT", "0")
        .env("LC_ALL", "C");
    git
}

/// What `git` prints. If it fails, its own words are the error.
pub fn output_of(git: Command) -> Result<Vec<u8>> {
    let read = |output: &mut dyn BufRead| {
        let mut printed = Vec::new();
        output.take(LONGEST_OUTPUT).read_to_end(&mut printed)?;
        Ok(Some(printed).filter(|printed| (printed.len() as u64) < LONGEST_OUTPUT))
    };
    converse(git, "", read)?.context("the repository lists too many files")
}

/// Gives `git` its input while `read` takes its output. With `None`, `read` stops it early.
fn converse<T>(
    mut git: Command,
    input: &str,
    read: impl FnOnce(&mut dyn BufRead) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let piped = git
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().context("cannot run git; install it")?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut stdin), Some(stdout), Some(mut stderr)) = pipes else {
        unreachable!("all three are piped");
    };
    let mut said = Vec::new();
    let found = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        scope.spawn(|| stderr.read_to_end(&mut said));
        // The pipe closes at the end of this line, which ends a git that has more to print.
        read(&mut BufReader::new(stdout))
    });
    let status = child.wait()?;
    if matches!(found, Ok(None)) || status.success() {
        return found;
    }
    let said = decode(&said);
    let cause = said.lines().find_map(|line| line.strip_prefix("fatal: "));
    match cause.unwrap_or(said.trim()) {
        "" => found.and(Err(anyhow!("git ended with {status}"))),
        cause => Err(anyhow!("{cause}")),
    }
}

fn read_blobs(
    output: &mut dyn BufRead,
    count: usize,
    mut bytes_left: u64,
) -> Result<Option<Vec<Vec<u8>>>> {
    let mut blobs = Vec::new();
    for _ in 0..count {
        let mut header = String::new();
        output.read_line(&mut header)?;
        let size = header
            .split_whitespace()
            .nth(2)
            .and_then(|size| size.parse::<u64>().ok());
        let size = size.with_context(|| format!("git has no such object: {}", header.trim()))?;
        if size > bytes_left {
            return Ok(None);
        }
        bytes_left -= size;
        // A line end follows each object.
        let mut content = vec![0; usize::try_from(size)? + 1];
        output.read_exact(&mut content)?;
        ensure!(content.pop() == Some(b'\n'), "git cut an object short");
        blobs.push(content);
    }
    Ok(Some(blobs))
}

/// Each record is `MODE TYPE ID`, a tab, and the path.
fn tree_entries(listed: &str) -> impl Iterator<Item = GitEntry> {
    listed.split('\0').filter_map(|record| {
        let (facts, path) = record.split_once('\t')?;
        let mut facts = facts.split(' ');
        Some(GitEntry {
            path: path.to_owned(),
            mode: Mode::parse(facts.next()?),
            id: facts.nth(1)?.to_owned(),
        })
    })
}

fn unreadable(top: &Path, cause: &anyhow::Error) -> Error {
    let message = format!(
        "git cannot open the repository at {}: {cause:#}",
        top.display()
    );
    Error::new(Code::System, message)
        .hint("see that `git status` works there; git decides which files an agent gets")
}
