//! An eval's `questions`: which of two attempts did better, asked blind and in both orders.

use anyhow::{Context, Result};
use evalctl_gateway::Client;
use evalctl_record::store::StoredRun;
use evalctl_record::{Attempt, Pair, QuestionResult, Standing, Usage, Vote, Winner};
use evalctl_spec::Eval;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::verdict::{Choice, PAIR_RULES, pair_schema, read_choice};
use super::{Judge, evidence, poll, request, total, transcribe};
use crate::score::{Keeper, stored};

const PAIRS_AT_ONCE: usize = 4;

/// What asking about one pair needs.
#[derive(Clone, Copy)]
struct Asking<'a> {
    client: &'a Client,
    eval: &'a Eval,
    question: &'a str,
    run: &'a StoredRun,
    keeper: &'a dyn Keeper,
}

impl Judge {
    /// Answers each of `eval`'s questions from the attempts that `run` has stored.
    pub async fn compare(
        &self,
        eval: &Eval,
        attempts: &[Attempt],
        run: &StoredRun,
        keeper: &dyn Keeper,
    ) -> Result<Vec<QuestionResult>> {
        let pairs = pairs(eval, attempts);
        let mut results = Vec::new();
        for question in eval.questions.iter().filter(|_| !pairs.is_empty()) {
            let (model, client) = self.client(None).context("the judge has no model")?;
            let asking = Asking {
                client,
                eval,
                question,
                run,
                keeper,
            };
            let asked: Vec<_> = pairs
                .iter()
                .map(|(first, second)| asking.about(first, second))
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
                match first.harness == second.harness {
                    true => tally(
                        &mut result.by_environment,
                        [&first.environment, &second.environment],
                        pair.winner,
                    ),
                    false => tally(
                        &mut result.by_harness,
                        [&first.harness, &second.harness],
                        pair.winner,
                    ),
                }
                result.pairs.push(pair);
                usage.extend(used);
            }
            results.push(QuestionResult {
                usage: total(usage),
                ..result
            });
        }
        Ok(results)
    }
}

/// Scored attempts of the same case and repeat, which differ in their environment or their harness and not in both.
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
            let others = round[index + 1..].iter();
            let others = others.filter(|second| {
                (first.harness == second.harness) != (first.environment == second.environment)
            });
            pairs.extend(others.map(|second| (*first, *second)));
        }
    }
    pairs
}

impl Asking<'_> {
    async fn about(self, first: &Attempt, second: &Attempt) -> Result<(Pair, Vec<Option<Usage>>)> {
        let case = self
            .eval
            .cases
            .iter()
            .find(|case| case.name == first.case)
            .context("the case is gone")?;
        let last_work =
            |attempt| anyhow::Ok(stored::turns(attempt, self.run)?.pop().unwrap_or_default());
        let (one, other) = (last_work(first)?, last_work(second)?);
        let mut pair = Pair {
            first: first.id,
            second: second.id,
            ..Pair::default()
        };
        let (mut choices, mut usage) = (Vec::new(), Vec::new());
        for (a, b) in [(&one, &other), (&other, &one)] {
            let request = request(
                PAIR_RULES,
                &evidence::pair(self.question, case, a, b, self.keeper),
                pair_schema(),
            );
            pair.inputs
                .push(self.keeper.keep(transcribe(&request).as_bytes())?);
            let poll = poll(self.client, &request, read_choice, self.keeper).await?;
            let no_reply = poll.votes.is_empty();
            pair.votes.extend(poll.votes);
            usage.extend(poll.usage);
            match poll.verdict {
                Ok(choice) => choices.push(choice),
                Err((_, why)) => {
                    pair.votes.extend(no_reply.then(|| Vote {
                        error: Some(self.keeper.redact(&why)),
                        ..Vote::default()
                    }));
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

fn tally(standings: &mut Vec<Standing>, names: [&String; 2], winner: Winner) {
    for (name, side) in names.into_iter().zip([Winner::First, Winner::Second]) {
        let index = standings
            .iter()
            .position(|standing| standing.name == *name)
            .unwrap_or_else(|| {
                standings.push(Standing {
                    name: name.clone(),
                    ..Standing::default()
                });
                standings.len() - 1
            });
        let standing = &mut standings[index];
        match winner {
            Winner::Tie => standing.ties += 1,
            Winner::Error => standing.errors += 1,
            _ if winner == side => standing.wins += 1,
            _ => standing.losses += 1,
        }
    }
}
