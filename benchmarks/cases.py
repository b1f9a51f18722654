"""How quickly `cases` answers, and how many of MMLU-Redux's faulty questions `cases --suspect` ranks first.

The ranking gets the original references, the models' answers and, as slices, the subjects. No constant is fitted to the
audit, but a simpler model, with weighted votes and no difficulty per case, was tried on it first and did worse.
"""

import csv
import json
import os
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import eval_pipeline as api
from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import cli, race, scratch
from benchmarks.workloads import SUITE, Repository, Row, answers, orders
from eval_pipeline.features.cases.label_model import NO_ANSWER, REFERENCE, likeliest_rivals

CASES, SPLITS = 100_000, 20


def run() -> Findings:
    yield from _speed()
    if data := os.environ.get("EVAL_PIPELINE_DATA"):
        yield from _suspects(Path(data) / "mmlu-redux")
    else:
        yield "EVAL_PIPELINE_DATA is not set, so --suspect was not measured."


def _speed() -> Findings:
    with scratch() as root:
        repository, cases = Repository(root), orders(CASES)
        repository.write_rows("cases.jsonl", cases)
        repository.write_suite({"kind": "numeric", "extract": "Total: (.*)"})
        repository.record(old=(outputs := answers(cases, 0.8)))
        api.run(repository.freeze(), "old", project=repository.project)
        command = partial(cli, "cases", f"{SUITE}/old", "--failed", cwd=root)
        timed = race({"cases --failed": command, "cases --failed --json": partial(command, "--json")}, 3)
    wrong = sum(not row["output"].endswith(f" {case['reference']}") for case, row in zip(cases, outputs, strict=True))
    require(len(json.loads(timed["cases --failed --json"].result)["rows"]) == wrong, "every failure is listed")
    rows = [(name, seconds(taken.seconds)) for name, taken in timed.items()]
    yield Table(f"{CASES:,} cases, of which {wrong:,} fail", ("Command", "Time"), rows)
    yield Target.within(f"cases --failed on {CASES:,} cases", timed["cases --failed"].seconds, 1)


def _suspects(data: Path) -> Findings:
    cases = [json.loads(line) for line in (data / "cases.jsonl").read_bytes().splitlines()]
    with (data / "predictions.csv").open(newline="") as file:
        said = {row.pop("id"): row for row in csv.DictReader(file)}
    faulty = np.array([case["error_type"] != "ok" for case in cases])
    codes = np.array([[_code(answer, case) for answer in said[case["id"]].values()] for case in cases])
    plain = np.array([max(Counter(row[row > REFERENCE]).values(), default=0) for row in codes])
    subjects = np.unique([case["subject"] for case in cases], return_inverse=True)[1]

    def found(part: np.ndarray, first: int) -> list[float]:
        """By plain agreement, by the model without slices, and by the model. Each part is fitted by itself."""
        groups = np.unique(subjects[part], return_inverse=True)[1]
        ranks = [plain[part], *(likeliest_rivals(codes[part], by)[1] for by in (groups * 0, groups))]
        return [_among_first(rank, faulty[part], first) for rank in ranks]

    random = np.random.default_rng(0)
    splits = [random.permutation(subjects.max() + 1)[subjects] % 2 == 0 for _ in range(SPLITS)]
    halves = np.array([found(half, 50) for split in splits for half in (split, ~split)])
    figures = {
        "All, first 100": found(subjects >= 0, 100),
        "Every other subject, first 50": found(subjects % 2 == 0, 50),
        "The remaining subjects, first 50": found(subjects % 2 == 1, 50),
        f"Mean of {len(halves)} random halves by subject, first 50": halves.mean(axis=0),
    }
    rows = [(name, *(f"{count:.1f}" for count in counts)) for name, counts in figures.items()]
    yield Table("Faulty questions", ("Questions", "Plain agreement", "No slices", "A slice per subject"), rows)
    yield f"With slices it beats plain agreement in {(halves[:, 2] > halves[:, 0]).sum()} of {len(halves)} halves."
    first = set(_ranked_by_the_command(data, cases, list(said[cases[0]["id"]])))
    count = sum(is_faulty for case, is_faulty in zip(cases, faulty, strict=True) if case["id"] in first)
    yield Target("cases --suspect has over 55 faulty questions in its first 100", str(count), count > 55)


def _code(answer: str, case: Row) -> int:
    return REFERENCE if answer == case["answer"] else "ABCD".index(answer) + 1 if answer in [*"ABCD"] else NO_ANSWER


def _among_first(rank: np.ndarray, faulty: np.ndarray, first: int) -> float:
    """The faulty questions among the first so many, averaged over the orders of those that tie."""
    rank = rank.round(12)
    last = np.sort(rank)[-first]
    return float(faulty[rank > last].sum() + (first - (rank > last).sum()) * faulty[rank == last].mean())


def _ranked_by_the_command(data: Path, cases: list[Row], models: list[str]) -> list[str]:
    """The suite has none of the audit's columns."""
    with scratch() as root:
        repository = Repository(root)
        kept = ("id", "subject", "question", "choices", "answer")
        repository.write_rows("cases.jsonl", ({name: case[name] for name in kept} for case in cases))
        columns = {"file": "cases.jsonl", "input": ["question", "choices"], "reference": "answer"}
        repository.write_suite({"kind": "choice"}, cases=columns, slices={"subject": {"by": "subject"}})
        shutil.copyfile(data / "predictions.csv", repository.folder / "predictions.csv")
        repository.write_systems(models={"kind": "recorded", "file": "predictions.csv", "outputs": "*"})
        version = repository.freeze()
        for model in models:
            api.run(version, model, project=repository.project)
        return [row["id"] for row in json.loads(cli("cases", SUITE, "--suspect", "--json", cwd=root))["rows"][:100]]
