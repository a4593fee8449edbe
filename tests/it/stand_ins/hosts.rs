//! Mocked hosts, with curl as the agent.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::gateway::server::{Server, reply};
use crate::score::{attempt, expect, expect_as_named, project, record};

const API: &str = "api.billing.example";

#[test]
fn routes_answer_with_a_state_for_each_attempt_and_checks_see_the_calls() {
    let eval = r#"
        prompt = "Refund."
        runs = 2
        environment.allow = ["*"]
        environment.mocks."api.billing.example".routes = [
          { method = "POST", path = "/refunds", contains = "in_1", times = 1, json = { paid = true } },
          { method = "POST", path = "/refunds", status = 409, body = "again" },
          { path = "/invoices/*?open=1", body = "listed" },
        ]
        checks = [
          { name = "pass: replies", reply = { contains = ['{"paid":true}again', "listedlisted", "none of its routes matches GET /other"] } },
          { name = "pass: a check's own call", run = "curl -fs -d in_1 https://api.billing.example/invoices/1?open=1" },
          { name = "pass: both", request = "POST api.billing.example/refunds", json_path = "$.id", times = 2 },
          { name = "pass: one paid", request = "api.billing.example/refunds", ok = true, result = "paid", times = 1 },
          { name = "pass: only the agent's", request = "api.billing.example/invoices/*", times = 2 },
          { name = "fail: no such", request = "DELETE api.billing.example" },
        ]"#;
    let script = format!(
        r#"for n in 1 2; do curl -s -d '{{"id": "in_1"}}' https://{API}/refunds; done
        curl -s 'http://{API}/invoices/7?open=1'; curl -s --proxytunnel 'http://{API}:81/invoices/8?a=b&open=1'
        curl -s https://{API}/other"#
    );
    let project = project(eval, &script);

    for command in [&["run"][..], &["rescore", "latest"]] {
        for attempt in record(&project, command)["attempts"].as_array().unwrap() {
            expect_as_named(attempt);
            assert_eq!(
                attempt["mocks"][0]["unmatched"],
                json!([{ "text": "GET /other", "count": 1 }])
            );
            assert!(
                attempt["traffic"]["hosts"]
                    .as_array()
                    .is_none_or(Vec::is_empty)
            );
        }
    }
    project
        .evalctl(&["show", "latest"])
        .expect_stdout("Requests that no mock answered");
    project
        .evalctl(&["show", "latest", "1"])
        .expect_stdout("POST /refunds");
}

#[test]
fn a_service_answers_for_a_host() {
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let eval = format!(
        "prompt = 'Get.'\nchecks = [{{ reply = 'from the service' }}, {{ request = 'GET {API}/a.txt', ok = true }}]
        [environment]
        files.'a.txt' = 'from the service'
        services.api = {{ run = 'python3 -m http.server --bind 127.0.0.1 {port}', ready = '{port}' }}
        mocks.'{API}'.service = 'api'"
    );
    expect(
        &attempt(&project(&eval, &format!("curl -s https://{API}/a.txt"))),
        "pass",
        "2 checks",
    );
}

/// A proxy that takes every tunnel to `port` on loopback.
async fn tunnel_to(port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut client = BufReader::new(client);
                while client.read_line(&mut String::new()).await.unwrap() > 2 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::io::copy_bidirectional(&mut client, &mut server)
                    .await
                    .ok();
            });
        }
    });
    address
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recording_holds_no_secret_and_replays_with_neither_host_nor_key() {
    const TOKEN: &str = "made-up-billing-token-0123456789";
    let real = Server::https("127.0.0.1", API, |request, count| {
        let login = request.headers()["authorization"].to_str().unwrap();
        let body = json!({ "count": count, "you": login, "access_token": "issued-just-now" });
        reply(200, &[("set-cookie", "session=private")], body.to_string())
    })
    .await;
    let eval = format!(
        r#"prompt = 'Get.'
        checks = [{{ reply = {{ contains = ['"count":0', '"count":1'] }} }}]
        environment.secrets.TOKEN.hosts = ['{API}']
        environment.mocks.'{API}'.replay = 'mocks/api.jsonl'"#
    );
    let script = format!(
        r#"for n in 1 2; do curl -s -H "Authorization: Bearer $TOKEN" "https://{API}/a?t=$TOKEN"; done"#
    );
    let mut recording = project(&eval, &script);
    recording.write("ca.pem", &real.ca_pem);
    let ca = recording.root().join("ca.pem");
    recording
        .set_variable("TOKEN", TOKEN)
        .set_variable("HTTPS_PROXY", &tunnel_to(real.port).await)
        .set_variable("SSL_CERT_FILE", ca.to_str().unwrap());

    tokio::task::block_in_place(|| {
        recording
            .evalctl(&["run"])
            .expect_exit(2)
            .expect_stderr("--record-mocks");
        recording
            .evalctl(&[
                "run",
                "--record-mocks",
                "--consent",
                &format!("TOKEN={API}"),
            ])
            .expect_exit(0);
        assert_eq!(
            real.seen()[0].headers()["authorization"],
            format!("Bearer {TOKEN}")
        );
        let file = recording.read("mocks/api.jsonl");
        assert!(
            ![TOKEN, "issued", "private", "evalctl-"]
                .iter()
                .any(|it| file.contains(it)),
            "{file}"
        );

        let clone = project(&eval, &script);
        clone.write("mocks/api.jsonl", file);
        expect(&attempt(&clone), "pass", "");
    });
    assert_eq!(real.seen().len(), 2);
}

#[test]
fn a_mistake_in_a_mock_is_named_before_anything_runs() {
    for (lines, message) in [
        (
            "environment.mocks.api.example.routes = []",
            "write it in quotes",
        ),
        (
            "environment.mocks.'a.example' = { routes = [], replay = 'a.jsonl' }",
            "give exactly one",
        ),
        (
            "environment.mocks.'a.example'.service = 'db'",
            "there is no service `db`",
        ),
        (
            "environment.mocks.'a.example'.replay = '../a.jsonl'",
            "a .jsonl file in the project",
        ),
        (
            "environment.mocks.'a.example'.replay = 'bad.jsonl'",
            "bad.jsonl:2",
        ),
        (
            "environment.mocks.'b.example'.routes = []",
            "has no mock of `a.example`",
        ),
    ] {
        let project = project(
            &format!("prompt = 'x'\nchecks = [{{ request = 'a.example' }}]\n{lines}"),
            "true",
        );
        project.write("bad.jsonl", "{\"request\": \"GET /\"}\n{\"requets\": 1}\n");
        project
            .evalctl(&["validate"])
            .expect_exit(2)
            .expect_stderr(message);
    }
}
