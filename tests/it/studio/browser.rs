//! Headless Chromium, driven through ChromeDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::site::request;

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Browser {
    pub client: Client,
    _driver: Driver,
    address: String,
    session: String,
}

/// ChromeDriver and the browser below it, in a process group of their own.
struct Driver {
    process: Child,
    home: TempDir,
}

impl Driver {
    /// The driver and its port, unless it ended at once.
    fn start() -> Option<(Self, String)> {
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", home.path())
            .env("TMPDIR", home.path())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut driver = Driver {
            process: command.spawn().expect("chromedriver must be on the PATH"),
            home,
        };
        let port = BufReader::new(driver.process.stdout.as_mut().unwrap())
            .lines()
            .map(Result::unwrap)
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")))?;
        Some((driver, port))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: a plain system call, on the group of a child that has not been waited for.
        unsafe { libc::killpg(self.process.id() as i32, libc::SIGKILL) };
        let _ = self.process.wait();
    }
}

impl Browser {
    pub async fn start() -> Self {
        // The driver takes a free IPv6 port, and gives up if another test holds that number in IPv4.
        let (driver, port) = (0..3)
            .find_map(|_| Driver::start())
            .expect("chromedriver did not start");
        let address = format!("127.0.0.1:{port}");

        let quiet = "--headless --disable-gpu --disable-quic --no-first-run \
                     --disable-background-networking --disable-component-update \
                     --disable-sync --disable-dev-shm-usage --window-size=1280,900";
        let mut args: Vec<_> = quiet.split(' ').map(str::to_owned).collect();
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        args.push(format!(
            "--user-data-dir={}",
            driver.home.path().join("profile").display()
        ));
        // SAFETY: it only reads this process's user. Chromium's own sandbox refuses to start as
        // root.
        if unsafe { libc::geteuid() } == 0 {
            args.push("--no-sandbox".to_owned());
        }
        let capabilities = json!({
            "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" }
        });
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(capabilities.as_object().unwrap().clone());
        let client = builder.connect(&format!("http://{address}")).await.unwrap();
        let session = client.session_id().await.unwrap().unwrap();
        Self {
            client,
            _driver: driver,
            address,
            session,
        }
    }

    pub async fn open(&self, url: &str) {
        self.client.goto(url).await.unwrap();
    }

    /// Waits for an element of the view that is showing, which matches `selector`, is laid out, and
    /// holds `text`.
    pub async fn find(&self, selector: &str, text: &str) -> Element {
        let script =
            "return [...document.querySelectorAll(`.view:not([hidden]) :is(${arguments[0]})`)]
            .find((it) => it.checkVisibility() && it.textContent.includes(arguments[1])) ?? null";
        let deadline = Instant::now() + PATIENCE;
        loop {
            let found = self
                .client
                .execute(script, vec![json!(selector), json!(text)])
                .await
                .unwrap_or_default();
            if let Some(id) = found
                .as_object()
                .and_then(|element| element.values().next()?.as_str())
            {
                return Element::from_element_id(self.client.clone(), id.to_owned().into());
            }
            if Instant::now() > deadline {
                let page = self
                    .client
                    .find(Locator::Css("body"))
                    .await
                    .unwrap()
                    .text()
                    .await
                    .unwrap();
                panic!("no {selector} holds {text:?} in\n{page}");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn click(&self, selector: &str, text: &str) {
        let element = self.find(selector, text).await;
        // The driver would take one that lies under the top bar for visible.
        self.client
            .execute(
                "arguments[0].scrollIntoView({ block: `center` })",
                vec![json!(element)],
            )
            .await
            .unwrap();
        element.click().await.unwrap();
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.client
            .execute(&format!("return {expression}"), Vec::new())
            .await
            .unwrap()
    }

    fn chromium_command(&self, path: &str, body: Value) -> Value {
        let line = format!("POST /session/{}/{path}", self.session);
        let reply = request(&self.address, &line, &self.address, &body.to_string());
        assert_eq!(reply.status, 200, "{}", reply.body);
        serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take()
    }

    pub fn set_width(&self, width: u32) {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.chromium_command(
            "goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen }),
        );
    }

    pub fn set_dark(&self, is_dark: bool) {
        let scheme = if is_dark { "dark" } else { "light" };
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.chromium_command(
            "goog/cdp/execute",
            json!({ "cmd": "Emulation.setEmulatedMedia", "params": features }),
        );
    }

    /// A PNG of the whole page, down to `most` pixels.
    pub async fn screenshot(&self, most: u64) -> Vec<u8> {
        use base64::Engine;
        let size = self
            .evaluate("[innerWidth, document.documentElement.scrollHeight]")
            .await;
        let height = size[1].as_u64().unwrap().min(most);
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": height, "scale": 1 });
        let params = json!({ "captureBeyondViewport": true, "clip": clip });
        let shot = self.chromium_command(
            "goog/cdp/execute",
            json!({ "cmd": "Page.captureScreenshot", "params": params }),
        );
        base64::prelude::BASE64_STANDARD
            .decode(shot["data"].as_str().unwrap())
            .unwrap()
    }

    /// What has reached the console since the last call: errors, failed requests and breaches of
    /// the policy.
    pub fn console(&self) -> Vec<Value> {
        serde_json::from_value(self.chromium_command("se/log", json!({ "type": "browser" })))
            .unwrap()
    }

    #[track_caller]
    pub fn expect_quiet_console(&self) {
        assert_eq!(self.console(), Vec::<Value>::new());
    }
}
