//! The table of providers: the hosts that agents call, the origin that is really called, and where
//! a key may go.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::LazyLock;

use evalctl_base::error::{Code, Error};
use evalctl_spec::{Project, ProviderSettings};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use url::Url;

/// A format in which models are called.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, serde::Serialize, schemars::JsonSchema,
)]
pub enum Wire {
    /// Anthropic Messages.
    #[serde(rename = "anthropic")]
    Anthropic,
    /// OpenAI Responses.
    #[serde(rename = "openai-responses")]
    Responses,
    /// OpenAI Chat Completions, which most compatible servers speak.
    #[serde(rename = "openai-chat")]
    Chat,
    /// Gemini `generateContent`.
    #[serde(rename = "gemini")]
    Gemini,
}

impl Wire {
    /// The format of a model call to `path`.
    pub fn of_path(path: &str) -> Option<Wire> {
        let endings = [
            ("/messages", Wire::Anthropic),
            ("/responses", Wire::Responses),
            ("/responses/compact", Wire::Responses),
            ("/chat/completions", Wire::Chat),
            (":generateContent", Wire::Gemini),
            (":streamGenerateContent", Wire::Gemini),
        ];
        endings
            .into_iter()
            .find(|(ending, _)| path.ends_with(ending))
            .map(|(_, wire)| wire)
    }
}

/// A request that trades the key for tokens, which then stand for the key.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    pub path: String,
    /// The fields of the JSON reply that hold tokens.
    pub tokens: Vec<String>,
}

/// What a request to a provider's host is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PathKind {
    /// It reaches a model. Without a wire format, the call is counted but may be unreadable.
    Call(Option<Wire>),
    Exchange,
    Search,
    /// It takes the key, and costs nothing.
    Other,
}

/// Requests such as `GET /v1/models/*`, in which `*` stands for any text without a slash.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
struct RequestPatterns(GlobSet);

impl TryFrom<Vec<String>> for RequestPatterns {
    type Error = globset::Error;

    fn try_from(patterns: Vec<String>) -> Result<RequestPatterns, globset::Error> {
        let mut set = GlobSetBuilder::new();
        for pattern in &patterns {
            set.add(GlobBuilder::new(pattern).literal_separator(true).build()?);
        }
        Ok(RequestPatterns(set.build()?))
    }
}

/// One provider, with the project's settings applied.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    #[serde(skip)]
    pub name: String,
    /// The hosts that agents call, on port 443. Never empty.
    pub hosts: Vec<String>,
    /// The path under which agents find the API, such as `/v1`.
    #[serde(default = "default_api_path")]
    pub api_path: String,
    /// The format that the judge speaks to it. None where only the provider's own agent can call
    /// it.
    pub wire: Option<Wire>,
    /// The model that judges where none is named, and the agent's own cannot be borrowed.
    pub usual_judge: Option<String>,
    /// Further formats that it serves, for agents that do not speak `wire`.
    #[serde(default)]
    pub other_wires: Vec<Wire>,
    /// The variables that may hold an API key, in order of preference. Empty for a provider that
    /// takes none.
    pub key_env: Vec<String>,
    /// The variable that may hold a subscription token, which travels as a bearer.
    pub token_env: Option<String>,
    /// The header that carries an API key, in lower case.
    #[serde(default = "default_header")]
    pub header: String,
    pub exchange: Option<Exchange>,
    calls: RequestPatterns,
    paths: RequestPatterns,
    #[serde(default)]
    search_paths: RequestPatterns,
    /// What stands in for the host and `api_path`, when calls go elsewhere.
    #[serde(skip)]
    upstream: Option<Url>,
}

fn default_api_path() -> String {
    "/v1".into()
}

fn default_header() -> String {
    "authorization".into()
}

impl Provider {
    /// The origin that an agent is given, such as `https://api.openai.com`.
    pub fn agent_origin(&self) -> String {
        format!("https://{}", self.hosts[0])
    }

    /// What comes before the version in `api_path`, such as `/api`. Most providers have nothing.
    pub fn path_before_version(&self) -> &str {
        self.api_path
            .rsplit_once('/')
            .map_or("", |(before, _)| before)
    }

    /// The root of the API that is really called, such as `https://api.openai.com/v1`: append
    /// `/responses`.
    pub fn api_url(&self) -> String {
        match &self.upstream {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => format!("{}{}", self.agent_origin(), self.api_path),
        }
    }

    /// Every variable that may hold a key or a token of this provider.
    pub(super) fn credential_variables(&self) -> impl Iterator<Item = &String> {
        self.key_env.iter().chain(&self.token_env)
    }

    /// Where the key really goes, as `host` or `host:port`.
    pub fn destination(&self) -> String {
        match &self.upstream {
            Some(url) => url[url::Position::BeforeHost..url::Position::AfterPort].to_owned(),
            None => self.hosts[0].clone(),
        }
    }

    /// The same provider, served from `base_url`.
    pub fn with_base_url(mut self, base_url: &str) -> Result<Provider, Error> {
        let mut url = parse_base_url(&self.name, base_url)?;
        let path = url.path().trim_end_matches('/').to_owned();
        // OpenAI's clients take a base that ends with the API's version; the others add the version
        // themselves.
        let names_api = match self.wire {
            Some(Wire::Chat | Wire::Responses) => !path.is_empty(),
            _ => path.ends_with(&self.api_path),
        };
        if names_api {
            url.set_path(&path);
        } else {
            let root = path
                .strip_suffix(self.path_before_version())
                .unwrap_or(&path);
            url.set_path(&format!("{root}{}", self.api_path));
        }
        self.upstream = Some(url);
        Ok(self)
    }

    /// The origin and the path that are really called when an agent asks `host` for `path`.
    pub(crate) fn upstream_of(&self, host: &str, path: &str) -> (String, String) {
        let Some(url) = &self.upstream else {
            return (format!("https://{host}"), path.to_owned());
        };
        let path = match path.strip_prefix(&self.api_path) {
            Some(rest) if rest.starts_with('/') => format!("{}{rest}", url.path()),
            // A path outside the API, such as a token exchange, lies beside the API's root.
            _ => {
                let root = url.path().strip_suffix(&self.api_path).unwrap_or_default();
                format!("{root}{path}")
            }
        };
        (url.origin().ascii_serialization(), path)
    }

    /// What a request is for, or None when the key must not go with it.
    pub(crate) fn classify(&self, method: &str, path: &str) -> Option<PathKind> {
        // A server may resolve dots and escapes to a path that is not listed.
        if path.contains(['%', '\\', ';'])
            || path.split('/').any(|segment| matches!(segment, "." | ".."))
        {
            return None;
        }
        let request = format!("{method} {path}");
        let listed = |patterns: &RequestPatterns| patterns.0.is_match(&request);
        if listed(&self.calls) {
            Some(PathKind::Call(Wire::of_path(path)))
        } else if let Some(exchange) = &self.exchange
            && exchange.path == path
        {
            Some(PathKind::Exchange)
        } else if listed(&self.search_paths) {
            Some(PathKind::Search)
        } else if listed(&self.paths) {
            Some(PathKind::Other)
        } else {
            None
        }
    }

    fn apply(mut self, settings: &ProviderSettings) -> Result<Provider, Error> {
        if let Some(variable) = &settings.key_env {
            // A project that names another key does not mean the user's subscription to stand in
            // for it.
            if self.key_env.first() != Some(variable) {
                self.token_env = None;
            }
            self.key_env = vec![variable.clone()];
        }
        if let Some(header) = &settings.header {
            let name = http::HeaderName::try_from(header).map_err(|_| {
                invalid(
                    &self.name,
                    &format!("has the header `{header}`, which is no header name"),
                )
                .hint("give the name alone, such as header = \"api-key\"")
            })?;
            self.header = name.to_string();
        }
        self.wire = parse_wire(&self.name, settings)?.or(self.wire);
        match &settings.base_url {
            Some(base_url) => self.with_base_url(base_url),
            None => Ok(self),
        }
    }
}

/// Whether `host`, a name or an address with or without brackets, is this machine's loopback.
pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

fn invalid(name: &str, problem: &str) -> Error {
    Error::new(Code::InvalidInput, format!("provider `{name}` {problem}"))
}

fn parse_wire(name: &str, settings: &ProviderSettings) -> Result<Option<Wire>, Error> {
    let parse = |api: &str| {
        Wire::deserialize(api.into_deserializer()).map_err(|_: serde::de::value::Error| {
            invalid(name, &format!("has the unknown api `{api}`"))
                .hint("use anthropic, openai-responses, openai-chat or gemini")
        })
    };
    settings.api.as_deref().map(parse).transpose()
}

fn parse_base_url(name: &str, text: &str) -> Result<Url, Error> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            invalid(name, "has a base_url that is no HTTP URL")
                .hint("write it like base_url = \"https://llm.example.com/v1\"")
        })?;
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(
            invalid(name, "has a base_url with a login, a query or a fragment")
                .hint("keep the scheme, host, port and path; name the key's variable in key_env"),
        );
    }
    if url.scheme() == "http" && !url.host_str().is_some_and(is_loopback_host) {
        return Err(
            invalid(name, &format!("would be called over plain HTTP at {url}"))
                .hint("use https; plain HTTP works on loopback only"),
        );
    }
    Ok(url)
}

/// Every provider that a project can name.
#[derive(Debug, Clone)]
pub struct Providers(BTreeMap<String, Provider>);

impl Providers {
    pub fn builtin() -> Providers {
        static BUILTIN: LazyLock<Providers> = LazyLock::new(|| {
            let mut table: BTreeMap<String, Provider> =
                toml::from_str(include_str!("providers.toml"))
                    .expect("the built-in provider table is valid");
            for (name, provider) in &mut table {
                provider.name.clone_from(name);
            }
            Providers(table)
        });
        BUILTIN.clone()
    }

    /// The built-in providers with a project's `[providers]` applied.
    pub fn of(project: &Project) -> Result<Providers, Error> {
        let mut providers = Providers::builtin();
        for (name, settings) in &project.providers {
            providers.set(name, settings)?;
        }
        Ok(providers)
    }

    /// Overrides or adds one provider.
    pub fn set(&mut self, name: &str, settings: &ProviderSettings) -> Result<(), Error> {
        let base = match self.0.get(name) {
            Some(provider) => provider.clone(),
            None => self.compatible(name, settings)?,
        };
        self.0.insert(name.to_owned(), base.apply(settings)?);
        Ok(())
    }

    /// A new provider, which starts from the built-in one whose format it speaks.
    fn compatible(&self, name: &str, settings: &ProviderSettings) -> Result<Provider, Error> {
        let base_url = settings.base_url.as_deref().ok_or_else(|| {
            invalid(name, "is not built in, and has no base_url").hint(format!(
                "add base_url to [providers.{name}], or use one of: {}",
                self.names()
            ))
        })?;
        let url = parse_base_url(name, base_url)?;
        let wire = parse_wire(name, settings)?.unwrap_or(Wire::Chat);
        let maker = match wire {
            Wire::Anthropic => "anthropic",
            Wire::Responses | Wire::Chat => "openai",
            Wire::Gemini => "google",
        };
        // Agents reach loopback without the proxy, so every new provider gets a name that only the
        // gateway knows.
        let label: String = name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
            .collect();
        let mut provider = Providers::builtin().get(maker)?.clone();
        provider.name = name.to_owned();
        provider.hosts = vec![format!(
            "{}.provider.evalctl.internal",
            label.to_ascii_lowercase()
        )];
        if let Some(host) = url.domain()
            && !is_loopback_host(host)
        {
            provider.hosts.push(host.to_owned());
        }
        provider.wire = Some(wire);
        // The maker's own key must never go to another endpoint.
        provider.key_env.clear();
        provider.token_env = None;
        provider.search_paths = RequestPatterns::default();
        Ok(provider)
    }

    pub fn get(&self, name: &str) -> Result<&Provider, Error> {
        self.0.get(name).ok_or_else(|| {
            Error::new(Code::InvalidInput, format!("there is no provider `{name}`")).hint(format!(
                "use one of {}, or add [providers.{name}] to evalctl.toml",
                self.names()
            ))
        })
    }

    /// Splits `provider/model`, and finds the provider.
    pub fn resolve<'a>(&self, name: &'a str) -> Result<(&Provider, &'a str), Error> {
        let (provider, model) = name
            .split_once('/')
            .filter(|(_, model)| !model.is_empty())
            .ok_or_else(|| {
                Error::new(
                    Code::InvalidInput,
                    format!("`{name}` does not name a provider and a model"),
                )
                .hint("write it as provider/model")
            })?;
        Ok((self.get(provider)?, model))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Provider> {
        self.0.values()
    }

    fn names(&self) -> String {
        self.0
            .keys()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configured(name: &str, base_url: &str) -> Result<Provider, Error> {
        let mut providers = Providers::builtin();
        providers.set(
            name,
            &ProviderSettings {
                base_url: Some(base_url.into()),
                ..Default::default()
            },
        )?;
        providers.get(name).cloned()
    }

    #[test]
    fn a_key_goes_only_with_listed_requests() {
        let providers = Providers::builtin();
        let kind = |name, method, path| providers.get(name).unwrap().classify(method, path);
        assert_eq!(
            kind("anthropic", "POST", "/v1/messages"),
            Some(PathKind::Call(Some(Wire::Anthropic)))
        );
        assert_eq!(
            kind("anthropic", "GET", "/v1/models/x"),
            Some(PathKind::Other)
        );
        assert_eq!(
            kind(
                "google",
                "POST",
                "/v1beta/models/g-1.5:streamGenerateContent"
            ),
            Some(PathKind::Call(Some(Wire::Gemini)))
        );
        assert_eq!(
            kind("cursor", "POST", "/agent.v1.AgentService/RunSSE"),
            Some(PathKind::Call(None))
        );
        for path in [
            "/v1/messages/batches",
            "/v1/files",
            "/v1/models/..",
            "/v1/models/%2e%2e",
            "/v1/models/a/b",
        ] {
            assert_eq!(kind("anthropic", "GET", path), None, "{path}");
            assert_eq!(kind("anthropic", "POST", path), None, "{path}");
        }
    }

    #[test]
    fn a_base_url_is_read_as_each_makers_clients_read_it() {
        for (name, base_url, asked, called) in [
            (
                "anthropic",
                "http://127.0.0.1:9",
                "/v1/messages",
                "http://127.0.0.1:9/v1/messages",
            ),
            (
                "anthropic",
                "https://gw.test/a/",
                "/v1/messages",
                "https://gw.test/a/v1/messages",
            ),
            (
                "anthropic",
                "https://gw.test/a/v1",
                "/v1/messages",
                "https://gw.test/a/v1/messages",
            ),
            (
                "openai",
                "http://localhost:9",
                "/v1/responses",
                "http://localhost:9/v1/responses",
            ),
            (
                "mine",
                "https://gw.test/api/v4",
                "/v1/chat/completions",
                "https://gw.test/api/v4/chat/completions",
            ),
            (
                "cursor",
                "http://[::1]:9",
                "/auth/x",
                "http://[::1]:9/auth/x",
            ),
        ] {
            let (origin, path) = configured(name, base_url)
                .unwrap()
                .upstream_of("any", asked);
            assert_eq!(format!("{origin}{path}"), called);
        }
    }

    #[test]
    fn unsafe_base_urls_are_refused() {
        for base_url in [
            "http://gw.test",
            "http://127.0.0.1.gw.test",
            "https://a:b@gw.test",
            "gw.test",
            "ftp://x",
        ] {
            assert!(configured("openai", base_url).is_err(), "{base_url}");
        }
    }

    #[test]
    fn a_new_provider_inherits_no_key() {
        let provider = configured("mine", "http://127.0.0.1:8080").unwrap();
        assert!(provider.key_env.is_empty() && provider.token_env.is_none());
        assert_eq!(
            provider.agent_origin(),
            "https://mine.provider.evalctl.internal"
        );
        assert_eq!(provider.destination(), "127.0.0.1:8080");
    }
}
