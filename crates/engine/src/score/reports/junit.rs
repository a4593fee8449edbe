//! JUnit XML, in the dialects that runners really write.

use std::collections::BTreeMap;

use evalctl_base::text::{cut_middle, decode, last_lines};
use evalctl_record::TestOutcome;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{Report, ReportFormat, plain, relative, test_case};

const MAX_DEPTH: usize = 64;
const DETAIL_LINES: usize = 8;

/// A `<testcase>` as it was written.
#[derive(Default)]
struct XmlCase {
    attributes: BTreeMap<String, String>,
    suites: Vec<String>,
    failed: bool,
    skipped: bool,
    /// Node marks a test that is still to do as skipped, and as failed too when it throws.
    todo: bool,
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
                let skipped = ["notrun", "skipped", "disabled"].contains(&get("status").as_str());
                let failed = ["fail", "failed"].contains(&get("status").as_str());
                self.case = Some(XmlCase {
                    attributes,
                    suites: self.suites.clone(),
                    skipped,
                    failed,
                    ..XmlCase::default()
                });
            }
            ("testcase", Some(_)) => return Err("it has a test case inside another".into()),
            ("failure" | "error", Some(case)) => {
                case.failed = true;
                case.summary = get("message");
            }
            ("failure" | "error", None) => self
                .problems
                .push(plain(&format!("the suite failed: {}", get("message")))),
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
            && !self.cases.iter().any(|case| case.failed)
        {
            report
                .problems
                .push("the report counts failures that it does not list".into());
        }
        for case in &self.cases {
            case.add_to(&mut report, format, dir);
        }
        Ok(report)
    }
}

impl XmlCase {
    fn get(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }

    fn add_to(&self, report: &mut Report, format: ReportFormat, dir: &str) {
        let outcome = if self.failed && !self.todo {
            TestOutcome::Fail
        } else if self.skipped {
            TestOutcome::Skipped
        } else {
            TestOutcome::Pass
        };
        if self.stands_for_a_file(format) {
            if outcome == TestOutcome::Fail {
                let name = relative(self.get("name"), dir);
                report.problems.push(plain(&format!(
                    "{name}: {}\n{}",
                    self.summary,
                    last_lines(self.detail.trim_start(), DETAIL_LINES)
                )));
            }
            return;
        }
        let file = self.attributes.get("file").map(|file| relative(file, dir));
        let name = match format {
            ReportFormat::Pytest => self.node_id(file.as_deref()),
            ReportFormat::Node => self
                .suites
                .iter()
                .map(String::as_str)
                .chain([self.get("name")])
                .collect::<Vec<_>>()
                .join(" > "),
            _ => self.qualified_name(),
        };
        let message = if self.summary.trim().is_empty() {
            &self.detail
        } else {
            &self.summary
        };
        report.tests.push(test_case(name, file, outcome, message));
    }

    /// Both runners report a file that did not load as a test, and Node does the same for one that
    /// holds no tests.
    fn stands_for_a_file(&self, format: ReportFormat) -> bool {
        let name = self.get("name");
        let is_script = || {
            name.rsplit_once('.')
                .is_some_and(|(_, end)| ["js", "mjs", "cjs", "ts", "mts", "cts"].contains(&end))
        };
        match format {
            ReportFormat::Pytest => self.get("classname").is_empty(),
            ReportFormat::Node => {
                self.suites.is_empty()
                    && is_script()
                    && (name.starts_with('/') || !name.contains(' '))
            }
            _ => false,
        }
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
