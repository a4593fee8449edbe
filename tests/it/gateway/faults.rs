//! Whose fault it is when a provider refuses, fails, stalls, resets or cuts a stream.

use std::time::Duration;

use evalctl_gateway::{Halt, Phase};
use evalctl_record::CallEnd;
use serde_json::json;

use super::rig::{OPENING, OUTPUT, Rig, model_reply};
use super::server::{Server, events, fed_server, reply};

#[derive(Debug, PartialEq)]
enum Blamed {
    Agent,
    Provider,
    Key,
}

/// Who is blamed for the error that follows `good_calls` whole replies.
async fn blame(good_calls: usize, status: Option<u16>, code: &str, message: &str) -> Blamed {
    let error = json!({ "type": "error", "error": { "code": code, "message": message } });
    let provider = Server::http(move |_, before| match status {
        _ if before < good_calls => model_reply(),
        Some(status) => reply(status, &[], error.to_string()),
        None => events(&[json!({ "type": "message_start" }), error.clone()]),
    })
    .await;
    let rig = Rig::anthropic(&provider.origin()).await;
    for _ in 0..=good_calls {
        rig.call().await;
    }
    assert_eq!(provider.seen().len(), good_calls + 1);
    match (
        rig.session.halt(),
        rig.session.traffic().provider_failure(1),
    ) {
        (Some(Halt::KeyRejected { .. }), _) => Blamed::Key,
        (_, Some(_)) => Blamed::Provider,
        (_, None) => Blamed::Agent,
    }
}

#[tokio::test]
async fn the_same_party_is_blamed_for_a_status_and_for_an_error_in_a_stream() {
    for (good_calls, status, code, message, blamed) in [
        (
            1,
            400,
            "invalid_request_error",
            "You're out of extra usage.",
            Blamed::Key,
        ),
        (1, 429, "insufficient_quota", "None is left.", Blamed::Key),
        (1, 404, "not_found_error", "No endpoints.", Blamed::Provider),
        (1, 400, "cyber_policy", "No.", Blamed::Agent),
        (0, 400, "bio_policy", "No.", Blamed::Agent),
        (1, 400, "invalid_image", "Broken.", Blamed::Agent),
        (1, 400, "invalid_request_error", "Too long.", Blamed::Agent),
        (
            0,
            400,
            "invalid_request_error",
            "No such effort.",
            Blamed::Provider,
        ),
    ] {
        for status in [Some(status), None] {
            let found = blame(good_calls, status, code, message).await;
            assert_eq!(found, blamed, "{status:?} {code}");
        }
    }
}

#[tokio::test]
async fn a_conversation_that_has_grown_too_long_by_a_later_turn_is_the_agents() {
    let provider = Server::http(|_, before| match before {
        0 => model_reply(),
        _ => reply(400, &[], "prompt is too long"),
    })
    .await;
    let mut rig = Rig::anthropic(&provider.origin()).await;
    rig.call().await;
    rig.enter(Phase::Agent);
    assert_eq!(rig.call().await, 400);
    assert_eq!(rig.session.traffic().provider_failure(2), None);
}

#[tokio::test]
async fn only_the_providers_last_fault_with_the_main_model_spoils_a_turn() {
    for (statuses, spoilt) in [([404, 200], false), ([200, 403], true)] {
        let provider = Server::http(move |_, before| match statuses.get(before) {
            Some(200) => model_reply(),
            status => reply(status.copied().unwrap_or(404), &[], "no"),
        })
        .await;
        let rig = Rig::anthropic(&provider.origin()).await;
        assert_eq!([rig.call().await, rig.call().await], statuses);
        rig.ask(&json!({ "model": "title" })).await;
        let failure = rig.session.traffic().provider_failure(1);
        assert_eq!(failure.is_some(), spoilt, "{statuses:?}");
    }
}

#[tokio::test]
async fn a_cut_or_reset_stream_is_the_providers_failure_and_is_paid_for() {
    for reset in [false, true] {
        let (feed, provider) = fed_server().await;
        let rig = Rig::anthropic(&provider.origin()).await;
        feed.send(Ok([OPENING, OUTPUT].concat().into())).unwrap();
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
    feed.send(Ok([OPENING, OUTPUT].concat().into())).unwrap();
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
