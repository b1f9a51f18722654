"""Time and memory of the commands on a suite of pictures, which must not hold them all at once."""

import os
import sys
import time
from pathlib import Path

from benchmarks.live import endpoint
from benchmarks.report import Findings, Table, Target, seconds
from benchmarks.timing import process, scratch, timed
from benchmarks.workloads import SUITE, Repository

CASES, SIZES = 10_000, (5_000, 50_000)  # bytes of each picture
_USAGE = Path(__file__).with_name("usage.py")
_COMMANDS = {
    "freeze": ("freeze", SUITE, "--reason", "A benchmark", "--by", "author"),
    "status": ("status", SUITE),
    "run": ("run", SUITE, "--system", "live"),
    "verify": ("verify",),
}


def run() -> Findings:
    small, large = map(_measure, SIZES)
    rows = [(name, seconds(large[name][0]), f"{small[name][1]:.0f} MB", f"{large[name][1]:.0f} MB") for name in large]
    totals = [f"{CASES * size // 10**6} MB" for size in SIZES]
    yield Table(f"{CASES:,} pictures", ("Command", f"Time, {totals[1]}", *(f"Memory, {one}" for one in totals)), rows)
    yield Target.within(f"status on {CASES:,} pictures", large["status"][0], 1)
    growth = max(large[name][1] - small[name][1] for name in large)
    yield Target("Ten times the bytes take under 50 MB more memory", f"{growth:.0f} MB", growth < 50)


def _measure(size: int) -> dict[str, tuple[float, float]]:
    """Each command's seconds and peak megabytes."""
    with scratch() as root, endpoint(0) as port:
        repository = Repository(root)
        (repository.folder / "pictures").mkdir()
        rows = [{"question": "Say cat", "picture": f"pictures/{n}.png", "reference": "cat"} for n in range(CASES)]
        for row in rows:
            (repository.folder / row["picture"]).write_bytes(b"\x89PNG\r\n" + os.urandom(size))
        repository.write_rows("cases.jsonl", rows)
        columns = {"file": "cases.jsonl", "input": ["question", "picture"], "files": ["picture"]}
        repository.write_suite({"kind": "exact"}, cases=columns)
        repository.write_systems(live={"kind": "openai", "base_url": f"http://127.0.0.1:{port}/v1", "model": "bench"})
        time.sleep(2)  # a file that is younger is hashed again every time
        return {name: _usage(root, arguments) for name, arguments in _COMMANDS.items()}


def _usage(root: Path, arguments: tuple[str, ...]) -> tuple[float, float]:
    taken = timed(lambda: process(sys.executable, "-IS", _USAGE, "-m", "eval_pipeline", *arguments, cwd=root))
    return taken.seconds, float(taken.result.split()[-1]) / 1024
