//! The JSON reports of jest, vitest and Playwright.

use evalctl_record::TestOutcome;
use serde_json::Value;

use super::{Report, plain, relative, test_case};

fn document(text: &str, list: &str) -> Result<Value, String> {
    let value: Value =
        serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    if value[list].is_array() {
        Ok(value)
    } else {
        Err(format!("it has no `{list}`"))
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    let items: &[Value] = match value {
        Value::Array(items) => items,
        _ => &[],
    };
    items.iter()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn jest(text: &str, dir: &str) -> Result<Report, String> {
    let value = document(text, "testResults")?;
    let mut report = Report::default();
    for suite in items(&value["testResults"]) {
        let file = relative(string(&suite["name"]), dir);
        let mut any_failed = false;
        for test in items(&suite["assertionResults"]) {
            let outcome = match string(&test["status"]) {
                // `test.failing` passes when its body fails.
                "passed" if test["failing"] == true => TestOutcome::Skipped,
                "passed" => TestOutcome::Pass,
                "pending" | "skipped" | "todo" | "disabled" => TestOutcome::Skipped,
                _ => TestOutcome::Fail,
            };
            any_failed |= outcome == TestOutcome::Fail;
            let titles = items(&test["ancestorTitles"])
                .chain([&test["title"]])
                .map(string)
                .filter(|title| !title.is_empty());
            let name = [file.as_str()]
                .into_iter()
                .chain(titles)
                .collect::<Vec<_>>()
                .join(" > ");
            report.tests.push(test_case(
                name,
                Some(file.clone()),
                outcome,
                without_stack(string(&test["failureMessages"][0])),
            ));
        }
        // A file that fails with no failed test did not load, or broke outside its tests.
        if suite["status"] == "failed" && !any_failed {
            report.problems.push(plain(&format!(
                "{file}: {}",
                without_stack(string(&suite["message"]))
            )));
            report.unloaded.push(file);
        }
    }
    Ok(report)
}

fn without_stack(message: &str) -> &str {
    message.split("\n    at ").next().unwrap_or(message)
}

pub(super) fn playwright(text: &str, dir: &str) -> Result<Report, String> {
    let value = document(text, "suites")?;
    let problems = items(&value["errors"])
        .map(|error| plain(string(&error["message"])))
        .collect();
    let mut report = Report {
        problems,
        ..Report::default()
    };
    for error in items(&value["errors"]) {
        let file = error["location"]["file"].as_str();
        report.unloaded.extend(file.map(|file| relative(file, dir)));
    }
    let root = value["config"]["rootDir"].as_str().unwrap_or(dir);
    for suite in items(&value["suites"]) {
        let file = relative(&format!("{root}/{}", string(&suite["file"])), dir);
        playwright_suite(suite, &file, &file, &mut report);
    }
    Ok(report)
}

fn playwright_suite(suite: &Value, file: &str, title: &str, report: &mut Report) {
    for spec in items(&suite["specs"]) {
        for test in items(&spec["tests"]) {
            let outcome = match (string(&test["status"]), string(&test["expectedStatus"])) {
                ("expected" | "flaky", "passed") => TestOutcome::Pass,
                // A test that is expected to fail proves nothing, so it counts as skipped.
                ("expected" | "flaky" | "skipped", _) => TestOutcome::Skipped,
                _ => TestOutcome::Fail,
            };
            let name = match string(&test["projectName"]) {
                "" => format!("{title} > {}", string(&spec["title"])),
                project => format!("{title} > {}[{project}]", string(&spec["title"])),
            };
            let message = items(&test["results"])
                .last()
                .map_or("", |result| string(&result["error"]["message"]));
            report
                .tests
                .push(test_case(name, Some(file.to_owned()), outcome, message));
        }
    }
    for inner in items(&suite["suites"]) {
        playwright_suite(
            inner,
            file,
            &format!("{title} > {}", string(&inner["title"])),
            report,
        );
    }
}
