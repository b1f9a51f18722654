"""Calling a function in this process, on the caller's thread, where its mocks, connections and debugger work."""

import asyncio
import inspect
import logging
import os
import sys
import time
import warnings
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from eval_pipeline.core.calls.background import Background
from eval_pipeline.core.calls.functions.function import Reply
from eval_pipeline.core.calls.http.statuses import FUNCTION_OUTAGES
from eval_pipeline.core.calls.replies import LIMITS
from eval_pipeline.core.calls.worker import ASYNC_CONCURRENCY, failure_of, reply_line
from eval_pipeline.core.results.case_scores import Indices

_decode = msgspec.json.Decoder(Reply).decode


@dataclass(frozen=True)
class InProcessFunction:
    title: str
    function: Callable[[Any], Any]
    timeout: float
    retries: int
    quiet: bool  # drop what it prints, logs or warns of, which may be a holdout's text

    concurrency = None
    observe = None

    def call_all(self, arguments: pa.Array, pending: Indices) -> Generator[list[Reply]]:
        """A plain function is called for one case at a time. What an async one returns is awaited beside others."""
        awaited: set[Future[Reply]] = set()
        with _silenced() if self.quiet else nullcontext():
            try:
                for index in pending.tolist():
                    reply = self._call(index, msgspec.json.decode(arguments[index].as_py()))
                    if isinstance(reply, Reply):
                        yield [reply]
                    else:
                        awaited.add(reply)
                        yield from _finished(awaited, leaving=ASYNC_CONCURRENCY - 1)
                yield from _finished(awaited, leaving=0)
            finally:
                for call in awaited:
                    call.cancel()

    def _call(self, index: int, argument: Any) -> Reply | Future[Reply]:
        started = time.perf_counter()
        try:
            value = self.function(argument)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever it raises is this case's result
            return self._reply(index, started, *failure_of(error, FUNCTION_OUTAGES))
        if inspect.isawaitable(value):
            rest = self._await(index, time.perf_counter() - started, value)
            return asyncio.run_coroutine_threadsafe(rest, _event_loop(os.getpid()))
        return self._reply(index, started, "ok", value)

    async def _await(self, index: int, spent: float, call: Awaitable[Any]) -> Reply:
        """The wait for the event loop is no part of its time."""
        started, limit = time.perf_counter() - spent, asyncio.timeout(self.timeout)
        try:
            async with limit:
                outcome, value = "ok", await call
        except (Exception, SystemExit) as error:  # noqa: BLE001
            outcome, value = ("timeout", None) if limit.expired() else failure_of(error, FUNCTION_OUTAGES)
        return self._reply(index, started, outcome, value)

    def _reply(self, index: int, started: float, outcome: str, value: Any) -> Reply:
        """As a worker would send it. A plain call cannot be interrupted, so it is timed once it has returned."""
        if (seconds := time.perf_counter() - started) > self.timeout and outcome == "ok":
            outcome, value = "timeout", None
        return _decode(reply_line(index, seconds, outcome, value, None, LIMITS))


def _finished(awaited: set[Future[Reply]], *, leaving: int) -> Iterator[list[Reply]]:
    while len(awaited) > leaving:
        done = wait(awaited, return_when=FIRST_COMPLETED).done
        awaited -= done
        yield [call.result() for call in done]


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for the life of each process, since a user's async client belongs to the loop that first used it."""
    return Background(lambda: asyncio.sleep(float("inf"))).__enter__().loop


@contextmanager
def _silenced() -> Iterator[None]:
    with ExitStack() as stack:
        nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8", errors="replace"))
        for descriptor, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):  # for native code and child processes
            stack.callback(os.close, saved := os.dup(descriptor))
            stack.callback(os.dup2, saved, descriptor)
            if stream:
                stream.flush()
                stack.callback(stream.flush)
            os.dup2(nowhere.fileno(), descriptor)
        stack.enter_context(redirect_stdout(nowhere))
        stack.enter_context(redirect_stderr(nowhere))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield
