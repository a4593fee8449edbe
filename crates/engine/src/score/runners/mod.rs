//! How each test runner is found, started and made to write a structured report.

mod execute;

use evalctl_spec::{Runner, TestsCheck};
pub use execute::{TestRun, execute};

use super::reports::ReportFormat;
use super::text::shell_word;

/// The names that a runner's files get in its own, new folder.
const REPORT: &str = "report";
const COVERAGE: &str = "coverage-summary.json";

const PYTEST_LAUNCHER: &str = include_str!("pytest_launcher.py");
const NODE_REPORTER: &str = include_str!("node_reporter.mjs");
const MOCHA_REPORTER: &str = include_str!("mocha_reporter.cjs");
const VITEST_REPORTER: &str = include_str!("vitest_reporter.mjs");

/// One place where a runner may be.
pub struct Candidate {
    /// The program, from the folder that the check runs in.
    pub program: String,
    /// A shell command that succeeds if the runner is there.
    pub test: String,
}

/// Where to look for a built-in runner, in order.
pub fn candidates(check: &TestsCheck) -> Vec<Candidate> {
    // A runner may be installed in the check's folder, or in any above it in the workspace.
    let dir = check.exec.dir.as_deref().unwrap_or_default();
    let depth = dir
        .split('/')
        .filter(|part| !["", "."].contains(part))
        .count();
    let upwards = |path: &str| {
        (0..=depth)
            .map(|up| format!("./{}{path}", "../".repeat(up)))
            .collect::<Vec<_>>()
    };
    let tried = |program: String, arguments: &str| Candidate {
        test: format!("{program} {arguments}"),
        program,
    };
    let name = check.runner.name();
    match check.runner {
        Runner::Pytest => {
            let pythons = [
                upwards(".venv/bin/python"),
                upwards("venv/bin/python"),
                vec!["python3".into(), "python".into()],
            ];
            let pythons = pythons
                .concat()
                .into_iter()
                .map(|python| tried(python, "-B -c 'import sys; del sys.path[0]; import pytest'"));
            pythons.chain([tried(name.into(), "--version")]).collect()
        }
        Runner::Jest | Runner::Vitest | Runner::Mocha | Runner::Playwright => {
            let programs = upwards(&format!("node_modules/.bin/{name}"))
                .into_iter()
                .chain([name.to_owned()]);
            programs
                .map(|program| tried(program, "--version"))
                .collect()
        }
        Runner::Node => vec![tried(
            name.into(),
            r#"-e 'require("node:test/reporters").junit.name'"#,
        )],
        Runner::Cargo => vec![tried(name.into(), "--version")],
        Runner::Go => vec![tried(name.into(), "version")],
        Runner::Junit { .. } => Vec::new(),
    }
}

/// What to do about a runner that was not found.
pub fn install_hint(runner: &Runner) -> String {
    match runner {
        Runner::Pytest => r#"install it in the environment: setup = ["pip install pytest"]"#.into(),
        Runner::Jest | Runner::Vitest | Runner::Mocha | Runner::Playwright => {
            r#"list it in package.json, and install it in the environment: setup = ["npm install"]"#
                .into()
        }
        Runner::Node => "use an image with Node 20.8 or later".into(),
        _ => format!(
            "use an image that has {}, or install it in `setup`",
            runner.name()
        ),
    }
}

/// A shell command that runs the tests, and writes [`REPORT`] and perhaps [`COVERAGE`] in a given
/// folder.
#[derive(Default)]
struct Invocation {
    script: String,
    env: Vec<(&'static str, String)>,
    stdin: String,
}

fn format(runner: &Runner) -> ReportFormat {
    match runner {
        Runner::Pytest => ReportFormat::Pytest,
        Runner::Jest | Runner::Vitest | Runner::Mocha => ReportFormat::Jest,
        Runner::Playwright => ReportFormat::Playwright,
        Runner::Node => ReportFormat::Node,
        Runner::Cargo => ReportFormat::Cargo,
        Runner::Go => ReportFormat::Go,
        Runner::Junit { .. } => ReportFormat::Junit,
    }
}

/// Builds one runner's command line.
struct InvocationBuilder<'a> {
    check: &'a TestsCheck,
    /// Where the probe found the runner.
    program: &'a str,
    folder: &'a str,
    report: String,
    coverage: String,
    reporter: String,
}

fn invocation(check: &TestsCheck, program: Option<&str>, folder: &str) -> Invocation {
    let program = program.unwrap_or(check.runner.name());
    let builder = InvocationBuilder {
        check,
        program,
        folder,
        report: format!("{folder}/{REPORT}"),
        coverage: format!("{folder}/{COVERAGE}"),
        reporter: match check.runner {
            Runner::Mocha => format!("{folder}/reporter.cjs"),
            _ => format!("{folder}/reporter.mjs"),
        },
    };
    let mut invocation = match &check.runner {
        Runner::Pytest => builder.pytest(),
        Runner::Jest => builder.jest(),
        Runner::Vitest => builder.vitest(),
        Runner::Mocha => builder.mocha(),
        Runner::Playwright => builder.playwright(),
        Runner::Node => builder.node(),
        Runner::Cargo => builder.cargo(),
        Runner::Go => builder.go(),
        Runner::Junit { command, .. } => Invocation {
            script: with_arguments(command, &check.args),
            env: vec![
                ("EVALCTL_JUNIT", builder.report),
                ("EVALCTL_COVERAGE", builder.coverage),
            ],
            ..Invocation::default()
        },
    };
    invocation.env.push(("NO_COLOR", "1".into()));
    invocation
}

fn with_arguments(command: &str, arguments: &[String]) -> String {
    let mut script = command.trim_end().to_owned();
    for word in arguments {
        script += &format!(" {}", shell_word(word));
    }
    script
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}

impl InvocationBuilder<'_> {
    /// The eval's `command`, or else the runner with its `subcommand`; then the arguments.
    fn start(&self, subcommand: &str, arguments: &[&[String]]) -> Invocation {
        let usual = format!("{} {subcommand}", self.program);
        let command = self.check.command.as_deref().unwrap_or(&usual);
        Invocation {
            script: with_arguments(command, &arguments.concat()),
            ..Invocation::default()
        }
    }

    fn has_argument(&self, start: &str) -> bool {
        self.check.args.iter().any(|word| word.starts_with(start))
    }

    /// `flag`, when the check asks for coverage and its own arguments do not.
    fn coverage_flag(&self, flag: &str) -> Vec<String> {
        let is_given = self
            .check
            .args
            .iter()
            .any(|word| word.split('=').next() == Some(flag));
        if self.check.coverage && !is_given {
            vec![flag.to_owned()]
        } else {
            Vec::new()
        }
    }

    fn pytest(&self) -> Invocation {
        let mut ours = self.coverage_flag("--cov");
        ours.extend([
            format!("--junitxml={}", self.report),
            "--override-ini=junit_family=xunit1".into(),
        ]);
        if self.check.coverage || self.has_argument("--cov") {
            ours.push(format!("--cov-report=json:{}", self.coverage));
        }
        if self.check.command.is_some() || self.program == "pytest" {
            return self.start("", &[&self.check.args, &ours]);
        }
        Invocation {
            stdin: ours.join("\n"),
            ..self.start("-c", &[&words(&[PYTEST_LAUNCHER]), &self.check.args])
        }
    }

    fn jest(&self) -> Invocation {
        let output = format!("--outputFile={}", self.report);
        let folder = format!("--coverageDirectory={}", self.folder);
        let ours = words(&[
            "--ci",
            "--json",
            &output,
            "--coverageReporters=json-summary",
            &folder,
        ]);
        self.start(
            "",
            &[&self.check.args, &self.coverage_flag("--coverage"), &ours],
        )
    }

    fn vitest(&self) -> Invocation {
        let output = format!("--outputFile.json={}", self.report);
        let folder = format!("--coverage.reportsDirectory={}", self.folder);
        let reporter = format!("--reporter={}", self.reporter);
        let mut ours = words(&[
            "--run",
            "--reporter=default",
            &reporter,
            "--reporter=json",
            &output,
        ]);
        ours.extend(words(&[
            "--coverage.reporter=json-summary",
            "--coverage.reportOnFailure",
            &folder,
        ]));
        // vitest takes `--coverage` or its dotted options, and not both.
        let theirs = self
            .check
            .args
            .iter()
            .filter(|word| *word != "--coverage")
            .cloned()
            .collect::<Vec<_>>();
        if !self.has_argument("--coverage.enabled")
            && (self.check.coverage || theirs.len() < self.check.args.len())
        {
            ours.push("--coverage.enabled".into());
        }
        // In CI, vitest refuses `.only` and writes no snapshot of whatever the code returns.
        Invocation {
            env: vec![("CI", "true".into())],
            ..self.with_reporter(VITEST_REPORTER, self.start("", &[&theirs, &ours]))
        }
    }

    fn mocha(&self) -> Invocation {
        // Without `--exit`, a server that a test leaves open keeps Mocha from ending.
        let ours = words(&["--reporter", &self.reporter, "--forbid-only", "--exit"]);
        self.with_reporter(MOCHA_REPORTER, self.start("", &[&self.check.args, &ours]))
    }

    fn playwright(&self) -> Invocation {
        let env = ["PLAYWRIGHT_JSON_OUTPUT_FILE", "PLAYWRIGHT_JSON_OUTPUT_NAME"]
            .map(|name| (name, self.report.clone()));
        Invocation {
            env: env.into(),
            ..self.start(
                "test",
                &[
                    &self.check.args,
                    &words(&["--reporter=list,json", "--forbid-only"]),
                ],
            )
        }
    }

    fn node(&self) -> Invocation {
        const COVERAGE_FLAG: &str = "--experimental-test-coverage";
        let reporter = |name: &str, to: &str| {
            [
                format!("--test-reporter={name}"),
                format!("--test-reporter-destination={to}"),
            ]
        };
        let mut ours = [
            reporter("spec", "stdout"),
            reporter(&self.reporter, &self.report),
        ]
        .concat();
        if self.check.coverage || self.has_argument(COVERAGE_FLAG) {
            ours.extend(
                reporter("lcov", &self.coverage)
                    .into_iter()
                    .chain(self.coverage_flag(COVERAGE_FLAG)),
            );
        }
        self.with_reporter(
            NODE_REPORTER,
            self.start("--test", &[&ours, &self.check.args]),
        )
    }

    fn cargo(&self) -> Invocation {
        let arguments = &self.check.args;
        // What follows `--` goes to the test binaries.
        let dashes = arguments.iter().position(|word| word == "--");
        let (for_cargo, for_tests) = arguments.split_at(dashes.unwrap_or(arguments.len()));
        let keep_going = if self.has_argument("--no-fail-fast") {
            Vec::new()
        } else {
            words(&["--no-fail-fast"])
        };
        let json = words(&["--", "-Zunstable-options", "--format=json"]);
        let invocation = self.start(
            "test",
            &[
                &keep_going,
                for_cargo,
                &json,
                for_tests.get(1..).unwrap_or_default(),
            ],
        );
        // Stable Rust has no other structured report.
        let env = vec![
            ("RUSTC_BOOTSTRAP", "1".into()),
            ("CARGO_TERM_COLOR", "never".into()),
        ];
        Invocation {
            env,
            ..self.printing_report(invocation)
        }
    }

    fn go(&self) -> Invocation {
        // `-count=1` keeps Go from answering out of its cache of test results.
        let mut ours = words(&["-json", "-count=1"]);
        if self.check.coverage || self.has_argument("-cover") {
            ours.push(format!("-coverprofile={}", self.coverage));
        }
        let is_package = |word: &String| {
            word == "."
                || word.starts_with("./")
                || word.starts_with("../")
                || word.ends_with("...")
        };
        let everything = if self.check.args.iter().any(is_package) {
            Vec::new()
        } else {
            words(&["./..."])
        };
        self.printing_report(self.start("test", &[&ours, &everything, &self.check.args]))
    }

    /// For a runner that loads a reporter of ours. The shell writes it, as it may be in a service.
    fn with_reporter(&self, source: &str, invocation: Invocation) -> Invocation {
        Invocation {
            script: format!("cat >{}\n{}", shell_word(&self.reporter), invocation.script),
            stdin: source.to_owned(),
            ..invocation
        }
    }

    /// For a runner that prints its report.
    fn printing_report(&self, invocation: Invocation) -> Invocation {
        Invocation {
            script: format!(
                "exec >{} 2>&1\n{}",
                shell_word(&self.report),
                invocation.script
            ),
            ..invocation
        }
    }
}
