//! Asks a model about an attempt, or about which of two did better. Only its structured verdict is
//! ever read.

mod ask;
mod evidence;
mod questions;
mod verdict;

use std::collections::BTreeMap;

use anyhow::Result;
use ask::{NoVerdict, ask_for_verdict, request, transcribe};
use evalctl_base::error::{Code, Error};
use evalctl_gateway::model::{Keys, Providers, Question};
use evalctl_gateway::{Client, Gateway};
use evalctl_record::{JudgedImage, Judgement, Usage};
use evalctl_spec::{CheckKind, Eval, JudgeSettings};
pub use evidence::JudgeInput;
use futures_util::future::join_all;

use super::EvidenceStore;
use super::finding::CheckFinding;
use super::text::line;

/// The least score that passes, unless the check or `[judge]` sets another.
pub const DEFAULT_THRESHOLD: f64 = 0.8;

const REASONS_CHARACTERS: usize = 300;

/// The models that a run's judge checks and questions use.
pub struct Judge {
    settings: JudgeSettings,
    /// By `provider/model`.
    clients: BTreeMap<String, Client>,
    /// By the eval's name.
    models_of_eval: BTreeMap<String, Vec<String>>,
}

/// What came of one judge check.
pub(super) struct JudgeAnswer {
    pub finding: CheckFinding,
    /// There is no verdict, because the run's budget is spent.
    pub is_out_of_budget: bool,
}

/// One valid reply to a judge check.
struct ScoredVote {
    score: f64,
    reasons: String,
}

impl Judge {
    /// The models that `evals` need, as `provider/model`. It is an error to need one and name none.
    pub fn models<'a>(
        settings: &JudgeSettings,
        evals: impl IntoIterator<Item = &'a Eval>,
    ) -> Result<Vec<String>, Error> {
        let mut models = Vec::new();
        for eval in evals {
            let mut named = Vec::new();
            for check in eval.checks() {
                if let CheckKind::Judge(judged) = &check.kind {
                    named.push(judged.model.as_ref().or(settings.model.as_ref()));
                }
            }
            // Questions cannot name a model of their own.
            if !eval.questions.is_empty() {
                named.push(settings.model.as_ref());
            }
            for model in named {
                let Some(model) = model else {
                    let message =
                        format!("{} needs a judge, and no model is named for it", eval.path);
                    let hint = "add to evalctl.toml:\n[judge]\nmodel = \"provider/model\"";
                    return Err(Error::new(Code::InvalidInput, message).hint(hint));
                };
                models.push(model.clone());
            }
        }
        models.sort();
        models.dedup();
        Ok(models)
    }

    /// `None` when nothing in `evals` needs a judge. A missing key is an error here, before
    /// anything is spent.
    pub fn new<'a>(
        settings: &JudgeSettings,
        evals: impl IntoIterator<Item = &'a Eval>,
        providers: &Providers,
        keys: &Keys,
        gateway: &Gateway,
    ) -> Result<Option<Self>> {
        let mut clients = BTreeMap::new();
        let mut models_of_eval = BTreeMap::new();
        for eval in evals {
            let models = Self::models(settings, [eval])?;
            for model in &models {
                if !clients.contains_key(model) {
                    clients.insert(model.clone(), Client::new(model, providers, keys, gateway)?);
                }
            }
            models_of_eval.insert(eval.name.clone(), models);
        }
        if clients.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            settings: settings.clone(),
            clients,
            models_of_eval,
        }))
    }

    /// Asks each model a trivial question, so that no agent is paid for work that cannot be judged.
    pub async fn try_out(&self) {
        join_all(self.clients.values().map(Client::try_out)).await;
    }

    /// Why `eval` cannot be judged, if that is known.
    pub fn obstacle(&self, eval: &Eval) -> Option<String> {
        let mut models = self.models_of_eval.get(&eval.name)?.iter();
        models.find_map(|model| {
            let why = self.clients.get(model)?.obstacle()?;
            Some(format!("the judge {model} cannot be used: {why}"))
        })
    }

    fn client(&self, named: Option<&String>) -> Option<(&String, &Client)> {
        self.clients
            .get_key_value(named.or(self.settings.model.as_ref())?)
    }

    pub(super) async fn answer(
        &self,
        input: &JudgeInput,
        evidence_store: &dyn EvidenceStore,
    ) -> JudgeAnswer {
        match self.try_answer(input, evidence_store).await {
            Ok(answer) => answer,
            Err(error) => JudgeAnswer {
                finding: CheckFinding::error(format!("the judge could not be asked: {error:#}")),
                is_out_of_budget: false,
            },
        }
    }

    async fn try_answer(
        &self,
        input: &JudgeInput,
        evidence_store: &dyn EvidenceStore,
    ) -> Result<JudgeAnswer> {
        let check = &input.check;
        let (model, client) = self
            .client(check.model.as_ref())
            .ok_or_else(|| anyhow::anyhow!("it has no model"))?;
        let threshold = check
            .threshold
            .or(self.settings.threshold)
            .unwrap_or(DEFAULT_THRESHOLD);
        let request = Question {
            images: input.images.clone(),
            ..request(verdict::SCORE_RULES, &input.text, verdict::score_schema())
        };
        let mut judgement = Judgement {
            model: model.clone(),
            threshold,
            input: Some(evidence_store.keep(transcribe(&request).as_bytes())?),
            cuts: input.cuts.clone(),
            ..Judgement::default()
        };
        for image in &input.images {
            judgement.images.push(JudgedImage {
                path: image.name.clone(),
                content: evidence_store.keep(&image.bytes)?,
            });
        }

        let wanted_votes = check.votes.or(self.settings.votes).unwrap_or(1).max(1);
        let mut scored = Vec::new();
        let mut usage = Vec::new();
        let mut no_verdict: Option<NoVerdict> = None;
        for _ in 0..wanted_votes {
            let mut replies =
                ask_for_verdict(client, &request, verdict::read_score, evidence_store).await?;
            if let (Ok(score), Some(vote)) = (&replies.verdict, replies.votes.last_mut()) {
                vote.score = Some(*score);
                scored.push(ScoredVote {
                    score: *score,
                    reasons: vote.reasons.clone(),
                });
            }
            judgement.votes.extend(replies.votes);
            usage.extend(replies.usage);
            // With a vote missing there is no median, so more votes would be wasted.
            if let Err(missing) = replies.verdict {
                no_verdict = Some(missing);
                break;
            }
        }
        judgement.usage = total_usage(usage);
        let mut finding = match &no_verdict {
            Some(missing) => {
                CheckFinding::error(format!("the judge gave no verdict: {}", missing.why))
            }
            None => decide(scored, threshold),
        };
        finding.result.judge = Some(judgement);
        Ok(JudgeAnswer {
            finding,
            is_out_of_budget: no_verdict.is_some_and(|missing| missing.is_out_of_budget),
        })
    }
}

/// By the median, the lower of two, so that more than half of the votes must reach the threshold.
fn decide(mut votes: Vec<ScoredVote>, threshold: f64) -> CheckFinding {
    votes.sort_by(|a, b| a.score.total_cmp(&b.score));
    let ScoredVote { score, reasons } = &votes[(votes.len() - 1) / 2];
    let reasons = line(reasons, REASONS_CHARACTERS);
    let mut finding = if *score >= threshold {
        CheckFinding::yes(format!("the judge gave {score}: {reasons}"))
    } else {
        CheckFinding::no(format!(
            "expected a score of {threshold}, found {score}: {reasons}"
        ))
    };
    finding.result.score = Some(*score);
    finding
}

/// The sum of what calls used. One call at an unknown cost makes the cost unknown, not smaller.
pub(super) fn total_usage(calls: Vec<Option<Usage>>) -> Option<Usage> {
    let all_known = calls.iter().all(Option::is_some);
    let mut total = Usage::total(calls)?;
    if !all_known {
        total.usd = None;
    }
    Some(total)
}
