use std::time::Duration;

use serde_json::{Value, json};

use super::*;

fn script() -> Script {
    let calls =
        toml::from_str(r#"shell = [{ tool = "sh", input = '{"line": {{ command | tojson }}}' }]"#)
            .unwrap();
    Script::new(vec![Dialect {
        calls,
        skills_folder: Some("skills".into()),
    }])
    .keeping_requests()
}

async fn post(model: &ScriptedModel, path: &str, body: &Value) -> reqwest::Response {
    evalctl_base::tls::provider();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client
        .post(format!("{}{path}", model.url()))
        .bearer_auth("key")
        .json(body)
        .send()
        .await
        .unwrap()
}

/// Plays an agent: it adds each reply to the history, and returns them all.
async fn converse(
    model: &ScriptedModel,
    path: &str,
    mut body: Value,
    history: &str,
    reply: &str,
) -> Vec<String> {
    let mut replies = Vec::new();
    for _ in 0..4 {
        let whole: Value = post(model, path, &body).await.json().await.unwrap();
        let item = whole.pointer(reply).unwrap().clone();
        replies.push(item.to_string());
        body[history].as_array_mut().unwrap().push(item);
    }
    replies
}

#[tokio::test]
async fn every_format_loads_the_offered_skill_and_follows_the_turns() {
    let steps = [Step::shell("make"), Step::say("Made.")];
    let script = script()
        .skill("greet")
        .skill("absent")
        .turn(steps)
        .turn([Step::say("Again.")]);
    let model = ScriptedModel::start(script).await.unwrap();
    let first = json!([{ "role": "user", "content": "- greet: Says hello" }]);
    for (path, history, tools, reply) in [
        ("/v1/messages", "messages", json!([{ "name": "sh" }]), ""),
        (
            "/v1/responses",
            "input",
            json!([{ "name": "sh" }]),
            "/output/0",
        ),
        (
            "/v1/chat/completions",
            "messages",
            json!([{ "function": { "name": "sh" } }]),
            "/choices/0/message",
        ),
        (
            "/v1beta/models/m:generateContent",
            "contents",
            json!([{ "functionDeclarations": [{ "name": "sh" }] }]),
            "/candidates/0/content",
        ),
    ] {
        let replies = converse(
            &model,
            path,
            json!({ history: first, "tools": tools }),
            history,
            reply,
        )
        .await;
        for (reply, expected) in
            replies
                .iter()
                .zip(["cat ~/skills/greet/SKILL.md", "make", "Made.", "Again."])
        {
            assert!(
                reply.contains(expected),
                "{path}: {expected} is not in {reply}"
            );
        }
    }
    assert_eq!(
        model.tokens_sent(),
        Tokens {
            input: 1600,
            cache_read: 640,
            output: 320
        }
    );
    assert!(
        model
            .requests()
            .iter()
            .all(|request| request.key() == Some("key"))
    );
}

#[tokio::test]
async fn a_fault_passes_after_its_count_and_sends_no_tokens() {
    let fault = Fault::RateLimit {
        retry_after: Duration::from_secs(7),
    };
    let model = ScriptedModel::start(script().failing_first(1, fault))
        .await
        .unwrap();
    let refused = post(&model, "/v1/messages", &json!({})).await;
    assert_eq!(
        (
            refused.status().as_u16(),
            refused.headers()["retry-after"].to_str().unwrap()
        ),
        (429, "7")
    );
    assert_eq!(model.tokens_sent(), Tokens::default());
    assert_eq!(post(&model, "/v1/messages", &json!({})).await.status(), 200);
}

#[tokio::test]
async fn a_cut_stream_begins_and_then_breaks() {
    let model = ScriptedModel::start(script().failing(Fault::CutStream))
        .await
        .unwrap();
    let response = post(&model, "/v1/messages", &json!({ "stream": true })).await;
    assert_eq!(response.status(), 200);
    assert!(response.text().await.is_err());
}

#[tokio::test]
async fn a_script_can_call_tools_for_ever() {
    let model = ScriptedModel::start(script().turn([Step::Forever("true".into())]))
        .await
        .unwrap();
    let body = json!({ "messages": [], "tools": [{ "name": "sh" }] });
    let replies = converse(&model, "/v1/messages", body, "messages", "").await;
    assert!(
        replies.iter().all(|reply| reply.contains("tool_use")),
        "{replies:?}"
    );
}

#[tokio::test]
async fn a_request_may_leave_the_history_to_the_provider() {
    let model = ScriptedModel::start(script().turn([Step::shell("one"), Step::shell("two")]))
        .await
        .unwrap();
    let first = post(
        &model,
        "/v1/messages",
        &json!({ "tools": [{ "name": "sh" }] }),
    )
    .await
    .json::<Value>()
    .await
    .unwrap();
    let second = post(
        &model,
        "/v1/messages",
        &json!({ "thread": { "previous_message_id": first["id"] } }),
    )
    .await;
    assert_eq!(
        second.json::<Value>().await.unwrap()["content"][0]["input"]["line"],
        "two"
    );
}
