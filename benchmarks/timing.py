"""Wall-clock timing. Contenders take turns and the best round counts, so that a busy spell favours none."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
K = TypeVar("K")


class Timed(NamedTuple, Generic[T]):
    seconds: float
    result: T


def timed(work: Callable[[], T]) -> Timed[T]:
    start = time.perf_counter()
    result = work()
    return Timed(time.perf_counter() - start, result)


def race(
    contenders: Mapping[K, Callable[[], T]], rounds: int, reset: Callable[[], object] = lambda: None
) -> dict[K, Timed[T]]:
    """Each contender's best round. `reset` runs before every turn, off the clock."""
    turns: dict[K, list[Timed[T]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            reset()
            turns[name].append(timed(work))
    return {name: min(taken, key=lambda turn: turn.seconds) for name, taken in turns.items()}


def process(*command: str | Path, cwd: Path | None = None, statuses: tuple[int, ...] = (0,)) -> str:
    """The standard output of a command that must end with one of these statuses."""
    # A store named in the environment is somebody's real one.
    environment = {name: value for name, value in os.environ.items() if name != "EVAL_PIPELINE_STORE"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    if done.returncode not in statuses:
        raise SystemExit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr or done.stdout}")
    return done.stdout


def cli(*arguments: str, cwd: Path | None = None, statuses: tuple[int, ...] = (0,)) -> str:
    program = shutil.which("eval-pipeline", path=Path(sys.executable).parent) or "eval-pipeline"
    return process(program, *arguments, cwd=cwd, statuses=statuses)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="eval-pipeline-benchmark-") as folder:
        yield Path(folder)
