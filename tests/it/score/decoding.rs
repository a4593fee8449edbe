//! Every kind of check reads the same bytes as the same text.

use super::judge::judged;
use super::provider::{Provider, score};
use super::{attempt, expect_as_named, project, record};

const TOKEN: &str = "made-up-token-0123456789";

/// `text` as UTF-16, with its byte-order mark.
fn wide(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(to_bytes)
        .collect()
}

/// A shell command that prints `bytes`.
fn print(bytes: &[u8]) -> String {
    let escaped: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("printf '{escaped}'")
}

#[test]
fn a_word_is_found_by_every_kind_of_check_or_by_none() {
    for (outcome, bytes) in [
        ("pass", "crème\n".as_bytes().to_vec()),
        ("pass", "\u{feff}crème\n".as_bytes().to_vec()),
        ("pass", wide("crème\n", u16::to_le_bytes)),
        ("pass", wide("crème\n", u16::to_be_bytes)),
        ("fail", b"cr\xe8me\n".to_vec()),
    ] {
        let eval = format!(
            "prompt = 'p'\nchecks = [
                {{ name = '{outcome} file', file = 'word', equals = 'crème' }},
                {{ name = '{outcome} diff', diff = {{ contains = '+crème' }} }},
                {{ name = '{outcome} run', run = 'cat word', equals = 'crème' }},
                {{ name = '{outcome} reply', reply = {{ equals = 'crème' }} }},
            ]"
        );
        let project = project(&eval, &format!("{} | tee word", print(&bytes)));
        expect_as_named(&attempt(&project));
    }
}

#[test]
fn verdicts_reports_settings_and_replies_of_servers_may_be_utf_16() {
    let files = [
        ("verdict.json", r#"{"ok": true}"#),
        (
            "report.xml",
            r#"<?xml version="1.0" encoding="UTF-16"?><testsuite><testcase name="crème"/></testsuite>"#,
        ),
        ("setup.cfg", "[tool:pytest]\naddopts = -k nothing\n"),
    ];
    let script = files
        .map(|(name, text)| format!("{} > {name}\n", print(&wide(text, u16::to_le_bytes))))
        .concat();
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let eval = format!(
        r#"prompt = 'p'
        environment.services.web = {{ run = 'python3 -m http.server --bind 127.0.0.1 {port}', ready = {port} }}
        checks = [
            {{ name = 'pass scorer', scorer = 'cat verdict.json' }},
            {{ name = 'pass tests', tests = 'cp report.xml $EVALCTL_JUNIT', require = ['crème'] }},
            {{ name = 'pass http', http = 'http://localhost:{port}/verdict.json', json_path = '$.ok', equals = 'true' }},
            {{ name = 'pass names the runner', run = 'echo pytest' }},
            {{ name = 'fail guard', frozen = 'tests' }},
        ]"#
    );
    expect_as_named(&attempt(&project(&eval, &script)));
}

#[test]
fn the_end_of_utf_16_output_is_read_after_a_cut() {
    let eval =
        "prompt = 'p'\nchecks = [{ name = 'pass end', run = 'sh flood.sh', contains = 'the end' }]";
    let flood = format!(
        "{}; head -c 9000000 /dev/zero | tr '\\0' x; {}",
        print(&wide("", u16::to_le_bytes)),
        print(&wide("the end", u16::to_le_bytes)[2..])
    );
    let project = project(eval, &format!("cat > flood.sh <<'END'\n{flood}\nEND"));
    expect_as_named(&attempt(&project));
}

#[test]
fn a_secret_in_a_utf_16_file_reaches_no_diff_message_or_judge() {
    let provider = Provider::start(|_, _| score("yes", 1.0));
    let eval = "prompt = 'p'
        environment.secrets.TOKEN = { from_env = 'TEST_TOKEN' }
        checks = [
            { name = 'fail file', file = 'env', equals = 'other', advisory = true },
            { name = 'fail run', run = 'cat env', equals = 'other', advisory = true },
            { name = 'pass judge', judge = 'Good?', files = ['env'] },
        ]";
    let script = r#"python3 -c 'import os; open("env", "w", encoding="utf-16").write("key=" + os.environ["TOKEN"])'"#;
    let mut project = judged(&provider, "anthropic", eval, script);
    project.set_variable("TEST_TOKEN", TOKEN);

    let attempt = &record(&project, &["run", "--consent", "TEST_TOKEN=sandbox"])["attempts"][0];

    expect_as_named(attempt);
    let mut stored = walkdir::WalkDir::new(project.root().join(".evalctl"))
        .into_iter()
        .map(Result::unwrap);
    let is_the_diff = |entry: &walkdir::DirEntry| {
        entry
            .path()
            .to_str()
            .unwrap()
            .contains(attempt["diff"].as_str().unwrap())
    };
    let diff = std::fs::read_to_string(stored.find(is_the_diff).unwrap().path()).unwrap();
    for text in [
        diff,
        attempt["checks"].to_string(),
        provider.calls()[0].body.clone(),
    ] {
        assert!(
            text.contains("key=[redacted]") && !text.contains(TOKEN),
            "{text}"
        );
    }
}
