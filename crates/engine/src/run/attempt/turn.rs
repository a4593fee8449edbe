//! The agent's part of one turn: what stops it, and whether it had a fair try.

use std::time::{Duration, Instant};

use evalctl_gateway::{Halt, Phase, Scope, Session};
use evalctl_record::{Cause, Stop, Usage};
use tokio_util::sync::CancellationToken;

use super::unscored::Unscored;
use crate::harness::{self, Conversation, TurnOutput};
use crate::plan::PlannedAttempt;
use crate::run::ActiveRun;

/// What the agent did with one prompt.
pub struct TakenTurn {
    pub output: TurnOutput,
    /// An `Err` means that the agent had no fair try.
    pub ending: Result<Ending, Unscored>,
    pub usage: Option<Usage>,
    /// How long the agent worked, without waiting on its provider.
    pub time: Duration,
}

/// How a fair try stopped.
pub struct Ending {
    pub stop: Stop,
    /// How it was cut short or went wrong, in words.
    pub problem: Option<String>,
}

/// What ended a turn from outside.
enum Intervention {
    Timeout(Duration),
    Halt(Halt),
    RunStopped(Cause, String),
}

/// The limit that a turn runs into first.
#[derive(Debug, PartialEq)]
struct TimeLimit {
    /// The limit as the user set it.
    whole: Duration,
    /// How much of it this turn may use.
    left: Duration,
}

impl TimeLimit {
    /// The attempt's timeout is shared by all its turns, while a turn's own is for that turn alone.
    fn nearest(
        of_attempt: Duration,
        used_by_earlier_turns: Duration,
        of_turn: Option<Duration>,
    ) -> Self {
        let left = of_attempt.saturating_sub(used_by_earlier_turns);
        match of_turn {
            Some(own) if own < left => Self {
                whole: own,
                left: own,
            },
            _ => Self {
                whole: of_attempt,
                left,
            },
        }
    }
}

/// Runs the agent on `turn`, which is at `index`. `earlier_time` is how long its earlier
/// turns lasted.
pub async fn take(
    run: &ActiveRun,
    planned: PlannedAttempt<'_>,
    index: usize,
    turn: &evalctl_spec::Turn,
    session: &Session,
    conversation: &mut Conversation,
    earlier_time: Duration,
) -> TakenTurn {
    // Waiting on a provider's rate limit or outage is not the agent's time, so it is taken off here
    // and for earlier turns.
    let began = Instant::now();
    let waited_earlier = session.waited();
    let worked = || {
        began
            .elapsed()
            .saturating_sub(session.waited().saturating_sub(waited_earlier))
    };
    let limit = TimeLimit::nearest(
        planned.eval_plan.timeout,
        earlier_time.saturating_sub(waited_earlier),
        turn.timeout,
    );

    let cancel = CancellationToken::new();
    let mut working = Box::pin(conversation.turn(turn, &cancel));
    let (output, intervention) = tokio::select! {
        output = &mut working => {
            // The deadline waits for a silent model, and the agent may end in that time.
            let timeout = (worked() >= limit.left).then_some(Intervention::Timeout(limit.whole));
            (output, session.halt().map(Intervention::Halt).or(timeout))
        }
        intervention = until_intervention(run, session, &limit, worked) => {
            // Leaving the agent's phase stops its model calls at once. The agent itself may take a
            // moment.
            session.enter(Phase::Checks);
            cancel.cancel();
            (working.await, Some(intervention))
        }
    };
    let time = worked();
    session.enter(Phase::Checks);

    if let Some(Intervention::Halt(outage @ Halt::Outage { .. })) = &intervention {
        run.runtime.note_outage(planned.harness(), outage);
    }
    let usage = usage_of_turn(planned, index, session, output.usage);
    TakenTurn {
        ending: ending(&output.stop, intervention),
        output,
        usage,
        time,
    }
}

/// What the traffic shows, or else what the agent `reported`.
fn usage_of_turn(
    planned: PlannedAttempt,
    index: usize,
    session: &Session,
    reported: Option<Usage>,
) -> Option<Usage> {
    if !planned.calls_model() {
        return None;
    }
    let traffic = session.traffic();
    let number = index as u32 + 1;
    if let Some(metered) = traffic.usage_of_turn(number) {
        return Some(metered);
    }
    // An agent whose provider reports nothing adds that up to zero.
    let reported = reported.filter(|usage| usage.tokens() > 0)?;
    let mut calls = traffic.calls.iter();
    if calls.any(|call| call.turn == number && call.estimate.is_some()) {
        return Some(reported);
    }
    Some(session.charge_reported(planned.harness().model(), reported))
}

async fn until_intervention(
    run: &ActiveRun,
    session: &Session,
    limit: &TimeLimit,
    worked: impl Fn() -> Duration,
) -> Intervention {
    // Waiting on the provider moves the deadline while we sleep, so the time is looked at again
    // after each sleep.
    let deadline = async {
        while worked() < limit.left {
            tokio::time::sleep(limit.left.saturating_sub(worked())).await;
            if worked() >= limit.left {
                session.until_silence_is_explained().await;
            }
        }
    };
    tokio::select! {
        () = deadline => Intervention::Timeout(limit.whole),
        halt = session.halted() => Intervention::Halt(halt),
        (cause, reason) = run.until_agents_stop() => Intervention::RunStopped(cause, reason),
    }
}

fn ending(stop: &harness::Stop, intervention: Option<Intervention>) -> Result<Ending, Unscored> {
    let cut_short = |stop, problem| {
        Ok(Ending {
            stop,
            problem: Some(problem),
        })
    };
    match (intervention, stop) {
        (Some(Intervention::RunStopped(cause, reason)), _) => Err(Unscored::new(cause, reason)),
        (Some(Intervention::Halt(halt)), _) => {
            let cause = match halt {
                // An agent that has spent its own budget has had its try.
                Halt::Budget {
                    scope: Scope::Attempt,
                    ..
                } => return cut_short(Stop::Budget, halt.to_string()),
                Halt::Budget {
                    scope: Scope::Run, ..
                } => Cause::RunBudget,
                Halt::KeyRejected { .. } => Cause::KeyRejected,
                Halt::Outage { .. } => Cause::Provider,
                Halt::Unpriced { .. } => Cause::Setup,
            };
            Err(Unscored::new(cause, halt.to_string()))
        }
        (_, harness::Stop::Broken(reason)) => Err(Unscored::new(Cause::Agent, reason)),
        (Some(Intervention::Timeout(limit)), _) => cut_short(
            Stop::Timeout,
            format!("the agent timed out after {}s", limit.as_secs_f64()),
        ),
        (None, harness::Stop::Finished) => Ok(Ending {
            stop: Stop::Finished,
            problem: None,
        }),
        (None, harness::Stop::Failed(how)) => cut_short(Stop::Failed, how.clone()),
        (None, harness::Stop::OutOfMemory { limit }) => cut_short(
            Stop::OutOfMemory,
            format!(
                "the agent ran out of memory (the limit is {} MiB)",
                limit >> 20
            ),
        ),
        (None, harness::Stop::Cancelled) => {
            Err(Unscored::new(Cause::Agent, "the agent was stopped"))
        }
    }
}

/// Why the turn was no fair try after all, if its model never gave a last reply.
pub fn provider_failure(
    planned: PlannedAttempt,
    index: usize,
    ending: &Ending,
    session: &Session,
) -> Option<Unscored> {
    let traffic = session.traffic();
    let number = index as u32 + 1;
    let made_a_call = traffic.calls.iter().any(|call| call.turn == number);
    // An agent whose own budget or time ran out before it could call again has had its try.
    let could_not_call = match ending.stop {
        Stop::Budget => true,
        Stop::Finished | Stop::Failed => false,
        Stop::Timeout | Stop::OutOfMemory | Stop::OutOfDisk | Stop::Cancelled => {
            index > 0 && !made_a_call
        }
    };
    if !planned.calls_model() || could_not_call {
        return None;
    }

    let mut reason = traffic.provider_failure(number)?;
    if let Some(problem) = &ending.problem {
        reason += &format!("; {problem}");
    }
    let cause = if traffic.calls.is_empty() {
        Cause::Agent
    } else {
        Cause::Provider
    };
    Some(Unscored::new(cause, reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_stops_at_the_nearer_of_its_own_limit_and_what_is_left_of_the_attempts() {
        let seconds = Duration::from_secs;
        let limit = |whole, left| TimeLimit {
            whole: seconds(whole),
            left: seconds(left),
        };
        assert_eq!(
            TimeLimit::nearest(seconds(60), seconds(20), None),
            limit(60, 40)
        );
        assert_eq!(
            TimeLimit::nearest(seconds(60), seconds(20), Some(seconds(30))),
            limit(30, 30)
        );
        assert_eq!(
            TimeLimit::nearest(seconds(60), seconds(45), Some(seconds(30))),
            limit(60, 15)
        );
        assert_eq!(
            TimeLimit::nearest(seconds(60), seconds(70), None),
            limit(60, 0)
        );
    }

    #[test]
    fn only_an_agents_own_limits_leave_its_try_fair() {
        let stop_of = |stop, intervention| {
            ending(&stop, intervention)
                .map(|ending| ending.stop)
                .map_err(|it| it.cause)
        };
        let timeout = || Some(Intervention::Timeout(Duration::from_secs(1)));
        let interrupted = Some(Intervention::RunStopped(Cause::Interrupted, String::new()));
        let unpriced = Some(Intervention::Halt(Halt::Unpriced {
            model: "new".into(),
        }));

        assert_eq!(
            stop_of(harness::Stop::Cancelled, timeout()),
            Ok(Stop::Timeout)
        );
        assert_eq!(
            stop_of(harness::Stop::Failed("exit 1".into()), None),
            Ok(Stop::Failed)
        );
        assert_eq!(
            stop_of(harness::Stop::Broken("no start".into()), timeout()),
            Err(Cause::Agent)
        );
        assert_eq!(
            stop_of(harness::Stop::Finished, interrupted),
            Err(Cause::Interrupted)
        );
        assert_eq!(
            stop_of(harness::Stop::Finished, unpriced),
            Err(Cause::Setup)
        );
    }
}
