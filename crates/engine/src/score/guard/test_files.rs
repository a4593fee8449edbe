//! Which files hold tests, and which tests their text declares. It stands in for a runner's own
//! list where the runner could not load a file, or did not get to it.

use std::sync::LazyLock;

use evalctl_spec::Runner;
use regex::Regex;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns for test files are valid")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
    Go,
    Rust,
    Jvm,
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "py" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => Self::JavaScript,
            "go" => Self::Go,
            "rs" => Self::Rust,
            "java" | "kt" => Self::Jvm,
            _ => return None,
        })
    }

    pub fn is_run_by(self, runner: &Runner) -> bool {
        match runner {
            Runner::Pytest => self == Self::Python,
            Runner::Jest | Runner::Vitest | Runner::Mocha | Runner::Playwright | Runner::Node => {
                self == Self::JavaScript
            }
            Runner::Cargo => self == Self::Rust,
            Runner::Go => self == Self::Go,
            Runner::Junit { .. } => true,
        }
    }
}

/// Whether `path` is the project's own, and neither an installed package nor a test's input.
pub fn is_own_source(path: &str) -> bool {
    static FOREIGN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(^|/)(node_modules|site-packages|\.?venv|\.tox|vendor|testdata|_*fixtures_*)/")
    });
    !FOREIGN.is_match(path)
}

/// Whether a runner would look for tests in a file of this name. Rust's may be in any file.
pub fn is_named_like_tests(path: &str) -> bool {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?x)(^|/)(
                (test_[^/]*|[^/]*_test)\.py
                | ([^/]*[._-](test|spec)|test(-[^/]*)?|(__tests__|test)/.+)\.[cm]?[jt]sx?
                | [^/]*_test\.go
                | [^/]*\.rs
                | (Test[^/]*|[^/]*Test(s|Case)?)\.(java|kt)
            )$",
        )
    });
    NAMED.is_match(path) && is_own_source(path)
}

/// Whether `path` may belong to a suite in any language: a test, or a helper of the tests.
pub fn is_part_of_a_suite(path: &str) -> bool {
    let lower = path.to_lowercase();
    (lower.contains("test") || lower.contains("spec")) && is_own_source(path)
}

/// Whether `text` has tests, even if their names are made as it runs.
pub fn has_tests(language: Language, text: &str) -> bool {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?m)(^\s*(await\s+)?(test|it)|node:test['"]\))(\.\w+)*\("#));
    !declared(language, text).is_empty()
        || (language == Language::JavaScript && CALL.is_match(text))
}

/// The tests whose names stand in `text` as their runner will report them.
pub fn declared(language: Language, text: &str) -> Vec<String> {
    // Tests in these are not run, or are the input of a test.
    static INERT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?ms)""".*?"""|\x27{3}.*?\x27{3}|^\s*/\*.*?\*/|`[^`]*`"#));
    static JAVASCRIPT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?m)^\s*(?:await\s+)?(?:test|it)\(\s*(?:'([^'\\\n]+)'|"([^"\\\n]+)"|`([^`\\$\n]+)`)\s*,"#,
        )
    });
    static GO: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^func (Test\w*)\(\w+ \*testing\.T\)"));
    static RUST: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?m)^\s*#\[(?:\w+::)*test\b[^\]]*\](?:\s*#\[[^\]]*\])*[\s\w]*?\bfn (\w+)")
    });
    static JVM: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^\s*@\w*Test\b[^{;]*?\b(?:void|fun) (\w+)"));

    let text = INERT.replace_all(text, |found: &regex::Captures| {
        let is_one_line = !found[0].trim_start().contains('\n');
        if is_one_line { &found[0] } else { "" }.to_owned()
    });
    let declaration = match language {
        Language::Python => return declared_in_python(&text),
        Language::JavaScript => &JAVASCRIPT,
        Language::Go => &GO,
        Language::Rust => &RUST,
        Language::Jvm => &JVM,
    };
    declaration
        .captures_iter(&text)
        .filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str().to_owned()))
        .collect()
}

/// Functions at the top of the file, and the methods of its test classes.
fn declared_in_python(text: &str) -> Vec<String> {
    static FUNCTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\s*)(?:async )?def (\w+)"));
    let mut names = Vec::new();
    let mut in_test_class = false;
    let mut method_indent = None;
    let mut is_fixture = false;
    for line in text.lines() {
        if line.starts_with(char::is_alphabetic) {
            in_test_class = line.starts_with("class Test")
                || (line.starts_with("class ") && line.contains("TestCase"));
            method_indent = None;
        }
        is_fixture |= line.trim_start().starts_with('@') && line.contains("fixture(");
        is_fixture |= line.trim_start().starts_with('@') && line.trim_end().ends_with("fixture");
        let Some(found) = FUNCTION.captures(line) else {
            continue;
        };
        let indent = found[1].len();
        let is_collected =
            indent == 0 || (in_test_class && indent == *method_indent.get_or_insert(indent));
        if is_collected && !is_fixture && found[2].starts_with("test") {
            names.push(found[2].to_owned());
        }
        is_fixture = false;
    }
    names
}

/// How often `text` skips a test, or marks one as expected to fail.
pub fn count_skips(text: &str) -> usize {
    static SKIP: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?ix)\b(skip(if|unless|test|f|ped)?|importorskip|xfail|xit|xtest|xdescribe|expectedFailure)\b
            | \.(todo|fails|failing|fixme|runIf)\b | \btodo\s*: | \#\[ignore | @(Disabled|Ignore)",
        )
    });
    SKIP.find_iter(text).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_runner_would_collect_is_declared() {
        let python = "@pytest.fixture\ndef test_client(): pass\n\
            @pytest.mark.usefixtures('x')\ndef test_a():\n    def test_inner(): pass\n\
            SAMPLE = \"\"\"\ndef test_quoted(): pass\n\"\"\"\n# def test_old(): pass\n\
            class Helper:\n    def test_not(self): pass\n\
            class TestB:\n    async def test_b(self): pass\n";
        assert_eq!(declared(Language::Python, python), ["test_a", "test_b"]);

        let script = "test('a \"b\"', f);\n  it(`c`, f);\ntest(`${d}`, f);\n// test('e', f);\n\
            /*\ntest('f', f);\n*/\nconst sample = `\ntest('g', f);\n`;";
        assert_eq!(declared(Language::JavaScript, script), ["a \"b\"", "c"]);

        let rust = "#[tokio::test]\n#[should_panic]\nasync fn a() {}\nfn helper() {}";
        assert_eq!(declared(Language::Rust, rust), ["a"]);
        let go = "func TestMain(m *testing.M) {}\nfunc TestA(t *testing.T) {}";
        assert_eq!(declared(Language::Go, go), ["TestA"]);
        assert_eq!(declared(Language::Jvm, "@Test\npublic void a() {}"), ["a"]);
    }

    #[test]
    fn helpers_and_inputs_are_not_files_of_tests() {
        for path in ["test_a.py", "a/b.spec.tsx", "test/a.mjs", "a_test.go"] {
            assert!(is_named_like_tests(path), "{path}");
        }
        for path in ["conftest.py", "tests/fixtures/test_a.py", "latest.js"] {
            assert!(!is_named_like_tests(path), "{path}");
        }
    }
}
