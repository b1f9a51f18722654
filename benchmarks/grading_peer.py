"""Grades stored outputs with pydantic-evals: `python -m benchmarks.grading_peer FOLDER GRADER CONCURRENCY`.

Prints the ids that passed, and the seconds from opening the files to the finished report.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, Evaluator, EvaluatorContext

from benchmarks.graders import right_total
from benchmarks.timing import timed


@dataclass
class RightTotal(Evaluator[str, str, None]):
    def evaluate(self, ctx: EvaluatorContext[str, str, None]) -> bool:
        return right_total({"reference": ctx.expected_output or ""}, ctx.output)


def _rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def passing(folder: Path, grader: str, concurrency: int | None) -> list[str]:
    outputs = {row["id"]: row["output"] for row in _rows(folder / "stored.jsonl")}

    async def stored(case_id: str) -> str:  # a plain function would be sent to a thread, which is slower
        return str(outputs[case_id])

    cases: list[Case[str, str, None]] = [
        Case(
            name=row["id"],
            inputs=row["id"],
            expected_output=row["reference"],
            evaluators=(RightTotal() if grader == "python" else Contains(row["reference"]),),
        )
        for row in _rows(folder / "cases.jsonl")
    ]
    report = Dataset(name="bench", cases=cases).evaluate_sync(stored, max_concurrency=concurrency, progress=False)
    return [case.name for case in report.cases if all(verdict.value for verdict in case.assertions.values())]


if __name__ == "__main__":
    taken, passed = timed(lambda: passing(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) or None))
    print(json.dumps({"seconds": taken, "passed": passed}))
