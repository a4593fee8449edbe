//! Asks a model about an attempt, or about which of two did better. Only its structured verdict is ever read.

mod evidence;
mod questions;
mod verdict;

use std::collections::BTreeMap;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::text::cut_middle;
use evalctl_gateway::model::{Keys, Providers, Question};
use evalctl_gateway::{Client, Failure, Gateway};
use evalctl_record::{JudgedImage, Judgement, Usage, Vote};
use evalctl_spec::{CheckKind, Eval, JudgeSettings};
pub use evidence::Brief;
use serde_json::Value;

use super::Keeper;
use super::finding::Finding;
use super::text::line;

/// The least score that passes, unless the check or `[judge]` sets another.
pub const DEFAULT_THRESHOLD: f64 = 0.8;

/// How often one vote is asked for, while the replies hold no valid verdict.
const TRIES: usize = 2;

/// The models that a run's judge checks and questions use.
pub struct Judge {
    settings: JudgeSettings,
    /// By `provider/model`.
    clients: BTreeMap<String, Client>,
}

/// Why there is no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Budget,
    Other,
}

/// The replies to one request, of which only the last can hold a verdict.
struct Poll<T> {
    verdict: Result<T, (Trouble, String)>,
    votes: Vec<Vote>,
    usage: Vec<Option<Usage>>,
}

impl Judge {
    /// The models that `evals` need, as `provider/model`. It is an error to need one and name none.
    pub fn models<'a>(
        settings: &JudgeSettings,
        evals: impl IntoIterator<Item = &'a Eval>,
    ) -> Result<Vec<String>, Error> {
        let mut models = Vec::new();
        for eval in evals {
            let by_checks = eval.checks().filter_map(|check| match &check.kind {
                CheckKind::Judge(judged) => Some(judged.model.as_ref()),
                _ => None,
            });
            for named in by_checks.chain(eval.questions.first().map(|_| None)) {
                models.push(named.or(settings.model.as_ref()).cloned().ok_or_else(|| {
                    Error::new(
                        Code::InvalidInput,
                        format!("{} needs a judge, and no model is named for it", eval.path),
                    )
                    .hint("add to evalctl.toml:\n[judge]\nmodel = \"provider/model\"")
                })?);
            }
        }
        models.sort();
        models.dedup();
        Ok(models)
    }

    /// `None` when nothing in `evals` needs a judge. A missing key is an error here, before anything is spent.
    pub fn new<'a>(
        settings: &JudgeSettings,
        evals: impl IntoIterator<Item = &'a Eval>,
        providers: &Providers,
        keys: &Keys,
        gateway: &Gateway,
    ) -> Result<Option<Self>> {
        let mut clients = BTreeMap::new();
        for model in Self::models(settings, evals)? {
            clients.insert(
                model.clone(),
                Client::new(&model, providers, keys, gateway)?,
            );
        }
        if clients.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            settings: settings.clone(),
            clients,
        }))
    }

    fn client(&self, named: Option<&String>) -> Option<(&String, &Client)> {
        self.clients
            .get_key_value(named.or(self.settings.model.as_ref())?)
    }

    pub(super) async fn answer(
        &self,
        brief: &Brief,
        keeper: &dyn Keeper,
    ) -> (Finding, Option<Trouble>) {
        let answer = self.try_answer(brief, keeper).await;
        answer.unwrap_or_else(|error| {
            (
                Finding::error(format!("the judge could not be asked: {error:#}")),
                Some(Trouble::Other),
            )
        })
    }

    async fn try_answer(
        &self,
        brief: &Brief,
        keeper: &dyn Keeper,
    ) -> Result<(Finding, Option<Trouble>)> {
        let check = &brief.check;
        let (model, client) = self
            .client(check.model.as_ref())
            .ok_or_else(|| anyhow::anyhow!("it has no model"))?;
        let threshold = check
            .threshold
            .or(self.settings.threshold)
            .unwrap_or(DEFAULT_THRESHOLD);
        let request = Question {
            images: brief.images.clone(),
            ..request(verdict::SCORE_RULES, &brief.text, verdict::score_schema())
        };
        let mut judgement = Judgement {
            model: model.clone(),
            threshold,
            input: Some(keeper.keep(transcribe(&request).as_bytes())?),
            cuts: brief.cuts.clone(),
            ..Judgement::default()
        };
        for image in &brief.images {
            judgement.images.push(JudgedImage {
                path: image.name.clone(),
                content: keeper.keep(&image.bytes)?,
            });
        }

        let (mut scores, mut usage, mut trouble) = (Vec::new(), Vec::new(), None);
        while trouble.is_none()
            && scores.len() < check.votes.or(self.settings.votes).unwrap_or(1).max(1) as usize
        {
            let mut poll = poll(client, &request, verdict::read_score, keeper).await?;
            match (poll.verdict, poll.votes.last_mut()) {
                (Ok(score), Some(vote)) => {
                    vote.score = Some(score);
                    scores.push((score, vote.reasons.clone()));
                }
                (verdict, _) => trouble = verdict.err(),
            }
            judgement.votes.extend(poll.votes);
            usage.extend(poll.usage);
        }
        judgement.usage = total(usage);
        let mut finding = match &trouble {
            Some((_, why)) => Finding::error(format!("the judge gave no verdict: {why}")),
            None => decide(scores, threshold),
        };
        finding.result.judge = Some(judgement);
        Ok((finding, trouble.map(|(trouble, _)| trouble)))
    }
}

/// By the median, the lower of two, so that more than half of the votes must reach the threshold.
fn decide(mut scores: Vec<(f64, String)>, threshold: f64) -> Finding {
    scores.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (score, reasons) = &scores[(scores.len() - 1) / 2];
    let mut finding = match *score >= threshold {
        true => Finding::yes(format!("the judge gave {score}: {}", line(reasons, 300))),
        false => Finding::no(format!(
            "expected a score of {threshold}, found {score}: {}",
            line(reasons, 300)
        )),
    };
    finding.result.score = Some(*score);
    finding
}

fn request(rules: &str, text: &str, schema: Value) -> Question {
    Question {
        system: rules.to_owned(),
        text: text.to_owned(),
        schema: Some(schema),
        images: Vec::new(),
    }
}

fn transcribe(request: &Question) -> String {
    format!("{}\n\n{}", request.system, request.text)
}

/// `read` gives a reply's verdict and its reasons, or says what is wrong with it.
async fn poll<T>(
    client: &Client,
    request: &Question,
    read: fn(&str) -> Result<(T, String), String>,
    keeper: &dyn Keeper,
) -> Result<Poll<T>> {
    let mut poll = Poll {
        verdict: Err((Trouble::Other, String::new())),
        votes: Vec::new(),
        usage: Vec::new(),
    };
    while poll.verdict.is_err() && poll.votes.len() < TRIES {
        let reply = match client.ask(request).await {
            Ok(reply) => reply,
            Err(failure) => {
                let trouble = if matches!(failure, Failure::Budget(_)) {
                    Trouble::Budget
                } else {
                    Trouble::Other
                };
                poll.verdict = Err((trouble, failure.to_string()));
                break;
            }
        };
        let mut vote = Vote {
            reply: Some(keeper.keep(reply.raw.as_bytes())?),
            ..Vote::default()
        };
        poll.verdict = match reply.unfinished.map_or_else(
            || read(&reply.text),
            |why| Err(format!("its reply is unfinished ({why})")),
        ) {
            Ok((verdict, reasons)) => {
                vote.reasons = cut_middle(&keeper.redact(&reasons), 2000);
                Ok(verdict)
            }
            Err(why) => {
                vote.error = Some(keeper.redact(&why));
                Err((Trouble::Other, why))
            }
        };
        poll.votes.push(vote);
        poll.usage.push(reply.usage);
    }
    Ok(poll)
}

/// The sum of what calls used. One call at an unknown cost makes the cost unknown, not smaller.
pub(super) fn total(calls: Vec<Option<Usage>>) -> Option<Usage> {
    let all_known = calls.iter().all(Option::is_some);
    Usage::total(calls).map(|usage| Usage {
        usd: usage.usd.filter(|_| all_known),
        ..usage
    })
}
