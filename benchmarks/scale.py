"""A million cases, long inputs and thousands of slices: each command as a whole process, in units of one plain read.

The unit is one `json.loads` pass over the file of cases, which are in families of three. Long inputs cost more units,
because parsing a long string is quick beside hashing, compressing and writing it.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import process, scratch
from benchmarks.workloads import SUITE, Repository

OLD, NEW = f"{SUITE}@1.0.0", f"{SUITE}@1.1.0"
ANCHORS = {"production": 0.80, "previous": 0.75, "small": 0.70}
UNITS = {"freeze": 8, "bridge": 8, "diff": 3, "compare": 3, "gate": 3}
MEMORY = 2e9
_READ = (
    "import json, sys, time\nt = time.perf_counter()\nfor line in open(sys.argv[1]): "
    "json.loads(line)\nprint(time.perf_counter() - t)"
)


class Shape(NamedTuple):
    cases: int
    words: int = 25
    slices: int = 50


class Used(NamedTuple):
    seconds: float
    peak: float
    out: str


def write_cases(repository: Repository, shape: Shape, *, corrected: bool) -> np.ndarray:
    """In no order. Until it is corrected, every hundredth label is wrong. Returns the right ones."""
    rng = np.random.default_rng(0)
    vocabulary = np.array(
        ["".join(rng.choice(list("etaoinshrdlu"), size)) for size in rng.integers(2, 10, 20_000)], object
    )
    labels, step = rng.integers(0, 20, shape.cases), max(1, 250_000 // shape.words)

    def rows() -> Iterator[dict[str, str]]:
        for numbers in np.array_split(rng.permutation(shape.cases), shape.cases // step + 1):
            for n, words in zip(
                numbers.tolist(), vocabulary[rng.integers(0, 20_000, (len(numbers), shape.words))], strict=True
            ):
                label = labels[n] + (n % 100 == 0 and not corrected)
                case = {"id": f"case-{n:07}", "input": " ".join(words), "reference": f"intent-{label}"}
                yield case | {"family": f"thread-{n // 3}", "topic": f"topic-{n // 3 % shape.slices}"}

    repository.write_rows("cases.jsonl", rows())
    return labels


def write_outputs(repository: Repository, labels: np.ndarray) -> dict[str, float]:
    """Returns each system's accuracy on the corrected labels."""
    rng, accuracy = np.random.default_rng(1), {}
    for name, rate in (ANCHORS | {"candidate": 0.81}).items():
        right = rng.random(len(labels)) < rate
        said, accuracy[name] = np.where(right, labels, labels + 2).tolist(), float(right.mean())
        order = rng.permutation(len(labels)).tolist()
        repository.write_rows(f"{name}.jsonl", ({"id": f"case-{n:07}", "output": f"intent-{said[n]}"} for n in order))
    repository.write_systems(**{name: {"kind": "recorded", "file": f"{name}.jsonl"} for name in accuracy})
    return accuracy


def command(root: Path, *arguments: str) -> Used:
    start = time.perf_counter()
    out = process(
        sys.executable,
        Path(__file__).with_name("usage.py"),
        "-m",
        "eval_pipeline",
        *arguments,
        cwd=root,
        statuses=(0, 1, 3),
    )
    said, _, usage = out.rstrip().rpartition("\n")
    return Used(time.perf_counter() - start, int(usage.split()[1]) * 1024, said)


def play(root: Path, shape: Shape) -> tuple[float, dict[str, Used]]:
    """The unit, and what each command used. No anchor has run before the bridge, which so does all the work."""
    repository, by = Repository(root), ("--by", "author")
    settings = {"slices": {"topic": {"by": "topic"}}, "bridge": {"anchors": list(ANCHORS)}, "review": "self"}
    repository.write_suite({"kind": "exact"}, **settings)
    accuracy = write_outputs(repository, write_cases(repository, shape, corrected=False))
    used = {"first freeze": command(root, "freeze", SUITE, "--reason", "A benchmark", *by)}
    write_cases(repository, shape, corrected=True)
    unit = min(float(process(sys.executable, "-c", _READ, repository.folder / "cases.jsonl")) for _ in range(2))
    used["freeze"] = command(root, "freeze", SUITE, "--class", "correction", "--reason", "A benchmark", *by)
    used["diff"] = command(root, "diff", OLD, NEW)
    used["bridge"] = command(root, "bridge", OLD, NEW, "--json")
    used["run"] = command(root, "run", NEW, "--system", "candidate")
    used["compare"] = command(root, "compare", f"{OLD}/production", f"{NEW}/candidate")
    command(root, "approve", NEW, *by)
    command(root, "bless", f"{OLD}/production", "--reason", "A benchmark", *by)
    command(root, "activate", NEW, *by)
    used["gate"] = command(root, "gate", f"{NEW}/candidate")
    used["verify"] = command(root, "verify")
    found = {row["anchor"]: row["new_full"] for row in json.loads(used["bridge"].out)["rows"] if row["slice"] == "all"}
    require(all(abs(found[name] - accuracy[name]) < 1e-9 for name in ANCHORS), "the bridge differs from a plain count")
    return unit, used


def run() -> Findings:
    shapes = [
        Shape(100_000),
        Shape(300_000),
        Shape(1_000_000),
        Shape(3_000, words=15_500),
        Shape(300_000, slices=5_000),
    ]
    results = {}
    for shape in shapes:
        with scratch() as root:
            results[shape] = play(root, shape)
    verbs = list(results[shapes[0]][1])
    rows = [
        [
            *(f"{size:,}" for size in shape),
            seconds(unit),
            *(f"{u.seconds / unit:.1f} ({u.peak / 1e9:.2f})" for u in used.values()),
        ]
        for shape, (unit, used) in results.items()
    ]
    yield Table("Units, and peak memory in GB", ["Cases", "Words", "Slices", "Unit", *verbs], rows)
    for shape in shapes[1:3]:
        unit, used = results[shape]
        for verb, most in UNITS.items():
            claim = f"{verb} of {shape.cases:,} cases in {most} units and 2 GB"
            taken, peak = used[verb].seconds / unit, used[verb].peak
            yield Target(claim, f"{taken:.1f} units, {peak / 1e9:.2f} GB", taken <= most and peak <= MEMORY)
    growth = max(results[shapes[2]][1][verb].seconds / results[shapes[0]][1][verb].seconds for verb in UNITS)
    yield Target("ten times the cases in at most twelve times the time", f"{growth:.1f}x at worst", growth <= 12)
