//! The stock image's real clients, through the relay and the gateway, to a server of our own.

use serde_json::json;

use super::server::{Reply, Server, reply};
use crate::support::Project;

/// The one name that leads to our server on every machine. In the sandbox it skips the proxy, until
/// a check says otherwise.
const HOST: &str = "localhost";
const SECRET: &str = "made-up-registry-token";
const COMMIT: &str = "0123456789012345678901234567890123456789";

fn registry(path: &str) -> Reply {
    let package = json!({ "name": "@scope/name", "dist-tags": { "latest": "4.2.0" }, "versions": { "4.2.0": { "version": "4.2.0" } } });
    match path {
        "/repo.git/info/refs" => reply(200, &[], format!("{COMMIT}\trefs/heads/main\n")),
        "/simple/demo/" => {
            let link = "<a href='demo-4.2.0-py3-none-any.whl' data-core-metadata='true'>demo-4.2.0-py3-none-any.whl</a>";
            reply(200, &[("content-type", "text/html")], link)
        }
        "/simple/demo/demo-4.2.0-py3-none-any.whl.metadata" => reply(
            200,
            &[],
            "Metadata-Version: 2.1\nName: demo\nVersion: 4.2.0\n",
        ),
        "/@scope%2fname" => reply(
            200,
            &[("content-type", "application/json")],
            package.to_string(),
        ),
        "/hello" => reply(200, &[], "hello 4.2.0"),
        _ => reply(404, &[], ""),
    }
}

const CLIENTS: &str = r#"
checks:
  - { run: 'curl -fsS --http2 -H "Authorization: Bearer $TOKEN" $URL/hello', contains: 4.2.0 }
  - { run: 'git ls-remote $URL/repo.git', contains: refs/heads/main }
  - { run: 'pip index versions --index-url $URL/simple demo', contains: 4.2.0 }
  - { run: 'npm view --fetch-retries 0 --registry $URL @scope/name version', contains: 4.2.0 }
  - { run: 'node -e "fetch(process.argv[1]).then(r => r.text()).then(console.log)" $URL/hello', contains: 4.2.0 }
  - { run: 'echo demo | uv pip compile --no-deps --index-url $URL/simple -', contains: demo==4.2.0 }
  - { run: 'python -c "import requests, sys; print(requests.get(sys.argv[1]).text)" $URL/hello', contains: 4.2.0 }
  - { run: 'test $(grep -c BEGIN $SSL_CERT_FILE) -gt 100' }
  - contains: 4.2.0
    run: |
      python - <<'END'
      import os, ssl, urllib.request
      context = ssl.create_default_context()
      context.verify_flags |= ssl.VERIFY_X509_STRICT
      print(urllib.request.urlopen(os.environ["URL"] + "/hello", context=context).read())
      END
"#;

mod with_engine {
    use super::*;

    /// As a secret's host, the server is behind the run's CA. As an allowed one, it is behind a CA
    /// that the host trusts.
    #[test]
    fn common_clients_work_as_they_are() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let server = runtime.block_on(Server::https("127.0.0.1", HOST, |request, _| {
            registry(request.uri().path())
        }));
        let mut project = Project::new();
        let roots = project.home().join("company-ca.pem");
        std::fs::write(&roots, &server.ca_pem).unwrap();
        project
            .set_variable("NODE_EXTRA_CA_CERTS", roots.to_str().unwrap())
            .set_variable("HOST_TOKEN", SECRET);

        let variables = format!("URL: 'https://{HOST}:{}'", server.port);
        let shared = format!("setup: pip install uv requests, env: {{ {variables} }}");
        let secret = format!("secrets: {{ TOKEN: {{ from_env: HOST_TOKEN, hosts: [{HOST}] }} }}");
        let checks = CLIENTS
            .replace("run: '", "run: 'unset NO_PROXY no_proxy; ")
            .replace("python - ", "no_proxy= NO_PROXY= python - ");
        project.write(
            "brokered.eval.yaml",
            format!("environment: {{ {shared}, {secret} }}{checks}"),
        );
        project.write(
            "tunnelled.eval.yaml",
            format!("environment: {{ {shared}, allow: [{HOST}] }}{checks}"),
        );
        let finished = project.evalctl(&["run", "--json", "-vv"]).expect_exit(0);

        assert_eq!(finished.json()["passed"], 2);
        let has_secret = |seen: &&http::Request<_>| {
            seen.headers()
                .get("authorization")
                .is_some_and(|value| *value == format!("Bearer {SECRET}"))
        };
        assert_eq!(
            server
                .seen()
                .iter()
                .filter(has_secret)
                .map(|seen| seen.version())
                .collect::<Vec<_>>(),
            [http::Version::HTTP_2]
        );
        assert!(!finished.all().contains(SECRET));
    }
}
