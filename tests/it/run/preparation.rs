//! What a run finds out about its images before the first attempt.

use super::{column, shell_project};

const SKILL: &str = "---\nname: tidy\ndescription: Use when tidying.\n---\nTidy up.\n";

mod with_engine {
    use super::*;

    #[test]
    fn a_control_that_gets_the_variants_skill_from_setup_or_its_image_is_refused() {
        let install = |folder: &str| {
            format!(
                "mkdir -p {folder} && printf -- '{}' > {folder}/SKILL.md",
                SKILL.replace('\n', "\\n")
            )
        };
        let eval = |environment: &str| {
            format!(
                "prompt = 'true'\nchecks = [{{ run = 'true' }}]\nvariants.v.skills = ['tidy']\nenvironment.{environment}"
            )
        };
        let setup = |folder: &str| eval(&format!("setup = {:?}", install(folder)));
        for (eval, place) in [
            (
                setup(".claude/skills/other-name"),
                Some("/workspace/.claude/skills/other-name/SKILL.md"),
            ),
            (
                eval("dockerfile = 'image'"),
                Some("/home/agent/.config/opencode/skills/tidy/SKILL.md"),
            ),
            (setup("node_modules/tidy/skills/tidy"), None),
        ] {
            let project = shell_project(&eval);
            let dockerfile = format!(
                "FROM debian:bookworm-slim\nRUN {}",
                install("/home/agent/.config/opencode/skills/tidy")
            );
            project
                .write("tidy/SKILL.md", SKILL)
                .write("image/Dockerfile", dockerfile);
            let finished = project.evalctl(&["run", "--json", "--sandbox", "docker"]);
            let Some(place) = place else {
                finished.expect_exit(0);
                continue;
            };
            let record = finished.expect_exit(2).json();
            assert_eq!(column(&record, "cause"), ["setup", "setup"]);
            assert!(
                column(&record, "reason")[0]
                    .contains(&format!("holds the skill `tidy`, at {place}")),
                "{record:#}"
            );
        }
    }

    #[test]
    fn runners_are_looked_for_once_for_an_image_and_again_when_they_could_differ() {
        let project = shell_project("prompt = 'true'\nchecks = [{ run = 'git --version' }]");
        let run = || project.evalctl(&["run", "-vv", "--sandbox", "docker"]);
        let probes = || run().expect_exit(0).stderr.contains("probing the checks");
        assert_eq!([probes(), probes()], [true, false]);

        project.append(
            "task.eval.toml",
            "\nenvironment.env.PATH = '/nowhere:/usr/sbin'",
        );
        for _ in 0..2 {
            run().expect_exit(2).expect_stdout("needs `git`");
        }
    }

    #[test]
    fn the_record_holds_the_limits_in_force() {
        let project = shell_project(
            "prompt = 'true'\nenvironment.limits.cpus = 1000\nchecks = [{ run = 'true' }]",
        );
        let record = project
            .evalctl(&["run", "--json", "--sandbox", "docker"])
            .expect_exit(0)
            .json();
        let cpus = crate::run::docker(&project, &["info", "--format", "{{.NCPU}}"]);
        assert_eq!(
            record["evals"][0]["environments"][0]["limits"]["cpus"].as_f64(),
            cpus.trim().parse().ok()
        );
    }

    #[test]
    fn the_agent_finds_no_answer_in_any_file_or_git_object() {
        let project = shell_project(
            r#"
prompt = """
grep -rIl 'the-[a]nswer' / --exclude-dir=proc --exclude-dir=sys --exclude-dir=usr --exclude-dir=dev > /tmp/found 2>/dev/null
git cat-file --batch-all-objects --batch | grep -a 'the-[a]nswer' >> /tmp/found
echo "$(git rev-list --all --reflog --count) commit, found [$(cat /tmp/found)]"
"""
solution = "echo the-answer > a"
environment.workspace = { git = ".", ref = "before" }
checks = [{ reply = { equals = "1 commit, found []" } }, { run = "test -f hidden", files.hidden.from = "hidden.txt" }]
"#,
        );
        let commit = |message: &str| {
            project.git(&["add", "--all"]);
            project.git(&["commit", "-m", message]);
        };
        project.git(&["init"]);
        project
            .write("a", "a bug")
            .write("hidden.txt", "the-answer")
            .write(".history/earlier/summary.md", "the-answer");
        commit("first");
        project.git(&["tag", "before"]);
        project.write("a", "the-answer");
        commit("the-answer");
        project
            .evalctl(&["run", "--sandbox", "docker"])
            .expect_exit(0);
    }
}
