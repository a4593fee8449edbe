//! Models that play a part in an attempt: its user, or a mocked tool.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use evalctl_gateway::model::{Keys, Question};
use evalctl_gateway::{Client, Failure, Gateway};
use evalctl_record::Usage;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;

use crate::plan::Plan;
use crate::reply;
use crate::score::total_usage;

/// How often one answer is asked for, while the replies are of no use.
const TRIES: usize = 2;

/// A run's models for such parts, by `provider/model`.
pub struct StandIns(BTreeMap<String, Arc<Client>>);

impl StandIns {
    pub fn new(plan: &Plan, keys: &Keys, gateway: &Gateway) -> Result<Self> {
        let mut clients = BTreeMap::new();
        for model in plan.stand_in_models() {
            let client = Client::new(&model, &plan.providers, keys, gateway)?;
            clients.insert(model, Arc::new(client));
        }
        Ok(Self(clients))
    }

    /// Asks each model a trivial question, so that no agent is paid to talk to nobody.
    pub async fn try_out(&self) {
        join_all(self.0.values().map(|client| client.try_out())).await;
    }

    /// Why one of `models` cannot be used, if that is known.
    pub fn obstacle(&self, models: &[String]) -> Option<String> {
        models.iter().find_map(|model| {
            let why = self.0.get(model)?.obstacle()?;
            Some(format!("{model} cannot play the user or a tool: {why}"))
        })
    }

    /// `None` in a run that calls no such model.
    pub fn get(&self, model: Option<&String>, bill: &Arc<Bill>) -> Option<StandIn> {
        Some(StandIn {
            client: self.0.get(model?)?.clone(),
            bill: bill.clone(),
        })
    }
}

/// What one try's stand-ins used, and whether one let it down.
#[derive(Default)]
pub struct Bill(Mutex<Charges>);

#[derive(Default)]
struct Charges {
    usage: Vec<Option<Usage>>,
    fault: Option<Failure>,
}

impl Bill {
    fn charges(&self) -> MutexGuard<'_, Charges> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn usage(&self) -> Option<Usage> {
        total_usage(self.charges().usage.clone())
    }

    pub fn fault(&self) -> Option<Failure> {
        self.charges().fault.clone()
    }
}

#[derive(Clone)]
pub struct StandIn {
    client: Arc<Client>,
    bill: Arc<Bill>,
}

impl StandIn {
    /// The reply as JSON. With `None`, the bill has the fault.
    pub async fn ask<T: DeserializeOwned>(&self, question: &Question) -> Option<T> {
        self.ask_and_read(question, |text| reply::object(text, "what was asked for"))
            .await
    }

    /// The same, where `read` makes sense of the reply or says what is wrong with it.
    pub async fn ask_and_read<T>(
        &self,
        question: &Question,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let mut fault = None;
        for _ in 0..TRIES {
            let answer = match self.client.ask(question).await {
                Ok(answer) => answer,
                // The client has already retried whatever was worth retrying.
                Err(failure) => {
                    fault = Some(failure);
                    break;
                }
            };
            self.bill.charges().usage.push(answer.usage);
            let understood = match answer.unfinished {
                Some(why) => Err(format!("its reply is unfinished ({why})")),
                None => read(&answer.text),
            };
            match understood {
                Ok(value) => return Some(value),
                Err(why) => fault = Some(Failure::Provider(why)),
            }
        }
        self.bill.charges().fault = fault;
        None
    }
}
