//! Rate limits and outages, which the gateway waits out unseen.

use std::time::Duration;

use evalctl_gateway::{Halt, Phase};
use evalctl_record::CallEnd;
use serde_json::json;

use super::rig::{self, CLOSING, OPENING, Rig, is_probe, model_reply};
use super::server::{Reply, Server, events, fed, reply};

const AT_ONCE: [(&str, &str); 1] = [("retry-after", "0")];

#[tokio::test]
async fn a_rate_limit_is_waited_out_and_counted_apart() {
    let provider = Server::http(|_, before| match before {
        0 => reply(429, &[("retry-after-ms", "1500")], "slow down"),
        _ => model_reply(),
    })
    .await;
    let rig = Rig::anthropic(&provider.origin()).await;
    assert_eq!(rig.call().await, 200);
    let traffic = rig.session.traffic();
    let statuses: Vec<_> = traffic.calls.iter().map(|call| call.status).collect();
    assert_eq!(statuses, [Some(429), Some(200)]);
    assert!(traffic.calls[1].at_ms >= traffic.calls[0].at_ms + 1500);
    assert!(rig.session.waited() >= Duration::from_millis(1400));
    assert_eq!(traffic.provider_failure(1), None);
    assert_eq!(traffic.usage().unwrap().tokens(), 160);
}

#[tokio::test]
async fn the_agent_sees_nothing_of_a_passing_fault_in_any_form() {
    type Fault = fn() -> Reply;
    let faults: [(Fault, usize); 7] = [
        (|| reply(529, &AT_ONCE, "Overloaded"), 4),
        (|| reply(502, &AT_ONCE, "<html>"), 4),
        (|| reply(402, &AT_ONCE, "Too much is in flight."), 1),
        (
            || {
                let error = json!({ "type": "rate_limit_error", "message": "Try again in 5ms." });
                events(&[
                    json!({ "type": "ping" }),
                    json!({ "type": "error", "error": error }),
                ])
            },
            3,
        ),
        (|| reply(200, &[], r#"{"error":{"code":503}}"#), 1),
        (|| reply(200, &[], OPENING), 1),
        (
            || {
                let (feed, reply) = fed();
                feed.send(Err(std::io::ErrorKind::ConnectionReset.into()))
                    .unwrap();
                reply
            },
            1,
        ),
    ];
    let waits = faults
        .into_iter()
        .enumerate()
        .map(async |(form, (fault, times))| {
            let provider = Server::http(move |_, before| {
                if before < times {
                    fault()
                } else {
                    model_reply()
                }
            })
            .await;
            let rig = Rig::anthropic(&provider.origin()).await;
            let seen = rig.begin_call().await.text().await.unwrap();
            assert_eq!(seen, [OPENING, CLOSING].concat(), "form {form}");
            assert_eq!(rig.session.traffic().provider_failure(1), None);
            // What the provider wasted is not taken from the attempt's budget.
            assert_eq!(rig.session.ledger().spent().0, 160, "form {form}");
        });
    futures_util::future::join_all(waits).await;
}

#[tokio::test]
async fn an_outage_that_lasts_halts_the_attempt_and_later_ones_do_not_wait_again() {
    for status in [429, 500, 529] {
        let provider = Server::http(move |_, _| reply(status, &AT_ONCE, r#"{"error":"no"}"#)).await;
        let gateway = rig::impatient_gateway();
        let first = Rig::open(&gateway, rig::spec(&provider.origin())).await;
        assert_eq!(first.call().await, 503);
        assert_eq!(
            first.session.halt().unwrap().to_string(),
            format!("provider anthropic keeps answering {status}: no")
        );

        let second = Rig::open(&gateway, rig::spec(&provider.origin())).await;
        assert_eq!(second.call().await, 503);
        assert_eq!(second.session.traffic().calls.len(), 1);
    }
}

#[tokio::test]
async fn a_provider_that_hangs_up_at_once_is_named() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let spec = rig::spec(&format!("http://{address}"));
    let rig = Rig::open(&rig::impatient_gateway(), spec).await;
    assert_eq!(rig.call().await, 503);
    let halt = rig.session.halt().unwrap();
    assert!(matches!(halt, Halt::Outage { status: None, .. }));
    assert!(halt.to_string().contains(&format!("reached: {address}")));
}

#[tokio::test]
async fn a_request_that_alone_breaks_the_provider_is_no_outage() {
    let provider = Server::http(|request, _| {
        if is_probe(request) {
            return model_reply();
        }
        reply(500, &AT_ONCE, "oops")
    })
    .await;
    let gateway = rig::gateway("", Default::default());
    let rig = Rig::open(&gateway, rig::spec(&provider.origin())).await;

    assert_eq!((rig.call().await, rig.session.halt()), (500, None));
    let traffic = rig.session.traffic();
    assert_eq!(traffic.calls.len(), 4);
    assert!(traffic.provider_failure(1).unwrap().contains("500"));
    // The probe is the run's spending, and not the agent's.
    assert_eq!(gateway.take_probe_usage().unwrap().tokens(), 160);
    assert_eq!(gateway.ledger().spent().0, 160);
    assert_eq!(rig.session.ledger().spent().0, 0);
}

#[tokio::test]
async fn the_outage_of_a_side_model_stops_nothing_else() {
    let provider = Server::http(|request, _| {
        if request.body().as_ref() == br#"{"model":"title"}"# {
            return reply(529, &AT_ONCE, "Overloaded");
        }
        model_reply()
    })
    .await;
    let rig = Rig::open(&rig::impatient_gateway(), rig::spec(&provider.origin())).await;
    assert_eq!(rig.call().await, 200);
    assert_eq!(rig.ask(&json!({ "model": "title" })).await.status(), 529);
    assert_eq!((rig.call().await, rig.session.halt()), (200, None));
    assert_eq!(rig.session.traffic().provider_failure(1), None);
}

#[tokio::test]
async fn an_agent_meets_only_the_first_of_several_cut_replies_and_loses_no_time() {
    let provider = Server::http(|_, before| match before {
        0 | 1 => reply(200, &[], [OPENING, rig::OUTPUT].concat()),
        _ => model_reply(),
    })
    .await;
    let rig = Rig::anthropic(&provider.origin()).await;
    let backoff = Duration::from_millis(200);
    rig.call().await;
    tokio::time::sleep(backoff).await;
    assert_eq!(rig.session.waited(), Duration::ZERO);

    let seen = rig.begin_call().await.text().await.unwrap();
    assert_eq!(seen, [OPENING, CLOSING].concat());
    rig.session.enter(Phase::Checks);
    assert!(rig.session.waited() >= backoff);
    let ends: Vec<_> = rig
        .session
        .traffic()
        .calls
        .iter()
        .map(|it| it.end)
        .collect();
    assert_eq!(ends, [CallEnd::Failed, CallEnd::Failed, CallEnd::Complete]);
}
