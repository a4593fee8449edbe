//! A Harbor task's verifier, by Harbor's rules.

use std::collections::BTreeMap;

use anyhow::Result;
use evalctl_base::text::decode;
use evalctl_record::CheckResult;
use evalctl_sandbox::{Command, Ending, Found, Kind, Role, Sandbox};
use evalctl_spec::RewardCheck;
use serde_json::Value;

use super::command::last_line_after_colon;
use crate::score::finding::CheckFinding;
use crate::score::text::quote;
use crate::score::{EvidenceStore, empty_verifier_folders};

const JSON: &str = "/logs/verifier/reward.json";
const TEXT: &str = "/logs/verifier/reward.txt";
const LOG: &str = "/logs/verifier/test-stdout.txt";
const MAX_BYTES: u64 = 16 << 20;

type Rewards = BTreeMap<String, f64>;

pub async fn reward(
    check: &RewardCheck,
    sandbox: &Sandbox,
    evidence_store: &dyn EvidenceStore,
) -> Result<CheckFinding> {
    if sandbox.kind() == Kind::Local {
        return Ok(CheckFinding::error(
            "a Harbor verifier writes to /tests and /logs, so it needs a container",
        ));
    }
    empty_verifier_folders(check, sandbox).await?;
    let folder = check.folder();
    if !check.files.is_empty() {
        sandbox.put(folder, &check.files, Role::Check).await?;
    }
    let prepare = format!("chmod +x {folder}/test.sh");
    sandbox.exec(Command::shell(Role::Setup, prepare)).await?;

    // Verifiers expect their user's own home, and the agent's settings are in another.
    let script = format!(
        "own=$(unset HOME; echo ~); [ -w \"$own\" ] && HOME=$own; ({folder}/test.sh) >{LOG} 2>&1"
    );
    let command = Command {
        user: check.user.clone(),
        ..Command::shell(Role::Check, script)
    };
    let output = sandbox
        .exec(command.envs(&check.env).timeout(check.timeout))
        .await?;
    let printed = match sandbox.read(LOG, MAX_BYTES).await? {
        Found::File { bytes, .. } => evidence_store.redact(&decode(&bytes)),
        _ => evidence_store.redact(&output.text()),
    };
    let finding = match (&output.ending, read_rewards(sandbox, evidence_store).await?) {
        (Ending::TimedOut, _) => {
            CheckFinding::broken(format!("the verifier timed out after {:?}", check.timeout))
        }
        (_, Ok(rewards)) => judge_rewards(rewards),
        (ending, Err(problem)) => {
            let said = last_line_after_colon(&printed);
            let message = format!("{problem}; the verifier {ending}{said}");
            // Many verifiers stop at the first thing that is wrong, and write nothing. That is the
            // work's failure, and must stay in the rate.
            if never_started(ending, &printed) {
                CheckFinding::error(message)
            } else if ending.success() {
                CheckFinding::broken(message)
            } else {
                CheckFinding::short(message)
            }
        }
    };
    empty_verifier_folders(check, sandbox).await?;
    Ok(finding.with_output(printed))
}

/// Whether the script could not be started at all, so that it saw none of the work.
fn never_started(ending: &Ending, printed: &str) -> bool {
    let causes = [
        "/test.sh: not found",
        "/test.sh: Permission denied",
        "/test.sh: cannot execute",
        "bad interpreter",
    ];
    match ending {
        Ending::NotStarted(_) => true,
        Ending::Exited(126 | 127) => {
            printed.lines().count() == 1 && causes.iter().any(|cause| printed.contains(cause))
        }
        _ => false,
    }
}

async fn read_rewards(
    sandbox: &Sandbox,
    evidence_store: &dyn EvidenceStore,
) -> Result<Result<Rewards, String>> {
    for path in [JSON, TEXT] {
        if let Found::File { bytes, .. } = sandbox.read(path, MAX_BYTES).await? {
            return Ok(parse(path, &evidence_store.redact(&decode(&bytes))));
        }
    }
    Ok(Err(format!("expected {JSON} or {TEXT}, found neither")))
}

fn parse(path: &str, text: &str) -> Result<Rewards, String> {
    let invalid = |expected| format!("expected {expected} in {path}, found {}", quote(text));
    if path == JSON {
        // JSON has no way to write a number that is not finite.
        let written: BTreeMap<String, Value> = serde_json::from_str(text).unwrap_or_default();
        // Harbor takes a boolean for 0 or 1.
        let number = |value: Value| value.as_f64().or(value.as_bool().map(f64::from));
        let rewards: Option<Rewards> = written
            .into_iter()
            .map(|(name, value)| Some((name, number(value)?)))
            .collect();
        return rewards
            .filter(|rewards| !rewards.is_empty())
            .ok_or_else(|| invalid("an object of numbers"));
    }
    match text.trim().parse::<f64>() {
        Ok(reward) if reward.is_finite() => Ok([("reward".to_owned(), reward)].into()),
        _ => Err(invalid("a number")),
    }
}

/// The task passes if `reward` is 1, or without that name, if every reward is.
fn judge_rewards(rewards: Rewards) -> CheckFinding {
    let score = rewards
        .get("reward")
        .copied()
        .or(rewards.values().copied().reduce(f64::min));
    let listed = rewards
        .iter()
        .map(|(name, reward)| format!("{name} = {reward}"))
        .collect::<Vec<_>>()
        .join(", ");
    let mut finding = if score.is_some_and(|score| score >= 1.0) {
        CheckFinding::yes(format!("the verifier gave {listed}"))
    } else {
        CheckFinding::no(format!("expected a reward of 1, found {listed}"))
    };
    finding.result.score = score;
    finding.result.rewards = rewards;
    finding
}

/// The share of the task that was done: `reward`, or without that name, the mean of all rewards.
pub fn share(rewards: &Rewards) -> Option<f64> {
    // Each is bounded first, so that a large reward cannot make up for a missing one.
    let bounded = |reward: &f64| reward.clamp(0.0, 1.0);
    if let Some(reward) = rewards.get("reward") {
        return Some(bounded(reward));
    }
    if rewards.is_empty() {
        return None;
    }
    Some(rewards.values().map(bounded).sum::<f64>() / rewards.len() as f64)
}

/// Whether the task goes on to its next step.
pub fn allows_next_step(check: &RewardCheck, result: &CheckResult) -> bool {
    check
        .min_reward
        .iter()
        .all(|(name, min)| result.rewards.get(name).is_some_and(|reward| reward >= min))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_is_the_named_reward_or_else_the_mean_within_bounds() {
        let share_of = |json| share(&parse(JSON, json).unwrap());
        assert_eq!(share_of(r#"{"reward": 0.25, "style": 1}"#), Some(0.25));
        assert_eq!(share_of(r#"{"a": 1, "b": 0.5}"#), Some(0.75));
        assert_eq!(share_of(r#"{"a": 3, "b": -1}"#), Some(0.5));
        assert_eq!(share_of(r#"{"reward": 7}"#), Some(1.0));
        assert_eq!(share_of(r#"{"a": true, "b": false}"#), Some(0.5));
        assert_eq!(share(&Rewards::new()), None);
    }

    #[test]
    fn only_finite_numbers_are_rewards() {
        assert_eq!(parse(TEXT, " 0.5\n").unwrap()["reward"], 0.5);
        assert_eq!(parse(JSON, r#"{"a": 1, "b": 0.25}"#).unwrap()["b"], 0.25);
        for (path, text) in [
            (TEXT, ""),
            (TEXT, "nan"),
            (TEXT, "inf"),
            (JSON, "1"),
            (JSON, "{}"),
            (JSON, r#"{"a": "1"}"#),
        ] {
            assert!(parse(path, text).is_err(), "{text}");
        }
    }
}
