//! Slack's messages, and the few lines in which it and GitHub get a result.

use evalctl_base::text::{plural, shorten};
use evalctl_record::{Record, Verdict};
use serde_json::{Value, json};

use crate::block::Block;
use crate::note::Note;
use crate::text::{clean, one_line};
use crate::wording;

/// Text goes in `plain_text` blocks, where Slack reads no markup.
pub fn slack(record: &Record) -> String {
    // Slack takes 50 blocks of 3,000 characters.
    const MOST_EVALS: usize = 45;
    let text = |lines: &[String]| {
        let escaped = slack_text(
            &lines
                .iter()
                .map(|line| one_line(line))
                .collect::<Vec<_>>()
                .join("\n"),
        );
        json!({ "type": "plain_text", "text": shorten(&escaped, 3000), "emoji": false })
    };
    let section = |lines: &[String]| json!({ "type": "section", "text": text(lines) });
    let title = format!("evalctl: {}", record.verdict.as_str());
    let mut blocks: Vec<Value> = vec![
        json!({ "type": "header", "text": text(std::slice::from_ref(&title)) }),
        section(&overview(record)),
    ];

    let mut evals: Vec<_> = Block::under_run_headline(record).collect();
    evals.sort_by_key(|block| block.eval.verdict == Verdict::Pass);
    for block in evals.iter().take(MOST_EVALS) {
        let heading = format!("{}: {}", block.eval.verdict.as_str(), block.eval.name);
        blocks.push(section(&[vec![heading], gist(record, block)].concat()));
    }
    if evals.len() > MOST_EVALS {
        blocks.push(section(&[format!(
            "Left out for length: {}.",
            plural(evals.len() - MOST_EVALS, "more eval")
        )]));
    }
    blocks.push(
        json!({ "type": "context", "elements": [text(&[format!("Run {}", record.run_id)])] }),
    );
    // A notification shows only `text`.
    let headline = wording::run_headline(record).text;
    let notification = slack_text(&format!("{title}. {headline} {}", wording::totals(record)));
    format!("{:#}\n", json!({ "text": notification, "blocks": blocks }))
}

pub fn slack_text(text: &str) -> String {
    clean(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

pub fn overview(record: &Record) -> Vec<String> {
    let mut lines = wording::run_headline(record).lines();
    lines.extend(wording::overall_notes(record).iter().flat_map(Note::lines));
    lines.push(wording::totals(record));
    let own_reasons = record.reasons.iter().filter(|reason| reason.eval.is_none());
    lines.extend(own_reasons.map(|reason| reason.message.clone()));
    lines.extend(wording::caveats(record));
    lines
}

/// An eval's answers and, unless it passed, the first few things that went wrong.
pub fn gist(record: &Record, block: &Block) -> Vec<String> {
    let mut lines: Vec<_> = block.answers.iter().flat_map(Note::lines).collect();
    let reasons = record
        .reasons
        .iter()
        .filter(|reason| reason.eval.as_ref() == Some(&block.eval.name));
    lines.extend(reasons.map(|reason| reason.message.clone()));
    if block.eval.verdict != Verdict::Pass {
        lines.extend(block.problems().take(5).map(|note| note.sentence()));
    }
    lines
}
