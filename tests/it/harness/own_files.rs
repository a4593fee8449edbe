//! Harness files in a user's project, which need no recompiling.

use serde_json::json;

use super::Ran;
use crate::support::Project;

const FILE: &str = r#"
version = "7"

[install]
files = ["parrot.sh"]
script = 'echo "$version" > installed'
probe = ["test", "-f", "{{ dir }}/installed"]

[run]
command = ["sh", "{{ dir }}/parrot.sh", "{{ dir }}", "{{ session }}"]

[home]
rules = ".parrot/RULES"

[transcript]
filter = '''
if .ran then {type: "tool_call", id: "1", name: "shell", command: .ran}, {type: "session", id: "perch"}
elif .said then {type: "done", text: .said}
else raw end
'''
"#;

/// It prints a banner and an unknown event, and lingers after its final message.
const PARROT: &str = r#"
echo 'Parrot starting'
echo '{"mood": "fine"}'
echo '{"ran": "ls"}'
echo "{\"said\": \"$(cat) $(cat ~/.parrot/RULES) $(cat "$1/installed") $2\"}"
[ -z "$2" ] || exec sleep 600
"#;

fn project(file: &str) -> Project {
    let project = Project::new();
    let eval = r#"
        harness = "parrot"
        environment.rules = ["Squawk."]
        turns = [{ prompt = "One" }, { prompt = "Two" }]
        checks = [{ reply = { equals = "Two Squawk. 7 perch" } }, { ran = "ls", times = 2 }]
    "#;
    project
        .write("harnesses/parrot.toml", file)
        .write("harnesses/parrot.sh", PARROT)
        .write("a.eval.toml", eval);
    project
}

#[test]
fn a_mistake_in_it_is_named_by_line_before_anything_runs() {
    let project = project(&FILE.replace("{{ session }}", "{{ sesion }}"));
    for command in ["validate", "run"] {
        project
            .evalctl(&[command])
            .expect_exit(2)
            .expect_stderr("harnesses/parrot.toml:10")
            .expect_stderr("`sesion`");
    }
}

#[test]
fn a_file_in_a_code_page_is_refused_by_line() {
    let project = project(FILE);
    project.write(
        "harnesses/parrot.toml",
        [b"\n# caf\xe9", FILE.as_bytes()].concat(),
    );
    project
        .evalctl(&["validate"])
        .expect_exit(2)
        .expect_stderr("harnesses/parrot.toml:2")
        .expect_stderr("as UTF-8");
}

#[test]
fn an_environment_that_the_agent_cannot_take_is_refused() {
    let project = project(&FILE.replace("rules = \".parrot/RULES\"", ""));
    project
        .evalctl(&["run"])
        .expect_exit(2)
        .expect_stderr("`parrot` cannot be given rules");
}

mod with_engine {
    use super::*;

    #[test]
    fn a_new_file_is_installed_run_and_read_even_as_windows_saves_it() {
        let project = project(&format!("\u{feff}{}", FILE.replace('\n', "\r\n")));

        let ran = Ran::of(&project, &[]).expect("pass");

        assert_eq!(ran.attempt["stop"], "finished");
        assert_eq!(
            ran.fields("raw", "text")[..2],
            ["Parrot starting", r#"{"mood":"fine"}"#]
        );
        assert_eq!(
            ran.attempt["tools"],
            json!([{ "name": "shell", "calls": 2 }])
        );
    }

    #[test]
    fn an_image_that_cannot_run_the_agent_is_named() {
        let project = project(&FILE.replace("\"-f\"", "\"-d\""));
        project.append("a.eval.toml", "environment.image = 'debian:bookworm-slim'");
        project
            .evalctl(&["run"])
            .expect_exit(2)
            .expect_stdout("this image cannot run `parrot`");
    }
}
