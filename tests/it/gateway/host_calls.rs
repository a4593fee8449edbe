//! The host's own model calls share the network, the accounts and the budget with the agents'.

use evalctl_gateway::model::scripted::{Fault, Script, ScriptedModel};
use evalctl_gateway::model::{Keys, Providers, Question};
use evalctl_gateway::{Access, Answer, Client, Failure, Gateway, Halt, SessionSpec, Upstream};
use evalctl_spec::{Budget, ProviderSettings};
use serde_json::json;

use super::rig::{self, KEY, MODEL, Rig, model_reply};
use super::server::{Reply, Server, reply};

/// Asks Anthropic at `origin`, with the key that the rig's sessions use.
async fn ask(gateway: &Gateway, origin: &str) -> Result<Answer, Failure> {
    let settings = ProviderSettings {
        base_url: Some(origin.into()),
        key_env: Some("TEST_KEY".into()),
        ..Default::default()
    };
    let mut providers = Providers::builtin();
    providers.set("anthropic", &settings).unwrap();
    let keys = Keys::from_pairs([("TEST_KEY".to_owned(), KEY.to_owned())]);
    let client = Client::new(&format!("anthropic/{MODEL}"), &providers, &keys, gateway).unwrap();
    client.ask(&Question::default()).await
}

/// A reply of 120 tokens.
fn saying(text: &str) -> Reply {
    let body = json!({ "content": [{ "text": text }], "usage": { "input_tokens": 100, "output_tokens": 20 } });
    reply(
        200,
        &[("content-type", "application/json")],
        body.to_string(),
    )
}

#[tokio::test]
async fn a_call_trusts_the_gateways_roots_is_charged_once_and_loses_the_key() {
    let provider = Server::https("127.0.0.1", "127.0.0.1", |_, _| {
        saying(&format!("Hello {KEY}"))
    })
    .await;
    let origin = format!("https://127.0.0.1:{}", provider.port);
    let gateway = rig::gateway(
        &provider.ca_pem,
        Budget {
            tokens: Some(120),
            ..Budget::default()
        },
    );

    let answer = ask(&gateway, &origin).await.unwrap();

    assert!(
        answer.text.starts_with("Hello") && !answer.raw.contains(KEY),
        "{answer:?}"
    );
    assert_eq!(
        (answer.usage.unwrap().usd, gateway.ledger().spent()),
        (Some(0.0004), (120, 0.0004))
    );
    assert!(matches!(
        ask(&gateway, &origin).await,
        Err(Failure::Budget(_))
    ));
    let seen = provider.seen();
    assert_eq!(seen.len(), 1);
    assert_eq!(seen[0].headers()["x-api-key"], KEY);
    assert_eq!(seen[0].headers().get("authorization"), None);
}

#[tokio::test]
async fn a_key_that_the_host_finds_rejected_stops_agents_at_that_endpoint_only() {
    let rejecting = Server::http(|_, _| reply(401, &[], "no")).await;
    let other = Server::http(|_, _| model_reply()).await;
    let gateway = rig::gateway("", Budget::default());

    for _ in 0..2 {
        let failure = ask(&gateway, &rejecting.origin()).await.unwrap_err();
        assert_eq!(failure.to_string(), "provider anthropic answered 401: no");
    }

    let stopped = Rig::open(&gateway, rig::spec(&rejecting.origin())).await;
    assert!(matches!(
        stopped.session.halt(),
        Some(Halt::KeyRejected { .. })
    ));
    assert_eq!(rejecting.seen().len(), 1);
    assert_eq!(
        Rig::open(&gateway, rig::spec(&other.origin()))
            .await
            .call()
            .await,
        200
    );
}

#[tokio::test]
async fn the_host_waits_out_what_an_agent_would_and_gives_up_on_the_rest() {
    for (status, message, is_waited_out) in [
        (429, "busy", true),
        (503, "down", true),
        (200, "Rate limited; try again in 1ms", true),
        (429, "insufficient_quota", false),
        (307, "moved", false),
    ] {
        let provider = Server::http(move |_, before| {
            if before == 4 {
                return saying("Hello");
            }
            let body = json!({ "error": message }).to_string();
            reply(status, &[("retry-after", "0")], body)
        })
        .await;
        let answer = ask(&rig::gateway("", Budget::default()), &provider.origin()).await;
        if is_waited_out {
            assert_eq!(answer.unwrap().text, "Hello");
        } else {
            let failure = answer.unwrap_err().to_string();
            assert!(
                failure.ends_with(&format!("{status}: {message}")),
                "{failure}"
            );
            assert_eq!(provider.seen().len(), 1);
        }
    }
}

#[tokio::test]
async fn a_scripted_upstream_costs_nothing_and_its_faults_stay_in_its_session() {
    let gateway = rig::gateway(
        "",
        Budget {
            usd: Some(0.0001),
            ..Budget::default()
        },
    );
    let model = ScriptedModel::start(Script::new(Vec::new()).failing_first(1, Fault::Status(401)))
        .await
        .unwrap();
    let provider = Providers::builtin().get("anthropic").unwrap().clone();
    let access = Access {
        provider,
        upstream: Upstream::Scripted(model.address()),
    };
    let spec = SessionSpec {
        providers: vec![access],
        ..SessionSpec::default()
    };

    assert_eq!(Rig::open(&gateway, spec.clone()).await.call().await, 401);
    assert_eq!(Rig::open(&gateway, spec).await.call().await, 200);
    assert_eq!(gateway.ledger().spent(), (160, 0.0));
}
