//! Annotations for GitHub Actions. It shows only the first ten of each level, so the run's verdict
//! comes first, and then what failed.

use std::path::Path;

use evalctl_base::git::Repository;
use evalctl_record::store::StoredRun;
use evalctl_record::{EvalInfo, Record, TestOutcome, Verdict};

use super::junit::is_plain_run;
use super::services::{gist, overview};
use crate::block::Block;
use crate::text::clean;

pub fn render(run: &StoredRun, record: &Record) -> String {
    let project = project_folder(run).unwrap_or_default();
    let title = format!("evalctl {}", record.verdict.as_str());
    let mut text = annotation(record.verdict, "", &title, &overview(record).join("\n"));
    let mut blocks = Vec::from_iter(Block::all(record));
    blocks.sort_by_key(|block| block.eval.verdict == Verdict::Pass);
    for block in blocks {
        let eval = block.eval;
        let file = joined(&[&project, &eval.file]);
        let title = format!("{}: {}", eval.verdict.as_str(), eval.name);
        text += &annotation(
            eval.verdict,
            &place(&file, None),
            &title,
            &gist(record, &block).join("\n"),
        );
        text += &failed_tests(run, record, eval, &file);
    }
    text
}

/// The annotations of several projects, under one `headline` for all.
pub fn merged(verdict: Verdict, headline: &str, each: &[String]) -> String {
    let title = format!("evalctl {}", verdict.as_str());
    let mut lines = Vec::from_iter(each.iter().flat_map(|text| text.lines()));
    lines.sort_by_key(|line| !line.starts_with("::error"));
    annotation(verdict, "", &title, headline) + &lines.join("\n")
}

/// Only those of a plain test run, whose files are the repository's and not an agent's.
fn failed_tests(run: &StoredRun, record: &Record, eval: &EvalInfo, eval_file: &str) -> String {
    let attempts = record
        .attempts
        .iter()
        .filter(|it| it.eval == eval.name && is_plain_run(record, it));
    let mut annotations = indexmap::IndexSet::new();
    for check in attempts
        .flat_map(|attempt| &attempt.checks)
        .filter(|check| !check.advisory)
    {
        for test in run
            .tests(check)
            .iter()
            .filter(|it| it.outcome == TestOutcome::Fail)
        {
            let at = match check.tests_folder.as_deref().zip(test.file.as_deref()) {
                Some((folder, file)) => place(&joined(&[eval_file, "..", folder, file]), test.line),
                None => place(eval_file, None),
            };
            let why = test.message.as_deref().unwrap_or("It failed.");
            annotations.insert(annotation(Verdict::Fail, &at, &test.name, why));
        }
    }
    annotations.into_iter().collect()
}

/// GitHub wants paths from the repository's root, and a record has them from the project's.
fn project_folder(run: &StoredRun) -> Option<String> {
    let root = run.project_root()?.canonicalize().ok()?;
    let repository = Repository::holding(&root).ok()??;
    let below: &Path = root.strip_prefix(repository.top()?).ok()?;
    Some(below.to_str()?.replace('\\', "/"))
}

/// One path, with no `.` or `..` left in it.
fn joined(paths: &[&str]) -> String {
    let mut parts = Vec::new();
    for part in paths.iter().flat_map(|path| path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

fn place(file: &str, line: Option<u32>) -> String {
    let line = line.map(|line| format!("line={line},")).unwrap_or_default();
    format!("file={},{line}", property(file))
}

fn annotation(verdict: Verdict, place: &str, title: &str, text: &str) -> String {
    let level = if verdict == Verdict::Pass {
        "notice"
    } else {
        "error"
    };
    format!(
        "::{level} {place}title={}::{}\n",
        property(title),
        message(text)
    )
}

pub fn message(text: &str) -> String {
    clean(text).replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    message(text).replace(':', "%3A").replace(',', "%2C")
}
