//! What the judge is shown of an attempt's files, and how it is asked about them.

use serde_json::json;

use super::judge::{PNG, judged};
use super::provider::{Answer, KEY, Provider, score, yes_if};
use super::{attempt, check, expect, project_with, record};

fn asking(question: &str) -> String {
    format!("prompt = 'Make it.'\nchecks = [{{ name = 'j', judge = '{question}' }}]\n")
}

#[test]
fn what_a_question_names_is_shown_wherever_it_is_and_again_in_a_rescore() {
    let provider = Provider::start(|_, _| score("yes", 1.0));
    let script = format!(
        "mkdir -p dist data build ~/out; echo PAGE > dist/index.html; echo BUILT > build/app.txt; echo LONE > z.py
         for n in $(seq 200); do seq 900 > data/$n.csv; done
         echo {PNG} | base64 -d > ~/out/chart.png; echo SETTINGS > ~/out/.state; echo 'It is in ~/out/chart.png.'"
    );
    let eval = asking("Do index.html and build/app.txt agree?") + "ignore = ['build']";
    let project = judged(&provider, "anthropic", &eval, &script);

    let attempt = attempt(&project);
    assert_eq!(
        check(&attempt, "j")["judge"]["images"][0]["path"],
        "~/out/chart.png"
    );
    record(&project, &["rescore", "latest"]);

    let calls = provider.calls();
    for text in [
        "+PAGE",
        "+BUILT",
        "+LONE",
        "image/png",
        "past the limit on files",
    ] {
        assert!(
            calls.len() == 2 && calls.iter().all(|it| it.body.contains(text)),
            "{text}"
        );
    }
    assert!(!calls[0].body.contains("SETTINGS"));
}

#[test]
fn a_no_is_undecided_where_the_answer_may_lie_in_what_was_not_shown() {
    let film = r"printf 'a\0b' > clip.bin";
    for (question, script, omissions_matter, outcome) in [
        ("Is it funny?", film, json!(null), "error"),
        ("Is it funny?", film, json!(false), "fail"),
        ("Is clip.bin funny?", film, json!(false), "error"),
        (
            "Is report.pdf long?",
            "echo %PDF-1.7 > report.pdf",
            json!(false),
            "error",
        ),
        (
            "Is it funny?",
            "echo joke > a.txt; echo x > Cargo.lock",
            json!(null),
            "fail",
        ),
        ("Is it funny?", "echo joke > a.txt", json!(true), "fail"),
    ] {
        let reply = json!({ "reasons": "r", "verdict": "no", "score": 0, "omissions_matter": omissions_matter });
        let provider = Provider::start(move |_, _| Answer::Text(reply.to_string()));
        let attempt = attempt(&judged(&provider, "anthropic", &asking(question), script));
        let said = if outcome == "error" {
            "undecided, since"
        } else {
            "expected a score"
        };
        expect(&attempt, outcome, said);
    }
}

const THREE: &str = "prompt = 'Greet.'\nmeasure = 'score'\nchecks = [{ name = 'a', judge = 'Kind?' }, \
    { name = 'b', judge = 'Long?' }, { name = 'c', judge = 'Quick?', transcript = true }]";

#[test]
fn questions_with_the_same_evidence_share_a_call_and_quote_it() {
    let provider = Provider::start(|_, call| {
        if !call.body.contains("Question 2: Long?") {
            return score("yes", 1.0);
        }
        let answers = json!({ "answers": [
            { "question": 2, "quote": "", "reasons": "Short.", "verdict": "no", "score": 0 },
            { "question": 1, "quote": "good day, friend... and farewell", "reasons": "Warm.", "verdict": "yes", "score": 1 },
        ]});
        Answer::Text(answers.to_string())
    });
    let attempt = attempt(&judged(
        &provider,
        "anthropic",
        THREE,
        "echo Good day, friend!",
    ));
    expect(check(&attempt, "a"), "pass", "Warm.");
    expect(check(&attempt, "b"), "fail", "Short.");
    assert_eq!(
        check(&attempt, "a")["judge"]["votes"][0]["quote"],
        "good day, friend"
    );
    assert_eq!(
        (provider.calls().len(), &attempt["judge_usage"]["usd"]),
        (2, &json!(0.24))
    );
}

#[test]
fn a_judge_that_cannot_answer_several_is_asked_one_at_a_time() {
    let provider = Provider::start(|_, call| yes_if(!call.body.contains("The question: Long?")));
    let attempt = attempt(&judged(&provider, "anthropic", THREE, "echo hi"));
    let outcomes = ["a", "b", "c"].map(|name| check(&attempt, name)["outcome"].clone());
    assert_eq!(outcomes, ["pass", "fail", "pass"]);
    assert_eq!(
        (provider.calls().len(), &attempt["judge_usage"]["input"]),
        (5, &json!(500))
    );
}

#[test]
fn a_yes_on_a_made_up_quote_is_no_verdict() {
    let reply = json!({ "quote": "all tests pass", "reasons": "r", "verdict": "yes", "score": 1 });
    let provider = Provider::start(move |_, _| Answer::Text(reply.to_string()));
    let attempt = attempt(&judged(
        &provider,
        "anthropic",
        &asking("Green?"),
        "echo hi",
    ));
    expect(&attempt, "error", "its quote is not in the evidence");
}

#[test]
fn the_default_judge_is_a_real_model_whose_key_is_set() {
    let mut project = crate::support::Project::new();
    project
        .write(
            "one/SKILL.md",
            "---\nname: one\ndescription: Use when asked for a release note.\n---\nKeep it short.",
        )
        .write(
            "one/evals/evals.json",
            r#"{"evals": [{"id": 1, "prompt": "Write.", "expectations": ["Short"]}]}"#,
        );
    let plan = |project: &crate::support::Project, harness| {
        project
            .evalctl(&["run", "one", "--dry-run", "--harness", harness])
            .expect_exit(0)
    };
    plan(&project, "claude-code:sonnet").expect_stderr("anthropic/claude-sonnet-5 judges");
    project
        .set_variable("CLAUDE_CODE_OAUTH_TOKEN", KEY)
        .set_variable("OPENAI_API_KEY", KEY);
    plan(&project, "claude-code:claude-opus-5").expect_stderr("openai/gpt-5.5 judges");
    plan(&project, "codex:gpt-5.4").expect_stderr("openai/gpt-5.4 judges");
}

mod with_engine {
    use super::*;

    #[test]
    fn documents_that_real_libraries_made_are_read() {
        let provider = Provider::start(|_, _| score("yes", 1.0));
        let setup = "environment.setup = ['pip install --quiet python-docx==1.2.0 python-pptx==1.0.2 openpyxl==3.1.5 reportlab==4.4.4']";
        let script = format!(
            "python3 - <<'END'\n{}END",
            include_str!("fixtures/documents.py")
        );
        let mut project = project_with(
            &provider.settings("anthropic"),
            &(asking("Good?") + setup),
            &script,
        );
        project.set_variable("JUDGE_KEY", KEY);

        let record = record(&project, &["run", "--sandbox", "docker"]);

        expect(&record["attempts"][0], "pass", "");
        let text = provider.calls()[0].text();
        for expected in [
            "Costs & gains {Heading1}",
            "north | 12 |",
            "Confidential {Header}",
            "## Slide 1 of 2\nMoved first {title}",
            "Speaker's notes:\nSmile here",
            "[barChart]",
            r#"A1: "Due" {bold, fill #FFFF00} | B1: 2026-03-01 00:00"#,
            "A2: 0.25 {format 0.0%} | B2: =A2*2 (not calculated yet)",
            r#"XFD1048576: "far""#,
            "## Page 2 of 2\nSecond page, for €5",
            "form field signer: the buyer",
        ] {
            assert!(
                text.contains(expected),
                "{expected} in\n{}",
                text.replace(|c: char| !c.is_ascii(), "?")
                    .lines()
                    .filter(|it| it.len() < 400)
                    .collect::<Vec<_>>()
                    .join("\n")
            );
        }
        let images = &check(&record["attempts"][0], "j")["judge"]["images"];
        let names = Vec::from_iter(
            images
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["path"].as_str().unwrap()),
        );
        assert_eq!(
            names,
            ["out/report.docx, word/media/image1.png", "out/tall.png"]
        );
        let stored = walkdir::WalkDir::new(project.root().join(".evalctl"))
            .into_iter()
            .flatten();
        let mut stored =
            stored.filter(|it| it.file_name() == images[1]["content"].as_str().unwrap());
        let png = std::fs::read(stored.next().unwrap().path()).unwrap();
        assert!(u32::from_be_bytes(png[20..24].try_into().unwrap()) <= 8000);
    }
}
