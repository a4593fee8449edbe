//! One attempt, step by step: what the agent did, what it changed, what the checks found, what left
//! the sandbox.

mod servers;

use std::io::{BufRead, BufReader};

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{decode, plural, shorten};
use evalctl_record::store::{StoredRun, short_id};
use evalctl_record::transcript::{Event, EventKind};
use evalctl_record::{Attempt, CheckResult, Outcome, Record, Usage};
use serde_json::json;

use super::page::{Column, Page, Table, Tone, View, plain, span};
use super::sections::stop_note;
use super::text::{duration, json_name, quantity, size, usd};
use super::wording::{self, test_counts};

// How much is shown without `--full`.
const MOST_EVENTS: usize = 400;
const MOST_CHANGES: usize = 40;
const MOST_DIFF_LINES: usize = 200;
const MOST_CALLS: usize = 20;
const LONGEST_LINE: usize = 600;

// The lines of an excerpt, by how much a reader needs of its kind of text.
const SHORT_EXCERPT: usize = 6;
const MEDIUM_EXCERPT: usize = 12;
const FINDINGS_EXCERPT: usize = 20;
const LONG_EXCERPT: usize = 30;

/// The parts of an attempt to show.
#[derive(Clone, Copy, Debug)]
pub struct AttemptParts {
    pub transcript: bool,
    pub diff: bool,
    pub checks: bool,
    pub traffic: bool,
    pub logs: bool,
    /// Cut nothing short.
    pub full: bool,
}

impl AttemptParts {
    pub const ALL: Self = Self {
        transcript: true,
        diff: true,
        checks: true,
        traffic: true,
        logs: true,
        full: false,
    };
}

pub fn find_attempt(record: &Record, id: u32) -> Result<&Attempt, Error> {
    record
        .attempts
        .iter()
        .find(|attempt| attempt.id == id)
        .ok_or_else(|| {
            let error = Error::new(
                Code::NotFound,
                format!("run {} has no attempt {id}", record.run_id),
            );
            error.hint(format!(
                "`evalctl show {} --attempts` lists them",
                short_id(&record.run_id)
            ))
        })
}

/// The attempt as the record has it, and the content of the stored files that were asked for.
pub fn attempt_json(
    run: &StoredRun,
    attempt: &Attempt,
    parts: AttemptParts,
) -> Result<serde_json::Value> {
    let text = |blob| run.bytes(blob).map(|bytes| decode(&bytes).into_owned());
    let mut document = json!({ "run_id": run.id, "attempt": attempt });
    if parts.transcript {
        document["transcript"] = json!(run.events(attempt)?.collect::<Result<Vec<_>>>()?);
    }
    if parts.transcript && !attempt.servers.is_empty() {
        let servers = attempt.servers.iter().map(|server| {
            let definitions = crate::definitions::load(run, server)?;
            Ok(json!({ "name": server.name, "definitions": definitions, "calls": run.calls(&server.calls)? }))
        });
        document["servers"] = servers.collect::<Result<_>>()?;
    }
    if parts.transcript && !attempt.mocks.is_empty() {
        let hosts = attempt.mocks.iter();
        let hosts = hosts.map(|it| Ok(json!({ "host": it.host, "calls": run.calls(&it.calls)? })));
        document["mocks"] = hosts.collect::<Result<_>>()?;
    }
    if parts.diff {
        document["diff"] = json!(attempt.diff.as_ref().map(text).transpose()?);
    }
    if parts.logs {
        let logs = attempt
            .logs
            .iter()
            .map(|log| Ok(json!({ "name": log.name, "text": text(&log.content)? })));
        document["logs"] = logs.collect::<Result<_>>()?;
    }
    Ok(document)
}

/// All of an attempt's steps, grouped, with long output cut short.
pub fn attempt_steps(run: &StoredRun, attempt: &Attempt, view: View) -> String {
    attempt_parts(run, attempt, AttemptParts::ALL, view)
}

pub fn attempt_parts(
    run: &StoredRun,
    attempt: &Attempt,
    parts: AttemptParts,
    view: View,
) -> String {
    let mut writer = AttemptWriter {
        page: Page::new(view),
        run,
        attempt,
        full: parts.full,
    };
    writer.heading();
    let has_traffic = !attempt.traffic.calls.is_empty() || !attempt.traffic.hosts.is_empty();
    if parts.transcript && attempt.transcript.is_some() {
        writer.part("Transcript", AttemptWriter::transcript);
    }
    if parts.transcript && !attempt.servers.is_empty() {
        writer.part("MCP servers", AttemptWriter::servers);
    }
    if parts.transcript && !attempt.mocks.is_empty() {
        writer.part("Mocked hosts", AttemptWriter::mocks);
    }
    // An agent that never started had no chance to change anything.
    if parts.diff && attempt.stop.is_some() {
        writer.part("Changes", AttemptWriter::changes);
    }
    if parts.checks && !attempt.checks.is_empty() {
        writer.part("Checks", AttemptWriter::checks);
    }
    if parts.traffic && has_traffic {
        writer.part("Traffic", AttemptWriter::traffic);
    }
    if parts.logs && !attempt.logs.is_empty() {
        writer.part("Logs", AttemptWriter::logs);
    }
    writer.page.finish()
}

struct AttemptWriter<'a> {
    page: Page,
    run: &'a StoredRun,
    attempt: &'a Attempt,
    full: bool,
}

impl AttemptWriter<'_> {
    fn part(&mut self, title: &str, write: fn(&mut Self) -> Result<()>) {
        self.page.gap();
        self.page.say(0, &[span(title, Tone::Strong)]);
        // One missing file must not hide the other parts.
        if let Err(error) = write(self) {
            self.page
                .say(2, &[span(format!("{error:#}"), Tone::Unsure)]);
        }
    }

    fn heading(&mut self) {
        let attempt = self.attempt;
        let Attempt {
            id,
            eval,
            case,
            harness,
            environment,
            run,
            outcome,
            ..
        } = attempt;
        let title = format!("attempt {id}: {eval}");
        self.page.say(
            0,
            &[
                span(outcome.as_str().to_uppercase(), *outcome),
                span(title, Tone::Strong),
            ],
        );
        self.page.say(
            2,
            &[plain(format!(
                "{environment} on {harness}, case {case}, run {run}"
            ))],
        );
        let mut facts = Vec::new();
        facts.extend(wording::score_remark(attempt));
        facts.extend(wording::reuse_remark(attempt));
        facts.extend(attempt.stop.and_then(stop_note));
        if attempt.retries > 0 {
            facts.push(format!("try {}", attempt.retries + 1));
        }
        facts.extend(attempt.usage.filter(|usage| usage.tokens() > 0).map(spend));
        facts.extend(
            attempt
                .judge_usage
                .map(|usage| format!("judge {}", spend(usage))),
        );
        let stand_ins = attempt.stand_in_usage.map(spend);
        facts.extend(stand_ins.map(|spent| format!("simulated user or tools {spent}")));
        let phases: Vec<_> = attempt
            .phases
            .iter()
            .map(|p| format!("{} {}", p.name.as_str(), duration(p.seconds)))
            .collect();
        for (text, tone) in [
            (&attempt.reason, (*outcome).into()),
            (&facts.join(" · "), Tone::Plain),
            (&phases.join(", "), Tone::Faint),
        ] {
            if !text.is_empty() {
                self.page.say(2, &[span(text, tone)]);
            }
        }
        for item in &attempt.exposure {
            let [installed, offered, used] =
                [item.installed, item.offered, item.used].map(|fact| json_name(&fact));
            let how = if item.is_name_only() {
                " (by name only)"
            } else {
                ""
            };
            let facts = format!("installed {installed}, offered {offered}{how}, used {used}");
            self.page.say(
                2,
                &[plain(format!(
                    "{} {}: {facts}",
                    item.kind.in_words(),
                    item.name
                ))],
            );
        }
    }

    fn transcript(&mut self) -> Result<()> {
        let mut events = self.run.events(self.attempt)?;
        for event in events.by_ref().take(self.limit(MOST_EVENTS)) {
            self.event(&event?);
        }
        self.cut_note(2, events.count(), "event");
        Ok(())
    }

    fn event(&mut self, event: &Event) {
        let mut write = |label: &str, tone: Tone, text: &str, most_lines: usize| {
            let time = match event.at_ms {
                0 => String::new(),
                at_ms => duration(at_ms as f64 / 1e3),
            };
            self.page
                .say(2, &[span(label, tone), span(time, Tone::Faint)]);
            let text_tone = if tone == Tone::Faint {
                Tone::Faint
            } else {
                Tone::Plain
            };
            self.excerpt(4, text, most_lines, text_tone);
        };
        match &event.kind {
            EventKind::Prompt { text, simulated } => {
                let who = if *simulated {
                    "simulated user"
                } else {
                    "prompt"
                };
                write(
                    &format!("{who} {}", event.turn),
                    Tone::Accent,
                    text,
                    LONG_EXCERPT,
                );
            }
            EventKind::Message { text } => write("agent", Tone::Accent, text, LONG_EXCERPT),
            EventKind::Subagent { text } => write("subagent", Tone::Faint, text, MEDIUM_EXCERPT),
            EventKind::Gap { text } => write("not shown", Tone::Unsure, text, MEDIUM_EXCERPT),
            EventKind::Thinking { text } => write("thinking", Tone::Faint, text, SHORT_EXCERPT),
            EventKind::ToolCall(call) => {
                let input = match &call.command {
                    Some(command) => format!("$ {command}"),
                    None => call.input.to_string(),
                };
                write(
                    &format!("tool {}", call.name),
                    Tone::Accent,
                    &input,
                    MEDIUM_EXCERPT,
                );
            }
            EventKind::ToolResult(result) => {
                let exit = match result.exit_code {
                    None | Some(0) => String::new(),
                    Some(code) => format!(", exit {code}"),
                };
                if result.is_error {
                    write(
                        &format!("tool error{exit}"),
                        Tone::Bad,
                        &result.output,
                        MEDIUM_EXCERPT,
                    );
                } else {
                    write(
                        &format!("result{exit}"),
                        Tone::Faint,
                        &result.output,
                        MEDIUM_EXCERPT,
                    );
                }
            }
            EventKind::Error { text } => write("error", Tone::Bad, text, MEDIUM_EXCERPT),
            EventKind::Raw { text } => write("output", Tone::Faint, text, SHORT_EXCERPT),
            EventKind::Cut { events } => {
                write(
                    &format!("{events} events were not kept"),
                    Tone::Unsure,
                    "",
                    0,
                );
            }
        }
    }

    fn changes(&mut self) -> Result<()> {
        let changes = &self.attempt.changes;
        let most = self.limit(MOST_CHANGES);
        for change in changes.iter().take(most) {
            self.page.say(
                2,
                &[
                    span(json_name(&change.change), Tone::Accent),
                    plain(&change.path),
                ],
            );
        }
        self.cut_note(2, changes.len().saturating_sub(most), "file");
        match self.attempt.turns.last().and_then(|turn| turn.cut.as_ref()) {
            Some(cut) => self.page.say(
                2,
                &[span(
                    format!("a limit cut the capture: {cut}"),
                    Tone::Unsure,
                )],
            ),
            None if changes.is_empty() => self.page.say(2, &[span("none", Tone::Faint)]),
            None => {}
        }
        let Some(diff) = &self.attempt.diff else {
            return Ok(());
        };
        self.page.gap();
        let mut lines = BufReader::new(self.run.open(diff)?).split(b'\n');
        for line in lines.by_ref().take(self.limit(MOST_DIFF_LINES)) {
            let line = decode(&line?).into_owned();
            let tone = match line.as_bytes() {
                [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => Tone::Strong,
                [b'+', ..] => Tone::Good,
                [b'-', ..] => Tone::Bad,
                [b'@', ..] => Tone::Accent,
                _ => Tone::Plain,
            };
            self.page.verbatim(2, &self.shorten_line(&line), tone);
        }
        self.cut_note(2, lines.count(), "line");
        Ok(())
    }

    fn checks(&mut self) -> Result<()> {
        for check in &self.attempt.checks {
            self.check(check);
        }
        Ok(())
    }

    fn check(&mut self, check: &CheckResult) {
        let mut remarks = Vec::new();
        if self.attempt.turns.len() > 1 {
            remarks.push(format!("turn {}", check.turn));
        }
        remarks.extend(wording::check_remarks(check));
        remarks.extend(check.tests.as_ref().map(test_counts));
        let remarks = if remarks.is_empty() {
            String::new()
        } else {
            format!("({})", remarks.join(", "))
        };
        self.page.say(
            2,
            &[
                span(check.outcome.as_str(), check.outcome),
                plain(&check.name),
                span(remarks, Tone::Faint),
            ],
        );
        if check.outcome == Outcome::Pass && !self.full {
            return;
        }
        self.excerpt(4, &check.message, MEDIUM_EXCERPT, Tone::Plain);
        // What the message says already is not repeated.
        let findings = check
            .findings
            .iter()
            .filter(|finding| !check.message.contains(*finding));
        let tests = check.failed_tests.iter().map(|test| match &test.message {
            Some(message) => format!("{}: {message}", test.name),
            None => test.name.clone(),
        });
        let votes = check.judge.as_ref().map_or(&[][..], |judge| &judge.votes);
        let reasons = votes
            .iter()
            .map(|vote| vote.error.as_ref().unwrap_or(&vote.reasons))
            .filter(|reason| !check.message.contains(*reason));
        let quotes = votes.iter().filter(|vote| !vote.quote.is_empty());
        let quotes = quotes.map(|vote| format!("it quotes: {}", vote.quote));
        let lines: Vec<_> = findings
            .chain(reasons)
            .cloned()
            .chain(quotes)
            .chain(tests)
            .collect();
        self.excerpt(4, &lines.join("\n"), FINDINGS_EXCERPT, Tone::Plain);
        self.excerpt(4, &check.output, LONG_EXCERPT, Tone::Faint);
    }

    fn traffic(&mut self) -> Result<()> {
        use Column::{Number, Text};
        let traffic = &self.attempt.traffic;
        let most = self.limit(MOST_CALLS);
        let mut calls = Table::new(&[
            ("model call", Text),
            ("status", Number),
            ("end", Text),
            ("sent", Number),
            ("tokens", Number),
            ("cost", Number),
            ("time", Number),
            ("error", Text),
        ]);
        for call in traffic.calls.iter().take(most) {
            calls.rows.push(vec![
                plain(
                    call.served_model
                        .as_ref()
                        .or(call.requested_model.as_ref())
                        .unwrap_or(&call.provider),
                ),
                plain(call.status.map_or("-".into(), |status| status.to_string())),
                plain(json_name(&call.end)),
                plain(size(call.request_bytes)),
                plain(
                    call.usage
                        .map_or("unknown".into(), |usage| quantity(usage.tokens() as f64)),
                ),
                plain(
                    call.usage
                        .and_then(|usage| usage.usd)
                        .map_or("unknown".into(), usd),
                ),
                plain(duration(call.duration_ms as f64 / 1e3)),
                span(call.error.clone().unwrap_or_default(), Tone::Bad),
            ]);
        }
        self.page.table(2, &calls);
        self.cut_note(2, traffic.calls.len().saturating_sub(most), "call");
        for contact in &traffic.hosts {
            let decision = if contact.allowed {
                span("allowed", Tone::Good)
            } else {
                span("refused", Tone::Bad)
            };
            let when = format!(
                "{} in {}",
                plural(contact.count as usize, "time"),
                json_name(&contact.phase)
            );
            let why = contact
                .fix
                .as_ref()
                .map(|fix| format!("to let it through: {fix}"))
                .or(contact.reason.clone());
            let host = plain(format!("{}:{}", contact.host, contact.port));
            self.page.say(
                2,
                &[
                    decision,
                    host,
                    span(format!("({when})"), Tone::Faint),
                    plain(why.unwrap_or_default()),
                ],
            );
        }
        if traffic.omitted_contacts > 0 {
            self.page.say(
                2,
                &[span(
                    format!(
                        "{} more connections were not kept",
                        traffic.omitted_contacts
                    ),
                    Tone::Faint,
                )],
            );
        }
        Ok(())
    }

    fn logs(&mut self) -> Result<()> {
        for log in &self.attempt.logs {
            self.page.say(2, &[span(&log.name, Tone::Accent)]);
            self.excerpt(
                4,
                &decode(&self.run.bytes(&log.content)?),
                LONG_EXCERPT,
                Tone::Faint,
            );
        }
        Ok(())
    }

    /// The head and tail of `text`, in at most `most` lines.
    fn excerpt(&mut self, indent: usize, text: &str, most: usize, tone: Tone) {
        let lines: Vec<_> = text.trim_end().lines().collect();
        let cut = if self.full {
            0
        } else {
            lines.len().saturating_sub(most)
        };
        let head = if cut == 0 { lines.len() } else { most / 2 };
        let shown = |part: &[&str]| {
            part.iter()
                .map(|line| self.shorten_line(line) + "\n")
                .collect::<String>()
        };
        let start = shown(&lines[..head]);
        let end = shown(&lines[head + cut..]);
        self.page.verbatim(indent, &start, tone);
        self.cut_note(indent, cut, "line");
        self.page.verbatim(indent, &end, tone);
    }

    /// `usual`, unless the user asked that nothing be cut.
    fn limit(&self, usual: usize) -> usize {
        if self.full { usize::MAX } else { usual }
    }

    fn shorten_line(&self, line: &str) -> String {
        shorten(line, self.limit(LONGEST_LINE))
    }

    fn cut_note(&mut self, indent: usize, count: usize, noun: &str) {
        if count > 0 {
            let note = format!(
                "… {} (`evalctl show --full` has all)",
                plural(count, &format!("more {noun}"))
            );
            self.page.say(indent, &[span(note, Tone::Faint)]);
        }
    }
}

fn spend(usage: Usage) -> String {
    format!(
        "{} tokens, {}",
        quantity(usage.tokens() as f64),
        usage.usd.map_or("cost unknown".into(), usd)
    )
}
