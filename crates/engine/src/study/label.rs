//! Chooses the judged checks that a person is to label, and reads labels from a file.

use std::path::Path;

use anyhow::{Context, Result};
use evalctl_base::error::{Code, Error};
use evalctl_base::text::{decode, decode_strictly};
use evalctl_base::tree::sha256;
use evalctl_record::store::StoredRun;
use evalctl_record::{Attempt, CheckResult, Label, LabelAnswer, Record};
use indexmap::IndexMap;
use serde_json::Value;

/// How many attempts of each arm one sitting offers.
const ATTEMPTS_OF_EACH_ARM: usize = 10;

/// One check to label. Its id says nothing of its arm, as an attempt's number would.
pub struct Item<'a> {
    pub id: String,
    pub attempt: &'a Attempt,
    pub check: &'a CheckResult,
}

impl<'a> Item<'a> {
    fn all(record: &'a Record) -> Vec<Self> {
        let item = |(attempt, check): (&'a Attempt, &'a CheckResult)| Self {
            id: sha256(format!("{} {} {}", record.run_id, attempt.id, check.name))[..10].to_owned(),
            attempt,
            check,
        };
        record.judged_checks().map(item).collect()
    }

    /// What the judge was shown, without its rules, and the question.
    pub fn evidence_and_question(&self, run: &StoredRun) -> Result<(String, String)> {
        let judgement = self
            .check
            .judge
            .as_ref()
            .context("the check was not judged")?;
        let input = run.bytes(
            judgement
                .input
                .as_ref()
                .context("the judge's input was not kept")?,
        )?;
        let input = decode(&input);
        // The first tag is in the sentence that introduces them.
        let (_, rest) = input
            .split_once("<evidence-")
            .context("the judge's input has no evidence")?;
        let (code, rest) = rest
            .split_once("> tags.")
            .context("the judge's input has no evidence")?;
        let [opening, closing] = ["<", "</"].map(|start| format!("{start}evidence-{code}>\n"));
        let (evidence, asked) = rest.rsplit_once(&closing).unwrap_or((rest, ""));
        let question = match judgement.question.as_str() {
            "" => asked.trim().trim_start_matches("The question: "),
            question => question,
        };
        let evidence = evidence.replace(&opening, "").replace(&closing, "");
        Ok((evidence.trim().to_owned(), question.to_owned()))
    }

    pub fn labelled(&self, label: LabelAnswer) -> Label {
        let question = self.check.judge.as_ref().map(|it| it.question.clone());
        Label {
            attempt: self.attempt.id,
            check: self.check.name.clone(),
            question: question.unwrap_or_default(),
            label,
        }
    }
}

/// A random sample of the checks that have no label yet, with as many attempts of each arm. An
/// attempt's checks stay together, since they share its evidence.
pub fn sample(record: &Record) -> Vec<Item<'_>> {
    let mut by_attempt: IndexMap<u32, Vec<Item>> = IndexMap::new();
    for item in Item::all(record) {
        if Label::of(&record.labels, item.attempt, item.check).is_none() {
            by_attempt.entry(item.attempt.id).or_default().push(item);
        }
    }
    // A hash shuffles them in the same way each time, so quitting cannot draw a better sample.
    let chance = |salt: &str, id: u32| sha256(format!("{salt} {} {id}", record.run_id));
    by_attempt.sort_by_cached_key(|id, _| chance("draw", *id));
    let mut drawn: IndexMap<_, usize> = IndexMap::new();
    let mut rounds = Vec::new();
    for (id, items) in by_attempt {
        let count = drawn.entry(items[0].attempt.arm()).or_default();
        *count += 1;
        if *count <= ATTEMPTS_OF_EACH_ARM {
            rounds.push((*count, chance("order", id), items));
        }
    }
    // Each round has one attempt of each arm, so whoever stops early has seen all arms alike.
    rounds.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
    rounds.into_iter().flat_map(|(.., items)| items).collect()
}

/// The labels in a CSV or JSON Lines file. Each has `label`, and `id`, or `attempt` and `check`.
pub fn from_file(path: &Path, record: &Record) -> Result<Vec<Label>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = decode_strictly(&bytes).map_err(|error| error.in_file(path.display()))?;
    let items = Item::all(record);
    let mut labels = Vec::new();
    for (line, row) in rows(&text) {
        let label = row.and_then(|row| label_in(&row, &items)).map_err(|why| {
            Error::new(Code::InvalidInput, format!("{}:{line}: {why}", path.display())).hint(
                "each row has a `label` of yes, no or skip, and an `id` from `evalctl label --json`, \
                 or an `attempt` and a `check`",
            )
        })?;
        labels.extend(label);
    }
    if labels.is_empty() {
        let error = Error::new(
            Code::InvalidInput,
            format!("{} holds no label", path.display()),
        );
        return Err(error.hint("fill in its `label` column").into());
    }
    Ok(labels)
}

/// Each row as an object, with its line.
fn rows(text: &str) -> Vec<(u64, Result<Value, String>)> {
    if let Ok(Value::Array(rows)) = text.parse() {
        return rows.into_iter().map(|row| (1, Ok(row))).collect();
    }
    if text.trim_start().starts_with('{') {
        let lines = (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty());
        let parse = |line: &str| line.parse().map_err(|_| "this line is not JSON".to_owned());
        return lines.map(|(number, line)| (number, parse(line))).collect();
    }
    // Spreadsheets in many countries save with semicolons.
    let header = text.lines().next().unwrap_or_default();
    let delimiter = [b'\t', b';']
        .into_iter()
        .find(|it| header.as_bytes().contains(it));
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter.unwrap_or(b','))
        .trim(csv::Trim::All)
        .flexible(true);
    let mut reader = builder.from_reader(text.as_bytes());
    let names = reader.headers().cloned().unwrap_or_default();
    let row = |row: csv::Result<csv::StringRecord>| match row {
        Ok(row) => {
            let fields = names.iter().map(str::to_lowercase).zip(&row);
            (
                row.position().map_or(1, csv::Position::line),
                Ok(fields.collect()),
            )
        }
        Err(error) => (
            error.position().map_or(1, csv::Position::line),
            Err(error.to_string()),
        ),
    };
    reader.into_records().map(row).collect()
}

/// `None` for a row whose label was left empty.
fn label_in(row: &Value, items: &[Item]) -> Result<Option<Label>, String> {
    let field = |name: &str| match &row[name] {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    };
    let answer = match field("label").to_lowercase().as_str() {
        "yes" | "y" | "true" => LabelAnswer::Yes,
        "no" | "n" | "false" => LabelAnswer::No,
        "skip" | "s" => LabelAnswer::Skip,
        "" => return Ok(None),
        other => return Err(format!("`{other}` is no label")),
    };
    let (id, attempt, check) = (field("id"), field("attempt"), field("check"));
    let is_meant = |item: &&Item| {
        let is_named = item.attempt.id.to_string() == attempt
            && (check.is_empty() || item.check.name == check);
        item.id == id || (id.is_empty() && is_named)
    };
    match Vec::from_iter(items.iter().filter(is_meant))[..] {
        [only] => Ok(Some(only.labelled(answer))),
        [] => Err("this run has no such judged check".into()),
        _ => Err(format!(
            "attempt {attempt} has several judged checks, and this names none"
        )),
    }
}
