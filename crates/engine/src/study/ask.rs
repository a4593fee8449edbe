//! Asks a model one question from the host, outside any run.

use anyhow::Result;
use evalctl_base::error::{Code, Error};
use evalctl_base::trust::Trust;
use evalctl_gateway::model::{Keys, Pairing, Prices, Providers, Question, require_consent};
use evalctl_gateway::{Answer, Client, Gateway, Network};
use evalctl_spec::{Budget, Project};

/// The model that the project names for such questions.
pub fn named_model(project: &Project) -> Option<String> {
    project
        .analysis
        .model
        .clone()
        .or(project.judge.model.clone())
}

/// The same, or else the usual judge of a provider whose key is set.
pub fn any_model(project: &Project) -> Result<Option<String>> {
    let (providers, keys) = (Providers::of(project)?, Keys::load(&project.root)?);
    let mut with_key = providers
        .iter()
        .filter(|it| keys.credential(it, false).is_ok());
    let usual = with_key.find_map(|it| Some(format!("{}/{}", it.name, it.usual_judge.as_ref()?)));
    Ok(named_model(project).or(usual))
}

/// A model that the user has let this project call.
pub struct Model {
    /// As `provider/model`.
    name: String,
    providers: Providers,
    keys: Keys,
}

/// Asks one question, through a gateway of its own.
pub async fn ask_model(
    project: &Project,
    model: &str,
    question: Question,
    consent: &[String],
    trust: &Trust,
) -> Result<Answer> {
    let model = Model::permitted(project, model, consent, trust)?;
    let gateway = Gateway::new(Network::of_host(), Prices::of(project), Budget::default())?;
    model.ask(question, &gateway).await
}

impl Model {
    pub fn permitted(
        project: &Project,
        name: &str,
        consent: &[String],
        trust: &Trust,
    ) -> Result<Self> {
        let providers = Providers::of(project)?;
        let keys = Keys::load(&project.root)?;
        let (provider, _) = providers.resolve(name)?;
        if let Some(credential) = keys.credential(provider, false)? {
            require_consent(&[Pairing::of_provider(provider, &credential)], consent)?;
        }
        trust.require(
            &project.root,
            &crate::plan::asks_to_call(project, provider, trust),
        )?;
        Ok(Self {
            name: name.to_owned(),
            providers,
            keys,
        })
    }

    /// The project's keys are taken out of the question, and a reply that was cut is an error.
    pub async fn ask(&self, mut question: Question, gateway: &Gateway) -> Result<Answer> {
        let redactor = self.keys.redactor(&self.providers, []);
        question.text = redactor.redact(&question.text).into_owned();
        let client = Client::new(&self.name, &self.providers, &self.keys, gateway)?;
        let answer = client.ask(&question).await;
        let answer = answer.map_err(|failure| Error::new(Code::Provider, failure.to_string()))?;
        if let Some(why) = &answer.unfinished {
            return Err(Error::new(
                Code::Provider,
                format!("the model's reply is not whole: {why}"),
            )
            .into());
        }
        Ok(answer)
    }
}
