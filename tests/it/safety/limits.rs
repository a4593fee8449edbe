//! Input past a stated limit is refused in little memory, and input within it takes little.

use crate::run::shell_project;
use crate::support::{Finished, Project};

/// Runs evalctl, which fails if it needs more memory than this.
fn within(megabytes: u32, project: &Project, args: &[&str]) -> Finished {
    let script = format!("ulimit -d {}; exec \"$@\"", megabytes * 1024);
    let mut shell = project.program("sh");
    // Each thread's stack counts too, and a larger machine would have more of them.
    shell.env("TOKIO_WORKER_THREADS", "2");
    shell
        .args(["-c", &script, "sh", env!("CARGO_BIN_EXE_evalctl")])
        .args(args);
    shell.output().unwrap().into()
}

#[test]
fn too_many_cases_or_values_are_refused_before_they_are_built() {
    let wide_header: String = (0..3000).map(|column| format!("c{column},")).collect();
    for (name, text) in [
        ("cases.csv", format!("a,b\n{}", "1,2\n".repeat(3_000_000))),
        (
            "cases.csv",
            format!("{wide_header}z\n{}", "1,2\n".repeat(50_000)),
        ),
        ("cases.jsonl", "{\"a\":1}\n".repeat(2_000_000)),
        ("cases.json", format!("[{}1]", "1,".repeat(9_000_000))),
        ("cases.yaml", "- 1\n".repeat(3_000_000)),
        (
            "task.eval.toml",
            format!("tags = [{}]", "1,".repeat(3_000_000)),
        ),
    ] {
        let project = shell_project(&format!(
            "prompt = '{{a}}'\ncases = '{name}'\nchecks = [{{ run = 'true' }}]"
        ));
        project.write(name, text);
        within(300, &project, &["validate"])
            .expect_exit(2)
            .expect_stderr("the limit is");
    }
}

#[test]
fn a_plan_holds_neither_a_prompt_nor_a_compiled_pattern_for_each_case() {
    let prompt = "word ".repeat(2000);
    let checks = "[{ reply = { matches = '^{a}[0-9]+$' } }, { changed = ['{a}/**/*.py'] }]";
    let project = shell_project(&format!(
        "prompt = '{prompt}{{a}}'\ncases = 'cases.csv'\nchecks = {checks}"
    ));
    let rows: String = (0..5000).map(|number| format!("n{number}\n")).collect();
    project.write("cases.csv", format!("a\n{rows}"));
    within(80, &project, &["run", "--dry-run"])
        .expect_exit(0)
        .expect_stdout("5000 attempts");
}

#[test]
fn a_path_that_is_too_long_is_named_as_that() {
    let project = shell_project(
        "prompt = 'python3 deep.py'\nenvironment.files.'deep.py'.from = 'deep.py'\nchecks = [{ frozen = 'deep.py' }]",
    );
    project.write(
        "deep.py",
        "import os\nfor _ in range(2200): os.mkdir('d'); os.chdir('d')",
    );
    project
        .evalctl(&["run", "--json"])
        .expect_exit(1)
        .expect_stdout("is too long a path");
}
