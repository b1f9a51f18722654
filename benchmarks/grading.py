"""Grading stored outputs against pydantic-evals. Both sides start from files, and ours from an empty store.

Both must pass the same cases, and ours also stores the outputs and grades. The peer gets an async task that looks the
output up, no progress bar, and its fastest `max_concurrency` in a trial. The built-in grader is each tool's `contains`,
and the Python grader is one function that both call. "In process" leaves out start-up and imports.
"""

import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import eval_pipeline as api
from benchmarks.report import Findings, Table, Target, ratio, require, seconds
from benchmarks.timing import cli, process, race, scratch
from benchmarks.workloads import SUITE, Repository, answers, orders

CASES = 100_000
ROUNDS = 2
GRADERS = {"built-in": {"kind": "contains"}, "python": {"kind": "python", "call": "graders.py:right_total"}}
_HERE = Path(__file__).parent


def prepare(root: Path, grader: str, count: int) -> Repository:
    repository, cases = Repository(root), orders(count)
    repository.write_rows("cases.jsonl", cases)
    repository.record(stored=answers(cases, 0.8))
    repository.write_suite(GRADERS[grader])
    shutil.copy(_HERE / "graders.py", repository.folder)
    repository.freeze()
    return repository


def peer(repository: Repository, grader: str, concurrency: int) -> str:
    command = "-m", "benchmarks.grading_peer", repository.folder, grader, str(concurrency)
    return process(sys.executable, *command, cwd=_HERE.parent)


def fastest_concurrency() -> int:
    """0 is pydantic-evals' default, no limit."""
    with scratch() as root:
        sample = prepare(root, "built-in", 5_000)
        limits = (0, 1, 16, 256) * 3
        return min(limits, key=lambda limit: float(json.loads(peer(sample, "built-in", limit))["seconds"]))


def measure(repository: Repository, grader: str, concurrency: int) -> dict[str, tuple[float, float]]:
    """Our seconds and the peer's. The peer's process times its own work, which serves as its in-process figure."""
    replies = []
    contenders: dict[str, Callable[[], object]] = {
        "peer": lambda: replies.append(peer(repository, grader, concurrency)),
        "process": partial(cli, "run", SUITE, "--system", "stored", cwd=repository.root),
        "call": partial(api.run, SUITE, "stored", project=repository.project),
    }
    best = race(contenders, ROUNDS, repository.empty_store)
    reports = [json.loads(reply) for reply in replies]
    passed = api.sql("SELECT case_id FROM grades WHERE score = 1", project=repository.project).to_pandas()["case_id"]
    require(0 < len(passed) < CASES and sorted(passed) == sorted(reports[0]["passed"]), "other cases passed")
    return {
        "whole process": (best["process"].seconds, best["peer"].seconds),
        "in process": (best["call"].seconds, min(report["seconds"] for report in reports)),
    }


def run() -> Findings:
    concurrency = fastest_concurrency()
    rows, targets = [], []
    for grader in GRADERS:
        with scratch() as root:
            for mode, (ours, theirs) in measure(prepare(root, grader, CASES), grader, concurrency).items():
                rows.append([grader, mode, seconds(ours), seconds(theirs), ratio(ours, theirs)])
                targets.append(Target.faster(f"{grader} grader, {mode}, against pydantic-evals", ours, theirs, 10))
    yield Table(
        f"Grading {CASES:,} distinct outputs, best of {ROUNDS}; the peer's max_concurrency is {concurrency or None}",
        ["Grader", "Timed as", "eval-pipeline", "pydantic-evals", "Ratio"],
        rows,
    )
    yield from targets
