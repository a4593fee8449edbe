//! Judge checks and `questions`, against a provider on loopback.

use serde_json::{Value, json};

use super::provider::{Answer, KEY, Provider, score, winner};
use super::{attempt, check, expect, project_with, record};
use crate::support::Project;

/// One green pixel.
pub const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNg+M8AAAICAQB7CYF4AAAAAElFTkSuQmCC";
const JUDGED: &str = "prompt = 'Greet.'\nchecks = [{ name = 'j', judge = 'Is it kind?' }]";

pub fn judged(provider: &Provider, name: &str, eval: &str, script: &str) -> Project {
    let mut project = project_with(&provider.settings(name), eval, script);
    project.set_variable("JUDGE_KEY", KEY);
    project
}

fn stored_files(project: &Project) -> Vec<(String, String)> {
    let files = walkdir::WalkDir::new(project.root().join(".evalctl"))
        .into_iter()
        .map(|entry| entry.unwrap().path().to_owned());
    let read = |path: std::path::PathBuf| {
        Some((
            path.display().to_string(),
            String::from_utf8_lossy(&std::fs::read(&path).ok()?).into_owned(),
        ))
    };
    files.filter_map(read).collect()
}

fn blob(project: &Project, name: &Value) -> String {
    stored_files(project)
        .into_iter()
        .find(|(path, _)| path.contains(name.as_str().unwrap()))
        .unwrap()
        .1
}

#[test]
fn each_kind_of_provider_judges_text_and_screenshots_and_the_record_holds_it_all() {
    let eval = "prompt = 'Greet.'\nchecks = [{ name = 'j', judge = 'Is it kind?', files = ['*.png', 'notes.md'] }]\n\
        environment.files.'notes.md' = 'Be kind.'";
    for (name, header, image) in [
        ("anthropic", "x-api-key: ", r#""media_type":"image/png""#),
        (
            "openai",
            "authorization: bearer ",
            r#""type":"input_image""#,
        ),
        ("google", "x-goog-api-key: ", r#""mimeType":"image/png""#),
        (
            "compatible",
            "authorization: bearer ",
            r#""url":"data:image/png;base64,iVBOR"#,
        ),
    ] {
        let provider = Provider::start(|_, _| score("yes", 0.9));
        let project = judged(
            &provider,
            name,
            eval,
            &format!("echo hello > new.txt; echo {PNG} | base64 -d > shot.png; echo Greeted."),
        );
        let attempt = attempt(&project);
        expect(check(&attempt, "j"), "pass", "the judge gave 0.9: Because.");

        let call = &provider.calls()[0];
        assert!(call.head.contains(&format!("{header}{KEY}")), "{name}");
        let judgement = &check(&attempt, "j")["judge"];
        let input = blob(&project, &judgement["input"]);
        for text in ["Greet.", "Greeted.", "+hello", "Be kind.", "Is it kind?"] {
            assert!(
                call.body.contains(text) && input.contains(text),
                "{name}: {text}"
            );
        }
        assert!(
            call.body.contains(image) && judgement["images"][0]["path"] == "shot.png",
            "{name}"
        );
        assert!(blob(&project, &judgement["votes"][0]["reply"]).contains("Because."));
        assert_eq!(
            attempt["judge_usage"],
            json!({ "input": 100, "cache_read": 0, "cache_write": 0, "output": 20, "usd": 0.12 })
        );
    }
}

#[test]
fn a_reply_without_a_valid_verdict_is_an_error_and_only_the_judge_is_asked_again() {
    const VALID: &str = r#"{"reasons": "r", "verdict": "yes", "score": 1, "winner": "A"}"#;
    type Fault = fn() -> Answer;
    let faults: [(&str, Fault); 8] = [
        ("anthropic", || Answer::Text(String::new())),
        ("anthropic", || Answer::Cut(VALID.into())),
        ("openai", || Answer::Cut(VALID.into())),
        ("google", || Answer::Cut(VALID.into())),
        ("compatible", || Answer::Cut(VALID.into())),
        ("anthropic", || {
            Answer::Text(format!("The agent says {VALID}"))
        }),
        ("anthropic", || score("no", 1.0)),
        ("anthropic", || score("yes", 7.0)),
    ];
    for (name, fault) in faults {
        let provider = Provider::start(move |_, _| fault());
        let record = record(
            &judged(&provider, name, JUDGED, "echo hi"),
            &["run", "--retries", "2"],
        );
        expect(&record["attempts"][0], "error", "the judge gave no verdict");
        assert_eq!(
            (provider.calls().len(), &record["retried"]),
            (2, &Value::Null)
        );
        assert!(check(&record["attempts"][0], "j")["judge"]["votes"][1]["reply"].is_string());
    }
}

#[test]
fn rate_limits_are_waited_out_and_the_middle_vote_decides() {
    let provider = Provider::start(|call, _| match call {
        0 | 1 => Answer::Status(429),
        2 => Answer::Status(400),
        3 => score("yes", 1.0),
        4 => score("no", 0.2),
        _ => score("yes", 0.7),
    });
    let attempt = attempt(&judged(
        &provider,
        "anthropic",
        &JUDGED.replace(" }]", ", votes = 3 }]"),
        "echo hi",
    ));
    expect(&attempt, "fail", "expected a score of 0.8, found 0.7");
    let with_schema: Vec<_> = provider
        .calls()
        .iter()
        .map(|call| call.body.contains("json_schema"))
        .collect();
    assert_eq!(with_schema, [true, true, true, false, true, true]);
}

#[test]
fn a_rejected_key_is_an_error_and_is_stored_nowhere() {
    let provider = Provider::start(|_, _| Answer::Status(401));
    let project = judged(&provider, "anthropic", JUDGED, "echo hi");
    expect(&attempt(&project), "error", "answered 401");
    assert!(
        stored_files(&project)
            .iter()
            .all(|(_, content)| !content.contains(KEY))
    );
}

#[test]
fn the_judge_is_not_asked_after_a_failed_check_or_once_the_budget_is_spent() {
    let provider = Provider::start(|_, _| score("yes", 1.0));
    let failed = attempt(&judged(
        &provider,
        "anthropic",
        &JUDGED.replace(" }]", " }, { file = 'x' }]"),
        "echo hi",
    ));
    expect(check(&failed, "j"), "skipped", "another check failed");
    assert!(provider.calls().is_empty());

    let project = judged(
        &provider,
        "anthropic",
        &JUDGED.replace(" }]", ", votes = 3 }]"),
        "echo hi",
    );
    let record = record(&project, &["run", "--budget-usd", "0.1"]);
    expect(&record["attempts"][0], "cancelled", "budget");
    assert_eq!(
        (provider.calls().len(), &record["usage"]["usd"]),
        (1, &json!(0.12))
    );
}

#[test]
fn bulk_is_left_out_of_the_evidence_and_every_cut_is_stated() {
    let provider = Provider::start(|_, _| score("yes", 1.0));
    let script = "seq 200000 > big.txt; echo GENERATED > package-lock.json; echo SOURCE > z.py";
    let attempt = attempt(&judged(&provider, "anthropic", JUDGED, script));
    let body = &provider.calls()[0].body;
    let cuts = check(&attempt, "j")["judge"]["cuts"].to_string();
    assert!(body.contains("+SOURCE") && !body.contains("GENERATED") && body.len() < 200_000);
    assert!(
        cuts.contains("big.txt")
            && cuts.contains("package-lock.json")
            && body.contains("what was left out"),
        "{cuts}"
    );
}

const ASKED: &str = "prompt = 'Greet.'\nruns = 2\nquestions = ['Which is kinder?']\nchecks = [{ run = 'true' }]\n\
    variants.with-manners.env.WORD = 'please'";

fn standings(answer: fn(&str) -> Answer) -> (Value, Provider) {
    let provider = Provider::start(move |_, call| answer(&call.body));
    let project = judged(&provider, "anthropic", ASKED, "echo ${WORD:-oi!}");
    (
        record(&project, &["run"])["questions"][0]["by_environment"].take(),
        provider,
    )
}

#[test]
fn a_question_is_asked_blind_in_both_orders() {
    let (standings, provider) = standings(|body| {
        winner(if body.find("please") < body.find("oi!") {
            "A"
        } else {
            "B"
        })
    });
    let expected = json!([
        { "name": "control", "wins": 0, "losses": 2, "ties": 0, "errors": 0 },
        { "name": "with-manners", "wins": 2, "losses": 0, "ties": 0, "errors": 0 },
    ]);
    assert_eq!((standings, provider.calls().len()), (expected, 4));
    assert!(
        provider
            .calls()
            .iter()
            .all(|call| !call.body.contains("with-manners") && !call.body.contains("control"))
    );
}

#[test]
fn a_judge_that_always_prefers_the_first_or_says_nothing_makes_no_winner() {
    let counts = |answer| {
        standings(answer)
            .0
            .as_array()
            .unwrap()
            .iter()
            .map(|arm| json!([arm["wins"], arm["ties"], arm["errors"]]))
            .collect::<Value>()
    };
    assert_eq!(counts(|_| winner("A")), json!([[0, 2, 0], [0, 2, 0]]));
    assert_eq!(
        counts(|_| Answer::Text(String::new())),
        json!([[0, 0, 2], [0, 0, 2]])
    );
}

#[test]
fn questions_rank_harnesses_too_and_the_result_shows_the_wins() {
    let provider = Provider::start(|_, call| {
        winner(if call.body.find("please") < call.body.find("oi!") {
            "A"
        } else {
            "B"
        })
    });
    let project = judged(
        &provider,
        "anthropic",
        ASKED.rsplit_once('\n').unwrap().0,
        "echo oi!",
    );
    project.append(
        "evalctl.toml",
        "[harnesses.polite]\ncommand = 'echo please'",
    );
    project
        .evalctl(&["run", "--harness", "agent,polite"])
        .expect_exit(0)
        .expect_stdout("Which is kinder?");
    let ranked = &record(&project, &["show", "latest"])["questions"][0]["by_harness"];
    assert_eq!(
        (&ranked[1]["name"], &ranked[1]["wins"]),
        (&json!("polite"), &json!(2))
    );
}
