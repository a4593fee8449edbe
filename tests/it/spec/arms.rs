//! Measures, weights and vetoes, and what a variant changes beside its environment.

use evalctl_spec::{HarnessChoice, Measure, fill_variant_prompt};

use super::*;

const TOML: &str = r#"
prompt = "Fix {file}."
measure = "score"
harness = [{ agent = "claude-code", model = "big", effort = "high", web_search = true }]
gate = { max_loss = 0.05 }
cases = [{ name = "a", vars = { file = "a.py", tone = "calm" } }]
checks = [{ run = "true", weight = 2.5, veto = true }, { frozen = "tests/**", veto = false }]

[variants]
terse = { prompt = "{prompt} Stay {tone}." }
whole = { harness = "codex:small", baselines = ["control", "terse"] }
older = { harness = { version = 2.10 }, effort = "low" }
smaller = { harness = { model = "small", web_search = false } }
ruled = { rules = "Be kind." }
"#;

const YAML: &str = r#"
prompt: Fix {file}.
measure: score
harness: [{ agent: claude-code, model: big, effort: high, web_search: true }]
gate: { max_loss: 0.05 }
cases: [{ name: a, vars: { file: a.py, tone: calm } }]
checks: [{ run: "true", weight: 2.5, veto: true }, { frozen: "tests/**", veto: false }]
variants:
  terse: { prompt: "{prompt} Stay {tone}." }
  whole: { harness: "codex:small", baselines: [control, terse] }
  older: { harness: { version: 2.10 }, effort: low }
  smaller: { harness: { model: small, web_search: false } }
  ruled: { rules: Be kind. }
"#;

#[track_caller]
fn eval_in(file: &str, text: &str) -> Eval {
    let project = project();
    project.write(file, text);
    let mut loaded = load(&project, "");
    assert!(loaded.warnings.is_empty(), "{:?}", loaded.warnings);
    loaded.evals.remove(0)
}

#[track_caller]
fn yaml_errors(text: &str) -> Vec<String> {
    let project = project();
    project.write("a.eval.yaml", text);
    errors(&project, &[])
}

fn harness_of(eval: &Eval, variant: &str) -> HarnessChoice {
    let settings = eval.settings_of(variant).unwrap();
    settings.harness.apply(&eval.settings.harness[0])
}

#[test]
fn every_key_reads_the_same_in_toml_and_yaml() {
    let evals = [eval_in("a.eval.toml", TOML), eval_in("a.eval.yaml", YAML)];
    assert_eq!(evals[0].hash(), evals[1].hash());
    for eval in &evals {
        assert_eq!(eval.measure, Measure::Score);
        assert_eq!(eval.gate.max_loss, Some(0.05));
        assert!(eval.gate.is_set());
        let scoring: Vec<_> = eval
            .checks()
            .map(|check| (check.weight, check.is_veto()))
            .collect();
        assert_eq!(scoring, [(Some(2.5), true), (None, false)]);

        for (variant, name, web_search) in [
            ("terse", "claude-code:big@high+web_search", true),
            ("whole", "codex:small", false),
            ("older", "claude-code@2.10:big@low+web_search", true),
            ("smaller", "claude-code:small@high", false),
        ] {
            let harness = harness_of(eval, variant);
            assert_eq!(harness.to_string(), name);
            assert_eq!(harness.web_search, web_search, "{variant}");
        }
        let whole = eval.settings_of("whole").unwrap();
        assert_eq!(whole.baselines.as_ref().unwrap(), &["control", "terse"]);
        assert!(eval.settings_of("ruled").is_none());
        assert_eq!(eval.variants[0].hash(), eval.control.hash());
    }
    assert_eq!(harness_of(&evals[0], "whole").at.line(), Some(11));
}

#[test]
fn a_prompt_is_filled_in_one_pass() {
    let eval = eval_in(
        "a.eval.yaml",
        "prompt: p\nchecks: [{run: x}]\ncases: [{vars: {tone: '{prompt} $1'}}]\n\
         variants: {v: {prompt: '{prompt} | {{ Tone }} | `{code}`'}}",
    );
    let template = eval.settings_of("v").unwrap().prompt.as_ref().unwrap();
    let filled = fill_variant_prompt(template, "Keep {tone}.", &eval.cases[0]);
    assert_eq!(filled, "Keep {tone}. | {prompt} $1 | `{code}`");
}

#[test]
fn a_prompt_comes_from_a_file_and_a_slip_in_it_is_named() {
    let project = project();
    project.write("brief.md", "{prompt} Be brief.").write(
        "a.eval.yaml",
        "prompt: p\nchecks: [{run: x}]\nvariants: {v: {prompt: {from: brief.md}}}",
    );
    let eval = only_eval(&project);
    let template = eval.settings_of("v").unwrap().prompt.as_deref();
    assert_eq!(template, Some("{prompt} Be brief."));

    project.write("brief.md", "{promt} Be brief.");
    project
        .evalctl(&["validate"])
        .expect_exit(2)
        .expect_stderr("did you mean `{prompt}`?");
}

#[test]
fn only_what_differs_from_a_default_moves_a_check_s_hash() {
    let hash = |check: &str| eval_in("a.eval.yaml", &format!("checks: [{{{check}}}]")).hash();
    assert_eq!(hash("run: x"), hash("run: x, weight: 1, veto: false"));
    assert_eq!(hash("frozen: a"), hash("frozen: a, veto: true"));
    assert_ne!(hash("frozen: a"), hash("frozen: a, veto: false"));
    assert_ne!(hash("run: x"), hash("run: x, veto: true"));
    assert_ne!(hash("run: x"), hash("run: x, weight: 2"));
}

#[test]
fn an_eval_s_hash_covers_prompts_and_harnesses_but_not_baselines() {
    let hash = |keys: &str| {
        let start = "prompt: p\nchecks: [{run: x}]\nvariants:\n  v:\n    rules: r\n    ";
        eval_in("a.eval.yaml", &format!("{start}{keys}")).hash()
    };
    assert_eq!(hash(""), hash("baselines: control"));
    let changes = [
        "",
        "prompt: q",
        "effort: low",
        "harness: codex",
        "harness: {web_search: false}",
    ];
    let hashes: std::collections::HashSet<_> = changes.into_iter().map(hash).collect();
    assert_eq!(hashes.len(), changes.len());
}

#[test]
fn an_eval_s_own_variant_is_laid_over_the_file_s() {
    let eval = eval_in(
        "a.eval.yaml",
        "prompt: p\nchecks: [{run: x}]\nharness: claude-code\n\
         variants: {v: {harness: 'codex:big', prompt: first}}\n\
         evals: [{name: one, variants: {v: {effort: low, prompt: second}}}]",
    );
    assert_eq!(harness_of(&eval, "v").to_string(), "codex:big@low");
    assert_eq!(
        eval.settings_of("v").unwrap().prompt.as_deref(),
        Some("second")
    );
}

#[test]
fn the_measure_is_the_eval_s_then_the_project_s_then_the_format_s() {
    let project = project();
    project
        .write("own/a.eval.yaml", "checks: [{run: x}]")
        .write("set/b.eval.yaml", "measure: pass\nchecks: [{run: x}]")
        .write("tidy/SKILL.md", skill("tidy"))
        .write(
            "tidy/evals/evals.json",
            r#"[{"prompt": "p", "expectations": ["e"]}]"#,
        );
    let measures = || ["own", "set", "tidy"].map(|path| load(&project, path).evals[0].measure);
    assert_eq!(measures(), [Measure::Pass, Measure::Pass, Measure::Score]);
    project.write("evalctl.toml", "measure = 'score'");
    assert_eq!(measures(), [Measure::Score, Measure::Pass, Measure::Score]);
    project.write("evalctl.toml", "measure = 'pass'");
    assert_eq!(measures(), [Measure::Pass; 3]);
}

#[test]
fn the_project_s_variants_and_loss_reach_only_evals_with_a_prompt() {
    let project = project();
    project
        .write(
            "evalctl.toml",
            "suite = true\ngate.max_loss = 0.1\nvariants.low.effort = 'low'",
        )
        .write("a.eval.yaml", "prompt: p\nchecks: [{run: x}]")
        .write("b.eval.yaml", "checks: [{run: x}]");
    let loaded = load(&project, "");
    assert!(loaded.project.suite);
    assert!(
        !loaded.evals[0]
            .settings_of("low")
            .unwrap()
            .harness
            .is_empty()
    );
    assert_eq!(loaded.evals[0].gate.max_loss, Some(0.1));
    assert!(!loaded.evals[1].gate.is_set());
}

#[test]
fn a_plugin_s_graders_keep_their_weights() {
    let project = project();
    project.write("kit/SKILL.md", skill("kit")).write(
        "kit/evals/one/case.yaml",
        "execution: {prompt: p}\ngraders:\n- {type: regex, pattern: a, weight: 3}\n\
         - {type: regex, pattern: b, weight: 1}",
    );
    let eval = load(&project, "kit").evals.remove(0);
    let weights: Vec<_> = eval.checks().map(|check| check.weight).collect();
    assert_eq!(weights, [Some(3.0), None]);
    assert_eq!(eval.measure, Measure::Score);
}

#[test]
fn a_harness_s_name_reads_back_with_its_version() {
    for (name, version, model) in [
        ("codex@0.9.1-rc+2:gpt@high", Some("0.9.1-rc+2"), Some("gpt")),
        ("codex@2", Some("2"), None),
        ("codex@high", None, None),
        ("claude-code:sonnet@20260101", None, Some("sonnet@20260101")),
    ] {
        let choice: HarnessChoice = name.parse().unwrap();
        assert_eq!(choice.version.as_deref(), version);
        assert_eq!(choice.model.as_deref(), model);
        assert_eq!(choice.to_string(), name);
    }
    for name in ["codex@1;id", "codex@latest:gpt", "codex@", "@1"] {
        assert!(name.parse::<HarnessChoice>().is_err(), "{name}");
    }
}

#[test]
fn wrong_keys_of_a_variant_are_named_at_their_line() {
    let text = "prompt: p\nchecks: [{run: x}]\ncases: [{name: a}, {name: b, prompt: q}]\n\
        environment: {baselines: control}\nvariants:\n\
        \x20 fixed: {prompt: Do it.}\n\
        \x20 list: {harness: [codex, pi]}\n\
        \x20 model: {model: small}\n\
        \x20 version: {version: 2}\n\
        \x20 shell: {harness: {version: '1; id'}}\n\
        \x20 twice: {harness: codex@low, effort: high}\n\
        \x20 slip: {baselines: [contrl]}\n\
        \x20 itself: {baselines: [itself]}\n\
        \x20 none: {baselines: []}\n\
        \x20 again: {baselines: [control, control]}\n\
        \x20 left: {baselines: right}\n\
        \x20 right: {baselines: left}\n";
    assert_lines(
        &yaml_errors(text),
        &[
            ":4: unknown key `baselines` in an environment | it is a key of a variant",
            ":6: this prompt would give every case the same task",
            ":7: `harness` must be one harness, but it is a list | write a variant for each",
            ":8: unknown key `model` in a variant | write harness = { model =",
            ":9: unknown key `version` in a variant | write harness = { version =",
            ":10: `version` must be an exact version",
            ":11: the effort is set in `harness` too",
            ":12: there is no variant `contrl` | did you mean `control`?",
            ":13: the variant `itself` cannot be its own baseline",
            ":14: `baselines` is empty",
            ":15: `control` is listed twice",
            ":16: `left` and `right` name each other",
            ":17: `right` and `left` name each other",
        ],
    );
}

#[test]
fn keys_that_could_have_no_effect_are_errors() {
    assert_lines(
        &yaml_errors(
            "checks: [{run: x}]\nvariants:\n  v:\n    prompt: p\n    harness: pi\n    effort: low",
        ),
        &[
            ":4: a variant cannot set `prompt`",
            ":5: a variant cannot set `harness`",
            ":6: a variant cannot set `effort`",
        ],
    );
    assert_lines(
        &yaml_errors(
            "gate: {max_loss: 0.1}\nchecks:\n- {run: a, weight: 0}\n- {run: b, weight: 1e308}\n\
             - {run: c, advisory: true, weight: 2, veto: true}",
        ),
        &[
            ":1: `max_loss` needs a variant",
            ":3: `weight` must be above 0",
            ":4: `weight` must be at most",
            ":5: `weight` has no effect on an advisory check",
            ":5: `veto` has no effect on an advisory check",
        ],
    );
}

#[test]
fn a_case_that_lacks_a_variant_s_variable_is_an_error() {
    let text = "prompt: p\nchecks: [{run: x}]\nvariants: {v: {prompt: '{prompt} {tone}'}}\n\
        cases:\n- {name: a, vars: {tone: calm}}\n- {name: b}";
    assert_lines(
        &yaml_errors(text),
        &[":6: the case `b` has no value for `tone`"],
    );
}
