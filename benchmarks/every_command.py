"""The commands that `commands` and `scale` leave out, in the order of a suite's life, small and large.

Each runs once. A fifth of the cases go to a holdout, and the sample, the traces and the pool are a tenth of them. "In
process" is the Python API with its report, less imports.
"""

import contextlib
import csv
import io
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.report import Findings, Table, require, seconds
from benchmarks.timing import process, scratch, timed
from benchmarks.workloads import SUITE, Repository, answers, orders
from eval_pipeline.cli.main import execute

SIZES = (200, 100_000)
BY, WHY = ("--by", "owner"), ("--reason", "A benchmark")
HOLDOUT = f"{SUITE}-holdout"
Command = tuple[str, ...]


def life(root: Path, count: int) -> Iterator[tuple[str, Command]]:
    """Each step's name and command. One with no name is not reported. Files are written between the steps."""
    cases, repository = orders(count + count // 10), Repository(root)
    repository.folder.rmdir()
    for name, rows in (("cases", cases[:count]), ("traces", cases[count:])):
        (root / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    yield "init", ("init", SUITE, "--from", "cases.jsonl")
    yield "init --update", ("init", SUITE, "--from", "cases.jsonl", "--update")
    # Among so many orders from one template, some are nearly alike.
    settings = {"slices": {"region": {"by": "region"}}, "review": "self", "leakage": {"run": 20, "threshold": 0.99}}
    repository.write_suite({"kind": "numeric", "extract": "Total: (.*)"}, gate={"margin": 0.2}, **settings)
    yield "scan", ("scan", SUITE)
    yield "split", ("split", SUITE)
    (root / "cases.jsonl").unlink()  # it has the text of the holdout, which git may not take
    repository.record(production=answers(cases, 0.8))
    yield "freeze, a holdout", ("freeze", HOLDOUT, *WHY, *BY)
    sealed = json.loads((root / "datasets" / HOLDOUT / "v1.0.0/hashes.jsonl").read_text().partition("\n")[0])
    yield "reveal", ("reveal", HOLDOUT, sealed["id"], *WHY, *BY)
    yield "", ("freeze", SUITE, *WHY, *BY)
    run = f"{SUITE}/production"
    yield "", ("run", SUITE, "--system", "production")
    yield "bless", ("bless", run, *WHY, *BY)
    yield "review export", ("review", "export", run, "--sample", str(count // 10), "--out", "sheet.csv")
    _fill(root / "sheet.csv")
    yield "review import", ("review", "import", "sheet.csv", *BY)
    yield "calibrate", ("calibrate", SUITE)
    yield "estimate", ("estimate", run)
    yield "leakage", ("leakage", SUITE, "--against", "traces.jsonl")
    yield "pool add", ("pool", "add", SUITE, "--from", "traces.jsonl")
    first = json.loads((repository.folder / "cases.jsonl").read_text().partition("\n")[0])["id"]
    yield "patch", ("patch", SUITE, first, "--reference", "0", *WHY)
    yield "status", ("status", SUITE)
    yield "", ("freeze", SUITE, "--class", "correction", *WHY, *BY)
    yield "approve", ("approve", f"{SUITE}@1.1.0", *BY)
    yield "activate", ("activate", f"{SUITE}@1.1.0", *BY)
    yield "nightly", ("nightly", SUITE)
    yield "release", ("release", run, "--name", "first", *BY)
    yield "history", ("history", SUITE)
    yield "report", ("report", SUITE)
    yield "sql", ("sql", "SELECT status, count(*) FROM grades GROUP BY ALL")
    yield "check", ("check",)
    yield "export", ("export", SUITE)
    yield "retire", ("retire", HOLDOUT, "--to", SUITE)
    for copy in (f"{SUITE}.html", f"{SUITE}.zip"):  # `erase` is unfinished while they quote the case
        (root / copy).unlink()
    yield "erase", ("erase", SUITE, first, "--yes", *WHY, *BY)
    yield "verify", ("verify",)
    yield "clean", ("clean",)


def _fill(sheet: Path) -> None:
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": row["output"].endswith(f" {row['reference']}")} for row in csv.DictReader(file)]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def as_process(root: Path, command: Command) -> None:
    process(sys.executable, "-m", "eval_pipeline", *command, cwd=root, statuses=(0, 1))


def in_process(root: Path, command: Command) -> None:
    with contextlib.chdir(root), contextlib.redirect_stdout(io.StringIO()):
        require(execute(list(command)) in (0, 1), f"`{command[0]}` failed")


def play(count: int, call: Callable[[Path, Command], None]) -> dict[str, float]:
    with scratch() as root:
        return {name: timed(partial(call, root, command)).seconds for name, command in life(root, count)}


def run() -> Findings:
    play(SIZES[0], in_process)  # imports are for the whole process to pay
    columns = {(count, call): play(count, call) for count in SIZES for call in (as_process, in_process)}
    header = [f"{count:,}, {'whole' if call is as_process else 'in'} process" for count, call in columns]
    names = [name for name in next(iter(columns.values())) if name]
    rows = [[name, *(seconds(taken[name]) for taken in columns.values())] for name in names]
    yield Table("The other commands, by the number of cases", ["Command", *header], rows)
