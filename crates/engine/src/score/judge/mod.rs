//! Asks a model about an attempt, or about which of two did better. Only its structured verdict is
//! ever read.

mod ask;
mod blind;
mod checks;
mod documents;
mod evidence;
mod input;
mod naming;
mod questions;
mod steps;
mod verdict;
mod work;

use std::collections::BTreeMap;

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_gateway::model::{Keys, Providers};
use evalctl_gateway::{Client, Gateway};
use evalctl_record::Usage;
use evalctl_spec::{CheckKind, Eval, JudgeSettings};
use futures_util::future::join_all;
pub use input::JudgeInput;
pub use naming::paths_in;

/// The least score that passes, unless the check or `[judge]` sets another.
pub const DEFAULT_THRESHOLD: f64 = 0.8;

/// The models that a run's judge checks and questions use.
pub struct Judge {
    settings: JudgeSettings,
    /// By `provider/model`.
    clients: BTreeMap<String, Client>,
    /// By the eval's name.
    models_of_eval: BTreeMap<String, Vec<String>>,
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
}

/// The sum of what calls used. One call at an unknown cost makes the cost unknown, not smaller.
pub fn total_usage(calls: Vec<Option<Usage>>) -> Option<Usage> {
    let all_known = calls.iter().all(Option::is_some);
    let mut total = Usage::total(calls)?;
    if !all_known {
        total.usd = None;
    }
    Some(total)
}
