//! An eval's `questions`: which of two attempts did better, asked blind and in both orders.

use anyhow::{Context, Result};
use evalctl_gateway::Client;
use evalctl_gateway::model::Question;
use evalctl_record::store::StoredRun;
use evalctl_record::{Attempt, Pair, QuestionResult, Standing, Usage, Vote, Winner};
use evalctl_spec::Eval;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::ask::{ask_for_verdict, kept, transcribe};
use super::verdict::{Choice, PAIR_RULES, pair_schema, read_choice};
use super::{Judge, input, total_usage};
use crate::score::{EvidenceStore, stored};

const PAIRS_AT_ONCE: usize = 4;

/// What a question about one pair needs.
#[derive(Clone, Copy)]
struct PairQuestion<'a> {
    client: &'a Client,
    eval: &'a Eval,
    question: &'a str,
    run: &'a StoredRun,
    evidence_store: &'a dyn EvidenceStore,
}

impl Judge {
    /// Answers each of `eval`'s questions from the attempts that `run` has stored.
    pub async fn compare(
        &self,
        eval: &Eval,
        attempts: &[Attempt],
        run: &StoredRun,
        evidence_store: &dyn EvidenceStore,
    ) -> Result<Vec<QuestionResult>> {
        let pairs = pairs(eval, attempts);
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        let mut results = Vec::new();
        for question in &eval.questions {
            let (model, client) = self.client(None).context("the judge has no model")?;
            let pair_question = PairQuestion {
                client,
                eval,
                question,
                run,
                evidence_store,
            };
            let asked: Vec<_> = pairs
                .iter()
                .map(|(first, second)| pair_question.about(first, second))
                .collect();
            let answers: Vec<_> = stream::iter(asked)
                .buffered(PAIRS_AT_ONCE)
                .try_collect()
                .await?;

            let mut result = QuestionResult {
                eval: eval.name.clone(),
                question: question.clone(),
                model: model.clone(),
                ..Default::default()
            };
            let mut usage = Vec::new();
            for ((first, second), (pair, used)) in pairs.iter().zip(answers) {
                if first.harness == second.harness {
                    let names = [first.environment.as_str(), second.environment.as_str()];
                    tally(&mut result.by_environment, names, pair.winner);
                } else {
                    let names = [first.harness.as_str(), second.harness.as_str()];
                    tally(&mut result.by_harness, names, pair.winner);
                }
                result.pairs.push(pair);
                usage.extend(used);
            }
            results.push(QuestionResult {
                usage: total_usage(usage),
                ..result
            });
        }
        Ok(results)
    }
}

/// Scored attempts of the same case and repeat, which differ in their environment or their harness
/// and not in both.
fn pairs<'a>(eval: &Eval, attempts: &'a [Attempt]) -> Vec<(&'a Attempt, &'a Attempt)> {
    let takes_part = |attempt: &&Attempt| {
        attempt.eval == eval.name
            && attempt.outcome.is_scored()
            && eval.cases.iter().any(|case| case.name == attempt.case)
            && eval
                .environments()
                .any(|environment| environment.name == attempt.environment)
    };
    let mut attempts: Vec<_> = attempts.iter().filter(takes_part).collect();
    attempts.sort_by_key(|attempt| (&attempt.case, attempt.run, attempt.id));
    let mut pairs = Vec::new();
    for round in attempts.chunk_by(|a, b| a.case == b.case && a.run == b.run) {
        for (index, first) in round.iter().enumerate() {
            for second in &round[index + 1..] {
                let same_harness = first.harness == second.harness;
                let same_environment = first.environment == second.environment;
                if same_harness != same_environment {
                    pairs.push((*first, *second));
                }
            }
        }
    }
    pairs
}

impl PairQuestion<'_> {
    async fn about(self, first: &Attempt, second: &Attempt) -> Result<(Pair, Vec<Option<Usage>>)> {
        let case = self
            .eval
            .cases
            .iter()
            .find(|case| case.name == first.case)
            .context("the case is gone")?;
        let last_work =
            |attempt| anyhow::Ok(stored::turns(attempt, self.run)?.pop().unwrap_or_default());
        let one = last_work(first)?;
        let other = last_work(second)?;
        let mut pair = Pair {
            first: first.id,
            second: second.id,
            ..Pair::default()
        };
        let mut choices = Vec::new();
        let mut usage = Vec::new();
        // Models favour one position, so an attempt wins only if it is chosen in both orders.
        for (a, b) in [(&one, &other), (&other, &one)] {
            let shown = input::pair(self.question, self.eval, case, [a, b], self.evidence_store);
            let request = Question {
                system: PAIR_RULES.to_owned(),
                text: format!("{}The question: {}", shown.text, self.question),
                schema: Some(pair_schema()),
                images: shown.images,
            };
            pair.inputs
                .push(self.evidence_store.keep(transcribe(&request).as_bytes())?);
            let replies =
                ask_for_verdict(self.client, &request, read_choice, self.evidence_store).await?;
            let had_no_reply = replies.votes.is_empty();
            pair.votes.extend(replies.votes);
            usage.extend(replies.usage);
            match replies.verdict {
                Ok((choice, reasons)) => {
                    choices.push(choice);
                    if let Some(vote) = pair.votes.last_mut() {
                        vote.reasons = kept(&reasons, self.evidence_store);
                    }
                }
                Err(missing) => {
                    // Only a vote can tell the record why there is no winner.
                    if had_no_reply {
                        pair.votes.push(Vote {
                            error: Some(self.evidence_store.redact(&missing.why)),
                            ..Vote::default()
                        });
                    }
                    break;
                }
            }
        }
        pair.winner = match choices[..] {
            [Choice::A, Choice::B] => Winner::First,
            [Choice::B, Choice::A] => Winner::Second,
            [_, _] => Winner::Tie,
            _ => Winner::Error,
        };
        Ok((pair, usage))
    }
}

fn tally(standings: &mut Vec<Standing>, names: [&str; 2], winner: Winner) {
    for (name, side) in names.into_iter().zip([Winner::First, Winner::Second]) {
        let known = standings.iter().position(|standing| standing.name == name);
        let index = known.unwrap_or(standings.len());
        if known.is_none() {
            standings.push(Standing {
                name: name.to_owned(),
                ..Standing::default()
            });
        }
        let standing = &mut standings[index];
        match winner {
            Winner::Tie => standing.ties += 1,
            Winner::Error => standing.errors += 1,
            _ if winner == side => standing.wins += 1,
            _ => standing.losses += 1,
        }
    }
}
