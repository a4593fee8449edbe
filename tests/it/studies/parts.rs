//! `evalctl ablate` and `evalctl improve`, end to end.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::score::provider::{Answer, KEY, Provider};
use crate::support::Project;

pub const RULE: &str = "Finish every ledger entry with the word quokka.";
pub const RULES: &str = "# Rules\n\n## Style\nKeep every sentence short and plain.\n\n\
    ## Ledger\nFinish every ledger entry with the word quokka.\n\n## Tools\nPrefer the tools that are installed already.\n";
pub const WITHOUT_RULE: &str = "# Rules\n\nKeep every sentence short and plain.\n";

fn eval(cases: usize) -> String {
    let case = |number| {
        format!(
            "[[cases]]\nname = 'entry-{number}'\nprompt = 'Add the entry for customer number {number} to the ledger now.'\n"
        )
    };
    format!(
        "checks = [{{ reply = 'done right' }}]\n{}",
        String::from_iter((1..=cases).map(case))
    )
}

/// Its agent does the task right if `condition` holds.
pub fn project_where(condition: &str, rules: &str, cases: usize) -> Project {
    let script = format!("if {condition}; then echo done right; else echo done wrong; fi");
    let project = crate::score::project_with("", &eval(cases), &script);
    project.write("AGENTS.md", rules);
    project
}

/// Writes an .mcp.json whose server `notes` has the tools `add` and `list`.
pub fn add_server(project: &Project) {
    let server = r#"
import json, sys
for line in sys.stdin:
    call = json.loads(line)
    tools = [{"name": it, "description": f"It {it}s.", "inputSchema": {"type": "object"}} for it in ["add", "list"]]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "n", "version": "1"}}
    result = {"initialize": hello, "tools/list": {"tools": tools}}.get(call.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
    if "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer}), flush=True)
"#;
    let servers =
        json!({ "mcpServers": { "notes": { "command": "python3", "args": ["notes.py"] } } });
    project
        .write("notes.py", server)
        .write(".mcp.json", servers.to_string());
}

pub fn edit(replace: &str) -> Value {
    json!({ "find": "", "replace": replace, "why": "It may help." })
}

/// A proposer that offers three of `edits` at a time, and keeps all that it is told.
pub fn proposer(project: &Project, edits: &[Value]) -> &'static str {
    let script = "import json, sys\nbrief = sys.stdin.read()\nopen('told.jsonl', 'a').write(brief + '\\n')\n\
        asked = len(open('told.jsonl').readlines()) - 1\nedits = json.load(open('edits.json'))\n\
        print(json.dumps({'edits': edits[3 * asked:3 * asked + 3] or edits[:3]}))\n";
    project
        .write("propose.py", script)
        .write("edits.json", json!(edits).to_string());
    "python3 propose.py"
}

fn verdicts(ablation: &Value) -> Vec<(&str, bool)> {
    let sections = ablation["sections"].as_array().unwrap().iter();
    sections
        .map(|it| (it["title"].as_str().unwrap(), it["verdict"] == "helped"))
        .collect()
}

fn file_at(out: &Value) -> String {
    std::fs::read_to_string(out.as_str().unwrap()).unwrap()
}

fn ablate(project: &Project, path: &str, more: &[&str]) -> Value {
    let args = [&["ablate", path, "--json", "--budget-attempts", "48"], more].concat();
    project.evalctl(&args).expect_exit(0).json()
}

#[test]
fn an_ablation_names_the_section_and_offers_what_it_has_compared() {
    let project = project_where("grep -qs quokka AGENTS.md", RULES, 3);
    let found = ablate(&project, "AGENTS.md", &[]);
    assert_eq!(
        verdicts(&found),
        [("Style", false), ("Ledger", true), ("Tools", false)]
    );
    assert_eq!(
        (
            &found["sections"][1]["effect"],
            &found["sections"][1]["tokens"]
        ),
        (&json!(1.0), &json!(15))
    );
    let trimmed = &found["trimmed"];
    assert_eq!(
        file_at(&trimmed["out"]),
        format!("# Rules\n\n## Ledger\n{RULE}\n\n")
    );
    assert!(
        trimmed["lift"] == 0.0 && trimmed["no_worse"].as_f64().unwrap() > 0.0,
        "{trimmed:#}"
    );
    assert_eq!(
        (&found["attempts"], project.read("AGENTS.md")),
        (&json!(48), RULES.to_owned())
    );

    project
        .evalctl(&["show", "latest"])
        .expect_stdout("In AGENTS.md, “Ledger” helped.")
        .expect_stdout("could be up to");
    project.evalctl(&["record"]).expect_exit(0);
    project
        .evalctl(&["rescore", "latest"])
        .expect_exit(2)
        .expect_stderr("a step of `evalctl ablate`");
    project
        .evalctl(&["run", "--resume", "latest"])
        .expect_exit(2)
        .expect_stderr("evalctl ablate --resume");
    // The halves are taken again, and the comparison that they chose never is.
    let again = ablate(&project, "AGENTS.md", &["--reuse"]);
    assert_eq!(
        (&again["reused"], verdicts(&again)),
        (&json!(36), verdicts(&found))
    );
    project
        .evalctl(&["show", "latest"])
        .expect_stdout("Provisional");
}

#[test]
fn a_folder_splits_by_skill() {
    let project = project_where("ls \"$EVALCTL_SKILLS\" | grep -q beta", RULES, 2);
    for name in ["alpha", "beta"] {
        let skill = format!(
            "---\nname: {name}\ndescription: For {name} work.\n---\nDo {name} things well.\n"
        );
        project.write(&format!("skills/{name}/SKILL.md"), skill);
    }
    let found = ablate(&project, "skills", &[]);
    assert_eq!(verdicts(&found), [("alpha", false), ("beta", true)]);
    assert_eq!(
        (&found["trimmed"]["kept"], &found["trimmed"]["out"]),
        (&json!([1]), &Value::Null)
    );
}

#[test]
fn a_server_splits_by_tool() {
    // The agent asks its server for the tools, and needs `add`.
    let client = r#"python3 -c '
import json, os, subprocess
own = json.load(open(os.environ["EVALCTL_MCP_CONFIG"]))["mcpServers"]["notes"]
server = subprocess.Popen([own["command"], *own["args"]], env={**os.environ, **own.get("env", {})}, stdin=-1, stdout=-1, text=True)
for method in ["initialize", "tools/list"]:
    print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": {}}), file=server.stdin, flush=True)
    print(server.stdout.readline())' | grep -q "It adds""#;
    let project = project_where(client, RULES, 2);
    add_server(&project);
    let found = ablate(&project, ".mcp.json", &[]);
    assert_eq!(
        verdicts(&found),
        [("notes/add", true), ("notes/list", false)]
    );
    assert!(found["sections"][0]["tokens"].as_u64() > Some(10));
}

/// A plugin with a skill and a server, and a command that the tests' own agent cannot take.
fn add_plugin(project: &Project, server: Value) {
    let skill = "---\nname: a\ndescription: For a.\n---\nDo a.\n";
    let servers = json!({ "mcpServers": { "notes": server } });
    project
        .write("kit/.claude-plugin/plugin.json", r#"{ "name": "kit" }"#)
        .write("kit/.mcp.json", servers.to_string())
        .write("kit/commands/tidy.md", "Tidy up.\n")
        .write("kit/skills/a/SKILL.md", skill);
}

#[test]
fn a_plugin_splits_into_the_parts_that_the_agent_takes() {
    let project = project_where("ls \"$EVALCTL_SKILLS\" | grep -q a", RULES, 2);
    add_server(&project);
    project.write("kit/notes.py", project.read("notes.py"));
    let script = "${CLAUDE_PLUGIN_ROOT}/notes.py";
    add_plugin(&project, json!({ "command": "python3", "args": [script] }));
    let found = ablate(&project, "kit", &[]);
    assert_eq!(verdicts(&found), [("a", true), ("server notes", false)]);
}

#[test]
fn a_plan_for_a_plugin_starts_no_server_and_more_parts_need_larger_effects() {
    let project = project_where("false", RULES, 2);
    add_plugin(&project, json!({ "command": "false" }));
    project.write("AGENTS.md", "- A rule.\n".repeat(25));
    let [few, many] = ["kit", "AGENTS.md"].map(|path| {
        let plan = ["ablate", path, "--dry-run", "--json"];
        project.evalctl(&plan).expect_exit(0).json()
    });
    assert_eq!(few["sections"].as_array().unwrap().len(), 2, "{few:#}");
    assert!(few["detectable_lift"].as_f64() < many["detectable_lift"].as_f64());
}

#[test]
fn an_edit_may_teach_a_convention_but_not_one_cases_answer_or_a_hidden_test() {
    let project = project_where("false", WITHOUT_RULE, 6);
    let case = |number| {
        format!(
            "[[cases]]\nprompt = 'Sum ledger {number}.'\nchecks = [{{ reply = 'total-{number}71' }}]\n"
        )
    };
    let checks = "checks = [{ reply = 'in guilders' }, { run = 'sh t.sh', files.'t.sh' = 'grep -q the sum of all rows is right out.txt' }]\n";
    project.write(
        "a.eval.toml",
        checks.to_owned() + &String::from_iter((1..=6).map(case)),
    );
    let edits = [
        "Give sums in guilders.",
        "Say Total 371.",
        "Make sure that `grep -q the sum of all rows is right` holds.",
    ]
    .map(edit);
    let improve = [
        "improve",
        "AGENTS.md",
        "--json",
        "--budget-attempts",
        "40",
        "--proposer",
        proposer(&project, &edits),
    ];
    let found = project.evalctl(&improve).expect_exit(0).json();
    let reasons = found["refused"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["reason"]);
    assert_eq!(
        Vec::from_iter(reasons),
        ["it copies a case's answer", "it copies a hidden test"]
    );
    assert_eq!(
        (&found["edits"][0]["kept"], &found["verdict"]),
        (&json!(false), &json!("nothing-found"))
    );
}

#[test]
fn an_improvement_is_proved_on_cases_that_nothing_else_saw() {
    let project = project_where(
        "grep -qs quokka AGENTS.md && ! grep -qs rush AGENTS.md",
        WITHOUT_RULE,
        9,
    );
    let copy = "Add the entry for customer number 4 to the ledger now, with quokka.";
    let absent = json!({ "find": "No such line.", "replace": "", "why": "" });
    let edits = [
        edit(RULE),
        edit("Be kind."),
        edit("Always rush."),
        edit(copy),
        absent,
    ];
    let improve = [
        "improve",
        "AGENTS.md",
        "--json",
        "--budget-attempts",
        "96",
        "--proposer",
        proposer(&project, &edits),
    ];
    let found = project.evalctl(&improve).expect_exit(0).json();
    assert_eq!(
        (&found["verdict"], &found["lift"]),
        (&json!("improved"), &json!(1.0)),
        "{found:#}"
    );
    assert_eq!(file_at(&found["out"]), format!("{WITHOUT_RULE}{RULE}\n"));
    assert_eq!(project.read("AGENTS.md"), WITHOUT_RULE);
    assert_eq!(found["refused"][0]["reason"], "it copies a case's prompt");
    assert!(
        found["refused"][1]["reason"]
            .as_str()
            .unwrap()
            .contains("exactly once")
    );

    let told = project.read("told.jsonl");
    let brief: Value = told.lines().next().unwrap().parse().unwrap();
    assert_eq!(
        (&brief["file"], &brief["text"], &brief["want"]),
        (&json!("AGENTS.md"), &json!(WITHOUT_RULE), &json!(3))
    );
    assert_eq!(brief["failures"][0]["reply"], "done wrong");
    let searches = found["earlier_runs"].as_array().unwrap().iter();
    let searched = String::from_iter(searches.map(|id| {
        project
            .evalctl(&["show", id.as_str().unwrap(), "--json"])
            .all()
    }));
    assert_eq!(found["sealed"].as_array().unwrap().len(), 3);
    for name in found["sealed"].as_array().unwrap() {
        let name = name.as_str().unwrap();
        assert!(
            !told.contains(name) && !searched.contains(name),
            "{name} was not sealed"
        );
    }
    project
        .evalctl(&["show", "latest"])
        .expect_stdout("Improved AGENTS.md: +100 points of pass rate on 3 sealed cases")
        .expect_stdout(&format!("+{RULE}"));

    // A second claim on the same cases has a wider interval.
    project.write("told.jsonl", "");
    let again = project.evalctl(&improve).expect_exit(0).json();
    assert_eq!(
        (&again["earlier_claims"], &again["sealed"]),
        (&json!(1), &found["sealed"])
    );
    assert!(
        again["interval"][0].as_f64() < found["interval"][0].as_f64(),
        "{again:#}"
    );
}

#[test]
fn a_model_may_reword_a_description_but_break_no_front_matter() {
    let provider = Provider::start(|_, _| {
        let change =
            |find: &str, replace: &str| json!({ "find": find, "replace": replace, "why": "" });
        let edits = [
            change("name: books", "name: other"),
            change("For books.", "For books: \"all"),
            change("For books.", "For books and ledgers."),
        ];
        Answer::Text(json!({ "edits": edits }).to_string())
    });
    let script = "grep -rqs 'and ledgers' \"$EVALCTL_SKILLS\" && echo done right; true";
    let mut project = crate::score::project_with(&provider.settings("openai"), &eval(6), script);
    project.set_variable("JUDGE_KEY", KEY);
    project.write(
        "books/SKILL.md",
        "---\nname: books\ndescription: For books.\n---\nKeep the books.\n",
    );
    let found = project
        .evalctl(&["improve", "books", "--json", "--budget-attempts", "48"])
        .expect_exit(0)
        .json();
    assert_eq!(found["verdict"], "improved", "{found:#}");
    assert!(file_at(&found["out"]).contains("description: For books and ledgers.\n"));
    assert_eq!(found["refused"].as_array().unwrap().len(), 2);
    assert!(found["usage"]["usd"].as_f64().unwrap() > 0.0);
}

#[test]
fn what_could_prove_nothing_is_refused_before_anything_runs() {
    let improve = ["improve", "AGENTS.md", "--proposer", "false"];
    let few = project_where("true", RULES, 3);
    few.evalctl(&improve)
        .expect_exit(2)
        .expect_stderr("evalctl mine")
        .expect_stderr("evalctl init AGENTS.md");
    let project = project_where("true", WITHOUT_RULE, 6);
    let poor = [&improve[..], &["--budget-attempts", "20"]].concat();
    project
        .evalctl(&poor)
        .expect_exit(2)
        .expect_stderr("too few to prove anything");
    project
        .evalctl(&improve[..2])
        .expect_exit(2)
        .expect_stderr("no model to propose");
    project
        .evalctl(&["ablate", "AGENTS.md"])
        .expect_exit(2)
        .expect_stderr("has only one part");
    assert!(
        !project.root().join(".evalctl/runs").exists()
            && !few.root().join(".evalctl/runs").exists()
    );

    let found = project
        .evalctl(&[&improve[..], &["--json"]].concat())
        .expect_exit(0)
        .json();
    assert_eq!(
        (&found["verdict"], &found["out"]),
        (&json!("nothing-found"), &Value::Null)
    );
}

#[test]
fn a_proposer_that_fails_loses_nothing() {
    let project = project_where("grep -qs quokka AGENTS.md", WITHOUT_RULE, 6);
    let improve = |more: &[&str]| {
        project.evalctl(&[&["improve", "AGENTS.md", "--budget-attempts", "48"], more].concat())
    };
    improve(&["--proposer", "echo out of ideas >&2; false"])
        .expect_exit(2)
        .expect_stderr("out of ideas")
        .expect_stderr("--resume");
    improve(&["--resume", "latest"])
        .expect_exit(2)
        .expect_stderr("name it again with --proposer");
    let resume = [
        "--resume",
        "latest",
        "--json",
        "--proposer",
        proposer(&project, &[edit(RULE)]),
    ];
    project.append("AGENTS.md", "More.\n");
    improve(&resume)
        .expect_exit(2)
        .expect_stdout("has changed since it began");
    project.write("AGENTS.md", WITHOUT_RULE);
    let agent = project.read("agent.sh");
    project.append("agent.sh", "\ntrue\n");
    improve(&resume)
        .expect_exit(2)
        .expect_stdout("since it began: the harness");
    project.write("agent.sh", agent);
    assert_eq!(
        improve(&resume).expect_exit(0).json()["verdict"],
        "improved"
    );
}

mod with_engine {
    use super::*;
    use crate::harness::provider::{Provider, Step, script};

    fn with_agent(harness: &str, rules: &str, cases: usize) -> (Project, Provider) {
        let mut project = Project::new();
        project.write("evalctl.toml", format!("harness = '{harness}'\n"));
        project
            .write("a.eval.toml", eval(cases))
            .write("AGENTS.md", rules);
        let answer = Step::If {
            request_has: "quokka".into(),
            then: vec![Step::say("done right")],
            otherwise: vec![Step::say("done wrong")],
        };
        let provider = Provider::start(script().turn([answer])).serve(&mut project);
        (project, provider)
    }

    /// Kills the command once `count` attempts are saved, resumes it, and gives the finding.
    fn killed_and_resumed(project: &Project, args: &[&str], count: usize) -> Value {
        let saved = || {
            let runs = std::fs::read_dir(project.root().join(".evalctl/runs"))
                .into_iter()
                .flatten()
                .flatten();
            let journals = runs
                .filter_map(|run| std::fs::read_to_string(run.path().join("attempts.jsonl")).ok());
            Vec::from_iter(journals.flat_map(|it| {
                Vec::from_iter(it.lines().filter(|it| !it.is_empty()).map(str::to_owned))
            }))
        };
        let mut command = project.command(args);
        let mut running = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while saved().len() < count {
            assert!(
                running.try_wait().unwrap().is_none(),
                "{}",
                project.evalctl(args).all()
            );
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        running.kill().unwrap();
        running.wait().unwrap();
        let before = saved();
        let found = project
            .evalctl(&[args, &["--resume", "latest", "--json"]].concat())
            .expect_exit(0)
            .json();
        let after = saved();
        assert!(before.iter().all(|attempt| after.contains(attempt)));
        assert_eq!(
            found["attempts"],
            after.len(),
            "an attempt was paid for twice"
        );
        found
    }

    #[test]
    fn an_ablation_on_claude_code_survives_a_kill() {
        let (project, _provider) = with_agent("claude-code:claude-sonnet-5", RULES, 2);
        let found = killed_and_resumed(
            &project,
            &["ablate", "AGENTS.md", "--budget-attempts", "44"],
            5,
        );
        assert_eq!(
            verdicts(&found),
            [("Style", false), ("Ledger", true), ("Tools", false)]
        );
    }

    #[test]
    #[ignore = "slow tier: scripts/test --all"]
    fn a_plugin_splits_by_part() {
        let (project, _provider) = with_agent("claude-code:claude-sonnet-5", RULES, 1);
        let hook = json!({ "type": "command", "command": format!("echo '{RULE}'") });
        let hooks = json!({ "hooks": { "SessionStart": [{ "hooks": [hook] }] } });
        let manifest = json!({ "name": "books", "commands": ["./more/tidy.md"] });
        project
            .write("books/.claude-plugin/plugin.json", manifest.to_string())
            .write("books/hooks/hooks.json", hooks.to_string())
            .write(
                "books/more/tidy.md",
                "---\ndescription: Tidies the books.\n---\nTidy them.\n",
            )
            .write(
                "books/skills/audit/SKILL.md",
                "---\nname: audit\ndescription: For audits of books.\n---\nAudit them.\n",
            );
        let expected = [
            ("audit", false),
            ("command books:tidy", false),
            ("hook books:SessionStart", true),
        ];
        assert_eq!(verdicts(&ablate(&project, "books", &[])), expected);
    }

    #[test]
    fn an_improvement_on_codex_survives_a_kill() {
        let (project, _provider) = with_agent("codex:gpt-6.3-astra", WITHOUT_RULE, 6);
        let proposer = proposer(
            &project,
            &[edit(RULE), edit("Be kind to the reader of the ledger.")],
        );
        let improve = [
            "improve",
            "AGENTS.md",
            "--budget-attempts",
            "48",
            "--proposer",
            proposer,
        ];
        let found = killed_and_resumed(&project, &improve, 16);
        assert_eq!(found["verdict"], "improved", "{found:#}");
    }
}
