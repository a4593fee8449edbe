//! JUnit XML, in the dialects that runners really write.

use std::collections::BTreeMap;

use evalctl_base::text::{cut_middle, decode, last_lines};
use evalctl_record::{TestCase, TestOutcome};
use indexmap::IndexMap;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{Report, ReportFormat, SUBTEST, plain, relative, test_case};

const MAX_DEPTH: usize = 64;
const DETAIL_LINES: usize = 8;

/// What a `status` or `result` may say of a test that did not fail. Any other word is a failure.
const PASSED: [&str; 8] = [
    "",
    "run",
    "completed",
    "pass",
    "passed",
    "ok",
    "success",
    "flaky",
];
const SKIPPED: [&str; 10] = [
    "notrun",
    "skip",
    "skipped",
    "disabled",
    "ignored",
    "suppressed",
    "pending",
    "untested",
    "todo",
    "xfail",
];

/// A `<testcase>` as it was written.
#[derive(Default)]
struct XmlCase {
    attributes: BTreeMap<String, String>,
    suites: Vec<String>,
    failed: bool,
    skipped: bool,
    /// Node marks a test that is still to do as skipped, and as failed too when it throws.
    todo: bool,
    /// It failed, and passed when it was tried again. Surefire's totals may count that failure.
    flaky: bool,
    /// Our launcher of pytest says that the test passed, so that only subtests were skipped.
    skipped_subtests_only: bool,
    summary: String,
    detail: String,
}

#[derive(Default)]
struct Parser {
    /// The elements that are open, the outermost first.
    open: Vec<String>,
    suites: Vec<String>,
    case: Option<XmlCase>,
    cases: Vec<XmlCase>,
    problems: Vec<String>,
    declared_failures: bool,
    has_root: bool,
}

pub(super) fn parse(format: ReportFormat, text: &str, dir: &str) -> Result<Report, String> {
    let mut reader = Reader::from_str(text);
    let mut parser = Parser::default();
    loop {
        match reader
            .read_event()
            .map_err(|error| format!("it is not XML: {error}"))?
        {
            Event::Start(element) => parser.start(&element)?,
            Event::Empty(element) => {
                parser.start(&element)?;
                parser.end();
            }
            Event::End(_) => parser.end(),
            Event::Text(text) => parser.text(&decode(&text)),
            Event::CData(text) => parser.text(&decode(&text)),
            Event::GeneralRef(name) => parser.text(&unescape(&format!("&{};", decode(&name)))),
            Event::Eof => return parser.finish(format, dir),
            _ => {}
        }
    }
}

fn unescape(text: &str) -> String {
    quick_xml::escape::unescape(text).map_or_else(|_| text.to_owned(), |text| text.into_owned())
}

fn attributes(element: &BytesStart) -> BTreeMap<String, String> {
    let text = |bytes: &[u8]| decode(bytes).into_owned();
    let mut attributes = element.attributes();
    attributes.with_checks(false);
    attributes
        .map_while(Result::ok)
        .map(|pair| (text(pair.key.as_ref()), unescape(&text(&pair.value))))
        .collect()
}

impl Parser {
    fn start(&mut self, element: &BytesStart) -> Result<(), String> {
        let tag = decode(element.local_name().as_ref()).into_owned();
        let attributes = attributes(element);
        let get = |key: &str| attributes.get(key).cloned().unwrap_or_default();
        match (tag.as_str(), &mut self.case) {
            ("testsuites" | "testsuite", _) => {
                self.has_root = true;
                self.declared_failures |= ["failures", "errors"]
                    .iter()
                    .any(|key| get(key).parse().is_ok_and(|n: u64| n > 0));
                if tag == "testsuite" {
                    self.suites.push(cut_middle(&get("name"), 200));
                }
            }
            ("testcase", None) => {
                self.case = Some(XmlCase::new(attributes, self.suites.clone()));
            }
            ("testcase", Some(_)) => return Err("it has a test case inside another".into()),
            ("failure" | "error", Some(case)) => {
                case.failed = true;
                case.summary = get("message");
            }
            ("failure" | "error", None) => self
                .problems
                .push(plain(&format!("the suite failed: {}", get("message")))),
            ("flakyFailure" | "flakyError", Some(case)) => case.flaky = true,
            ("property", Some(case)) if get("name") == "evalctl_subtests" => {
                case.skipped_subtests_only = true;
            }
            ("skipped", Some(case)) => {
                case.skipped = true;
                case.todo = get("type") == "todo";
                case.summary = get("message");
            }
            _ => {}
        }
        self.open.push(tag);
        if self.open.len() > MAX_DEPTH {
            Err(format!("it nests deeper than {MAX_DEPTH} levels"))
        } else {
            Ok(())
        }
    }

    fn end(&mut self) {
        match self.open.pop().as_deref() {
            Some("testsuite") => {
                self.suites.pop();
            }
            Some("testcase") => self.cases.extend(self.case.take()),
            _ => {}
        }
    }

    fn text(&mut self, text: &str) {
        if let (Some(case), Some("failure" | "error")) =
            (&mut self.case, self.open.last().map(String::as_str))
        {
            case.detail.push_str(text);
        }
    }

    fn finish(self, format: ReportFormat, dir: &str) -> Result<Report, String> {
        if !self.has_root {
            return Err("it has no <testsuite> or <testsuites> element".into());
        }
        if !self.open.is_empty() {
            return Err("it is cut short".into());
        }
        let mut report = Report {
            problems: self.problems,
            ..Report::default()
        };
        if self.declared_failures
            && report.problems.is_empty()
            && !self.cases.iter().any(|case| case.failed || case.flaky)
        {
            report
                .problems
                .push("the report counts failures that it does not list".into());
        }
        let mut tests: IndexMap<_, TestCase> = IndexMap::new();
        for (index, case) in self.cases.iter().enumerate() {
            if case.stands_for_a_file(format) {
                case.add_as_file(&mut report, dir);
                continue;
            }
            // A test that was tried several times is listed as often, and is still one test.
            for test in case.tests(format, dir) {
                // JUnit 5 names the cases of all parameterised tests `[1]`, `[2]` and so on.
                let place = case.get("name").starts_with('[').then_some(index);
                let identity = (&case.suites, test.name.clone(), test.file.clone(), place);
                let known = tests.entry(identity).or_insert_with(|| test.clone());
                if known.outcome != TestOutcome::Fail && test.outcome != TestOutcome::Pass {
                    *known = test;
                }
            }
        }
        report.tests = tests.into_values().collect();
        Ok(report)
    }
}

impl XmlCase {
    fn new(attributes: BTreeMap<String, String>, suites: Vec<String>) -> Self {
        let mut case = Self {
            attributes,
            suites,
            ..Self::default()
        };
        for key in ["status", "result"] {
            let word = case.get(key).trim().to_lowercase();
            if SKIPPED.contains(&word.as_str()) {
                case.skipped = true;
            } else if !PASSED.contains(&word.as_str()) {
                case.failed = true;
                case.detail = format!("its {key} is `{word}`\n");
            }
        }
        case
    }

    fn get(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }

    fn file(&self, dir: &str) -> Option<String> {
        self.attributes.get("file").map(|file| relative(file, dir))
    }

    /// The test, and one more entry if some of its subtests were skipped.
    fn tests(&self, format: ReportFormat, dir: &str) -> Vec<TestCase> {
        let file = self.file(dir);
        let name = match format {
            ReportFormat::Pytest => self.node_id(file.as_deref()),
            _ => self.qualified_name(),
        };
        let message = if self.summary.trim().is_empty() {
            &self.detail
        } else {
            &self.summary
        };
        let test = |name, outcome| test_case(name, file.clone(), outcome, message);
        if self.failed && !self.todo {
            let mut failed = test(name, TestOutcome::Fail);
            failed.line = super::line_in(&self.detail, file.as_deref()).or(failed.line);
            vec![failed]
        } else if !self.skipped {
            vec![test(name, TestOutcome::Pass)]
        } else if self.skipped_subtests_only {
            let subtest = test(format!("{name}{SUBTEST}"), TestOutcome::Skipped);
            vec![test(name, TestOutcome::Pass), subtest]
        } else {
            vec![test(name, TestOutcome::Skipped)]
        }
    }

    /// pytest lists a file that it could not collect as a test, whatever command started it.
    fn stands_for_a_file(&self, format: ReportFormat) -> bool {
        self.get("classname").is_empty()
            && (format == ReportFormat::Pytest || self.summary.starts_with("collection "))
    }

    fn add_as_file(&self, report: &mut Report, dir: &str) {
        if !self.failed {
            return;
        }
        let name = relative(self.get("name"), dir);
        report.problems.push(plain(&format!(
            "{name}: {}\n{}",
            self.summary,
            last_lines(self.detail.trim_start(), DETAIL_LINES)
        )));
        report.unloaded.push(self.file(dir).unwrap_or(name));
    }

    fn qualified_name(&self) -> String {
        let class = self.get("classname");
        let name = self.get("name");
        if class.is_empty() || class == name {
            name.to_owned()
        } else {
            format!("{class}::{name}")
        }
    }

    /// The name that pytest itself uses, such as `tests/test_a.py::TestB::test_c`.
    fn node_id(&self, file: Option<&str>) -> String {
        let Some(file) = file else {
            return self.qualified_name();
        };
        // The class name is the dotted module, followed by any classes.
        let module = file.trim_end_matches(".py").replace('/', ".");
        match self.get("classname").strip_prefix(&module) {
            Some(classes) if classes.is_empty() || classes.starts_with('.') => {
                format!("{file}{}::{}", classes.replace('.', "::"), self.get("name"))
            }
            _ => self.qualified_name(),
        }
    }
}
