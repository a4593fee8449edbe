//! Carries a Harbor task's artifacts from the agent's sandbox to its separate verifier's.

use std::time::Duration;

use anyhow::{Result, bail};
use evalctl_base::tree::{Entry, Tree};
use evalctl_sandbox::{Command, Found, Role, Sandbox};
use evalctl_spec::{Artifact, SeparateVerifier};

const MOST_BYTES: u64 = 1 << 30;
const LONGEST_LISTING: usize = 8 << 20;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn carry_over(verifier: &SeparateVerifier, from: &Sandbox, to: &Sandbox) -> Result<()> {
    for command in &verifier.collect {
        // As in Harbor, one that fails leaves the verifier to find what is missing.
        let command = Command::shell(Role::Check, command.clone()).timeout(COMMAND_TIMEOUT);
        from.exec(command).await?;
    }
    let mut room = MOST_BYTES;
    for artifact in &verifier.artifacts {
        let whole = |sandbox: &Sandbox| match artifact.path.starts_with('/') {
            true => artifact.path.clone(),
            false => format!("{}/{}", sandbox.paths().workspace, artifact.path),
        };
        let (source, target) = (whole(from), whole(to));
        // A file that the agent deleted must not live on in the verifier's own copy.
        if from.read(&source, 0).await? == Found::Dir {
            let empty = r#"mkdir -p "$FOLDER" && find "$FOLDER" -mindepth 1 -delete"#;
            to.exec(Command::shell(Role::Setup, empty).env("FOLDER", &target))
                .await?;
        }
        let mut files = Tree::new();
        for below in listing(artifact, &source, from).await? {
            let found = from.read(&format!("{source}{below}"), room).await?;
            if let Found::File { bytes, size, mode } = found {
                if size > room {
                    bail!(
                        "the artifacts are over the limit of {} GiB",
                        MOST_BYTES >> 30
                    );
                }
                room -= size;
                let file = Entry::File {
                    content: bytes.into(),
                    executable: mode & 0o111 != 0,
                };
                files.insert(format!("{}{below}", target.trim_start_matches('/')), file);
            }
        }
        if !files.is_empty() {
            to.put("/", &files, Role::Setup).await?;
        }
    }
    Ok(())
}

/// What follows `source` in the path of each regular file there. A link is never followed.
async fn listing(artifact: &Artifact, source: &str, sandbox: &Sandbox) -> Result<Vec<String>> {
    let command = Command::shell(Role::Setup, r#"find "$SOURCE" -type f -print0"#)
        .env("SOURCE", source)
        .output_limit(LONGEST_LISTING)
        .timeout(COMMAND_TIMEOUT);
    let printed = sandbox.exec(command).await?.stdout.text();
    if printed.len() >= LONGEST_LISTING {
        bail!("there are too many files in the artifact {source}");
    }
    let is_excluded = |below: &str| {
        let below = below.trim_start_matches('/');
        artifact.exclude.is_match(below)
            || below.split('/').any(|name| artifact.exclude.is_match(name))
    };
    let paths = printed
        .split('\0')
        .filter_map(|path| path.strip_prefix(source));
    Ok(paths
        .filter(|below| !is_excluded(below))
        .map(str::to_owned)
        .collect())
}
