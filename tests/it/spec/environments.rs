//! Workspaces, named environments, skills, MCP servers and secrets.

use evalctl_base::tree::Entry;
use evalctl_spec::{ImageSource, McpTransport, Phase};

use super::*;

#[test]
fn keys_records_and_answers_stay_out_of_the_workspace() {
    let project = project();
    for path in [
        ".env",
        "app/.env.local",
        ".evalctl/runs/x",
        ".history/x.json",
        "evals/notes.md",
        "other.eval.yaml.txt",
    ] {
        project.write(path, "");
    }
    project
        .write("app/main.py", "")
        .write("app/b.eval.yaml", "checks: [{run: x}]")
        .write("app/__pycache__/m.pyc", "");
    project
        .write("answers/fix.py", "")
        .write("answers/test.py", "")
        .write("answers/cases.csv", "name\none\n");
    project
        .write(".gitignore", "build\n*.log\n")
        .write("build/out", "")
        .write("kept.log", "")
        .write("big/data", "");
    project.git(&["init"]);
    project.git(&["add", "-f", "kept.log"]);
    project.write(
        "evals/a.eval.yaml",
        "prompt: p\ncases: ../answers/cases.csv\nenvironment: {workspace: {path: .., exclude: [big]}}\n\
         solution: {files: {a: {from: ../answers/fix.py}}}\nchecks: [{run: x, files: {t: {from: ../answers/test.py}}}]",
    );
    let workspace = &load(&project, "evals").evals[0].control.workspace;
    assert_eq!(
        paths(workspace),
        [
            ".gitignore",
            "app/main.py",
            "kept.log",
            "other.eval.yaml.txt"
        ]
    );

    project.write(
        "evals/a.eval.yaml",
        "environment: {files: {x: {from: ../.env}}}\nchecks: [{run: x}]",
    );
    assert_lines(
        &errors(&project, &["evals"]),
        &["`../.env` is never uploaded"],
    );
}

#[cfg(unix)]
#[test]
fn links_are_kept_as_links_or_refused() {
    let project = project();
    std::fs::write(project.home().join("private"), "private").unwrap();
    project.write("fixture/a", "").write(
        "a.eval.toml",
        format!("environment.workspace = \"fixture\"{CHECK}"),
    );
    std::os::unix::fs::symlink(project.home(), project.root().join("fixture/out")).unwrap();
    assert!(matches!(
        only_eval(&project).control.workspace.get("out"),
        Some(Entry::Link { .. })
    ));

    for key in [
        "workspace = \"fixture/out\"",
        "files.x.from = \"fixture/out/private\"",
        "rules.from = \"fixture/out/private\"",
    ] {
        project.write("a.eval.toml", format!("environment.{key}{CHECK}"));
        assert_lines(
            &errors(&project, &[]),
            &["is a link that leads out of the project"],
        );
    }
}

#[test]
fn lists_append_tables_merge_and_the_rest_replaces() {
    let project = project();
    project.write("fixtures/app/a", "").write("RULES.md", "Be kind.\r\n").write(
        "evalctl.toml",
        "[environments.base]\nworkspace = \"fixtures/app\"\nsetup = [\"one\"]\nenv = { A = 1, B = 1 }\nuser = \"node\"\n\
         [environments.web]\nextends = \"base\"\nsetup = [\"two\"]\nlimits = { cpus = 2 }\n\
         [environments.ruled]\nextends = \"base\"\nrules = [{ from = \"RULES.md\" }]\n",
    );
    project.write(
        "evals/a.eval.yaml",
        "environment: web\nchecks: [{run: x}]\nvariants:\n  named: ruled\n  own:\n    setup: three\n    env: {B: 2}\n    \
         user: '1000'\n    limits: {pids: 9}\n    files: {/opt/x: y, z: y}\n    secrets: {KEY: {phases: [checks], hosts: [A.test]}}",
    );
    let eval = only_eval(&project);
    let [named, own] = &eval.variants[..] else {
        panic!()
    };
    assert_eq!(named.setup, ["one", "two"]);
    assert_eq!(
        (named.rules[0].name.as_str(), named.rules[0].text.as_str()),
        ("RULES.md", "Be kind.\n")
    );
    assert_eq!(own.setup, ["one", "two", "three"]);
    assert_eq!(
        (&*own.env["A"], &*own.env["B"], own.user.as_deref()),
        ("1", "2", Some("1000"))
    );
    assert_eq!((own.limits.cpus, own.limits.pids), (Some(2.0), Some(9)));
    assert_eq!(
        [
            paths(&own.workspace),
            paths(&own.files),
            paths(&own.system_files)
        ],
        [["a"], ["z"], ["opt/x"]]
    );
    assert_eq!(
        (&own.secrets[0].phases[..], &*own.secrets[0].hosts[0]),
        (&[Phase::Checks][..], "a.test")
    );

    project.append(
        "evalctl.toml",
        "[environments.x]\nextends = \"y\"\n[environments.y]\nextends = \"x\"\n",
    );
    assert!(errors(&project, &[])[0].contains("in a circle"));
}

#[test]
fn a_build_context_follows_dockerignore() {
    let project = project();
    for path in [
        "Dockerfile",
        "app.py",
        "docs/a.md",
        "docs/keep.md",
        "deep/x.log",
        "top.log",
        ".env",
    ] {
        project.write(&format!("image/{path}"), "");
    }
    project.write(
        "image/.dockerignore",
        "# comment\r\n*.log\r\ndocs\r\n!docs/keep.md\r\nDockerfile\r\n",
    );
    project.write(
        "a.eval.toml",
        format!("environment.dockerfile = \"image\"{CHECK}"),
    );
    let ImageSource::Dockerfile(built) = only_eval(&project).control.image else {
        panic!()
    };
    assert_eq!(
        paths(&built.context),
        [
            ".dockerignore",
            "Dockerfile",
            "app.py",
            "deep/x.log",
            "docs/keep.md"
        ]
    );
}

fn with_skills(skills: &str) -> Project {
    let project = project();
    project.write(
        "a.eval.yaml",
        format!("prompt: p\nchecks: [{{run: x}}]\nvariants: {{v: {{skills: {skills}}}}}\n"),
    );
    project
}

#[test]
fn skills_come_from_a_folder_of_them_without_their_evals() {
    let project = with_skills("[{path: skills, only: [one]}, skills/group/two/SKILL.md]");
    project
        .write("skills/one/SKILL.md", skill("one"))
        .write("skills/one/evals/evals.json", "[]")
        .write("skills/one/run.sh", "");
    project
        .write(
            "skills/group/two/SKILL.md",
            skill("two").replace('\n', "\r\n"),
        )
        .write("skills/broken/SKILL.md", "");
    let skills = &only_eval(&project).variants[0].skills;
    assert_eq!(paths(&skills[0].files), ["SKILL.md", "run.sh"]);
    assert_eq!(
        (skills[1].name.as_str(), skills[1].body.as_str()),
        ("two", "The body of two.\n")
    );
}

#[test]
fn a_skill_is_refused_only_where_agents_would_skip_it() {
    let project = with_skills("[s]");
    let tolerated = [
        (
            "---\nname: s\ndescription: Use when: testing\n---\n",
            "not valid YAML",
        ),
        (
            "---\nname: other\ndescription: d\nversion: 1\n---\n",
            "differs from its folder's",
        ),
        (
            "---\nname: My Skill\ndescription: >\n  d\n---\n",
            "not a standard name",
        ),
        (
            "\u{feff}---\nname: s\ndescription: d\n---\n",
            "a clean copy is installed",
        ),
        ("---\ndescription: d\n---\n", "has no `name`"),
    ];
    for (text, warning) in tolerated {
        project.write("s/SKILL.md", text);
        assert_lines(&warnings(&project, &[]), &[warning]);
    }
    let refused = [
        ("# Title\n", "s/SKILL.md:1: this skill has no front matter"),
        ("---\nname: s\n---\n", "`description` is missing"),
        ("---\nname: [s\ndescription: d\n---\n", "not valid YAML"),
    ];
    for (text, error) in refused {
        project.write("s/SKILL.md", text);
        assert_lines(&errors(&project, &[]), &[error]);
    }
}

#[test]
fn a_control_that_holds_the_variants_skill_is_refused() {
    let controls = [
        ("{skills: [s]}", "in `skills`, at a.eval.yaml:4"),
        (
            "{workspace: fixture}",
            "in its workspace, at `.agents/skills/copy/SKILL.md`",
        ),
        (
            "{dockerfile: Dockerfile}",
            "in its build context, at `fixture/",
        ),
        (
            "{files: {/opt/s: {from: s}}}",
            "in its `files`, at `opt/s/SKILL.md`",
        ),
    ];
    for (control, place) in controls {
        let project = with_skills("[s]");
        project
            .write("s/SKILL.md", skill("s"))
            .write("Dockerfile", "FROM x");
        project.write(
            "fixture/.agents/skills/copy/SKILL.md",
            skill("s").replace("name: s", "name: copy"),
        );
        project.write(
            "a.eval.yaml",
            format!("{}environment: {control}", project.read("a.eval.yaml")),
        );
        assert_lines(
            &errors(&project, &[]),
            &[&format!("the control already holds the skill `s`, {place}")],
        );
    }
}

#[test]
fn an_mcp_server_brings_its_script_and_gets_only_declared_variables() {
    let project = project();
    project.write("server/main.js", "").write("server/lib.js", "").write(
        ".mcp.json",
        r#"{"mcpServers": {
            "docs": {"command": "node", "args": ["${CLAUDE_PLUGIN_ROOT}/server/main.js", "${MODE:-fast}"]},
            "far": {"type": "http", "url": "https://mcp.example.com/", "headers": {"Authorization": "Bearer ${TOKEN}"}}
        }}"#,
    );
    let eval = "checks: [{mcp: docs/search}]\nenvironment:\n  mcp: {from: .mcp.json, own: {command: node server/main.js}}\n";
    project.write("a.eval.yaml", eval);
    assert_lines(
        &errors(&project, &[]),
        &[".mcp.json:3: `${TOKEN}` is not set in the sandbox"],
    );

    project.write(
        "a.eval.yaml",
        format!("{eval}  secrets: {{TOKEN: {{hosts: [mcp.example.com]}}}}"),
    );
    let control = only_eval(&project).control;
    let variables = [("TOKEN".to_owned(), "placeholder".to_owned())].into();
    let resolved: Vec<_> = control
        .mcp
        .iter()
        .map(|server| server.resolved("/opt/m", &variables))
        .collect();
    assert!(
        matches!(&resolved[0], McpTransport::Stdio { args, .. } if *args == ["/opt/m/.evalctl/mcp/docs/server/main.js", "fast"])
    );
    assert!(
        matches!(&resolved[1], McpTransport::Http { headers, .. } if headers["Authorization"] == "Bearer placeholder")
    );
    assert_eq!(
        paths(&control.mcp[2].files),
        ["server/lib.js", "server/main.js"]
    );
    assert_eq!(control.allow, ["mcp.example.com"]);
}

#[test]
fn the_projects_variants_apply_where_an_eval_has_a_prompt_and_none_of_its_own() {
    let project = project();
    project.write("evalctl.toml", "[variants.shared]\nrules = [\"Be kind.\"]");
    project.write(
        "a.eval.yaml",
        "checks: [{run: x}]\nevals: [{name: a, prompt: p}, {name: b}, {name: c, prompt: p, variants: {}}]",
    );
    assert_eq!(
        load(&project, "")
            .evals
            .iter()
            .map(|eval| eval.variants.len())
            .collect::<Vec<_>>(),
        [1, 0, 0]
    );
}

#[cfg(unix)]
#[test]
fn a_link_that_would_be_lost_or_dangle_is_refused() {
    for (keys, link, target, expected) in [
        (
            "workspace = 'app'",
            "app/lib",
            "../real",
            "leads out of the workspace",
        ),
        (
            "skills = 'skills/a'",
            "skills/a/notes",
            "../../real",
            "leads out of the skill",
        ),
        (
            "skills = 'skills'",
            "skills/real",
            "../real",
            "its skill would be left out",
        ),
    ] {
        let project = project();
        project
            .write("a.eval.toml", format!("environment.{keys}{CHECK}"))
            .write("app/a", "")
            .write("real/SKILL.md", skill("real"))
            .write("skills/a/SKILL.md", skill("a"));
        std::os::unix::fs::symlink(target, project.root().join(link)).unwrap();
        assert_lines(&errors(&project, &[]), &[expected]);
    }
}
