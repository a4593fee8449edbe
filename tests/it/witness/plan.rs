//! What both arms would have is refused before anything is spent.

use super::*;
use crate::run::column;

const WITH_RULE: &str = "variants.v.rules = [{ from = 'RULE.md' }]";
const WITH_SERVER: &str = "variants.v.mcp.rates = { command = 'npx', args = ['rates-server'] }";

#[test]
fn a_baseline_whose_files_hold_what_the_variant_adds_is_refused() {
    let rewrapped = format!(
        "Read this first.\r\n\r\n{}",
        RULE.replace(", as", ",\n  as")
    );
    let as_skill = skill("Use when writing a status.", RULE);
    let listed = r#"{ "mcpServers": { "rates": { "command": "rates" } } }"#;
    let renamed = "[mcp_servers.money]\ncommand = 'npx'\nargs = ['rates-server']";
    let with_file = "variants.v.files.'AGENTS.md'.from = 'RULE.md'";
    for (variant, path, content, what) in [
        (WITH_RULE, "AGENTS.md", RULE, "the rule `RULE.md`"),
        (
            WITH_RULE,
            "docs/imported.txt",
            &rewrapped,
            "the rule `RULE.md`",
        ),
        (
            "variants.v.skills = ['status']",
            "CLAUDE.md",
            RULE,
            "the skill `status`",
        ),
        (WITH_SERVER, ".mcp.json", listed, "the MCP server `rates`"),
        (
            WITH_SERVER,
            ".codex/config.toml",
            renamed,
            "the MCP server `rates`",
        ),
        (with_file, "AGENTS.md", RULE, "the file `AGENTS.md`"),
    ] {
        let project = project(&format!("environment.workspace = 'app'\n{variant}"));
        project
            .write(&format!("app/{path}"), content)
            .write("status/SKILL.md", &as_skill);
        for command in ["run", "validate"] {
            let told = project.evalctl(&[command]).expect_exit(2).all();
            assert!(
                told.contains(&format!("`control` already holds {what} of `v`")),
                "{told}"
            );
            assert!(
                told.contains(&format!("`exclude = [\"{path}\"]`")),
                "{told}"
            );
        }
        assert!(!project.root().join(".evalctl/runs").exists());
    }
}

#[test]
fn the_copy_may_be_in_a_rule_a_case_or_another_variant() {
    let in_case = "cases = [{ name = 'one', files.'NOTES.md'.from = 'RULE.md' }]";
    let copy = "files.'/etc/notes'.from = 'RULE.md'";
    let in_variant =
        format!("variants.old.{copy}\nvariants.v.{copy}\nvariants.v.baselines = ['old']");
    for (eval, told) in [
        (
            "environment.rules = [{ from = 'RULE.md' }]",
            "in its rule `RULE.md`",
        ),
        (in_case, "at `NOTES.md` in case `one`"),
        (
            &in_variant,
            "`old` already holds the rule `RULE.md` of `v`, at `/etc/notes`",
        ),
    ] {
        project(&format!("{eval}\n{WITH_RULE}"))
            .evalctl(&["run", "--dry-run"])
            .expect_exit(2)
            .expect_stderr(told);
    }
}

#[test]
fn a_copy_that_is_taken_out_leaves_the_true_effect() {
    for environment in [
        "workspace = { path = 'app', exclude = ['AGENTS.md'] }",
        "workspace = 'app'\nenvironment.setup = ['rm AGENTS.md']",
        "workspace = 'app'\nenvironment.files.'AGENTS.md' = 'Nothing.'",
    ] {
        let project = project(&format!(
            "environment.env.LOAD = 'AGENTS.md'\nenvironment.{environment}\n{WITH_RULE}"
        ));
        project.write("app/AGENTS.md", RULE);
        let record = run(&project, &[]);
        assert_sound(&record);
        assert_eq!(column(&record, "outcome"), ["fail", "pass"]);
    }
}

#[test]
fn a_copy_that_setup_makes_is_found_before_any_agent_runs() {
    let server = r#"echo "{\"mcpServers\": {\"rates\": {\"command\": \"rates\"}}}" > .mcp.json"#;
    for (setup, variant, told) in [
        ("cp seed CLAUDE.md", WITH_RULE, "holds the rule `RULE.md`"),
        (server, WITH_SERVER, "holds the MCP server `rates`"),
    ] {
        let project = project(&format!(
            "environment = {{ workspace = 'app', setup = ['{setup}'] }}\n{variant}"
        ));
        project.write("app/seed", RULE);
        let record = run(&project, &[]);
        assert_eq!(column(&record, "cause"), ["setup", "setup"]);
        assert!(column(&record, "reason")[0].contains(told), "{record:#}");
    }
}
