//! Providers that rate-limit, fail, stall, reset or cut a stream.

use std::time::Duration;

use evalctl_gateway::{Halt, Phase};
use evalctl_record::CallEnd;
use serde_json::json;

use super::rig::{MODEL, OPENING, Rig, model_reply};
use super::server::{Server, fed_server, reply};

#[tokio::test]
async fn a_rate_limit_is_waited_out_and_counted_apart() {
    let limited = || reply(429, &[("retry-after-ms", "1500")], "slow down");
    let provider = Server::http(move |_, before| {
        if before == 0 {
            limited()
        } else {
            model_reply()
        }
    })
    .await;
    let rig = Rig::anthropic(&provider.origin()).await;
    assert_eq!(rig.call().await, 200);
    let traffic = rig.session.traffic();
    assert_eq!(
        traffic
            .calls
            .iter()
            .map(|call| call.status)
            .collect::<Vec<_>>(),
        [Some(429), Some(200)]
    );
    assert!(traffic.calls[1].at_ms >= traffic.calls[0].at_ms + 1500);
    assert!(rig.session.waited() > Duration::ZERO);
    assert_eq!(
        (
            traffic.provider_failure(1),
            traffic.usage().unwrap().tokens()
        ),
        (None, 160)
    );
}

#[tokio::test]
async fn an_endless_rate_limit_halts_the_attempt() {
    let provider =
        Server::http(|_, _| reply(429, &[("retry-after", "0")], r#"{"error":"busy"}"#)).await;
    let rig = Rig::anthropic(&provider.origin()).await;
    assert_eq!(rig.call().await, 429);
    assert_eq!(
        rig.session.halt(),
        Some(Halt::RateLimited {
            provider: "anthropic".into(),
            message: "busy".into()
        })
    );
}

#[tokio::test]
async fn only_the_providers_last_fault_with_the_main_model_spoils_a_turn() {
    for (statuses, spoilt) in [
        ([500, 200], false),
        ([200, 529], true),
        ([200, 400], false),
        ([404, 404], true),
    ] {
        let answer = move |call: usize| match statuses.get(call) {
            Some(200) => model_reply(),
            status => reply(status.copied().unwrap_or(500), &[], "no"),
        };
        let provider = Server::http(move |_, before| answer(before)).await;
        let rig = Rig::anthropic(&provider.origin()).await;
        assert_eq!([rig.call().await, rig.call().await], statuses);
        rig.ask(&json!({ "model": "title" })).await;
        assert_eq!(
            rig.session.traffic().provider_failure(1).is_some(),
            spoilt,
            "{statuses:?}"
        );
    }
}

#[tokio::test]
async fn a_cut_or_reset_stream_is_the_providers_failure_and_is_paid_for() {
    for reset in [false, true] {
        let (feed, provider) = fed_server().await;
        let rig = Rig::anthropic(&provider.origin()).await;
        feed.send(Ok(OPENING.into())).unwrap();
        let mut response = rig.begin_call().await;
        response.chunk().await.unwrap();
        if reset {
            feed.send(Err(std::io::ErrorKind::ConnectionReset.into()))
                .unwrap();
        }
        drop(feed);
        assert_eq!(response.bytes().await.is_err(), reset);
        let traffic = rig.session.traffic();
        assert!(
            traffic
                .provider_failure(1)
                .unwrap()
                .contains("broke off its reply")
        );
        assert_eq!(traffic.usage().unwrap().tokens(), 141);
    }
}

#[tokio::test]
async fn a_stall_until_the_agent_is_stopped_is_the_providers_failure() {
    let (feed, provider) = fed_server().await;
    let rig = Rig::anthropic(&provider.origin()).await;
    let began = std::time::Instant::now();
    feed.send(Ok(OPENING.into())).unwrap();
    let mut response = rig.begin_call().await;
    response.chunk().await.unwrap();
    tokio::time::sleep(began.elapsed() * 2 + Duration::from_millis(1200)).await;
    rig.session.enter(Phase::Checks);

    assert_eq!(rig.session.traffic().calls[0].end, CallEnd::Stalled);
    assert!(
        rig.session
            .traffic()
            .provider_failure(1)
            .unwrap()
            .contains("stalled")
    );
    assert!(response.bytes().await.is_err());
    feed.closed().await;
}

#[tokio::test]
async fn a_provider_that_hangs_up_at_once_is_named() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let rig = Rig::anthropic(&format!("http://{address}")).await;
    assert_eq!(rig.ask(&json!({ "model": MODEL })).await.status(), 502);
    assert!(
        rig.session
            .traffic()
            .provider_failure(1)
            .unwrap()
            .contains(&format!("gave no reply: {address}"))
    );
}
