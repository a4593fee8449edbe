//! `evalctl analyze`, against a provider on loopback that says what each test wants.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::fixture::Run;
use crate::support::Project;

const KEY: &str = "made-up-key-for-analysis";

/// Answers every call with `reply`, and keeps the requests. It serves until it is dropped.
struct Provider {
    requests: Arc<Mutex<Vec<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Provider {
    fn start(project: &mut Project, reply: &str) -> Self {
        let body = json!({
            "type": "message", "model": "m", "stop_reason": "end_turn",
            "content": [{ "type": "text", "text": reply }],
            "usage": { "input_tokens": 100, "output_tokens": 20 },
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        let router = axum::Router::new().fallback(async move |request: String| {
            seen.lock().unwrap().push(request);
            body.to_string()
        });
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, router).into_future());
        project.write(
            "evalctl.toml",
            format!(
                "[analysis]\nmodel = 'anthropic/m'\n\
                 [providers.anthropic]\nbase_url = 'http://{address}'\n"
            ),
        );
        project.set_variable("ANTHROPIC_API_KEY", KEY);
        Self {
            requests,
            _runtime: runtime,
        }
    }

    fn calls(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

fn project() -> Project {
    let project = Project::new();
    let arms = [
        ("control", "ffffffffff"),
        ("with-skill", "pppppppppf"),
        ("v2", "pfffffffff"),
    ];
    Run::at(0).eval("median", &arms).save(&project.root());
    project
}

/// The id of the first fact that holds `text`. No key is set yet.
fn fact(project: &Project, text: &str) -> Value {
    let digest = project
        .evalctl(&["analyze", "--context", "--json"])
        .expect_exit(0)
        .json();
    let found = digest["facts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|fact| fact["text"].as_str().unwrap().contains(text));
    found.unwrap_or_else(|| panic!("{text} in {digest:#}"))["id"].clone()
}

#[test]
fn only_claims_that_the_record_bears_out_are_kept() {
    let mut project = project();
    let [helped, open, cell] = ["with-skill helped:", "v2: can't tell", "cell with-skill"]
        .map(|text| fact(&project, text));
    let claims = [
        (
            "with-skill helped by 90 points over control (F2).",
            &helped,
            "evalctl show latest 3",
            None,
        ),
        (
            "with-skill passed nine of ten attempts, or 90%.",
            &cell,
            "",
            None,
        ),
        (
            "It is not clear whether v2 helped.",
            &open,
            "evalctl run --filter median --until-clear",
            None,
        ),
        (
            "with-skill helped by 75 points.",
            &helped,
            "",
            Some("the number 75"),
        ),
        (
            "with-skill moved by -90 points.",
            &helped,
            "",
            Some("the number -90"),
        ),
        (
            "with-skill passed 10 of 10.",
            &cell,
            "",
            Some("the count 10 of 10"),
        ),
        (
            "with-skill passed seven times.",
            &cell,
            "",
            Some("the number 7"),
        ),
        ("control passed 9 of 10.", &cell, "", Some("names control")),
        ("v2 helped.", &open, "", Some("says \"helped\"")),
        (
            "It went well.",
            &json!("F999"),
            "",
            Some("F999, which is no fact"),
        ),
        (
            "Try again.",
            &cell,
            "evalctl run --try-harder",
            Some("suggests a command"),
        ),
        (
            "Try again.",
            &cell,
            "evalctl run; echo more",
            Some("not one evalctl command"),
        ),
        (
            "Try `evalctl rerun`.",
            &cell,
            "",
            Some("suggests a command"),
        ),
        (
            "Look.",
            &cell,
            "evalctl show latest 99",
            Some("no such attempt"),
        ),
    ];
    let reply: Vec<_> = claims
        .iter()
        .map(
            |(text, cite, command, _)| json!({ "text": text, "cites": [cite], "command": command }),
        )
        .collect();
    let provider = Provider::start(
        &mut project,
        &format!("Here:\n```json\n{}\n```", json!({ "claims": reply })),
    );
    project.evalctl(&["record"]).expect_exit(0);

    let analysis = project
        .evalctl(&["analyze", "--save", "--json"])
        .expect_exit(0)
        .json();

    let dropped: Vec<_> = claims.iter().filter_map(|claim| claim.3).collect();
    assert_eq!(
        analysis["dropped"].as_array().unwrap().len(),
        dropped.len(),
        "{analysis:#}"
    );
    for (found, why) in analysis["dropped"].as_array().unwrap().iter().zip(dropped) {
        assert!(
            found.as_str().unwrap().contains(why),
            "{found} should hold {why}"
        );
    }
    assert_eq!(
        analysis["claims"][0]["text"],
        "with-skill helped by 90 points over control."
    );
    assert_eq!(
        (provider.calls(), &analysis["usage"]["input"]),
        (1, &json!(100))
    );

    std::fs::remove_dir_all(project.root().join(".evalctl")).unwrap();
    project
        .evalctl(&["show"])
        .expect_stdout("» with-skill passed nine of ten")
        .expect_stdout("3 matched the record; 11 dropped");
}

#[test]
fn a_reply_that_is_no_list_of_claims_is_an_error_and_a_missing_key_is_named() {
    let mut project = project();
    project
        .evalctl(&["analyze"])
        .expect_exit(2)
        .expect_stderr("--model");
    project
        .evalctl(&["analyze", "--model", "anthropic/m"])
        .expect_exit(2)
        .expect_stderr("ANTHROPIC_API_KEY");

    let _provider = Provider::start(&mut project, "It all went fine.");
    assert_eq!(
        project
            .evalctl(&["analyze", "--json"])
            .expect_exit(2)
            .json()["error"]["code"],
        "provider"
    );
}

#[test]
fn with_an_analysis_model_each_result_gets_checked_sentences() {
    let mut project = Project::new();
    let claims = [
        ("Every attempt passed.", "F3"),
        ("It took 4000 tries.", "F3"),
    ];
    let claims = claims.map(|(text, cite)| json!({ "text": text, "cites": [cite] }));
    let provider = Provider::start(&mut project, &json!({ "claims": claims }).to_string());
    project.write("a.eval.toml", "checks = [{ run = 'true' }]");

    let run = project
        .evalctl(&["run", "--sandbox", "local"])
        .expect_exit(0)
        .expect_stdout("» Every attempt passed.");

    assert!(!run.stdout.contains("4000") && provider.calls() == 1);
}

#[test]
fn each_citation_leads_to_attempts_and_an_outdated_analysis_says_so() {
    let mut project = project();
    let claim = json!({ "text": "with-skill passed 9 of 10.", "cites": [fact(&project, "cell with-skill")], "command": "" });
    let _provider = Provider::start(&mut project, &json!({ "claims": [claim] }).to_string());
    let analysis = project
        .evalctl(&["analyze", "--save", "--json"])
        .expect_exit(0)
        .all();
    let page = || {
        project
            .evalctl(&["report", "--template", "html"])
            .expect_exit(0)
            .stdout
    };
    assert!(
        page().contains("ids=11.12.13.14.15.16.17.18.19.20&amp;about=cited"),
        "{analysis}"
    );
    project
        .evalctl(&["show"])
        .expect_stdout("» with-skill passed 9 of 10.");

    // A resume changes an attempt's outcome in place.
    let store = evalctl_record::store::Store::new(project.root());
    let (writer, mut record) = store.reopen(&store.runs().unwrap()[0]).unwrap();
    record.attempts[19].outcome = evalctl_record::Outcome::Pass;
    writer.finish(&record, "").unwrap();
    drop(writer);
    let shown = project
        .evalctl(&["show"])
        .expect_stdout("The saved analysis is older than these results");
    assert!(!shown.stdout.contains('»') && page().contains("Outdated analysis"));
}
