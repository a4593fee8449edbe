//! The small pieces that pages share. A state always has a sign and a word, never a colour alone.

use evalctl_record::{ComparisonVerdict, Outcome, Record, RunState, Usage, Verdict};
use jiff::Timestamp;
use maud::{Markup, html};

use crate::{text, wording};

/// What a state looks like.
#[derive(Clone, Copy)]
pub struct Look {
    /// The class that colours it.
    pub class: &'static str,
    /// Its sign, as a path in a 12 by 12 box.
    path: &'static str,
}

pub const GOOD: Look = Look {
    class: "good",
    path: "M2.5 6.5l2.5 2.5 4.5-5.5",
};
pub const BAD: Look = Look {
    class: "bad",
    path: "M3 3l6 6M9 3l-6 6",
};
pub const WARN: Look = Look {
    class: "warn",
    path: "M6 2.2v4.6M6 9.6v.1",
};
pub const QUIET: Look = Look {
    class: "quiet",
    path: "M3 6h6",
};
pub const BUSY: Look = Look {
    class: "info",
    path: "M6 2a4 4 0 1 0 4 4",
};

impl From<Outcome> for Look {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Pass => GOOD,
            Outcome::Fail => BAD,
            Outcome::Error => WARN,
            Outcome::Skipped | Outcome::Cancelled => QUIET,
        }
    }
}

impl From<ComparisonVerdict> for Look {
    fn from(verdict: ComparisonVerdict) -> Self {
        match verdict {
            ComparisonVerdict::Helped => Look {
                class: "good",
                path: "M6 10V2.5M2.8 5.5L6 2.3l3.2 3.2",
            },
            ComparisonVerdict::Hurt => Look {
                class: "bad",
                path: "M6 2v7.5M2.8 6.5L6 9.7l3.2-3.2",
            },
            ComparisonVerdict::NoEffect => Look {
                class: "info",
                path: "M2.5 4.3h7M2.5 7.7h7",
            },
            ComparisonVerdict::CantTell => Look {
                class: "quiet",
                path: "M4 4.2a2 2 0 1 1 3 1.7c-.6.4-1 .7-1 1.4M6 9.8v.1",
            },
        }
    }
}

pub fn sign(look: impl Into<Look>) -> Markup {
    let Look { class, path } = look.into();
    html! { svg.sign.(class) viewBox="0 0 12 12" aria-hidden="true" { path d=(path) {} } }
}

pub fn badge(look: impl Into<Look>, word: &str) -> Markup {
    let look = look.into();
    html! { span.badge.(look.class) { (sign(look)) (word) } }
}

pub fn outcome(outcome: Outcome) -> Markup {
    badge(outcome, outcome.as_str())
}

pub fn verdict(verdict: Verdict) -> Markup {
    let look = match verdict {
        Verdict::Pass => GOOD,
        Verdict::Fail => BAD,
        Verdict::Error => WARN,
    };
    badge(look, verdict.as_str())
}

/// A run in progress has no verdict yet.
pub fn run_state(record: &Record) -> Markup {
    html! {
        @if record.state == RunState::Running {
            (badge(BUSY, "running"))
        } @else {
            (verdict(record.verdict))
        }
        @for word in wording::run_tags(record) { (tag(&word)) }
    }
}

/// What stands beside a figure that some attempts are missing from.
pub fn errors(count: usize) -> Markup {
    html! { @if count > 0 { " " (badge(WARN, &evalctl_base::text::plural(count, "error"))) } }
}

pub fn tag(word: &str) -> Markup {
    html! { span.tag { (word) } }
}

pub fn card(title: &str, lead: &str, body: Markup) -> Markup {
    html! {
        section.card {
            header { h3 { (title) } @if !lead.is_empty() { p { (with_code(lead)) } } }
            (body)
        }
    }
}

/// A table that scrolls sideways on a narrow screen, by keyboard too.
pub fn table(label: &str, content: Markup) -> Markup {
    html! { .scroll tabindex="0" role="region" aria-label=(label) { table { (content) } } }
}

pub fn notice(look: Look, message: &str) -> Markup {
    html! { p.notice.(look.class) { (sign(look)) span { (with_code(message)) } } }
}

/// A notice whose backticks stay as they are, for text that a user wrote.
pub fn plain_notice(look: Look, message: &str) -> Markup {
    html! { p.notice.(look.class) { (sign(look)) span { (message) } } }
}

/// The value of `aria-current`, which is absent on all links but one.
pub fn current_page(is_current: bool) -> Option<&'static str> {
    if is_current { Some("page") } else { None }
}

pub fn empty(title: &str, advice: &str) -> Markup {
    html! { .empty { h2 { (title) } p { (with_code(advice)) } } }
}

/// Sets what stands between backticks as code.
pub fn with_code(message: &str) -> Markup {
    let paired = message.matches('`').count().is_multiple_of(2);
    html! {
        @if paired {
            @for (at, piece) in message.split('`').enumerate() {
                @if at % 2 == 1 { code { (piece) } } @else { (piece) }
            }
        } @else { (message) }
    }
}

pub fn fold(summary: Markup, open: bool, body: Markup) -> Markup {
    html! { details.fold open[open] { summary { (summary) } .folded { (body) } } }
}

/// A browser drops a newline at the start of `pre`, so one is given for it to drop.
pub fn preformatted(content: &str) -> Markup {
    html! { pre.text tabindex="0" { "\n" (content) } }
}

/// One of the large figures at the top of a page.
pub fn figure(name: &str, value: &str, href: Option<String>) -> Markup {
    let content = html! { span.name { (name) } span.value { (value) } };
    html! {
        @if let Some(href) = href {
            a.figure href=(href) { (content) }
        } @else {
            .figure { (content) }
        }
    }
}

pub fn meter(share: f64, class: &str) -> Markup {
    html! {
        svg.meter aria-hidden="true" {
            rect.track width="100%" height="100%" rx="3" {}
            rect.fill.(class) width=(position(share)) height="100%" rx="3" {}
        }
    }
}

/// A fraction as a place in a drawing, which then fits any width without scaling its text.
pub fn position(share: f64) -> String {
    format!(
        "{:.2}%",
        if share.is_finite() {
            share.clamp(0.0, 1.0) * 100.0
        } else {
            0.0
        }
    )
}

/// In UTC, like the charts and every other report. The script adds the reader's own time as a tooltip.
pub fn time(timestamp: Timestamp) -> Markup {
    html! {
        time datetime=(timestamp.strftime("%Y-%m-%dT%H:%M:%SZ")) {
            (timestamp.strftime("%b %-d, %Y, %H:%M UTC"))
        }
    }
}

pub fn commit(record: &Record) -> Markup {
    html! {
        @if let Some(git) = &record.git {
            span.commit {
                code title=(git.commit) { (git.commit.chars().take(7).collect::<String>()) }
                @if let Some(branch) = &git.branch { " " (branch) }
                @if git.dirty { " " (tag("uncommitted")) }
            }
        }
    }
}

pub fn cost(usage: Option<Usage>) -> String {
    usage
        .and_then(|usage| usage.usd)
        .map_or("unknown".into(), text::usd)
}

pub fn tokens(usage: Option<Usage>) -> String {
    usage.map_or("unknown".into(), |usage| {
        text::quantity(usage.tokens() as f64)
    })
}

/// A bar of filters for the table beside it. Each choice narrows the rows by their `data-`
/// attribute of that name.
pub fn filters(noun: &str, choices: &[(&str, Vec<&str>)]) -> Markup {
    html! {
        .filters data-filters=(noun) {
            input type="search" name="q" placeholder={ "Search " (noun) "s" }
                aria-label={ "Search " (noun) "s" };
            @for (name, values) in choices.iter().filter(|(_, values)| values.len() > 1) {
                select name=(name) aria-label=(name) {
                    option value="" { "Any " (name) }
                    @for value in values { option value=(value) { (value) } }
                }
            }
            span.chip data-about hidden {}
            button.plain type="button" data-clear hidden { "Clear" }
            span.count data-count role="status" {}
        }
    }
}

/// What follows a filtered table.
pub fn filter_footer() -> Markup {
    html! {
        p.nothing data-nothing hidden { "Nothing matches these filters." }
        button.more type="button" data-more hidden { "Show more" }
    }
}
