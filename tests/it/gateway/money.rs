//! What calls cost, in the shapes in which providers report it.

use evalctl_engine::harness::Catalog;
use evalctl_gateway::SessionSpec;
use evalctl_gateway::model::meter::Meter;
use evalctl_gateway::model::{Prices, Wire};
use evalctl_record::Usage;
use evalctl_spec::Budget;
use serde_json::{Value, json};

use super::rig::{self, MODEL, Rig};
use super::server::{Server, events, reply};
use crate::support::repo_path;

/// The served model and the usage of a whole reply to `model`.
fn metered(wire: Option<Wire>, model: &str, reply: &Value) -> (Option<String>, Usage) {
    let mut meter = Meter::new(wire, Some("application/json"));
    meter.push(reply.to_string().as_bytes());
    meter.finish();
    let usage = Prices::builtin().usage(meter.reading(), Some(model));
    (meter.reading().model.clone(), usage.unwrap())
}

fn pass(kind: &str, model: Option<&str>, input: u64, output: u64) -> Value {
    json!({ "type": kind, "model": model, "input_tokens": input, "output_tokens": output })
}

#[test]
fn each_pass_within_a_call_is_counted_at_its_own_models_price() {
    let own = || pass("message", None, 1000, 100);
    let taken_over = || pass("fallback_message", Some("claude-opus-4-8"), 1000, 100);
    for (iterations, served, tokens, usd) in [
        (
            [pass("compaction", None, 150_000, 2000), own()],
            MODEL,
            153_100,
            Some(0.323),
        ),
        (
            [
                own(),
                pass("advisor_message", Some("claude-fable-5"), 50_000, 1000),
            ],
            MODEL,
            52_100,
            Some(0.553),
        ),
        (
            [own(), pass("advisor_message", Some("new"), 10, 10)],
            MODEL,
            1120,
            None,
        ),
        (
            [pass("message", Some(MODEL), 900, 0), taken_over()],
            "claude-opus-4-8",
            1100,
            Some(0.0075),
        ),
        (
            [pass("message", Some(MODEL), 900, 50), taken_over()],
            "claude-opus-4-8",
            2050,
            Some(0.0098),
        ),
    ] {
        let usage = json!({ "input_tokens": 1000, "output_tokens": 100, "iterations": iterations });
        let reply = json!({ "model": MODEL, "usage": usage });
        let (model, usage) = metered(Some(Wire::Anthropic), MODEL, &reply);
        assert_eq!(
            (model.as_deref(), usage.tokens(), usage.usd),
            (Some(served), tokens, usd),
            "{reply}"
        );
    }
}

#[test]
fn a_stated_cost_beats_the_list_price() {
    let upstream = json!({ "upstream_inference_cost": 0.5 });
    for (stated, usd) in [
        (json!({}), 1.25),
        (json!({ "cost": 0 }), 0.0),
        (json!({ "cost": 0.5, "cost_details": upstream }), 0.5),
        (
            json!({ "cost": 0.025, "is_byok": true, "cost_details": upstream }),
            0.525,
        ),
        (json!({ "cost": 0.025, "is_byok": true }), 1.25),
        (json!({ "cost_in_usd_ticks": 7_500_000 }), 0.00075),
    ] {
        let mut reply = json!({ "usage": stated });
        reply["usage"]["prompt_tokens"] = json!(1_000_000);
        assert_eq!(
            metered(Some(Wire::Chat), "gpt-5", &reply).1.usd,
            Some(usd),
            "{reply}"
        );
    }
    let reply = json!({
        "usage": { "inputTokens": { "total": 5 } },
        "providerMetadata": { "gateway": { "cost": "0.25" } },
    });
    assert_eq!(metered(None, "gpt-5", &reply).1.usd, Some(0.25));
}

#[tokio::test]
async fn a_cost_in_a_header_counts_unless_it_is_zero() {
    for (header, usd) in [("0.5", 0.5), ("0", 0.002), ("None", 0.002)] {
        let body = json!({ "usage": { "input_tokens": 1000 } }).to_string();
        let headers = [("x-litellm-response-cost", header)];
        let provider = Server::http(move |_, _| reply(200, &headers, body.clone())).await;
        let rig = Rig::anthropic(&provider.origin()).await;
        rig.call().await;
        assert_eq!(rig.session.traffic().usage().unwrap().usd, Some(usd));
    }
}

#[test]
fn tiers_and_searches_are_charged() {
    let search = json!({ "type": "web_search_call", "action": { "type": "search" } });
    let usage = json!({ "input_tokens": 1000 });
    let fast = json!({ "input_tokens": 1000, "speed": "fast" });
    let searched = json!({ "input_tokens": 1000, "server_tool_use": { "web_search_requests": 2 } });
    for (wire, model, reply, usd) in [
        (
            Wire::Responses,
            "gpt-5",
            json!({ "usage": usage, "service_tier": "priority" }),
            0.0025,
        ),
        (
            Wire::Responses,
            "gpt-5",
            json!({ "usage": usage, "output": [search] }),
            0.01125,
        ),
        (
            Wire::Anthropic,
            "claude-opus-5",
            json!({ "usage": fast }),
            0.01,
        ),
        (
            Wire::Anthropic,
            "claude-opus-5",
            json!({ "usage": searched }),
            0.025,
        ),
    ] {
        assert_eq!(
            metered(Some(wire), model, &reply).1.usd,
            Some(usd),
            "{reply}"
        );
    }
}

#[test]
fn compatible_servers_own_ways_of_counting_are_read() {
    for (more, expected) in [
        (json!({ "num_cached_tokens": 60 }), (40, 60, 10)),
        (json!({ "prompt_cache_hit_tokens": 60 }), (40, 60, 10)),
        (json!({ "total_tokens": 150 }), (100, 0, 50)),
    ] {
        let mut reply = json!({ "usage": more });
        reply["usage"]["prompt_tokens"] = json!(100);
        reply["usage"]["completion_tokens"] = json!(10);
        let (_, usage) = metered(Some(Wire::Chat), "m", &reply);
        assert_eq!((usage.input, usage.cache_read, usage.output), expected);
    }
}

#[tokio::test]
async fn a_budget_holds_when_usage_is_missing_or_zero() {
    let in_tokens = Budget {
        tokens: Some(100),
        ..Budget::default()
    };
    let in_dollars = Budget {
        usd: Some(0.001),
        ..Budget::default()
    };
    let zeros = json!({ "input_tokens": 0, "output_tokens": 0 });
    for (usage, budget) in [(Value::Null, in_dollars), (zeros, in_tokens)] {
        let provider = Server::http(move |_, _| {
            events(&[
                json!({ "type": "content_block_delta", "delta": { "text": "four".repeat(100) } }),
                json!({ "type": "message_delta", "usage": usage }),
                json!({ "type": "message_stop" }),
            ])
        })
        .await;
        let spec = SessionSpec {
            budget,
            ..rig::spec(&provider.origin())
        };
        let rig = Rig::open(&rig::gateway("", Budget::default()), spec).await;

        assert_eq!([rig.call().await, rig.call().await], [200, 402]);
        let traffic = rig.session.traffic();
        assert_eq!((traffic.usage(), traffic.unmetered_calls()), (None, 1));
        assert_eq!(traffic.counted().unwrap().output, 100);
    }
}

/// The models that an agent calls when none is named, or an alias is, as its pinned release has them.
const CHOSEN_BY_THE_AGENT: [(&str, &str, &[&str]); 3] = [
    (
        "claude-code",
        "2.1.358",
        &[
            "claude-opus-5-6",
            "claude-sonnet-5-6",
            "claude-haiku-5-5",
            "claude-fable-5-2",
        ],
    ),
    ("codex", "0.177.3", &["gpt-6.3-astra"]),
    (
        "gemini-cli",
        "0.72.0",
        &[
            "gemini-2.5-pro",
            "gemini-3-flash-preview",
            "gemini-3-pro-preview",
            "gemini-3.1-flash-lite",
            "gemini-3.1-pro-preview",
            "gemini-3.1-pro-preview-customtools",
            "gemini-3.5-flash",
            "gemini-3.5-flash-lite",
            "gemini-3.8-flash",
        ],
    ),
];

#[test]
fn each_pinned_agents_default_models_have_a_price() {
    let prices = Prices::builtin();
    let catalog = Catalog::builtin();
    for (agent, version, models) in CHOSEN_BY_THE_AGENT {
        assert_eq!(
            catalog.get(agent).unwrap().version(),
            Some(version),
            "look up which models this release of {agent} chooses, and list them here"
        );
        for model in models {
            assert!(prices.get(model).is_some(), "{agent}: {model}");
        }
    }

    for agent in catalog.agents().filter(|agent| agent.version().is_some()) {
        let path = repo_path(&format!("harnesses/{}.toml", agent.name()));
        let file: Value = toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        if let Some(model) = file["model"]["default"].as_str() {
            assert!(prices.get(model).is_some(), "{}: {model}", agent.name());
        }
    }
}
