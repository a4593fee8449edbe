//! The user's own templates. The file's extension says how values are escaped.

use std::path::Path;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{decode_strictly, shorten};
use evalctl_record::store::short_id;
use evalctl_record::{Attempt, Outcome, Record, Verdict};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};
use serde::Serialize;

use super::services;
use crate::block::Block;
use crate::note::Note;
use crate::{markdown, text, wording};

/// Enough for any report of the largest run, and an end to a loop that has none.
const FUEL: u64 = 50_000_000;
const MARKDOWN: &str = "markdown";

pub struct UserTemplate {
    name: String,
    environment: Box<Environment<'static>>,
}

/// What a template gets: the record's fields, the record itself, and shortcuts.
#[derive(Serialize)]
struct Variables<'a> {
    #[serde(flatten)]
    fields: &'a Record,
    record: &'a Record,
    short_id: &'a str,
    headline: String,
    answers: Vec<Answer<'a>>,
    caveats: Vec<String>,
    totals: String,
    scored: u32,
    pass_rate: Option<f64>,
    failure_rate: Option<f64>,
    duration: String,
    category: String,
    verdict_emoji: &'static str,
    failures: Vec<&'a Attempt>,
    errored: Vec<&'a Attempt>,
    coverage_percent: Option<f64>,
    tokens: Option<u64>,
    usd: Option<f64>,
}

/// One line of the built-in reports' answers.
#[derive(Serialize)]
struct Answer<'a> {
    /// `None` for an answer over all evals.
    eval: Option<&'a str>,
    text: String,
    details: Vec<String>,
}

fn answers(record: &Record) -> Vec<Answer<'_>> {
    let answer = |eval, note: Note| Answer {
        eval,
        text: note.sentence(),
        details: note.details,
    };
    let mut answers = Vec::new();
    for note in wording::overall_notes(record) {
        answers.push(answer(None, note));
    }
    for block in Block::under_run_headline(record) {
        for note in block.answers {
            answers.push(answer(Some(block.eval.name.as_str()), note));
        }
    }
    answers
}

impl UserTemplate {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        let source = decode_strictly(&bytes).map_err(|error| error.in_file(&name))?;
        let mut environment = Box::new(environment()?);
        environment
            .add_template_owned(name.clone(), source.into_owned())
            .map_err(refuse)?;
        Ok(Self { name, environment })
    }

    pub fn render(&self, record: &Record) -> Result<String> {
        let with = |outcome| {
            record
                .attempts
                .iter()
                .filter(|attempt| attempt.outcome == outcome)
                .collect()
        };
        let scored = record.passed + record.failed;
        let variables = Variables {
            fields: record,
            record,
            short_id: short_id(&record.run_id),
            headline: wording::run_headline(record).in_one_line(),
            answers: answers(record),
            caveats: wording::caveats(record),
            totals: wording::totals(record),
            scored,
            pass_rate: if scored > 0 {
                Some(f64::from(record.passed) / f64::from(scored))
            } else {
                None
            },
            failure_rate: (scored > 0).then(|| f64::from(record.failed) / f64::from(scored)),
            duration: text::duration(record.duration_seconds),
            category: category(record),
            verdict_emoji: match record.verdict {
                Verdict::Pass => "✅",
                Verdict::Fail => "❌",
                Verdict::Error => "⚠️",
            },
            failures: with(Outcome::Fail),
            errored: with(Outcome::Error),
            coverage_percent: record
                .tests
                .as_ref()
                .and_then(|tests| tests.coverage_percent),
            tokens: record.usage.map(|usage| usage.tokens()),
            usd: record.usage.and_then(|usage| usage.usd),
        };
        self.render_with(&variables)
    }

    pub fn render_with(&self, variables: &impl Serialize) -> Result<String> {
        let rendered = self
            .environment
            .get_template(&self.name)
            .and_then(|template| template.render(Serde(variables)));
        Ok(rendered.map_err(refuse)?)
    }
}

/// The tags that all of the run's evals share, as `--tag` chooses them, or else `all`.
fn category(record: &Record) -> String {
    let mut shared = record
        .evals
        .first()
        .map(|eval| eval.tags.clone())
        .unwrap_or_default();
    shared.retain(|tag| record.evals.iter().all(|eval| eval.tags.contains(tag)));
    if shared.is_empty() {
        "all".into()
    } else {
        shared.join(", ")
    }
}

fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .keep_trailing_newline(true)
            .build()?,
    );
    // The record leaves out fields that say nothing, so they may be tested; printing a misspelt
    // name is an error.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Only then does an error know which part of its line is at fault.
    environment.set_debug(true);
    environment.set_fuel(Some(FUEL));
    environment.set_auto_escape_callback(|name| {
        let name = [".j2", ".jinja", ".jinja2"]
            .iter()
            .find_map(|ending| name.strip_suffix(ending))
            .unwrap_or(name);
        match name.rsplit('.').next() {
            Some("md") => AutoEscape::Custom(MARKDOWN.into()),
            _ => minijinja::default_auto_escape_callback(name),
        }
    });
    environment.set_formatter(|out, state, value| {
        let shown = || value.to_string();
        match state.auto_escape() {
            AutoEscape::Json => minijinja::escape_formatter(out, state, value),
            _ if value.is_safe() || value.is_number() => Ok(out.write_str(&shown())?),
            AutoEscape::Html => Ok(out.write_str(&xml_text(&shown()))?),
            AutoEscape::Custom(_) => Ok(out.write_str(&markdown::escape(&shown()))?),
            _ => Ok(out.write_str(&text::clean(&shown()))?),
        }
    });

    type Escape = fn(&str) -> String;
    let escapes: [(&str, Escape); 5] = [
        (MARKDOWN, markdown::escape),
        ("xml", xml_attribute),
        ("slack", services::slack_text),
        ("github", super::github::message),
        ("csv", |field| {
            format!("\"{}\"", text::for_spreadsheet(field).replace('"', "\"\""))
        }),
    ];
    for (name, escape) in escapes {
        environment.add_filter(name, move |value: Value| {
            Value::from_safe_string(escape(&value.to_string()))
        });
    }
    type Show = fn(f64) -> String;
    let numbers: [(&str, Show); 4] = [
        ("percent", text::percent),
        ("points", text::points),
        ("usd", text::usd),
        ("duration", text::duration),
    ];
    for (name, show) in numbers {
        environment.add_filter(name, move |number: Option<f64>| {
            number.map_or("unknown".into(), show)
        });
    }
    Ok(environment)
}

/// Cleaning also takes out every character that XML forbids.
fn xml_text(raw: &str) -> String {
    quick_xml::escape::escape(text::clean(raw)).into_owned()
}

/// A parser turns plain newlines and tabs in an attribute into spaces.
fn xml_attribute(raw: &str) -> String {
    xml_text(raw).replace('\n', "&#10;").replace('\t', "&#9;")
}

fn refuse(error: minijinja::Error) -> Error {
    let place = format!(
        "{}:{}",
        error.name().unwrap_or("template"),
        error.line().unwrap_or(1)
    );
    let line = error
        .template_source()
        .zip(error.line())
        .and_then(|(source, line)| source.lines().nth(line.saturating_sub(1)));
    let culprit = error
        .template_source()
        .zip(error.range())
        .and_then(|(source, range)| source.get(range));
    let named = culprit
        .filter(|_| error.kind() == minijinja::ErrorKind::UndefinedError)
        .map(|name| format!("`{}`", shorten(&text::one_line(name), 80)));
    let detail = named
        .as_deref()
        .or(error.detail())
        .map(|detail| format!(": {detail}"))
        .unwrap_or_default();
    let snippet = line
        .map(|line| format!("\n  {}", shorten(&text::one_line(line), 200)))
        .unwrap_or_default();
    Error::new(
        Code::Template,
        format!("{place}: {}{detail}{snippet}", error.kind()),
    )
    .hint(
        "docs/reports.md lists the variables and filters; \
         use `| default(...)` on a field that a record may leave out",
    )
}
