//! What stands in for a host or an MCP server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use evalctl_base::tree::Tree;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Environment, Location, McpServer, McpTransport, Pattern, Secret, hash};

/// What a secret is set to when nothing real would get it.
const MADE_UP_SECRET: &str = "evalctl-mocked-secret";

/// A host that the gateway answers for, on every port.
#[derive(Clone, Debug, Serialize)]
pub struct HostMock {
    pub host: String,
    pub answers: HostAnswers,
    #[serde(skip)]
    pub at: Location,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HostAnswers {
    /// The first that fits answers.
    Routes(Vec<Route>),
    /// A server that speaks plain HTTP, by the name under which the sandbox reaches it.
    Service {
        host: String,
        port: u16,
    },
    Replay(Recording),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Route {
    pub request: RequestPattern,
    /// The request's body holds each of these.
    pub contains: Vec<String>,
    /// How often it answers in one attempt, before the next that fits takes over.
    pub times: Option<u32>,
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// Which requests to one host are meant.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RequestPattern {
    /// Any, when unset.
    pub method: Option<String>,
    /// A path in which `*` stands for any text. A request must have each parameter of its query,
    /// and may have more.
    pub path: String,
}

impl RequestPattern {
    /// `target` is a path with its query.
    pub fn matches(&self, method: &str, target: &str) -> bool {
        let (wanted_path, wanted_query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let pairs = |query| url::form_urlencoded::parse(str::as_bytes(query));
        let has = |(name, value): (_, std::borrow::Cow<str>)| {
            pairs(query).any(|pair| pair.0 == name && fits(&value, &pair.1))
        };
        self.method.as_ref().is_none_or(|own| own == method)
            && fits(wanted_path, path)
            && pairs(wanted_query).all(has)
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let parts = Vec::from_iter(pattern.split('*').map(regex::escape));
    regex::Regex::new(&format!("(?s)^{}$", parts.join(".*"))).is_ok_and(|it| it.is_match(text))
}

/// A file of requests and their replies, one in JSON on each line.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Recording {
    /// `None` while there is no such file.
    #[serde(serialize_with = "hash::verbatim")]
    pub exchanges: Option<Arc<Vec<Exchange>>>,
    /// The real thing answers, and the file is written.
    pub is_being_made: bool,
    #[serde(skip)]
    pub path: PathBuf,
    #[serde(skip)]
    pub at: Location,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// An HTTP method and a path, or an MCP method.
    pub request: String,
    /// The request's body, or its `params`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub body: Value,
    /// For HTTP, 200 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Text or JSON. For MCP, an object with the `result` or the `error`.
    #[serde(default)]
    pub reply: Value,
    /// `reply` is no text, and stands here in base64.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub base64: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum McpMock {
    Tools(Vec<MockTool>),
    Replay(Recording),
}

/// One tool, as `claude plugin eval` describes it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MockTool {
    pub name: String,
    /// What `tools/list` says of it.
    #[serde(serialize_with = "hash::verbatim")]
    pub definition: Value,
    /// The result with its `{{...}}` unfilled, or the instructions for the model that plays it.
    pub body: String,
    pub is_error: bool,
    pub is_played_by_model: bool,
    /// In prose, the calls that such a model must take for a violation.
    pub abort_when: Option<String>,
    /// What each dotted path of the input must be.
    pub expect: Vec<(String, Expectation)>,
    /// The files that `{{file:...}}` can name.
    #[serde(serialize_with = "hash::tree")]
    pub files: Tree,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    /// A type of JSON, by its name.
    Type(String),
    Pattern(Pattern),
    OneOf(#[serde(serialize_with = "hash::verbatim")] Vec<Value>),
}

impl McpServer {
    /// The mock that answers in its place. There is none while it is being recorded.
    pub fn mocked_by(&self) -> Option<&McpMock> {
        match &self.mock {
            Some(McpMock::Replay(recording)) if recording.is_being_made => None,
            mock => mock.as_ref(),
        }
    }

    /// Puts aside all that only the real server needs.
    pub(crate) fn leave_to_mock(&mut self) {
        if self.transport == McpTransport::none() {
            return;
        }
        let stand_in = Self {
            mock: self.mock.clone(),
            plugin: self.plugin.clone(),
            edits: self.edits.clone(),
            ..Self::new(self.name.clone(), McpTransport::none(), self.at.clone())
        };
        let real = std::mem::replace(self, stand_in);
        if matches!(self.mock, Some(McpMock::Replay(_))) && real.unusable.is_none() {
            self.real = Some(Box::new(real));
        }
    }
}

impl Environment {
    /// The files of its mocks that are replayed, or being made.
    pub fn recordings(&self) -> impl Iterator<Item = &Recording> {
        let of_hosts = self.mocks.iter().filter_map(|mock| match &mock.answers {
            HostAnswers::Replay(recording) => Some(recording),
            _ => None,
        });
        of_hosts.chain(self.mcp.iter().filter_map(|server| match &server.mock {
            Some(McpMock::Replay(recording)) => Some(recording),
            _ => None,
        }))
    }

    /// Whether a model plays one of its mocked tools.
    pub fn has_played_tool(&self) -> bool {
        self.mcp.iter().any(|server| {
            matches!(&server.mock, Some(McpMock::Tools(tools))
                if tools.iter().any(|tool| tool.is_played_by_model))
        })
    }

    /// Puts aside the real servers that mocks replace, and makes up the secrets that only mocks get.
    pub(crate) fn leave_to_mocks(&mut self) {
        let is_mocked = |host: &String| {
            let mut mocks = self.mocks.iter();
            mocks.any(|mock| host.split(':').next() == Some(&mock.host))
        };
        let unneeded = self.secrets.extract_if(.., |secret| {
            let reference = format!("${{{}}}", secret.name);
            let names_it = |it: &&McpServer| {
                serde_json::json!(it.transport)
                    .to_string()
                    .contains(&reference)
            };
            let servers = Vec::from_iter(self.mcp.iter().filter(names_it));
            let is_for_servers = !servers.is_empty() && servers.iter().all(|it| it.mock.is_some());
            is_for_servers || (!secret.hosts.is_empty() && secret.hosts.iter().all(is_mocked))
        });
        for secret in unneeded {
            self.env
                .insert(secret.name.clone(), MADE_UP_SECRET.to_owned());
            self.mocked_secrets.push(secret);
        }
        for server in self.mcp.iter_mut().filter(|server| server.mock.is_some()) {
            server.leave_to_mock();
        }
    }

    /// Lets the real hosts and servers answer where there would be a replay.
    pub fn start_recording(&mut self) {
        let mut real_ones = String::new();
        for mock in &mut self.mocks {
            if let HostAnswers::Replay(recording) = &mut mock.answers {
                recording.is_being_made = true;
                self.allow.push(mock.host.clone());
                real_ones += &format!("<{}>", mock.host);
            }
        }
        for server in &mut self.mcp {
            if let Some(real) = server.real.take() {
                *server = *real;
                real_ones += &serde_json::json!(server.transport).to_string();
                if let Some(McpMock::Replay(recording)) = &mut server.mock {
                    recording.is_being_made = true;
                }
            }
        }
        let is_needed = |secret: &mut Secret| {
            let mut hosts = secret
                .hosts
                .iter()
                .filter_map(|host| host.split(':').next());
            real_ones.contains(&format!("${{{}}}", secret.name))
                || hosts.any(|host| real_ones.contains(&format!("<{host}>")))
        };
        for secret in self.mocked_secrets.extract_if(.., is_needed) {
            self.env.remove(&secret.name);
            self.secrets.push(secret);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_fits_the_whole_path_and_part_of_the_query() {
        let pattern = |method: Option<&str>, path: &str| RequestPattern {
            method: method.map(str::to_owned),
            path: path.to_owned(),
        };
        assert!(pattern(None, "/a/*/c").matches("PUT", "/a/b/c?x=1"));
        assert!(!pattern(None, "/a").matches("GET", "/ab"));
        assert!(!pattern(None, "/a.b").matches("GET", "/axb"));
        assert!(!pattern(Some("POST"), "/a").matches("GET", "/a"));
        assert!(pattern(None, "/a?q=x y&n=*").matches("GET", "/a?n=2&z=1&q=x+y"));
        assert!(!pattern(None, "/a?q=x").matches("GET", "/a?q=xy"));
    }
}
