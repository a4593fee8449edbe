//! Asks an attempt's judge checks. Those with the same evidence, model and votes share a call.

use std::sync::Arc;

use anyhow::{Context, Result};
use evalctl_gateway::model::Question;
use evalctl_record::{JudgedImage, Judgement, Usage};
use futures_util::future::join_all;
use indexmap::IndexMap;

use super::ask::{NoVerdict, ask_for_verdict, kept, transcribe};
use super::verdict::{Scored, read_scores, score_request};
use super::{DEFAULT_THRESHOLD, Judge, JudgeInput, total_usage};
use crate::score::EvidenceStore;
use crate::score::finding::CheckFinding;
use crate::score::text::line;

/// More answers than this would not fit in one reply.
const MOST_IN_ONE_CALL: usize = 20;
const REASONS_CHARACTERS: usize = 300;

/// What came of one judge check.
pub struct JudgeAnswer {
    pub finding: CheckFinding,
    /// There is no verdict, because the run's budget is spent.
    pub is_out_of_budget: bool,
}

/// All the votes on some questions that were asked together.
struct Ballot {
    /// One for each question.
    judgements: Vec<Judgement>,
    /// For each question, its valid votes.
    scored: Vec<Vec<Scored>>,
    no_verdict: Option<NoVerdict>,
}

impl Judge {
    /// One answer for each input, in the same order.
    pub(crate) async fn answer_all(
        &self,
        inputs: &[&JudgeInput],
        evidence_store: &dyn EvidenceStore,
    ) -> Vec<JudgeAnswer> {
        let mut groups: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (index, input) in inputs.iter().enumerate() {
            let model = input.check.model.as_ref().or(self.settings.model.as_ref());
            let key = (Arc::as_ptr(&input.shown).addr(), model, self.votes(input));
            groups.entry(key).or_default().push(index);
        }
        let calls = Vec::from_iter(
            groups
                .values()
                .flat_map(|group| group.chunks(MOST_IN_ONE_CALL)),
        );
        let mut asked = Vec::new();
        for call in &calls {
            let together = call.iter().map(|index| inputs[*index]).collect();
            asked.push(self.answer_together(together, evidence_store));
        }
        let answers = join_all(asked).await.into_iter().flatten();
        let mut answers = Vec::from_iter(calls.concat().into_iter().zip(answers));
        answers.sort_by_key(|(index, _)| *index);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    fn votes(&self, input: &JudgeInput) -> u32 {
        input
            .check
            .votes
            .or(self.settings.votes)
            .unwrap_or(1)
            .max(1)
    }

    async fn answer_together(
        &self,
        inputs: Vec<&JudgeInput>,
        evidence_store: &dyn EvidenceStore,
    ) -> Vec<JudgeAnswer> {
        self.try_together(&inputs, evidence_store)
            .await
            .unwrap_or_else(|error| {
                let failed = |_| JudgeAnswer {
                    finding: CheckFinding::error(format!(
                        "the judge could not be asked: {error:#}"
                    )),
                    is_out_of_budget: false,
                };
                inputs.iter().map(failed).collect()
            })
    }

    async fn try_together(
        &self,
        inputs: &[&JudgeInput],
        evidence_store: &dyn EvidenceStore,
    ) -> Result<Vec<JudgeAnswer>> {
        let shared = self.ballot(inputs, evidence_store).await?;
        let last_vote = shared.judgements[0].votes.last();
        let was_garbled =
            shared.no_verdict.is_some() && last_vote.is_some_and(|it| it.error.is_some());
        if inputs.len() == 1 || !was_garbled {
            return Ok(shared.answers(inputs));
        }
        // A model that cannot keep several answers apart may still manage one at a time.
        let mut answers = Vec::new();
        let mut wasted = Some(shared.judgements[0].usage);
        for input in inputs {
            let mut own = self.ballot(&[input], evidence_store).await?;
            if let Some(wasted) = wasted.take() {
                own.judgements[0].usage = total_usage(vec![wasted, own.judgements[0].usage]);
            }
            answers.extend(own.answers(&[input]));
        }
        Ok(answers)
    }

    async fn ballot(
        &self,
        inputs: &[&JudgeInput],
        evidence_store: &dyn EvidenceStore,
    ) -> Result<Ballot> {
        let shown = &*inputs[0].shown;
        let (model, client) = self
            .client(inputs[0].check.model.as_ref())
            .context("it has no model")?;
        let questions = Vec::from_iter(inputs.iter().map(|it| it.check.question.as_str()));
        let (system, asked, schema) = score_request(&questions);
        let request = Question {
            system,
            text: format!("{}{asked}", shown.text),
            schema: Some(schema),
            images: shown.images.clone(),
        };
        let mut common = Judgement {
            model: model.clone(),
            input: Some(evidence_store.keep(transcribe(&request).as_bytes())?),
            cuts: shown.cuts.clone(),
            usage: Some(Usage::ZERO),
            ..Judgement::default()
        };
        for image in &shown.images {
            common.images.push(JudgedImage {
                path: image.name.clone(),
                content: evidence_store.keep(&image.bytes)?,
            });
        }
        let judgement = |input: &&JudgeInput| Judgement {
            question: evidence_store.redact(&input.check.question),
            threshold: (input.check.threshold.or(self.settings.threshold))
                .unwrap_or(DEFAULT_THRESHOLD),
            ..common.clone()
        };
        let mut ballot = Ballot {
            judgements: inputs.iter().map(judgement).collect(),
            scored: vec![Vec::new(); inputs.len()],
            no_verdict: None,
        };

        let mut usage = Vec::new();
        for _ in 0..self.votes(inputs[0]) {
            let read = |reply: &str| read_scores(reply, questions.len(), shown);
            let replies = ask_for_verdict(client, &request, read, evidence_store).await?;
            usage.extend(replies.usage);
            for judgement in &mut ballot.judgements {
                judgement.votes.extend(replies.votes.iter().cloned());
            }
            match replies.verdict {
                Ok(answers) => ballot.add(answers, evidence_store),
                // With a vote missing there is no median, so more votes would be wasted.
                Err(missing) => {
                    ballot.no_verdict = Some(missing);
                    break;
                }
            }
        }
        ballot.judgements[0].usage = total_usage(usage);
        Ok(ballot)
    }
}

impl Ballot {
    /// Fills in the last vote on each question.
    fn add(&mut self, answers: Vec<Scored>, evidence_store: &dyn EvidenceStore) {
        for (index, answer) in answers.into_iter().enumerate() {
            if let Some(vote) = self.judgements[index].votes.last_mut() {
                vote.score = Some(answer.score);
                vote.reasons = kept(&answer.reasons, evidence_store);
                vote.quote = kept(&answer.quote, evidence_store);
            }
            self.scored[index].push(answer);
        }
    }

    fn answers(self, inputs: &[&JudgeInput]) -> Vec<JudgeAnswer> {
        let mut answers = Vec::new();
        for ((input, judgement), votes) in inputs.iter().zip(self.judgements).zip(self.scored) {
            let mut finding = match &self.no_verdict {
                Some(missing) => {
                    CheckFinding::error(format!("the judge gave no verdict: {}", missing.why))
                }
                None => decide(input, votes, judgement.threshold),
            };
            finding.result.judge = Some(judgement);
            answers.push(JudgeAnswer {
                finding,
                is_out_of_budget: self
                    .no_verdict
                    .as_ref()
                    .is_some_and(|it| it.is_out_of_budget),
            });
        }
        answers
    }
}

/// By the median, the lower of two, so that more than half of the votes must reach the threshold.
fn decide(input: &JudgeInput, mut votes: Vec<Scored>, threshold: f64) -> CheckFinding {
    votes.sort_by(|a, b| a.score.total_cmp(&b.score));
    let median = &votes[(votes.len() - 1) / 2];
    let (score, reasons) = (median.score, line(&median.reasons, REASONS_CHARACTERS));
    let mut finding = if score >= threshold {
        CheckFinding::yes(format!("the judge gave {score}: {reasons}"))
    } else {
        CheckFinding::no(format!(
            "expected a score of {threshold}, found {score}: {reasons}"
        ))
    };
    finding.result.score = Some(score);
    let noes = votes.iter().filter(|vote| vote.score < 0.5).count();
    input.qualify(finding, 2 * noes > votes.len(), median.omissions_matter)
}
