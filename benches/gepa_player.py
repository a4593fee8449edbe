"""Plays GEPA against the worlds of benches/improve.rs, which answers each line that this prints."""

import json
import sys
from typing import Any

import gepa


def ask(move: str, **details: Any) -> float:
    print(json.dumps({move: details}), flush=True)
    return float(input())


def rules_in(candidate: dict[str, str]) -> list[int]:
    return sorted({int(word) for word in candidate["file"].split()})


class Adapter:
    """The file is a list of rules' numbers, and a task is a number too."""

    def evaluate(self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        scores = [ask("attempt", task=task, rules=rules_in(candidate)) for task in batch]
        traces = list(zip(batch, scores)) if capture_traces else None
        return gepa.EvaluationBatch(outputs=scores, scores=scores, trajectories=traces)

    def make_reflective_dataset(self, candidate: Any, batch: Any, components: Any) -> Any:
        return {"file": [{"task": task} for task, score in batch.trajectories if score < 1]}

    def propose_new_texts(self, candidate: dict[str, str], dataset: Any, components: Any) -> dict[str, str]:
        rule = ask("propose", failed=[failure["task"] for failure in dataset["file"]])
        return {"file": f"{candidate['file']} {rule:.0f}"}


class Silent:
    def log(self, message: str) -> None:
        """Standard output is for the moves."""


def main() -> None:
    plays, tasks, validation, attempts = map(int, sys.argv[1:])
    for seed in range(plays):
        result = gepa.optimize(
            seed_candidate={"file": ""},
            trainset=list(range(validation, tasks)),
            valset=list(range(validation)),
            adapter=Adapter(),
            max_metric_calls=attempts,
            logger=Silent(),
            seed=seed,
        )
        scores = result.val_aggregate_scores
        done = {"rules": rules_in(result.best_candidate), "shown": scores[result.best_idx] - scores[0]}
        print(json.dumps({"done": done}), flush=True)


if __name__ == "__main__":
    main()
