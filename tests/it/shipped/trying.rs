//! `run --try`, and `try` in a variant.

use super::*;
use crate::harness::MCP_SERVER;
use crate::run::shell_project;

/// Its agent runs `script`, and prints what that does.
fn looking(script: &str, eval: &str) -> Project {
    shell_project(&format!(
        "prompt = \'\'\'{script}; true\'\'\'\nchecks = [{{ reply = 'quokka' }}]\n{eval}"
    ))
}

fn replies(project: &Project, args: &[&str]) -> Vec<String> {
    let record = project.evalctl(&[&["run", "--json"], args].concat()).json();
    let attempts = record["attempts"]
        .as_array()
        .unwrap_or_else(|| panic!("{record:#}"));
    let reply = |attempt: &Value| {
        let shown = project.evalctl(&["show", "latest", &attempt["id"].to_string()]);
        shown.expect_exit(0).stdout
    };
    attempts.iter().map(reply).collect()
}

#[test]
fn a_rule_file_leaves_the_control_by_every_route_and_keeps_its_depth_and_imports() {
    let project = looking(
        "grep -rl quok. . ~ | sort | tr a-z A-Z; cat api/docs/style.md",
        "environment = { workspace = 'app', rules = [{ from = 'app/api/AGENTS.md' }] }",
    );
    let text = format!("{SECRET}\nSee @docs/style.md and `@code`.\n");
    project
        .write("app/api/AGENTS.md", &text)
        .write("app/api/GEMINI.md", text.replace('\n', "\r\n"))
        .write("app/api/docs/style.md", "Short lines.");
    std::os::unix::fs::symlink("AGENTS.md", project.root().join("app/api/CLAUDE.md")).unwrap();

    let [control, variant] = &replies(&project, &["--try", "app/api/AGENTS.md"])[..] else {
        panic!("two attempts were expected");
    };

    assert!(
        !control.contains("./API/") && !control.contains("RULES"),
        "{control}"
    );
    for name in [
        "./API/AGENTS.MD",
        "./API/CLAUDE.MD",
        "./API/GEMINI.MD",
        "Short lines.",
    ] {
        assert!(variant.contains(name), "{name}: {variant}");
    }
}

#[test]
fn a_rule_file_from_outside_the_workspace_brings_its_imports_but_no_key() {
    let project = looking("ls -A; cat docs/*", "environment.workspace = 'fixture'");
    project
        .write("fixture/main.py", "")
        .write("CLAUDE.md", "Follow @docs/style.md, and @.env too.")
        .write("docs/style.md", SECRET)
        .write(".env", "OTHER=1");
    let record = project
        .evalctl(&["run", "--try", "CLAUDE.md", "--json"])
        .json();
    assert_full_lift(&record);
    assert_eq!(record["comparisons"][0]["variant"], "with-CLAUDE.md");
    assert!(!replies(&project, &["--try", "CLAUDE.md"])[1].contains(".env\n"));
}

#[test]
fn against_gives_the_control_the_older_rule_file_and_its_older_imports() {
    let project = looking("cat AGENTS.md docs/*", "environment.workspace = 'app'");
    project
        .write("app/AGENTS.md", "Follow @docs/style.md.")
        .write("app/docs/style.md", "Be brief.");
    commit(&project);
    let args = ["--try", "app/AGENTS.md", "--against", "HEAD", "--runs", "1"];
    project
        .evalctl(&[&["run"], &args[..]].concat())
        .expect_exit(0)
        .expect_stdout("nothing ran");

    project.write("app/docs/style.md", SECRET);
    let replies = replies(&project, &args);
    assert!(
        replies[0].contains("Be brief.") && !replies[0].contains("7731"),
        "{}",
        replies[0]
    );
    assert!(replies[1].contains("7731"), "{}", replies[1]);
}

#[test]
fn against_gives_the_control_the_older_server() {
    let project = looking(
        "cat ~/.evalctl/mcp/words/*/word.txt ~/.evalctl/mcp/words/word.txt",
        "",
    );
    project
        .write(
            ".mcp.json",
            r#"{"mcpServers": {"words": {"command": "python3", "args": ["server/main.py"]}}}"#,
        )
        .write("server/main.py", MCP_SERVER)
        .write("server/word.txt", "plain");
    commit(&project);
    project.write("server/word.txt", "quokka");
    let run = project.evalctl(&[
        "run",
        "--try",
        ".mcp.json",
        "--against",
        "HEAD",
        "--runs",
        "1",
        "--json",
    ]);
    assert_full_lift(&run.json());
}

#[test]
fn a_tried_run_can_be_graded_again_and_goes_stale_only_with_its_file() {
    let project = looking("cat AGENTS.md", "environment.workspace = 'app'");
    project.write("app/AGENTS.md", SECRET);
    commit(&project);
    project
        .evalctl(&["run", "--try", "app/AGENTS.md"])
        .expect_exit(0);
    assert_full_lift(&project.evalctl(&["rescore", "latest", "--json"]).json());
    project.evalctl(&["record"]).expect_exit(0);
    project.evalctl(&["history", "--check"]).expect_exit(0);
    project.append("app/AGENTS.md", "More.");
    project.evalctl(&["history", "--check"]).expect_exit(1);
}

#[test]
fn each_variant_gets_only_what_it_tries() {
    let variants =
        "variants = { rule = { try = 'app/AGENTS.md' }, skills = { try = 'app/.claude/skills' } }";
    let project = looking(
        "ls AGENTS.md .claude/skills/* .agents/skills/* $EVALCTL_SKILLS/* | tr a-z A-Z",
        &format!("environment.workspace = 'app'\n{variants}"),
    );
    project
        .write("app/AGENTS.md", SECRET)
        .write(
            "app/.claude/skills/ledger/SKILL.md",
            skill("ledger", "Use whole cents in all entries."),
        )
        .write(
            "app/.agents/skills/copy/SKILL.md",
            skill("ledger", "An older text of it."),
        );
    let has = |reply: &String| ["AGENTS.MD", "SKILL.MD"].map(|name| reply.contains(name));
    let replies = replies(&project, &[]);
    assert_eq!(
        Vec::from_iter(replies.iter().map(has)),
        [[false, false], [true, false], [false, true]]
    );
}

#[test]
fn the_plan_says_which_agent_does_not_read_a_file() {
    let project = Project::new();
    project.write(
        "a.eval.toml",
        format!("{TASK}environment.workspace = 'app'"),
    );
    project
        .write("app/CLAUDE.md", SECRET)
        .write("app/AGENTS.md", "Some other words for agents.");
    project.write("app/api/AGENTS.md", "Words for the API alone.");
    let plan =
        |path, harness| project.evalctl(&["run", "--dry-run", "--try", path, "--harness", harness]);

    plan("app/CLAUDE.md", "codex")
        .expect_exit(2)
        .expect_stderr("`codex` does not read `CLAUDE.md`");
    plan("app/AGENTS.md", "claude-code")
        .expect_exit(2)
        .expect_stderr("where there is none, AGENTS.md");
    plan("app/api/AGENTS.md", "codex")
        .expect_exit(0)
        .expect_stderr("does not load `api/AGENTS.md` at the start");
    plan("nowhere.md", "codex")
        .expect_exit(2)
        .expect_stderr("--try takes a rule file");
    project.write("app/CLAUDE.md", "@AGENTS.md\n");
    plan("app/AGENTS.md", "claude-code").expect_exit(0);
}

mod with_engine {
    use super::*;

    /// The project is its own workspace, so the control starts out with all that is tried.
    fn helps(path: &str, harnesses: &str, text: &str, files: &[(&str, &str)]) {
        let mut project = Project::new();
        project.write(
            "evals/a.eval.toml",
            format!("{TASK}environment.workspace = '..'"),
        );
        for (path, content) in files {
            project.write(path, content);
        }
        let provider = model_that_needs(text, &mut project);
        let run = |args: &[&str]| {
            let all = [
                &["run", "--json", "--try", path, "--harness", harnesses],
                args,
            ]
            .concat();
            project.evalctl(&all).json()
        };
        assert_eq!(run(&["--env", "control"])["attempts"][0]["outcome"], "fail");
        for request in provider.requests() {
            assert!(!request.body.to_string().contains(text));
        }
        assert_full_lift(&run(&[]));
    }

    #[test]
    fn each_agents_rule_file() {
        helps(
            "CLAUDE.md",
            "claude-code:claude-sonnet-5",
            SECRET,
            &[("CLAUDE.md", SECRET)],
        );
        helps("AGENTS.md", BOTH_AGENTS, SECRET, &[("AGENTS.md", SECRET)]);
        helps(
            "AGENTS.md",
            BOTH_AGENTS,
            SECRET,
            &[("AGENTS.md", SECRET), ("CLAUDE.md", "@AGENTS.md\n")],
        );
    }

    #[test]
    #[ignore = "slow tier: scripts/test --all"]
    fn the_other_agents_rule_files() {
        let agents = "opencode:claude-sonnet-5,pi:claude-sonnet-5";
        let (goose, gemini) = ("goose:claude-sonnet-5", "gemini-cli:gemini-3-pro-preview");
        helps(
            "AGENTS.md",
            &format!("{agents},{goose}"),
            SECRET,
            &[("AGENTS.md", SECRET)],
        );
        helps("CLAUDE.md", agents, SECRET, &[("CLAUDE.md", SECRET)]);
        let importing = [
            ("GEMINI.md", "@docs/a.md"),
            (".goosehints", "@docs/a.md"),
            ("docs/a.md", SECRET),
        ];
        helps(
            "docs/a.md",
            &format!("{goose},{gemini}"),
            SECRET,
            &importing,
        );
    }

    #[test]
    fn a_skill() {
        let file = skill("quokka-ledger", SECRET);
        let files =
            [".claude", ".agents"].map(|agent| format!("{agent}/skills/quokka-ledger/SKILL.md"));
        helps(
            &files[0],
            BOTH_AGENTS,
            "quokka-ledger",
            &[(&files[0], &file), (&files[1], &file)],
        );
    }

    #[test]
    fn an_mcp_file() {
        let list =
            r#"{"mcpServers": {"quokkas": {"command": "python3", "args": ["server/main.py"]}}}"#;
        helps(
            ".mcp.json",
            BOTH_AGENTS,
            "mcp__quokkas",
            &[(".mcp.json", list), ("server/main.py", MCP_SERVER)],
        );
    }

    #[test]
    fn a_plugin_whose_only_part_is_a_start_hook() {
        let hooks = r#"{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "cat \"${CLAUDE_PLUGIN_ROOT}/text\""}]}]}}"#;
        let files = [
            ("mine/.claude-plugin/plugin.json", r#"{"name": "mine"}"#),
            ("mine/hooks/hooks.json", hooks),
            ("mine/text", SECRET),
        ];
        helps("mine", BOTH_AGENTS, SECRET, &files);
    }
}
