//! What only the traffic shows: an arm was sent another's text, or not all of its own.

use super::*;
use crate::run::column;

/// It puts a copy of the rule where neither the plan nor a look at the image finds it.
const HIDE_RULE: &str = "workspace = 'app', setup = ['mkdir -p a/b/c && mv seed a/b/c/notes']";

fn with_hidden_copy(variables: &str, variants: &str, copy: &str) -> Project {
    let project = project(&format!(
        "environment = {{ {HIDE_RULE}, env = {{ {variables} }} }}\n{variants}"
    ));
    project
        .write("app/seed", copy)
        .write("status/SKILL.md", skill("Use when writing a status.", RULE));
    project
}

#[test]
fn a_baseline_that_is_sent_the_variants_text_gives_no_verdict() {
    let (loads, reads) = ("LOAD = 'a/b/c/notes'", "READ = 'a/b/c/notes'");
    for (variables, variant, told) in [
        (
            loads,
            "rules = [{ from = 'RULE.md' }]",
            "the rule `RULE.md`, which only `v` should have: its agent loaded",
        ),
        (
            reads,
            "rules = [{ from = 'RULE.md' }]",
            "the rule `RULE.md`, which only `v` should have: a tool returned",
        ),
        (reads, "skills = ['status']", "the skill `status`"),
        (
            loads,
            "files.'AGENTS.md'.from = 'RULE.md'",
            "the file `AGENTS.md`",
        ),
    ] {
        let project = with_hidden_copy(variables, &format!("variants.v.{variant}"), RULE);
        assert_withheld(&run(&project, &[]), &format!("`control` was sent {told}"));
    }
}

#[test]
fn a_baseline_that_is_offered_the_variants_server_gives_no_verdict() {
    let project = project(
        "environment.env.TOOLS = 'shell mcp__words__define'\n\
         variants.v.mcp.words = { command = 'python3', args = ['server/main.py'] }",
    );
    project.write(
        "server/main.py",
        include_str!("../harness/fixtures/mcp_server.py"),
    );
    assert_withheld(
        &run(&project, &[]),
        "`control` was sent the MCP server `words`",
    );
}

#[test]
fn only_the_comparison_with_the_leak_is_withheld() {
    let variants = "variants.plain = { prompt = '{prompt} Be quick.', env.LOAD = 'a/b/c/notes' }\n\
                    variants.v = { rules = [{ from = 'RULE.md' }], baselines = ['control', 'plain'] }";
    let record = run(&with_hidden_copy("", variants, RULE), &[]);
    let comparisons = record["comparisons"].as_array().unwrap().iter();
    let withheld: Vec<_> = comparisons
        .filter(|it| it["withheld"].is_string())
        .map(|it| [&it["baseline"], &it["variant"]])
        .collect();
    assert_eq!(withheld, [["plain", "v"]]);
}

#[test]
fn a_variant_that_still_gets_what_it_takes_away_gives_no_verdict() {
    let project = project(
        "environment = { workspace = 'app', env.LOAD = 'AGENTS.md CLAUDE.md' }\n\
         variants.without.workspace = { path = 'app', exclude = ['AGENTS.md'] }",
    );
    project
        .write("app/AGENTS.md", RULE)
        .write("app/CLAUDE.md", RULE);
    assert_withheld(
        &run(&project, &[]),
        "`without` was sent the file `AGENTS.md`",
    );
}

#[test]
fn an_older_version_in_the_baseline_is_no_leak() {
    let guide = "Keep each status file to one line, with no date and no name.\n\
                 Write it last, once all else is done, and never by hand.\n";
    let edited = format!("{guide}Its word is periwinkle.\n");
    let in_variants = "variants.old.rules = [{ from = 'old.md' }]\n\
                       variants.new = { rules = [{ from = 'new.md' }], baselines = ['old'] }";
    let in_workspace = "environment = { workspace = 'app', env.READ = 'GUIDE.md' }\n\
                        variants.new.rules = [{ from = 'new.md' }]";
    let from_setup = "environment = { workspace = 'app', setup = ['mv GUIDE.md AGENTS.md'], env.LOAD = 'AGENTS.md' }\n\
                      variants.new.rules = [{ from = 'new.md' }]";
    let as_skill = "environment.skills = ['old/status']\nvariants.new.skills = ['new/status']";
    for eval in [in_variants, in_workspace, from_setup, as_skill] {
        let project = project(eval);
        let description = "Use when writing a status.";
        project
            .write(
                "task.eval.toml",
                project
                    .read("task.eval.toml")
                    .replace("Write the", "Use the `status` skill for the"),
            )
            .write("old.md", guide)
            .write("app/GUIDE.md", guide)
            .write("new.md", &edited)
            .write("old/status/SKILL.md", skill(description, guide))
            .write("new/status/SKILL.md", skill(description, &edited));
        let record = run(&project, &[]);
        assert_sound(&record);
        assert!(
            column(&record, "outcome").ends_with(&["fail", "pass"]),
            "{eval}"
        );
    }
}

#[test]
fn a_variant_whose_rule_is_lost_or_cut_gives_no_verdict() {
    for (limit, told) in [
        (0, "rule `RULE.md` was installed, but no request offered it"),
        (RULE.len() - 20, "% of the rule `RULE.md` reached the model"),
    ] {
        let project = project(&format!(
            "variants.v = {{ rules = [{{ from = 'RULE.md' }}], env.RULES_LIMIT = '{limit}' }}"
        ));
        assert_withheld(&run(&project, &[]), told);
    }
}

#[test]
fn a_baseline_with_a_leak_is_not_reused() {
    let variant = "variants.v.rules = [{ from = 'RULE.md' }]";
    let project = with_hidden_copy("LOAD = 'a/b/c/notes'", variant, RULE);
    for _ in 0..2 {
        let record = run(&project, &["--reuse"]);
        assert_withheld(&record, "`control` was sent the rule");
        assert!(record["attempts"][0]["reused_from"].is_null());
    }
}
