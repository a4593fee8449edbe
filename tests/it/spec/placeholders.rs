//! Braces that no case fills, and variables that nothing uses.

use serde_json::json;

use super::*;

fn with(prompt: &str, check: Value, cases: Value) -> Project {
    let project = project();
    let mut eval = json!({ "prompt": prompt, "checks": [check] });
    if !cases.is_null() {
        eval["cases"] = cases;
    }
    project.write("a.eval.yaml", eval.to_string());
    project
}

fn word() -> Value {
    json!([{ "vars": { "word": "a" } }])
}

#[test]
fn a_name_that_no_case_fills_is_an_error() {
    let plain = json!({ "run": "true" });
    let unfilled = [
        (
            "Say {word} in {language}.",
            plain.clone(),
            word(),
            "{language}",
        ),
        (
            "Say {word} to \"{{ user }}\"",
            plain.clone(),
            word(),
            "{{ user }}",
        ),
        (
            "Say {word}",
            json!({ "reply": { "equals": "{expected}" } }),
            word(),
            "{expected}",
        ),
        (
            "Say {word}",
            json!({ "run": "grep {expected} log" }),
            word(),
            "{expected}",
        ),
        ("Say {word}", plain, json!([{ "name": "a" }]), "{word}"),
    ];
    for (prompt, check, cases, name) in unfilled {
        assert_lines(
            &errors(&with(prompt, check, cases), &[]),
            &[&format!("no case has a value for `{name}`")],
        );
    }
}

#[test]
fn braces_in_code_and_in_a_rows_own_text_stay() {
    let code = "`{a}` /users/{id} ${HOME} \\frac{a}{b} f\"{x}\" { a }\n```\nlet {b} = c\n```";
    let command = json!({ "run": "awk '{print}' | xargs -I{x} echo ${y} {word}" });
    let project = with(&format!("{{word}} {code}"), command, word());
    assert_lines(&warnings(&project, &[]), &[]);
    assert_eq!(
        prompt(&only_eval(&project).cases[0].turns[0]),
        format!("a {code}")
    );

    let project = with("unused", json!({ "reply": "{word}" }), json!("c.csv"));
    project.write("c.csv", "prompt,word\nGreet {name},a\n");
    assert_eq!(
        prompt(&only_eval(&project).cases[0].turns[0]),
        "Greet {name}"
    );

    let alone = with("Greet {name}", json!({ "run": "true" }), Value::Null);
    assert_lines(&warnings(&alone, &[]), &["`{name}` stays as written"]);
}

#[test]
fn a_variable_that_nothing_uses_is_an_error_unless_it_may_be_a_note() {
    let check = || json!({ "run": "true" });
    let unused = ["nothing uses the variable `note`"];
    let cases = json!([{ "vars": { "word": "a", "note": "b" } }]);
    assert_lines(&errors(&with("{word}", check(), cases), &[]), &unused);

    let project = with("{word}", check(), json!("c.csv"));
    project.write("c.csv", "word,note\na,b\n");
    assert_lines(&warnings(&project, &[]), &unused);
    let project = with("The same for all", check(), json!("c.csv"));
    project.write("c.csv", "id,note\na,b\n");
    assert_lines(&errors(&project, &[]), &unused);
}

#[test]
fn cases_share_a_long_prompt_and_hash_as_if_each_had_its_own() {
    let long = "x".repeat(100_000);
    let cases = Vec::from_iter((0..3).map(|n| json!({ "vars": { "word": n } })));
    let check = json!({ "run": "true" });
    let shared = only_eval(&with(
        &format!("{{word}} {long}"),
        check.clone(),
        json!(cases),
    ));
    let own = only_eval(&with(&format!("2 {long}"), check, Value::Null));
    assert_eq!(shared.cases[2].hash(), own.cases[0].hash());
}
