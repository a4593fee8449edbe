//! What went into a run: agents, sandbox, images and content.

use evalctl_record::{Content, EnvironmentInfo, Record};
use maud::{Markup, html};

use crate::html::widgets;
use crate::text::size;

pub fn section(record: &Record) -> Markup {
    let sandbox = [Some(&record.sandbox.kind), record.sandbox.engine.as_ref()];
    let facts = html! {
        dl.facts {
            dt { "Run" } dd { code { (record.run_id) } }
            dt { "evalctl" } dd { (record.evalctl_version) }
            dt { "Sandbox" } dd { (joined(sandbox)) ", " (record.settings.jobs) " at once" }
            @if let Some(profile) = &record.settings.profile { dt { "Profile" } dd { (profile) } }
            @if let Some(judge) = &record.settings.judge {
                dt { "Judge" } dd { (judge.model) ", threshold " (judge.threshold) }
            }
            @for it in &record.harnesses {
                dt { (it.id) }
                @let parts = [
                    Some(&it.agent), it.version.as_ref(), it.model.as_ref(), it.effort.as_ref()
                ];
                dd { (joined(parts)) }
            }
        }
        @for eval in &record.evals {
            h4 { (eval.name) " " code { (eval.file) } }
            dl.facts {
                @for environment in &eval.environments {
                    dt { (environment.name) } dd { (holdings(environment)) }
                }
            }
        }
    };
    html! { .card { (widgets::fold(html! { h3 { "What ran" } }, false, facts)) } }
}

fn joined<const N: usize>(parts: [Option<&String>; N]) -> String {
    parts
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ")
}

fn holdings(environment: &EnvironmentInfo) -> Markup {
    let short = |hash: &str| {
        hash.trim_start_matches("sha256:")
            .chars()
            .take(12)
            .collect::<String>()
    };
    let lists = [
        ("skill", &environment.skills),
        ("rule", &environment.rules),
        ("MCP server", &environment.mcp),
    ];
    let line = |kind: &str, content: &Content| {
        html! {
            div {
                (kind) " " (content.name) " "
                code { (short(content.commit.as_ref().unwrap_or(&content.hash))) }
            }
        }
    };
    html! {
        @if let Some(prompt) = &environment.prompt { div { "prompt " code { (prompt) } } }
        @for (harness, instead) in &environment.runs_on {
            div { "runs on " (instead) " in place of " (harness) }
        }
        @if let Some(image) = &environment.image {
            div {
                "image " (image) " "
                @if let Some(digest) = &environment.image_digest { code { (short(digest)) } }
            }
        }
        @if !environment.workspace.hash.is_empty() { (line("workspace", &environment.workspace)) }
        @for (kind, list) in lists {
            @for content in list { (line(kind, content)) }
        }
        @if !environment.allow.is_empty() { div { "allows " (environment.allow.join(", ")) } }
        @if let Some(limits) = environment.limits {
            div {
                (limits.cpus) " CPUs, " (size(limits.memory_bytes)) " of memory, "
                (limits.pids) " processes"
            }
        }
    }
}
