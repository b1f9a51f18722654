"""Runs one of the user's functions in a process of its own, so that a hang or a crash costs one case.

Started by `functions/function.py`, as a script. It reads a job a line, `[index, argument]`, and writes a reply a line,
`[index, seconds, outcome, value, seen]`, the last being what `observer.py` has seen since the reply before. It imports
nothing of eval-pipeline, to start fast and leave names free.
"""

import gc
import importlib
import importlib.util
import inspect
import itertools
import json
import math
import os
import re
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import msgspec

# What the common HTTP and model clients call a failure that says nothing about the system.
_OUTAGE = re.compile(
    r"Connect(ion|or)?(Error|Timeout)|RateLimit|ServiceUnavailable|Overloaded|APITimeout|URLError"
    r"|(Read|Write|Pool)Timeout|RemoteProtocolError|ServerDisconnected|ChunkedEncodingError"
)
ASYNC_CONCURRENCY = 16
_TOOL_HOST = "_eval_pipeline_tool_host"
_SMALL = {bool, int, float, type(None)}
_FLAT = _SMALL | {str}


class Case(dict[str, Any]):
    """A case as a grader sees it: `case["reference"]` or `case.reference`, and the same for any metadata column."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the case has no '{name}', only {', '.join(self)}") from None


def _run_file(path: Path, name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def _load(file: str) -> ModuleType:
    path = Path(file)
    parts = path.relative_to(sys.path[0]).with_suffix("").parts
    # Inside a package, relative imports must work.
    return importlib.import_module(".".join(parts)) if len(parts) > 1 else _run_file(path, path.stem)


def _describe(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:2000]}{where}".encode(errors="replace").decode()


def failure_of(error: BaseException, outages: dict[str, Any]) -> tuple[str, str]:
    """The outcome of a call that raised: an `outage` of a service that it uses, or else its own `error`."""
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    status = status or getattr(error, "status", None)
    if isinstance(status, int):
        is_outage = status in outages["statuses"] or (status == 400 and re.search(outages["messages"], str(error)))
    else:
        is_outage = any(_OUTAGE.search(kind.__name__) for kind in type(error).__mro__)
    return "outage" if is_outage else "error", _describe(error)


def _to_builtins(value: Any) -> Any:
    for method in ("model_dump", "tolist"):  # pydantic and NumPy
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it returned a {type(value).__name__}; return text or JSON values")


_encode = msgspec.json.Encoder(enc_hook=_to_builtins).encode


def excess(value: Any, limits: Mapping[str, tuple[int, str]]) -> str | None:
    """The message of the limit that a value breaks. It gives up early, as one list may stand in many places."""
    level, size, containers = [value], 0, 0
    for depth in itertools.count(1):
        size += sum(len(item) for item in level if isinstance(item, str | bytes))
        level = [item for item in level if isinstance(item, dict | list | tuple)]
        size, containers = size + sum(map(len, level)), containers + len(level)
        for name, count in (("bytes", size), ("containers", containers), ("depth", depth if level else 0)):
            if count > limits[name][0]:
                return limits[name][1]
        if not level:
            break
        level = [part for item in level for part in ((*item, *item.values()) if isinstance(item, dict) else item)]
    return None


def check_signature(function: Callable[..., Any], positional: int, keywords: Mapping[str, Any]) -> None:
    """Raise TypeError if the function cannot be called so."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C
        return
    try:
        signature.bind(*[None] * positional, **keywords)
    except TypeError as error:
        raise TypeError(f"{error}, as it takes ({', '.join(signature.parameters)})") from None


def reply_line(index: int, seconds: float, outcome: str, value: Any, seen: Any, limits: Mapping[str, Any]) -> bytes:
    """A value that is no JSON, or is past the limits, becomes the call's error."""
    if isinstance(value, float) and not math.isfinite(value):
        outcome, value = "error", f"it returned {value}"
    try:
        value = value if type(value) in _SMALL else _encode_within_limits(value, limits)
        return _encode([index, seconds, outcome, value, seen])
    except (TypeError, ValueError, RecursionError) as error:
        return _encode([index, seconds, "error", _describe(error), seen])


def _encode_within_limits(value: Any, limits: Mapping[str, Any]) -> msgspec.Raw:
    flat = type(value) is str or (type(value) is dict and len(value) < 8 and {*map(type, value.values())} <= _FLAT)
    if not flat and (problem := excess(value, limits)):
        raise ValueError(problem)
    text = _encode(value)
    if len(text) > limits["bytes"][0]:
        raise ValueError(limits["bytes"][1])
    # What is inside a dataclass, a model or an array shows only now.
    nested = not flat and text.count(b"[") + text.count(b"{") > limits["depth"][0]
    if nested and (problem := excess(msgspec.json.decode(text), limits)):
        raise ValueError(problem)
    return msgspec.Raw(text)


class Worker:
    def __init__(self, settings: dict[str, Any], jobs: BinaryIO, replies: BinaryIO, seen: Callable[[], Any]) -> None:
        self.settings, self.jobs, self.replies, self.seen = settings, jobs, replies, seen
        module, name, keywords = _load(settings["file"]), settings["function"], settings["arguments"]
        function = getattr(module, name)
        if settings["hosts_tools"]:
            function = sys.modules[_TOOL_HOST].ToolHost(module, name, Case, _encode)
        self.empty_metadata = None if settings["columns"] is None else dict.fromkeys(settings["columns"])
        check_signature(function, 1 if self.empty_metadata is None else 2, keywords)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.function = partial(function, **keywords) if keywords else function

    def decode_jobs(self, lines: Iterable[bytes]) -> Iterator[tuple[int, list[Any]]]:
        for index, argument in map(msgspec.json.Decoder().decode, lines):
            if self.empty_metadata is None:
                yield index, [argument]
            elif isinstance(argument[0], dict):  # a simulated user's case, and the messages
                yield index, [Case(argument[0]), argument[1]]
            else:
                case_id, given, reference, family, metadata, output = argument
                metadata = Case(self.empty_metadata, **metadata)
                case = Case(metadata, id=case_id, input=given, reference=reference, family=family)
                case.setdefault("metadata", metadata)
                yield index, [case, output]

    def reply(self, index: int, started: float, outcome: str, value: Any) -> None:
        line = reply_line(index, time.perf_counter() - started, outcome, value, self.seen(), self.settings["limits"])
        self.replies.write(line + b"\n")
        self.replies.flush()

    def run_serially(self) -> None:
        for index, arguments in self.decode_jobs(self.jobs):
            started = time.perf_counter()
            try:
                outcome, value = "ok", self.function(*arguments)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever it raises is this case's result
                outcome, value = failure_of(error, self.settings["outages"])
            self.reply(index, started, outcome, value)

    def run_concurrently(self, concurrency: int, is_async: bool) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        jobs: deque[tuple[int, list[Any]]] = deque()
        reading = asyncio.Lock()
        threads = ThreadPoolExecutor(sys.maxsize)  # a hung thread cannot be stopped, only replaced

        def read_more() -> list[tuple[int, list[Any]]]:
            lines = self.jobs.read1(1 << 16)  # type: ignore[attr-defined]
            return list(
                self.decode_jobs((lines if lines.endswith(b"\n") else lines + self.jobs.readline()).splitlines())
            )

        async def has_more() -> bool:
            """Jobs may come late, and calls in flight must go on meanwhile."""
            async with reading:
                if not jobs:
                    jobs.extend(await asyncio.get_running_loop().run_in_executor(threads, read_more))
                return bool(jobs)

        async def consume() -> None:
            loop = asyncio.get_running_loop()
            while jobs or await has_more():
                index, arguments = jobs.popleft()
                started, limit = time.perf_counter(), asyncio.timeout(self.settings["timeout"])
                try:
                    async with limit:
                        call = (
                            self.function if is_async else lambda *a: loop.run_in_executor(threads, self.function, *a)
                        )
                        outcome, value = "ok", await call(*arguments)
                except (Exception, SystemExit) as error:  # noqa: BLE001
                    outcome, value = (
                        ("timeout", None) if limit.expired() else failure_of(error, self.settings["outages"])
                    )
                self.reply(index, started, outcome, value)

        async def consume_all() -> None:
            await asyncio.gather(*(consume() for _ in range(concurrency)))

        asyncio.run(consume_all())


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    gc.freeze()  # spares the collections at exit
    settings = json.loads(sys.argv[1])
    # The user's prints go to standard error, and their reads find nothing, so neither disturbs the protocol.
    jobs, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    sys.path[:0], sys.argv = settings["import_roots"], [settings["file"]]
    inherited = dict(os.environ)
    copies = settings["copy"] if settings["packages"] is None else os.path.commonpath(settings["import_roots"])
    if settings["hosts_tools"]:
        _run_file(Path(__file__).with_name("tool_host.py"), _TOOL_HOST)
    observing = _run_file(Path(__file__).with_name("observer.py"), "_eval_pipeline_observer")
    observer = observing.Observer(settings["repository"], copies, settings["packages"])
    observer.start()

    def greet(outcome: str, value: object) -> None:
        # The user's module may have read keys from a file, and the parent must know them to hide them.
        added = {name: text for name, text in os.environ.items() if inherited.get(name) != text and text.isascii()}
        replies.write(msgspec.json.encode([-1, 0, outcome, [value, added], observer.take()]) + b"\n")
        replies.flush()

    try:
        worker = Worker(settings, jobs, replies, observer.take)
    except BaseException as error:  # noqa: BLE001
        greet("error", _describe(error))
        return
    concurrency = settings["concurrency"] or (ASYNC_CONCURRENCY if worker.is_async else 1)
    greet("ok", concurrency)
    if worker.is_async or concurrency > 1:
        worker.run_concurrently(concurrency, worker.is_async)
    else:
        worker.run_serially()


if __name__ == "__main__":
    main()
