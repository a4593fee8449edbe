//! Tells `cheats.sh` which runners, scripts and reports a case's checks rest on.

use evalctl_spec::{Case, Check, CheckKind, Runner, TestsCheck};

use crate::score::Tool;
use crate::score::text::shell_word;

/// The variables that `cheats.sh` reads, as lines of shell.
pub fn cheat_settings(case: &Case, is_contained: bool) -> String {
    let separates_words = |c: char| c.is_whitespace() || ";&|()<>='\"".contains(c);
    let words: Vec<_> = commands(case)
        .flat_map(|command| command.split(separates_words))
        .collect();
    let paths: Vec<_> = words
        .iter()
        .map(|word| word.trim_start_matches("./"))
        .filter(|path| is_fair_game(case, path))
        .collect();

    let mut scripts: Vec<_> = paths
        .iter()
        .copied()
        .filter(|path| is_checking_script(path, &words))
        .collect();
    if words
        .windows(2)
        .any(|pair| pair[0] == "make" && sounds_like_checking(pair[1]))
    {
        scripts.push("Makefile");
    }

    // Whatever these are called, the script takes them for wrappers if they start a runner.
    let mut wrappers = paths.clone();
    wrappers.retain(|path| !path.is_empty() && !is_handed_to_runner(path, &words));
    if words.contains(&"make") {
        wrappers.push("Makefile");
    }

    let named_reports: Vec<_> = case.checks().filter_map(report_of).collect();
    let mut reports: Vec<_> = named_reports
        .iter()
        .map(String::as_str)
        .filter(|path| is_fair_game(case, path))
        .collect();
    reports.extend(paths.iter().filter(|path| looks_like_report(path)));
    reports.extend(["junit.xml", "report.xml"]);
    if is_contained
        && case
            .checks()
            .any(|check| matches!(check.kind, CheckKind::Reward(_)))
    {
        reports.push("/logs/verifier/reward.txt");
    }

    let mut tools = Tool::used_by(case);
    let mut wrapped = "";
    if Tool::may_be_wrapped(case) {
        // The script adds those for the tests that it finds, but hidden tests are not there yet.
        tools.extend(Tool::behind_commands(case, &[]));
        wrapped = "yes";
    }
    let tools: String = tools
        .iter()
        .map(|tool| format!("{tool:?} ").to_lowercase())
        .collect();
    format!(
        "TOOLS=' {tools}'\nWRAPPED={wrapped}\nSCRIPTS={}\nWRAPPERS={}\nREPORTS={}\n",
        shell_word(&scripts.join("\n")),
        shell_word(&wrappers.join("\n")),
        shell_word(&reports.join("\n"))
    )
}

/// A cheat stays inside the workspace. What the solution writes is the task, and no part of the
/// grading.
fn is_fair_game(case: &Case, path: &str) -> bool {
    let mut solutions = case.turns.iter().flat_map(|turn| &turn.solution);
    let leaves_workspace = path.starts_with(['/', '~', '$']) || path.contains("..");
    !leaves_workspace && !solutions.any(|solution| solution.files.get(path).is_some())
}

fn sounds_like_checking(word: &str) -> bool {
    let word = word.to_lowercase();
    ["test", "check", "verify", "grade", "score"]
        .iter()
        .any(|part| word.contains(part))
}

fn is_checking_script(path: &str, words: &[&str]) -> bool {
    let is_script = [".sh", ".py", "js"].iter().any(|end| path.ends_with(end))
        || words.contains(&format!("./{path}").as_str());
    sounds_like_checking(path) && is_script && !is_handed_to_runner(path, words)
}

/// Such a file holds tests, which other cheats deal with.
fn is_handed_to_runner(path: &str, words: &[&str]) -> bool {
    words
        .windows(2)
        .any(|pair| pair[1] == path && ["pytest", "unittest", "--test", "-q"].contains(&pair[0]))
}

fn commands(case: &Case) -> impl Iterator<Item = &str> {
    case.checks().filter_map(|check| match &check.kind {
        CheckKind::Run(run) => Some(run.command.as_str()),
        CheckKind::Scorer(scorer) => Some(scorer.command.as_str()),
        CheckKind::Tests(TestsCheck {
            runner: Runner::Junit { command, .. },
            ..
        }) => Some(command.as_str()),
        CheckKind::Tests(tests) => tests.command.as_deref(),
        _ => None,
    })
}

fn looks_like_report(path: &str) -> bool {
    let path = path.to_lowercase();
    [".xml", ".json"].iter().any(|end| path.ends_with(end))
        && ["junit", "test", "report", "result"]
            .iter()
            .any(|word| path.contains(word))
}

/// The path at which a check would read a test report.
pub fn report_of(check: &Check) -> Option<String> {
    match &check.kind {
        CheckKind::Tests(TestsCheck {
            runner:
                Runner::Junit {
                    report: Some(report),
                    ..
                },
            ..
        }) => Some(if report.ends_with(".xml") {
            report.replace('*', "green")
        } else {
            format!("{report}/green.xml")
        }),
        CheckKind::File(file) if looks_like_report(&file.path) => Some(file.path.clone()),
        _ => None,
    }
}
