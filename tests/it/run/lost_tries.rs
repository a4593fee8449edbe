//! Tries that were lost make no verdict, and are not rolled again until they pass.

use super::shell_project;
use crate::harness::provider::{Provider, script};

/// In both arms every other try solves the task. The variant's other tries are lost, since they end
/// with no model call.
const AGENT: &str = r#"
i=0; until mkdir "$COUNTS/$ARM$i" 2>/dev/null; do i=$((i+1)); done
if [ $((i%2)) = 1 ]; then touch ok; elif [ "$ARM" = v ]; then exit; fi
curl -s https://api.anthropic.com/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" \
  -H content-type:application/json -d '{"model": "test-model", "messages": []}'
"#;

#[test]
fn neither_resuming_nor_reusing_forgets_the_tries_that_one_arm_lost() {
    let mut project = shell_project("");
    let eval = format!(
        "prompt = 'go'\nharness = 'rolling'\nruns = 16\nretries = 0\nchecks = [{{ file = 'ok' }}]\n\
         environment.env = {{ ARM = 'c', COUNTS = '{}' }}\nvariants.v.env.ARM = 'v'",
        project.home().display()
    );
    let harness = "[harnesses.rolling]\ncommand = 'sh ./rolling.sh'\nproviders = ['anthropic']";
    project
        .write("task.eval.toml", eval)
        .write("rolling.sh", AGENT)
        .append("evalctl.toml", harness);
    let _provider = Provider::start(script()).serve(&mut project);

    let mut record = project.evalctl(&["run", "--json"]).expect_exit(2).json();
    assert_eq!(record["errors"], 8, "{record:#}");
    while record["errors"] != 0 {
        record = project
            .evalctl(&["run", "--json", "--resume", "latest"])
            .expect_exit(2)
            .json();
    }
    let comparison = &record["comparisons"][0];
    assert_eq!(comparison["variant_arm"]["passed"], 16);
    assert_eq!(comparison["verdict"], "cant-tell");
    assert!(
        comparison["withheld"]
            .to_string()
            .contains("the variant lost 16 tries")
    );

    let cause = "the variant lost 16 tries";
    for report in [
        &["show"][..],
        &["report"],
        &["report", "--template", "github"],
        &["report", "--template", "junit"],
        &["compare", "--arms", "control", "v"],
        &[
            "query",
            "select withheld from comparisons",
            "--format",
            "csv",
        ],
    ] {
        let shown = project.evalctl(report).stdout;
        let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            shown.contains(cause) && !shown.contains("helped"),
            "{report:?}: {shown}"
        );
    }
    project.evalctl(&["history"]).expect_stdout("no verdict");

    let reused = project
        .evalctl(&["run", "--json", "--reuse"])
        .expect_exit(2)
        .json();
    assert!(
        reused["comparisons"][0]["withheld"]
            .to_string()
            .contains(cause)
    );
}
