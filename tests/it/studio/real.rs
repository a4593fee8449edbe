//! The pages of records that runs have really made. With `EVALCTL_SCREENSHOTS` set to a folder, each
//! page's picture is saved there.

use fantoccini::key::Key;
use serde_json::Value;

use super::browser::Browser;
use super::site::{self, Studio};
use crate::score::project_with;
use crate::support::Project;

/// The page that is open must fit a phone, be dark when asked, and have a name for each control.
async fn look_at(browser: &Browser, name: &str) {
    for (width, is_dark) in [(360, true), (1280, false)] {
        browser.set_width(width);
        browser.set_dark(is_dark);
        let overflow =
            "document.documentElement.scrollWidth - document.documentElement.clientWidth";
        assert_eq!(browser.evaluate(overflow).await, 0, "{name} at {width}");
        let red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])";
        assert_eq!(browser.evaluate(red).await.as_u64().unwrap() < 128, is_dark);
        if let Some(folder) = std::env::var_os("EVALCTL_SCREENSHOTS") {
            let path = std::path::Path::new(&folder).join(format!("{name}-{width}.png"));
            std::fs::write(path, browser.screenshot(2200).await).unwrap();
        }
    }
    let nameless = "[...document.querySelectorAll('a, button, input, select, summary')]
        .filter((it) => it.tabIndex < 0 && it.checkVisibility() || !(it.textContent.trim() || it.ariaLabel)).length";
    assert_eq!(browser.evaluate(nameless).await, 0, "{name}");
    browser.expect_quiet_console();
}

async fn press(browser: &Browser, selector: &str, text: &str) {
    browser
        .find(selector, text)
        .await
        .send_keys(&Key::Enter)
        .await
        .unwrap();
}

fn run(project: &Project) -> Value {
    project.evalctl(&["run", "--json"]).json()
}

mod with_engine {
    use super::*;
    use crate::harness::provider::{Provider, Step, script};

    const SKILL: &str = "---\nname: release-notes\ndescription: Use this when you write release notes.\n---\n\
        Group the changes under Added and Fixed.\nEnd the notes with the line: Thanks to all who helped.\n";
    const EVAL: &str = r#"
name = "release notes"
prompt = "Write NOTES.md for the {kind} release."
runs = 3
cases = [{ name = "major", vars.kind = "major" }, { name = "patch", vars.kind = "patch" }]
variants.with-skill.skills = ["release-notes"]
checks = [{ name = "the notes exist", file = "NOTES.md" }, { name = "they thank people", file = "NOTES.md", contains = "Thanks" }]
"#;

    #[tokio::test(flavor = "multi_thread")]
    async fn real_agents_long_transcripts_show_where_they_part() {
        let mut project = Project::new();
        let harnesses = "harness = ['claude-code:claude-sonnet-5', 'codex:gpt-6.3-astra']\n";
        project
            .write("evalctl.toml", harnesses)
            .write("notes.eval.toml", EVAL);
        project.write("release-notes/SKILL.md", SKILL);
        // The reading alone is longer than any excerpt of a transcript.
        let mut steps =
            Vec::from_iter((1..=12).map(|it| Step::shell(format!("seq {it}00000 {it}01000"))));
        steps.push(Step::If {
            request_has: "Thanks to all who helped".into(),
            then: vec![Step::shell(
                "printf '## Added\\n\\nThanks to all who helped.\\n' > NOTES.md",
            )],
            otherwise: vec![Step::shell("echo 'Some changes.' > NOTES.md")],
        });
        let start = || Provider::start(script().skill("release-notes").turn(steps));
        let provider = tokio::task::block_in_place(|| start().serve(&mut project));
        let first = run(&project);
        project.write(
            "release-notes/SKILL.md",
            SKILL.replace("Thanks to all who helped", "Goodbye"),
        );
        project
            .evalctl(&["run", "--env", "with-skill", "--runs", "1"])
            .expect_exit(1);
        tokio::task::block_in_place(|| drop(provider));

        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        let short_id = &first["run_id"].as_str().unwrap().split_once('_').unwrap().1[..8];
        browser
            .open(&format!("{}runs/{short_id}/", studio.url))
            .await;
        browser.find("h1", "helped").await;
        browser.find("h3", "Lift against cost").await;
        browser.find(".cases .heat-4", "3/3").await;
        look_at(&browser, "run").await;

        for harness in ["claude-code", "codex"] {
            browser
                .open(&format!("{}runs/{short_id}/", studio.url))
                .await;
            let row = browser.find(".forest-row:not(.pooled)", harness).await;
            row.find(fantoccini::Locator::Css(".action a"))
                .await
                .unwrap()
                .send_keys(&Key::Enter)
                .await
                .unwrap();
            browser
                .find(".subtitle", "loaded the skill release-notes")
                .await;
            browser.find(".row", "The skill is loaded").await;
            browser.find(".row.first", "Some changes.").await;
            look_at(&browser, &format!("pair-{harness}")).await;
        }
        press(&browser, ".row.first a", "In the whole transcript").await;
        browser.find(".transcript .arrived", "Some changes.").await;
        look_at(&browser, "transcript").await;

        browser
            .open(&format!("{}runs/{short_id}/attempt-2.html", studio.url))
            .await;
        browser.find(".hero .exposure", "offered and used").await;
        look_at(&browser, "attempt").await;

        browser.open(&studio.url).await;
        look_at(&browser, "runs").await;
        press(&browser, ".drift a", "skill release-notes").await;
        browser.find("tr:has(.badge.bad)", "major").await;
        browser.find(".diff .added", "Goodbye").await;
        look_at(&browser, "two-runs").await;
    }
}

mod with_browser {
    use super::*;
    use crate::studies::parts::{RULE, RULES, WITHOUT_RULE, edit, project_where, proposer};

    /// An agent that gets a case right if its rules name it.
    fn many_variants(rules_of_a: &str) -> String {
        let cases = ["case-1", "case-10", "case-2"]
            .map(|it| format!("{{ name = '{it}', vars.it = '{it}.' }}"));
        let mut eval = format!(
            "prompt = '{{it}}'\nruns = 2\ncases = [{}]\nchecks = [{{ reply = 'yes' }}]\n",
            cases.join(", ")
        );
        eval += &format!("variants.a.rules = ['{rules_of_a}']\n");
        for number in 1..=8 {
            eval += &format!(
                "variants.a-long-name-from-some-branch-{number}.rules = ['case-{number}. Or not.']\n"
            );
        }
        eval
    }

    const AGENT: &str = "grep -qsF \"$(cat)\" \"$EVALCTL_RULES\" && echo yes || echo no";

    #[tokio::test]
    async fn any_arm_can_be_the_baseline_in_every_medium() {
        let project = project_with("", &many_variants("case-1. case-10."), AGENT);
        let id = run(&project)["run_id"].as_str().unwrap().to_owned();
        project
            .evalctl(&["report", "--template", "html", "--out", "run.html"])
            .expect_exit(0);
        let compared = project
            .evalctl(&["compare", "latest", "--arms", "a", "control", "--json"])
            .json();
        let lift = format!(
            "{:+.0}",
            100.0 * compared["comparisons"][0]["lift"].as_f64().unwrap()
        );
        let (studio, folder) = (Studio::start(&project), site::build(&project));
        let browser = Browser::start().await;
        for start in [
            format!("{}runs/{id}/", studio.url),
            format!("file://{}/runs/{id}/index.html", folder.display()),
            format!("file://{}/run.html", project.root().display()),
        ] {
            browser.open(&start).await;
            look_at(&browser, "many-variants").await;
            press(&browser, ".choices a:nth-of-type(2)", "a").await;
            browser.find("h1", "Against a").await;
            browser.find(".forest-row:first-child .lift", &lift).await;
            look_at(&browser, "against").await;
            press(&browser, ".cases .change", "-100").await;
            browser.find("h1", "Side by side").await;

            // A filtered list holds while one steps through it, and on the way back.
            browser.open(&start).await;
            press(&browser, "a", "All attempts").await;
            browser
                .find("input[type=search]", "")
                .await
                .send_keys("case-1 control")
                .await
                .unwrap();
            browser.find("[data-count]", "2 of 60").await;
            press(&browser, ".listing a", "run 1").await;
            press(&browser, "a", "→").await;
            browser.find(".hero", "case-1 · run 2").await;
            press(&browser, ".trail a", "Attempts").await;
            browser.find("[data-count]", "2 of 60").await;
            browser.find("tr.arrived", "run 2").await;
        }
    }

    #[tokio::test]
    async fn changes_that_cancel_out_are_shown_and_a_filter_is_no_drift() {
        let project = project_with("", &many_variants("case-1."), AGENT);
        project.write(
            "other.eval.toml",
            "prompt = 'x'\nchecks = [{ reply = 'no' }]",
        );
        run(&project);
        project.evalctl(&["run", "a.eval.toml"]);
        let eval = many_variants("case-2.")
            .replace("vars.it = 'case-10.'", "vars.it = 'case-10, please.'");
        project.write("a.eval.toml", eval);
        run(&project);
        let studio = Studio::start(&project);
        let browser = Browser::start().await;
        browser.open(&studio.url).await;
        browser.find("tr:nth-child(2) .drift", "none").await;
        press(&browser, "tr:first-child .drift a", "").await;
        browser.find("tr:has(.badge.bad)", "case-1").await;
        browser.find("tr:has(.badge.good)", "case-2").await;
        browser
            .find(".file:has(.added):has(.removed)", "rules of a")
            .await;
        browser.find(".diff .added", "case-10, please.").await;
    }

    #[tokio::test]
    async fn an_ablation_is_the_file_and_an_improvement_its_diff() {
        let browser = Browser::start().await;
        let project = project_where("grep -qs quokka AGENTS.md", RULES, 6);
        project
            .evalctl(&["ablate", "AGENTS.md", "--budget-attempts", "48"])
            .expect_exit(0);
        let studio = Studio::start(&project);
        browser.open(&format!("{}runs/latest/", studio.url)).await;
        browser.find(".part:has(.badge.good)", RULE).await;
        look_at(&browser, "ablation").await;
        press(&browser, ".part:has(.badge.good) a", "its attempts").await;
        browser.find("[data-count]", "18 of 36").await;

        project.write("AGENTS.md", WITHOUT_RULE);
        let proposer = proposer(&project, &[edit(RULE), edit("Be kind.")]);
        project
            .evalctl(&[
                "improve",
                "AGENTS.md",
                "--budget-attempts",
                "48",
                "--proposer",
                proposer,
            ])
            .expect_exit(0);
        browser.open(&format!("{}runs/latest/", studio.url)).await;
        browser.find("h1", "Improved AGENTS.md: +100").await;
        browser.find(".diff .added", RULE).await;
        browser.find("tr:has(.badge.quiet)", "Be kind.").await;
        look_at(&browser, "improvement").await;
        site::build(&project);
    }
}
