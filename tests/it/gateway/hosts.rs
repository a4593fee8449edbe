//! `allow`, tunnels, and the host's own proxy and CAs.

use std::sync::{Arc, Mutex};

use evalctl_gateway::model::Prices;
use evalctl_gateway::{Gateway, Network, Phase, SessionSpec};
use evalctl_spec::Budget;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::rig::{self, KEY, Rig, model_reply};
use super::server::{Server, fed_server, reply};

async fn allowing(rule: &str) -> Rig {
    Rig::open(
        &rig::gateway("", Budget::default()),
        SessionSpec {
            allow: vec![rule.into()],
            ..Default::default()
        },
    )
    .await
}

#[tokio::test]
async fn a_refusal_names_the_line_that_lifts_it() {
    let server = Server::http(|_, _| reply(200, &[], "package")).await;
    let url = format!("{}/@scope%2fname?a=%2F", server.origin());
    let rule = format!("127.0.0.1:{}", server.port);

    let closed = allowing("other.test").await;
    let refusal = closed.client.get(&url).send().await.unwrap();
    assert_eq!(refusal.status(), 403);
    assert!(refusal.text().await.unwrap().contains(&rule));
    let noted = &closed.session.traffic().hosts[0];
    assert_eq!(
        (noted.allowed, noted.fix.clone()),
        (false, Some(format!("allow = [\"{rule}\"]")))
    );

    let open = allowing(&rule).await;
    assert_eq!(
        open.client
            .get(&url)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap(),
        "package"
    );
    assert_eq!(
        server
            .seen()
            .iter()
            .map(|seen| seen.uri().to_string())
            .collect::<Vec<_>>(),
        ["/@scope%2fname?a=%2F"]
    );
    assert!(open.session.traffic().hosts[0].allowed);
}

#[tokio::test]
async fn a_wildcard_does_not_open_loopback() {
    let server = Server::http(|_, _| reply(200, &[], "")).await;
    let mut rig = allowing("*").await;
    for phase in [Phase::Setup, Phase::Agent] {
        rig.enter(phase);
        for host in ["127.0.0.1", "localhost"] {
            assert_eq!(
                rig.client
                    .get(format!("http://{host}:{}", server.port))
                    .send()
                    .await
                    .unwrap()
                    .status(),
                403
            );
            assert!(
                rig.client
                    .get(format!("https://{host}:{}", server.port))
                    .send()
                    .await
                    .is_err()
            );
        }
    }
    assert!(server.seen().is_empty());
    let hosts = rig.session.traffic().hosts;
    assert!(
        hosts.len() == 4
            && hosts
                .iter()
                .all(|host| host.count == 2 && host.reason.as_ref().unwrap().contains("wildcard"))
    );
}

#[tokio::test]
async fn an_allowed_host_is_a_tunnel_that_the_gateway_does_not_open() {
    let server = Server::https("127.0.0.1", "localhost", |_, _| reply(200, &[], "")).await;
    let rig = allowing("localhost").await;
    let trusting_only_the_server = rig::client(rig.port, &server.ca_pem).build().unwrap();
    let response = trusting_only_the_server
        .get(format!("https://localhost:{}", server.port))
        .send()
        .await
        .unwrap();
    assert_eq!(response.version(), http::Version::HTTP_2);
}

#[tokio::test]
async fn connections_end_with_their_phase() {
    let (feed, server) = fed_server().await;
    let spec = SessionSpec {
        allow: vec!["127.0.0.1".into()],
        checks_allow: Some(vec![]),
        ..Default::default()
    };
    let mut rig = Rig::open(&rig::gateway("", Budget::default()), spec).await;
    let download = rig.client.get(server.origin()).send().await.unwrap();
    rig.enter(Phase::Checks);
    assert!(download.bytes().await.is_err());
    feed.closed().await;
    assert_eq!(
        rig.client
            .get(server.origin())
            .send()
            .await
            .unwrap()
            .status(),
        403
    );
}

/// A company's proxy, to which every name means the loopback `port`. Returns each request's target
/// and login.
async fn company_proxy(port: u16) -> (Server, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let log = asked.clone();
    let proxy = Server::streaming(None, move |request| {
        let login = request.headers()["proxy-authorization"].to_str().unwrap();
        log.lock()
            .unwrap()
            .push(format!("{} {} {login}", request.method(), request.uri()));
        tokio::spawn(async move {
            let mut client = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
            tokio::io::copy_bidirectional(&mut client, &mut server)
                .await
                .ok()
        });
        reply(200, &[], "")
    });
    (proxy.await, asked)
}

#[tokio::test]
async fn traffic_chains_through_the_hosts_proxy_and_is_verified() {
    let provider = Server::https("127.0.0.1", "models.test", |_, _| model_reply()).await;
    let (proxy, asked) = company_proxy(provider.port).await;
    let behind_proxy = async |roots: &str| {
        let network = Network::new(
            roots,
            &format!("http://user:pass@127.0.0.1:{}", proxy.port),
            "",
        );
        let gateway = Gateway::new(network, Prices::builtin(), Budget::default()).unwrap();
        Rig::open(
            &gateway,
            SessionSpec {
                allow: vec!["files.test".into()],
                ..rig::spec("https://models.test")
            },
        )
        .await
    };

    let untrusting = behind_proxy("").await;
    assert_eq!(untrusting.call().await, 502);
    assert!(
        untrusting
            .session
            .traffic()
            .provider_failure(1)
            .unwrap()
            .contains("SSL_CERT_FILE")
    );
    assert!(provider.seen().is_empty());

    let rig = behind_proxy(&provider.ca_pem).await;
    assert_eq!(rig.call().await, 200);
    assert_eq!(provider.seen()[0].headers()["x-api-key"], KEY);
    assert!(
        !provider.seen()[0]
            .headers()
            .contains_key("proxy-authorization")
    );
    rig.client.get("http://files.test/a").send().await.unwrap();
    let expected = [
        "CONNECT models.test:443 Basic dXNlcjpwYXNz",
        "GET http://files.test/a Basic dXNlcjpwYXNz",
    ];
    assert_eq!(asked.lock().unwrap()[1..], expected);
}
