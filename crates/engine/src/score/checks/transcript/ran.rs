//! `ran`, which reads the commands that the agent's shell ran, and not the text that they carried.

use evalctl_base::text::cut_markers;
use evalctl_spec::{Matcher, RanCheck, Search};

use super::tally::{Fit, Tally, calls};
use crate::score::finding::{Answer, CheckFinding};
use crate::score::matching::{CheckedText, describe};
use crate::score::{EvidenceStore, TurnWork};
use crate::shell::{CommandReader, Ran, Spelling};

pub fn ran(
    check: &RanCheck,
    turns: &[&TurnWork],
    evidence_store: &dyn EvidenceStore,
) -> CheckFinding {
    let mut reader = CommandReader::default();
    let tally = Tally::of(turns, |call| {
        let source = call.command.as_deref().unwrap_or_default();
        // What follows a cut may be the inside of a quotation, so it shows no command.
        let cut_at = cut_markers(source).first().map(|marker| marker.start);
        let fit = match cut_at {
            _ if source.is_empty() => Fit::NEVER,
            Some(end) => fit(&reader.read(&source[..end]), &check.matcher),
            None => fit(&reader.read(source), &check.matcher),
        };
        if cut_at.is_some() || call.hides_command() {
            Fit {
                times: fit.times,
                ..Fit::CUT
            }
        } else {
            fit
        }
    });
    let shown: Vec<_> = calls(turns)
        .filter_map(|call| call.command.as_deref())
        .map(|command| evidence_store.redact(command))
        .collect();
    let what = format!("a command that {}", describe(&check.matcher));
    tally.against(
        check.times,
        &what,
        shown.iter().map(String::as_str).collect(),
    )
}

fn fit(ran: &Ran, matcher: &Matcher) -> Fit {
    let is_match = |text: &str| CheckedText::new("", text).answer(matcher) == Answer::Yes;
    let is_run =
        |spelling: &Spelling| is_match(&spelling.text) && starts_in_command(spelling, matcher);
    let commands = ran
        .commands
        .iter()
        .filter(|spellings| spellings.iter().any(is_run));
    let times = match commands.count() {
        0 => u64::from(ran.scripts.iter().any(|script| is_match(script))),
        count => count as u64,
    };
    let may_hold = |text: &String| is_match(text) || text.lines().any(|line| is_match(line.trim()));
    let rest = if ran.is_partial {
        Fit::unclear("a command started too many scripts to read them all")
    } else if ran.unclear.iter().any(may_hold) {
        Fit::unclear("it stands in text that a program may or may not have run")
    } else {
        Fit::NEVER
    };
    Fit { times, ..rest }
}

/// A match may run on into what a command carries, as `git commit.*fix:` does, but may not lie wholly
/// in it.
fn starts_in_command(spelling: &Spelling, matcher: &Matcher) -> bool {
    let text = &spelling.text;
    let mut starts: Vec<_> = matcher
        .contains
        .iter()
        .filter_map(|part| text.find(part))
        .collect();
    for pattern in &matcher.matches {
        if let Search::Found(found) = pattern.find(text) {
            starts.push(found.start);
        }
    }
    starts
        .into_iter()
        .min()
        .is_none_or(|start| start < spelling.carried_from)
}
