//! Makes way for the tests of a check's `suite`.

use std::collections::BTreeSet;

use anyhow::Result;
use evalctl_base::text::decode;
use evalctl_base::tree::Tree;
use evalctl_sandbox::{Found, Role, Sandbox};
use evalctl_spec::{Runner, TestSuite, TestsCheck, split_rust_tests};

use crate::score::checks::CheckInput;

const MOST_SOURCE_BYTES: u64 = 16 << 20;

/// The agent's own tests go too: they might fail, or clash with a name in the suite's. The suite's
/// files are added with the check's others.
pub async fn make_way(
    check: &TestsCheck,
    suite: &TestSuite,
    input: &CheckInput<'_>,
    sandbox: &Sandbox,
) -> Result<()> {
    let workspace = &sandbox.paths().workspace;
    let changed = || {
        input
            .work
            .changes
            .files
            .iter()
            .map(|change| change.path.as_str())
    };
    let given = || {
        input
            .task
            .environment
            .workspace
            .files()
            .map(|(path, _)| path)
    };
    let is_extra = |path: &&str| suite.paths.is_match(path) && check.exec.files.get(path).is_none();
    let extra = given().chain(changed()).filter(is_extra);
    sandbox
        .remove(&Vec::from_iter(
            extra.map(|path| format!("{workspace}/{path}")),
        ))
        .await?;
    if check.runner != Runner::Cargo {
        return Ok(());
    }

    let has_tests = |(_, content): &(&str, &bytes::Bytes)| decode(content).contains("test");
    let with_tests = input.task.environment.workspace.files().filter(has_tests);
    let mut sources = BTreeSet::from_iter(with_tests.map(|(path, _)| path).chain(changed()));
    sources.extend(suite.inline.keys().map(String::as_str));
    sources.retain(|path| path.ends_with(".rs") && !suite.paths.is_match(path));
    let mut rewritten = Tree::new();
    for path in sources {
        let Found::File { bytes, .. } = sandbox.read(path, MOST_SOURCE_BYTES).await? else {
            continue;
        };
        let (code, tests) = split_rust_tests(&decode(&bytes));
        let wanted = suite.inline.get(path).map_or("", String::as_str);
        // A file that is left alone need not be compiled again.
        if tests != wanted {
            rewritten.add_file(path, format!("{code}{wanted}\n"));
        }
    }
    if rewritten.is_empty() {
        return Ok(());
    }
    sandbox.put(workspace, &rewritten, Role::Check).await
}
