//! Agents, driven through the built binary.

mod acp;
mod commands;
mod cursor;
mod examples;
mod mcp;
mod mcp_paths;
mod naming;
mod own_files;
pub mod provider;
mod real_agents;
mod settings;
mod transcripts;
mod versions;

use serde_json::Value;

use crate::support::Project;

pub const MCP_SERVER: &str = include_str!("fixtures/mcp_server.py");

/// A run of one attempt.
struct Ran {
    exit: i32,
    attempt: Value,
    transcript: Vec<Value>,
}

impl Ran {
    #[track_caller]
    fn of(project: &Project, args: &[&str]) -> Ran {
        let finished = project.evalctl(&[&["run", "--json", "--retries", "0"], args].concat());
        let attempt = finished.json()["attempts"][0].clone();
        assert!(attempt.is_object(), "{}", finished.all());
        let shown = project
            .evalctl(&["show", "latest", "1", "--transcript", "--full", "--json"])
            .expect_exit(0)
            .json();
        let transcript = shown["transcript"].as_array().cloned().unwrap_or_default();
        Ran {
            exit: finished.code.unwrap(),
            attempt,
            transcript,
        }
    }

    #[track_caller]
    fn expect(self, outcome: &str) -> Ran {
        assert_eq!(self.attempt["outcome"], outcome, "{}", self.describe());
        self
    }

    #[track_caller]
    fn because(self, text: &str) -> Ran {
        assert!(
            self.attempt["reason"].as_str().unwrap().contains(text),
            "no {text:?} in {}",
            self.describe()
        );
        self
    }

    /// One field of each event of a type that has it.
    fn fields(&self, kind: &str, field: &str) -> Vec<&Value> {
        self.transcript
            .iter()
            .filter(|event| event["type"] == kind)
            .filter_map(|event| event.get(field))
            .collect()
    }

    fn describe(&self) -> String {
        let events: String = self
            .transcript
            .iter()
            .map(|event| format!("{:.400}\n", event.to_string()))
            .collect();
        format!("{}\n{}\n{events}", self.attempt["reason"], self.attempt)
    }
}
