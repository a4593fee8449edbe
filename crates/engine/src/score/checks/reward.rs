//! A Harbor task's verifier, by Harbor's rules.

use std::collections::BTreeMap;

use anyhow::Result;
use evalctl_base::text::decode;
use evalctl_record::CheckResult;
use evalctl_sandbox::{Command, Ending, Found, Kind, Role, Sandbox};
use evalctl_spec::RewardCheck;

use super::command::last_words;
use crate::score::Keeper;
use crate::score::finding::Finding;
use crate::score::text::quote;

const TESTS: &str = "/tests";
const JSON: &str = "/logs/verifier/reward.json";
const TEXT: &str = "/logs/verifier/reward.txt";
const LOG: &str = "/logs/verifier/test-stdout.txt";
const MAX_BYTES: u64 = 16 << 20;

type Rewards = BTreeMap<String, f64>;

pub async fn reward(
    check: &RewardCheck,
    sandbox: &Sandbox,
    keeper: &dyn Keeper,
) -> Result<Finding> {
    if sandbox.kind() == Kind::Local {
        return Ok(Finding::error(
            "a Harbor verifier writes to /tests and /logs, so it needs a container",
        ));
    }
    clear(check, sandbox).await?;
    if !check.files.is_empty() {
        sandbox.put(TESTS, &check.files, Role::Check).await?;
    }
    let prepare = "mkdir -p /logs/verifier && chmod 777 /logs/verifier && chmod +x /tests/test.sh";
    sandbox.exec(Command::shell(Role::Setup, prepare)).await?;

    // Verifiers expect their user's own home, and the agent's settings are in another.
    let script = format!(
        "own=$(unset HOME; echo ~); [ -w \"$own\" ] && HOME=$own; (/tests/test.sh) >{LOG} 2>&1"
    );
    let command = Command {
        user: check.user.clone(),
        ..Command::shell(Role::Check, script)
    };
    let output = sandbox
        .exec(command.envs(&check.env).timeout(check.timeout))
        .await?;
    let printed = match sandbox.read(LOG, MAX_BYTES).await? {
        Found::File { bytes, .. } => keeper.redact(&decode(&bytes)),
        _ => keeper.redact(&output.text()),
    };
    let finding = match (&output.ending, read_rewards(sandbox, keeper).await?) {
        (Ending::TimedOut, _) => {
            Finding::broken(format!("the verifier timed out after {:?}", check.timeout))
        }
        (_, Ok(rewards)) => judge_rewards(rewards),
        (ending, Err(problem)) => Finding::error(format!(
            "{problem}; the verifier {ending}{}",
            last_words(&printed)
        )),
    };
    clear(check, sandbox).await?;
    Ok(finding.with_output(printed))
}

/// Removes what the agent could have planted, and what it must not read in its next turn.
async fn clear(check: &RewardCheck, sandbox: &Sandbox) -> Result<()> {
    let paths = [JSON, TEXT, LOG]
        .into_iter()
        .chain((!check.files.is_empty()).then_some(TESTS));
    sandbox
        .remove(&paths.map(str::to_owned).collect::<Vec<_>>())
        .await
}

async fn read_rewards(sandbox: &Sandbox, keeper: &dyn Keeper) -> Result<Result<Rewards, String>> {
    for path in [JSON, TEXT] {
        if let Found::File { bytes, .. } = sandbox.read(path, MAX_BYTES).await? {
            return Ok(parse(path, &keeper.redact(&decode(&bytes))));
        }
    }
    Ok(Err(format!("expected {JSON} or {TEXT}, found neither")))
}

fn parse(path: &str, text: &str) -> Result<Rewards, String> {
    let (rewards, expected) = match path {
        JSON => (
            serde_json::from_str::<Rewards>(text).ok(),
            "an object of numbers",
        ),
        _ => (
            text.trim()
                .parse()
                .ok()
                .map(|reward| [("reward".to_owned(), reward)].into()),
            "a number",
        ),
    };
    let usable = |rewards: &Rewards| {
        !rewards.is_empty() && rewards.values().all(|reward| reward.is_finite())
    };
    rewards
        .filter(usable)
        .ok_or_else(|| format!("expected {expected} in {path}, found {}", quote(text)))
}

fn judge_rewards(rewards: Rewards) -> Finding {
    let score = rewards
        .get("reward")
        .copied()
        .or(rewards.values().copied().reduce(f64::min));
    let listed = rewards
        .iter()
        .map(|(name, reward)| format!("{name} = {reward}"))
        .collect::<Vec<_>>()
        .join(", ");
    let mut finding = match score.is_some_and(|score| score >= 1.0) {
        true => Finding::yes(format!("the verifier gave {listed}")),
        false => Finding::no(format!("expected a reward of 1, found {listed}")),
    };
    (finding.result.score, finding.result.rewards) = (score, rewards);
    finding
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
