"""Calling users' Python functions, in a worker process that is replaced when it hangs or dies."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.results import Usage
from eval_pipeline.records.scores import Indices
from eval_pipeline.records.secrets import Secrets, keys_in

LOAD_SECONDS = 600
PATIENCE = 50  # if this many calls at the start are all outages, the key is wrong or the service is down


class Reply(msgspec.Struct, array_like=True, gc=False):
    index: int
    seconds: float
    outcome: Literal["ok", "error", "timeout", "outage", "spared"]
    value: Any


@dataclass(frozen=True)
class Function:
    title: str  # how errors name it
    file: Path
    name: str
    import_roots: list[Path]
    folder: Path  # its working directory
    timeout: float
    retries: int
    concurrency: int | None = None
    columns: list[str] | None = None  # for a grader, the metadata columns that a case may have
    remedy: str = "Mend the function, or `call`."
    quiet: bool = False  # drop what it prints, which may be a holdout's text

    def check(self) -> None:
        """Fail now if the function cannot be loaded."""
        _Process(self, 1).close()

    def call(self, arguments: pa.Array, usage: Usage) -> Iterator[list[Reply]]:
        """Call once per JSON cell, and yield the replies as they come. An outage is tried again after a pause."""
        pending, tried, works = np.arange(len(arguments)), np.zeros(len(arguments), np.bool_), False
        for attempt in range(self.retries + 1):
            outages: dict[int, Reply] = {}
            first = set(pending[: max(PATIENCE, self.concurrency or 0)].tolist())
            with closing(self._call_all(arguments, pending, self.concurrency)) as batches:
                for replies in batches:
                    outages |= {reply.index: reply for reply in replies if reply.outcome == "outage"}
                    if replies := [reply for reply in replies if reply.index not in outages]:
                        works = True
                        yield replies
                    if not works and first <= outages.keys():
                        break
            if not outages:
                return
            failed = np.array(sorted(outages))
            tried[failed] = True
            left = pending[:0] if works else pending[~np.isin(pending, failed)]
            if attempt == self.retries:
                reason = f"its first calls all failed, one with: {outages[failed[-1]].value}"
                yield [
                    *outages.values(),
                    *(Reply(i, 0, "outage" if tried[i] else "spared", reason) for i in left.tolist()),
                ]
                return
            pending = np.concatenate([left, failed])  # other cases first, in case these are to blame
            usage.retries += len(failed)
            time.sleep(min(0.25 * 2**attempt, 30))

    def _call_all(self, arguments: pa.Array, pending: Indices, concurrency: int | None) -> Generator[list[Reply]]:
        answered = np.zeros(len(arguments), np.bool_)
        while len(pending := pending[~answered[pending]]):
            with closing(_Process(self, concurrency)) as process:
                process.send(arguments, pending)
                left = len(pending)
                # With several calls at once the worker times each itself, and only a frozen worker is silent.
                while left and (replies := process.receive(self.timeout + (process.concurrency > 1))):
                    answered[[reply.index for reply in replies]] = True
                    left -= len(replies)
                    yield replies
                if not left:
                    return
                failure = process.failure()
            suspects = pending[~answered[pending]][: process.concurrency]
            answered[suspects] = True
            if len(suspects) > 1:  # any call in flight may be to blame, so try each alone
                yield from self._call_all(arguments, suspects, 1)
            else:
                yield [Reply(int(suspects[0]), self.timeout if failure is None else 0, *(failure or ("timeout", None)))]


class _Process:
    def __init__(self, function: Function, concurrency: int | None) -> None:
        settings = {
            "file": str(function.file),
            "function": function.name,
            "import_roots": list(map(str, function.import_roots)),
            "timeout": function.timeout,
            "concurrency": concurrency,
            "columns": function.columns,
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", str(Path(__file__).with_name("worker.py")), json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if function.quiet else None,
            cwd=function.folder,
            start_new_session=True,  # Ctrl-C is ours to handle; it must not look like the function's crash
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ended = self._sending = False
        self._secrets: Secrets | None = None
        threading.Thread(target=self._read, daemon=True).start()
        try:
            greeting = self.receive(LOAD_SECONDS)
            value, added = (
                greeting[0].value if greeting else ((self.failure() or ("", "it took too long to import"))[1], {})
            )
            secrets = Secrets(keys_in(added))
            if not greeting or greeting[0].outcome != "ok":
                raise EvalError(f"{function.title} cannot be loaded: {secrets.from_message(value)}. {function.remedy}")
        except BaseException:
            self.close()
            raise
        self.concurrency: int = greeting[0].value[0]
        self._secrets = secrets if keys_in(added) else None  # the caller hides those of our own environment

    def _read(self) -> None:
        assert self._process.stdout
        rest = b""
        with self._process.stdout as pipe:
            while chunk := pipe.read1(1 << 20):  # type: ignore[attr-defined]
                whole, _, rest = (rest + chunk).rpartition(b"\n")
                if whole:
                    self._lines.put(whole)
                    time.sleep(0.001)  # let replies gather: waking for each one costs more than a quick call does
        self._lines.put(b"")

    def send(self, arguments: pa.Array, indices: Indices) -> None:
        def write() -> None:
            assert self._process.stdin
            with suppress(OSError), self._process.stdin as pipe:
                for batch in cells.batches(pa.array(indices)):
                    pipe.write(
                        cells.content(cells.join("[", batch.cast(cells.TEXT), ",", arguments.take(batch), "]\n"))
                    )

        self._sending = True
        threading.Thread(target=write, daemon=True).start()

    def receive(self, seconds: float) -> list[Reply]:
        """The next replies; none if the worker has died or stays silent."""
        try:
            lines = self._lines.get(timeout=seconds)
        except queue.Empty:
            return []
        self._ended = not lines
        return _decode(self._secrets.from_answer(lines.decode()) if self._secrets else lines)

    def failure(self) -> tuple[Literal["error"], str] | None:
        """How the worker died, or None if it is only silent."""
        if not self._ended:
            return None
        return "error", f"the Python process died with exit status {self._process.wait()}"

    def close(self) -> None:
        if not self._sending and self._process.stdin:
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # a moment for the user's own exit handlers
            self._process.wait(0.2 if sys.exception() is None else 0)
        if self._process.poll() is None:
            if sys.platform != "win32":
                with suppress(OSError):  # a hung call is often waiting for a program that it started
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        self._process.wait()


_decode = msgspec.json.Decoder(Reply).decode_lines
