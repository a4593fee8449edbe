"""The overhead benchmark's work under Inspect AI: inspect_task.py ATTEMPTS JOBS WRITE CHECK."""

import sys
from collections.abc import Awaitable, Callable

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, Target, accuracy, scorer
from inspect_ai.solver import Generate, TaskState, solver
from inspect_ai.util import sandbox

ATTEMPTS, JOBS, WRITE, CHECK = sys.argv[1:]


def write() -> Callable[[TaskState, Generate], Awaitable[TaskState]]:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        await sandbox().exec(["sh", "-c", WRITE])
        return state

    return solve


def check() -> Callable[[TaskState, Target], Awaitable[Score]]:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=(await sandbox().exec(["sh", "-c", CHECK])).success)

    return score


task = inspect_ai.Task(
    dataset=[Sample(input="Write.") for _ in range(int(ATTEMPTS))],
    solver=solver(write)(),
    scorer=scorer(metrics=[accuracy()])(check)(),
    sandbox=("docker", "compose.yaml"),
)
(log,) = inspect_ai.eval(task, model="mockllm/model", max_samples=int(JOBS), max_sandboxes=int(JOBS), display="none")
sys.exit(0 if log.results and log.results.scores[0].metrics["accuracy"].value == 1 else 1)
