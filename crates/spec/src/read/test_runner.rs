//! The `tests` check: which runner its command line names, and with what arguments.

use super::check::exec;
use super::folders::Skip;
use super::{Fields, Item, git};
use crate::Script;
use crate::{Runner, TestSuite, TestsCheck, choices, keys};
use evalctl_base::text::decode;
use evalctl_base::tree::Tree;

/// The ways to write each built-in runner. Words after one are its arguments.
const RUNNERS: [(&str, Runner); 15] = [
    ("mocha", Runner::Mocha),
    ("npx mocha", Runner::Mocha),
    ("python -m pytest", Runner::Pytest),
    ("python3 -m pytest", Runner::Pytest),
    ("pytest", Runner::Pytest),
    ("jest", Runner::Jest),
    ("vitest run", Runner::Vitest),
    ("vitest", Runner::Vitest),
    ("playwright test", Runner::Playwright),
    ("playwright", Runner::Playwright),
    ("node --test", Runner::Node),
    ("cargo test", Runner::Cargo),
    ("go test", Runner::Go),
    ("npx jest", Runner::Jest),
    ("npx vitest run", Runner::Vitest),
];

/// The built-in runner that a plain command line starts, and its arguments.
fn built_in_runner(line: &str) -> Option<(Runner, Vec<String>)> {
    let line = line.trim();
    if let Some(runner) = Runner::BUILT_IN
        .into_iter()
        .find(|runner| runner.name().eq_ignore_ascii_case(line))
    {
        return Some((runner, Vec::new()));
    }
    for (start, runner) in RUNNERS {
        let Some(rest) = line.strip_prefix(start) else {
            continue;
        };
        if !rest.is_empty() && !rest.starts_with(' ') {
            continue;
        }
        // A line that needs a shell is a command of the user's own.
        if rest.contains(['$', '`', ';', '&', '|', '<', '>', '\n']) {
            return None;
        }
        return Some((runner, shlex::split(rest)?));
    }
    None
}

pub fn tests(main: Item, fields: Fields) -> Option<TestsCheck> {
    let line = main.command_line()?;
    let mut exec = exec(fields);
    let report = fields
        .get("report")
        .and_then(|report| report.sandbox_path(&report.word()?));
    let (runner, mut args) = match built_in_runner(&line.text) {
        Some((runner, words)) if report.is_none() => (
            runner,
            words.iter().map(|word| line.with_values(word)).collect(),
        ),
        _ => (
            own_runner(main, fields, line.script(&mut exec.env), report)?,
            Vec::new(),
        ),
    };
    match fields.get("args") {
        // One string is split as a shell would split it.
        Some(item) if item.node.scalar().is_some() => {
            let line = item.command_line()?;
            let words =
                shlex::split(&line.text).or_else(|| item.expected("a list", "close the quote"))?;
            args.extend(words.iter().map(|word| line.with_values(word)));
        }
        _ => args.extend(fields.list("args").into_iter().filter_map(Item::text)),
    }
    let min_coverage = fields.get("min_coverage").and_then(min_coverage);
    Some(TestsCheck {
        suite: fields
            .get("suite")
            .and_then(|item| suite(item, &runner, &mut exec.files)),
        may_fail: fields.words("may_fail"),
        runner,
        command: fields
            .get("command")
            .and_then(Item::command_line)
            .map(|line| line.script(&mut exec.env)),
        args,
        require: fields.words("require"),
        may_skip: fields.words("may_skip"),
        min: fields.count("min", 1),
        coverage: fields.flag("coverage") || min_coverage.is_some(),
        min_coverage,
        exec,
    })
}

/// The check's own `files` stay on top of the commit's.
fn suite(item: Item, runner: &Runner, files: &mut Tree) -> Option<TestSuite> {
    let fields = item.table(&keys::SUITE)?;
    fields.require("git", "name the repository")?;
    let paths = fields
        .require("paths", r#"give globs such as "tests/**""#)?
        .globs()?;
    let (mut tree, _) = git::checkout(fields, &Skip::nothing())?;
    let mut inline = std::collections::BTreeMap::new();
    for (path, content) in tree.files().filter(|_| *runner == Runner::Cargo) {
        if path.ends_with(".rs") && !paths.is_match(path) {
            let (_, tests) = crate::split_rust_tests(&decode(content));
            inline.extend((!tests.is_empty()).then(|| (path.to_owned(), tests)));
        }
    }
    tree.retain(|path, _| paths.is_match(path));
    if tree.is_empty() && inline.is_empty() {
        return item.refuse("that commit has no such tests", "check `paths`");
    }
    tree.mount("", files);
    *files = tree;
    Some(TestSuite { paths, inline })
}

fn min_coverage(item: Item) -> Option<f64> {
    let percent = item.number_in(0.0, 100.0)?;
    // Nobody means so little, and nearly any work would meet it.
    if percent <= 1.0 {
        return item.refuse(
            "`min_coverage` is in percent, and must be above 1",
            "for 80%, write 80",
        );
    }
    Some(percent)
}

/// A command that is no built-in runner, and so must write JUnit XML itself.
fn own_runner(
    main: Item,
    fields: Fields,
    command: Script,
    report: Option<String>,
) -> Option<Runner> {
    if let Some(item) = fields.get("command") {
        item.error(
            "`command` goes only with a built-in runner",
            "name the runner in `tests`, or remove this key",
        );
    }
    if report.is_none() && !command.contains("EVALCTL_JUNIT") {
        let names = Runner::BUILT_IN.map(|runner| runner.name());
        // One bare word is more likely a misspelt runner than a command.
        if !command.trim().contains([' ', '/', '\n']) {
            let hint = choices(&command, names).unwrap_or_default();
            return main.refuse(
                format!("unknown test runner `{}`", command.as_typed),
                format!("{hint} Any other needs `report`"),
            );
        }
        let hint = "set `report` to where it writes JUnit XML; \
            or name its runner in `tests`, and put this in `command`";
        main.warn(
            "this check fails unless the command writes JUnit XML to $EVALCTL_JUNIT",
            hint,
        );
    }
    Some(Runner::Junit { command, report })
}
