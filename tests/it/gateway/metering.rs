//! Usage, budgets and exposure, as read from the traffic.

use std::io::Write;

use evalctl_gateway::{Halt, Limit, Marker, Phase, Scope, SessionSpec};
use evalctl_record::{Fact, Usage};
use evalctl_spec::Budget;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use super::rig::{self, CLOSING, MESSAGES, MODEL, OPENING, OUTPUT, Rig, model_reply};
use super::server::{Server, fed_server, reply};

const ONE_CALL: Usage = Usage {
    input: 100,
    cache_read: 40,
    cache_write: 0,
    output: 20,
    usd: Some(0.000408),
};

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent() {
    let (feed, provider) = fed_server().await;
    let rig = Rig::anthropic(&provider.origin()).await;
    feed.send(Ok([OPENING, OUTPUT].concat().into())).unwrap();
    let mut response = rig
        .ask(&json!({ "model": MODEL, "padding": "x".repeat(5 << 20) }))
        .await;
    assert_eq!(
        response.chunk().await.unwrap().unwrap(),
        [OPENING, OUTPUT].concat()
    );
    for event in [OUTPUT, CLOSING] {
        feed.send(Ok(event.into())).unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), event);
    }
    let traffic = rig.session.traffic();
    assert_eq!(
        (traffic.usage(), traffic.provider_failure(1)),
        (Some(ONE_CALL), None)
    );
    assert_eq!(traffic.served_models(), ["claude-sonnet-5-served"]);
    assert!(provider.seen()[0].body().len() > 5 << 20);
}

#[tokio::test]
async fn usage_is_kept_by_turn() {
    let provider = Server::http(|_, _| model_reply()).await;
    let mut rig = Rig::anthropic(&provider.origin()).await;
    rig.call().await;
    rig.call().await;
    rig.enter(Phase::Agent);
    assert_eq!(
        rig.session.traffic().provider_failure(2).unwrap(),
        "the agent made no model call"
    );
    rig.call().await;
    let traffic = rig.session.traffic();
    assert_eq!(
        [traffic.usage_of_turn(1), traffic.usage_of_turn(2)],
        [Some(ONE_CALL + ONE_CALL), Some(ONE_CALL)]
    );
}

fn compressed(coding: &str, bytes: &[u8]) -> Vec<u8> {
    if coding == "zstd" {
        return compress_to_vec(bytes, CompressionLevel::Fastest);
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

#[tokio::test]
async fn compressed_bodies_are_read() {
    for coding in ["gzip", "zstd"] {
        let events = compressed(coding, [OPENING, CLOSING].concat().as_bytes());
        let provider =
            Server::http(move |_, _| reply(200, &[("content-encoding", coding)], events.clone()))
                .await;
        let rig = Rig::anthropic(&provider.origin()).await;
        let request = rig
            .client
            .post(MESSAGES)
            .header("x-api-key", rig.placeholder())
            .header("content-encoding", coding);
        let response = request
            .body(compressed(
                coding,
                json!({ "model": MODEL }).to_string().as_bytes(),
            ))
            .send()
            .await;
        assert_eq!(
            response.unwrap().text().await.unwrap(),
            [OPENING, CLOSING].concat()
        );
        assert_eq!(rig.session.traffic().usage(), Some(ONE_CALL), "{coding}");
    }
}

#[tokio::test]
async fn a_gemini_call_names_its_model_in_the_path() {
    let usage =
        json!({ "usageMetadata": { "promptTokenCount": 1_000_000, "candidatesTokenCount": 0 } });
    let provider = Server::http(move |_, _| reply(200, &[], usage.to_string())).await;
    let spec = SessionSpec {
        providers: vec![rig::access("google", &provider.origin())],
        ..SessionSpec::default()
    };
    let rig = Rig::open(&rig::gateway("", Budget::default()), spec).await;
    let url =
        "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent";
    let request = rig
        .client
        .post(url)
        .header("x-goog-api-key", rig.session.placeholder("google").unwrap());
    request
        .json(&json!({}))
        .send()
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();
    assert_eq!(rig.session.traffic().usage().unwrap().usd, Some(0.3));
}

#[tokio::test]
async fn unknown_usage_and_prices_are_not_zero() {
    let provider = Server::http(|_, before| {
        if before == 0 {
            reply(200, &[], r#"{"content":[]}"#)
        } else {
            model_reply()
        }
    })
    .await;
    let silent = Rig::anthropic(&provider.origin()).await;
    silent.call().await;
    assert_eq!(
        (
            silent.session.traffic().usage(),
            silent.session.traffic().unmetered_calls()
        ),
        (None, 1)
    );

    let unpriced = Rig::anthropic(&provider.origin()).await;
    unpriced
        .ask(&json!({ "model": "new" }))
        .await
        .bytes()
        .await
        .unwrap();
    assert_eq!(
        unpriced.session.traffic().usage(),
        Some(Usage {
            usd: None,
            ..ONE_CALL
        })
    );
}

#[tokio::test]
async fn no_request_leaves_once_the_attempts_budget_is_spent() {
    let provider = Server::http(|_, _| model_reply()).await;
    let budget = Budget {
        tokens: Some(320),
        ..Budget::default()
    };
    let spec = SessionSpec {
        budget,
        ..rig::spec(&provider.origin())
    };
    let rig = Rig::open(&rig::gateway("", Budget::default()), spec).await;
    assert_eq!([rig.call().await, rig.call().await], [200, 200]);
    assert_eq!(
        rig.session.halt(),
        None,
        "an agent that needs no further call is not stopped"
    );
    assert_eq!(rig.call().await, 402);
    assert_eq!(
        rig.session.halted().await,
        Halt::Budget {
            scope: Scope::Attempt,
            limit: Limit::Tokens(320)
        }
    );
    assert_eq!(provider.seen().len(), 2);
}

#[tokio::test]
async fn attempts_and_the_judge_share_the_runs_budget() {
    let provider = Server::http(|_, _| model_reply()).await;
    let gateway = rig::gateway(
        "",
        Budget {
            usd: Some(0.0008),
            ..Budget::default()
        },
    );
    let open = async || Rig::open(&gateway, rig::spec(&provider.origin())).await;

    let unpriced = open().await;
    assert_eq!(unpriced.ask(&json!({ "model": "new" })).await.status(), 402);
    assert_eq!(
        unpriced.session.halt(),
        Some(Halt::Unpriced {
            model: "new".into()
        })
    );

    assert_eq!(open().await.call().await, 200);
    gateway.ledger().charge(&ONE_CALL);
    let late = open().await;
    assert_eq!(late.call().await, 402);
    assert_eq!(
        late.session.halt().unwrap().to_string(),
        "the run's budget of $0.0008 is spent"
    );
    assert_eq!(
        (provider.seen().len(), gateway.ledger().spent()),
        (1, (320, 0.000816))
    );
}

#[tokio::test]
async fn requests_show_exposure_and_lose_hosted_search() {
    let provider = Server::http(|_, _| model_reply()).await;
    let markers = vec![Marker::skill(
        "greet",
        "Use for the house greeting",
        "Always open with\nahoy there.",
    )];
    let spec = SessionSpec {
        markers,
        ..rig::spec(&provider.origin())
    };
    let rig = Rig::open(&rig::gateway("", Budget::default()), spec).await;
    let facts = || {
        rig.session
            .exposure()
            .iter()
            .map(|skill| (skill.offered, skill.used))
            .collect::<Vec<_>>()
    };

    rig.ask(&json!({ "system": "greet: Use for the house greeting", "tools": [{ "type": "web_search_1" }] })).await;
    assert_eq!(facts(), [(Fact::Yes, Fact::No)]);
    rig.ask(&json!({ "messages": [{ "content": "1\tAlways open with\n2\tahoy there." }] }))
        .await;
    assert_eq!(facts(), [(Fact::Yes, Fact::Yes)]);

    assert_eq!(
        serde_json::from_slice::<Value>(provider.seen()[0].body())
            .unwrap()
            .get("tools"),
        None
    );
    assert_eq!(rig.session.traffic().removed_tools, ["web_search_1"]);
}
