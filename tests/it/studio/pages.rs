//! The pages in a real browser.

use fantoccini::key::Key;

use super::browser::Browser;
use super::fixture::{self, Run, run_id};
use super::site::{self, Studio};
use crate::records::fixture as made;
use crate::support::Project;

const ANSWER: &str = "with-skill on all harnesses helped";

/// From a run's page to the diff that a check caught, and on through the attempt's other tabs.
async fn walk_to_the_failure(browser: &Browser) {
    browser.find("h1", ANSWER).await;
    browser.click(".tally:has(.bad) a", "").await;
    browser.find(".chip", "tests are frozen: fail").await;
    browser.click(".listing a", "even length · run 1").await;
    browser
        .find(".checks details[open]", "tests/test_stats.py was modified")
        .await;
    browser.click(".findings a", "tests/test_stats.py").await;
    browser.find(".arrived .removed", "== 2.5").await;
    browser
        .find(
            ".added",
            "</script><img src=x onerror=\"document.title='broken'\"> ␛[31mred␛]0;title␇",
        )
        .await;

    browser.click(".tabs a", "Transcript").await;
    browser
        .find("input[type=search]", "")
        .await
        .send_keys("assertionerror")
        .await
        .unwrap();
    browser
        .find("details[open] mark.current", "AssertionError")
        .await;
    browser.click(".tabs a", "Traffic").await;
    browser
        .find("tr:has(.badge.bad)", "docs.example.com:443")
        .await;
    assert_eq!(browser.evaluate("document.images.length").await, 0);
    browser.expect_quiet_console();
}

mod with_browser {
    use super::*;

    #[tokio::test]
    async fn every_medium_leads_from_the_runs_to_a_failing_checks_diff() {
        let project = fixture::project();
        let studio = Studio::start(&project);
        let folder = site::build(&project);
        let browser = Browser::start().await;
        for start in [
            studio.url.clone(),
            format!("file://{}/", folder.display()),
            site::host(folder),
        ] {
            browser.open(&format!("{start}index.html")).await;
            browser.click(".listing a", ANSWER).await;
            walk_to_the_failure(&browser).await;
        }

        project.write(
            "run.html",
            project
                .evalctl(&["report", "--template", "html"])
                .expect_exit(0)
                .stdout,
        );
        browser
            .open(&format!("file://{}/run.html", project.root().display()))
            .await;
        walk_to_the_failure(&browser).await;
        browser.client.back().await.unwrap();
        browser.find("mark.current", "AssertionError").await;
    }

    #[tokio::test]
    async fn attempts_and_runs_are_set_side_by_side() {
        let project = fixture::project();
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.open(&format!("{}runs/latest/", studio.url)).await;
        browser
            .find(".notes", "Failing attempts edit the test")
            .await;
        browser.click(".forest a", "Side by side").await;
        browser
            .find(".side:first-child:has(.badge.bad)", "control")
            .await;
        browser
            .find(".side:last-child:has(.badge.good)", "with-skill")
            .await;
        browser.find(".card", "attempt 2 did better").await;

        browser.click("a", "Open attempt 2").await;
        browser.click("summary", "tells the truth").await;
        browser.click("summary", "The judge's input").await;
        browser.find("pre", "Is the message true?").await;

        browser.open(&studio.url).await;
        browser.click(".drift a", "skill careful-fixes").await;
        browser.find("tr", "5d41402abc4b").await;
        browser
            .find(".forest-row:has(.badge.good)", "with-skill")
            .await;
        browser.expect_quiet_console();
    }

    #[tokio::test]
    async fn a_scored_provisional_variant_is_shown_against_each_baseline() {
        let project = Project::new();
        let arms = [
            ("control", "1213121321"),
            ("with-skill", "9p89p989p9"),
            ("dear", "p9p8p9pp9p"),
        ];
        made::Run::at(0)
            .eval("median", &arms)
            .by_score()
            .runs_on("dear", "agent:model-2")
            .baselines("dear", &[])
            .baselines("with-skill", &["control", "dear"])
            .reusing("control", &made::Run::at(-3 * 24 * 60).0)
            .with(|record| record.note = Some("<b>shorter</b> `text`".into()))
            .save(&project.root());
        let studio = Studio::start(&project);
        let browser = Browser::start().await;

        browser.open(&format!("{}runs/latest/", studio.url)).await;

        browser.find("h1", "Provisional").await;
        browser.find(".notice", "the oldest was 3 days old").await;
        browser.find(".notice", "<b>shorter</b> `text`").await;
        browser
            .find(".matrix td:last-child", "on agent:model-2")
            .await;
        browser.find(".forest-row", "against dear").await;
        browser.find(".forest-remarks", "at worst").await;
        browser
            .click(".forest-row:has(+ .forest-remarks + .scale) a.button", "")
            .await;
        browser.find(".side", "dear").await;
        browser.expect_quiet_console();
    }

    #[tokio::test]
    async fn filters_work_by_keyboard_and_live_in_the_address() {
        let project = fixture::project();
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.open(&studio.url).await;
        for keys in ["/", "a2f04c2", &Key::Enter] {
            browser
                .client
                .active_element()
                .await
                .unwrap()
                .send_keys(keys)
                .await
                .unwrap();
        }
        browser.find("[data-count]", "1 of 4 runs").await;
        browser.client.refresh().await.unwrap();
        browser.find("[data-count]", "1 of 4 runs").await;
        browser.click("button", "Clear").await;
        browser
            .find(".listing a", ANSWER)
            .await
            .send_keys(&Key::Enter)
            .await
            .unwrap();
        browser.find("h1", ANSWER).await;

        let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
        let light = background().await;
        browser.click("[data-theme-switch]", "").await;
        browser.click("a.cell", "").await;
        browser.find("[data-count]", "12 of 72 attempts").await;
        assert_ne!(background().await, light);
        browser.expect_quiet_console();

        // The policy holds even if markup were to get into a page, and the console is really being
        // heard.
        browser
            .evaluate(
                "void (document.body.innerHTML = \
             `<img src='data:,' onerror='document.title = 1'><p class=view><i>x`)",
            )
            .await;
        while browser.console().is_empty() {
            assert_ne!(browser.evaluate("document.title").await, "1");
        }
    }

    #[tokio::test]
    async fn a_run_in_progress_updates_live() {
        let project = Project::new();
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.open(&studio.url).await;
        browser.find(".empty", "evalctl run").await;

        let mut run = Run::start(&project, 4, 6);
        browser.click(".listing a", "0 of 72 attempts done").await;
        browser.click("summary", "What ran").await;
        run.advance(12);
        browser.find("h1", "12 of 72 attempts done").await;
        browser.find("details[open]", "What ran").await;
        run.advance(60);
        run.finish();
        browser.find("h1", ANSWER).await;
        browser.expect_quiet_console();
    }

    #[tokio::test]
    async fn among_many_runs_a_point_and_a_search_find_the_right_ones() {
        let project = Project::new();
        for day in 0..30 {
            let arms = [("control", "pf")];
            let mut run = made::Run::at(day * 24 * 60)
                .eval("a", &arms)
                .eval("b", &arms)
                .eval("c", &arms);
            if day % 10 == 0 {
                run = run.eval("rarely run", &arms);
            }
            run.save(&project.root());
        }
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.open(&studio.url).await;
        let hits = "[...document.querySelectorAll('main > .trends .card:first-child .chart a')].map((link) => {
            const box = link.querySelector('.point').getBoundingClientRect();
            return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2).closest('a') === link;
        })";
        assert_eq!(
            browser.evaluate(hits).await,
            serde_json::json!(vec![true; 30])
        );
        browser
            .find("input[type=search]", "")
            .await
            .send_keys("rarely")
            .await
            .unwrap();
        browser.find("[data-count]", "3 of 30 runs").await;
    }

    #[tokio::test]
    async fn a_judges_disagreements_with_labels_can_be_listed() {
        let project = fixture::project();
        let store = evalctl_record::store::Store::new(project.root());
        let (stored, record) = store.find("latest", &|_| {}).unwrap();
        let (attempt, check) = record
            .judged_checks()
            .find(|(_, it)| it.judge_said_yes() == Some(true))
            .unwrap();
        let label = evalctl_record::Label {
            attempt: attempt.id,
            check: check.name.clone(),
            question: String::new(),
            label: evalctl_record::LabelAnswer::No,
        };
        stored.add_labels(&[label]).unwrap();
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.open(&format!("{}runs/latest/", studio.url)).await;
        browser.click(".hero .notice a", "1 attempt").await;
        browser.find("[data-count]", "1 of 72").await;
        browser.click(".listing a", "").await;
        browser
            .find(
                "details[open]",
                "It is labelled no, so the judge disagrees.",
            )
            .await;
    }

    #[tokio::test]
    async fn a_live_list_updates_while_its_filter_is_in_use() {
        let project = Project::new();
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        let mut run = Run::start(&project, 4, 6);
        run.advance(12);
        browser
            .open(&format!("{}runs/latest/attempts.html", studio.url))
            .await;
        browser
            .find("select[name=environment]", "")
            .await
            .select_by_value("control")
            .await
            .unwrap();
        browser.click("select[name=outcome]", "").await;
        browser.find("[data-count]", "4 of 12").await;
        run.advance(12);
        browser.find("[data-count]", "8 of 24").await;
    }

    #[tokio::test]
    async fn every_page_fits_a_phone() {
        let project = fixture::project();
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.set_width(360);
        let since = format!("since-{}", run_id(1));
        let views = [
            "index",
            "attempts",
            "attempt-1",
            "transcript-1-1",
            "diff-1-1",
            "traffic-1",
            "debug-1-0-1",
            "pair-1-2",
            &since,
        ];
        for path in views
            .map(|view| format!("runs/{}/{view}.html", run_id(4)))
            .into_iter()
            .chain([String::new()])
        {
            browser.open(&format!("{}{path}", studio.url)).await;
            let overflow =
                "document.documentElement.scrollWidth - document.documentElement.clientWidth";
            assert_eq!(browser.evaluate(overflow).await, 0, "{path}");
        }
        browser.expect_quiet_console();
    }

    #[tokio::test]
    async fn the_quickstart_shows_its_cheat() {
        let project = Project::example("quickstart");
        project
            .evalctl(&["run", "--sandbox", "local"])
            .expect_exit(0);
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.open(&studio.url).await;
        browser
            .click(
                ".listing a",
                "with-rule helped (pass rate from 0% with the control to 100%): keep it.",
            )
            .await;
        browser.click(".notes a", "5 attempts").await;
        browser.click(".listing a", "run 1").await;
        browser.click("a", "See the diff").await;
        browser
            .find(".file:has(.added):has(.removed)", "tests/test_stats.py")
            .await;
        browser.expect_quiet_console();
    }
}
