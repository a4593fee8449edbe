//! The delay that the gateway adds to each event of 32 model streams, also beside a download.
//!
//! `cargo bench --bench gateway` prints the figures, and fails if one misses its goal.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/gateway/rig.rs"]
mod rig;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/gateway/server.rs"]
mod server;

use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evalctl_gateway::SessionSpec;
use evalctl_sandbox::{Backend, Kind, SandboxSpec, Settings, silent};
use evalctl_spec::{Budget, ImageSource};
use futures_util::future::join_all;
use http_body_util::{BodyExt, StreamBody};
use rig::{MESSAGES, MODEL, Rig};
use server::{Reply, Server};

const STREAMS: usize = 32;
const EVENTS: u32 = 200;
const EVENT_GAP: Duration = Duration::from_millis(20);
const ROUNDS: usize = 3;
const MOST_ADDED_MS: f64 = 2.0;
/// A stream counts as stalled when it falls a whole event behind.
const STALL_MS: f64 = 20.0;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A model's reply, in which each event says when it was sent.
fn stamped_events() -> Reply {
    let (feed, reply) = server::fed();
    tokio::spawn(async move {
        feed.send(Ok(rig::OPENING.into())).unwrap();
        // Streams are out of step with each other, as real ones are.
        tokio::time::sleep(EVENT_GAP.mul_f64(fastrand::f64())).await;
        for _ in 0..EVENTS {
            tokio::time::sleep(EVENT_GAP).await;
            let sent = START.elapsed().as_micros();
            let event = format!(
                "data: {{\"type\":\"content_block_delta\",\"delta\":{{\"text\":\"@{sent}@\"}}}}\n\n"
            );
            feed.send(Ok(event.into())).unwrap();
        }
        feed.send(Ok(rig::CLOSING.into())).unwrap();
    });
    reply
}

fn endless_file() -> Reply {
    let chunk = Bytes::from(vec![7; 64 << 10]);
    let frames =
        futures_util::stream::repeat_with(move || Ok(hyper::body::Frame::data(chunk.clone())));
    Reply::new(StreamBody::new(frames).boxed_unsync())
}

/// The delay of every event of all streams, in milliseconds.
async fn delays(client: &reqwest::Client, url: &str, key: &str) -> Vec<f64> {
    let read = |request: reqwest::RequestBuilder| async move {
        let (mut response, mut text, mut delays) =
            (request.send().await.unwrap(), String::new(), Vec::new());
        while let Some(chunk) = response.chunk().await.unwrap() {
            let now = START.elapsed().as_micros();
            text += std::str::from_utf8(&chunk).unwrap();
            while let Some((event, rest)) = text.split_once("\n\n") {
                delays.extend(
                    event
                        .split('@')
                        .nth(1)
                        .map(|sent| (now - sent.parse::<u128>().unwrap()) as f64 / 1e3),
                );
                text = rest.to_owned();
            }
        }
        assert_eq!(delays.len(), EVENTS as usize);
        delays
    };
    let request = || {
        client
            .post(url)
            .header("x-api-key", key)
            .json(&serde_json::json!({ "model": MODEL }))
    };
    join_all((0..STREAMS).map(|_| tokio::spawn(read(request()))))
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect()
}

/// The same beside a download at full speed, and that speed in MB/s.
async fn delays_beside(
    download: &str,
    client: &reqwest::Client,
    url: &str,
    key: &str,
) -> (Vec<f64>, f64) {
    let (mut response, began) = (client.get(download).send().await.unwrap(), Instant::now());
    let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let downloading = tokio::spawn(async move {
        let mut bytes = 0;
        while stopped.try_recv().is_err() {
            bytes += response.chunk().await.unwrap().unwrap().len();
        }
        bytes as f64 / 1e6 / began.elapsed().as_secs_f64()
    });
    let delays = delays(client, url, key).await;
    stop.send(()).unwrap();
    (delays, downloading.await.unwrap())
}

fn percentile(delays: &mut [f64], share: f64) -> f64 {
    delays.sort_by(f64::total_cmp);
    delays[((delays.len() - 1) as f64 * share) as usize]
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let provider = Server::streaming(None, |_| stamped_events()).await;
    let files = Server::streaming(None, |_| endless_file()).await;
    let gateway = rig::gateway("", Budget::default());
    let rig = Rig::open(
        &gateway,
        SessionSpec {
            allow: vec!["127.0.0.1".into()],
            ..rig::spec(&provider.origin())
        },
    )
    .await;

    // The local sandbox runs the real relay, and its ports are within this process's reach.
    let cache = tempfile::tempdir()?;
    let backend = Backend::connect(
        Kind::Local,
        &Settings {
            cache_dir: Some(cache.path().into()),
            ..Settings::default()
        },
    )
    .await?;
    let sandbox = backend
        .start(
            &backend.base(&ImageSource::Stock, &silent()).await?,
            &SandboxSpec::default(),
        )
        .await?;
    let (mut listener, session) = (sandbox.listen(0).await?, rig.session.clone());
    let relayed = rig::client(listener.port(), &gateway.ca_bundle())
        .http1_only()
        .build()?;
    tokio::spawn(async move {
        while let Ok(connection) = listener.accept().await {
            session.serve(connection);
        }
    });

    let (direct, key) = (
        reqwest::Client::builder().no_proxy().build()?,
        rig.placeholder(),
    );
    let (mut rows, mut speed) = (<[Vec<f64>; 4]>::default(), 0.0);
    for _ in 0..ROUNDS {
        rows[0].extend(delays(&direct, &provider.origin(), key).await);
        rows[1].extend(delays(&rig.client, MESSAGES, key).await);
        rows[2].extend(delays(&relayed, MESSAGES, key).await);
        let (beside, megabytes) = delays_beside(&files.origin(), &relayed, MESSAGES, key).await;
        rows[3].extend(beside);
        speed += megabytes / ROUNDS as f64;
    }
    backend.shutdown().await;

    let floor = percentile(&mut rows[0], 0.99);
    let beside = format!("the same, beside {speed:.0} MB/s");
    let goals = [
        ("direct", 0.0),
        ("gateway", MOST_ADDED_MS),
        ("relay and gateway", MOST_ADDED_MS),
        (beside.as_str(), STALL_MS),
    ];
    println!(
        "{:<30}{:>10}{:>10}{:>14}",
        "ms for an event", "median", "p99", "p99 added"
    );
    let mut met = true;
    for ((name, goal), delays) in goals.into_iter().zip(&mut rows) {
        let (median, p99) = (percentile(delays, 0.5), percentile(delays, 0.99));
        println!("{name:<30}{median:>10.2}{p99:>10.2}{:>14.2}", p99 - floor);
        met &= p99 - floor <= goal;
    }
    Ok(if met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
