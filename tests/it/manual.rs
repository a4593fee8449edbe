//! The manual: its commands work as they are printed, its links lead somewhere, and its list of
//! commands is the real one.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use crate::support::{Project, repo_path};

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The names that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase();
        title
            .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
            .replace(' ', "-")
    };
    page.lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_to_every_page() {
    let docs = walkdir::WalkDir::new(repo_path("docs"))
        .into_iter()
        .map(|it| it.unwrap().into_path());
    let docs = Vec::from_iter(docs.filter(|path| path.extension().is_some_and(|it| it == "md")));
    let mut broken = Vec::new();
    for page in docs
        .iter()
        .cloned()
        .chain(["README.md", "CHANGELOG.md"].map(repo_path))
    {
        for rest in read(&page).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let holds = || {
                target.exists()
                    && (anchor.is_empty() || anchors(&read(&target)).contains(&anchor.to_owned()))
            };
            if !link.contains("://") && !holds() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, Vec::<String>::new());
    let readme = read(&repo_path("README.md"));
    for page in docs {
        let name = page
            .strip_prefix(repo_path(""))
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        assert!(readme.contains(&format!("]({name})")), "{name}");
    }
}

/// A flag that an earlier command has too is only named.
fn flag_list(arguments: &Value, seen: &mut HashSet<String>) -> String {
    let (mut lines, mut repeated) = (String::new(), Vec::new());
    for argument in arguments.as_array().unwrap() {
        let [name, about] = ["name", "about"].map(|key| argument[key].as_str().unwrap());
        if name.starts_with("--") && !seen.insert(argument.to_string()) {
            repeated.push(format!("`{name}`"));
            continue;
        }
        let choices = argument["choices"]
            .as_array()
            .map(|all| Vec::from_iter(all.iter().filter_map(Value::as_str)).join("|"));
        let usage = match choices.as_deref().or(argument["value"].as_str()) {
            Some(value) if name.starts_with("--") => format!("{name} {value}"),
            value => value.unwrap_or(name).to_owned(),
        };
        let default = argument["default"]
            .as_str()
            .map(|it| format!(" [default: {it}]"));
        lines += &format!("- `{usage}`: {about}{}\n", default.unwrap_or_default());
    }
    if !repeated.is_empty() {
        lines += &format!("- As above: {}\n", repeated.join(", "));
    }
    lines
}

#[test]
fn the_page_of_commands_is_made_from_the_real_ones() {
    let help = Project::new()
        .evalctl(&["ai-help", "--json"])
        .expect_exit(0)
        .json();
    let mut seen = HashSet::new();
    let mut page = String::from(
        "# Commands\n\nThis page is generated from the program. `evalctl ai-help` prints it with every key of every file, and\n\
         [`schemas/`](../schemas) has those keys for editors. Every command takes:\n\n",
    );
    page += &flag_list(&help["global_options"], &mut seen);
    for command in help["commands"].as_array().unwrap() {
        let [name, about] = ["name", "about"].map(|key| command[key].as_str().unwrap());
        let example = command["example"].as_str().map(|it| format!(": `{it}`"));
        let flags = flag_list(&command["arguments"], &mut seen);
        page += format!(
            "\n## {name}\n\n{about}{}\n\n{flags}",
            example.unwrap_or_default()
        )
        .trim_end();
        page.push('\n');
    }
    let path = repo_path("docs/commands.md");
    if std::env::var("INSTA_UPDATE").is_ok_and(|it| it == "always") {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        read(&path) == page,
        "run this test with INSTA_UPDATE=always"
    );
}

mod with_engine {
    use std::os::unix::fs::PermissionsExt;

    use serde_json::json;

    use super::*;
    use crate::harness::provider::{KEY, KEYS, Provider, Script, Step, script};
    use crate::studies::mine::{commit, node_test, repository};

    /// Runs a page's `sh` blocks in an empty folder, with the real agents, and gives all that they print.
    fn follow(page: &str, model: Script, origin: Option<&Project>) -> String {
        let text = read(&repo_path(page));
        let blocks = text
            .split("```sh\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap());
        let mut project = Project::new();
        let provider = Provider::start(model);
        let home = project.home();
        std::fs::write(home.join("providers.toml"), provider.config()).unwrap();
        // Before a command that calls a model, this points the project's providers at the scripted one.
        let shim = format!(
            "#!/bin/sh\ncase $1 in run | ablate | improve)\n\
             grep -qs providers evalctl.toml || cat ~/providers.toml >> evalctl.toml\nesac\n\
             exec {} \"$@\"\n",
            env!("CARGO_BIN_EXE_evalctl")
        );
        std::fs::create_dir(home.join("bin")).unwrap();
        std::fs::write(home.join("bin/evalctl"), shim).unwrap();
        std::fs::set_permissions(
            home.join("bin/evalctl"),
            std::fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        let path = format!(
            "{}:{}",
            home.join("bin").display(),
            std::env::var("PATH").unwrap()
        );
        project.set_variable("PATH", &path);
        for (_, variable) in KEYS {
            project.set_variable(variable, KEY);
        }
        let mut settings = "[user]\nname = evalctl tests\nemail = tests@example.com\n".to_owned();
        if let Some(origin) = origin {
            let cloned = text
                .split("git clone ")
                .nth(1)
                .unwrap()
                .lines()
                .next()
                .unwrap();
            settings += &format!(
                "[url \"{}\"]\ninsteadOf = {cloned}\n",
                origin.root().display()
            );
        }
        std::fs::write(home.join(".gitconfig"), settings).unwrap();

        let commands = format!("exec 2>&1\nset -ev\n{}", String::from_iter(blocks));
        let output = project
            .program("sh")
            .args(["-c", &commands])
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        println!("{printed}");
        assert!(output.status.success(), "{page} failed");
        printed
    }

    #[test]
    fn the_tutorial_leads_from_a_clone_to_a_committed_verdict() {
        let package = r#"{"name": "sums", "scripts": {"test": "node --test"}}"#;
        let origin = repository(&[
            ("package.json", package),
            ("sums.js", "exports.zero = 0;\n"),
        ]);
        let mut source = "exports.zero = 0;\n".to_owned();
        for (name, value) in [("unit", 1), ("pair", 2), ("triple", 3)] {
            source += &format!("exports.{name} = {value};\n");
            let test = node_test(
                "sums.js",
                &format!("has a {name}"),
                &format!("it.{name} === {value}"),
            );
            commit(
                &origin,
                &format!("There is no {name}"),
                &[
                    ("sums.js", &source),
                    (&format!("test/{name}.test.js"), &test),
                ],
            );
        }
        let work = Step::If {
            request_has: "reproduce the problem in a test".into(),
            then: vec![Step::shell(format!("printf '{source}' > sums.js"))],
            otherwise: Vec::new(),
        };
        let printed = follow("docs/tutorial.md", script().turn([work]), Some(&origin));
        for words in [
            "3 tasks among 4 commits",
            "In rehearsal, 6 of 6",
            "with-AGENTS.md helped",
            "rule AGENTS.md: offered 1 of 1",
            "Measure whether AGENTS.md helps",
        ] {
            assert!(printed.contains(words), "{words}");
        }
    }

    /// It greets in the house style only if it has been told how, and plays the proposer too.
    fn greeter() -> Script {
        let branch = |text: &str, then, otherwise| Step::If {
            request_has: text.into(),
            then: vec![then],
            otherwise: vec![otherwise],
        };
        let write = |words: &str| Step::shell(format!("echo 'echo \"{words}\"' > greet.sh"));
        let greet = branch(
            "Ahoy, NAME",
            write("Ahoy, $1! Welcome aboard."),
            write("Hello, $1."),
        );
        let edits = json!({ "edits": [{ "find": "", "replace": "Greet with: Ahoy, NAME!", "why": "The house style." }] });
        let time = Step::Mcp {
            server: "time".into(),
            tool: "get_current_time".into(),
            arguments: json!({ "timezone": "Asia/Tokyo" }),
        };
        let search = json!({ "query": "select:mcp__time__get_current_time" });
        let greet_or_call = Step::If {
            request_has: "Tokyo office".into(),
            then: vec![Step::call("ToolSearch", search), time],
            otherwise: vec![greet],
        };
        let step = branch(
            "You improve a file",
            Step::say(edits.to_string()),
            greet_or_call,
        );
        script().skill("house-greeting").turn([step])
    }

    macro_rules! guides {
        ($($name:ident: $page:literal says $words:expr;)*) => {$(
            #[test]
            #[ignore = "slow tier: scripts/test --all"]
            fn $name() {
                let printed = follow(concat!("docs/guides/", $page), greeter(), None);
                for words in $words {
                    assert!(printed.contains(words), "{words}");
                }
            }
        )*};
    }

    guides! {
        a_skill: "skill.md" says ["with-skill helped"];
        a_rule_file: "rule-file.md" says ["with-AGENTS.md on all harnesses helped", "rule AGENTS.md: offered 6 of 6"];
        an_mcp_server: "mcp-server.md" says ["get_current_time: 5 calls"];
        a_plugin: "plugin.md" says ["with-greeter helped"];
        models: "models.md" says ["claude-haiku-4-5 helped", "chosen after the fact"];
        pull_requests: "pull-requests.md" says ["The change broke 1 case", "exited with 1"];
        trimming_and_improving: "improve.md" says ["“Greetings” helped", "Improved AGENTS.md"];
        a_benchmark: "benchmark.md" says ["1 of 1 attempt passed"];
        a_test_suite: "test-suite.md" says ["1 passed", "exited with 1"];
    }
}
