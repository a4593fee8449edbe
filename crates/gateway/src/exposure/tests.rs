use evalctl_record::Fact::{self, No, Unknown, Yes};
use serde_json::{Value, json};

use super::*;

const DESCRIPTION: &str = "Use when asked to write the house's \"greeting\" & nothing else";
const BODY: &str = "# Greeting\n\n1. Start with \"Ahoy\".\n\
                    2. End with a caf\u{e9} <tip>,\n\tand never say hello.\n";
const GUIDE: &str = "# Lists\n\n\
    - Page every list by cursor, and never by offset.\n\
    - Give each page at most 50 items, whatever the caller asks for.\n\
    - Sort by creation time, with the newest first.\n\
    - Answer an unknown cursor with status 400.\n";

fn watch(markers: Vec<Marker>, prompt: &str, requests: &[Value]) -> Watcher {
    let watcher = Watcher::new(markers, &[prompt.to_owned()]);
    for request in requests {
        let envelope = Envelope {
            has_known_format: true,
            ..Envelope::default()
        };
        watcher.observe(Some((request, envelope)));
    }
    watcher
}

fn unasked(text: &str) -> Value {
    json!({ "system": text })
}

fn result(text: &str) -> Value {
    json!({ "messages": [{ "role": "user", "content": [{ "type": "tool_result", "content": text }] }] })
}

/// Offered, described and used.
fn facts(marker: Marker, prompt: &str, requests: &[Value]) -> [Fact; 3] {
    let item = watch(vec![marker], prompt, requests).report().remove(0);
    [item.offered, item.described, item.used]
}

fn skill_facts(prompt: &str, requests: &[Value]) -> [Fact; 3] {
    facts(Marker::skill("greet", DESCRIPTION, BODY), prompt, requests)
}

fn leaks(own: &[Marker], other: Marker, files: &[&str], request: Value) -> bool {
    let markers = [own, &[other.only_for("variant")]].concat();
    let watcher = watch(
        markers,
        "Use mcp__db__query, or the greet skill.",
        &[request],
    );
    !watcher.leaks(files.iter()).is_empty()
}

#[test]
fn a_listed_name_is_told_from_a_description() {
    let xml = "<description>Use when asked to write the house&apos;s &quot;greeting&quot; \
        &amp; nothing else";
    for (listing, described) in [
        (format!("- greet: {DESCRIPTION}").as_str(), Yes),
        (xml, Yes),
        ("(file: r0/greet/SKILL.md)", No),
        ("- other\n- greet", No),
        ("- greet: Use when asked to\u{2026}", No),
    ] {
        let found = skill_facts("Say hello", &[unasked(listing)]);
        assert_eq!(found, [Yes, described, No], "{listing}");
    }
    let file = format!("---\ndescription: {DESCRIPTION}\n---\n{BODY}");
    let read_later = [unasked("- greet"), result(&file)];
    assert_eq!(skill_facts("Say hello", &read_later), [Yes, No, Yes]);
}

#[test]
fn a_body_is_found_numbered_indented_or_escaped() {
    let numbered: String = BODY
        .lines()
        .enumerate()
        .map(|(n, line)| format!("  {n}\u{2192}{line}\r\n"))
        .collect();
    let nested = json!(json!({ "output": BODY }).to_string())
        .to_string()
        .replace('\u{e9}', "\\\\u00e9")
        .replace('<', "\\u003c");
    for sent in [BODY, &numbered, &nested] {
        assert_eq!(skill_facts("Say hello", &[result(sent)])[2], Yes, "{sent}");
    }
}

#[test]
fn a_skill_is_not_used_by_a_search_hit_or_by_the_models_own_words() {
    let used = |body: &str, request| facts(Marker::skill("lists", "", body), "Go", &[request])[2];
    assert_eq!(used(GUIDE, result(GUIDE.lines().nth(2).unwrap())), No);
    let written = json!({ "input": [
        { "type": "function_call", "arguments": GUIDE },
        { "type": "function_call_output", "output": GUIDE },
    ] });
    assert_eq!(used(GUIDE, written), No);

    let lines: Vec<_> = (0..400)
        .map(|n| format!("Step {n} of the long way round."))
        .collect();
    assert_eq!(
        used(&lines.join("\n"), result(&lines[..60].join("\n"))),
        Yes
    );
}

#[test]
fn the_prompt_is_no_evidence() {
    let of_prompt = |prompt: &str, sent| skill_facts(prompt, &[json!([prompt, sent])]);
    let near_misses = "- greeter\n/re-greet/SKILL.md";
    assert_eq!(of_prompt("Use the greet skill", near_misses), [No; 3]);
    assert_eq!(
        of_prompt("Read skills/greet/SKILL.md", ""),
        [Unknown, No, No]
    );
    assert_eq!(
        of_prompt(&format!("{DESCRIPTION} {BODY}"), ""),
        [Unknown; 3]
    );
}

#[test]
fn what_cannot_be_seen_is_unknown() {
    let offered = |text: &str, requests: &[Value], misses_one: bool| {
        let watcher = watch(vec![Marker::rule("r", text)], "", requests);
        if misses_one {
            watcher.observe(None);
        }
        watcher.report()[0].offered
    };
    let rule = "Page every list by cursor.";
    assert_eq!(offered(rule, &[], false), Unknown);
    assert_eq!(offered(rule, &[json!({})], true), Unknown);
    assert_eq!(offered(rule, &[json!({})], false), No);
    assert_eq!(
        offered(rule, &[json!("Page every\nlist by cursor.")], true),
        Yes
    );
    assert_eq!(offered("Be kind", &[json!({})], false), Unknown);
}

#[test]
fn a_server_is_told_from_one_with_a_longer_name() {
    let offered = |tool: &str| {
        facts(
            Marker::mcp("db", vec!["mcp__db".into()]),
            "",
            &[json!([tool])],
        )[0]
    };
    assert_eq!(offered("mcp__db__query"), Yes);
    assert_eq!(offered("mcp__db2__query"), No);
}

#[test]
fn a_rule_is_cut_only_if_it_lacks_what_agents_pass_on() {
    let is_cut = |rule: &str, sent: &str| {
        let watcher = watch(vec![Marker::rule("r", rule)], "", &[unasked(sent)]);
        !watcher.cut_rules().is_empty()
    };
    assert!(is_cut(GUIDE, &GUIDE[..GUIDE.len() - 20]));
    let with_asides = format!(
        "---\ndescription: How all of our lists are paged\n---\n{GUIDE}\
         <!-- Ask the platform team before you change this. -->\nSee @docs/the/long/way/round.md for more.\n"
    );
    assert!(!is_cut(&with_asides, GUIDE));
}

#[test]
fn another_arms_text_leaks_by_any_route() {
    let rule = || Marker::rule("r", GUIDE);
    assert!(leaks(&[], rule(), &[], unasked(GUIDE)));
    assert!(leaks(&[], rule(), &[GUIDE], result(GUIDE)));
    assert!(leaks(&[], rule(), &[], result(&GUIDE[..140])));

    let skill = || Marker::skill("greet", DESCRIPTION, BODY);
    assert!(leaks(
        &[],
        skill(),
        &[],
        unasked(&format!("- hail: {DESCRIPTION}"))
    ));
    assert!(leaks(&[], skill(), &[], result(BODY)));
    assert!(!leaks(
        &[],
        skill(),
        &[],
        unasked("- greet: The agent's own.")
    ));
    assert!(!leaks(&[], skill(), &[DESCRIPTION], unasked(DESCRIPTION)));
    assert!(!leaks(&[], skill(), &[], result(DESCRIPTION)));
}

#[test]
fn an_older_version_is_no_leak_wherever_it_lies() {
    let added = format!("{GUIDE}- Never return the total number of items.\n");
    for edited in [
        &added,
        &GUIDE.replace("50", "20"),
        &GUIDE.replace(", and", "; and"),
    ] {
        let rule = || Marker::rule("new", edited);
        let old = [Marker::rule("old", GUIDE)];
        assert!(!leaks(&old, rule(), &[], unasked(GUIDE)), "{edited}");
        assert!(!leaks(&[], rule(), &[], unasked(GUIDE)), "{edited}");
        assert!(!leaks(&[], rule(), &[GUIDE], result(GUIDE)), "{edited}");
        assert!(leaks(&old, rule(), &[], result(edited)), "{edited}");
    }

    // The new version quotes a line of the code that both arms work on.
    let code = "import { cursor } from '../lib/paging';";
    let old = [Marker::skill("s", DESCRIPTION, GUIDE)];
    let new = Marker::skill("s", DESCRIPTION, &format!("{GUIDE}{code}"));
    assert!(!leaks(&old, new, &[code], result(code)));
}

#[test]
fn a_server_leaks_as_a_tool_and_not_as_a_word() {
    let server = |name: &str| Marker::mcp(name, Vec::new());
    let tools = |name: &str| json!({ "tools": [{ "function": { "name": name } }] });
    assert!(leaks(&[], server("db"), &[], tools("mcp__db__query")));
    assert!(!leaks(&[], server("db"), &[], tools("mcp__db2__query")));
    assert!(!leaks(&[], server("db"), &[], unasked("mcp__db__query")));

    let listed = "Deferred tools:\nmcp__rates__lookup";
    assert!(leaks(&[], server("rates"), &[], unasked(listed)));
    assert!(!leaks(&[], server("rates"), &[listed], unasked(listed)));
    assert!(!leaks(
        &[],
        server("rates"),
        &[],
        unasked("Try mcp__rates__lookup.")
    ));
    assert!(!leaks(&[], server("rates"), &[], result(listed)));
}

#[test]
fn a_whole_text_stands_on_lines_of_its_own() {
    let text = WholeText::of("Page every list by cursor.\nUse 2 spaces.").unwrap();
    assert!(text.stands_in("# Rules\r\n- Page every list\r\n  by cursor.\r\n- Use 2 spaces.\r\n"));
    assert!(!text.stands_in("Page every list by cursor.\nUse 4 spaces."));
    assert!(!text.stands_in("if 'Page every list by cursor. Use 2 spaces.' in rules:"));
    assert!(WholeText::of("one").is_none());
}

#[test]
fn the_effort_is_read_in_every_wire_format() {
    let level = |word: &str| SentEffort::Level(word.into());
    let gemini = |config| json!({ "generationConfig": { "thinkingConfig": config } });
    for (request, effort) in [
        (
            json!({ "output_config": { "effort": "max" } }),
            level("max"),
        ),
        (json!({ "reasoning": { "effort": "low" } }), level("low")),
        (json!({ "reasoning_effort": "low" }), level("low")),
        (gemini(json!({ "thinkingLevel": "LOW" })), level("low")),
        (gemini(json!({ "thinkingBudget": 0 })), level("none")),
        (gemini(json!({ "thinkingBudget": -1 })), SentEffort::Absent),
        (
            json!({ "thinking": { "budget_tokens": 2048 } }),
            SentEffort::Budget(2048),
        ),
        (
            json!({ "tools": [{ "input": { "effort": "high" } }] }),
            SentEffort::Absent,
        ),
        (
            json!({ "previous_response_id": "resp_1" }),
            SentEffort::Unknown,
        ),
        (
            json!({
                "output_config": { "effort": "max" },
                "messages": [{ "role": "system", "output_config": { "effort": "low" } }],
            }),
            level("low"),
        ),
    ] {
        let asked = watch(Vec::new(), "", std::slice::from_ref(&request)).asked();
        assert_eq!(asked[0].effort, effort, "{request}");
    }
}
