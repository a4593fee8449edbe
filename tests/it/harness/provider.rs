//! The scripted model as a provider on loopback, for any test:
//! `Provider::start(script().skill("greet").turn([Step::shell("touch a")])).serve(&mut project)`.

use evalctl_engine::harness::{Agent, Catalog};
#[allow(unused_imports, reason = "each test takes what it needs")]
pub use evalctl_gateway::model::scripted::{
    Fault, Script, ScriptedModel, SeenRequest, Step, Tokens,
};
use tokio::runtime::Runtime;

use crate::support::Project;

/// The made-up "real" key of every provider.
pub const KEY: &str = "sk-made-up-7f3a9c1e5b8d4062a1c9";

/// Each built-in provider, with the variable that holds its key.
pub const KEYS: [(&str, &str); 7] = [
    ("anthropic", "ANTHROPIC_API_KEY"),
    ("openai", "OPENAI_API_KEY"),
    ("google", "GEMINI_API_KEY"),
    ("xai", "XAI_API_KEY"),
    ("openrouter", "OPENROUTER_API_KEY"),
    ("vercel", "AI_GATEWAY_API_KEY"),
    ("cursor", "CURSOR_API_KEY"),
];

/// An empty script that can drive every built-in agent, and keeps the requests it sees.
pub fn script() -> Script {
    Script::new(
        Catalog::builtin()
            .agents()
            .filter_map(Agent::dialect)
            .collect(),
    )
    .keeping_requests()
}

/// Has the methods of [`ScriptedModel`]: `url`, `requests` and `tokens_sent`.
pub struct Provider {
    model: ScriptedModel,
    _runtime: Runtime,
}

impl Provider {
    /// For plain tests. In an async one, use [`ScriptedModel::start`].
    pub fn start(script: Script) -> Provider {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        Provider {
            model: runtime.block_on(ScriptedModel::start(script)).unwrap(),
            _runtime: runtime,
        }
    }

    /// The tables of `evalctl.toml` that send every built-in provider's calls here.
    pub fn config(&self) -> String {
        KEYS.iter()
            .map(|(name, _)| format!("[providers.{name}]\nbase_url = \"{}\"\n", self.url()))
            .collect()
    }

    /// Appends [`Provider::config`] to the project's `evalctl.toml`, and sets every key to [`KEY`].
    pub fn serve(self, project: &mut Project) -> Provider {
        project.append("evalctl.toml", &self.config());
        for (_, variable) in KEYS {
            project.set_variable(variable, KEY);
        }
        self
    }
}

impl std::ops::Deref for Provider {
    type Target = ScriptedModel;

    fn deref(&self) -> &ScriptedModel {
        &self.model
    }
}
