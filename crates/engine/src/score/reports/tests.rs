use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::TestOutcome::{Fail, Pass, Skipped};
use super::*;

fn outcomes(report: &Report) -> Vec<(&str, TestOutcome)> {
    report
        .tests
        .iter()
        .map(|test| (test.name.as_str(), test.outcome))
        .collect()
}

fn read(format: ReportFormat, text: &str) -> Report {
    parse(format, text.as_bytes(), "/work").unwrap()
}

const PYTEST: &str = r#"<?xml version="1.0"?>
<testsuites><testsuite name="pytest" errors="1" failures="1">
<testcase classname="" name="tests.test_b" file="tests/test_b.py">
<error message="collection failure">E  ImportError: x</error></testcase>
<testcase classname="tests.test_a" name="test_ok[1.5]" file="tests/test_a.py"/>
<testcase classname="tests.test_a.TestB" name="test_bad" file="tests/test_a.py">
<failure message="assert 1 &lt; 0">…</failure></testcase>
<testcase classname="tests.test_a" name="test_later" file="tests/test_a.py">
<skipped type="pytest.xfail"/></testcase>
</testsuite></testsuites>"#;

#[test]
fn pytest_names_are_node_ids_and_a_file_that_does_not_load_is_no_test() {
    let report = read(ReportFormat::Pytest, PYTEST);
    let expected = [
        ("tests/test_a.py::test_ok[1.5]", Pass),
        ("tests/test_a.py::TestB::test_bad", Fail),
        ("tests/test_a.py::test_later", Skipped),
    ];
    assert_eq!(outcomes(&report), expected);
    assert_eq!(report.tests[1].message.as_deref(), Some("assert 1 < 0"));
    assert!(report.problems[0].contains("ImportError"));
}

#[test]
fn junit_may_have_a_bom_a_bare_suite_and_cdata() {
    let text = "\u{feff}<testsuite>\r\n<testcase classname='A' name='b'>\
        <failure><![CDATA[<no>]]> &amp; no</failure></testcase></testsuite>";
    let report = read(ReportFormat::Junit, text);
    assert_eq!(outcomes(&report), [("A::b", Fail)]);
    assert_eq!(report.tests[0].message.as_deref(), Some("<no> & no"));
}

#[test]
fn junit_that_is_cut_anywhere_is_refused() {
    for (end, _) in PYTEST.char_indices() {
        assert!(
            parse(ReportFormat::Pytest, &PYTEST.as_bytes()[..end], "/work").is_err(),
            "cut at {end}"
        );
    }
}

#[test]
fn junit_that_counts_failures_without_listing_them_has_a_problem() {
    assert_eq!(
        read(
            ReportFormat::Junit,
            r#"<testsuite failures="2"><testcase name="a"/></testsuite>"#
        )
        .problems
        .len(),
        1
    );
}

#[test]
fn a_status_that_is_not_known_to_be_a_pass_is_none() {
    let text = r#"<testsuite><testcase name="a" status="error"/><testcase name="b" status="Broken"/>
        <testcase name="c" status="run" result="suppressed"/><testcase name="d" status="Passed"/>
        </testsuite>"#;
    assert_eq!(
        outcomes(&read(ReportFormat::Junit, text)),
        [("a", Fail), ("b", Fail), ("c", Skipped), ("d", Pass)]
    );
}

#[test]
fn a_test_that_was_tried_again_is_one_test() {
    let text = r#"<testsuite failures="1"><testcase name="a"/><testcase name="a"/>
        <testcase name="b"><flakyFailure message="x"><stackTrace/></flakyFailure></testcase>
        <testcase name="c"><flakyError/></testcase></testsuite>"#;
    let report = read(ReportFormat::Junit, text);
    assert_eq!(outcomes(&report), [("a", Pass), ("b", Pass), ("c", Pass)]);
    assert!(report.problems.is_empty());

    let text = r#"<testsuite><testcase classname="t" name="a"/>
        <testcase classname="t" name="a"><error/></testcase></testsuite>"#;
    assert_eq!(
        outcomes(&read(ReportFormat::Pytest, text)),
        [("t::a", Fail)]
    );
}

#[test]
fn a_node_file_without_tests_is_no_passing_test_and_a_group_may_fail_by_itself() {
    let text = r#"{"kind":"file","titles":["a.js"],"file":"/work/a.js","outcome":"pass","message":""}
{"kind":"test","titles":["g","b.js"],"file":"/work/b.js","outcome":"pass","message":""}
{"kind":"group","titles":["g"],"file":"/work/b.js","outcome":"fail","message":"a hook"}
"#;
    assert!(parse(ReportFormat::Node, text.as_bytes(), "/work").is_err());
    let report = read(ReportFormat::Node, &format!(r#"{text}{{"kind":"end"}}"#));
    assert_eq!(outcomes(&report), [("g > b.js", Pass)]);
    assert_eq!(report.problems, ["g: a hook"]);
}

#[test]
fn a_rust_test_binary_that_leaves_early_is_a_problem() {
    let text = r#"     Running tests/a.rs (target/debug/deps/a-1)
{ "type": "suite", "event": "started", "test_count": 2 }
noise{ "type": "test", "name": "one", "event": "ok" }
"#;
    let report = read(ReportFormat::Cargo, text);
    assert_eq!(outcomes(&report), [("tests/a.rs::one", Pass)]);
    assert_eq!(report.problems, ["tests/a.rs stopped after 1 of 2 tests"]);
}

#[test]
fn a_go_test_that_never_ends_failed() {
    let text = r#"{"Action":"run","Package":"m","Test":"TestA"}
{"Action":"pass","Package":"m"}
{"Action":"fail","Package":"m/broken"}"#;
    let report = read(ReportFormat::Go, text);
    assert_eq!(outcomes(&report), [("m::TestA", Fail)]);
    assert_eq!(report.problems, ["m/broken failed outside its tests"]);
}

#[test]
fn coverage_is_read_from_each_kind_of_file_and_is_unknown_when_nothing_was_measured() {
    let read = |text: &str| coverage_percent(text.as_bytes());
    assert_eq!(read(r#"{"totals":{"percent_covered":75.0}}"#), Some(75.0));
    assert_eq!(read(r#"{"total":{"lines":{"pct":50}}}"#), Some(50.0));
    assert_eq!(
        read("SF:a\nLF:3\nLH:1\nSF:b\r\nLF:1\r\nLH:0\r\n"),
        Some(25.0)
    );
    assert_eq!(
        read(r#"<?xml version="1.0"?><coverage line-rate="0.5">"#),
        Some(50.0)
    );
    assert_eq!(
        read(r#"<!-- line-rate="1" --><coverage line-rate = '0.25'/>"#),
        Some(25.0)
    );
    assert_eq!(
        read(r#"<coverage><package line-rate="1"/></coverage>"#),
        None
    );
    assert_eq!(
        read("mode: set\na:1.1,2.2 3 0\na:1.1,2.2 3 1\nb:1.1,2.2 1 0\n"),
        Some(75.0)
    );
    for nothing in [
        "",
        "mode: set\n",
        r#"{"total":{"lines":{"pct":"Unknown"}}}"#,
    ] {
        assert_eq!(read(nothing), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_never_panics(
        at in 0..PYTEST.len(),
        damage in prop::collection::vec(any::<u8>(), 0..20),
    ) {
        let mut bytes = PYTEST.as_bytes().to_vec();
        bytes.splice(at..at, damage);
        for format in ReportFormat::ALL {
            let count = parse(format, &bytes, "/work").map_or(0, |report| report.tests.len());
            prop_assert!(count <= 4);
        }
    }

    #[test]
    fn any_test_name_survives_junit(name in "[^\\p{C}]{1,40}") {
        let escaped = quick_xml::escape::escape(name.as_str());
        let text = format!("<testsuite><testcase name=\"{escaped}\"/></testsuite>");
        prop_assert_eq!(&read(ReportFormat::Junit, &text).tests[0].name, &name);
    }
}
