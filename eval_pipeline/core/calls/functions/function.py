"""A user's Python function, and the worker process that runs it, which is replaced when it hangs or dies."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from eval_pipeline.core.calls.http.statuses import FUNCTION_OUTAGES
from eval_pipeline.core.calls.observer import Observation
from eval_pipeline.core.calls.replies import LIMITS, Answer
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.secrets import Secrets, keys_in
from eval_pipeline.core.results.case_scores import Indices

LOAD_SECONDS = 600


class Reply(msgspec.Struct, array_like=True, gc=False):
    index: int
    seconds: float
    outcome: Literal["ok", "error", "timeout", "outage", "skipped"]  # skipped: not tried, after many outages
    value: Any
    seen: list[Observation] | None = None  # the files and packages that were used since the reply before
    answer: Answer | None = None  # set by the caller, where the value came with a `usage`


@dataclass(frozen=True)
class Function:
    title: str  # how errors name it
    file: Path
    name: str
    import_roots: list[Path]
    folder: Path  # its working directory
    repository: Path  # where its reads are watched
    timeout: float
    retries: int
    concurrency: int | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # passed by keyword in every call
    columns: list[str] | None = None  # where it takes a case first, the metadata columns that a case may have
    hosts_tools: bool = False  # `name` is a class of tools, and the jobs are those of `tool_host.py`
    remedy: str = "Fix the function, or `call`."
    quiet: bool = False  # drop what it prints, which may be a holdout's text
    files: Callable[[], dict[Path, bytes]] | None = None  # all that was hashed of it, for another machine
    packages: list[str] | None = None  # for a grader, those whose versions are wanted besides the ones it imports
    copy: Path | None = None  # on a cluster, the folder in which its files are laid out
    observe: Callable[[list[Observation]], None] | None = None  # gets what a call used, before its reply is yielded


def observe_replies(observe: Callable[[list[Observation]], None] | None, replies: list[Reply]) -> None:
    """Tell a function's observer of the files and packages that these calls used."""
    if observe and (seen := [use for reply in replies if reply.seen for use in reply.seen]):
        observe(seen)


def retry_pause(attempt: int) -> float:
    """The seconds to wait after an outage. Attempts count from 0."""
    return min(0.25 * 2.0**attempt, 30)


def check_function(function: Function) -> None:
    """Fail now if the function cannot be loaded."""
    with closing(_WorkerProcess(function, 1)) as process:
        if function.observe:
            function.observe(process.seen_at_import)


class FunctionCaller:
    """Answers every job that it is fed, once, with a new process after each that hangs or dies."""

    def __init__(self, function: Function, concurrency: int | None, total: int) -> None:
        """Jobs are numbered from 0, and `total` is how many are expected."""
        self.function, self._stated_concurrency = function, concurrency
        self.concurrency, self.left = concurrency or 1, 0
        self.was_killed = False  # a process was ended from outside
        self._answered = np.zeros(total, np.bool_)
        self._jobs_fed: deque[tuple[Indices, pa.Array]] = deque()
        self._process: _WorkerProcess | None = None
        self._serial: FunctionCaller | None = None
        self._last_reply_at = 0.0

    def feed(self, indices: Indices, arguments: pa.Array) -> None:
        if (highest := indices.max(initial=-1)) >= len(self._answered):
            self._answered = np.pad(self._answered, (0, highest + 1))
        while self._jobs_fed and self._answered[self._jobs_fed[0][0]].all():
            self._jobs_fed.popleft()
        if not self.left:
            self._last_reply_at = time.monotonic()
        self._jobs_fed.append((indices, arguments))
        self.left += len(indices)
        if self._process:
            self._process.send(indices, arguments)

    def receive(self, seconds: float) -> list[Reply]:
        """The next replies, if any come that soon."""
        replies = self._receive_serially(self._serial, seconds) if self._serial else self._receive_from_process(seconds)
        self._answered[[reply.index for reply in replies]] = True
        self.left -= len(replies)
        return replies

    def _unanswered(self) -> tuple[Indices, pa.Array]:
        indices = np.concatenate([indices for indices, _ in self._jobs_fed])
        arguments = (
            self._jobs_fed[0][1] if len(self._jobs_fed) == 1 else pa.concat_arrays([fed[1] for fed in self._jobs_fed])
        )
        left = ~self._answered[indices]
        return (indices, arguments) if left.all() else (indices[left], arguments.filter(left))

    def _receive_from_process(self, seconds: float) -> list[Reply]:
        if self._process is None:
            self._process = _WorkerProcess(self.function, self._stated_concurrency)
            self._process.send(*self._unanswered())
            self.concurrency, self._last_reply_at = self._process.concurrency, time.monotonic()
        # With several calls at once the worker times each itself, and only a frozen worker is silent.
        time_left = max(self._last_reply_at + self.function.timeout + (self.concurrency > 1) - time.monotonic(), 0)
        at_import = self._process.seen_at_import
        if replies := self._process.receive(min(seconds, time_left)):
            self._last_reply_at, self._process.seen_at_import = time.monotonic(), []
            replies[0].seen = at_import + (replies[0].seen or [])
            return replies
        if (failure := self._process.failure()) is None and seconds < time_left:
            return []
        self.was_killed |= self._process.was_killed()
        self.close()
        indices, arguments = (part[: self.concurrency] for part in self._unanswered())
        if len(indices) == 1:
            outcome, value = failure or ("timeout", None)
            return [Reply(int(indices[0]), 0 if failure else self.function.timeout, outcome, value, at_import)]
        self._serial = FunctionCaller(self.function, 1, len(self._answered))  # one at a time, to find which is to blame
        self._serial.feed(indices, arguments)
        return []

    def _receive_serially(self, serial: "FunctionCaller", seconds: float) -> list[Reply]:
        replies = serial.receive(seconds)
        self.was_killed |= serial.was_killed
        if not serial.left:
            self.close()
        return replies

    def close(self) -> None:
        if part := self._process or self._serial:
            part.close()
        self._process = self._serial = None


class _WorkerProcess:
    def __init__(self, function: Function, concurrency: int | None) -> None:
        settings = {
            "file": str(function.file),
            "function": function.name,
            "arguments": function.arguments,
            "import_roots": list(map(str, function.import_roots)),
            "timeout": function.timeout,
            "concurrency": concurrency,
            "columns": function.columns,
            "hosts_tools": function.hosts_tools,
            "limits": LIMITS,
            "outages": FUNCTION_OUTAGES,
            "repository": str(function.repository),
            "packages": function.packages,
            "copy": function.copy and str(function.copy),
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", str(Path(__file__).parents[1] / "worker.py"), json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if function.quiet else None,
            cwd=function.folder,
            start_new_session=True,  # Ctrl-C is ours to handle; it must not look like the function's crash
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._jobs: queue.SimpleQueue[tuple[pa.Array, pa.Array] | None] = queue.SimpleQueue()
        self._ended = False
        self._secrets: Secrets | None = None
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()
        try:
            greeting = self.receive(LOAD_SECONDS)
            value, new_variables = (
                greeting[0].value if greeting else ((self.failure() or ("", "it took too long to import"))[1], {})
            )
            secrets = Secrets(keys_in(new_variables))
            if not greeting or greeting[0].outcome != "ok":
                raise PlainError(f"{function.title} cannot be loaded: {secrets.from_message(value)}. {function.remedy}")
        except BaseException:
            self.close()
            raise
        self.concurrency: int = greeting[0].value[0]
        self.seen_at_import = greeting[0].seen or []
        self._secrets = secrets if keys_in(new_variables) else None  # the caller hides those of our own environment

    def _read(self) -> None:
        assert self._process.stdout
        pieces: list[bytes] = []
        with self._process.stdout as pipe:
            while chunk := pipe.read1(1 << 20):  # type: ignore[attr-defined]
                whole, newline, rest = chunk.rpartition(b"\n")
                if newline:
                    self._lines.put(b"".join([*pieces, whole]))
                    pieces.clear()
                    time.sleep(0.001)  # let replies gather: waking for each one costs more than a quick call does
                pieces.append(rest)
        self._lines.put(b"")

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while jobs := self._jobs.get():
                for numbers, arguments in zip(*map(cells.batches, jobs), strict=True):
                    pipe.write(cells.content(cells.join("[", numbers.cast(cells.TEXT), ",", arguments, "]\n")))
                pipe.flush()

    def send(self, indices: Indices, arguments: pa.Array) -> None:
        if len(indices):
            self._jobs.put((pa.array(indices), arguments))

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

    def was_killed(self) -> bool:
        return self._process.poll() in (-9, -15)

    def close(self) -> None:
        self._jobs.put(None)
        with suppress(subprocess.TimeoutExpired):  # a moment for the user's own exit handlers
            self._process.wait(0.2 if sys.exception() is None else 0)
        if self._process.poll() is None:
            if sys.platform != "win32":
                with suppress(OSError):  # a hung call is often waiting for a program that it started
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        self._process.wait()


_decode = msgspec.json.Decoder(Reply).decode_lines
