"""How long a user waits: for `--help`, for a real bridge, and for each verb as suites grow.

The synthetic suite has recorded outputs, and its bridge has one anchor. The command line is timed as whole processes,
and Python and Dagster without their imports. The real bridge needs MMLU-Redux in EVAL_PIPELINE_DATA.
"""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import eval_pipeline as api
from benchmarks.interfaces import BASELINE, CANDIDATE, INTERFACES
from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import cli, race, scratch, timed
from benchmarks.workloads import OLD, Repository, answers, mmlu_redux, orders

ROUNDS = {200: 3, 10_000: 3, 300_000: 2}  # by the number of cases
VERBS = ("freeze", "run", "bridge", "compare", "diff")


def real_bridge(data: Path) -> Target:
    with scratch() as root:
        repository = Repository(root)
        bridge = partial(cli, "bridge", *mmlu_redux(repository, data), cwd=root)
        taken = race({"bridge": bridge}, 3, repository.empty_store)["bridge"].seconds
        rows = {row["anchor"]: row for row in json.loads(bridge("--json"))["rows"] if row["slice"] == "all"}
    model = rows["openai_gpt-4o-2024-05-13"]
    right = round(model["old_full"] * 5_700), round(model["new_full"] * 5_432)
    require(len(rows) == 14 and right == (4_788, 4_660), "the bridge differs from a count of the raw files")
    return Target.within("the 14-model MMLU-Redux bridge from an empty store", taken, 5)


def prepare(root: Path, count: int) -> None:
    """A first version with its run, and a draft that drops, adds and relabels 1% each and loosens the grader."""
    repository, step = Repository(root), count // 100
    cases = orders(count + step)
    repository.record(production=answers(cases, 0.8), candidate=answers(cases, 0.82))
    settings = {"slices": {"region": {"by": "region"}}}
    mislabelled = [case | {"reference": "0"} if place % 100 == 50 else case for place, case in enumerate(cases)]
    repository.write_rows("cases.jsonl", mislabelled[:count])
    repository.write_suite({"kind": "exact", "extract": "Total: (.*)"}, **settings)
    repository.freeze()
    api.run(OLD, "production", project=repository.project)
    repository.write_rows("cases.jsonl", cases[step:])
    repository.write_suite({"kind": "numeric", "extract": "Total: (.*)", "tolerance": 5}, **settings)


def play(template: Path, interface: str) -> tuple[dict[str, float], float | None]:
    """Each verb's seconds on a fresh copy, and the difference that they lead to."""
    with scratch() as root:
        repository = Repository(shutil.copytree(template, root / "copy"))
        verbs = INTERFACES[interface](repository)
        if "freeze" not in verbs:
            repository.freeze("refresh")
        taken = {verb: timed(work).seconds for verb, work in verbs.items()}
        return taken, api.compare(BASELINE, CANDIDATE, project=repository.project).rows[0].delta


def at_size(count: int) -> Iterator[list[str]]:
    turns, deltas = defaultdict(list), set()
    with scratch() as template:
        prepare(template, count)
        for interface in [*INTERFACES] * ROUNDS[count]:
            taken, delta = play(template, interface)
            turns[interface].append(taken)
            deltas.add(delta)
    require(len(deltas) == 1 and None not in deltas, "the interfaces disagree")
    for interface, rounds in turns.items():
        best = [seconds(min(taken[verb] for taken in rounds)) if verb in rounds[0] else "" for verb in VERBS]
        yield [f"{count:,}", interface, *best]


def run() -> Findings:
    yield Target.within("--help", race({"help": partial(cli, "--help")}, 10)["help"].seconds, 0.3)
    data = os.environ.get("EVAL_PIPELINE_DATA")
    if data and (folder := Path(data, "mmlu-redux")).is_dir():
        yield real_bridge(folder)
    else:
        yield "SKIPPED: the MMLU-Redux bridge. Set EVAL_PIPELINE_DATA to a folder that holds mmlu-redux/."
    rows = [row for count in ROUNDS for row in at_size(count)]
    yield Table("Each verb on synthetic cases, best round", ["Cases", "Through", *VERBS], rows)
