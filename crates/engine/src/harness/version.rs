//! Whether an agent can be run in another version than the one that its harness file pins.

use std::sync::LazyLock;

use evalctl_spec::{HarnessChoice, Problem};
use regex::Regex;

use super::agent::{Agent, Kind};

static USES_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{?version\b").expect("the pattern is valid"));

/// A SHA-256 or longer digest, written out.
static CHECKSUM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9a-fA-F]{64}").expect("the pattern is valid"));

/// Refuses a version that would not be the one that runs, since the record would then name the
/// wrong agent.
pub(super) fn check(agent: &Agent, version: &str, choice: &HarnessChoice) -> Result<(), Problem> {
    // A command is told the version, and sees to the rest itself.
    if agent.kind() == Kind::Command || agent.version() == Some(version) {
        return Ok(());
    }
    let name = agent.name();
    let refuse = |why: &str, hint: &str| {
        let message = format!("`{name}` cannot be run in version {version}: {why}");
        Err(choice.at.problem(message).hint(hint))
    };
    let Some(script) = &agent.file.install.script else {
        return refuse("it has no install script", "leave the version out");
    };
    if !USES_VERSION.is_match(script) {
        let hint = format!("use `$version` in harnesses/{name}.toml, or leave the version out");
        return refuse("its install script does not use `$version`", &hint);
    }
    if CHECKSUM.is_match(script) {
        let hint = format!(
            "leave the version out, or copy its harness file to harnesses/{name}-{}.toml, set \
             `version` and the checksums there, and name that harness",
            version.replace('+', "-")
        );
        return refuse(
            "its download is checked against the checksum of one version",
            &hint,
        );
    }
    // npm reads `2.1` and `2.x` as ranges, so what they install would change under one cache key.
    if let Some(pinned) = agent.version()
        && leading_numbers(version) < leading_numbers(pinned)
    {
        let hint = format!("write the whole version, as in {pinned}");
        return refuse("that is not an exact version", &hint);
    }
    Ok(())
}

/// How many numbers a version starts with: 3 for `1.2.3-beta.4`, and 1 for `1.x`.
fn leading_numbers(version: &str) -> usize {
    let end = version
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(version.len());
    version[..end]
        .split('.')
        .filter(|number| !number.is_empty())
        .count()
}
