"""Calling a function from coroutines, for callers whose next argument depends on an earlier reply."""

import asyncio
import queue
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, Self

import numpy as np

from eval_pipeline.core.calls.functions.function import Function, FunctionCaller, Reply, observe_replies
from eval_pipeline.core.calls.functions.in_process import InProcessFunction
from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.case_files import CaseFiles, TemporaryCopies

_POLL_SECONDS = 0.01


class AwaitedFunction:
    """A thread passes the arguments on as they come. For an `InProcessFunction` the owner's thread calls `serve`."""

    def __init__(
        self, function: Function | InProcessFunction, files: CaseFiles | None = None, *, scheduler: str | None = None
    ) -> None:
        """Without a Dask `scheduler` it stays in one process of this machine, which imports it only once."""
        self.function = function
        self._copies = TemporaryCopies(files or CaseFiles())
        self._scheduler = scheduler
        self._jobs: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()
        self._waiting: dict[int, asyncio.Future[Reply]] = {}
        self._count, self._is_closed = 0, False
        self._error: Exception | None = None
        self._worker = FunctionCaller(function, function.concurrency, 0) if isinstance(function, Function) else None

    async def __aenter__(self) -> Self:
        self._thread = threading.Thread(target=self._serve_until_closed, daemon=True)
        if self._worker:
            self._thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        if self._worker:
            self._thread.join(5)  # a worker that is still importing ends with this process
        self._copies.close()

    async def call(self, argument: Any) -> Reply:
        """One attempt. Raises what kept the function from being called, such as an error in loading it."""
        if self._error:
            raise self._error
        self._loop, index = asyncio.get_running_loop(), self._count
        self._count += 1
        reply: asyncio.Future[Reply] = self._loop.create_future()
        self._waiting[index] = reply
        self._jobs.put((index, self._copies.with_paths(cells.encode_value(argument))))
        return await reply

    def serve(self, seconds: float) -> None:
        """Make the calls that are waiting, or that come this soon."""
        jobs = []
        with suppress(queue.Empty):
            jobs.append(self._jobs.get(not (self._worker and self._worker.left), seconds))
            while True:
                jobs.append(self._jobs.get_nowait())
        for replies in self._replies([index for index, _ in jobs], [argument for _, argument in jobs]):
            observe_replies(self.function.observe, replies)
            if self._is_closed:
                return
            self._loop.call_soon_threadsafe(self._deliver, replies)

    def _replies(self, indices: list[int], arguments: list[str]) -> Iterator[list[Reply]]:
        function, worker = self.function, self._worker
        if worker and not self._scheduler:
            if indices:
                worker.feed(np.array(indices), cells.texts(arguments))
            if worker.left and (replies := worker.receive(_POLL_SECONDS)):
                yield replies
        elif indices:
            jobs = cells.texts(arguments), np.arange(len(indices))
            if isinstance(function, InProcessFunction):
                batches = function.call_all(*jobs)
            else:
                from eval_pipeline.core.calls.functions import on_dask

                assert self._scheduler
                batches = on_dask.call_all(self._scheduler, function, *jobs)
            with closing(batches):
                for replies in batches:
                    for reply in replies:
                        reply.index = indices[reply.index]
                    yield replies

    def _serve_until_closed(self) -> None:
        assert self._worker
        with closing(self._worker):
            try:
                while not self._is_closed:
                    self.serve(_POLL_SECONDS)
            except Exception as error:  # noqa: BLE001 - it is raised again in those who wait
                with suppress(RuntimeError):  # their loop has ended
                    self._loop.call_soon_threadsafe(self._fail, error)

    def _deliver(self, replies: list[Reply]) -> None:
        for reply in replies:
            if not (waiting := self._waiting.pop(reply.index)).done():
                waiting.set_result(reply)

    def _fail(self, error: Exception) -> None:
        self._error = error
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(error)
