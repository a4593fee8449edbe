//! An eval's own secrets.

use evalctl_gateway::{Phase, SessionSpec};
use evalctl_spec::{self as spec, Budget, Secret};
use futures_util::stream;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::{self, Rig};
use super::server::{Server, reply};

const VALUE: &str = "made up: billing/42";

/// A session whose secret goes to `server`, during the agent's phase only, and the placeholder for
/// it.
async fn brokering(server: &Server, allow: &[&str]) -> (Rig, String) {
    let hosts = vec!["localhost".into()];
    let secret = Secret {
        name: "BILLING".into(),
        hosts,
        phases: vec![spec::Phase::Agent],
        ..Secret::default()
    };
    let allow = allow.iter().map(|host| host.to_string()).collect();
    let spec = SessionSpec {
        secrets: vec![(secret, VALUE.into())],
        allow,
        ..SessionSpec::default()
    };
    let rig = Rig::open(&rig::gateway(&server.ca_pem, Budget::default()), spec).await;
    let placeholder = rig
        .session
        .variables(Phase::Agent, rig.port, "/ca.pem", &[])["BILLING"]
        .clone();
    (rig, placeholder)
}

#[tokio::test]
async fn a_secret_reaches_its_host_and_does_not_come_back() {
    let server = Server::https("127.0.0.1", "localhost", |request, _| {
        reply(200, &[], format!("{:?}", request.headers()))
    })
    .await;
    let (rig, placeholder) = brokering(&server, &[]).await;
    let request = rig
        .client
        .get(format!("https://localhost:{}/a%2fb", server.port))
        .basic_auth("me", Some(&placeholder));
    let echo = request
        .header("x-token", &placeholder)
        .header("user-agent", &placeholder)
        .send()
        .await
        .unwrap();
    let echo = echo.text().await.unwrap();

    let seen = &server.seen()[0];
    assert_eq!(seen.uri(), "/a%2fb");
    assert_eq!(seen.headers()["x-token"], VALUE);
    assert_eq!(
        seen.headers()["authorization"],
        "Basic bWU6bWFkZSB1cDogYmlsbGluZy80Mg=="
    );
    assert_eq!(seen.headers()["user-agent"], placeholder);
    assert!(
        echo.contains("x-token") && !echo.contains("billing") && !echo.contains("YmlsbGluZy"),
        "{echo}"
    );
}

#[tokio::test]
async fn a_secret_is_not_sent_in_plain_http_or_outside_its_phases() {
    let secure = Server::https("127.0.0.1", "localhost", |_, _| reply(200, &[], "")).await;
    let plain = Server::http(|_, _| reply(200, &[], "")).await;
    let (mut rig, placeholder) = brokering(&secure, &["localhost"]).await;
    rig.client
        .get(format!("http://localhost:{}", plain.port))
        .header("x-token", &placeholder)
        .send()
        .await
        .unwrap();
    rig.enter(Phase::Checks);
    rig.client
        .get(format!("https://localhost:{}", secure.port))
        .header("x-token", &placeholder)
        .send()
        .await
        .unwrap();

    assert_eq!(plain.seen()[0].headers()["x-token"], placeholder);
    assert_eq!(secure.seen()[0].headers()["x-token"], placeholder);
    assert!(
        !rig.session
            .variables(Phase::Checks, rig.port, "/ca.pem", &[])
            .contains_key("BILLING")
    );
}

#[tokio::test]
async fn http2_streams_both_ways() {
    let echo = Server::streaming(Some("localhost"), |request| {
        assert!(
            request.version() == http::Version::HTTP_2 && request.headers()["x-token"] == VALUE
        );
        http::Response::new(
            request
                .into_body()
                .map_err(std::io::Error::other)
                .boxed_unsync(),
        )
    })
    .await;
    let (rig, placeholder) = brokering(&echo, &[]).await;
    let (say, mut said) = tokio::sync::mpsc::unbounded_channel::<std::io::Result<&str>>();
    let body = reqwest::Body::wrap_stream(stream::poll_fn(move |context| said.poll_recv(context)));
    let request = rig
        .http2_client()
        .post(format!("https://localhost:{}", echo.port))
        .header("x-token", placeholder);
    let mut response = request.body(body).send().await.unwrap();
    for word in ["one", "two"] {
        say.send(Ok(word)).unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), word);
    }
}

#[tokio::test]
async fn a_websocket_is_relayed_with_the_secret() {
    let server = Server::streaming(Some("localhost"), |request| {
        assert_eq!(request.headers()["x-token"], VALUE);
        tokio::spawn(async move {
            let mut socket = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let heard = char::from(socket.read_u8().await.unwrap());
            socket
                .write_all(format!("{heard} {VALUE}").as_bytes())
                .await
                .unwrap();
            socket.shutdown().await.unwrap();
        });
        reply(
            101,
            &[("connection", "upgrade"), ("upgrade", "websocket")],
            "",
        )
    })
    .await;
    let (rig, placeholder) = brokering(&server, &[]).await;
    let request = rig
        .client
        .get(format!("https://localhost:{}", server.port))
        .header("x-token", placeholder);
    let response = request
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .send()
        .await
        .unwrap();
    let mut socket = response.upgrade().await.unwrap();
    socket.write_all(b"?").await.unwrap();
    let mut answer = vec![0; VALUE.len() + 2];
    socket.read_exact(&mut answer).await.unwrap();
    assert_eq!(
        String::from_utf8(answer).unwrap(),
        format!("? {}", "*".repeat(VALUE.len()))
    );
}
