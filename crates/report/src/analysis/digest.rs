//! A run as numbered facts, which is all that the model sees of it.

use evalctl_base::text::{plural, shorten};
use evalctl_record::store::short_id;
use evalctl_record::{ComparisonVerdict, Outcome, Record};
use serde::Serialize;

use crate::block::{Block, caveats, totals};
use crate::notes::Note;
use crate::page::Table;
use crate::text::one_line;

/// About 25,000 tokens.
const MOST_BYTES: usize = 100_000;
const MOST_FACT_CHARACTERS: usize = 900;

#[derive(Debug, Serialize)]
pub struct Digest {
    pub run_id: String,
    pub facts: Vec<Fact>,
    /// How many facts were left out for length.
    pub omitted: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct Fact {
    /// `F1`, `F2` and so on.
    pub id: String,
    pub eval: Option<String>,
    pub text: String,
    /// The attempts that show it.
    pub attempts: Vec<u32>,
    /// Set when the fact is a comparison's verdict.
    #[serde(skip)]
    pub verdict: Option<ComparisonVerdict>,
}

impl Digest {
    pub fn of(record: &Record) -> Self {
        let opening = format!(
            "run {}: {}; {}",
            short_id(&record.run_id),
            record.verdict.as_str(),
            totals(record)
        );
        let remarks = record
            .reasons
            .iter()
            .take(20)
            .map(|reason| reason.message.clone())
            .chain(caveats(record));
        let mut facts: Vec<_> = std::iter::once(opening)
            .chain(remarks)
            .map(|text| Fact {
                text,
                ..Fact::default()
            })
            .collect();

        // Each eval has an equal share, so that one noisy eval cannot crowd out the rest.
        let share = MOST_BYTES / record.evals.len().max(1);
        let mut omitted = 0;
        for block in Block::all(record) {
            let mut used = 0;
            for mut fact in eval_facts(record, &block) {
                fact.text = shorten(
                    &one_line(&format!("eval {}: {}", block.eval.name, fact.text)),
                    MOST_FACT_CHARACTERS,
                );
                used += fact.text.len();
                if used <= share {
                    facts.push(Fact {
                        eval: Some(block.eval.name.clone()),
                        ..fact
                    });
                } else {
                    omitted += 1;
                }
            }
        }
        for (index, fact) in facts.iter_mut().enumerate() {
            fact.id = format!("F{}", index + 1);
            fact.text = one_line(&fact.text);
        }
        Self {
            run_id: record.run_id.clone(),
            facts,
            omitted,
        }
    }

    pub fn text(&self) -> String {
        let facts: String = self
            .facts
            .iter()
            .map(|fact| format!("{}: {}\n", fact.id, fact.text))
            .collect();
        if self.omitted == 0 {
            facts
        } else {
            format!(
                "{facts}Left out for length: {}.\n",
                plural(self.omitted, "fact")
            )
        }
    }
}

/// The most important first.
fn eval_facts(record: &Record, block: &Block) -> Vec<Fact> {
    let plain = |text: String| Fact {
        text,
        ..Fact::default()
    };
    let eval = block.eval;
    let against = if eval.compared {
        " against control"
    } else {
        ""
    };
    let mut facts: Vec<_> = block
        .answers
        .iter()
        .map(|note| from_note(&format!("result{against}"), note))
        .collect();
    facts.push(plain(format!(
        "verdict {}, with {}",
        eval.verdict.as_str(),
        eval.harnesses.join(", ")
    )));
    facts.extend(rows(&block.cells).map(|row| plain(format!("cell {row}"))));
    for section in &block.sections {
        facts.extend(
            section
                .notes
                .iter()
                .map(|note| from_note(&section.title.to_lowercase(), note)),
        );
    }
    facts.extend(
        block
            .checks
            .iter()
            .flat_map(rows)
            .map(|row| plain(format!("check {row}"))),
    );
    let cases = eval
        .cases
        .iter()
        .take(3)
        .filter(|case| !case.prompts.is_empty());
    facts.extend(cases.map(|case| {
        plain(format!(
            "case {} asks {:?}",
            case.name,
            case.prompts.join(" / ")
        ))
    }));

    // One failure and one pass of each cell show what the agent thought it had done.
    for (cell, outcome) in record
        .cells
        .iter()
        .flat_map(|cell| [(cell, Outcome::Fail), (cell, Outcome::Pass)])
    {
        let mut attempts = record
            .attempts
            .iter()
            .filter(|a| cell.eval == eval.name && a.eval == eval.name && a.outcome == outcome);
        let Some(attempt) =
            attempts.find(|a| a.harness == cell.harness && a.environment == cell.environment)
        else {
            continue;
        };
        let changed: Vec<_> = attempt
            .changes
            .iter()
            .take(8)
            .map(|change| &change.path)
            .collect();
        let reply = attempt.turns.last().map_or("", |turn| &turn.reply);
        let place = format!(
            "attempt {} ({} on {}, {})",
            attempt.id,
            cell.environment,
            cell.harness,
            outcome.as_str()
        );
        let text = format!(
            "{place} changed {changed:?} and replied {:?}",
            shorten(reply, 400)
        );
        facts.push(Fact {
            attempts: vec![attempt.id],
            ..plain(text)
        });
    }
    facts
}

fn from_note(title: &str, note: &Note) -> Fact {
    let mut parts = vec![note.sentence()];
    parts.extend(note.details.iter().cloned());
    if let Some(list) = note.attempt_list() {
        parts.push(format!("in {}", plural(note.attempts.len(), "attempt")));
        parts.push(list);
    }
    Fact {
        text: format!("{title}: {}", parts.join("; ")),
        attempts: note.attempts.clone(),
        verdict: note.verdict,
        ..Fact::default()
    }
}

/// Each row as `name: column value, column value`.
fn rows(table: &Table) -> impl Iterator<Item = String> {
    let columns = table.filled(false);
    table.rows.iter().map(move |row| {
        let filled = columns
            .iter()
            .skip(1)
            .filter(|&&column| !row[column].text.is_empty());
        let values: Vec<_> = filled
            .map(|&column| format!("{} {}", table.columns[column].0, row[column].text))
            .collect();
        let heading =
            Some(&table.columns[0].0).filter(|heading| !heading.is_empty() && *heading != "checks");
        format!(
            "{}{}: {}",
            row[0].text,
            heading
                .map(|heading| format!(" ({heading})"))
                .unwrap_or_default(),
            values.join(", ")
        )
    })
}
