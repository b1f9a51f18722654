"""`history` and `gate` on three years of nightlies for 20 suites, and the size of a report on 100,000 cases.

Each night has one run's records, with a tenth of the scores shuffled, so that no two nights score alike. `gate`
judges each night on its own, except for the newest 64, which are of the candidate's very system and are pooled with it.
"""

import dataclasses
import datetime
import json
import random
import shutil
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

import eval_pipeline as api
from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import cli, race, scratch, timed
from benchmarks.workloads import SUITE, Repository, answers, orders
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.record_format import timestamp
from eval_pipeline.core.comparison.scores import SliceScores
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.store.records import new_id

NIGHTS, POOLED, SUITES, CASES, LARGE = 1095, 64, 20, 1000, 100_000
GRADER = {"kind": "numeric", "extract": "Total: (.*)"}
SETTINGS = {"slices": {"region": {"by": "region"}}, "bridge": {"anchors": ["weak", "strong"]}}


def run() -> Findings:
    # Many versions give `history` the most to bridge, and `gate` another baseline for the nights of each.
    for versions in (12, 1):
        with scratch() as folder:
            yield from _nights(folder, versions)
    with scratch() as folder:
        large(Repository(folder))
        made = timed(lambda: json.loads(cli("report", SUITE, "--out", "report.html", "--json", cwd=folder)))
        size = made.result["bytes"] / 1e6
        yield Target(f"A report on {LARGE:,} cases under 10 MB", f"{size:.1f} MB, {seconds(made.seconds)}", size < 10)


def _nights(folder: Path, versions: int) -> Findings:
    commands = {
        "history": ("history", SUITE, "--json"),
        "history --slices --out": ("history", SUITE, "--slices", "--out", "scores.parquet"),
        "gate": ("gate", years(Repository(folder), versions), "--json"),
        "report": ("report", SUITE, "--out", "report.html"),
    }
    taken = race({name: partial(cli, *words, cwd=folder) for name, words in commands.items()}, 2)
    rows = json.loads(taken["history"].result)["rows"]
    require(sum(row["system"] == "nightly" and row["kind"] == "run" for row in rows) > NIGHTS, "a row a night")
    require(len(json.loads(taken["gate"].result)["attempts"]) >= NIGHTS - POOLED, "a verdict a night")
    store = f"{NIGHTS:,} nights under {counted(versions, 'version')}"
    title = f"{store}, of {CASES:,} cases in 20 slices, among {SUITES} suites"
    yield Table(title, ["Command", "Time"], [(name, seconds(best.seconds)) for name, best in taken.items()])
    yield from (Target.within(f"`{name}` on {store}", taken[name].seconds, 2) for name in ("history", "gate"))


def years(repository: Repository, versions: int) -> str:
    """Each version corrects five labels, and each fourth drops three cases too. Returns the last night's run."""
    cases, where = orders(CASES), {"project": repository.project}
    accuracies = {"weak": 0.78, "strong": 0.86, "nightly": 0.82}
    repository.record(**{name: answers(cases, accuracy) for name, accuracy in accuracies.items()})
    repository.write_suite(GRADER, **SETTINGS)
    for number in range(versions):
        for case in cases[number * 5 : number * 5 + 5]:
            case["reference"] += "0"
        cases = cases[:-3] if number % 4 == 3 else cases
        repository.write_rows("cases.jsonl", cases)
        version = repository.freeze("correction" if number else None)
        if number:
            api.approve(version, by="reviewer", **where)
            api.activate(version, by="owner", yes=True, **where)
        first = api.run(SUITE, system="nightly", **where).run
        if not number:
            api.bless(first, reason="In production", by="owner", **where)
        latest = _add_nights(repository, first, range(NIGHTS * number // versions, NIGHTS * (number + 1) // versions))
    # No command reads another suite's records, so copies of them load the store as real ones would.
    for kind in ("runs", "draws"):
        own: Path = repository.project.local_folder / kind / SUITE
        for number in range(1, SUITES):
            shutil.copytree(own, own.with_name(f"other-{number}"))
    return latest


def _add_nights(repository: Repository, first: str, nights: range) -> str:
    """Each night is a draw and a run of its own, with its own grades."""
    suite, rng = repository.project.suite(SUITE), np.random.default_rng(nights.start)
    model, now = History(suite).find(first), datetime.datetime.now(datetime.UTC)
    store, cases, slices = suite.store, model.contract.cases, SliceScores(model.contract, model.chosen)
    for night in nights:
        at = timestamp(now - datetime.timedelta(days=NIGHTS - night))
        scores, shuffled = model.grades["correct"].score.copy(), rng.choice(len(cases), len(cases) // 10, replace=False)
        scores[shuffled] = scores[rng.permutation(shuffled)]
        grades = {"correct": dataclasses.replace(model.grades["correct"], score=scores)}
        drawn = msgspec.structs.replace(model.draw, id=new_id("draw"), created_at=at)
        scored = msgspec.structs.replace(model.run, id=new_id("run"), draw=drawn.id, drawn_at=at, created_at=at)
        scored.grades, scored.rows = store.save_grades(SUITE, cases, model.chosen, 1, grades), slices.rows(grades)
        scored.sequence += 1 + night  # after the baseline, which makes it an attempt
        if night < NIGHTS - POOLED:
            drawn.identity = scored.identity = hash_value(night)
        store.save(drawn)
        store.save(scored)
    return scored.id


def large(repository: Repository) -> None:
    """2,000 slices, a correction, and a candidate that flips a third of the cases, some with 100 KB outputs."""
    cases, where = orders(LARGE), {"project": repository.project}
    cases = [case | {"region": f"region-{number // 3 % 2000}"} for number, case in enumerate(cases)]
    outputs = {"production": answers(cases, 0.8), "candidate": answers(cases, 0.78)}
    for row in random.Random(0).sample(outputs["candidate"][:20_000], 300):
        row["output"] = "Let me think about <that> again. " * 3000 + row["output"]
    repository.record(**outputs)
    repository.write_suite(GRADER, slices=SETTINGS["slices"])
    repository.write_rows("cases.jsonl", cases)
    repository.freeze()
    api.bless(api.run(SUITE, system="production", **where).run, reason="In production", by="owner", **where)
    repository.write_rows("cases.jsonl", (c | {"reference": "0"} if n % 100 == 0 else c for n, c in enumerate(cases)))
    version = repository.freeze("correction")
    api.approve(version, by="reviewer", **where)
    api.activate(version, by="owner", yes=True, **where)
    api.run(SUITE, system="candidate", **where)
