//! Large runs and transcripts open without being loaded whole.

use super::browser::Browser;
use super::fixture::{Run, run_id};
use super::site::{self, Studio};
use crate::support::Project;

/// A run whose first attempt has a transcript of `bytes`, with a needle after the first megabyte
/// and one at the end.
fn project(runs: u32, bytes: usize) -> Project {
    let event = |text: &str| {
        format!("{{\"turn\":1,\"at_ms\":0,\"type\":\"message\",\"text\":\"{text}\"}}\n")
    };
    let hay = event(&"hay ".repeat(500));
    let stack = |bytes: usize| hay.repeat(bytes / hay.len() + 1);
    let project = Project::new();
    let mut run = Run::start(&project, 4, runs);
    run.advance(12 * runs);
    let transcript = [
        stack(1_000_000),
        event("first needle"),
        stack(bytes - 1_000_000),
        event("last needle"),
    ];
    run.record.attempts[0].transcript = Some(run.writer.put(transcript.concat()).unwrap());
    run.finish();
    project
}

async fn open_and_search(browser: &Browser, site: &str) {
    let loaded = || async {
        browser
            .evaluate("document.documentElement.outerHTML.length")
            .await
            .as_u64()
            .unwrap()
    };
    browser
        .open(&format!("{site}runs/{}/index.html", run_id(4)))
        .await;
    assert!(loaded().await < 150_000);
    browser.click("a", "All attempts").await;
    browser.find("[data-count]", "1008 attempts").await;
    assert_eq!(
        browser
            .evaluate("document.querySelectorAll('.listing tbody tr:not([hidden])').length")
            .await,
        200
    );
    browser.click(".listing a", "run 1").await;
    browser.click(".tabs a", "Transcript").await;
    browser.find(".pager", "100.0 MB in all").await;
    assert!(loaded().await < 400_000);

    browser
        .find("input[type=search]", "")
        .await
        .send_keys("needle")
        .await
        .unwrap();
    browser.click("button", "Search later parts").await;
    browser.find("p:has(mark)", "first needle").await;
    browser.click(".pager a", "Last").await;
    browser.find(".transcript", "last needle").await;
    browser.expect_quiet_console();
}

mod with_browser {
    use super::*;

    #[tokio::test]
    async fn a_thousand_attempts_and_a_huge_transcript_open_in_parts() {
        let project = project(84, 100_000_000);
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        open_and_search(&browser, &studio.url).await;
        #[cfg(target_os = "linux")]
        assert!(studio.bytes_read() < 10_000_000, "{}", studio.bytes_read());
    }

    #[tokio::test]
    #[ignore = "slow tier: scripts/test --all"]
    async fn so_they_do_in_a_static_build_and_a_single_file_stays_bounded() {
        let project = project(84, 100_000_000);
        let browser = Browser::start().await;
        open_and_search(&browser, &site::host(site::build(&project))).await;

        let file = project
            .evalctl(&["report", "--template", "html"])
            .expect_exit(0)
            .stdout;
        assert!(file.len() < 52_000_000);
        project.write("run.html", file);
        browser
            .open(&format!(
                "file://{}/run.html#transcript-1-200",
                project.root().display()
            ))
            .await;
        browser.find(".empty", "not in this file").await;
    }
}
