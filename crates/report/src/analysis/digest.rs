//! A run as numbered facts, which is all that the model sees of it.

use evalctl_base::text::{plural, shorten};
use evalctl_record::store::short_id;
use evalctl_record::{Attempt, ComparisonVerdict, Outcome, Record};
use serde::Serialize;

use crate::block::Block;
use crate::eval_results::EvalResults;
use crate::note::Note;
use crate::page::Table;
use crate::text::one_line;
use crate::wording;

/// About 25,000 tokens.
const MOST_BYTES: usize = 100_000;
const MOST_FACT_CHARACTERS: usize = 900;
const MOST_REPLY_CHARACTERS: usize = 400;
const MOST_REASONS: usize = 20;
const MOST_CASES: usize = 3;
const MOST_CHANGES: usize = 8;

#[derive(Debug, Serialize)]
pub struct Digest {
    pub run_id: String,
    pub facts: Vec<NumberedFact>,
    /// How many facts were left out for length.
    pub omitted: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct NumberedFact {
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
        let mut facts = run_facts(record);

        // Each eval has an equal share, so that one noisy eval cannot crowd out the rest.
        let share = MOST_BYTES / record.evals.len().max(1);
        let mut omitted = 0;
        for block in Block::under_run_headline(record) {
            let mut used = 0;
            for mut fact in eval_facts(record, &block) {
                fact.text = shorten(
                    &one_line(&format!("eval {}: {}", block.eval.name, fact.text)),
                    MOST_FACT_CHARACTERS,
                );
                used += fact.text.len();
                if used <= share {
                    facts.push(NumberedFact {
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
            // A fact that is of no attempts in particular rests on all of its eval's, or of the run's.
            if fact.attempts.is_empty() {
                let is_behind =
                    |it: &&Attempt| fact.eval.as_ref().is_none_or(|eval| *eval == it.eval);
                fact.attempts = record
                    .attempts
                    .iter()
                    .filter(is_behind)
                    .map(|it| it.id)
                    .collect();
            }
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

impl NumberedFact {
    fn plain(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

fn run_facts(record: &Record) -> Vec<NumberedFact> {
    let headline = wording::run_headline(record);
    let mut opening = NumberedFact::plain(format!(
        "run {}: {}; {}; {}",
        short_id(&record.run_id),
        record.verdict.as_str(),
        wording::totals(record),
        headline.in_one_line()
    ));
    opening.verdict = headline.verdict;

    let mut facts = vec![opening];
    for note in wording::overall_notes(record) {
        facts.push(from_note("result", &note));
    }
    for reason in record.reasons.iter().take(MOST_REASONS) {
        facts.push(NumberedFact::plain(reason.message.clone()));
    }
    facts.extend(
        wording::caveats(record)
            .into_iter()
            .map(NumberedFact::plain),
    );
    facts
}

/// The most important first.
fn eval_facts(record: &Record, block: &Block) -> Vec<NumberedFact> {
    let eval = block.eval;
    // A line names its baseline only when that is not the control, but a claim may name either.
    let title = if eval.compared && eval.control().is_some() {
        "result, against control unless it names another baseline"
    } else {
        "result"
    };
    let mut facts: Vec<_> = block
        .answers
        .iter()
        .map(|note| from_note(title, note))
        .collect();
    let harnesses = eval.harnesses.join(", ");
    facts.push(NumberedFact::plain(format!(
        "verdict {}, with {harnesses}",
        eval.verdict.as_str()
    )));
    let results = EvalResults::new(record, eval);
    for (row, cell) in rows(&block.cells).iter().zip(&results.cells) {
        facts.push(NumberedFact {
            attempts: results.attempts_in(cell).map(|it| it.id).collect(),
            ..NumberedFact::plain(format!("cell {row}"))
        });
    }
    for section in &block.sections {
        let title = section.title.to_lowercase();
        facts.extend(section.notes.iter().map(|note| from_note(&title, note)));
    }
    for row in block.checks.iter().flat_map(rows) {
        facts.push(NumberedFact::plain(format!("check {row}")));
    }
    for case in eval.cases.iter().take(MOST_CASES) {
        if !case.prompts.is_empty() {
            let prompts = case.prompts.join(" / ");
            facts.push(NumberedFact::plain(format!(
                "case {} asks {prompts:?}",
                case.name
            )));
        }
    }

    // One failure and one pass of each arm show what the agent thought it had done.
    for arm in eval.arms() {
        for outcome in [Outcome::Fail, Outcome::Pass] {
            let example = record
                .attempts
                .iter()
                .find(|it| it.eval == eval.name && it.outcome == outcome && arm.holds(it));
            facts.extend(example.map(example_fact));
        }
    }
    facts
}

fn example_fact(attempt: &Attempt) -> NumberedFact {
    let changes = attempt.changes.iter().take(MOST_CHANGES);
    let changed: Vec<_> = changes.map(|change| &change.path).collect();
    let reply = attempt.turns.last().map_or("", |turn| &turn.reply);
    let mut fact = NumberedFact::plain(format!(
        "attempt {} ({} on {}, {}) changed {changed:?} and replied {:?}",
        attempt.id,
        attempt.environment,
        attempt.harness,
        attempt.outcome.as_str(),
        shorten(reply, MOST_REPLY_CHARACTERS)
    ));
    fact.attempts.push(attempt.id);
    fact
}

fn from_note(title: &str, note: &Note) -> NumberedFact {
    let mut parts = note.lines();
    if let Some(list) = note.attempt_list() {
        parts.push(format!("in {}", plural(note.attempts.len(), "attempt")));
        parts.push(list);
    }
    NumberedFact {
        text: format!("{title}: {}", parts.join("; ")),
        attempts: note.attempts.clone(),
        verdict: note.verdict,
        ..NumberedFact::default()
    }
}

/// Each row as `name (heading): column value, column value`.
fn rows(table: &Table) -> Vec<String> {
    let columns = table.filled(false);
    let heading = match table.columns[0].0.as_str() {
        "" | "checks" => String::new(),
        heading => format!(" ({heading})"),
    };
    let mut lines = Vec::new();
    for row in &table.rows {
        let mut values = Vec::new();
        for &column in columns.iter().skip(1) {
            if !row[column].text.is_empty() {
                values.push(format!("{} {}", table.columns[column].0, row[column].text));
            }
        }
        lines.push(format!("{}{heading}: {}", row[0].text, values.join(", ")));
    }
    lines
}
