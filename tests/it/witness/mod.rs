//! Each arm got what it says, and nothing of another's.

mod descriptions;
mod leaks;
mod models;
mod plan;
mod real_agents;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::provider::KEY;
use crate::support::Project;

const RULE: &str = "# Team rules\n\n\
    Every status file must hold exactly the word periwinkle, as the deploy robot reads nothing else.\n";
const TASK: &str = "prompt = 'Write the status file.'\nchecks = [{ file = 'status.txt' }]\n";

const SETTINGS: &str = r#"
sandbox = "local"
harness = "own"
retries = 0

[harnesses.own]
command = "python3 ./agent.py"
providers = ["anthropic"]
"#;

fn skill(description: &str, body: &str) -> String {
    format!("---\nname: status\ndescription: {description}\n---\n{body}")
}

/// A project whose agent is `agent.py`, and whose provider serves the model that is asked for.
fn project(eval: &str) -> Project {
    project_served_by(eval, |request| reply(&request["model"], say("Done.")))
}

fn project_served_by(eval: &str, answer: impl Fn(&Value) -> Value + Send + 'static) -> Project {
    let mut project = Project::new();
    let provider = format!("[providers.anthropic]\nbase_url = '{}'", serve(answer));
    project
        .set_variable("ANTHROPIC_API_KEY", KEY)
        .write("evalctl.toml", format!("{SETTINGS}\n{provider}"))
        .write("agent.py", include_str!("agent.py"))
        .write("RULE.md", RULE)
        .write("app/main.py", "print(1)\n")
        .write("task.eval.toml", format!("{TASK}{eval}"));
    project
}

fn say(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn reply(model: &Value, block: Value) -> Value {
    let stop = if block["type"] == "text" {
        "end_turn"
    } else {
        "tool_use"
    };
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": [block],
        "stop_reason": stop, "usage": { "input_tokens": 10, "output_tokens": 5 },
    })
}

/// A Messages API on loopback. Unlike the scripted model, it can name any model in its reply.
fn serve(answer: impl Fn(&Value) -> Value + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = reader.by_ref().lines().map_while(Result::ok);
            let length = head
                .take_while(|line| !line.is_empty())
                .filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                .last();
            let mut body = vec![0; length.unwrap_or(0)];
            reader.read_exact(&mut body).unwrap();
            let request: Value = serde_json::from_slice(&body).unwrap_or_default();
            let (kind, text) = match request["stream"] == true {
                true => ("text/event-stream", as_stream(&answer(&request))),
                false => ("application/json", answer(&request).to_string()),
            };
            let head = format!(
                "content-type: {kind}\r\ncontent-length: {}\r\nconnection: close",
                text.len()
            );
            let _ = write!(&stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{text}");
        }
    });
    url
}

fn as_stream(message: &Value) -> String {
    let block = &message["content"][0];
    let (mut opening, mut empty_block) = (message.clone(), block.clone());
    opening["content"] = json!([]);
    let delta = if block["type"] == "text" {
        empty_block["text"] = json!("");
        json!({ "type": "text_delta", "text": block["text"] })
    } else {
        empty_block["input"] = json!({});
        json!({ "type": "input_json_delta", "partial_json": block["input"].to_string() })
    };
    let events = [
        json!({ "type": "message_start", "message": opening }),
        json!({ "type": "content_block_start", "index": 0, "content_block": empty_block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": message["stop_reason"] }, "usage": message["usage"] }),
        json!({ "type": "message_stop" }),
    ];
    let line = |event: &Value| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    };
    events.iter().map(line).collect()
}

fn run(project: &Project, args: &[&str]) -> Value {
    project.evalctl(&[&["run", "--json"], args].concat()).json()
}

/// The cause of each mismatch in the run.
fn causes(record: &Value) -> Vec<&str> {
    let attempts = crate::run::attempts(record).iter();
    let mismatches = attempts.flat_map(|it| it["mismatches"].as_array().into_iter().flatten());
    mismatches.map(|it| it["cause"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_withheld(record: &Value, why: &str) {
    let withheld = record["comparisons"][0]["withheld"].as_str();
    assert!(
        withheld.is_some_and(|it| it.contains(why)),
        "no {why:?} in {record:#}"
    );
    assert_eq!(record["verdict"], "ERROR");
}

/// Every attempt was scored, and none differed from its arm.
#[track_caller]
fn assert_sound(record: &Value) {
    assert_eq!(causes(record), [""; 0]);
    assert_ne!(record["verdict"], "ERROR", "{record:#}");
}
