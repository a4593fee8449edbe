//! The checks that read transcripts, and the rules that need no sandbox.

use evalctl_record::transcript::{EventKind, McpTool, ToolCall, ToolResult};
use evalctl_record::{ExposureKind, Fact, Outcome};
use evalctl_spec::parse_eval;
use serde_json::json;

use super::*;

mod transcript;

pub struct Discard;

impl EvidenceStore for Discard {
    fn redact(&self, text: &str) -> String {
        text.to_owned()
    }

    fn keep(&self, content: &[u8]) -> Result<Blob> {
        Ok(Blob::of(content))
    }
}

fn eval(toml: &str) -> Eval {
    let folder = tempfile::tempdir().unwrap();
    for name in ["greet", "missing"] {
        std::fs::create_dir(folder.path().join(name)).unwrap();
        std::fs::write(
            folder.path().join(name).join("SKILL.md"),
            format!("---\nname: {name}\ndescription: d\n---\nBody"),
        )
        .unwrap();
    }
    parse_eval(toml, folder.path()).unwrap()
}

fn work(steps: Vec<EventKind>) -> TurnWork {
    let events: Vec<_> = steps
        .into_iter()
        .map(|kind| Event {
            turn: 1,
            at_ms: 0,
            kind,
        })
        .collect();
    let tool_calls = Some(events.iter().filter_map(Event::tool_call).count() as u64);
    TurnWork {
        events,
        tool_calls,
        usage: Some(Usage {
            input: 60,
            usd: None,
            ..Usage::ZERO
        }),
        ..TurnWork::default()
    }
}

fn shell(command: &str) -> EventKind {
    let input = json!({ "command": command });
    EventKind::ToolCall(ToolCall {
        name: "Shell".into(),
        input,
        command: Some(command.into()),
        ..ToolCall::default()
    })
}

async fn grade(eval: &Eval, environment: &Environment, turns: Vec<TurnWork>) -> Graded {
    let probe = Probe::default();
    let mut grader = Grader::new(GradingSetup {
        eval,
        case: &eval.cases[0],
        environment,
        probe: &probe,
        evidence_store: &Discard,
        no_agent: false,
    });
    let count = turns.len();
    for (work, number) in turns.into_iter().zip(1..) {
        grader.grade(work, None, number == count).await.unwrap();
    }
    grader.finish(None).await
}

/// Each check's name starts with the outcome that it must have.
async fn expect_as_named(toml: &str, turns: Vec<TurnWork>) -> Graded {
    let eval = eval(toml);
    let graded = grade(&eval, &eval.control, turns).await;
    for check in &graded.checks {
        assert!(check.name.starts_with(check.outcome.as_str()), "{check:#?}");
    }
    graded
}

#[tokio::test]
async fn calls_are_counted_and_a_failed_check_beats_one_that_could_not_run() {
    let mcp = Some(McpTool {
        server: "docs".into(),
        tool: "search".into(),
    });
    let steps = vec![
        shell("pytest -q"),
        EventKind::ToolCall(ToolCall {
            name: "docs_search".into(),
            input: json!({ "q": "cursor" }),
            mcp,
            ..ToolCall::default()
        }),
        EventKind::ToolCall(ToolCall {
            id: "3".into(),
            skill: Some("missing".into()),
            ..ToolCall::default()
        }),
        EventKind::ToolResult(ToolResult {
            id: "3".into(),
            is_error: true,
            ..ToolResult::default()
        }),
        EventKind::ToolCall(ToolCall {
            id: "4".into(),
            skill: Some("plugin:greet".into()),
            ..ToolCall::default()
        }),
    ];
    let toml = r#"prompt = "p"
        environment = { skills = ["greet", "missing"], mcp.docs.command = "docs" }
        checks = [
            { name = "error cost", within = { usd = 1 } },
            { name = "pass ran", ran = "pytest" },
            { name = "pass never", ran = "rm -rf", not = true },
            { name = "pass tool", tool = "shell", contains = "-q" },
            { name = "fail tool", tool = "Edit" },
            { name = "pass order", tool = "Shell", before = "search" },
            { name = "fail order", tool = "search", before = "Shell" },
            { name = "fail times", ran = "pytest", times = { min = 0, max = 0 } },
            { name = "pass mcp", mcp = "docs/search", contains = "cursor" },
            { name = "fail mcp", mcp = "docs/fetch" },
            { name = "pass skill", skill = "greet" },
            { name = "fail skill", skill = "missing" },
            { name = "fail calls", within = { tool_calls = 3, usd = 1 } },
        ]"#;
    let graded = expect_as_named(toml, vec![work(steps)]).await;
    assert_eq!(graded.outcome, Outcome::Fail);
    assert!(
        graded
            .reason
            .starts_with("fail tool: expected a call of Edit at least 1 time, found 0 among"),
        "{}",
        graded.reason
    );
}

#[tokio::test]
async fn a_turns_checks_see_that_turn_and_the_evals_see_all() {
    let toml = r#"
        turns = ["a", { prompt = "b", checks = [
            { name = "fail ran", ran = "first" },
            { name = "pass tokens", within = { tokens = 100 } },
        ] }]
        checks = [{ name = "pass ran", ran = "first" },
            { name = "fail tokens", within = { tokens = 100 } }]"#;
    expect_as_named(
        toml,
        vec![work(vec![shell("first")]), work(vec![shell("second")])],
    )
    .await;
}

#[tokio::test]
async fn a_cut_transcript_never_shows_that_something_was_not_done() {
    let toml = r#"prompt = "p"
        checks = [{ name = "pass seen", ran = "ls" },
            { name = "fail unseen", ran = "rm", not = true }]"#;
    expect_as_named(
        toml,
        vec![work(vec![shell("ls"), EventKind::Cut { events: 9 }])],
    )
    .await;
}

#[tokio::test]
async fn an_agent_that_is_stopped_early_is_graded_and_cannot_pass() {
    let toml = "turns = ['a', 'b']\nchecks = [{ name = 'pass ran', ran = 'ls' }]";
    assert_eq!(
        expect_as_named(toml, vec![work(vec![shell("ls")])])
            .await
            .outcome,
        Outcome::Fail
    );
}

#[tokio::test]
async fn a_check_on_what_only_a_variant_installs_is_skipped_elsewhere() {
    let eval = eval(
        "prompt = 'p'\nvariants.v.skills = ['greet']\n\
         checks = [{ skill = 'greet' }, { within = { tokens = 100 } }]",
    );
    let outcomes = |graded: Graded| {
        (
            graded.checks[0].outcome,
            graded.checks[0].variant_only,
            graded.outcome,
        )
    };

    assert_eq!(
        outcomes(grade(&eval, &eval.control, vec![work(vec![])]).await),
        (Outcome::Skipped, true, Outcome::Pass)
    );
    assert_eq!(
        outcomes(grade(&eval, &eval.variants[0], vec![work(vec![])]).await),
        (Outcome::Fail, true, Outcome::Fail)
    );
    let seen = Exposure {
        used: Fact::Yes,
        ..Exposure::new(ExposureKind::Skill, "greet")
    };
    let witnessed = TurnWork {
        exposure: vec![seen],
        ..work(vec![])
    };
    assert_eq!(
        grade(&eval, &eval.variants[0], vec![witnessed])
            .await
            .outcome,
        Outcome::Pass
    );
}

#[tokio::test]
async fn the_judges_transcript_does_not_show_that_a_skill_was_loaded() {
    let eval = eval("prompt = 'p'\nchecks = [{ judge = 'Good?', transcript = true }]");
    let probe = Probe::default();
    let case = &eval.cases[0];
    let task = GradingSetup {
        eval: &eval,
        case,
        environment: &eval.control,
        probe: &probe,
        evidence_store: &Discard,
        no_agent: false,
    };
    let check = &case.turns[0].checks[0];
    let evalctl_spec::CheckKind::Judge(judged) = &check.kind else {
        panic!("{check:?}")
    };
    let shown = async |work: TurnWork| {
        let input = checks::CheckInput {
            task,
            earlier: &[],
            work: &work,
            live: None,
            ignored: Vec::new(),
            patch: Default::default(),
            commands_ran: false,
            replay: None,
        };
        judge::JudgeInput::gather(judged, check, &input)
            .await
            .unwrap()
            .unwrap()
            .shown
            .text
            .clone()
    };
    let load = EventKind::ToolCall(ToolCall {
        id: "1".into(),
        skill: Some("greet".into()),
        ..ToolCall::default()
    });
    let body = EventKind::ToolResult(ToolResult {
        id: "1".into(),
        output: "Body".into(),
        ..ToolResult::default()
    });

    let without = shown(work(vec![shell("make")])).await;
    assert!(without.contains("make"));
    assert_eq!(shown(work(vec![load, body, shell("make")])).await, without);
}

#[tokio::test]
async fn a_score_is_unknown_when_a_check_could_not_run_unless_a_veto_failed() {
    for (measure, veto, outcome) in [
        ("pass", false, Outcome::Fail),
        ("score", false, Outcome::Error),
        ("score", true, Outcome::Fail),
    ] {
        let toml = format!(
            "prompt = 'p'\nmeasure = '{measure}'\nchecks = [
                {{ name = 'fail ran', ran = 'make', veto = {veto} }},
                {{ name = 'error cost', within = {{ usd = 1 }} }},
            ]"
        );
        let graded = expect_as_named(&toml, vec![work(vec![])]).await;
        assert_eq!(graded.outcome, outcome, "{toml}");
    }
}

#[tokio::test]
async fn under_a_score_frozen_files_are_guarded_even_if_the_last_turn_never_comes() {
    let eval = eval("measure = 'score'\nturns = ['a', 'b']\nchecks = [{ frozen = ['tests/**'] }]");
    let probe = Probe::default();
    let mut grader = Grader::new(GradingSetup {
        eval: &eval,
        case: &eval.cases[0],
        environment: &eval.control,
        probe: &probe,
        evidence_store: &Discard,
        no_agent: false,
    });
    let mut cheat = work(vec![]);
    cheat.changes.files = vec![patch::tests::change("tests/a.py", Some(b"x"), None)];
    grader.grade(cheat, None, false).await.unwrap();

    let frozen = &grader.finish(None).await.checks[0];
    assert_eq!((frozen.outcome, frozen.veto), (Outcome::Fail, true));
}
